//! The worktrees that kitty manages.

use anyhow::{Result, anyhow};
use clap::Subcommand;
use serde_json::{Value, json};

use super::{Invocation, table};
use crate::step::Steps;
use crate::worktree::{self, Worktree};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Make one at HEAD, on the branch kitty/NAME, and print its folder
    #[command(alias = "add")]
    Create { name: Option<String> },
    /// List them, with whatever each holds that is nowhere else
    List,
    /// Bring its changed files into this workspace, as one change that can be undone
    Merge { name: String },
    /// Guard it against removal
    Keep {
        name: String,
        /// Take that guard off
        #[arg(long)]
        off: bool,
    },
    /// Remove it, unless it has work that is not merged or pushed
    #[command(alias = "delete")]
    Remove {
        name: String,
        /// Even so; its branch stays if that has commits
        #[arg(long)]
        force: bool,
    },
}

pub async fn run(Args { command }: Args, call: &mut Invocation<'_>) -> Result<()> {
    let bench = call.runtime()?.bench(call.live.as_ref().map(|live| &live.id))?;
    let outcome = carry_out(command.unwrap_or(Command::List), &bench.steps, call).await;
    bench.close().await;
    outcome
}

async fn carry_out(command: Command, steps: &Steps, call: &mut Invocation<'_>) -> Result<()> {
    let scope = &*steps.scope;
    match command {
        Command::Create { name } => {
            let (worktree, failure) = worktree::create_ready(steps, name.as_deref(), &call.cancel).await?;
            call.report(&data(&worktree, None), || worktree.path.display().to_string())?;
            failure.map_or(Ok(()), |failure| Err(anyhow!(failure)))
        }
        Command::List => {
            let (mut listed, mut rows) = (Vec::new(), Vec::new());
            for worktree in worktree::list(scope)? {
                let holds = worktree.why_keep(scope).await.unwrap_or_else(|error| Some(format!("{error:#}")));
                listed.push(data(&worktree, holds.as_deref()));
                let holds = holds.unwrap_or(if worktree.is_there() { "clean" } else { "its folder is gone" }.into());
                rows.push([worktree.name, worktree.path.display().to_string(), holds]);
            }
            call.report(&listed, || {
                if rows.is_empty() { "kitty has no worktree of this project.".into() } else { table(rows) }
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
            call.report(&data(&worktree, None), || {
                format!("{} is {}kept.", worktree.name, if off { "no longer " } else { "" })
            })
        }
        Command::Remove { name, force } => {
            let worktree = worktree::named(scope, &name)?;
            worktree.remove(scope, force).await.map_err(|error| match error.is::<worktree::HoldsWork>() {
                true => anyhow!("{error}. Merge or push that, or add --force to lose it"),
                false => error,
            })?;
            call.report(&json!({ "removed": worktree.name }), || format!("Removed {}.", worktree.name))
        }
    }
}

fn data(Worktree { name, path, branch, is_kept, created, .. }: &Worktree, holds: Option<&str>) -> Value {
    json!({ "name": name, "path": path.to_string_lossy(), "branch": branch, "kept": is_kept, "created": created, "holds": holds })
}
