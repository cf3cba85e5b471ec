"""The owner's own page templates."""

from pathlib import Path

from jinja2 import Environment, TemplateSyntaxError

from shopdoor.errors import Problem
from shopdoor.home import Home


def page_templates(home: Home) -> list[Path]:
    folder = home.path / "templates"
    return sorted(set(folder.rglob("*.html")) - set(folder.glob("mail/*")))


def check_page_templates(home: Home) -> None:
    """A broken one would fail every visit with no alert. Mail templates have an alert of their own."""
    for file in page_templates(home):
        try:
            Environment().parse(file.read_text(encoding="utf-8"))
        except UnicodeDecodeError:
            raise Problem(f"{file} is not UTF-8 text. Save it again as UTF-8.") from None
        except TemplateSyntaxError as error:
            raise Problem(f"{file}, line {error.lineno}: {error.message} Mend or remove the file.") from None
