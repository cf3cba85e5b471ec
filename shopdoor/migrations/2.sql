DROP VIEW tally;
DROP TABLE tallies;
ALTER TABLE troubles RENAME TO faults;

-- Version 1 could leave a stale copy of an erased address in the file.
CREATE TABLE markers (name TEXT PRIMARY KEY, at INTEGER NOT NULL) STRICT, WITHOUT ROWID;
INSERT INTO markers VALUES ('rebuild_owed', 0);

CREATE TABLE new_intents (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    account_id INTEGER REFERENCES accounts ON DELETE SET NULL,
    purpose    TEXT NOT NULL CHECK (purpose IN ('verify', 'reset', 'move', 'password_notice', 'move_notice')),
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
    UNIQUE (account_id, purpose, generation),
    CHECK ((token_hash IS NULL) = (purpose LIKE '%notice')),
    CHECK ((state = 'active') = (closed_at IS NULL)),
    CHECK (iif(state = 'active', account_id IS NOT NULL, due_at IS NULL))
) STRICT;
INSERT INTO new_intents
SELECT id, account_id, purpose, generation, token_hash, state, lane < 3, iif(purpose = 'verify', min(lane, 2), lane % 3),
       due_at, created_at, asked_at, expires_at, opened_at, closed_at FROM intents;
DROP TABLE intents;
ALTER TABLE new_intents RENAME TO intents;
