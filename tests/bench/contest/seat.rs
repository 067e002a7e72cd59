//! One agent at a desk of its own.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::agent::{cache_folder, peers_folder};
use super::{Agent, DONE, Script, Tty};
use crate::support::{Desk, sources};

const PROMPT: &str = "do the task";

#[derive(Clone)]
pub struct Seat {
    pub agent: Agent,
    pub desk: Arc<Desk>,
    /// In tokens.
    pub window: usize,
    /// For one task.
    pub limit: Duration,
}

pub struct Outcome {
    pub status: ExitStatus,
    pub launched: Instant,
    pub took: Duration,
    pub out: String,
    pub err: String,
}

impl Seat {
    /// In a Git repository with so many source files. The wire is kitty's: each peer has its own.
    pub fn new(agent: Agent, files: usize, wire: Option<&str>) -> Self {
        // Not in a temporary folder, which sandboxes treat apart, nor in this project, whose files an agent could take up.
        let cache = cache_folder();
        std::fs::create_dir_all(&cache).expect("this needs a home folder");
        let mut desk = Desk::under(&cache.to_string_lossy())
            .with("SHELL", "/bin/bash")
            .with("LANG", "C.UTF-8")
            .with("COLORTERM", "truecolor");
        desk.set("PATH", format!("{}/node/bin:{}", peers_folder().display(), desk.env["PATH"]));
        if let Some(wire) = wire {
            desk.set("KITTY_PROVIDER", wire);
        }
        sources(files).for_each(|(name, text)| desk.write(&name, text));
        // Git would otherwise pack a large repository in the background, during the measurement.
        desk.sh("git config --global gc.auto 0; git config --global maintenance.auto false");
        desk.sh("git add -A; git commit -q --allow-empty -m files");
        Self { agent, desk: desk.into(), window: 2_000_000, limit: Duration::from_secs(400) }
    }

    /// Every program is named by its whole path, which lets it be spawned without the cost of a fork.
    fn command(&self, script: &Script, launcher: &[&str], arguments: Vec<&str>) -> Result<Command> {
        let program = self.agent.program().context("it is not installed")?;
        let words = [launcher, &[program.to_str().context("its path is not UTF-8")?], &arguments].concat();
        let mut command = self.desk.program(words[0]);
        command.args(&words[1..]).envs(self.agent.point_at(&script.model, &self.desk, self.window));
        Ok(command)
    }

    /// Files, because a process that is left behind would hold a pipe open.
    fn outputs(&self) -> [PathBuf; 2] {
        ["out", "err"].map(|name| self.desk.home.with_file_name(name))
    }

    pub fn launch(&self, script: &Script, resumes: bool) -> Result<(Child, Instant)> {
        let mut command = self.command(script, &[], self.agent.arguments(Some(PROMPT), resumes))?;
        let [out, err] = self.outputs().map(File::create);
        command.stdout(out?).stderr(err?);
        let launched = Instant::now();
        Ok((command.spawn()?, launched))
    }

    /// Lets a task end as it will, within the limit.
    pub fn attempt(&self, script: &Script, resumes: bool) -> Result<Outcome> {
        let (mut child, launched) = self.launch(script, resumes)?;
        let ((running, ended), pid, limit) = (std::sync::mpsc::channel::<()>(), Pid::from_child(&child), self.limit);
        std::thread::spawn(move || {
            if ended.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
                kill_process(pid, Signal::KILL).ok();
            }
        });
        let (status, took) = (child.wait()?, launched.elapsed());
        drop(running);
        ensure!(took < limit, "it was still running after {limit:?}");
        let [out, err] =
            self.outputs().map(|path| String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned());
        Ok(Outcome { status, launched, took, out, err })
    }

    /// A task that must reach the end of its script.
    pub fn complete(&self, script: &Script, resumes: bool) -> Result<Outcome> {
        let outcome = self.attempt(script, resumes)?;
        let faults = script.model.faults();
        ensure!(faults.is_empty(), "it sent a broken history: {}", faults[0]);
        let said = if outcome.err.trim().is_empty() { outcome.out.trim() } else { outcome.err.trim() };
        let last_words = said[said.floor_char_boundary(said.len().saturating_sub(200))..].escape_debug();
        ensure!(
            outcome.status.success() && outcome.out.contains(DONE),
            "no answer, and {}: {last_words}",
            outcome.status
        );
        ensure!(script.steps_left() == 0, "it stopped {} steps early", script.steps_left());
        Ok(outcome)
    }

    pub fn open_screen(&self, script: &Script) -> Result<Tty> {
        Tty::open(self.command(script, &["/usr/bin/setsid", "--ctty"], self.agent.arguments(None, false))?)
    }
}
