//! Background jobs: keeping their rows true to what the keepers hold.

use anyhow::{Result, anyhow};

use super::Scope;
use crate::crew::Job;
use crate::job::{Control, End, Kept, Log};
use crate::policy::Permit;
use crate::protocol::JobNumber;
use crate::sandbox::Evidence;
use crate::util::text;

/// How much of its last output the news of a job's end has.
const LAST_WORDS: u64 = 2000;

impl Scope {
    /// The row comes first, so that a crash never leaves a job that nobody knows of.
    pub fn add_job(&self, command: &str) -> Result<Kept> {
        let job = self.crew.add_job(&self.session, self.secrets.redact(command).into_owned())?;
        Ok(Kept { number: job.number, folder: self.job_log(job.number).0, door: Default::default() })
    }

    pub fn job_log(&self, number: JobNumber) -> Log {
        Log(self.paths.job(&self.crew.lead, number))
    }

    /// Until it ends, or the session is handed over. Its permit is known only to the process that started it.
    pub fn follow_job(&self, number: JobNumber, permit: Option<Permit>) {
        let scope = self.clone();
        tokio::spawn(async move {
            if let Some(keeper) = scope.shell.keeper_of(number).await {
                let (mut holdings, mut known) = (keeper.holdings.clone(), None);
                loop {
                    let held =
                        holdings.borrow_and_update().iter().flatten().find(|held| held.number == number).cloned();
                    let Some(held) = held else { break };
                    if known.replace(held.ports.clone()).as_ref() != Some(&held.ports) {
                        scope.crew.change_job(number, |job| job.ports = held.ports)?;
                    }
                    holdings.changed().await?;
                }
            }
            scope.end_job(number, permit.as_ref())
        });
    }

    /// For one that no keeper holds any more.
    pub fn end_job(&self, number: JobNumber, permit: Option<&Permit>) -> Result<()> {
        let log = self.job_log(number);
        let end = log
            .end()
            .unwrap_or(End::Failed("lost with its keeper; unless the machine was restarted, it may still run".into()));
        let (command, output) = (self.crew.job(number)?.command, log.text_from(0, LAST_WORDS).0);
        let failed = !matches!(end, End::Exited(0) | End::Stopped);
        let evidence =
            Evidence { command: &command, cwd: &self.paths.folder, output: &output, failed, refused_hosts: &[] };
        let hint = permit.and_then(|permit| self.shell.hint_for(&evidence, &self.gate.policy.places, permit));
        let news = |job: &Job| self.describe_job(job, &log.text_from(job.read_to, LAST_WORDS).0);
        self.crew.end_job(number, end, hint, news)
    }

    pub async fn control_job(&self, number: JobNumber, control: Control) -> Result<()> {
        let is_paused = match control {
            Control::Pause => Some(true),
            Control::Resume => Some(false),
            Control::Write { .. } | Control::Stop => None,
        };
        self.crew.job(number)?;
        let outcome = match self.shell.keeper_of(number).await {
            Some(keeper) => keeper.control(number, control).await,
            None => Err("it has ended".into()),
        };
        outcome.map_err(|why| anyhow!("job {number}: {why}"))?;
        is_paused.map_or(Ok(()), |is_paused| self.crew.change_job(number, |job| job.is_paused = is_paused))
    }

    /// A line on how it stands, then `output`.
    pub fn describe_job(&self, job: &Job, output: &str) -> String {
        let line = job.line();
        let ports = job
            .ports
            .iter()
            .zip(&line.links)
            .map(|(port, link)| format!(", listening on port {} ({link} for the user)", port.own));
        let state = line.ending.unwrap_or(line.state.name().into()) + &String::from_iter(ports);
        let output = job.hint.iter().fold(output.to_owned(), |output, hint| format!("{}\n{hint}", output.trim_end()));
        self.secrets
            .redact(format!("Job {} `{}`: {state}\n{output}", job.number, text::headline(&job.command, 100)).trim_end())
            .into_owned()
    }
}
