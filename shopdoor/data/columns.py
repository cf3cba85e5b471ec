"""Which column of a shop's customer file holds what, and the words with which shops say who may sign in."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from shopdoor.errors import Problem

Named = Mapping[str, Sequence[str]]  # for each field, or "ignore", the columns that the owner has named


def fold(text: str) -> str:
    """Without capitals or accents."""
    text = text[:200].casefold()
    return text if text.isascii() else re.sub("[\u0300-\u036f\u3099\u309a]", "", unicodedata.normalize("NFD", text))


def _plain(name: str) -> str:
    """`Email *`, `E-mail` and `Active (0/1)` without their decoration."""
    return re.sub(r"\([^()]*\)|[\W_]", "", fold(name))


def _words(text: str) -> frozenset[str]:
    return frozenset(map(fold, text.split()))


# Fields that have one column. Of each field's groups of names, the first that the file has wins.
_SINGLE = {
    "email": [
        _words(
            """email useremail emailaddress customeremail mail emailadresse mailadresse adresseemail adressemail
            adressedemessagerie adresseélectronique courriel correo correoelectrónico direccióndecorreoelectrónico
            direccióndeemail indirizzoemail postaelettronica emailadres endereçodeemail correioeletrónico adresemail
            epost epostadress epostadresse メール メールアドレス eメール 邮箱 电子邮件 电子邮箱 电子邮件地址"""
        ),
        _words("billingemail"),
    ],
    "id": [
        _words("externalid"),
        _words("id"),
        _words("customerid userid entityid idcustomer kundenid idclient idcliente iddecliente klantid 顧客id 会員id"),
        _words(
            """customernumber customerno kundennummer kundennr numéroclient numérodeclient númerodecliente
            numerocliente codicecliente klantnummer numerklienta kundnummer 顧客番号 会員番号 客户编号"""
        ),
    ],
    "password": [
        _words("passwordhash userpass passwd hashedpassword encryptedpassword passworddigest"),
        _words("password pass passwort kennwort motdepasse contraseña wachtwoord senha hasło lösenord パスワード 密码"),
    ],
    "guest": [_words("isguest isguestuser guest accountmode gast invité invitado ospite")],
    "shopdoor_id": [_words("shopdoorid")],
}
# Believed only in Shopdoor's own export: a shop links its customers by a verified address.
_OWN_EXPORT = {"email_verified": [_words("emailverified")], "created_at": [_words("createdat")]}

ALLOWED = _words(
    "active enabled activated approved aktiv aktiviert activé actif activo activado attivo abilitato actief "
    "ingeschakeld ativo ativado aktywny włączony aktiverad 有効 启用"
)
_DELETED = _words("deleted removed gelöscht supprimé eliminado borrado eliminato verwijderd excluído usunięty raderad")
BARRED = _DELETED | _words(
    "blocked banned disabled inactive deactivated suspended locked gesperrt deaktiviert inaktiv bloqué banni désactivé "
    "inactif bloqueado desactivado inactivo bloccato disabilitato geblokkeerd inactief inativo zablokowany nieaktywny "
    "spärrad 無効 禁用"
)
YES = _words("1 1.0 1,0 true t yes y on ja wahr oui vrai sí verdadero vero waar sim verdadeiro tak prawda sant はい 是")
NO = _words("0 0.0 0,0 false f no n off nein falsch non faux falso nee onwaar não nie fałsz nej falskt いいえ 否")
EMPTY = frozenset(["", "null", "\\n"])
_STATUS = _words("status statut accountstatus customerstatus kontostatus")

# Fields that may have several columns, any of which can bar a customer.
_STATES = {
    "active": _STATUS | {prefix + word for word in ALLOWED for prefix in ("", "is")},
    "blocked": {form.format(word) for word in BARRED | {"spam"} for form in ("{}", "is{}", "{}at")},
}
_WORDPRESS = _words("userlogin userpass usernicename userregistered")  # where user_status is 0 unless it is spam

# The name of any other column that bars people.
_BARS_PEOPLE = re.compile(
    r"\bb?lock(ed)?\b|\bbann?(ed)?\b|delet|suspen|sperr|bloqu|blacklist|frozen|(can|allow|may) ?(log|sign) ?in"
    r"|(account|user|customer) ?(state|status|active|enabled|closed)"
)
_ABOUT_SOMETHING_ELSE = re.compile(
    r"\b(last|zuletzt|derniere|ultim|newsletter|marketing|subscri|order|billing|shipping|tax|marital|2fa|two factor)"
)


@dataclass
class Columns:
    header: list[str]
    single: dict[str, int]
    states: dict[int, str]  # "active" or "blocked"
    unused: list[str]

    def names(self, field: str) -> list[str]:
        places = [self.single[field]] if field in self.single else [at for at, f in self.states.items() if f == field]
        return [self.header[at] for at in places]

    def means_deleted(self, at: int) -> bool:
        return any(word in _plain(self.header[at]) for word in _DELETED)

    def may_be_empty(self, at: int) -> bool:
        """In a column of yes and no, some exports write nothing for no."""
        return self.states[at] == "blocked" or _plain(self.header[at]) in _STATUS


def is_header(cells: list[str], named: Named) -> bool:
    wanted = set(map(_plain, named.get("email", ()))) or frozenset().union(*_SINGLE["email"])
    return not wanted.isdisjoint(map(_plain, set(cells)))


def choose_columns(header: list[str], named: Named) -> Columns:
    if not header and named.get("email"):
        raise Problem(f"The file has no column named {named['email'][0]!r}.")
    if not header:
        raise Problem(
            "Found no address column. Save the file as CSV or .xlsx, with a header row that has 'email' in it. "
            "If your header calls it something else, pass --email-column."
        )
    header = [name.strip() for name in header]
    chosen = {field: [at for name in names for at in _find(header, name)] for field, names in named.items() if names}
    taken = {at for places in chosen.values() for at in places}
    free = {at: _plain(name) for at, name in enumerate(header) if at not in taken}

    single = {}
    for field, groups in (_SINGLE | _OWN_EXPORT if "shopdoorid" in free.values() else _SINGLE).items():
        candidates = ([at for at, name in free.items() if name in group] for group in groups)
        found = chosen.get(field) or next(filter(None, candidates), [])
        if len(found) > 1:
            names = " and ".join(repr(header[at]) for at in found[:5])
            option = f", or name one with --{field}-column" if field in named else ""
            raise Problem(f"The {field} could be in any of {names}. Rename all but one{option}.")
        if found:
            single[field] = found[0]
    if "email" not in single:
        raise Problem("The address column cannot be used for anything else. Name it with --email-column.")

    states = {at: field for field, names in _STATES.items() for at, name in free.items() if name in names}
    if not _WORDPRESS.isdisjoint(map(_plain, header)):
        states |= {at: "blocked" for at, name in free.items() if name == "userstatus"}
    states |= {at: field for field in _STATES for at in chosen.get(field, [])}

    unused = [header[at] for at in free if header[at] and at not in states and at not in single.values()]
    for name in unused:
        words = re.sub(r"[\W_]", " ", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))
        if (_BARS_PEOPLE.search(words) or BARRED & {*words.split()}) and not _ABOUT_SOMETHING_ELSE.search(words):
            raise Problem(
                f"The column {name!r} looks as if it says who may sign in. Nothing was imported. Pass its name to "
                "--active-column if 1 or yes lets a customer in, to --blocked-column if not, or to --ignore-column."
            )
    return Columns(header, single, states, unused)


def _find(header: list[str], name: str) -> list[int]:
    exact = [at for at, each in enumerate(header) if each == name.strip()]
    if found := exact or [at for at, each in enumerate(header) if _plain(each) == _plain(name)]:
        return found
    raise Problem(f"The file has no column named {name!r}.")
