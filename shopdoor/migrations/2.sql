DROP VIEW tally;
DROP TABLE tallies;
DROP INDEX verified_external_ids;
ALTER TABLE troubles RENAME TO faults;

-- Version 1 could leave a stale copy of an erased address in the file.
CREATE TABLE markers (name TEXT PRIMARY KEY, at INTEGER NOT NULL) STRICT, WITHOUT ROWID;
INSERT INTO markers VALUES ('rebuild_owed', 0);

CREATE TABLE new_intents (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    account_id INTEGER REFERENCES accounts ON DELETE SET NULL,
    purpose    TEXT NOT NULL CHECK (purpose IN
                   ('verify', 'reset', 'move', 'recovery', 'password_notice', 'move_notice')),
    generation INTEGER NOT NULL,
    token_hash BLOB,
    state      TEXT NOT NULL DEFAULT 'active' CHECK (state IN
                   ('active', 'used', 'expired', 'unsent', 'superseded', 'revoked', 'unreadable', 'done')),
    mailed     INTEGER NOT NULL,
    priority   INTEGER NOT NULL,
    due_at     INTEGER,
    created_at INTEGER NOT NULL,
    asked_at   INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    opened_at  INTEGER,
    closed_at  INTEGER,
    resend_at  INTEGER,
    language   TEXT,
    earlier_posts INTEGER NOT NULL DEFAULT 0,
    UNIQUE (account_id, purpose, generation),
    CHECK ((token_hash IS NULL) = (purpose LIKE '%notice')),
    CHECK ((state = 'active') = (closed_at IS NULL)),
    CHECK (iif(state = 'active', account_id IS NOT NULL, due_at IS NULL))
) STRICT;
INSERT INTO new_intents
SELECT id, account_id, purpose, generation, token_hash, state, lane < 3, iif(purpose = 'verify', min(lane, 2), lane % 3),
       due_at, created_at, asked_at, expires_at, opened_at, closed_at, NULL, NULL, 0 FROM intents;
DROP TABLE intents;
ALTER TABLE new_intents RENAME TO intents;

ALTER TABLE attempts ADD language TEXT;

CREATE TABLE new_admins (
    id            INTEGER PRIMARY KEY AUTOINCREMENT,
    email         TEXT NOT NULL UNIQUE COLLATE NOCASE,
    password_hash TEXT,
    totp_secret   BLOB,
    totp_step     INTEGER
) STRICT;
INSERT INTO new_admins SELECT *, NULL, NULL FROM admins;
DROP TABLE admins;
ALTER TABLE new_admins RENAME TO admins;

CREATE TABLE deliveries (
    attempt_id INTEGER PRIMARY KEY REFERENCES attempts ON DELETE CASCADE,
    status     TEXT NOT NULL CHECK (status IN ('passed_on', 'deferred', 'bounced')),
    category   TEXT,
    code       TEXT,
    at         INTEGER NOT NULL
) STRICT;

CREATE TABLE changes (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    public_id   TEXT NOT NULL,
    external_id TEXT,
    event       TEXT NOT NULL CHECK (event IN ('address_changed', 'disabled', 'enabled', 'erased')),
    at          INTEGER NOT NULL
) STRICT;

CREATE TABLE former_addresses (fingerprint BLOB PRIMARY KEY) STRICT, WITHOUT ROWID;
