PRAGMA journal_mode = WAL;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE accounts (
    id             INTEGER PRIMARY KEY AUTOINCREMENT,
    -- What the shop sees. Random, so that it counts nothing and a restore cannot hand it out twice.
    public_id      TEXT NOT NULL UNIQUE DEFAULT (lower(hex(randomblob(12)))),
    email          TEXT NOT NULL UNIQUE COLLATE NOCASE,
    state          TEXT NOT NULL CHECK (state IN ('stranger', 'unconfirmed', 'active', 'disabled')),
    email_verified INTEGER NOT NULL DEFAULT 0,
    password_hash  TEXT CHECK (password_hash IS NULL OR state IN ('active', 'disabled')),
    imported_cost  TEXT,  -- scheme and cost of an imported hash, until a sign-in replaces it
    imported       INTEGER NOT NULL DEFAULT 0,
    external_id    TEXT,
    created_at     INTEGER NOT NULL,
    asked_at       INTEGER
) STRICT;
INSERT INTO "accounts" VALUES(1,'5daf072f94fcfccf691fdd5f','ann@example.com','active',1,'$argon2id$v=19$m=19456,t=2,p=1$D6z++d9ZWJFC8hAlUTFfrA$yahvXVDuzVwuRSRtMJP1ggBAouK3GS1zGKPXiW3JKpw',NULL,0,NULL,1799089504217,1799089504217);
INSERT INTO "accounts" VALUES(2,'b3ea3cde5aacfc484bf5c290','imported@example.com','active',0,'$2b$04$0SoosYfF6oe8J432/1F27eeSD4CYha/ym/2r.2iv2LX.dey96Ia0e','bcrypt 16',1,'7',1799089504535,NULL);
INSERT INTO "accounts" VALUES(4,'7a6d290a94623d029b0b0c16','unknown@example.com','unconfirmed',0,NULL,NULL,0,NULL,1799089504877,1799089504877);
INSERT INTO "accounts" VALUES(5,'a2c330cb3e3ca2d4f27d30ee','queued@example.com','unconfirmed',0,NULL,NULL,0,NULL,1799089504890,1799089504890);
INSERT INTO "accounts" VALUES(6,'8241e4f65802706130b84cc4','stranger@example.com','stranger',0,NULL,NULL,0,NULL,1799089504890,1799089504890);
CREATE TABLE admins (
    id            INTEGER PRIMARY KEY AUTOINCREMENT,
    email         TEXT NOT NULL UNIQUE COLLATE NOCASE,
    password_hash TEXT NOT NULL
) STRICT;
INSERT INTO "admins" VALUES(1,'admin@example.com','$argon2id$v=19$m=19456,t=2,p=1$N1jZX3DZLyzMeJOFIEtsAg$V/uksEu8R4O5hTDMkYoKlkJiRHNLQfLv1ncTFrqC3t8');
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
INSERT INTO "attempts" VALUES(1,1,1,1,0,NULL,1799089504233,1799089504236,'accepted',NULL,250,'Q00001',0);
INSERT INTO "attempts" VALUES(2,2,1,2,0,NULL,1799089504886,1799089504888,'unknown','dropped',NULL,NULL,0);
CREATE TABLE audit (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    at         INTEGER NOT NULL,
    event      TEXT NOT NULL,
    account_id INTEGER,
    intent_id  INTEGER,
    admin_id   INTEGER
) STRICT;
INSERT INTO "audit" VALUES(1,1799089504156,'admin_saved',NULL,NULL,1);
INSERT INTO "audit" VALUES(2,1799089504216,'admin_signed_in',NULL,NULL,1);
INSERT INTO "audit" VALUES(3,1799089504217,'signup_asked',1,1,NULL);
INSERT INTO "audit" VALUES(4,1799089504275,'confirmed',1,1,NULL);
INSERT INTO "audit" VALUES(5,1799089504535,'imported',NULL,NULL,NULL);
INSERT INTO "audit" VALUES(6,1799089504828,'erased',3,NULL,NULL);
INSERT INTO "audit" VALUES(7,1799089504877,'signup_asked',4,2,NULL);
INSERT INTO "audit" VALUES(8,1799089504890,'signup_asked',5,3,NULL);
INSERT INTO "audit" VALUES(9,1799089504890,'ask_ignored',6,4,NULL);
CREATE TABLE audit_horizon (at INTEGER NOT NULL) STRICT;
CREATE TABLE erasures (public_id TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;
INSERT INTO "erasures" VALUES('d5ff9dba5607b291818454d9');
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
INSERT INTO "intents" VALUES(1,1,'verify',1,X'10FF554542BEAF40E6054FF299B40D795A59CF1F','used',1,NULL,1799089504217,1799089504217,1799175904217,NULL,1799089504275);
INSERT INTO "intents" VALUES(2,4,'verify',1,X'6AB101354BBB713BE7A456B29F9A2A47B2CA6B7E','active',1,1799089804888,1799089504877,1799089504877,1799175904877,NULL,NULL);
INSERT INTO "intents" VALUES(3,5,'verify',1,X'EAC91C95A402C021134B6F7F931CEECB4029D504','active',2,1799089504890,1799089504890,1799089504890,1799175904890,NULL,NULL);
INSERT INTO "intents" VALUES(4,6,'verify',1,X'44AB450E4EF654C3D6831059BABA123B93A68742','active',3,1799089504890,1799089504890,1799089504890,1799175904890,NULL,NULL);
CREATE TABLE leases (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    state       TEXT NOT NULL DEFAULT 'held' CHECK (state IN ('held', 'released', 'recovered')),
    started_at  INTEGER NOT NULL,
    seen_at     INTEGER NOT NULL,  -- the run's last sign of life
    expires_at  INTEGER NOT NULL,
    outstanding INTEGER NOT NULL   -- the backlog that the run found
) STRICT;
INSERT INTO "leases" VALUES(1,'released',1799089504225,1799089504236,1799089534225,1);
INSERT INTO "leases" VALUES(2,'released',1799089504879,1799089504889,1799089534879,1);
CREATE TABLE limits (
    key        BLOB PRIMARY KEY,
    count      INTEGER NOT NULL,
    expires_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
INSERT INTO "limits" VALUES(X'3304E389ECE73070270BCC68EBFED1C1',1,1799093104217);
INSERT INTO "limits" VALUES(X'74A11E779BCBA73807EEA4E6B3F6E77D',1,1799093104244);
INSERT INTO "limits" VALUES(X'C15CE989832662F17C00C69672E677E4',1,1799093104186);
INSERT INTO "limits" VALUES(X'DFE5EAD5FDA4AAD91B98083BC2829714',1,1799093104890);
INSERT INTO "limits" VALUES(X'E4F29B69B7DC4607616CDDCCCDA91206',1,1799093104890);
INSERT INTO "limits" VALUES(X'EA0F0D0B783D2A0B29737FF8F1E751AB',1,1799093104877);
CREATE TABLE payloads (intent_id INTEGER PRIMARY KEY REFERENCES intents ON DELETE CASCADE, sealed BLOB NOT NULL) STRICT;
INSERT INTO "payloads" VALUES(2,X'9F6D71D5D191B96816FB7CA7C0E32888F32A5654FFB2C8ADC618EBA78EBB8F2DA57CF27EFBB3D1A833CEFD074E2B8BC91110F7A660C48F937B2038A93A932D5BD191D0C64B27AA1F6650B912D7866BDC');
INSERT INTO "payloads" VALUES(3,X'9F6D71D5A3A9089675DA2DC2734CBD119B0FE2C652E38C161F8B0680258CFA8120D7E7C7DB6451EB8600615E120A549BB527F1DDEF659EEF34D67B4388C317E94813BDE42B08D8548E24F0762D5132');
INSERT INTO "payloads" VALUES(4,X'9F6D71D537558DC995FA35AAD91776A45A279A0BB99BD142732A2BF538051E9F5D86FF65D3F05181D8BBD608F147A3DD4DBA2A9D7E3E5BEF15F3A76D5130F40C1EC799AA5682A1AD7BEF8D28AD2879672A');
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
INSERT INTO "signins" VALUES(X'8C59FDA518C0C3EE59FA37695EFFD22C35D5B8CB',1,NULL,1801681504275);
INSERT INTO "signins" VALUES(X'AA61868E921DC2B6AD1107777813C43BC5094E98',NULL,1,1799118304216);
CREATE TABLE signup_mails (attempt_id INTEGER PRIMARY KEY, at INTEGER NOT NULL) STRICT;
INSERT INTO "signup_mails" VALUES(1,1799089504233);
INSERT INTO "signup_mails" VALUES(2,1799089504886);
CREATE TABLE tallies (name TEXT, slot INTEGER, n INTEGER NOT NULL, PRIMARY KEY (name, slot)) STRICT, WITHOUT ROWID;
INSERT INTO "tallies" VALUES('accepted',1998988,1);
INSERT INTO "tallies" VALUES('intents',1998988,3);
INSERT INTO "tallies" VALUES('redemptions',1998988,1);
INSERT INTO "tallies" VALUES('silent',1998988,1);
INSERT INTO "tallies" VALUES('unknown',1998988,1);
CREATE TABLE troubles (
    source TEXT PRIMARY KEY CHECK (source IN ('connect', 'submit', 'rate', 'lookup', 'template')),
    reason TEXT NOT NULL,
    at     INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX accounts_by_age ON accounts (state IN ('stranger', 'unconfirmed'), created_at);
CREATE INDEX imported_costs ON accounts (imported_cost) WHERE imported_cost IS NOT NULL;
CREATE INDEX verified_external_ids ON accounts (external_id) WHERE email_verified AND external_id IS NOT NULL;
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
WHEN (new.token_hash, new.purpose, new.generation, new.expires_at)
    IS NOT (old.token_hash, old.purpose, old.generation, old.expires_at)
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
CREATE TRIGGER tally_request AFTER UPDATE OF asked_at ON intents BEGIN
    INSERT INTO tally VALUES (iif(old.lane < 3, 'intents', 'silent'), new.created_at, -1),
                             (iif(new.lane < 3, 'intents', 'silent'), new.created_at, 1);
END;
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
