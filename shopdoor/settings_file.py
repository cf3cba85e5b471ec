"""Reading settings.env and the environment into Settings, with errors that name the cause and no value."""

import difflib
import io
import re
from collections.abc import Mapping
from pathlib import Path

import msgspec
from dotenv.parser import parse_stream

from shopdoor.errors import Problem
from shopdoor.settings import PREFIX, Settings, bad_setting

FIELDS = {field.name: field for field in msgspec.structs.fields(Settings)}
# Where " #" could as well be part of the value as the start of a comment.
FREE_TEXT = {"shop_name", "smtp_user", "smtp_password", "accent_color"}
KEYWORDS = {"transport", "smtp_security", "unknown_policy"}


def load_settings(path: Path, environ: Mapping[str, str]) -> Settings:
    return build_settings(read_file(path) | from_environment(environ))


def from_environment(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: environ[key] for name in FIELDS if (key := PREFIX + name.upper()) in environ}


def build_settings(texts: Mapping[str, str]) -> Settings:
    """An empty value stands for the default."""
    values = {name: convert(name, text) for name, text in texts.items() if text}
    for name, field in FIELDS.items():
        if field.required and name not in values:
            raise bad_setting(name, "is required")
    return Settings(**values)  # type: ignore[arg-type]


def convert(name: str, text: str) -> object:
    kind = FIELDS[name].type
    try:
        return msgspec.convert(text.lower() if name in KEYWORDS else text, kind, strict=False)
    except ValueError:
        raise bad_setting(name, f"must be {kind.__metadata__[0].description}") from None


def quote(text: str) -> str:
    """Spell a value so that read_file gives it back."""
    if re.fullmatch(r"[\w@:/.,+-]*", text):
        return text
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def read_file(path: Path) -> dict[str, str]:
    try:
        content = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise Problem(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    texts = {}
    for binding in parse_stream(io.StringIO(content)):
        written = binding.original.string.lstrip()
        line = binding.original.line + binding.original.string.removesuffix(written).count("\n")
        where = f"{path}, line {line}"
        if binding.error or (binding.key and binding.value is None):
            raise Problem(f"{where}: write {PREFIX}NAME=value, and close any quote that you open.")
        if binding.key and binding.value is not None:
            name = _known_name(binding.key, where)
            _refuse_ambiguous(name, written.partition("=")[2].rstrip(), where)
            texts[name] = binding.value
    return texts


def _known_name(key: str, where: str) -> str:
    name = key.upper().removeprefix(PREFIX).lower()
    prefixed = key.upper().startswith(PREFIX)
    if prefixed and name in FIELDS:
        return name
    close = difflib.get_close_matches(name, FIELDS, 1)
    hint = f" Did you mean {PREFIX}{close[0].upper()}?" if close else ""
    # A stray line may be a piece of a password.
    shown = key if (prefixed or close) and re.fullmatch(r"[A-Za-z_]+", key) else "the name on this line"
    raise Problem(f"{where}: {shown} is not a setting.{hint}")


def _refuse_ambiguous(name: str, written: str, where: str) -> None:
    start = written.lstrip()[:1]
    if start and start in "\u201c\u201d\u201e\u2018\u2019":
        raise Problem(f"{where}: {PREFIX}{name.upper()} is in curly quotes. Use straight ones.")
    if name in FREE_TEXT and start not in "'\"" and re.search(r"\s#", written):
        raise Problem(f"{where}: put {PREFIX}{name.upper()} in quotes, since # after a space starts a comment.")
