-- Figures only. Each BLOB is MessagePack, and each time is Unix time.
-- A `pair` is a hash of a model, a reference and the settings that their evidence depends on.

CREATE TABLE judges (
    pair INTEGER PRIMARY KEY,
    model TEXT NOT NULL,
    reference TEXT NOT NULL,
    saved_at REAL NOT NULL,
    records INTEGER NOT NULL,  -- how many of the pair's last rows of `evidence` count
    memory BLOB NOT NULL
);

CREATE TABLE evidence (pair INTEGER NOT NULL, number INTEGER NOT NULL, record BLOB NOT NULL);
CREATE UNIQUE INDEX evidence_in_order ON evidence (pair, number);

CREATE TABLE changes (pair INTEGER NOT NULL, at REAL NOT NULL, change BLOB NOT NULL);
CREATE INDEX changes_in_order ON changes (pair, at);

CREATE TABLE sums (
    step INTEGER NOT NULL,
    pair INTEGER NOT NULL,
    start INTEGER NOT NULL,
    name TEXT NOT NULL,
    count INTEGER NOT NULL,
    total REAL NOT NULL,
    PRIMARY KEY (step, pair, start, name)
) WITHOUT ROWID;

CREATE TABLE findings (
    number INTEGER PRIMARY KEY,
    pair INTEGER NOT NULL,
    at REAL NOT NULL,
    id TEXT NOT NULL,
    completion_id TEXT NOT NULL,
    figures BLOB NOT NULL,
    odd_check TEXT NOT NULL,
    cause TEXT NOT NULL,
    drifting INTEGER NOT NULL
);
CREATE INDEX findings_by_id ON findings (id);
CREATE INDEX findings_by_completion_id ON findings (completion_id);
CREATE INDEX findings_by_cause ON findings (pair, cause, at);

-- The shadows that are no findings, apart so that they cannot push those out.
CREATE TABLE others (
    number INTEGER PRIMARY KEY,
    pair INTEGER NOT NULL,
    at REAL NOT NULL,
    id TEXT NOT NULL,
    completion_id TEXT NOT NULL,
    figures BLOB NOT NULL
);
CREATE INDEX others_by_id ON others (id);
CREATE INDEX others_by_completion_id ON others (completion_id);

CREATE TABLE baselines (
    model TEXT NOT NULL,
    primary_build TEXT NOT NULL,
    reference_build TEXT NOT NULL,
    baseline BLOB NOT NULL,
    PRIMARY KEY (model, primary_build, reference_build)
);

-- By a hash of the primaries: as the settings had them, and as they were changed.
CREATE TABLE controls (key INTEGER PRIMARY KEY, configured BLOB NOT NULL, live BLOB NOT NULL);

-- Of a fleet, by a hash of its queue's address: the shadows so far, and which of them are still open.
CREATE TABLE books (queue INTEGER PRIMARY KEY, counts BLOB NOT NULL, memory BLOB NOT NULL);
