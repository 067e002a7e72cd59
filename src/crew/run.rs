//! What is stored of the dispatcher's work on a plan.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use super::{Crew, Member, rows};
use crate::protocol::{PlanId, SessionId, TaskId, TaskRef};
use crate::store::inbox::{self, Letter};
use crate::store::{bodies, sessions};

/// What the letter about its end is filed under.
pub const RUN_TOPIC: &str = "run";
const USUAL_WORKERS: usize = 3;

/// This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    pub plan: PlanId,
    pub workers: usize,
    pub is_on: bool,
    /// The lead asked for it.
    pub is_awaited: bool,
    /// It came to its own end, and was not stopped.
    pub has_ended: bool,
    /// How many agents each task has been given to.
    pub attempts: BTreeMap<TaskId, u8>,
}

pub fn change(db: &Connection, lead: &SessionId, change: impl FnOnce(&mut Run)) -> Result<()> {
    let Some(mut run) = Run::of(db, lead)? else { return Ok(()) };
    change(&mut run);
    put(db, lead, &run)
}

fn put(db: &Connection, lead: &SessionId, run: &Run) -> Result<()> {
    db.execute("UPDATE sessions SET run = ? WHERE id = ?", params![serde_json::to_string(run)?, lead.0])?;
    Ok(())
}

impl Run {
    pub fn of(db: &Connection, lead: &SessionId) -> Result<Option<Self>> {
        Ok(bodies(db, "SELECT run FROM sessions WHERE id = ? AND run IS NOT NULL", [&lead.0])?.pop())
    }

    /// The sessions that have run this plan, newest first. Unless `even_ended`, only those that were cut short.
    pub fn sessions_of(db: &Connection, plan: PlanId, even_ended: bool) -> Result<Vec<SessionId>> {
        let sql = "SELECT json_quote(id) FROM sessions WHERE run ->> 'plan' = ? AND (? OR NOT run ->> 'has_ended') ORDER BY updated DESC";
        bodies(db, sql, params![plan.0, even_ended])
    }
}

impl Crew {
    pub fn run(&self) -> Result<Option<Run>> {
        Ok(self.store.read(|db| Run::of(db, &self.lead))?.filter(|run| run.is_on))
    }

    /// One that was cut short goes on with the tries that it had left. Otherwise every task has its tries afresh.
    pub fn start_run(&self, plan: PlanId, title: &str, workers: Option<usize>, is_awaited: bool) -> Result<()> {
        self.write(|db| {
            let last = Run::of(db, &self.lead)?;
            ensure!(
                last.as_ref().is_none_or(|last| !last.is_on || last.plan == plan),
                "another plan is being run here; interrupt that first"
            );
            let mut last = last.filter(|last| last.plan == plan && !last.has_ended).unwrap_or(Run {
                plan,
                workers: USUAL_WORKERS,
                ..Run::default()
            });
            // What was given up for want of an answer can be asked again.
            last.attempts.retain(|_, attempts| last.is_on || *attempts < u8::MAX);
            sessions::prompted(db, &self.lead, jiff::Timestamp::now(), title)?;
            put(
                db,
                &self.lead,
                &Run {
                    workers: workers.unwrap_or(last.workers).max(1),
                    is_on: true,
                    is_awaited: is_awaited || last.is_on && last.is_awaited,
                    ..last
                },
            )
        })
    }

    /// Gives a task to a member, or to a new one if it has no id yet. With no brief, it goes on where it was stopped.
    pub fn assign(&self, member: Member, task: TaskRef, brief: Option<&str>) -> Result<Member> {
        self.write(|db| {
            let id = if member.id.0.is_empty() { rows::enlist(db, &self.lead, member, None)?.id } else { member.id };
            if let Some(brief) = brief {
                change(db, &self.lead, |run| *run.attempts.entry(task.task).or_default() += 1)?;
                if !rows::change(db, &id, |member| member.is_briefed = false)?.role.is_kittys() {
                    rows::set_to_work(db, &id, brief)?;
                }
            }
            rows::change(db, &id, |member| {
                member.wake(false);
                (member.tasks, member.is_dispatched, member.chatter) = (vec![task], true, 0);
            })
        })
    }

    /// It is not tried again in this run.
    pub fn give_up_on(&self, task: TaskId) -> Result<()> {
        self.write(|db| change(db, &self.lead, |run| _ = run.attempts.insert(task, u8::MAX)))
    }

    /// It has its tries afresh.
    pub fn forgive(&self, task: TaskId) -> Result<()> {
        self.write(|db| change(db, &self.lead, |run| _ = run.attempts.remove(&task)))
    }

    /// The run goes on with another plan.
    pub fn move_run(&self, plan: PlanId) -> Result<()> {
        self.write(|db| change(db, &self.lead, |run| (run.plan, run.attempts) = (plan, BTreeMap::new())))
    }

    /// What the members that were made for this plan have spent.
    pub fn cost_of_plan(&self, plan: PlanId) -> Result<f64> {
        let own = self.members()?.into_iter().filter(|member| member.step.is_some_and(|step| step.plan == plan));
        let own = Vec::from_iter(own.map(|member| member.id));
        self.store.read(|db| rows::cost_under(db, &self.lead, &own))
    }

    /// Oldest first. A long run has made many more members than these.
    pub fn candidates_for(&self, tasks: &[TaskId]) -> Result<Vec<Member>> {
        self.store.read(|db| rows::candidates(db, &self.lead, tasks))
    }

    /// For the transaction that records the report. One that waits for the person is taken up again by `resume`.
    pub fn end_run(&self, db: &Connection, report: &str, is_waiting: bool) -> Result<()> {
        change(db, &self.lead, |run| (run.is_on, run.has_ended) = (false, !is_waiting))?;
        let wakes = Run::of(db, &self.lead)?.is_some_and(|run| run.is_awaited);
        let letter =
            Letter { sender: wakes.then(|| "kitty".into()), topic: Some(RUN_TOPIC.into()), wakes, text: report.into() };
        inbox::post(db, &self.lead, &letter)
    }

    pub fn stir(&self) {
        self.stirred.send_replace(());
        self.shown.send_replace(());
    }
}
