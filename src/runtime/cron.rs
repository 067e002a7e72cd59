//! The scheduler: one daemon for a project, which lives for as long as that has jobs.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::{Attendance, Runtime, Session, StopSignals, transcript};
use crate::config::{Config, Flags, Key, Name, Paths, Setting, Source};
use crate::cron::{Crontab, Job, Run, Status};
use crate::job::daemon::{self, Tenure};
use crate::protocol::{Command, Delivery, Entry, Event, Outcome};
use crate::util::text;

/// A timer knows nothing of a clock that is set, or of a machine that sleeps.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);
const LONGEST_RESULT: usize = 4000;

impl Runtime {
    pub fn crontab(&self) -> Result<Crontab> {
        Ok(Crontab::new(&self.store, &self.config.paths, self.board(None)?.project))
    }

    pub async fn serve_cron(&self) -> Result<()> {
        let (crontab, mut signals, stop) = (self.crontab()?, StopSignals::listen()?, CancellationToken::new());
        let mut tenure = crontab.post.take()?;
        daemon::report_ready()?;
        // It would otherwise keep a worktree in use, or die with one.
        std::env::set_current_dir("/")?;
        let serve = async {
            while let Some(held) = tenure.take() {
                self.keep_schedule(&crontab, held, &stop).await;
                // One may have been added just as it was leaving.
                if !stop.is_cancelled() && !crontab.jobs()?.is_empty() {
                    tenure = crontab.post.take()?;
                }
            }
            Ok(())
        };
        let listen = async {
            signals.next().await;
            stop.cancel();
            std::future::pending().await
        };
        tokio::select! { outcome = serve => outcome, never = listen => never }
    }

    async fn keep_schedule(&self, crontab: &Crontab, tenure: Tenure, stop: &CancellationToken) {
        let (mut runs, mut begun) = (FuturesUnordered::new(), Vec::new());
        let fire = async |job: Job| (Box::pin(self.fire(crontab, &job, true, stop)).await.is_ok(), job);
        while !stop.is_cancelled() {
            let (jobs, now) = (crontab.jobs(), Timestamp::now());
            if jobs.as_ref().is_ok_and(Vec::is_empty) && runs.is_empty() {
                return;
            }
            let (due, later): (Vec<_>, Vec<_>) = jobs.unwrap_or_default().into_iter().partition(|job| job.next <= now);
            let mut pause =
                later.iter().map(|job| now.duration_until(job.next).unsigned_abs()).fold(LONGEST_SLEEP, Duration::min);
            for job in due.into_iter().filter(|job| !begun.contains(job)).collect::<Vec<_>>() {
                begun.push(job.clone());
                runs.push(fire(job));
                // By then it has its next time.
                pause = pause.min(Duration::from_secs(1));
            }
            tokio::select! {
                Some((is_recorded, job)) = runs.next() => {
                    begun.retain(|own| *own != job);
                    if !is_recorded {
                        stop.run_until_cancelled(tokio::time::sleep(LONGEST_SLEEP)).await;
                    }
                }
                () = tenure.rung() => {}
                () = tokio::time::sleep(pause) => {}
                () = stop.cancelled() => {}
            }
        }
        while runs.next().await.is_some() {}
    }

    /// Returns once it has ended. `None` if it `is_due`, and another process has fired it.
    pub async fn fire(
        &self,
        crontab: &Crontab,
        job: &Job,
        is_due: bool,
        stop: &CancellationToken,
    ) -> Result<Option<Run>> {
        let session = self.session_for_job(job);
        let fired = crontab.fire(job, is_due, session.as_ref().ok().map(|session| session.id().clone()));
        let mut outcome = fired;
        if let Ok(Some(run)) = &mut outcome
            && run.status == Status::Running
        {
            let answer = async { answer_to(job, session.as_ref().map_err(|error| anyhow!("{error:#}"))?).await };
            let limited = tokio::time::timeout(Duration::from_mins(job.most_minutes.into()), answer);
            let called_off = async {
                while !stop.is_cancelled() && !crontab.is_cancelled(run) {
                    stop.run_until_cancelled(tokio::time::sleep(Duration::from_secs(1))).await;
                }
            };
            let ending = tokio::select! { ending = limited => Some(ending), () = called_off => None };
            let (status, result) = match ending {
                Some(Ok(Ok(answer))) => (Status::Completed, answer),
                Some(Ok(Err(error))) => (Status::Failed, format!("{error:#}")),
                Some(Err(_)) => (Status::Failed, format!("It ran out of time, after {} min.", job.most_minutes)),
                None => (Status::Cancelled, String::new()),
            };
            (run.status, run.result) =
                (status, text::both_ends(&self.config.secrets.redact(&result), LONGEST_RESULT).into());
            run.cost = session.as_ref().ok().and_then(|session| session.status().usage.cost);
            outcome = crontab.end(run).and(outcome);
        }
        if let Ok(session) = session {
            session.stop().await;
        }
        outcome
    }

    /// With the project's settings as they are now.
    fn session_for_job(&self, job: &Job) -> Result<Session> {
        let folder =
            job.folder.canonicalize().with_context(|| format!("its folder, {}, is gone", job.folder.display()))?;
        let setting = |(name, value): (&String, &String)| {
            Setting::new(Name::Own(Key::parse(name)?), value, Source::Flag).transpose()
        };
        let flags = Flags {
            settings: job.settings.iter().filter_map(setting).collect::<Result<_>>()?,
            allowed: job.allowed.clone(),
        };
        let config = Config::load(Paths::new(self.config.paths.home.clone(), folder), &flags)?;
        config.check_profile()?;
        Self { config, ..self.clone() }.start(Attendance::Unattended)
    }
}

async fn answer_to(job: &Job, session: &Session) -> Result<String> {
    let mut events = session.subscribe(session.opened_at);
    session
        .send(Command::Prompt { text: job.prompt.clone(), delivery: Delivery::FollowUp, attachments: Vec::new() })
        .await?;
    loop {
        match events.next().await {
            Event::Fault { message } => bail!(message),
            Event::Entry(record) => match &record.entry {
                Entry::TurnEnded(Outcome::Done) => {
                    return Ok(session.runtime.final_answer(session.id())?.unwrap_or_default());
                }
                Entry::TurnEnded(outcome) => bail!("{}", transcript::describe_outcome(outcome).unwrap_or_default()),
                _ => {}
            },
            _ => {}
        }
    }
}
