//! Documents, and the passages that they are searched in.

use super::{Index, index, json};
use crate::protocol::{Audience, Document, DocumentId, Passage, Result};
use rusqlite::{Connection, Row, params};
use serde_json::to_string;
use std::path::Path;

#[derive(Clone)]
pub struct Documents {
    pub index: Index,
}

/// A passage that is yet to be stored.
#[derive(Debug, PartialEq)]
pub struct Piece {
    pub lines: (usize, usize),
    pub text: String,
    pub terms: String,
}

impl Documents {
    pub fn open(file: &Path) -> Result<Self> {
        Index::open(file, include_str!("documents.sql")).map(|index| Self { index })
    }

    pub fn shelf(project: Option<&Path>, audience: &Audience) -> String {
        serde_json::json!([project, audience]).to_string()
    }

    /// Those that this project has, in the order of their paths.
    pub fn of(&self, project: &Path) -> Result<Vec<Document>> {
        let sql =
            "SELECT id, record FROM documents WHERE coalesce(record ->> 'project', ?1) = ?1 ORDER BY record ->> 'path'";
        self.index.0.query(sql, [project.to_string_lossy()], read)
    }

    pub fn count_passages(&self, project: &Path) -> Result<usize> {
        let sql = "SELECT count(*) FROM passages WHERE document IN \
                   (SELECT id FROM documents WHERE coalesce(record ->> 'project', ?1) = ?1)";
        Ok(self.index.0.query(sql, [project.to_string_lossy()], |row| row.get::<_, u32>(0))?[0] as usize)
    }

    pub fn get(&self, id: DocumentId) -> Result<Option<(Document, String)>> {
        let sql = "SELECT id, record, content FROM documents WHERE id = ?";
        Ok(self.index.0.query(sql, [id.0], |row| Ok((read(row)?, row.get(2)?)))?.pop())
    }

    /// One without an id is new, and gets one. Content comes with the pieces that replace its passages.
    pub fn save<'a>(
        &self,
        documents: impl Iterator<Item = (&'a mut Document, Option<&'a (String, Vec<Piece>)>)>,
    ) -> Result<()> {
        self.index.0.atomically(|store| {
            for (document, content) in documents {
                let sql = "INSERT INTO documents VALUES (nullif(?1, 0), ?2, coalesce(?3, '')) \
                           ON CONFLICT DO UPDATE SET record = ?2, content = coalesce(?3, content)";
                store.prepare_cached(sql)?.execute(params![
                    document.id.0,
                    to_string(document)?,
                    content.map(|it| &it.0)
                ])?;
                document.id.0 = if document.id.0 == 0 { store.last_insert_rowid() } else { document.id.0 };
                let shelf = Self::shelf(document.project.as_deref(), &document.audience);
                match content {
                    None if document.is_indexed => index::reshelve(store, &passages(store, document.id)?, &shelf)?,
                    _ => unindex(store, document.id)?,
                }
                for Piece { lines, text, terms } in content.iter().flat_map(|it| &it.1) {
                    let row = [document.id.0, lines.0 as i64, lines.1 as i64];
                    store.prepare_cached("INSERT INTO passages VALUES (NULL, ?, ?, ?)")?.execute(row)?;
                    index::put(store, store.last_insert_rowid(), &shelf, text, terms)?;
                }
            }
            Ok(())
        })
    }

    pub fn remove(&self, documents: &[Document]) -> Result<()> {
        self.index.0.shredding(|store| {
            for document in documents {
                unindex(store, document.id)?;
                store.execute("DELETE FROM documents WHERE id = ?", [document.id.0])?;
            }
            Ok(())
        })
    }

    pub fn passage(&self, id: i64) -> Result<Option<Passage>> {
        let sql = "SELECT document, record ->> 'path', first, last, text FROM passages \
                   JOIN documents ON documents.id = document JOIN entries ON entries.id = passages.id WHERE passages.id = ?";
        let read = |row: &Row| {
            let lines = (row.get::<_, u32>(2)? as usize, row.get::<_, u32>(3)? as usize);
            Ok(Passage { document: DocumentId(row.get(0)?), path: row.get(1)?, lines, text: row.get(4)? })
        };
        Ok(self.index.0.query(sql, [id], read)?.pop())
    }
}

fn passages(store: &Connection, document: DocumentId) -> Result<Vec<i64>> {
    let mut statement = store.prepare_cached("SELECT id FROM passages WHERE document = ?")?;
    Ok(statement.query_map([document.0], |row| row.get(0))?.collect::<Result<_, _>>()?)
}

fn unindex(store: &Connection, document: DocumentId) -> Result<()> {
    index::remove(store, &passages(store, document)?)?;
    Ok(store.prepare_cached("DELETE FROM passages WHERE document = ?")?.execute([document.0]).map(drop)?)
}

fn read(row: &Row) -> rusqlite::Result<Document> {
    Ok(Document { id: DocumentId(row.get(0)?), ..json(row, 1)? })
}
