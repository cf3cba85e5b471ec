"""Customer accounts for a small shop, with a sender that never retries blindly."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
ASSETS = PACKAGE if (PACKAGE / "schema.sql").exists() else PACKAGE.parent
SCHEMA = ASSETS / "schema.sql"
