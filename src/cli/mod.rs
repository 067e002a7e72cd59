//! The `kitty` command: parses the command line and hands over to a front end or a command.

mod args;
mod demo;
mod exec;
mod one_shot;
mod piped;

use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use args::{Action, Cli, usage_error};
use clap::CommandFactory;

use crate::commands::{Input, Interrupted, Invocation, Reported, Shared};
use crate::config::{Config, Flags, Paths};
use crate::job::keeper;
use crate::provider::{Endpoint, NotSetUp};
use crate::runtime::{self, Attendance, Runtime, crash};
use crate::tui::{self, Launch};
use crate::util::text;

pub fn main() -> ExitCode {
    // The helper processes are this binary under other names. They start before anything that they do not need.
    let outcome = match std::env::args_os().next().unwrap_or_default().to_str() {
        Some(keeper::NAME) => keeper::serve().map(|()| ExitCode::SUCCESS).map_err(Into::into),
        Some(runtime::exec::NAME) => runtime::exec::serve().map(ExitCode::from),
        Some(tui::restorer::NAME) => tui::restorer::serve().map(|()| ExitCode::SUCCESS),
        _ => catch_unwind(AssertUnwindSafe(|| run(Cli::from_command_line())))
            .unwrap_or_else(|_| Err(anyhow!(crash::last_report()))),
    };
    outcome.unwrap_or_else(|error| {
        if let Some(usage) = error.downcast_ref::<clap::Error>() {
            usage.exit();
        }
        // `kitty sessions | head` is not a failure.
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        if !error.is::<Reported>() {
            tell(&format!("kitty: {error:#}"));
        }
        if error.is::<Interrupted>() { one_shot::INTERRUPTED.into() } else { ExitCode::FAILURE }
    })
}

/// A line for the person, on standard error. A closed terminal is no reason to stop work.
fn tell(line: &str) {
    io::stderr().write_all(format!("{}\n", text::printable(line)).as_bytes()).ok();
}

/// Which session a task or the workbench is for.
enum Opening {
    New,
    /// By a prefix of its id, or else the latest.
    Resume(Option<String>),
}

fn run(Cli { action, prompt, aim, options }: Cli) -> Result<ExitCode> {
    let (flags, json) = (options.flags().map_err(usage_error)?, options.json);
    let paths = Paths::discover()?;
    crash::report_panics(paths.crashes(), Default::default());
    let own_check = aim.check.clone();
    let (opening, words, aim) = match action {
        Some(Action::Shared(_) | Action::Exec(_) | Action::Demo) if own_check.is_some() => {
            return Err(usage_error("--check goes with a prompt, or after `lkb add`"));
        }
        Some(_) if !prompt.is_empty() => return Err(usage_error("put the prompt in quotes, or after `kitty agent`")),
        Some(Action::Shared(command)) => return run_command(*command, paths, flags, json),
        Some(Action::Exec(args)) => return block_on(exec::run(args, Runtime::open(Config::load(paths, &flags)?)?)),
        Some(Action::Demo) => return demo::run(&paths, flags),
        Some(Action::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "kitty", &mut script);
            return Ok(io::stdout().write_all(&script).map(|()| ExitCode::SUCCESS)?);
        }
        Some(Action::Resume { last, words, aim }) => {
            let (id, words) = args::split_resume(last, words);
            (Opening::Resume(id), words, aim)
        }
        Some(Action::Agent { prompt, aim }) => (Opening::New, prompt, aim),
        None => args::check_not_a_typo(&prompt).map(|()| (Opening::New, prompt, aim))?,
    };
    let check = aim.check.or(own_check);

    let config = Config::load(paths, &flags)?;
    crash::report_panics(config.paths.crashes(), config.secrets.clone());
    // What cannot work is reported before any input is waited for.
    if let (Opening::New, Err(error)) = (&opening, Endpoint::resolve(&config)) {
        // An untrusted setting may be why there is no provider.
        if error.is::<NotSetUp>() && config.held.is_empty() && words.is_empty() && !json && has_screen() {
            return block_on(workbench(Launch { config, flags, session: None, greeting: None }));
        }
        config.warnings().iter().for_each(|warning| tell(warning));
        return Err(error);
    }
    let runtime = Runtime::open(config)?;
    let stored = match opening {
        Opening::New => None,
        Opening::Resume(None) => Some(runtime.session(None)?),
        Opening::Resume(id) => Some(
            runtime
                .session(id.as_deref())
                .map_err(|error| anyhow!("{error:#}. If that is a prompt, put --last before it"))?,
        ),
    };
    let prompt = piped::prompt(&words)?;
    if prompt.is_none() && (json || check.is_some() || !words.is_empty() || !has_screen()) {
        return Err(usage_error(
            "there is no prompt. Give one, as in `kitty \"fix the failing test\"`, or run kitty alone in a terminal",
        ));
    }
    block_on(async {
        let attendance = if prompt.is_some() { Attendance::Unattended } else { Attendance::Attended };
        let session = match stored {
            None => runtime.start(attendance)?,
            Some(stored) => runtime.resume(&stored, &flags, attendance)?,
        };
        match prompt {
            Some(prompt) => one_shot::run(session, prompt, &words.join(" "), check, json).await,
            None => {
                workbench(Launch {
                    config: session.runtime.config.clone(),
                    flags,
                    session: Some(session),
                    greeting: None,
                })
                .await
            }
        }
    })
}

fn has_screen() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal()
}

async fn workbench(launch: Launch) -> Result<ExitCode> {
    let ended = tui::run(launch).await?;
    ended.used.iter().for_each(|id| tell(&format!("Continue with: kitty resume {id}")));
    Ok(ended.code)
}

fn run_command(command: Shared, paths: Paths, flags: Flags, json: bool) -> Result<ExitCode> {
    let mut out = BufWriter::new(io::stdout());
    let input = if io::stdin().is_terminal() { Input::Terminal } else { Input::Piped };
    let outcome = block_on(command.run(&mut Invocation {
        paths,
        flags,
        json,
        input,
        live: None,
        cancel: Default::default(),
        out: &mut out,
    }));
    out.flush()?;
    outcome.map(|()| ExitCode::SUCCESS)
}

/// The front end runs on this thread and the actors on another, so a stalled terminal never holds up an agent.
fn block_on<T>(front_end: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let runtime = runtime.context("cannot start a thread")?;
    let outcome = runtime.block_on(front_end);
    // A name lookup can hang on its thread long after anyone wants the answer.
    runtime.shutdown_background();
    outcome
}
