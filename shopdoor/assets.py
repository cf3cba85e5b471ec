"""Where schema.sql, templates/ and static/ are: inside the package in a wheel, beside it in a checkout."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
ASSETS = PACKAGE if (PACKAGE / "schema.sql").exists() else PACKAGE.parent
SCHEMA = ASSETS / "schema.sql"
