//! The tables of one plan's tasks, evidence and history.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use anyhow::Result;
use jiff::Timestamp;
use rusqlite::types::{Assign, FromSql, FromSqlResult, ValueRef};
use rusqlite::{Connection, OptionalExtension, Params, ToSql, params};

use super::Board;
use super::plan::{Happening, Run, RunId};
use super::rules::Graph;
use super::scope::Basis;
use super::task::{Judge, Stage, Task};
use crate::protocol::{PlanId, SessionId, TaskId};
use crate::store::bodies;

/// More fit a name than anyone would choose among.
const MOST_MATCHES: u32 = 20;

impl ToSql for TaskId {
    fn to_sql(&self, slot: Assign) -> rusqlite::Result<()> {
        self.0.to_sql(slot)
    }
}

impl FromSql for TaskId {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        u32::column_result(value).map(Self)
    }
}

pub struct Rows<'a> {
    pub db: &'a Connection,
    pub plan: PlanId,
    pub board: &'a Board,
}

impl Graph for Rows<'_> {
    fn find(&self, id: TaskId) -> Result<Option<Task>> {
        Ok(bodies(self.db, "SELECT body FROM tasks WHERE plan = ? AND id = ?", params![self.plan.0, id])?.pop())
    }

    fn named(&self, name: &str) -> Result<Vec<TaskId>> {
        let (first, last) = TaskId::starting_with(name).map(RangeInclusive::into_inner).unzip();
        // Whole names come first, since a word such as "add" is also the start of an id.
        let ways: [(&str, &[&dyn ToSql]); 4] = [
            ("id = ?", params![TaskId::parse(name)]),
            // A label may be used again, and then means the newer task.
            ("label = ? ORDER BY rowid DESC LIMIT 1", params![name]),
            ("subject = ? LIMIT ?", params![name, MOST_MATCHES]),
            ("id BETWEEN ? AND ? LIMIT ?", params![first, last, MOST_MATCHES]),
        ];
        let mut found = ways.into_iter().map(|(way, values)| {
            self.ids(
                &format!("SELECT id FROM tasks WHERE plan = ? AND {way}"),
                &*[params![self.plan.0], values].concat(),
            )
        });
        found.find(|ids| !ids.as_ref().is_ok_and(Vec::is_empty)).unwrap_or(Ok(Vec::new()))
    }

    fn dependents(&self, id: TaskId) -> Result<Vec<TaskId>> {
        self.ids("SELECT dependent FROM dependents WHERE plan = ? AND prerequisite = ?", params![self.plan.0, id])
    }

    fn open(&self) -> Result<Vec<TaskId>> {
        self.ids(
            "SELECT id FROM tasks INDEXED BY open_tasks WHERE plan = ? AND is_open ORDER BY priority DESC, rank",
            [self.plan.0],
        )
    }

    fn rank(&self, id: TaskId) -> Result<i64> {
        let mut query = self.db.prepare_cached("SELECT rank FROM tasks WHERE plan = ? AND id = ?")?;
        Ok(query.query_row(params![self.plan.0, id], |row| row.get(0))?)
    }

    fn is_live(&self, session: &SessionId) -> bool {
        self.board.is_live(session)
    }

    fn put(&mut self, task: &Task) -> Result<()> {
        let (plan, before) = (self.plan.0, self.find(task.id)?.unwrap_or_default().after);
        self.relink(task.id, &before, &task.after)?;
        self.execute(
            "INSERT INTO tasks VALUES (?1, ?2, (SELECT coalesce(max(rank), 0) + 1 FROM tasks WHERE plan = ?1), ?3, ?4, ?5, ?6, ?7, ?8)
             ON CONFLICT DO UPDATE SET body = ?3, subject = ?5, priority = ?6, is_open = ?7, rests_on_evidence = ?8",
            params![plan, task.id, serde_json::to_string(task)?, task.label, task.subject, task.priority, task.stage == Stage::Open, task.rests_on_evidence()],
        )
    }

    fn remove(&mut self, id: TaskId) -> Result<()> {
        self.relink(id, &self.find(id)?.unwrap_or_default().after, &[])?;
        self.execute("DELETE FROM tasks WHERE plan = ? AND id = ?", params![self.plan.0, id])
    }

    fn set_rank(&mut self, id: TaskId, rank: i64) -> Result<()> {
        self.execute("UPDATE tasks SET rank = ? WHERE plan = ? AND id = ?", params![rank, self.plan.0, id])
    }
}

impl Rows<'_> {
    pub fn graph(&self) -> &dyn Graph {
        self
    }

    /// In dependency order.
    pub fn all(&self) -> Result<Vec<Task>> {
        bodies(self.db, "SELECT body FROM tasks WHERE plan = ? ORDER BY rank", [self.plan.0])
    }

    pub fn count(&self) -> Result<usize> {
        Ok(self.db.query_row("SELECT count(*) FROM tasks WHERE plan = ?", [self.plan.0], |row| row.get::<_, u32>(0))?
            as usize)
    }

    pub fn has_evidence(&self) -> Result<bool> {
        Ok(self.db.prepare_cached("SELECT 1 FROM tasks WHERE plan = ? AND rests_on_evidence")?.exists([self.plan.0])?)
    }

    pub fn has_approvals(&self) -> Result<bool> {
        let sql = "SELECT 1 FROM tasks WHERE plan = ? AND rests_on_evidence AND body ->> '$.check.judge' = 'person'";
        Ok(self.db.prepare_cached(sql)?.exists([self.plan.0])?)
    }

    pub fn passed(&self, id: TaskId, basis: Basis) -> Result<Option<bool>> {
        let mut query =
            self.db.prepare_cached("SELECT passed FROM evidence WHERE plan = ? AND task = ? AND basis = ?")?;
        Ok(query.query_row(params![self.plan.0, id, basis.0], |row| row.get(0)).optional()?)
    }

    /// What was found of each task whose check has run on this basis.
    pub fn findings(&self, basis: Basis) -> Result<HashMap<TaskId, (RunId, bool)>> {
        let mut query =
            self.db.prepare_cached("SELECT task, run, passed FROM evidence WHERE plan = ? AND basis = ?")?;
        let found =
            query.query_map([self.plan.0, basis.0], |row| Ok((row.get(0)?, (RunId(row.get(1)?), row.get(2)?))))?;
        Ok(found.collect::<Result<_, _>>()?)
    }

    pub fn latest_run(&self, id: TaskId) -> Result<Option<RunId>> {
        let mut query = self.db.prepare_cached("SELECT max(run) FROM evidence WHERE plan = ? AND task = ?")?;
        Ok(query.query_row(params![self.plan.0, id], |row| row.get::<_, Option<_>>(0))?.map(RunId))
    }

    pub fn run(&self, id: RunId) -> Result<Option<Run>> {
        Ok(bodies(self.db, "SELECT body FROM runs WHERE id = ?", [id.0])?.pop())
    }

    pub fn add_run(&self, run: &Run) -> Result<RunId> {
        self.execute("INSERT INTO runs VALUES (NULL, ?)", [serde_json::to_string(run)?])?;
        Ok(RunId(self.db.last_insert_rowid()))
    }

    /// A later verdict on the same files replaces the evidence, so verdicts are listed apart.
    pub fn file_verdict(&self, task: &Task, run: RunId) -> Result<()> {
        if task.judge() == Judge::Shell {
            return Ok(());
        }
        self.execute("INSERT INTO verdicts VALUES (?, ?, ?)", params![self.plan.0, task.id, run.0])
    }

    pub fn verdicts(&self, id: TaskId) -> Result<Vec<Run>> {
        let sql = "SELECT body FROM verdicts JOIN runs ON runs.id = run WHERE plan = ? AND task = ? ORDER BY run";
        bodies(self.db, sql, params![self.plan.0, id])
    }

    pub fn add_evidence(&self, id: TaskId, basis: Basis, run: RunId, passed: bool) -> Result<()> {
        self.execute(
            "INSERT OR REPLACE INTO evidence VALUES (?, ?, ?, ?, ?)",
            params![self.plan.0, id, basis.0, run.0, passed],
        )
    }

    pub fn note(&self, Happening { task, at, actor, action, detail }: &Happening) -> Result<()> {
        let values = params![self.plan.0, task, at.as_microsecond(), actor, action, detail];
        self.execute("INSERT INTO board_history VALUES (NULL, ?, ?, ?, ?, ?, ?)", values)
    }

    /// The latest, newest first.
    pub fn history(&self, task: Option<TaskId>, most: Option<u32>) -> Result<Vec<Happening>> {
        let chosen = if task.is_some() { "task = ?2" } else { "?2 IS NULL" };
        let mut query = self.db.prepare(&format!(
            "SELECT task, at, actor, action, detail FROM board_history WHERE plan = ?1 AND {chosen} ORDER BY id DESC LIMIT ?3"
        ))?;
        let found = query.query_map(params![self.plan.0, task, most.map_or(-1, i64::from)], |row| {
            let at = Timestamp::from_microsecond(row.get(1)?).unwrap_or_default();
            Ok(Happening { task: row.get(0)?, at, actor: row.get(2)?, action: row.get(3)?, detail: row.get(4)? })
        })?;
        Ok(found.collect::<Result<_, _>>()?)
    }

    /// When the actor last did anything here before `moment`.
    pub fn last_active(&self, actor: &str, moment: Timestamp) -> Result<Option<Timestamp>> {
        let sql = "SELECT max(at) FROM board_history WHERE plan = ? AND actor = ? AND at < ? AND action != 'denied'";
        let at: Option<i64> =
            self.db.query_row(sql, params![self.plan.0, actor, moment.as_microsecond()], |row| row.get(0))?;
        Ok(at.map(Timestamp::from_microsecond).transpose()?)
    }

    /// Both lists are sorted.
    fn relink(&self, id: TaskId, before: &[TaskId], after: &[TaskId]) -> Result<()> {
        let each = |sql, ids: &[TaskId], except: &[TaskId]| {
            let mut only_here = ids.iter().filter(|id| except.binary_search(id).is_err());
            only_here.try_for_each(|prerequisite| self.execute(sql, params![self.plan.0, prerequisite, id]))
        };
        each("DELETE FROM dependents WHERE plan = ? AND prerequisite = ? AND dependent = ?", before, after)?;
        each("INSERT INTO dependents VALUES (?, ?, ?)", after, before)
    }

    fn execute(&self, sql: &str, values: impl Params) -> Result<()> {
        Ok(_ = self.db.prepare_cached(sql)?.execute(values)?)
    }

    fn ids(&self, sql: &str, values: impl Params) -> Result<Vec<TaskId>> {
        Ok(self.db.prepare_cached(sql)?.query_map(values, |row| row.get(0))?.collect::<Result<_, _>>()?)
    }
}
