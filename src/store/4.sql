-- A conversation's tree of summaries. Those without a parent are in force.
CREATE TABLE summaries (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    task       INTEGER NOT NULL REFERENCES tasks,
    parent     INTEGER REFERENCES summaries ON DELETE SET NULL,
    level      INTEGER NOT NULL,
    first      INTEGER NOT NULL,
    last       INTEGER NOT NULL,
    text       TEXT NOT NULL,
    correction TEXT,
    -- On a leaf: the goal, the decisions and the open items as of its last item.
    standing   TEXT
);
CREATE INDEX summaries_by_task ON summaries (task, parent, first);
CREATE INDEX summaries_by_parent ON summaries (parent);

-- What a conversation's requests begin with, in place of the items up to `horizon`.
CREATE TABLE epochs (
    task     INTEGER PRIMARY KEY REFERENCES tasks,
    horizon  INTEGER NOT NULL DEFAULT 0,
    opening  TEXT NOT NULL DEFAULT '',
    -- The next request begins a new one.
    is_over  INTEGER NOT NULL DEFAULT 0,
    -- Counts corrections and cuts. A summary that was begun before one is not kept.
    revision INTEGER NOT NULL DEFAULT 0,
    -- A model, and the bytes of conversation that it has proved to take.
    limited  TEXT
);

CREATE TABLE recalls (
    item   INTEGER PRIMARY KEY REFERENCES items ON DELETE CASCADE,
    memory INTEGER NOT NULL
);
CREATE INDEX recalls_by_memory ON recalls (memory);

-- Items are indexed in batches, so that a turn does not wait for it.
CREATE VIRTUAL TABLE words USING fts5(terms, content = '', contentless_delete = 1, tokenize = ascii);
CREATE TABLE unindexed (item INTEGER PRIMARY KEY);
INSERT INTO unindexed SELECT id FROM items;
CREATE TRIGGER item_added AFTER INSERT ON items BEGIN INSERT OR IGNORE INTO unindexed VALUES (new.id); END;
CREATE TRIGGER item_changed AFTER UPDATE OF entry ON items BEGIN INSERT OR IGNORE INTO unindexed VALUES (new.id); END;
CREATE TRIGGER item_removed AFTER DELETE ON items BEGIN INSERT OR IGNORE INTO unindexed VALUES (old.id); END;

CREATE TABLE personas (
    name  TEXT PRIMARY KEY,
    task  INTEGER NOT NULL REFERENCES tasks,
    draft TEXT NOT NULL DEFAULT ''
);

-- How far things are that happen once: the introduction, and the offer of the embedder.
CREATE TABLE milestones (
    name   TEXT PRIMARY KEY,
    record TEXT NOT NULL
);
