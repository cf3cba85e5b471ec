"""The shop's own look, on pages and in mail."""

import io
import re

import pytest
from PIL import Image

ANN = "ann@example.com"


def test_the_owner_can_brand_and_override(shop):
    (shop.path / "static/logo.svg").write_text("<svg/>")
    (shop.path / "templates/forgot-password.html").write_text("<body>Mine, {{ shop.name }}")
    shop.configure(
        logo="logo.svg", accent_color="#ffd400", support_email="help@example.com", shop_url="https://a.example/"
    )
    visitor = shop.visitor()
    page = visitor.open("/login").text
    assert all(part in page for part in ('src="/static/logo.svg"', "mailto:help@example.com", '"https://a.example/"'))
    assert visitor.open("/static/logo.svg").text == "<svg/>"
    assert visitor.open("/static/accent.css").text == ":root{--accent:#ffd400;--on-accent:#000000}"
    assert "Mine, Corner Shop" in visitor.open("/forgot-password").text
    assert [visitor.open(f"/static/{name}").status_code for name in ("../secret.key", "%00", "x" * 300)] == [404] * 3


def test_a_new_accent_is_never_stale_in_a_cache(shop):
    def address():
        return re.search(r'"(/static/accent.css.*?)"', shop.visitor().open("/login").text)[1]

    old = address()
    shop.configure(accent_color="#ffd400")
    ages = [shop.visitor().open(path).cache_control.max_age for path in (address(), old, "/static/accent.css")]
    assert ages == [3600, 0, 0]


def test_terms_are_linked_where_the_account_is_made(shop, server):
    shop.configure(terms_url="https://a.example/terms", privacy_url="https://a.example/privacy")
    shop.ask(ANN)
    shop.send()
    for path in ("/signup", "/new-link", server.mails[0].link):
        assert re.findall(r'href="https://a.example/(\w+)"', shop.visitor().open(path).text) == ["terms", "privacy"]


@pytest.mark.parametrize("middle", ["\n\n{{ link }} \n \n", "\r\n  {{ link }}\r\n"])
def test_an_owners_mail_keeps_its_line_breaks_and_button(shop, server, middle):
    (shop.path / "templates/mail").mkdir()
    (shop.path / "templates/mail/verify.txt").write_text(
        f"Hello{middle}Yours,\nA & <B>\n\nSee\nhttps://a.example/\nBye"
    )
    shop.ask(ANN)
    shop.send()
    html = server.mails[0].message.get_body(["html"]).get_content().replace("\r", "")
    assert "<p>Hello</p>" in html and ">Continue</a>" in html and "<p>Yours,<br>\nA &amp; &lt;B&gt;</p>" in html
    assert re.search('See<br>\n<a href="https://a.example/".*</a><br>\nBye', html)


@pytest.mark.parametrize(("name", "ink", "plate"), [("logo.png", "black", 255), ("logo.svg", "white", 0x1D)])
def test_the_mail_carries_the_logo_on_a_background_that_shows_it(shop, server, name, ink, plate):
    logo = Image.new("RGBA", (3000, 1000))
    logo.paste(ink, (500, 200, 2500, 800))
    logo.save(shop.path / "static/logo.png")
    (shop.path / "static/logo.svg").write_text("<svg/>")
    shop.configure(logo=name)
    shop.ask(ANN)
    shop.send()
    message = server.mails[0].message
    [part] = [part for part in message.walk() if part["Content-ID"] == "<logo>"]
    sent = Image.open(io.BytesIO(part.get_content()))
    assert (sent.height, sent.getpixel((20, 20))[0], sent.getpixel((150, 56))[0]) == (
        112,
        plate,
        255 * (ink == "white"),
    )
    assert re.findall('src="(.*?)"', message.get_body(["html"]).get_content()) == ["cid:logo"]


def test_a_logo_that_mail_cannot_show_holds_nothing_up(shop, server):
    (shop.path / "static/logo.svg").write_text("<svg/>")
    shop.configure(logo="logo.svg")
    shop.ask(ANN)
    shop.send()
    assert "<img" not in server.mails[0].message.get_body(["html"]).get_content()
