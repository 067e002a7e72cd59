//! What is remembered of a branch between commands.

use anyhow::Result;
use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::gate::Validated;
use crate::forge::PullNumber;
use crate::step::Scope;
use crate::store::bodies;

/// This is a stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub goal: Option<String>,
    pub base: Option<String>,
    /// The remote that its pull request is for, if it is pushed to a fork.
    pub into: Option<String>,
    /// The one that last worked on it, if that was not kitty.
    pub agent: Option<String>,
    pub pull: Option<PullNumber>,
    pub url: Option<String>,
    /// The validations' last results, with the digest of what they saw. A confirmation that comes later needs them.
    pub(super) validated: Option<(String, Vec<Validated>)>,
}

impl Record {
    pub fn of(scope: &Scope, branch: &str) -> Result<Self> {
        let sql = "SELECT body FROM shipments WHERE project = ? AND branch = ?";
        Ok(scope.store.read(|db| bodies(db, sql, params![scope.board.project.0, branch]))?.pop().unwrap_or_default())
    }

    pub fn save(&self, scope: &Scope, branch: &str) -> Result<()> {
        let values = params![scope.board.project.0, branch, serde_json::to_string(self)?];
        scope.store.write(|db| Ok(_ = db.execute("INSERT OR REPLACE INTO shipments VALUES (?, ?, ?)", values)?))
    }
}
