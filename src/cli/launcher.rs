//! The ways into a session: new, resumed, attached, or hosted for someone who has left.

use std::process::ExitCode;

use anyhow::{Result, anyhow};

use super::args::{self, Aim, usage_error};
use super::one_shot::{self, Errand};
use super::worktree::Visit;
use super::{block_on, has_screen, piped, tell};
use crate::commands::flow::{Due, review};
use crate::config::{Config, Flags, Paths};
use crate::protocol::{Command, Delivery};
use crate::provider::{Endpoint, NotSetUp};
use crate::runtime::{Attendance, Runtime, Session, Stored, crash};
use crate::serve::ssh::{self, Destination};
use crate::tui::{self, Launch};
use crate::util::text;

pub struct Launcher {
    config: Config,
    flags: Flags,
    json: bool,
    /// For the workbench to begin with.
    opening: Vec<String>,
}

impl Launcher {
    pub fn new(paths: Paths, flags: Flags, json: bool) -> Result<Self> {
        let config = Config::load(paths, &flags)?;
        crash::report_panics(config.paths.crashes(), config.secrets.clone());
        Ok(Self { config, flags, json, opening: Vec::new() })
    }

    fn with_gateway(self, is_wanted: bool, words: &[String]) -> Result<Self> {
        if is_wanted && (!words.is_empty() || self.json || !has_screen()) {
            return Err(usage_error("--gateway is for the workbench; with none, use `kitty gateway start`"));
        }
        Ok(Self { opening: if is_wanted { vec!["gateway".into(), "connect".into()] } else { Vec::new() }, ..self })
    }

    pub fn start(mut self, mut words: Vec<String>, Aim { check, mut worktree, gateway }: Aim) -> Result<ExitCode> {
        self = self.with_gateway(gateway, &words)?;
        // In `kitty --worktree "fix this"`, what follows is no name.
        if let Some(prose) = worktree.as_mut().filter(|name| name.trim().contains(char::is_whitespace)) {
            words.insert(0, std::mem::take(prose));
        }
        // What cannot work is reported before any input is waited for.
        if let Err(error) = Endpoint::resolve(&self.config) {
            // An untrusted setting may be why there is no provider.
            let is_bare = self.config.held.is_empty() && words.is_empty() && worktree.is_none() && !self.json;
            if error.is::<NotSetUp>() && is_bare && has_screen() {
                return block_on(self.workbench(None));
            }
            self.config.warnings().iter().for_each(|warning| tell(warning));
            return Err(error);
        }
        let (runtime, errand) = (self.runtime()?, self.errand(&words, check, None)?);
        let Some(name) = worktree else { return self.open(&runtime, None, errand) };
        let visit = Visit::begin(runtime, Some(name.trim()).filter(|name| !name.is_empty()))?;
        let inside = Runtime::open(Config::load(visit.paths(), &self.flags)?)?;
        let outcome = self.open(&inside, None, errand);
        visit.end(&inside).and(outcome)
    }

    pub fn resume(mut self, last: bool, words: Vec<String>, aim: Aim) -> Result<ExitCode> {
        if aim.worktree.is_some() {
            return Err(usage_error("a session goes on in the folder where it began, so leave --worktree out"));
        }
        let runtime = self.runtime()?;
        let (id, words) = args::split_resume(last, words, |name| runtime.team(name).is_ok());
        let stored = runtime.session(id.as_deref()).map_err(|error| match id {
            Some(_) => anyhow!("{error:#}. If that is a prompt, put --last before it"),
            None => error,
        })?;
        self = self.with_gateway(aim.gateway, &words)?;
        let run = runtime.unfinished_plan(&stored.id)?.map(|plan| Errand::Run { plan, workers: None });
        let errand = self.errand(&words, aim.check, run)?;
        self.open(&runtime, Some(stored), errand)
    }

    /// Sends a prompt that kitty has put together: in the workbench if there is a screen, and else as one task.
    pub fn take_up(self, prompt: Option<String>, resumes: bool) -> Result<ExitCode> {
        let runtime = self.runtime()?;
        let stored = resumes.then(|| runtime.session(None)).transpose()?;
        match prompt {
            Some(text) if has_screen() && !self.json => self.open_with(
                &runtime,
                stored,
                Command::Prompt { text, delivery: Delivery::FollowUp, attachments: Vec::new() },
            ),
            Some(text) => self.open(&runtime, stored, Some(Errand::Prompt { text, typed: String::new(), check: None })),
            None => self.open(&runtime, stored, self.errand(&[], None, None)?),
        }
    }

    /// A run of this plan that was cut short goes on, with its workers where they were.
    pub fn run_plan(self, name: Option<&str>, workers: Option<usize>) -> Result<ExitCode> {
        let runtime = self.runtime()?;
        let board = runtime.board(None)?;
        let plan = name.map_or_else(|| board.current_with_tasks(), |name| board.plan_named(Some(name)))?;
        let runtime = runtime.at_home_of(&plan, &self.flags)?;
        self.open(&runtime, runtime.session_for(&plan)?, Some(Errand::Run { plan: plan.heading.id, workers }))
    }

    pub fn run_flow(self, Due { plan, wants_screen, history }: Due) -> Result<ExitCode> {
        let plan = self.runtime()?.board(None)?.plan(plan)?;
        let (runtime, id) = (self.runtime()?.at_home_of(&plan, &self.flags)?, plan.heading.id);
        let stored = runtime.session_for(&plan)?;
        let outcome = if wants_screen && has_screen() && !self.json {
            self.open_with(&runtime, stored, Command::RunPlan { plan: Some(id), workers: None })
        } else {
            self.open(&runtime, stored, Some(Errand::Run { plan: id, workers: None }))
        };
        history.map_or(Ok(()), |file| review::save_history(&plan, &file)).and(outcome)
    }

    pub fn attach(self, id: Option<&str>) -> Result<ExitCode> {
        if self.json || !has_screen() {
            return Err(usage_error("attaching needs a terminal; `kitty status` shows what is going on"));
        }
        let runtime = self.runtime()?;
        let live = if id.is_none() { runtime.live_session()? } else { None };
        let stored = live.map_or_else(|| runtime.session(id), Ok)?;
        block_on(async { self.workbench(Some(runtime.attach(&stored, &self.flags)?)).await })
    }

    /// The copy of the session's log is kept only for as long as the workbench is open.
    pub fn attach_over_ssh(self, target: &str, program: String, id: Option<String>, is_new: bool) -> Result<ExitCode> {
        if self.json || !has_screen() {
            return Err(usage_error("attaching needs a terminal; a program can use `ssh HOST kitty serve --stdio`"));
        }
        let (host, folder) = target
            .split_once(':')
            .filter(|(_, rest)| !rest.contains(':') && !rest.starts_with("//"))
            .unwrap_or((target, ""));
        let destination = Destination {
            host: host.into(),
            folder: (!folder.is_empty()).then(|| folder.into()),
            program,
            flags: self.flags.clone(),
        };
        let scratch = tempfile::Builder::new().prefix("kitty-ssh-").tempdir()?;
        let here = scratch.path().join(text::slug(host));
        std::fs::create_dir(&here)?;
        let copy =
            Runtime::open(Config::from_sources(Paths::new(scratch.path().join(".home"), here), Vec::new(), &[])?)?;
        block_on(async {
            let (session, remote) = ssh::attach(destination, id, is_new, &copy).await?;
            let (own, Self { config, flags, opening, .. }) = (remote.session.clone(), self);
            let ended = tui::run(Launch {
                config,
                flags,
                session: Some(session),
                greeting: None,
                remote: Some(remote),
                opening,
            })
            .await?;
            if !ended.farewells.is_empty() {
                tell(&format!("Any work goes on there. Come back with: kitty attach --ssh {target} {}", *own.borrow()));
            }
            Ok(ended.code)
        })
    }

    pub fn host(self, id: &str) -> Result<ExitCode> {
        // Out of reach of the terminal that it was started from.
        rustix::process::setsid().ok();
        let runtime = self.runtime()?;
        block_on(async {
            runtime.resume(&runtime.session(Some(id))?, &self.flags, Attendance::Attended)?.serve_as_daemon().await?;
            Ok(ExitCode::SUCCESS)
        })
    }

    fn runtime(&self) -> Result<Runtime> {
        Runtime::open(self.config.clone())
    }

    /// `None` is for the workbench. `otherwise` is what to do with neither a prompt nor a screen.
    fn errand(&self, words: &[String], check: Option<String>, otherwise: Option<Errand>) -> Result<Option<Errand>> {
        let asks_for_task = check.is_some() || !words.is_empty();
        match (piped::prompt(words)?, otherwise) {
            (Some(text), _) => Ok(Some(Errand::Prompt { text, typed: words.join(" "), check })),
            (None, _) if !asks_for_task && !self.json && has_screen() => Ok(None),
            (None, Some(errand)) if !asks_for_task => Ok(Some(errand)),
            (None, _) => Err(usage_error(
                "there is no prompt. Give one, as in `kitty \"fix the failing test\"`, or run kitty alone in a terminal",
            )),
        }
    }

    fn open(&self, runtime: &Runtime, stored: Option<Stored>, errand: Option<Errand>) -> Result<ExitCode> {
        block_on(async {
            let attendance = if errand.is_some() { Attendance::Unattended } else { Attendance::Attended };
            let session = match stored {
                None => runtime.start(attendance)?,
                Some(stored) => runtime.resume(&stored, &self.flags, attendance)?,
            };
            match errand {
                Some(errand) => one_shot::run(session, errand, self.json).await,
                None => self.workbench(Some(session)).await,
            }
        })
    }

    /// The workbench, with its first command already sent.
    fn open_with(&self, runtime: &Runtime, stored: Option<Stored>, command: Command) -> Result<ExitCode> {
        block_on(async {
            let session = stored
                .map_or_else(|| runtime.start(Attendance::Attended), |stored| runtime.attach(&stored, &self.flags))?;
            session.begin(command).await?;
            self.workbench(Some(session)).await
        })
    }

    async fn workbench(&self, session: Option<Session>) -> Result<ExitCode> {
        let config = session.as_ref().map_or(&self.config, |session| &session.runtime.config).clone();
        let ended = tui::run(Launch {
            config,
            flags: self.flags.clone(),
            session,
            greeting: None,
            remote: None,
            opening: self.opening.clone(),
        })
        .await?;
        ended.farewells.iter().for_each(|farewell| tell(farewell));
        Ok(ended.code)
    }
}
