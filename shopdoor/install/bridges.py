"""The one file that connects a WordPress or Django shop."""

import secrets
from pathlib import Path

from shopdoor.home import DEPLOY, SETTINGS, Home, write_private
from shopdoor.install import deploy
from shopdoor.settings import PREFIX, origin_of

# Each shop's file, and the quote that its strings are in.
BRIDGES = {"wordpress": ("shopdoor.php", "'"), "django": ("shopdoor_django.py", '"')}


def connected_shops(home: Path) -> list[str]:
    return [shop for shop, (name, _) in BRIDGES.items() if (home / DEPLOY / name).exists()]


def write_bridge(home: Home, shop: str, bind: str | None) -> Path:
    settings, (name, quote) = home.settings, BRIDGES[shop]
    key = settings.shop_key or _add_shop_key(home.path)
    text = deploy.render(
        name,
        pages=settings.base_url,
        shop_origin=origin_of(settings.shop_url or settings.base_url),
        bind=bind or deploy.service_address(home.path),
        prefix=settings.prefix,
        cookie="__Host-shopdoor" if settings.https else "shopdoor",
        key=key.replace("\\", "\\\\").replace(quote, "\\" + quote),
    )
    file = home.path / DEPLOY / name
    file.parent.mkdir(0o700, exist_ok=True)
    write_private(file, text)
    return file


def _add_shop_key(home: Path) -> str:
    key = secrets.token_hex(24)
    with (home / SETTINGS).open("a", encoding="utf-8") as file:
        file.write(f"\n# Lets the shop's bridge read /changes.\n{PREFIX}SHOP_KEY={key}\n")
    return key
