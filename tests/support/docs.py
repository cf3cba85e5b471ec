import re

from tests.support.shop import ROOT


def save_example(name, folder, shopdoor_port=8000):
    """Write the code block of docs/connect.md whose first line names this file."""
    page = (ROOT / "docs/connect.md").read_text()
    code = re.search(rf"```\w+\n([^\n]* {re.escape(name)}\n.*?)```", page, re.S)[1]
    (folder / name).write_text(code.replace("127.0.0.1:8000", f"127.0.0.1:{shopdoor_port}"))
    return folder / name
