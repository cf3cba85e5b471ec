PRAGMA journal_mode = WAL;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE accounts (
    id             INTEGER PRIMARY KEY AUTOINCREMENT,
    -- What the shop sees. Random, so that it counts nothing and a restore cannot hand it out twice.
    public_id      TEXT NOT NULL DEFAULT (lower(hex(randomblob(12)))),
    email          TEXT NOT NULL UNIQUE COLLATE NOCASE,
    state          TEXT NOT NULL CHECK (state IN ('stranger', 'unconfirmed', 'active', 'disabled')),
    email_verified INTEGER NOT NULL DEFAULT 0,
    password_hash  TEXT CHECK (password_hash IS NULL OR state IN ('active', 'disabled')),
    imported_cost  TEXT,  -- scheme and cost of an imported hash, until a sign-in replaces it
    external_id    TEXT,
    created_at     INTEGER NOT NULL,
    asked_at       INTEGER
) STRICT;
INSERT INTO "accounts" VALUES(1,'0f957093952c15e528ea3094','ann@example.com','active',1,'$argon2id$v=19$m=19456,t=2,p=1$4622NUvPuW9lrQ3ztNbUmA$8ROoJtivm+IGwXQZXs58QD/rUvJC6v40RlHOPOOTrVc',NULL,NULL,1799086954644,1799086954644);
INSERT INTO "accounts" VALUES(2,'9f664e153509b3c112b57ef9','imported@example.com','active',0,'$2b$04$lZpL34.scWMrLzQmDxYG7.uzfkEx6mVQfXu.JRJc4cjBwKzLWC5lm','bcrypt 16','7',1799086955005,NULL);
INSERT INTO "accounts" VALUES(4,'2cc640bda7db8d85c123c6b0','unknown@example.com','unconfirmed',0,NULL,NULL,NULL,1799086955353,1799086955353);
INSERT INTO "accounts" VALUES(5,'b0f55e703f5d6a4280818ad8','queued@example.com','unconfirmed',0,NULL,NULL,NULL,1799086955407,1799086955407);
INSERT INTO "accounts" VALUES(6,'26f429b9f25304e034c1a56f','stranger@example.com','stranger',0,NULL,NULL,NULL,1799086955408,1799086955408);
CREATE TABLE admins (
    id            INTEGER PRIMARY KEY AUTOINCREMENT,
    email         TEXT NOT NULL UNIQUE COLLATE NOCASE,
    password_hash TEXT NOT NULL
) STRICT;
INSERT INTO "admins" VALUES(1,'admin@example.com','$argon2id$v=19$m=19456,t=2,p=1$vq9HXRGri3i99C3KB7BdvA$AfXh7e5JZGmRBXCNV05Kw44qSXHOFRrT6IFFjqIizPA');
CREATE TABLE attempts (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    intent_id   INTEGER NOT NULL REFERENCES intents ON DELETE CASCADE,
    mail        INTEGER NOT NULL,  -- attempts of one mail share its Message-ID, Date and idempotency key
    lease_id    INTEGER NOT NULL,
    replay      INTEGER NOT NULL,
    fingerprint BLOB,              -- of the request, where the transport deduplicates
    started_at  INTEGER NOT NULL,
    ended_at    INTEGER,
    outcome     TEXT NOT NULL DEFAULT 'submitting' CHECK (outcome IN ('submitting', 'accepted', 'not_sent', 'unknown')),
    reason      TEXT,              -- a category, never the server's words
    code        INTEGER,
    correlation TEXT,
    settled     INTEGER NOT NULL DEFAULT 0,
    CHECK ((outcome = 'submitting') = (ended_at IS NULL)),
    CHECK (outcome = 'unknown' OR NOT settled)
) STRICT;
INSERT INTO "attempts" VALUES(1,1,1,1,0,NULL,1799086954702,1799086954706,'accepted',NULL,250,'Q00001',0);
INSERT INTO "attempts" VALUES(2,2,1,2,0,NULL,1799086955402,1799086955405,'unknown','dropped',NULL,NULL,0);
CREATE TABLE audit (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    at         INTEGER NOT NULL,
    event      TEXT NOT NULL,
    account_id INTEGER,
    intent_id  INTEGER,
    admin_id   INTEGER
) STRICT;
INSERT INTO "audit" VALUES(1,1799086954585,'admin_saved',NULL,NULL,1);
INSERT INTO "audit" VALUES(2,1799086954643,'admin_signed_in',NULL,NULL,1);
INSERT INTO "audit" VALUES(3,1799086954644,'signup_asked',1,1,NULL);
INSERT INTO "audit" VALUES(4,1799086954740,'confirmed',1,1,NULL);
INSERT INTO "audit" VALUES(5,1799086955005,'imported',NULL,NULL,NULL);
INSERT INTO "audit" VALUES(6,1799086955300,'erased',3,NULL,NULL);
INSERT INTO "audit" VALUES(7,1799086955353,'signup_asked',4,2,NULL);
INSERT INTO "audit" VALUES(8,1799086955407,'signup_asked',5,3,NULL);
INSERT INTO "audit" VALUES(9,1799086955408,'ask_ignored',6,4,NULL);
CREATE TABLE audit_horizon (at INTEGER NOT NULL) STRICT;
CREATE TABLE erasures (public_id TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;
INSERT INTO "erasures" VALUES('66cbdd799a1405cb1fbbbabf');
CREATE TABLE intents (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    account_id INTEGER REFERENCES accounts ON DELETE SET NULL,
    purpose    TEXT NOT NULL CHECK (purpose IN ('verify', 'reset', 'move', 'password_notice', 'move_notice')),
    generation INTEGER NOT NULL,
    token_hash BLOB,
    -- The link of a superseded or unreadable intent still works. 'unsent' is expired with no mail out.
    state      TEXT NOT NULL DEFAULT 'active' CHECK (state IN
                   ('active', 'used', 'expired', 'unsent', 'superseded', 'revoked', 'unreadable', 'done')),
    -- Sending order: 0 resets, 1 notices and signups under way, 2 new signup mail, 3 never mailed.
    lane       INTEGER NOT NULL CHECK (lane BETWEEN 0 AND 3),
    due_at     INTEGER,  -- when the sender next looks; what it then does follows from the attempts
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
INSERT INTO "intents" VALUES(1,1,'verify',1,X'65C0D257094E957B604F7511FDA69DB84A39B471','used',1,NULL,1799086954644,1799086954644,1799173354644,NULL,1799086954740);
INSERT INTO "intents" VALUES(2,4,'verify',1,X'39A5AE6BE81A8B02462DD0EBE348DBF10CE5A7FC','active',1,1799087255405,1799086955353,1799086955353,1799173355353,NULL,NULL);
INSERT INTO "intents" VALUES(3,5,'verify',1,X'91F325079F9340E651AA43C6B4F8CEECF15BC880','active',2,1799086955407,1799086955407,1799086955407,1799173355407,NULL,NULL);
INSERT INTO "intents" VALUES(4,6,'verify',1,X'6FA74EF9E35680FEA27244E56C1A9FCD9C627BB7','active',3,1799086955408,1799086955408,1799086955408,1799173355408,NULL,NULL);
CREATE TABLE leases (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    state       TEXT NOT NULL DEFAULT 'held' CHECK (state IN ('held', 'released', 'recovered')),
    started_at  INTEGER NOT NULL,
    seen_at     INTEGER NOT NULL,  -- the run's last sign of life
    expires_at  INTEGER NOT NULL,
    outstanding INTEGER NOT NULL   -- the backlog that the run found
) STRICT;
INSERT INTO "leases" VALUES(1,'released',1799086954652,1799086954706,1799086984652,1);
INSERT INTO "leases" VALUES(2,'released',1799086955355,1799086955406,1799086985355,1);
CREATE TABLE limits (
    key        BLOB PRIMARY KEY,
    count      INTEGER NOT NULL,
    expires_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
INSERT INTO "limits" VALUES(X'390BEFF4BF15CC71A28E4AA2AF9B7338',1,1799090554644);
INSERT INTO "limits" VALUES(X'74A11E779BCBA73807EEA4E6B3F6E77D',1,1799090554714);
INSERT INTO "limits" VALUES(X'956DD08397F5791CFC3584DF3EAFBF47',1,1799090555407);
INSERT INTO "limits" VALUES(X'99BB5B1207CE1291FAFE40A067F4629B',1,1799090555408);
INSERT INTO "limits" VALUES(X'9DEC0C535DDDBE86C2315AF279E5A4D8',1,1799090555353);
INSERT INTO "limits" VALUES(X'C15CE989832662F17C00C69672E677E4',1,1799090554616);
CREATE TABLE payloads (intent_id INTEGER PRIMARY KEY REFERENCES intents ON DELETE CASCADE, sealed BLOB NOT NULL) STRICT;
INSERT INTO "payloads" VALUES(2,X'9F6D71D5E149BBC3D136C2F5B10F6C53D76B99005304343BD109C687897A84795BE826C60126F5BAFEEA13E762CAA2CE4F906884216F2F2F85C1C8871B4471DC11CA1B80A2F8B5681A1E781D9CD821D0');
INSERT INTO "payloads" VALUES(3,X'9F6D71D5352B154930B9B30235A997F6F7EB32106B8B26B9D1C7B41C1D946DD7F5EEF958948319F037D1D28084C5DB4791A4E8B4687AC9F17EAA0A317762ADDBF37B33261FD749EFC7B9837E532571');
INSERT INTO "payloads" VALUES(4,X'9F6D71D50C6A2864A883418980B819135AD062A32C58F99101627B96E85BE869292D1F2BE477F7329DA3443D6A4882BB0AD2775E4C3119959243EDA78FF92491ED156A8C200259C24CF300A5DDA3123FDC');
CREATE TABLE resolutions (
    attempt_id INTEGER NOT NULL REFERENCES attempts ON DELETE CASCADE,
    kind       TEXT NOT NULL CHECK (kind IN
                   ('link_used', 'link_opened', 'found', 'expired', 'absent', 'replayed', 'resubmitted', 'dismissed')),
    at         INTEGER NOT NULL,
    admin_id   INTEGER,
    correlation TEXT,
    PRIMARY KEY (attempt_id, kind)
) STRICT, WITHOUT ROWID;
CREATE TABLE signins (
    token_hash BLOB PRIMARY KEY,
    account_id INTEGER REFERENCES accounts ON DELETE CASCADE,
    admin_id   INTEGER REFERENCES admins ON DELETE CASCADE,
    expires_at INTEGER NOT NULL,
    CHECK ((account_id IS NULL) <> (admin_id IS NULL))
) STRICT, WITHOUT ROWID;
INSERT INTO "signins" VALUES(X'26DC265CFF565A81F80A977E4C63BE7B90C27A67',1,NULL,1801678954740);
INSERT INTO "signins" VALUES(X'505FBF2F50C6455422D66C53D3CA8B006654D146',NULL,1,1799115754643);
CREATE TABLE signup_mails (attempt_id INTEGER PRIMARY KEY, at INTEGER NOT NULL) STRICT;
INSERT INTO "signup_mails" VALUES(1,1799086954702);
INSERT INTO "signup_mails" VALUES(2,1799086955402);
CREATE TABLE tallies (name TEXT, slot INTEGER, n INTEGER NOT NULL, PRIMARY KEY (name, slot)) STRICT, WITHOUT ROWID;
INSERT INTO "tallies" VALUES('accepted',1998985,1);
INSERT INTO "tallies" VALUES('intents',1998985,3);
INSERT INTO "tallies" VALUES('redemptions',1998985,1);
INSERT INTO "tallies" VALUES('silent',1998985,1);
INSERT INTO "tallies" VALUES('unknown',1998985,1);
CREATE TABLE troubles (
    source TEXT PRIMARY KEY CHECK (source IN ('connect', 'submit', 'rate', 'lookup', 'template')),
    reason TEXT NOT NULL,
    at     INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE UNIQUE INDEX one_customer_per_public_id ON accounts (public_id) WHERE state IN ('active', 'disabled');
CREATE INDEX accounts_by_state ON accounts (state, asked_at);
CREATE INDEX imported_costs ON accounts (imported_cost) WHERE imported_cost IS NOT NULL;
CREATE INDEX signins_by_account ON signins (account_id);
CREATE INDEX signins_by_expiry ON signins (expires_at);
CREATE INDEX limits_by_expiry ON limits (expires_at);
CREATE UNIQUE INDEX one_active_intent ON intents (account_id, purpose) WHERE state = 'active';
CREATE UNIQUE INDEX one_intent_per_token ON intents (token_hash);
CREATE INDEX queue ON intents (lane, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX intents_by_expiry ON intents (expires_at) WHERE state = 'active';
CREATE INDEX intents_by_closing ON intents (closed_at) WHERE closed_at IS NOT NULL;
CREATE INDEX intents_unsent ON intents (closed_at) WHERE state = 'unsent';
CREATE TRIGGER link_is_fixed BEFORE UPDATE OF token_hash, purpose, generation, expires_at ON intents
BEGIN SELECT RAISE(ABORT, 'an intent keeps its link'); END;
CREATE TRIGGER closing_is_final BEFORE UPDATE OF state ON intents
WHEN new.state = 'active' OR old.state NOT IN ('active', 'superseded', 'unreadable')
BEGIN SELECT RAISE(ABORT, 'this intent is closed'); END;
CREATE TRIGGER closing_drops_payload AFTER UPDATE OF state ON intents
BEGIN DELETE FROM payloads WHERE intent_id = new.id; END;
CREATE INDEX leases_by_state ON leases (state, expires_at);
CREATE UNIQUE INDEX one_submitting_attempt ON attempts (intent_id) WHERE outcome = 'submitting';
CREATE INDEX attempts_by_intent ON attempts (intent_id);
CREATE INDEX unknowns ON attempts (settled DESC) WHERE outcome = 'unknown';
CREATE TRIGGER attempt_needs_lease_and_live_intent BEFORE INSERT ON attempts
WHEN NOT EXISTS (SELECT 1 FROM leases WHERE id = new.lease_id AND state = 'held')
  OR NOT EXISTS (SELECT 1 FROM intents WHERE id = new.intent_id AND state = 'active' AND lane < 3)
BEGIN SELECT RAISE(ABORT, 'an attempt needs a held lease and an active, mailed intent'); END;
CREATE TRIGGER outcome_is_final BEFORE UPDATE OF outcome ON attempts WHEN old.outcome <> 'submitting'
BEGIN SELECT RAISE(ABORT, 'an outcome is written once'); END;
CREATE TRIGGER resolution_settles AFTER INSERT ON resolutions
BEGIN UPDATE attempts SET settled = 1 WHERE id = new.attempt_id; END;
CREATE TRIGGER resolution_is_final BEFORE UPDATE ON resolutions
BEGIN SELECT RAISE(ABORT, 'resolutions are append-only'); END;
CREATE INDEX audit_by_account ON audit (account_id);
CREATE INDEX audit_by_event ON audit (event);
CREATE INDEX audit_of_admins ON audit (id) WHERE admin_id IS NOT NULL;
CREATE TRIGGER audit_is_final BEFORE UPDATE ON audit
BEGIN SELECT RAISE(ABORT, 'the audit trail is append-only'); END;
CREATE TRIGGER audit_keeps_its_schedule BEFORE DELETE ON audit
WHEN NOT EXISTS (SELECT 1 FROM audit_horizon WHERE at > old.at)
BEGIN SELECT RAISE(ABORT, 'the audit trail is append-only'); END;
CREATE VIEW tally (name, at, n) AS SELECT name, slot * 900000, n FROM tallies;
CREATE TRIGGER tally_add INSTEAD OF INSERT ON tally BEGIN
    INSERT INTO tallies VALUES (new.name, new.at / 900000, new.n) ON CONFLICT DO UPDATE SET n = n + excluded.n;
END;
CREATE TRIGGER tally_intent AFTER INSERT ON intents
BEGIN INSERT INTO tally VALUES (iif(new.lane < 3, 'intents', 'silent'), new.created_at, 1); END;
CREATE TRIGGER tally_first_signup AFTER UPDATE OF lane ON intents WHEN old.lane = 3 AND new.lane < 3
BEGIN INSERT INTO tally VALUES ('silent', new.created_at, -1), ('intents', new.created_at, 1); END;
CREATE TRIGGER tally_redemption AFTER UPDATE OF state ON intents WHEN new.state = 'used'
BEGIN INSERT INTO tally VALUES ('redemptions', new.closed_at, 1); END;
CREATE TRIGGER tally_outcome AFTER UPDATE OF outcome ON attempts
BEGIN INSERT INTO tally VALUES (new.outcome, new.started_at, 1); END;
CREATE TRIGGER untally_intent AFTER DELETE ON intents BEGIN
    INSERT INTO tally VALUES (iif(old.lane < 3, 'intents', 'silent'), old.created_at, -1);
    INSERT INTO tally SELECT 'redemptions', old.closed_at, -1 WHERE old.state = 'used';
END;
CREATE TRIGGER untally_outcome AFTER DELETE ON attempts WHEN old.outcome <> 'submitting'
BEGIN INSERT INTO tally VALUES (old.outcome, old.started_at, -1); END;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('admins',1);
INSERT INTO "sqlite_sequence" VALUES('audit',9);
INSERT INTO "sqlite_sequence" VALUES('accounts',6);
INSERT INTO "sqlite_sequence" VALUES('intents',4);
INSERT INTO "sqlite_sequence" VALUES('leases',2);
INSERT INTO "sqlite_sequence" VALUES('attempts',2);
COMMIT;
