ALTER TABLE accounts ADD terms_accepted_at INTEGER;
ALTER TABLE leases DROP outstanding;

CREATE TABLE link_mails (
    attempt_id INTEGER PRIMARY KEY,
    recipient  BLOB NOT NULL,
    signup     INTEGER NOT NULL,
    at         INTEGER NOT NULL
) STRICT;
INSERT INTO link_mails SELECT attempt_id, x'', 1, at FROM signup_mails;
DROP TABLE signup_mails;

-- The next run finds any fault again, but only this row knows of a provider's request to pause.
CREATE TABLE new_faults (
    source TEXT PRIMARY KEY CHECK (source IN ('server', 'throttle', 'lookup', 'template')),
    reason TEXT NOT NULL,
    at     INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
INSERT INTO new_faults SELECT 'throttle', reason, at FROM faults WHERE source = 'rate';
DROP TABLE faults;
ALTER TABLE new_faults RENAME TO faults;
