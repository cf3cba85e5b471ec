"""The shop's logo as mail carries it: inside the mail, so that opening one tells nobody."""

import io
from pathlib import Path

from shopdoor.sending.contract import Logo

_SIZE, _MARGIN = (640, 112), 8  # twice the size at which it is shown


def mail_logo(file: Path) -> Logo | None:
    """A small PNG on a background that sets it off, whatever colours the mail program picks. None if unreadable."""
    from PIL import Image, ImageOps, ImageStat  # only a shop with a logo loads it

    try:
        # Mail programs show no SVG, so the owner puts a PNG beside it.
        with Image.open(file.with_suffix(".png") if file.suffix.lower() == ".svg" else file) as opened:
            logo = ImageOps.contain(opened.convert("RGBA"), (_SIZE[0] - 2 * _MARGIN, _SIZE[1] - 2 * _MARGIN))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None  # no reason to hold up a customer's link
    opacity = logo.getchannel("A")
    is_light = opacity.getextrema()[0] == 0 and ImageStat.Stat(logo.convert("L"), opacity).mean[0] > 190
    plate = Image.new("RGB", (logo.width + 2 * _MARGIN, _SIZE[1]), "#1d2125" if is_light else "white")
    plate.paste(logo, (_MARGIN, (plate.height - logo.height) // 2), logo)
    png = io.BytesIO()
    plate.save(png, "PNG")
    return Logo(png.getvalue(), "png")
