//! The commands that hand the terminal to an agent or a program in a task's workspace.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use tokio_util::sync::CancellationToken;

use super::launcher::Launcher;
use super::{block_on, exec, has_screen, tell};
use crate::commands::worktree::{self, Resume};
use crate::commands::{Input, lkb, ship};
use crate::config::{Config, Flags, Key, OtherAgent, Paths};
use crate::provider::Endpoint;
use crate::runtime::Runtime;
use crate::ship::workspace::{self, OWN_AGENT, Outset};
use crate::ship::{Branch, Onlooker, Record};
use crate::step::Steps;
use crate::util::text;

#[derive(Debug, clap::Args)]
pub struct Start {
    /// A folder, an address, OWNER/NAME or FORGE:OWNER/NAME [default: here]
    project: Option<String>,
    /// The name of its worktree and its branch
    #[arg(long, short, value_name = "NAME", value_parser = lkb::not_blank)]
    task: String,
    /// What is to be done
    #[arg(long, short, value_name = "TEXT", value_parser = lkb::not_blank)]
    goal: String,
    /// kitty, claude, codex, opencode, copilot, or auto for the project's preference
    #[arg(long, short, value_name = "NAME", default_value = OWN_AGENT)]
    agent: String,
    /// The branch to start from [default: the contract's, or the main one]
    #[arg(long, value_name = "BRANCH")]
    base: Option<String>,
    /// Only make the workspace, and print its folder
    #[arg(long)]
    no_launch: bool,
}

pub struct Surroundings {
    pub paths: Paths,
    pub flags: Flags,
    pub json: bool,
}

impl Surroundings {
    pub fn start(self, Start { project, task, goal, agent, base, no_launch }: Start) -> Result<ExitCode> {
        let (config, cancel) = (Config::load(self.paths.clone(), &self.flags)?, CancellationToken::new());
        let folder =
            project.map(|name| block_on(workspace::locate(&config, name.trim(), onlooker(&cancel)))).transpose()?;
        let source = folder.map_or(self.paths.clone(), |folder| Paths::new(self.paths.home.clone(), folder));
        let (worktree, agent, prompt) = self.at_bench(source, async |steps, onlooker| {
            let (outset, scope) = (Outset::find(steps, base.as_deref(), onlooker).await?, &steps.scope);
            let agent = workspace::choose_agent(&scope.config, &agent, &outset.base.contract)?;
            if agent.is_none() && !no_launch {
                Endpoint::resolve(&scope.config)?;
            }
            let (worktree, failure) = outset.begin(steps, &task, &goal, onlooker).await?;
            failure.iter().for_each(|failure| tell(failure));
            let branch = worktree.branch.clone().unwrap_or_default();
            let mut record = Record::of(scope, &branch)?;
            record.agent = agent.as_ref().map(|(name, _)| name.clone());
            record.save(scope, &branch)?;
            tell(&format!("The workspace {} is on {branch}, from {}.", worktree.name, outset.base.branch));
            Ok((worktree, agent, workspace::briefing(&goal, &outset.base.contract)))
        })?;
        if no_launch {
            let shown =
                if self.json { text::json(&worktree::data(&worktree))? } else { worktree.path.display().to_string() };
            return Ok(writeln!(io::stdout(), "{shown}").map(|()| ExitCode::SUCCESS)?);
        }
        let paths = Paths::new(self.paths.home.clone(), worktree.path.clone());
        let outcome = self.launch(paths, agent, Some(prompt), false);
        tell(&format!("To ship it: cd \"$(kitty ws path {})\" && kitty finish", worktree.name));
        outcome
    }

    pub fn resume(
        self,
        Resume { which, prompt, agent, from_ci, from_review, bounds, no_launch }: Resume,
    ) -> Result<ExitCode> {
        let paths = self.paths_in(which.name.as_deref())?;
        let has_session = !self.runtime(paths.clone())?.sessions(false, Some(1))?.is_empty();
        let (agent, parts) = self.at_bench(paths.clone(), async |steps, onlooker| {
            let mut branch = Branch::open(steps, onlooker).await?;
            let wanted = agent.or(branch.record.agent.clone()).unwrap_or(OWN_AGENT.into());
            let (agent, mut parts) =
                (workspace::choose_agent(&steps.scope.config, &wanted, &branch.base.contract)?, Vec::new());
            let is_known = agent.is_none() && has_session;
            if let Some(goal) = branch.record.goal.as_ref().filter(|_| !is_known) {
                parts.push(
                    workspace::briefing(goal, &branch.base.contract)
                        + " Some of it may be done already, so look at the branch first.",
                );
            }
            parts.extend((!prompt.is_empty()).then(|| prompt.join(" ")));
            if from_ci {
                parts.push(branch.brief_from_ci(bounds).await?);
            }
            if from_review {
                parts.push(branch.brief_from_review().await?);
            }
            branch.record.agent = agent.as_ref().map(|(name, _)| name.clone());
            branch.save().map(|()| (agent, parts))
        })?;
        let prompt = (!parts.is_empty()).then(|| parts.join("\n\n"));
        if no_launch {
            return Ok(writeln!(io::stdout(), "{}", text::printable(&prompt.unwrap_or_default()))
                .map(|()| ExitCode::SUCCESS)?);
        }
        self.launch(paths, agent, prompt, has_session)
    }

    pub fn run(self, name: &str, command: Vec<OsString>) -> Result<ExitCode> {
        let runtime = self.runtime(self.paths_in(Some(name))?)?;
        let allowed = Vec::from_iter(runtime.config.list(Key::RunPrograms));
        ensure!(
            allowed.is_empty() || allowed.iter().any(|program| command[0] == *program),
            "{} is not among run_programs, which are {}",
            command[0].display(),
            allowed.join(", ")
        );
        run_in(runtime, command)
    }

    fn launch(
        self,
        paths: Paths,
        agent: Option<(String, OtherAgent)>,
        prompt: Option<String>,
        has_session: bool,
    ) -> Result<ExitCode> {
        let Some((program, OtherAgent { open, once, .. })) = agent else {
            return Launcher::new(paths, self.flags, self.json)?.take_up(prompt, has_session);
        };
        // The program would take a prompt that starts with a dash for an option.
        let prompt = prompt.map(|prompt| {
            [
                if has_screen() { open } else { once },
                vec![if prompt.starts_with('-') { format!(" {prompt}") } else { prompt }],
            ]
            .concat()
        });
        run_in(
            self.runtime(paths)?,
            [program].into_iter().chain(prompt.into_iter().flatten()).map(Into::into).collect(),
        )
    }

    fn paths_in(&self, name: Option<&str>) -> Result<Paths> {
        worktree::paths_in(&self.runtime(self.paths.clone())?, name)
    }

    fn runtime(&self, paths: Paths) -> Result<Runtime> {
        Runtime::open(Config::load(paths, &self.flags)?)
    }

    fn at_bench<T>(&self, paths: Paths, work: impl AsyncFnOnce(&Steps, Onlooker<'_>) -> Result<T>) -> Result<T> {
        let (runtime, cancel) = (self.runtime(paths)?, CancellationToken::new());
        let outcome = block_on(async {
            let bench = runtime.bench(None)?;
            let outcome = work(&bench.steps, onlooker(&cancel)).await;
            bench.close().await;
            outcome
        });
        outcome.map_err(|error| anyhow!(runtime.config.secrets.redact(&format!("{error:#}")).into_owned()))
    }
}

fn onlooker(cancel: &CancellationToken) -> Onlooker<'_> {
    ship::onlooker(if io::stdin().is_terminal() { Input::Terminal } else { Input::Piped }, cancel)
}

fn run_in(runtime: Runtime, command: Vec<OsString>) -> Result<ExitCode> {
    std::env::set_current_dir(&runtime.config.paths.folder)?;
    let _stay = crate::worktree::occupy(&runtime.config.paths.workspace);
    block_on(exec::run(exec::Args { git_hook: false, command }, runtime))
}
