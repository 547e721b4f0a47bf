CREATE TABLE documents (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    record  TEXT NOT NULL,
    content TEXT NOT NULL
);

CREATE TABLE passages (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    document INTEGER NOT NULL REFERENCES documents,
    first    INTEGER NOT NULL,
    last     INTEGER NOT NULL
);
CREATE INDEX passages_by_document ON passages (document);
