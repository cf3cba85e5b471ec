"""Flask-Security, which mails inside the request. As a script, `seed N` makes the database."""

import os
import sys

from flask import Flask
from flask_mail import Mail
from flask_security import Security, SQLAlchemyUserDatastore, hash_password
from flask_security.models import fsqla_v3
from flask_sqlalchemy import SQLAlchemy

app = Flask(__name__)
app.config.update(
    SECRET_KEY="benchmark",
    SQLALCHEMY_DATABASE_URI=f"sqlite:///{os.getcwd()}/db.sqlite3",
    MAIL_SERVER="127.0.0.1",
    MAIL_PORT=int(os.environ["SMTP_PORT"]),
    SECURITY_EMAIL_SENDER="shop@example.com",
    SECURITY_PASSWORD_SALT="benchmark",
    SECURITY_REGISTERABLE=True,
    SECURITY_CONFIRMABLE=True,
    SECURITY_RECOVERABLE=True,
    SECURITY_RETURN_GENERIC_RESPONSES=True,
    SECURITY_EMAIL_VALIDATOR_ARGS={"check_deliverability": False},
    # Its default token hash would hold forgot-password to a few posts a second.
    SECURITY_HASHING_SCHEMES=["hex_sha256"],
    SECURITY_DEPRECATED_HASHING_SCHEMES=[],
)
db = SQLAlchemy(app)
fsqla_v3.FsModels.set_db_info(db)


class Role(db.Model, fsqla_v3.FsRoleMixin):
    pass


class User(db.Model, fsqla_v3.FsUserMixin):
    pass


Mail(app)
security = Security(app, SQLAlchemyUserDatastore(db, User, Role))

if __name__ == "__main__":
    with app.app_context():
        db.session.execute(db.text("PRAGMA journal_mode = WAL"))
        db.create_all()
        password = hash_password("benchmark")
        for n in range(int(sys.argv[2])):
            security.datastore.create_user(email=f"c{n}@example.com", password=password, confirmed_at=db.func.now())
        db.session.commit()
