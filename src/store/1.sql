CREATE TABLE tasks (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    parent   INTEGER REFERENCES tasks,
    root     TEXT NOT NULL,
    -- Set while a process may hold work that is not stored yet. Such a task needs recovery once its lock is free.
    owned    INTEGER NOT NULL DEFAULT 0,
    record   TEXT NOT NULL
);
CREATE INDEX tasks_by_root ON tasks (root, id);
CREATE INDEX tasks_by_parent ON tasks (parent) WHERE parent IS NOT NULL;
CREATE INDEX tasks_owned ON tasks (id) WHERE owned;

CREATE TABLE preambles (
    task     INTEGER PRIMARY KEY REFERENCES tasks,
    preamble TEXT NOT NULL
);

CREATE TABLE items (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    task   INTEGER NOT NULL REFERENCES tasks,
    entry  TEXT NOT NULL,
    source TEXT
);
CREATE INDEX items_by_task ON items (task, id);

-- One row for each request to a model, written before it is sent. Money is in billionths of a dollar.
CREATE TABLE calls (
    id          INTEGER PRIMARY KEY,
    task        INTEGER NOT NULL REFERENCES tasks,
    model       TEXT NOT NULL,
    started_ms  INTEGER NOT NULL,
    ended_ms    INTEGER,
    outcome     TEXT NOT NULL CHECK (outcome IN ('sent', 'answered', 'refused', 'broken', 'unknown')),
    reserved    INTEGER NOT NULL,
    input       INTEGER,
    output      INTEGER,
    cache_read  INTEGER,
    cache_write INTEGER,
    cost        INTEGER
);
CREATE INDEX calls_by_task ON calls (task);

CREATE TABLE snapshots (
    id     INTEGER PRIMARY KEY,
    task   INTEGER NOT NULL REFERENCES tasks,
    before TEXT NOT NULL,
    at_ms  INTEGER NOT NULL,
    base   TEXT NOT NULL,
    head   TEXT NOT NULL
);
CREATE INDEX snapshots_by_task ON snapshots (task);

CREATE TABLE landings (
    id              INTEGER PRIMARY KEY,
    task            INTEGER NOT NULL REFERENCES tasks,
    state           TEXT NOT NULL CHECK (state IN ('writing', 'landed', 'undone')),
    checkout_before TEXT NOT NULL,
    checkout_after  TEXT NOT NULL,
    base_before     TEXT NOT NULL,
    base_after      TEXT NOT NULL
);
CREATE INDEX landings_by_task ON landings (task);

-- Permissions granted "always for this project".
CREATE TABLE rules (
    root TEXT NOT NULL,
    rule TEXT NOT NULL,
    PRIMARY KEY (root, rule)
) WITHOUT ROWID;
