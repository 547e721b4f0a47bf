//! The SQLite store. Everything is written as it happens, and several processes may share it.

mod away;
mod bookmarks;
mod checks;
mod desks;
mod documents;
mod history;
mod images;
mod index;
mod issues;
mod items;
mod ledger;
mod memories;
mod personas;
mod receipts;
mod reviews;
mod rules;
mod search;
mod spending;
mod summaries;
mod tasks;
pub mod terms;
mod turns;

pub use documents::{Documents, Piece};
pub use history::{Landed, Posting};
pub use index::Index;
pub use ledger::{CallOutcome, Payer, Ticket};
pub use memories::Memories;

use crate::protocol::{Context, Error, Result};
use rusqlite::config::DbConfig;
use rusqlite::types::Type;
use rusqlite::{Connection, Params, Row, TransactionBehavior};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

/// Step N takes the schema from version N to N + 1.
const MIGRATIONS: [&str; 6] = [
    include_str!("1.sql"),
    include_str!("2.sql"),
    include_str!("3.sql"),
    include_str!("4.sql"),
    include_str!("5.sql"),
    include_str!("6.sql"),
];

/// The latest writes are in the side files.
const IF_DAMAGED: &str = "Move it aside together with its -wal and -shm files, and keep all three. \
                          `muster checkpoint list` shows what can be restored.";

const PATIENCE: Duration = Duration::from_secs(15);

/// Selects a task and its sub-agents at every depth, for the task bound to `?1`.
const FAMILY: &str =
    "WITH RECURSIVE family(id) AS (SELECT ?1 UNION ALL SELECT tasks.id FROM tasks JOIN family ON parent = family.id)";

#[derive(Clone)]
pub struct Store(Arc<Mutex<Connection>>);

impl Store {
    pub fn open(file: &Path) -> Result<Self> {
        Self::with_schema(file, &MIGRATIONS)
    }

    fn with_schema(file: &Path, migrations: &[&str]) -> Result<Self> {
        let connection =
            connect(file, migrations).map_err(explain).context(|| format!("cannot open {}", file.display()))?;
        Ok(Self(Arc::new(Mutex::new(connection))))
    }

    /// Copies any of Muster's databases as it is at one moment, whoever writes to it meanwhile.
    pub fn copy(file: &Path, to: &Path) -> Result<()> {
        let (source, mut copy) = (Connection::open(file)?, Connection::open(to)?);
        source.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        let backup = rusqlite::backup::Backup::new(&source, &mut copy)?;
        Ok(backup.run_to_completion(i32::MAX, Duration::from_millis(20), None)?)
    }

    /// What `work` deletes is overwritten, and leaves the log too unless another process is reading it.
    fn shredding<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let value = self.atomically(work);
        self.empty_log(Duration::from_millis(200)).and(value)
    }

    /// For a process that ends. The next one to start has to read the whole log.
    pub fn shorten_log(&self) {
        const LONG: u64 = 1 << 20;
        let log = self.connection().path().and_then(|file| std::fs::metadata(format!("{file}-wal")).ok());
        log.filter(|log| log.len() > LONG).map(|_| self.empty_log(Duration::ZERO));
    }

    /// It waits this long for readers, and then leaves the log as it is.
    fn empty_log(&self, patience: Duration) -> Result<()> {
        let connection = self.connection();
        connection.busy_timeout(patience)?;
        let emptied = connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        Ok(connection.busy_timeout(PATIENCE).and(emptied)?)
    }

    /// Reads every page.
    pub fn check(&self) -> Result<()> {
        let faults: Vec<String> = self.query("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        let damaged = |fault| Error::new(format!("the database is damaged: {fault}")).hint(IF_DAMAGED);
        faults.iter().find(|fault| *fault != "ok").map_or(Ok(()), |fault| Err(damaged(fault)))
    }

    fn connection(&self) -> MutexGuard<'_, Connection> {
        self.0.lock().expect("a panic ends the process")
    }

    fn execute(&self, sql: &str, params: impl Params) -> Result<()> {
        self.insert(sql, params).map(drop)
    }

    /// Returns the new row's id.
    fn insert(&self, sql: &str, params: impl Params) -> Result<i64> {
        let connection = self.connection();
        connection
            .prepare_cached(sql)?
            .execute(params)
            .map_err(explain)
            .context(|| "cannot write to Muster's database")?;
        Ok(connection.last_insert_rowid())
    }

    fn atomically<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let mut connection = self.connection();
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let value = work(&transaction).and_then(|value| Ok(transaction.commit().map(|()| value)?));
        value.map_err(explain).context(|| "cannot write to Muster's database")
    }

    fn query<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let connection = self.connection();
        let rows: rusqlite::Result<_> =
            connection.prepare_cached(sql).and_then(|mut it| it.query_map(params, read)?.collect());
        rows.map_err(explain).context(|| "cannot read Muster's database")
    }
}

fn explain(error: impl Into<Error>) -> Error {
    let error = error.into();
    let is_damaged = ["malformed", "not a database"].iter().any(|sign| error.message.contains(sign));
    if is_damaged { error.hint(IF_DAMAGED) } else { error }
}

fn connect(file: &Path, migrations: &[&str]) -> Result<Connection> {
    // SQLite gives its side files the mode of this one.
    let create = |file: &Path| std::fs::File::options().append(true).create(true).mode(0o600).open(file);
    create(file)?;
    let mut connection = Connection::open(file)?;
    connection.busy_timeout(PATIENCE)?;
    connection.set_prepared_statement_cache_capacity(48);
    // A checkpoint at every exit would cost a short run more than all its other writes.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON; PRAGMA cache_size = -512")?;
    // A row leaves copies wherever it has been moved from, so forgetting cannot switch this on late.
    connection.pragma_update(None, "secure_delete", true)?;
    let version =
        |connection: &Connection| connection.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0));
    if version(&connection)? as usize == migrations.len() {
        return Ok(connection);
    }
    // Switching to WAL does not wait for other connections, so first starts take turns.
    let turn = create(&file.with_extension("lock"))?;
    turn.lock()?;
    connection.pragma_update(None, "journal_mode", "WAL")?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let found = version(&transaction)?;
    let newer = || Error::new(format!("its schema version is {found}, from a newer Muster")).hint("Upgrade Muster.");
    for step in migrations.get(found as usize..).ok_or_else(newer)? {
        transaction.execute_batch(step)?;
    }
    transaction.pragma_update(None, "user_version", migrations.len() as u32)?;
    transaction.commit()?;
    Ok(connection)
}

/// Reads a JSON column. SQL's NULL reads as JSON's.
fn json<T: serde::de::DeserializeOwned>(row: &Row, column: usize) -> rusqlite::Result<T> {
    serde_json::from_str(row.get_ref(column)?.as_str_or_null()?.unwrap_or("null"))
        .map_err(|error| rusqlite::Error::FromSqlConversionFailure(column, Type::Text, error.into()))
}
