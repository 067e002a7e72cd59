//! What is stored of background jobs. Their output is in files, which the keeper writes.

use anyhow::{Context, Result};
use jiff::Timestamp;
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use super::{Crew, State, rows};
use crate::job::{End, Port};
use crate::protocol::{JobLine, JobNumber, SessionId, Standing};
use crate::store::bodies;
use crate::store::inbox::{self, Letter};

/// This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    pub number: JobNumber,
    /// The agent that started it.
    pub owner: SessionId,
    pub command: String,
    pub started: Timestamp,
    pub end: Option<(End, Timestamp)>,
    pub ports: Vec<Port>,
    pub is_paused: bool,
    pub takes_input: bool,
    /// What the sandbox seems to have stopped, for the model.
    pub hint: Option<String>,
    /// How much of its output its owner has been given.
    pub read_to: u64,
}

impl Job {
    /// What the letter about its end is filed under.
    pub fn topic(&self) -> String {
        format!("job {}", self.number)
    }

    pub fn line(&self) -> JobLine {
        let state = match &self.end {
            None if self.is_paused => Standing::Paused,
            None => Standing::Running,
            Some((End::Exited(0), _)) => Standing::Done,
            Some((End::Stopped, _)) => Standing::Stopped,
            Some(_) => Standing::Failed,
        };
        JobLine {
            id: self.number,
            owner: self.owner.clone(),
            command: self.command.clone(),
            state,
            takes_input: self.takes_input,
            ending: self.end.as_ref().map(|(end, _)| end.to_string()),
            links: self.ports.iter().map(|port| format!("http://localhost:{}", port.on_host)).collect(),
            started: self.started,
            ended: self.end.as_ref().map(|(_, at)| *at),
        }
    }
}

pub fn all(db: &Connection, lead: &SessionId) -> Result<Vec<Job>> {
    bodies(db, "SELECT body FROM jobs WHERE lead = ? ORDER BY number", [&lead.0])
}

impl Crew {
    pub fn jobs(&self) -> Result<Vec<Job>> {
        self.store.read(|db| all(db, &self.lead))
    }

    pub fn job(&self, number: JobNumber) -> Result<Job> {
        self.store.read(|db| self.job_in(db, number))
    }

    pub fn add_job(&self, owner: &SessionId, command: String) -> Result<Job> {
        self.write(|db| {
            let number =
                db.query_row("SELECT coalesce(max(number), 0) + 1 FROM jobs WHERE lead = ?", [&self.lead.0], |row| {
                    row.get(0)
                })?;
            let job = Job {
                number: JobNumber(number),
                owner: owner.clone(),
                command,
                started: Timestamp::now(),
                ..Job::default()
            };
            self.put_job(db, &job).map(|()| job)
        })
    }

    /// For one that ended before it could be sent to the background.
    pub fn forget_job(&self, number: JobNumber) -> Result<()> {
        self.write(|db| {
            Ok(_ = db.execute("DELETE FROM jobs WHERE lead = ? AND number = ?", params![self.lead.0, number.0])?)
        })
    }

    pub fn change_job(&self, number: JobNumber, change: impl FnOnce(&mut Job)) -> Result<()> {
        self.write(|db| {
            let mut job = self.job_in(db, number)?;
            change(&mut job);
            self.put_job(db, &job)
        })
    }

    /// Its owner is told in the same transaction, and so exactly once.
    pub fn end_job(
        &self,
        number: JobNumber,
        end: End,
        hint: Option<String>,
        news: impl FnOnce(&Job) -> String,
    ) -> Result<()> {
        self.write(|db| {
            let mut job = self.job_in(db, number)?;
            if job.end.is_some() {
                return Ok(());
            }
            let owner = (job.owner != self.lead).then(|| rows::get(db, &job.owner)).transpose()?;
            let is_there = owner.as_ref().is_none_or(|owner| owner.is_teammate || owner.state == State::Working);
            let wakes = is_there && end != End::Stopped;
            (job.end, job.ports, job.is_paused) = (Some((end, Timestamp::now())), Vec::new(), false);
            job.hint = hint;
            if wakes && owner.is_some() {
                rows::change(db, &job.owner, |owner| owner.wake(false))?;
            }
            inbox::post(
                db,
                &job.owner,
                &Letter { sender: Some(job.topic()), topic: Some(job.topic()), wakes, text: news(&job) },
            )?;
            self.put_job(db, &job).and_then(|()| super::roster::correct(db, &self.lead))
        })
    }

    fn job_in(&self, db: &Connection, number: JobNumber) -> Result<Job> {
        let found =
            bodies(db, "SELECT body FROM jobs WHERE lead = ? AND number = ?", params![self.lead.0, number.0])?.pop();
        found.with_context(|| format!("there is no job {number}; list them to see their ids"))
    }

    fn put_job(&self, db: &Connection, job: &Job) -> Result<()> {
        db.execute(
            "INSERT OR REPLACE INTO jobs VALUES (?, ?, ?)",
            params![self.lead.0, job.number.0, serde_json::to_string(job)?],
        )?;
        Ok(())
    }
}
