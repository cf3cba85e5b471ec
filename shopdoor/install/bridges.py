"""The one file that connects a WordPress or Django shop, made from the source in shopdoor/bridges."""

import json
import secrets
from pathlib import Path

from shopdoor import PACKAGE
from shopdoor.home import DEPLOY, SETTINGS, Home, write_private
from shopdoor.install import deploy
from shopdoor.settings import PREFIX, origin_of

BRIDGES = {"wordpress": "shopdoor.php", "django": "shopdoor_django.py"}


def connected_shops(home: Path) -> list[str]:
    return [shop for shop, name in BRIDGES.items() if (home / DEPLOY / name).exists()]


def write_bridge(home: Home, shop: str, bind: str | None) -> Path:
    settings, source = home.settings, PACKAGE / "bridges" / shop
    values = {
        "pages": settings.base_url,
        "shop": origin_of(settings.shop_url or settings.base_url),
        "api_host": bind or deploy.service_address(home.path),
        "api_path": settings.prefix,
        "cookie": "__Host-shopdoor" if settings.https else "shopdoor",
        "key": settings.shop_key or _add_setting(home.path, "shop_key", secrets.token_hex(24)),
        "phrases": json.loads((source / "phrases.json").read_bytes()),
    }
    if settings.bridge != shop:
        _add_setting(home.path, "bridge", shop)
    # PHP and Python read a string in single quotes alike.
    literal = "'" + json.dumps(values).replace("\\", "\\\\").replace("'", "\\'") + "'"
    first = source / BRIDGES[shop]
    text = first.read_text("utf-8").replace("'{}'" if shop == "wordpress" else '"{}"', literal, 1)
    text += "".join(part.read_text("utf-8").removeprefix("<?php") for part in sorted({*source.glob("*.php")} - {first}))
    file = home.path / DEPLOY / first.name
    file.parent.mkdir(0o700, exist_ok=True)
    write_private(file, text)
    return file


def _add_setting(home: Path, name: str, value: str) -> str:
    with (home / SETTINGS).open("a", encoding="utf-8") as file:
        file.write(f"\n{PREFIX}{name.upper()}={value}\n")
    return value
