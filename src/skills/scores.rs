//! How useful each skill has been, going by the checks of the tasks that used it.

use std::collections::HashMap;

use anyhow::Result;
use rusqlite::{Connection, params};
use serde::Serialize;

use crate::protocol::{SessionId, TaskRef};

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Score {
    pub passed: u32,
    pub tasks: u32,
}

impl Score {
    /// It starts at a half, and one failure does not bury a new skill.
    pub fn usefulness(self) -> f64 {
        f64::from(self.passed + 1) / f64::from(self.tasks + 2)
    }
}

pub fn note_use(db: &Connection, session: &SessionId, skill: &str) -> Result<()> {
    db.execute("INSERT OR IGNORE INTO skills_in_use VALUES (?, ?)", [&session.0, skill])?;
    Ok(())
}

pub fn is_in_use(db: &Connection, session: &SessionId, skill: &str) -> Result<bool> {
    Ok(db.prepare("SELECT 1 FROM skills_in_use WHERE session = ? AND skill = ?")?.exists([&session.0, skill])?)
}

/// It counts for the skills that the agent has loaded since its last pass. A task's latest verdict is its only one.
pub fn note_verdict(
    db: &Connection,
    session: &SessionId,
    TaskRef { plan, task }: TaskRef,
    has_passed: bool,
) -> Result<()> {
    db.prepare_cached("INSERT OR REPLACE INTO skill_trials SELECT skill, ?, ? FROM skills_in_use WHERE session = ?")?
        .execute(params![format!("{} {task}", plan.0), has_passed, session.0])?;
    db.prepare_cached("DELETE FROM skills_in_use WHERE session = ? AND ?")?.execute(params![session.0, has_passed])?;
    Ok(())
}

pub fn all(db: &Connection) -> Result<HashMap<String, Score>> {
    let mut query = db.prepare("SELECT skill, sum(passed), count(*) FROM skill_trials GROUP BY skill")?;
    let scores = query.query_map([], |row| Ok((row.get(0)?, Score { passed: row.get(1)?, tasks: row.get(2)? })))?;
    Ok(scores.collect::<Result<_, _>>()?)
}
