//! One row for each session: what a listing shows without reading a log.

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use rusqlite::{Connection, Row, params};
use serde::Serialize;

use super::workspaces::WorkspaceId;
use super::{path_at, path_bytes, time_at};
use crate::protocol::{Choices, SessionId, TaskRef, Usage, any_path};
use crate::util::text;

#[derive(Clone, Debug, Serialize)]
pub struct Session {
    pub id: SessionId,
    pub title: String,
    #[serde(with = "any_path")]
    pub workspace: PathBuf,
    /// The launch folder, relative to the workspace.
    #[serde(skip)]
    pub folder: PathBuf,
    pub model: String,
    pub created: Timestamp,
    pub updated: Timestamp,
    pub forked_from: Option<SessionId>,
    pub usage: Usage,
    #[serde(skip)]
    pub choices: Choices,
    /// For a child agent's.
    #[serde(skip)]
    pub lead: Option<SessionId>,
}

const SELECT: &str = "SELECT s.id, title, path, folder, model, created, updated, forked_from, usage, choices, lead
                      FROM sessions s JOIN workspaces w ON w.id = workspace AND title IS NOT NULL";

fn from_row(row: &Row) -> rusqlite::Result<Session> {
    Ok(Session {
        id: SessionId(row.get(0)?),
        title: row.get(1)?,
        workspace: path_at(row, 2)?,
        folder: path_at(row, 3)?,
        model: row.get(4)?,
        created: time_at(row, 5)?,
        updated: time_at(row, 6)?,
        forked_from: row.get::<_, Option<String>>(7)?.map(SessionId),
        usage: serde_json::from_str(row.get_ref(8)?.as_str()?).unwrap_or_default(),
        choices: serde_json::from_str(row.get_ref(9)?.as_str()?).unwrap_or_default(),
        lead: row.get::<_, Option<String>>(10)?.map(SessionId),
    })
}

/// `RandomState` is seeded by the OS, so processes that start together still differ.
pub fn new_id() -> SessionId {
    SessionId(format!("{:012x}", RandomState::new().hash_one(Timestamp::now()) >> 16))
}

pub fn create(db: &Connection, id: &SessionId, workspace: WorkspaceId, folder: &Path) -> Result<()> {
    let sql = "INSERT INTO sessions (id, workspace, folder, created, updated) VALUES (?1, ?2, ?3, ?4, ?4)";
    db.execute(sql, params![id.0, workspace.0, path_bytes(folder), Timestamp::now().as_microsecond()])?;
    Ok(())
}

pub fn create_under(db: &Connection, id: &SessionId, lead: &SessionId, title: &str) -> Result<()> {
    let sql = "INSERT INTO sessions (id, workspace, folder, created, updated, title, lead)
               SELECT ?1, workspace, folder, ?3, ?3, ?4, id FROM sessions WHERE id = ?2";
    db.execute(sql, params![id.0, lead.0, Timestamp::now().as_microsecond(), title])?;
    Ok(())
}

pub fn under(db: &Connection, lead: &SessionId) -> Result<Vec<SessionId>> {
    super::bodies(db, "SELECT json_quote(id) FROM sessions WHERE lead = ?", [&lead.0])
}

/// Returns what it was before.
pub fn set_handed_over(db: &Connection, id: &SessionId, is: bool) -> Result<bool> {
    let sql = "UPDATE sessions SET is_handed_over = ?1 WHERE id = ?2 AND is_handed_over != ?1";
    Ok(is != (db.prepare_cached(sql)?.execute(params![is, id.0])? > 0))
}

pub fn question(db: &Connection, id: &SessionId) -> Result<Option<String>> {
    Ok(db.query_row("SELECT question FROM sessions WHERE id = ?", [&id.0], |row| row.get(0))?)
}

pub fn set_question(db: &Connection, id: &SessionId, question: Option<&str>) -> Result<()> {
    db.prepare_cached("UPDATE sessions SET question = ?1 WHERE id = ?2 AND question IS NOT ?1")?
        .execute(params![question, id.0])?;
    Ok(())
}

/// Most recently used first. Without a workspace, those of every workspace.
pub fn list(db: &Connection, workspace: Option<WorkspaceId>, limit: Option<u32>) -> Result<Vec<Session>> {
    let mut query = db.prepare(&format!(
        "{SELECT} WHERE lead IS NULL AND (?1 IS NULL OR workspace = ?1) ORDER BY updated DESC LIMIT ?2"
    ))?;
    let rows = query.query_map(params![workspace.map(|id| id.0), limit.map_or(-1, i64::from)], from_row)?;
    Ok(rows.collect::<Result<_, _>>()?)
}

/// The one session whose id starts with `prefix`.
pub fn find(db: &Connection, prefix: &str) -> Result<Session> {
    let mut query = db.prepare(&format!(
        "{SELECT} WHERE ?1 != '' AND s.id >= ?1 AND s.id < ?1 || 'g' AND (lead IS NULL OR s.id = ?1) LIMIT 2"
    ))?;
    let mut found: Vec<_> = query.query_map([prefix.trim().to_lowercase()], from_row)?.collect::<Result<_, _>>()?;
    let prefix = text::headline(prefix, 40);
    if found.len() > 1 {
        bail!("more than one session starts with \"{prefix}\"; type more of the id");
    }
    found.pop().with_context(|| format!("there is no session \"{prefix}\"; `kitty sessions --all` lists them"))
}

pub fn fork(db: &Connection, source: &SessionId, copy: &SessionId) -> Result<()> {
    db.execute(
        "INSERT INTO sessions (id, workspace, folder, title, forked_from, created, updated, model, usage, choices, plan)
         SELECT ?2, workspace, folder, title, id, ?3, ?3, model, usage, choices, plan FROM sessions WHERE id = ?1",
        params![source.0, copy.0, Timestamp::now().as_microsecond()],
    )?;
    db.execute(
        "INSERT INTO entries SELECT ?2, seq, at, kind, body FROM entries
         WHERE session = (SELECT number FROM sessions WHERE id = ?1)",
        params![source.0, db.last_insert_rowid()],
    )?;
    Ok(())
}

pub fn delete(db: &Connection, id: &SessionId) -> Result<()> {
    db.execute("DELETE FROM sessions WHERE id = ?", [&id.0])?;
    Ok(())
}

pub fn remember(db: &Connection, id: &SessionId, choices: &Choices) -> Result<()> {
    db.execute("UPDATE sessions SET choices = ? WHERE id = ?", params![serde_json::to_string(choices)?, id.0])?;
    Ok(())
}

/// That of its running turn, or of the one that a crash cut short.
pub fn goal(db: &Connection, id: &SessionId) -> Result<Option<TaskRef>> {
    let goal: Option<String> =
        db.prepare_cached("SELECT goal FROM sessions WHERE id = ?")?.query_row([&id.0], |row| row.get(0))?;
    Ok(serde_json::from_str(goal.as_deref().unwrap_or("null"))?)
}

pub fn set_goal(db: &Connection, id: &SessionId, goal: Option<TaskRef>) -> Result<()> {
    db.execute("UPDATE sessions SET goal = ? WHERE id = ?", params![serde_json::to_string(&goal)?, id.0])?;
    Ok(())
}

/// Whether it or its agents have changed its workspace since [`mark_checked`].
pub fn has_unchecked_changes(db: &Connection, id: &SessionId) -> Result<bool> {
    let sql = "SELECT 1 FROM sessions s JOIN changes c ON c.id > s.checked_through AND c.workspace = s.workspace
               JOIN sessions author ON author.number = c.session WHERE s.id = ?1 AND ?1 IN (author.id, author.lead)";
    Ok(db.prepare_cached(sql)?.exists([&id.0])?)
}

/// The first few files that its own steps have changed.
pub fn changed_paths(db: &Connection, id: &SessionId) -> Result<Vec<String>> {
    let mut query = db.prepare(
        "SELECT DISTINCT path FROM sessions s JOIN changes c ON c.workspace = s.workspace AND kind = 'step' AND c.session = s.number
         JOIN change_files ON change = c.id WHERE s.id = ? AND NOT undone LIMIT 100",
    )?;
    Ok(query.query_map([&id.0], |row| Ok(path_at(row, 0)?.display().to_string()))?.collect::<Result<_, _>>()?)
}

pub fn mark_checked(db: &Connection, id: &SessionId) -> Result<()> {
    db.execute(
        "UPDATE sessions SET checked_through = (SELECT coalesce(max(id), 0) FROM changes) WHERE id = ?",
        [&id.0],
    )?;
    Ok(())
}

/// Says whether the session had never been used.
pub fn delete_if_unused(db: &Connection, id: &SessionId) -> Result<bool> {
    Ok(db.execute("DELETE FROM sessions WHERE id = ? AND title IS NULL", [&id.0])? > 0)
}

/// The first prompt gives the title.
pub fn prompted(db: &Connection, id: &SessionId, at: Timestamp, prompt: &str) -> Result<()> {
    let sql = "UPDATE sessions SET updated = ?, title = coalesce(title, ?) WHERE id = ?";
    db.execute(sql, params![at.as_microsecond(), text::headline(prompt, 80), id.0])?;
    Ok(())
}

/// Marks the session as used at `at`, by `model` if one is given, and adds to its usage.
pub fn touch(db: &Connection, id: &SessionId, at: Timestamp, model: Option<&str>, more: Usage) -> Result<()> {
    let stored: String =
        db.prepare_cached("SELECT usage FROM sessions WHERE id = ?")?.query_row([&id.0], |row| row.get(0))?;
    let mut usage: Usage = serde_json::from_str(&stored).unwrap_or_default();
    usage += more;
    db.prepare_cached("UPDATE sessions SET updated = ?, model = coalesce(?, model), usage = ? WHERE id = ?")?
        .execute(params![at.as_microsecond(), model, serde_json::to_string(&usage)?, id.0])?;
    Ok(())
}
