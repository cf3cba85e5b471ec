"""The layering holds, and the docs keep up with the code."""

import ast
import re

import pytest

from shopdoor.cli import main
from shopdoor.monitoring.alerts import ADVICE, OUTAGES
from shopdoor.settings import FIELDS
from tests.support.shop import ROOT

LAYERS = ["transports", "outbox", "accounts", "monitoring", "sending", "data", "web", "install", "cli", "__main__"]
KEPT_OUT = {
    "transports": ("shopdoor.database", "shopdoor.home", "shopdoor.outbox"),
    **dict.fromkeys(LAYERS[:-4], ("flask", "click")),
}
PAGES = [ROOT / "README.md", ROOT / "bench/README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def layer(module):
    name = module.split(".")[1]
    return LAYERS.index(name) if name in LAYERS else -1


def imports(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (package + alias.name for alias in node.names)


def test_imports_point_one_way():
    for file in set(ROOT.glob("shopdoor/**/*.py")) - set(ROOT.glob("shopdoor/bridges/**/*.py")):
        path = file.relative_to(ROOT).with_suffix("")
        banned = tuple(name for folder, names in KEPT_OUT.items() if f"/{folder}/" in str(path) for name in names)
        for module in imports(file):
            assert not module.startswith(banned), (path, module)
            assert not module.startswith("shopdoor.") or layer(module) <= layer(".".join(path.parts)), (path, module)


def test_the_views_hold_no_sql():
    assert not [file for file in ROOT.glob("shopdoor/web/**/*.py") if re.search(r"\btx\.\w+\(", file.read_text())]


def test_only_the_outbox_changes_its_tables():
    """Apart from retention and the repair of a wrong clock."""
    sql = r"(DELETE FROM|INTO|UPDATE) (intents|payloads|attempts|resolutions|leases|faults|link_mails)\b"
    files = [file for file in ROOT.glob("shopdoor/**/*.py") if file.parent.name != "outbox"]
    assert [file for file in files if re.search(sql, file.read_text())] == []


def test_every_command_setting_page_and_alert_is_documented(shop):
    manual = "".join(page.read_text() for page in PAGES)
    reference, mail = (ROOT / "docs/reference.md").read_text(), (ROOT / "docs/mail.md").read_text()
    paths = [rule.rule for rule in shop.app.url_map.iter_rules() if "GET" in rule.methods]
    names = [
        *(f"`shopdoor {command}" for command in main.commands),
        *(f"`{setting.upper()}`" for setting in FIELDS),
    ]
    assert [name for name in names if name not in reference] == []
    assert [path for path in paths if not re.match("/static|.*<", path) and f"`{path}`" not in manual] == []
    alerts = [check.__name__ for check in OUTAGES + ADVICE]
    assert alerts and [alert for alert in alerts if f"`{alert}`" not in mail] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_in_the_docs_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
