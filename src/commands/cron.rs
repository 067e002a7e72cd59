//! `kitty cron`.

use anyhow::{Result, bail};
use clap::Subcommand;
use jiff::Timestamp;
use serde_json::json;

use super::{Input, Invocation, Reported, table, transcript};
use crate::cron::{Job, JobId, Run, Schedule, Status, USUAL_MINUTES, local_time};
use crate::provider::Endpoint;
use crate::runtime::StopSignals;
use crate::util::text;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Debug, Default, Subcommand)]
enum Command {
    /// Run a prompt here on a schedule, with the mode and the options given now
    Add {
        /// Five fields in quotes, such as "0 9 * * mon-fri", or one time, such as 18:30 or "in 2h"
        schedule: String,
        #[arg(required = true)]
        prompt: Vec<String>,
        /// Such as Europe/Paris [default: this machine's]
        #[arg(long, alias = "timezone", value_name = "ZONE")]
        tz: Option<String>,
        /// Only at the first time that the fields give
        #[arg(long)]
        once: bool,
        /// Stop a run after this long
        #[arg(long, value_name = "MINUTES", default_value_t = USUAL_MINUTES, value_parser = clap::value_parser!(u32).range(1..=100_000))]
        timeout: u32,
    },
    /// List the project's jobs
    #[default]
    List,
    /// Remove a job, and cancel any run of it; its history stays
    #[command(aliases = ["rm", "delete"])]
    Remove { id: i64 },
    /// Run a job now, and wait for it
    Run { id: i64 },
    /// Show past runs; with --json, one on each line
    Runs {
        /// Only this job's
        id: Option<i64>,
        #[arg(long, short = 'n', value_name = "N", default_value_t = 200)]
        limit: u32,
    },
    /// Show the scheduler, and what is next
    Status,
    /// Start the scheduler, as after a reboot
    Start,
    /// Stop the scheduler, until kitty is next opened here
    Stop,
    #[command(hide = true)]
    Serve,
}

pub async fn run(Args { command }: Args, call: &mut Invocation<'_>) -> Result<()> {
    let runtime = call.runtime()?;
    let (crontab, config) = (runtime.crontab()?, &runtime.config);
    match command.unwrap_or_default() {
        Command::Add { schedule, prompt, tz, once, timeout } => {
            let mut schedule = Schedule::parse(&schedule, tz.as_deref(), Timestamp::now())?;
            schedule = schedule.after(Timestamp::now()).filter(|_| once).map_or(schedule, Schedule::Once);
            let job = crontab
                .add(Job { most_minutes: timeout, ..Job::new(schedule, &prompt.join(" "), config, config.mode())? })?;
            // The scheduler would keep this environment, and fail every job with it.
            if let Err(error) = Endpoint::resolve(config).and_then(|_| crontab.wake()) {
                call.remark(&format!("It is saved, but no scheduler was started, because {error:#}\nMend that, and run `kitty cron start`."))?;
            }
            call.report(&job, || format!("Added job {}", job.line()))
        }
        Command::List => {
            let jobs = crontab.jobs()?;
            let row = |job: &Job| {
                [job.id.0.to_string(), job.schedule.to_string(), local_time(job.next), text::headline(&job.prompt, 80)]
            };
            call.report(&jobs, || match jobs.is_empty() {
                true => "There are no jobs. Add one: kitty cron add \"0 9 * * mon-fri\" \"PROMPT\"".into(),
                false => table(
                    [["ID", "SCHEDULE", "NEXT", "PROMPT"].map(String::from)].into_iter().chain(jobs.iter().map(row)),
                ),
            })?;
            match crontab.post.holder() {
                None if !jobs.is_empty() => call.remark("The scheduler is not running; `kitty cron start` starts it."),
                _ => Ok(()),
            }
        }
        Command::Remove { id } => {
            crontab.remove(JobId(id))?;
            call.report(&json!({ "removed": id }), || format!("Removed job {id}."))
        }
        Command::Run { id } => {
            if call.input != Input::None {
                let (mut signals, cancel) = (StopSignals::listen()?, call.cancel.clone());
                tokio::spawn(async move {
                    signals.next().await;
                    cancel.cancel();
                });
            }
            let Some(run) = runtime.fire(&crontab, &crontab.job(JobId(id))?, false, &call.cancel).await? else {
                return Ok(());
            };
            match run.status {
                Status::Completed => call.report(&run, || run.result.clone()),
                _ if call.json => call.report(&run, String::new).and(Err(Reported.into())),
                status => bail!("the run is {}. {}", status.name(), run.result),
            }
        }
        Command::Runs { id, limit } => {
            let runs = crontab.runs(id.map(JobId), limit)?;
            match (call.json, runs.is_empty()) {
                (true, _) => runs.iter().try_for_each(|run| call.report(run, String::new)),
                (false, true) => call.say("Nothing has run yet."),
                (false, false) => call.say(&table(
                    [["JOB", "STARTED", "STATUS", "SESSION", "COST", "RESULT"].map(String::from)]
                        .into_iter()
                        .chain(runs.iter().map(run_row)),
                )),
            }
        }
        Command::Status => {
            let (pid, jobs, last) = (crontab.post.holder(), crontab.jobs()?, crontab.runs(None, 1)?.pop());
            let next = jobs.iter().min_by_key(|job| job.next);
            call.report(
                &json!({ "running": pid.is_some(), "pid": pid, "jobs": jobs.len(), "next": next, "last": last }),
                || {
                    let scheduler = match (pid, next) {
                        (Some(pid), _) => format!("running, as process {pid}"),
                        (None, Some(_)) => "not running; `kitty cron start` starts it".into(),
                        (None, None) => "not needed".into(),
                    };
                    let rows = [
                        ("Scheduler", Some(scheduler)),
                        ("Jobs", Some(jobs.len().to_string())),
                        ("Next", next.map(Job::line)),
                        ("Last", last.as_ref().map(|run| run_row(run).join("  "))),
                    ];
                    table(rows.into_iter().filter_map(|(label, words)| Some([label.into(), words?])))
                },
            )
        }
        Command::Start => {
            crontab.wake()?;
            let pid = crontab.post.holder();
            call.report(&json!({ "pid": pid }), || {
                if pid.is_some() {
                    "The scheduler is running."
                } else {
                    "There are no jobs, so no scheduler is needed."
                }
                .into()
            })
        }
        Command::Stop => {
            let was_running = crontab.post.vacate()?;
            call.report(&json!({ "stopped": was_running }), || {
                if was_running { "The scheduler has stopped." } else { "It was not running." }.into()
            })
        }
        Command::Serve if call.input == Input::None => bail!("use /cron start"),
        Command::Serve => runtime.serve_cron().await,
    }
}

fn run_row(run: &Run) -> [String; 6] {
    let session = run.session.as_ref().map(ToString::to_string).unwrap_or_default();
    let cost = run.cost.map(transcript::describe_cost).unwrap_or_default();
    [
        run.job.0.to_string(),
        local_time(run.started),
        run.status.name().into(),
        session,
        cost,
        text::headline(&run.result, 80),
    ]
}
