-- What can be searched. A search names the shelves that it may see.
CREATE TABLE entries (
    id     INTEGER PRIMARY KEY,
    shelf  TEXT NOT NULL,
    text   TEXT NOT NULL,
    -- Of length 1, as 16-bit floats.
    vector BLOB
);
CREATE INDEX entries_shelved ON entries (id, shelf);
CREATE INDEX entries_unembedded ON entries (id) WHERE vector IS NULL;
CREATE VIRTUAL TABLE words USING fts5(terms, content = '', contentless_delete = 1, tokenize = ascii);

-- For the entries of a shelf whose ids agree in all but the last byte: that byte, and one bit for each of the vector's signs.
CREATE TABLE signs (
    shelf TEXT NOT NULL,
    page  INTEGER NOT NULL,
    bits  BLOB NOT NULL,
    PRIMARY KEY (shelf, page)
);
CREATE INDEX signs_by_page ON signs (page);

-- One row: what made the vectors.
CREATE TABLE embedder (name TEXT NOT NULL);
INSERT INTO embedder VALUES ('');
