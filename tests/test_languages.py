"""Pages and mail in the shop's languages."""

import re

import pytest
from babel.messages.extract import extract_from_file
from babel.messages.pofile import read_po

from shopdoor.accounts.passwords import check_new_password
from shopdoor.errors import Problem
from shopdoor.languages import PLACEHOLDER, SHIPPED, shipped
from shopdoor.outbox.rows import Purpose
from shopdoor.sending.compose import Composer
from tests.support.shop import PASSWORD, ROOT, text_of

ANN = "ann@example.com"
SOURCES = {"shopdoor/**/*.py": "python", "templates/*.html": "jinja2", "templates/mail/*": "jinja2"}


@pytest.fixture
def shop(shop):
    shop.configure(languages="de,en,ja,pt-BR,pl", time_zone="Europe/Berlin")
    return shop


@pytest.fixture(scope="module")
def phrases():
    files = [(method, file) for pattern, method in SOURCES.items() for file in ROOT.glob(pattern)]
    return {found[1] for method, file in files for found in extract_from_file(method, file)}


def language_of(page):
    return re.search('<html lang="(.*?)"', page if isinstance(page, str) else page.text)[1]


def test_the_shipped_languages():
    assert shipped() == ["en", "de", "es", "fr", "it", "ja", "nl", "pl", "pt", "sv", "zh"]


@pytest.mark.parametrize("code", shipped()[1:])
def test_a_catalogue_has_every_phrase_and_placeholder(phrases, code):
    with (SHIPPED / f"{code}.po").open("rb") as file:
        catalogue = read_po(file, abort_invalid=True)
    messages = [message for message in catalogue if message.id]
    assert {message.id for message in messages if not message.auto_comments} == phrases
    for message in messages:
        english, texts = (message.id, message.string) if message.pluralizable else ([message.id], [message.string])
        assert all(texts) and not message.fuzzy and len(texts) == (catalogue.num_plurals if message.pluralizable else 1)
        for form, text in enumerate(texts):
            like = english[0] if form == 0 and len(texts) > 1 else english[-1]
            assert sorted(PLACEHOLDER.findall(text)) == sorted(PLACEHOLDER.findall(like)), text


def test_no_words_in_a_template_bypass_the_catalogues():
    mails = [ROOT / f"templates/mail/{name}.txt" for name in (*Purpose, "code")]
    for file in [*ROOT.glob("templates/*.html"), ROOT / "templates/mail/layout.html", *mails]:
        markup = re.sub(r"(?s){{.*?}}|{%.*?%}|{#.*?#}", "", file.read_text())
        assert re.findall(r"\w+", re.sub(r"<[^>]*>", "", markup)) == [], file


@pytest.mark.parametrize(
    ("query", "accepted", "language"),
    [
        ("", "", "de"),
        ("", "fr, *;q=0.5", "de"),
        ("", "ja-JP, en;q=0.8", "ja"),
        ("", "fr, de;q=0.2, en-US;q=0.7", "en"),
        ("", "en;q=0", "de"),
        ("?lang=ja", "en", "ja"),
        ("?lang=pt_PT", "en", "pt-BR"),
        ("?lang=../fr", "en", "en"),
    ],
)
def test_the_shops_choice_then_the_browsers_then_the_fallback(shop, query, accepted, language):
    visitor, headers = shop.visitor(), {"Accept-Language": accepted}
    pages = [visitor.open(path, headers=headers) for path in (f"/login{query}", "/signup", "/nowhere")]
    assert [language_of(page) for page in pages] == [language] * 3


@pytest.mark.parametrize(
    ("offered", "wishes"),
    [
        ("en,zh-CN", {"zh": "zh-CN", "zh-TW": "zh-CN"}),
        ("en,zh,zh-Hant", {"zh-TW": "zh-Hant", "zh-HK": "zh-Hant", "zh-SG": "zh", "zh-Hans-HK": "zh", "zh": "zh"}),
        ("en,zh-CN,zh-TW", {"zh-HK": "zh-TW", "zh-Hant": "zh-TW", "zh": "zh-CN"}),
        ("en,nb", {"no": "nb", "nb-NO": "nb", "da": "en"}),
        ("en,no", {"nb": "no", "nn": "no"}),
        ("en,de-CH,de,en-US", {"de-AT": "de", "de-ch": "de-CH", "en-US": "en-US", "en": "en", "x-klingon": "en"}),
    ],
)
def test_languages_match_by_script_and_kinship(shop, offered, wishes):
    for name in ("nb", "no"):
        (shop.path / f"translations/{name}.po").touch()
    shop.configure(languages=offered)
    got = {wish: language_of(shop.visitor().open("/login", headers={"Accept-Language": wish})) for wish in wishes}
    assert got == wishes


@pytest.mark.parametrize(
    ("name", "code", "is_read"),
    [("pt_BR", "pt-BR", True), ("pt_BR", "pt", True), ("pt_BR", "pt-PT", False), ("zh_Hant", "zh-TW", True)],
)
def test_a_catalogue_as_poedit_names_and_dates_it(shop, name, code, is_read):
    header = 'msgid ""\nmsgstr ""\n"POT-Creation-Date: \\n"\n"PO-Revision-Date: \\n"\n\n'
    (shop.path / f"translations/{name}.po").write_text(header + 'msgid "Sign in"\nmsgstr "Our words"\n')
    shop.configure(languages=code)
    assert ("Our words" in shop.visitor().open("/login").text) == is_read


def test_a_phrase_that_said_just_address_in_an_owners_file_still_matches(shop):
    (shop.path / "translations/de.po").write_text('msgid "Wrong address?"\nmsgstr "Vertippt?"\n')
    (shop.path / "templates/login.html").write_text('<body>{{ _("Confirm the address") }}')
    visitor = shop.visitor()
    assert "Vertippt?" in visitor.follow(visitor.post("/signup", email=ANN)).text
    assert "E-Mail-Adresse bestätigen" in visitor.open("/login").text


def test_errors_and_plurals_follow_and_the_admin_stays_english(shop):
    visitor = shop.visitor()
    assert "Geben Sie eine E-Mail-Adresse wie" in text_of(visitor.post("/signup", email="ann"))
    assert "Enter an email address like" in text_of(visitor.post("/admin/login", email="ann"))
    assert [language_of(visitor.open(f"/admin/{page}?lang=ja")) for page in ("login", "nowhere")] == ["en", "en"]
    for least, words in ((22, "22 znaki"), (12, "12 znaków")):
        shop.configure(password_min_length=least)
        shop.ask(ANN)
        shop.send()
        assert words in text_of(shop.visitor().open(shop.server.mails[0].link + "&lang=pl"))


def test_a_mail_and_its_link_keep_the_language_that_it_was_asked_in(shop, server):
    visitor, phone = shop.visitor(), shop.visitor()
    visitor.post("/signup?lang=ja", email=ANN)
    shop.send()
    [mail] = server.mails
    assert mail.message["Subject"] == "【Corner Shop】アカウントの確認"
    assert language_of(mail.message.get_body(["html"]).get_content()) == "ja"
    phone.open("/login?lang=en")
    assert language_of(phone.open(mail.link, headers={"Accept-Language": "en"})) == "ja"
    assert language_of(phone.follow(phone.use(mail))) == language_of(shop.visitor().open(mail.link)) == "ja"
    phone.post("/change-password", current_password=PASSWORD, password=PASSWORD + "!")
    shop.send()
    assert re.search(r"パスワード.* https://shop.example.com/forgot-password\?lang=ja", server.mails[1].text)


def test_a_retry_is_the_same_bytes_after_a_request_in_another_language(shop, server):
    server.script.append("drop")
    shop.visitor().post("/signup?lang=ja", email=ANN)
    shop.send()
    shop.visitor().post("/signup?lang=en", email=ANN)
    shop.skip(301)
    shop.send()
    first, again = server.mails
    assert first.raw == again.raw


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("en", "until 15:05 CET on 5 March 2027."),
        ("de", "bis zum 5. März 2027, 15:05 Uhr (CET)."),
        ("ja", "2027年3月5日 15:05"),
        ("en-US", "until 3:05\u202fPM CET on March 5, 2027."),
    ],
)
def test_the_expiry_is_written_the_locales_way(shop, code, words):
    shop.configure(languages=code)
    assert words in Composer(shop.home).compose("verify", "key", 0, ANN, "token", 1804255500_000).text


def test_an_owner_corrects_a_phrase_and_adds_a_language(shop):
    (shop.path / "translations/de.po").write_text('\ufeffmsgid "Sign in"\r\nmsgstr "Für 10% <mehr>"\r\n')
    (shop.path / "translations/da.po").write_text('msgid "Sign in"\nmsgstr "Log på"\n')
    (shop.path / "templates/signup.html").write_text('<body>{{ _("5% for %(who)s", who="<you>") }}')
    shop.configure(languages="de da")
    assert shop.visitor().open("/signup").text == "<body>5% for &lt;you&gt;"
    assert re.search("Für 10% <mehr>.*Passwort vergessen", text_of(shop.visitor().open("/login")))
    assert re.search("Log på.*Forgot your password", text_of(shop.visitor().open("/login?lang=da")))


@pytest.mark.parametrize(
    ("languages", "content", "words"),
    [
        ("de,german", b"", "has german. Choose from en, de"),
        ("de-XY", b"", "not a code like"),
        ("de", b'msgid "Sign in"\nmsgstr "%(name)s"', r"de.po, line 1: .* no %\(name\)s"),
        ("de", b'msgid "Sign in"\nmsgstr "F\xfcr"', "de.po is not UTF-8"),
        ("de", b"Sign in = Los", "de.po cannot be read"),
    ],
)
def test_a_mistake_stops_start_up_and_is_named(shop, languages, content, words):
    (shop.path / "translations/de.po").write_bytes(content)
    shop.configure(languages=languages)
    with pytest.raises(Problem, match=words):
        shop.visitor()


@pytest.mark.parametrize(
    "password",
    """passwort123 Sonnenschein1 motdepasse1 azertyuiop1 contraseña123 parolachiave1 wachtwoord1 minhasenha123
    mojehaslo123 lösenord123 pasuwaado123 woaini1314520""".split(),  # noqa: SIM905
)
def test_common_passwords_in_other_languages_are_refused(shop, password):
    with pytest.raises(Problem, match="harder to guess"):
        check_new_password(password, shop.home.settings, ANN)
