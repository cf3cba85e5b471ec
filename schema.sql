-- Times are milliseconds since 1970, UTC. AUTOINCREMENT keeps ids from being reused.
PRAGMA user_version = 3;

-- People ---------------------------------------------------------------------------------------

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
    asked_at       INTEGER,
    terms_accepted_at INTEGER
) STRICT;
-- No request updates this index, because that would make some addresses slower and reveal which exist.
CREATE INDEX accounts_by_age ON accounts (state IN ('stranger', 'unconfirmed'), created_at);
CREATE INDEX imported_costs ON accounts (imported_cost) WHERE imported_cost IS NOT NULL AND state = 'active';
CREATE INDEX external_ids ON accounts (external_id) WHERE external_id IS NOT NULL;

-- Lets a restore erase again whoever was erased after the backup.
CREATE TABLE erasures (public_id TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;

-- Salted hashes of the addresses that customers have left, so that importing an old file brings nobody back.
CREATE TABLE former_addresses (fingerprint BLOB PRIMARY KEY) STRICT, WITHOUT ROWID;

-- What the shop must follow, for /changes.
CREATE TABLE changes (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    public_id   TEXT NOT NULL,
    external_id TEXT,
    event       TEXT NOT NULL CHECK (event IN ('address_changed', 'disabled', 'enabled', 'erased')),
    at          INTEGER NOT NULL
) STRICT;

-- When something last happened to the database as a whole.
CREATE TABLE markers (name TEXT PRIMARY KEY, at INTEGER NOT NULL) STRICT, WITHOUT ROWID;

CREATE TABLE admins (
    id            INTEGER PRIMARY KEY AUTOINCREMENT,
    email         TEXT NOT NULL UNIQUE COLLATE NOCASE,
    password_hash TEXT,    -- null once removed: the row stays, so that the audit trail keeps the name
    totp_secret   BLOB,    -- sealed
    totp_step     INTEGER  -- the last time step whose code was accepted
) STRICT;

CREATE TABLE signins (
    token_hash BLOB PRIMARY KEY,
    account_id INTEGER REFERENCES accounts ON DELETE CASCADE,
    admin_id   INTEGER REFERENCES admins ON DELETE CASCADE,
    expires_at INTEGER NOT NULL,
    CHECK ((account_id IS NULL) <> (admin_id IS NULL))
) STRICT, WITHOUT ROWID;
CREATE INDEX signins_by_account ON signins (account_id);
CREATE INDEX signins_by_expiry ON signins (expires_at);

-- The key is a keyed hash of a form and a client, or of an address being guessed at.
CREATE TABLE limits (
    key        BLOB PRIMARY KEY,
    count      INTEGER NOT NULL,
    expires_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX limits_by_expiry ON limits (expires_at);

-- The outbox -----------------------------------------------------------------------------------

CREATE TABLE intents (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    account_id INTEGER REFERENCES accounts ON DELETE SET NULL,
    purpose    TEXT NOT NULL CHECK (purpose IN
                   ('verify', 'reset', 'move', 'recovery', 'password_notice', 'move_notice')),
    generation INTEGER NOT NULL,
    token_hash BLOB,
    -- The link of a superseded or unreadable intent still works. 'unsent' is expired with no mail out.
    state      TEXT NOT NULL DEFAULT 'active' CHECK (state IN
                   ('active', 'used', 'expired', 'unsent', 'superseded', 'revoked', 'unreadable', 'done')),
    -- 0 for a stranger or a disabled account, whose intent exists only so that every request takes the same time.
    mailed     INTEGER NOT NULL,
    priority   INTEGER NOT NULL,  -- its place in the queue, the lowest first; see outbox/queue.py
    due_at     INTEGER,  -- when the sender next looks; what it then does follows from the attempts
    created_at INTEGER NOT NULL,
    asked_at   INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    opened_at  INTEGER,
    closed_at  INTEGER,
    resend_at  INTEGER,  -- the last press of "Send it again"
    language   TEXT,     -- of the last request; null for the shop's first
    earlier_posts INTEGER NOT NULL DEFAULT 0,  -- by the last request's client in that hour
    UNIQUE (account_id, purpose, generation),
    CHECK ((token_hash IS NULL) = (purpose LIKE '%notice')),
    CHECK ((state = 'active') = (closed_at IS NULL)),
    CHECK (iif(state = 'active', account_id IS NOT NULL, due_at IS NULL))
) STRICT;
CREATE UNIQUE INDEX one_active_intent ON intents (account_id, purpose) WHERE state = 'active' AND token_hash NOT NULL;
CREATE UNIQUE INDEX one_intent_per_token ON intents (token_hash);
CREATE INDEX queue ON intents (mailed, priority, due_at) WHERE due_at IS NOT NULL;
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

-- Recipient and token, encrypted. A table of its own, so that closing frees the space.
CREATE TABLE payloads (intent_id INTEGER PRIMARY KEY REFERENCES intents ON DELETE CASCADE, sealed BLOB NOT NULL) STRICT;
CREATE TRIGGER closing_drops_payload AFTER UPDATE OF state ON intents
BEGIN DELETE FROM payloads WHERE intent_id = new.id; END;

CREATE TABLE leases (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    state       TEXT NOT NULL DEFAULT 'held' CHECK (state IN ('held', 'released', 'recovered')),
    started_at  INTEGER NOT NULL,
    seen_at     INTEGER NOT NULL,  -- the run's last sign of life
    expires_at  INTEGER NOT NULL
) STRICT;
CREATE INDEX leases_by_state ON leases (state, expires_at);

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
    language    TEXT,
    CHECK ((outcome = 'submitting') = (ended_at IS NULL)),
    CHECK (outcome = 'unknown' OR NOT settled)
) STRICT;
CREATE UNIQUE INDEX one_submitting_attempt ON attempts (intent_id) WHERE outcome = 'submitting';
CREATE INDEX attempts_by_intent ON attempts (intent_id);
CREATE INDEX attempts_by_outcome ON attempts (outcome, started_at) WHERE outcome <> 'submitting';
CREATE INDEX unknowns ON attempts (settled DESC) WHERE outcome = 'unknown';

CREATE TRIGGER attempt_needs_lease_and_live_intent BEFORE INSERT ON attempts
WHEN NOT EXISTS (SELECT 1 FROM leases WHERE id = new.lease_id AND state = 'held')
  OR NOT EXISTS (SELECT 1 FROM intents WHERE id = new.intent_id AND state = 'active' AND mailed)
BEGIN SELECT RAISE(ABORT, 'an attempt needs a held lease and an active, mailed intent'); END;
CREATE TRIGGER outcome_is_final BEFORE UPDATE OF outcome, reason, code ON attempts WHEN old.outcome <> 'submitting'
BEGIN SELECT RAISE(ABORT, 'an outcome is written once'); END;

CREATE TABLE resolutions (
    attempt_id INTEGER NOT NULL REFERENCES attempts ON DELETE CASCADE,
    kind       TEXT NOT NULL CHECK (kind IN
                   ('link_used', 'link_opened', 'found', 'expired', 'absent', 'replayed', 'resubmitted', 'dismissed')),
    at         INTEGER NOT NULL,
    admin_id   INTEGER,
    correlation TEXT,
    PRIMARY KEY (attempt_id, kind)
) STRICT, WITHOUT ROWID;
CREATE TRIGGER resolution_settles AFTER INSERT ON resolutions
BEGIN UPDATE attempts SET settled = 1 WHERE id = new.attempt_id; END;
CREATE TRIGGER resolution_is_final BEFORE UPDATE ON resolutions
BEGIN SELECT RAISE(ABORT, 'resolutions are append-only'); END;

-- What the transport later said of an accepted attempt.
CREATE TABLE deliveries (
    attempt_id INTEGER PRIMARY KEY REFERENCES attempts ON DELETE CASCADE,
    status     TEXT NOT NULL CHECK (status IN ('passed_on', 'deferred', 'bounced')),
    category   TEXT,
    code       TEXT,
    at         INTEGER NOT NULL
) STRICT;

-- The last day's mails with a link, for the caps.
CREATE TABLE link_mails (
    attempt_id INTEGER PRIMARY KEY,
    recipient  BLOB NOT NULL,  -- a keyed hash
    signup     INTEGER NOT NULL,
    at         INTEGER NOT NULL
) STRICT;
CREATE INDEX link_mails_by_recipient ON link_mails (recipient, at);
CREATE INDEX link_mails_by_time ON link_mails (signup, at);

-- What the sender cannot do at present, and since when ('throttle': until when the provider wants no mail).
CREATE TABLE faults (
    source TEXT PRIMARY KEY CHECK (source IN ('server', 'throttle', 'lookup', 'template')),
    reason TEXT NOT NULL,
    at     INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- The audit trail ------------------------------------------------------------------------------

-- No foreign keys: events outlive what they describe.
CREATE TABLE audit (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    at         INTEGER NOT NULL,
    event      TEXT NOT NULL,
    account_id INTEGER,
    intent_id  INTEGER,
    admin_id   INTEGER
) STRICT;
CREATE INDEX audit_by_account ON audit (account_id);
CREATE INDEX audit_by_event ON audit (event);
CREATE INDEX audit_of_admins ON audit (id) WHERE admin_id IS NOT NULL;

-- Empty, except inside the transaction that applies the audit trail's schedule.
CREATE TABLE audit_horizon (at INTEGER NOT NULL) STRICT;
CREATE TRIGGER audit_is_final BEFORE UPDATE ON audit
BEGIN SELECT RAISE(ABORT, 'the audit trail is append-only'); END;
CREATE TRIGGER audit_keeps_its_schedule BEFORE DELETE ON audit
WHEN NOT EXISTS (SELECT 1 FROM audit_horizon WHERE at > old.at)
BEGIN SELECT RAISE(ABORT, 'the audit trail is append-only'); END;
