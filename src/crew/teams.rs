//! A team is a lead's session and the teammates under it, perhaps with a name.

use anyhow::{Result, ensure};
use rusqlite::{Connection, params};
use serde::Serialize;

use super::{Member, rows};
use crate::protocol::{AgentLine, SessionId};
use crate::store::sessions;
use crate::store::workspaces::WorkspaceId;

#[derive(Serialize)]
pub struct Team {
    /// Its session's id, if it was given none.
    pub name: String,
    pub session: SessionId,
    pub members: Vec<AgentLine>,
}

/// Newest first.
pub fn list(db: &Connection, workspace: WorkspaceId) -> Result<Vec<Team>> {
    let mut query = db.prepare(
        "SELECT coalesce(team, id), id FROM sessions WHERE workspace = ?
         AND (team IS NOT NULL OR id IN (SELECT lead FROM members WHERE body ->> 'is_teammate')) ORDER BY updated DESC",
    )?;
    let found = query.query_and_then([workspace.0], |row| {
        let session = SessionId(row.get(1)?);
        let members = super::roster(db, &session)?.agents.into_iter().filter(|agent| agent.is_teammate).collect();
        Ok(Team { name: row.get(0)?, session, members })
    })?;
    found.collect()
}

pub fn create(
    db: &Connection,
    workspace: WorkspaceId,
    lead: &SessionId,
    name: &str,
    members: Vec<Member>,
) -> Result<()> {
    Member::check_name(name)?;
    let is_other = |team: &Team| team.name.eq_ignore_ascii_case(name) && team.session != *lead;
    ensure!(
        !list(db, workspace)?.iter().any(is_other),
        "there is a team called {name} already; `kitty resume {name}` opens it"
    );
    db.execute("UPDATE sessions SET team = ? WHERE id = ?", params![name, lead.0])?;
    sessions::prompted(db, lead, jiff::Timestamp::now(), &format!("Team {name}"))?;
    members
        .into_iter()
        .try_for_each(|member| rows::enlist(db, lead, Member { parent: lead.clone(), ..member }, None).map(drop))
}

pub fn teammates(db: &Connection, lead: &SessionId) -> Result<Vec<Member>> {
    Ok(rows::all(db, lead)?.into_iter().filter(|member| member.is_teammate).collect())
}

/// The lead's own conversation stays.
pub fn delete(db: &Connection, lead: &SessionId) -> Result<()> {
    db.execute("UPDATE sessions SET team = NULL WHERE id = ?", [&lead.0])?;
    teammates(db, lead)?.iter().try_for_each(|member| sessions::delete(db, &member.id))
}
