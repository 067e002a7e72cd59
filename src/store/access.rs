//! What has been granted, and what has been decided.

use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use rusqlite::{Connection, params};
use serde::Serialize;

use super::{path_bytes, time_at};
use crate::protocol::{Grant, SessionId};

const SESSION: &str = "(SELECT number FROM sessions WHERE id = ?2)";

/// The project's grants, and this session's.
pub fn grants(db: &Connection, project: &Path, session: Option<&SessionId>) -> Result<Vec<Grant>> {
    let sql =
        format!("SELECT DISTINCT text FROM grants WHERE project = ?1 AND (session IS NULL OR session = {SESSION})");
    let mut query = db.prepare_cached(&sql)?;
    let texts =
        query.query_map(params![path_bytes(project), session.map(|id| &id.0)], |row| row.get::<_, String>(0))?;
    Ok(texts.filter_map(|text| text.ok()?.parse().ok()).collect())
}

/// For the session if one is given, else for the project.
pub fn grant(db: &Connection, project: &Path, session: Option<&SessionId>, grant: &Grant) -> Result<()> {
    let sql = format!("INSERT INTO grants VALUES (?1, {SESSION}, ?3)");
    db.execute(&sql, params![path_bytes(project), session.map(|id| &id.0), grant.to_string()])?;
    Ok(())
}

/// One grant or all of them, from the project and from its sessions. Says how many there were.
pub fn revoke(db: &Connection, project: &Path, grant: Option<&Grant>) -> Result<usize> {
    let sql = "DELETE FROM grants WHERE project = ?1 AND (?2 IS NULL OR text = ?2)";
    Ok(db.execute(sql, params![path_bytes(project), grant.map(Grant::to_string)])?)
}

#[derive(Clone, Debug, Serialize)]
pub struct Decided {
    pub at: Timestamp,
    pub session: Option<SessionId>,
    pub tool: String,
    pub subject: String,
    pub outcome: String,
    pub rule: String,
}

pub fn record(db: &Connection, workspace: &Path, decided: &Decided) -> Result<()> {
    let Decided { at, session, tool, subject, outcome, rule } = decided;
    let sql = format!("INSERT INTO decisions VALUES (NULL, ?3, ?1, {SESSION}, ?4, ?5, ?6, ?7)");
    let session = session.as_ref().map(|id| &id.0);
    db.prepare_cached(&sql)?.execute(params![
        path_bytes(workspace),
        session,
        at.as_microsecond(),
        tool,
        subject,
        outcome,
        rule
    ])?;
    Ok(())
}

/// Newest first: one session's, or else this workspace's.
pub fn decisions(
    db: &Connection,
    workspace: &Path,
    session: Option<&SessionId>,
    limit: Option<u32>,
) -> Result<Vec<Decided>> {
    let mut query = db.prepare(
        "SELECT at, s.id, tool, subject, outcome, rule FROM decisions d
         LEFT JOIN sessions s ON s.number = d.session LEFT JOIN workspaces w ON w.id = s.workspace
         WHERE iif(?2 IS NULL, coalesce(w.path, d.workspace) = ?1, s.id = ?2) ORDER BY d.id DESC LIMIT ?3",
    )?;
    let rows = query.query_map(
        params![path_bytes(workspace), session.map(|id| &id.0), limit.map_or(-1, i64::from)],
        |row| {
            let session = row.get::<_, Option<String>>(1)?.map(SessionId);
            Ok(Decided {
                at: time_at(row, 0)?,
                session,
                tool: row.get(2)?,
                subject: row.get(3)?,
                outcome: row.get(4)?,
                rule: row.get(5)?,
            })
        },
    )?;
    Ok(rows.collect::<Result<_, _>>()?)
}
