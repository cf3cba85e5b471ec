ALTER TABLE accounts ADD terms_accepted_at INTEGER;
