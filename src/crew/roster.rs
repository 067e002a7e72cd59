//! The crew as it is shown. It comes from the rows alone, so any process can tell it.

use anyhow::Result;
use rusqlite::Connection;

use super::member::{Member, State};
use super::{Run, jobs};
use crate::protocol::{AgentLine, Roster, SessionId};
use crate::store::inbox::{self, Letter};
use crate::util::text;

const TOPIC: &str = "crew";

/// Of the agents and of the jobs that have ended.
const MOST_ENDED: u32 = 100;

pub fn roster(db: &Connection, lead: &SessionId) -> Result<Roster> {
    let mut query = db.prepare_cached(
        "SELECT body, doing, usage FROM members m JOIN sessions s ON s.id = session WHERE m.lead = ?1
         AND (is_working OR body ->> 'is_teammate' OR m.rowid IN (SELECT rowid FROM members WHERE lead = ?1 ORDER BY rowid DESC LIMIT ?2))
         ORDER BY m.rowid",
    )?;
    let agents = query.query_and_then((&lead.0, MOST_ENDED), |row| {
        let member: Member = serde_json::from_str(row.get_ref(0)?.as_str()?)?;
        anyhow::Ok(AgentLine {
            state: member.standing(),
            worktree: member.worktree(),
            task: member.tasks.first().map(|task| task.task),
            doing: if member.state == State::Working { row.get(1)? } else { member.last_words },
            usage: serde_json::from_str(row.get_ref(2)?.as_str()?)?,
            id: member.id,
            parent: member.parent,
            name: member.name,
            role: member.role.name,
            is_teammate: member.is_teammate,
            started: member.started,
            ended: member.ended.or((member.state == State::New).then_some(member.started)),
        })
    })?;
    let all = jobs::all(db, lead)?;
    let recent = all.len().saturating_sub(MOST_ENDED as usize);
    let jobs = all.iter().enumerate().filter(|(at, job)| *at >= recent || job.end.is_none()).map(|(_, job)| job.line());
    Ok(Roster {
        agents: agents.collect::<Result<_>>()?,
        jobs: jobs.collect(),
        is_dispatching: Run::of(db, lead)?.is_some_and(|run| run.is_on),
    })
}

/// Tells the lead what it has going, in place of any such word that it has not yet had.
pub fn restate(db: &Connection, lead: &SessionId) -> Result<()> {
    inbox::list(db, lead, Some(TOPIC))?.into_iter().try_for_each(|(id, _)| inbox::remove(db, id))?;
    let Some(text) = in_words(&roster(db, lead)?, Some(lead)) else { return Ok(()) };
    inbox::post(db, lead, &Letter { topic: Some(TOPIC.into()), text, ..Letter::default() })
}

/// Keeps any such word that is still on its way from contradicting later news.
pub(super) fn correct(db: &Connection, lead: &SessionId) -> Result<()> {
    if inbox::list(db, lead, Some(TOPIC))?.is_empty() { Ok(()) } else { restate(db, lead) }
}

/// With an agent, only what that one started and what is not over.
pub(super) fn in_words(roster: &Roster, of: Option<&SessionId>) -> Option<String> {
    let agents = roster
        .agents
        .iter()
        .filter(|agent| of.is_none_or(|of| agent.parent == *of && (agent.is_teammate || agent.state.is_live())));
    let agents =
        agents.map(|agent| format!("{} ({}) is {}. {}", agent.name, agent.role, agent.state.name(), agent.doing));
    let jobs = roster.jobs.iter().filter(|job| job.state.is_live() && of.is_none_or(|of| job.owner == *of));
    let jobs = jobs.map(|job| format!("Job {} is {}: {}", job.id, job.state.name(), text::headline(&job.command, 100)));
    let lines =
        Vec::from_iter(agents.chain(jobs).chain(roster.is_dispatching.then(|| "The plan is being run.".into())));
    (!lines.is_empty()).then(|| {
        format!(
            "Your agents and jobs. What is under way reports by itself, so do not start it again.\n{}",
            lines.join("\n")
        )
    })
}
