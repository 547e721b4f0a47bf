CREATE TABLE memories (
    id            INTEGER PRIMARY KEY AUTOINCREMENT,
    shelf         TEXT NOT NULL,
    -- Its text in lower case, with single spaces.
    gist          TEXT NOT NULL,
    is_pinned     INTEGER NOT NULL,
    superseded_by INTEGER,
    record        TEXT NOT NULL
);
CREATE INDEX memories_by_gist ON memories (gist);
CREATE INDEX memories_pinned ON memories (id) WHERE is_pinned;
CREATE INDEX memories_superseded ON memories (superseded_by) WHERE superseded_by IS NOT NULL;

-- The digest of each forgotten memory's source, and the latest item at the time.
CREATE TABLE forgotten (
    source TEXT PRIMARY KEY,
    after  INTEGER NOT NULL
) WITHOUT ROWID;

-- How far sleep has read each conversation, and the memories of each viewpoint.
CREATE TABLE slept (
    what  TEXT PRIMARY KEY,
    up_to INTEGER NOT NULL
) WITHOUT ROWID;
