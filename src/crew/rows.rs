//! The table of members.

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, params};

use super::member::{Member, State};
use crate::protocol::{Delivery, Queued, QueuedId, SessionId, TaskId, Usage};
use crate::store::{bodies, queue, sessions};

pub fn all(db: &Connection, lead: &SessionId) -> Result<Vec<Member>> {
    bodies(db, "SELECT body FROM members WHERE lead = ? ORDER BY rowid", [&lead.0])
}

pub fn working(db: &Connection, lead: &SessionId) -> Result<Vec<Member>> {
    bodies(
        db,
        "SELECT body FROM members INDEXED BY working_members WHERE lead = ? AND is_working ORDER BY rowid",
        [&lead.0],
    )
}

/// Those that could be given one of these tasks: teammates, those that were interrupted, and those made for one of them.
pub fn candidates(db: &Connection, lead: &SessionId, tasks: &[TaskId]) -> Result<Vec<Member>> {
    let sql = "SELECT body FROM members WHERE lead = ?
               AND (body ->> 'is_teammate' OR body ->> 'was_interrupted' OR body ->> '$.step.task' IN (SELECT value FROM json_each(?)))
               ORDER BY rowid";
    bodies(db, sql, [&lead.0, &serde_json::to_string(tasks)?])
}

pub fn get(db: &Connection, id: &SessionId) -> Result<Member> {
    bodies(db, "SELECT body FROM members WHERE session = ?", [&id.0])?.pop().context("that agent has been deleted")
}

pub fn named(db: &Connection, lead: &SessionId, name: &str) -> Result<Option<Member>> {
    Ok(bodies(db, "SELECT body FROM members WHERE lead = ? AND name = ?", [&lead.0, name])?.pop())
}

/// A member of any session that is at work there, with its lead.
pub fn user_of_worktree(db: &Connection, name: &str) -> Result<Option<(SessionId, Member)>> {
    let working: Vec<(SessionId, Member)> =
        bodies(db, "SELECT json_array(lead, json(body)) FROM members WHERE is_working", [])?;
    Ok(working.into_iter().find(|(_, member)| member.worktree().as_deref() == Some(name)))
}

pub fn change(db: &Connection, id: &SessionId, change: impl FnOnce(&mut Member)) -> Result<Member> {
    let mut member = get(db, id)?;
    change(&mut member);
    db.prepare_cached("UPDATE members SET is_working = ?, body = ? WHERE session = ?")?.execute(params![
        member.state == State::Working,
        serde_json::to_string(&member)?,
        id.0
    ])?;
    Ok(member)
}

pub fn enlist(db: &Connection, lead: &SessionId, mut member: Member, brief: Option<&str>) -> Result<Member> {
    let sql = "SELECT body FROM members WHERE lead = ? AND body ->> 'call' = ?";
    if member.call.is_some()
        && let Some(known) = bodies(db, sql, params![lead.0, member.call])?.pop()
    {
        return Ok(known);
    }
    let count: u32 = db.query_row("SELECT count(*) FROM members WHERE lead = ?", [&lead.0], |row| row.get(0))?;
    for number in count + 1.. {
        let name = if member.name.is_empty() { format!("{}-{number}", member.role.name) } else { member.name.clone() };
        let is_free = named(db, lead, &name)?.is_none();
        ensure!(
            is_free || member.name.is_empty(),
            "there is an agent called {name} already; send it a message, or choose another name"
        );
        if is_free {
            member.name = name;
            break;
        }
    }
    (member.id, member.started) = (sessions::new_id(), jiff::Timestamp::now());
    sessions::create_under(db, &member.id, lead, &member.name)?;
    let sql = "INSERT INTO members (session, lead, name, is_working, body) VALUES (?, ?, ?, 0, ?)";
    db.execute(sql, params![member.id.0, lead.0, member.name, serde_json::to_string(&member)?])?;
    brief.map_or(Ok(member.clone()), |brief| set_to_work(db, &member.id, brief))
}

/// The brief is a prompt and not a letter, so that compaction keeps it word for word.
pub fn set_to_work(db: &Connection, id: &SessionId, brief: &str) -> Result<Member> {
    queue::push(
        db,
        id,
        Queued {
            id: QueuedId::default(),
            text: brief.into(),
            delivery: Delivery::FollowUp,
            attachments: Vec::new(),
            goal: None,
        },
    )?;
    change(db, id, |member| member.wake(true))
}

pub fn note_reply(db: &Connection, lead: &SessionId, id: &SessionId, doing: Option<&str>, usage: Usage) -> Result<()> {
    db.prepare_cached("UPDATE members SET doing = coalesce(?, doing) WHERE session = ?")?
        .execute(params![doing, id.0])?;
    sessions::touch(db, lead, jiff::Timestamp::now(), None, usage)
}

/// Their own, and all of their descendants'.
pub fn cost_under(db: &Connection, lead: &SessionId, ids: &[SessionId]) -> Result<f64> {
    let mut query = db.prepare_cached(
        "WITH RECURSIVE links AS MATERIALIZED (SELECT session, body ->> 'parent' AS parent FROM members WHERE lead = ?1),
         family (id) AS (SELECT value FROM json_each(?2) UNION SELECT session FROM family JOIN links ON parent = id)
         SELECT total(usage ->> 'cost') FROM sessions JOIN family USING (id)",
    )?;
    Ok(query.query_row([&lead.0, &serde_json::to_string(ids)?], |row| row.get(0))?)
}
