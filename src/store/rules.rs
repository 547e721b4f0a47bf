//! The rules that the user has granted with "always", by project.

use super::Store;
use crate::protocol::Result;
use rusqlite::params;
use std::path::Path;

impl Store {
    pub fn rules(&self, root: &Path) -> Result<Vec<String>> {
        self.query("SELECT rule FROM rules WHERE root = ?", [root.to_string_lossy()], |row| row.get(0))
    }

    pub fn add_rule(&self, root: &Path, rule: &str) -> Result<()> {
        self.execute("INSERT OR IGNORE INTO rules VALUES (?, ?)", params![root.to_string_lossy(), rule])
    }

    pub fn forget_rules(&self, root: &Path) -> Result<()> {
        self.execute("DELETE FROM rules WHERE root = ?", [root.to_string_lossy()])
    }
}
