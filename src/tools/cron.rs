use futures_util::future::BoxFuture;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::blocking;
use crate::cron::{Crontab, Job, JobId, Schedule, local_time};
use crate::policy::Effect;
use crate::protocol::{Mode, ToolResult};
use crate::step::{Action, Call, Site, ToolError};

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
enum Request {
    Add { schedule: String, zone: Option<String>, prompt: String },
    List,
    Remove { id: JobId },
}

enum Cron {
    Add(Box<Job>),
    List,
    Remove(Box<Job>),
}

pub fn parse(arguments: Value, site: &Site) -> Result<Box<dyn Action>, ToolError> {
    let (request, scope) = (serde_json::from_value(arguments)?, site.scope);
    let action = || match request {
        Request::Add { schedule, zone, prompt } => {
            let job = Job::new(
                Schedule::parse(&schedule, zone.as_deref(), Timestamp::now())?,
                &prompt,
                &scope.config,
                scope.mode().min(Mode::Auto),
            )?;
            // What the person allowed for this run is not for every later one.
            Ok(Cron::Add(Job { allowed: Vec::new(), ..job }.into()))
        }
        Request::List => Ok(Cron::List),
        Request::Remove { id } => {
            Crontab::new(&scope.store, &scope.paths, scope.board.project).job(id).map(|job| Cron::Remove(job.into()))
        }
    };
    Ok(Box::new(action().map_err(ToolError::failed)?))
}

impl Cron {
    fn words(&self) -> String {
        match self {
            Self::Add(job) => {
                let first = job.schedule.after(Timestamp::now()).map(local_time).unwrap_or_default();
                format!("schedule this for {}, first at {first}:\n{}", job.schedule, job.prompt)
            }
            Self::List => "list the scheduled jobs".into(),
            Self::Remove(job) => format!("remove the scheduled job {}", job.line()),
        }
    }
}

impl Action for Cron {
    fn effect(&self) -> Effect {
        if matches!(self, Self::List) { Effect::Internal } else { Effect::Lasting(self.words()) }
    }

    fn preview(&self, _: &Call) -> Result<String, ToolError> {
        Ok(self.words())
    }

    fn run<'a>(self: Box<Self>, call: &'a Call<'a>) -> BoxFuture<'a, Result<ToolResult, ToolError>> {
        let crontab = Crontab::new(&call.scope.store, &call.scope.paths, call.scope.board.project);
        Box::pin(blocking(move || {
            let said = match *self {
                Self::Add(job) => crontab
                    .add(*job)
                    .and_then(|job| crontab.wake().map(|_| job))
                    .map(|job| format!("Added job {}", job.line())),
                Self::List => crontab.jobs().map(|jobs| Vec::from_iter(jobs.iter().map(Job::line)).join("\n")),
                Self::Remove(job) => crontab.remove(job.id).map(|()| "Removed.".into()),
            };
            said.map(|said| ToolResult::saying(if said.is_empty() { "There are no jobs.".into() } else { said }))
                .map_err(ToolError::failed)
        }))
    }
}
