//! The worktrees that kitty manages, which are also the workspaces of tasks.

use std::ffi::OsString;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Subcommand;
use serde_json::{Value, json};

use super::{Invocation, LongModel, table};
use crate::config::Paths;
use crate::git::Layout;
use crate::runtime::Runtime;
use crate::ship::ci::Bounds;
use crate::ship::scan::{Finding, Scan};
use crate::ship::{Branch, Onlooker, Record, workspace};
use crate::step::{Scope, Steps};
use crate::util::text;
use crate::worktree::{self, Start, Worktree};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Make one at HEAD, on the branch kitty/NAME, and print its folder
    #[command(alias = "add")]
    Create { name: Option<String> },
    /// Make one from a pull request or a branch of the remote, and print its folder
    Checkout(Checkout),
    /// List them, with whatever each holds that is nowhere else
    List {
        /// Those of every project
        #[arg(long, short)]
        all: bool,
    },
    /// Show its branch, its changes and its pull request
    Status(Which),
    /// Print its folder
    Path { name: String },
    /// Show all that differs from its base
    Diff {
        #[command(flatten)]
        which: Which,
        /// Only the files, with counts
        #[arg(long)]
        stat: bool,
    },
    /// Run a program there, under the rules and in the sandbox
    Run {
        name: String,
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    /// Commit everything in it
    Commit {
        #[command(flatten)]
        which: Which,
        #[arg(long, short)]
        message: String,
        /// Let through what only looks like a secret
        #[arg(long)]
        allow_secret_match: bool,
        #[command(flatten)]
        model: LongModel,
    },
    /// Open an agent there again
    Resume(Resume),
    /// Bring its changed files into this workspace, as one change that can be undone
    Merge { name: String },
    /// Guard it against removal
    Keep {
        name: String,
        /// Take that guard off
        #[arg(long)]
        off: bool,
    },
    /// Remove it, unless it has work that is not merged or pushed; with no name, all that have none
    #[command(visible_alias = "remove", alias = "delete")]
    Cleanup {
        name: Option<String>,
        /// Even so; its branch stays if that has commits
        #[arg(long, requires = "name")]
        force: bool,
    },
}

#[derive(Debug, clap::Args)]
pub struct Which {
    /// [default: the workspace that you are in]
    pub name: Option<String>,
}

#[derive(Debug, clap::Args)]
pub struct Checkout {
    /// A pull request's number or address, or a branch
    #[arg(value_name = "PULL | BRANCH")]
    from: String,
    /// The worktree's [default: from the branch's]
    #[arg(long)]
    name: Option<String>,
}

#[derive(Debug, clap::Args)]
pub struct Resume {
    #[command(flatten)]
    pub which: Which,
    pub prompt: Vec<String>,
    /// kitty, auto, claude, codex, opencode or copilot [default: the last one there]
    #[arg(long, short, value_name = "NAME")]
    pub agent: Option<String>,
    /// Hand it the ends of the logs of the jobs that failed on this commit
    #[arg(long)]
    pub from_ci: bool,
    /// Hand it what the project's members have said on the pull request
    #[arg(long)]
    pub from_review: bool,
    #[command(flatten)]
    pub bounds: Bounds,
    /// Print the prompt, and start no agent
    #[arg(long)]
    pub no_launch: bool,
}

/// The paths inside the worktree of this name. With none, those that were given.
pub fn paths_in(runtime: &Runtime, name: Option<&str>) -> Result<Paths> {
    let Some(name) = name else { return Ok(runtime.config.paths.clone()) };
    let worktree = runtime.worktree(name)?;
    ensure!(worktree.is_there(), "the folder of the worktree {name} is gone; `kitty ws cleanup {name}` forgets it");
    Ok(Paths::new(runtime.config.paths.home.clone(), worktree.path))
}

pub async fn run(Args { command }: Args, call: &mut Invocation<'_>) -> Result<()> {
    let (command, runtime) = (command.unwrap_or(Command::List { all: false }), call.runtime()?);
    let at_source = |name: &str| {
        let source = runtime.worktree(name)?.source;
        anyhow::Ok(if source == call.paths.workspace || !source.is_dir() {
            call.paths.clone()
        } else {
            Paths::new(call.paths.home.clone(), source)
        })
    };
    call.paths = match &command {
        Command::List { all } => return list(&runtime, *all, call).await,
        Command::Path { name } => {
            let path = paths_in(&runtime, Some(name))?.workspace;
            return call.report(&path.to_string_lossy(), || path.display().to_string());
        }
        Command::Status(which) | Command::Diff { which, .. } | Command::Commit { which, .. } => {
            paths_in(&runtime, which.name.as_deref())?
        }
        Command::Keep { name, .. } | Command::Cleanup { name: Some(name), .. } => at_source(name)?,
        _ => call.paths.clone(),
    };
    call.at_bench(async |steps, onlooker, call| carry_out(command, steps, onlooker, call).await).await
}

async fn carry_out(command: Command, steps: &Steps, onlooker: Onlooker<'_>, call: &mut Invocation<'_>) -> Result<()> {
    let (scope, open) = (&*steps.scope, || Branch::open(steps, onlooker));
    match command {
        Command::Create { name } => {
            let new = worktree::create_ready(steps, name.as_deref(), Start::Branch, &call.cancel).await?;
            // An earlier branch of this name may have left one.
            new.0.branch.iter().try_for_each(|branch| Record::default().save(scope, branch))?;
            made(new, call)
        }
        Command::Checkout(Checkout { from, name }) => {
            made(workspace::checkout(steps, from.trim(), name.as_deref(), onlooker).await?, call)
        }
        Command::Status(_) => status(&open().await?, call).await,
        Command::Diff { stat, .. } => {
            let branch = open().await?;
            let diff = branch
                .diff(&branch.present_tree().await?, &[if stat { "--stat" } else { "--patch" }, "--find-renames"])
                .await?;
            call.report(&json!({ "diff": diff }), || diff.clone())
        }
        Command::Commit { message, allow_secret_match, .. } => {
            let mut branch = open().await?;
            branch.ensure_committable().await?;
            let tree = branch.present_tree().await?;
            ensure!(branch.git.run(&["rev-parse", "HEAD^{tree}"]).await? != tree, "there is nothing to commit");
            let mut scan = Scan::of_commits(
                &scope.paths.workspace,
                scope.secrets.clone(),
                [Some(&branch.head), Some(&tree)],
                &branch.head,
            )
            .await?;
            scan.look_at_message(&message, &scope.secrets);
            let found = Vec::from_iter(scan.findings.iter().map(Finding::describe)).join("\n  ");
            ensure!(
                found.is_empty() || allow_secret_match,
                "nothing was committed, because of secrets:\n  {found}\nTake them out, or add --allow-secret-match if none is real"
            );
            branch.commit(&message).await?;
            call.report(&json!({ "commit": branch.head }), || {
                format!("Committed {:.10} on {}.", branch.head, branch.name)
            })
        }
        Command::Merge { name } => {
            let session = call.live.as_ref().map(|live| live.id.clone());
            let (change, said) = worktree::named(scope, &name)?.merge_now(scope, session, &call.cancel).await?;
            call.report(&json!({ "change": change }), || said)
        }
        Command::Keep { name, off } => {
            let mut worktree = worktree::named(scope, &name)?;
            worktree.keep(scope, !off)?;
            call.report(&data(&worktree), || {
                format!("{} is {}kept.", worktree.name, if off { "no longer " } else { "" })
            })
        }
        Command::Cleanup { name: Some(name), force } => {
            let worktree = worktree::named(scope, &name)?;
            worktree.remove(scope, force).await.map_err(|error| match error.is::<worktree::HoldsWork>() {
                true if worktree.is_kept => {
                    anyhow!("{error}. `kitty worktree keep {name} --off` lifts its guard, or add --force to lose it")
                }
                true => anyhow!("{error}. Merge or push that, or add --force to lose it"),
                false => error,
            })?;
            call.report(&json!({ "removed": worktree.name }), || format!("Removed {}.", worktree.name))
        }
        Command::Cleanup { name: None, .. } => clean_up(scope, call).await,
        Command::Run { .. } | Command::Resume(_) | Command::List { .. } | Command::Path { .. } => {
            bail!("that needs the terminal, so run it from a shell")
        }
    }
}

fn made((worktree, failure): (Worktree, Option<String>), call: &mut Invocation) -> Result<()> {
    call.report(&data(&worktree), || worktree.path.display().to_string())?;
    failure.map_or(Ok(()), |failure| Err(anyhow!(failure)))
}

/// Outside any repository it lists them all, since a project that kitty cloned has no folder that the person is in.
async fn list(runtime: &Runtime, all: bool, call: &mut Invocation<'_>) -> Result<()> {
    let (mut listed, mut rows) = (Vec::new(), Vec::new());
    let sources = if all || Layout::of(&call.paths.workspace).is_none() {
        runtime.projects_with_worktrees()?
    } else {
        vec![call.paths.folder.clone()]
    };
    for source in sources.into_iter().filter(|source| source.is_dir()) {
        let bench =
            Runtime::open(crate::config::Config::load(Paths::new(call.paths.home.clone(), source), &call.flags)?)?
                .bench(None)?;
        let scope = &bench.steps.scope;
        let worktrees = worktree::list(scope)?;
        for (holds, worktree) in worktree::holdings(&worktrees, scope).await.into_iter().zip(worktrees) {
            let record =
                worktree.branch.as_ref().map(|branch| Record::of(scope, branch)).transpose()?.unwrap_or_default();
            let mut entry = data(&worktree);
            (entry["holds"], entry["goal"], entry["url"]) = (json!(holds), json!(record.goal), json!(record.url));
            listed.push(entry);
            let holds = holds.unwrap_or(if worktree.is_there() { "clean" } else { "its folder is gone" }.into());
            rows.push([
                worktree.name,
                worktree.path.display().to_string(),
                Vec::from_iter([holds].into_iter().chain(record.url)).join("; "),
            ]);
        }
        bench.close().await;
    }
    call.report(&listed, || if rows.is_empty() { "kitty has no worktree of this project.".into() } else { table(rows) })
}

async fn status(branch: &Branch<'_>, call: &mut Invocation<'_>) -> Result<()> {
    let count = async |since: &str| {
        anyhow::Ok(
            branch
                .git
                .run(&["rev-list", "--count", "HEAD", "--not", &branch.base.commit, since])
                .await?
                .parse::<u32>()?,
        )
    };
    let (commits, unpushed) = (
        count(&branch.base.commit).await?,
        count(branch.pushed().await?.as_ref().unwrap_or(&branch.base.commit)).await?,
    );
    let (changed, record) = (branch.git.status().await?.changed, &branch.record);
    let agent = record.agent.as_deref().unwrap_or(workspace::OWN_AGENT);
    let data = json!({
        "path": call.paths.workspace.to_string_lossy(), "branch": branch.name, "base": branch.base.branch, "head": branch.head, "goal": record.goal,
        "agent": agent, "commits": commits, "unpushed": unpushed, "uncommitted": changed, "pull": record.pull, "url": record.url,
    });
    let rows = [
        ("Folder", Some(call.paths.workspace.display().to_string())),
        ("Branch", Some(format!("{}, from {}", branch.name, branch.base.branch))),
        ("Goal", record.goal.as_ref().map(|goal| text::headline(goal, 200))),
        ("Agent", Some(agent.into())),
        ("Commits", Some(format!("{commits}, of which {unpushed} not pushed"))),
        ("Uncommitted", Some(if changed.is_empty() { "nothing".into() } else { text::some_of(&changed, 10) })),
        ("Pull request", record.url.clone()),
    ];
    call.report(&data, || table(rows.into_iter().filter_map(|(label, value)| Some([label.into(), value?]))))
}

async fn clean_up(scope: &Scope, call: &mut Invocation<'_>) -> Result<()> {
    let (mut removed, mut lines) = (Vec::new(), Vec::new());
    Layout::of(&scope.paths.workspace).context("this is in no Git repository; name the worktree")?;
    let mut worktrees = worktree::list(scope)?;
    worktrees.retain(|worktree| worktree.path != scope.paths.workspace);
    for (outcome, worktree) in worktree::remove_spare(&worktrees, scope).await.into_iter().zip(worktrees) {
        lines.push(
            outcome.as_ref().map_or_else(|error| format!("{error:#}."), |()| format!("Removed {}.", worktree.name)),
        );
        removed.extend(outcome.ok().map(|()| worktree.name));
    }
    call.report(&json!({ "removed": removed }), || {
        if lines.is_empty() { "There is nothing to clean up.".into() } else { lines.join("\n") }
    })
}

pub fn data(Worktree { name, path, branch, is_kept, created, .. }: &Worktree) -> Value {
    json!({ "name": name, "path": path.to_string_lossy(), "branch": branch, "kept": is_kept, "created": created })
}
