-- The prompts and answers of captured findings.

CREATE TABLE content (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL,
    reference TEXT NOT NULL,
    expires_at REAL NOT NULL,
    -- SQLite wipes what it deletes, but not the copies that are left when it moves a row between pages.
    -- A page of zeros pushes the content out to overflow pages, which it does not move.
    padding BLOB NOT NULL,
    finding BLOB NOT NULL
);
CREATE INDEX content_by_id ON content (id);
CREATE INDEX content_by_expiry ON content (expires_at);
