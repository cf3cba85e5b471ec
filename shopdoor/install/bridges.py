"""The one file that connects a WordPress or Django shop, made from the source in shopdoor/bridges."""

import json
import secrets
from pathlib import Path

from shopdoor import PACKAGE
from shopdoor.home import DEPLOY, SETTINGS, Home, write_file
from shopdoor.settings import origin_of, save_settings

BRIDGES = {"wordpress": "shopdoor.php", "django": "shopdoor_django.py"}


def write_bridge(home: Home, shop: str, bind: str | None) -> Path:
    settings, source = home.settings, PACKAGE / "bridges" / shop
    key = settings.shop_key or secrets.token_hex(24)
    save_settings(home.path / SETTINGS, bridge=shop, bind=bind, shop_key=None if settings.shop_key else key)
    values = {
        "pages": settings.base_url,
        "shop": origin_of(settings.shop_url or settings.base_url),
        "api_host": bind or settings.bind,
        "api_path": settings.prefix,
        "cookie": "__Host-shopdoor" if settings.https else "shopdoor",
        "key": key,
        "phrases": json.loads((source / "phrases.json").read_bytes()),
    }
    # PHP and Python read a string in single quotes alike.
    literal = "'" + json.dumps(values).replace("\\", "\\\\").replace("'", "\\'") + "'"
    first = source / BRIDGES[shop]
    text = first.read_text("utf-8").replace("'{}'" if shop == "wordpress" else '"{}"', literal, 1)
    text += "".join(part.read_text("utf-8").removeprefix("<?php") for part in sorted({*source.glob("*.php")} - {first}))
    file = home.path / DEPLOY / first.name
    file.parent.mkdir(0o700, exist_ok=True)
    write_file(file, text)
    return file
