//! The task board's commands.

mod graph;
mod plans;
mod prove;
mod show;
mod tasks;

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Subcommand;
use serde_json::json;

use super::{Input, Invocation, NeedsChoice};
use crate::board::{Actor, Board, Denial, Ruling, words};
use crate::config::{self, Key, Name, Scope, Source};
use crate::protocol;
use crate::runtime::{Runtime, Sight};
use crate::util::text;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    pub command: Option<Command>,
    /// Act under this name [default: your login]
    #[arg(long = "as", global = true, value_name = "NAME")]
    actor: Option<String>,
    /// A plan's name or number [default: the current one]
    #[arg(long, global = true, value_name = "NAME")]
    pub plan: Option<String>,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Show the current plan's tasks
    #[command(alias = "list")]
    Board {
        /// Only what is not yet done or verified
        #[arg(long)]
        compact: bool,
    },
    /// Count the tasks, and say what to do next
    Status,
    /// Say why a task is blocked, failed or stale, with its evidence
    #[command(alias = "show")]
    Explain { id: String },
    /// Show the changes that were made for a task
    Diff { id: String },
    /// List what has happened to the plan or to one task, newest first
    Audit {
        id: Option<String>,
        /// Only the latest N
        #[arg(long, short = 'n', value_name = "N")]
        limit: Option<u32>,
    },
    #[command(flatten)]
    Task(tasks::Command),
    /// Finish a task, once its check and its prerequisites' checks pass
    Complete {
        #[command(flatten)]
        target: tasks::Target,
    },
    /// Give your approval, for the files as they are now
    Approve { id: String },
    /// Refuse it, and send the work back
    Reject {
        id: String,
        #[arg(required = true, value_name = "WHY")]
        task: Vec<String>,
    },
    /// Run checks again, in dependency order
    Revalidate {
        #[arg(required_unless_present = "all")]
        id: Option<String>,
        /// Every task that is finished or failed
        #[arg(long, conflicts_with = "id")]
        all: bool,
    },
    /// Have agents work through the plan, until it is done or nothing can move
    Run {
        /// How many at once [default: 3]
        #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1000))]
        workers: Option<u16>,
    },
    /// Print the dependencies as Mermaid or DOT
    Graph(graph::Args),
    /// Print or save the plan as JSON
    Export { file: Option<PathBuf> },
    /// Add the tasks of a JSON file to the plan
    Import {
        /// As export writes it; - is standard input
        file: Option<PathBuf>,
    },
    /// List, start, choose or end plans
    Plan {
        #[command(subcommand)]
        command: Option<plans::Command>,
    },
    /// Give agents the board
    #[command(alias = "enable")]
    On,
    /// Take the board away from agents; its tasks stay
    #[command(alias = "disable")]
    Off,
}

/// For a check that must be there.
pub fn not_blank(command: &str) -> Result<String, &'static str> {
    if command.trim().is_empty() { Err("an empty command proves nothing") } else { Ok(command.into()) }
}

/// What each of these commands has to work with.
struct Lkb {
    runtime: Runtime,
    board: Board,
    actor: Actor,
    /// Whether `--as` was given.
    is_named: bool,
}

pub async fn run(Args { command, actor, plan }: Args, call: &mut Invocation<'_>) -> Result<()> {
    let runtime = call.runtime()?;
    let name = actor.map(|name| text::headline(&name, 60)).filter(|name| !name.is_empty());
    let (is_named, user) =
        (name.is_some(), call.live.as_ref().map_or_else(Actor::user, |live| Actor::user_of(&live.id)));
    let board = runtime.board(call.live.as_ref().map(|live| &live.id))?;
    let chosen = plan.map(|name| board.plan_named(Some(&name))).transpose()?;
    // A flow's cards are about the files where it runs.
    let home = chosen.as_ref().filter(|_| !matches!(command, Some(Command::Plan { .. })));
    let (runtime, chosen) = (
        home.map_or(Ok(runtime.clone()), |plan| runtime.at_home_of(plan, &call.flags))?,
        chosen.as_ref().map(|plan| plan.heading.id),
    );
    let lkb = Lkb {
        runtime,
        board: board.on_plan(chosen),
        actor: Actor { name: name.unwrap_or(user.name), ..user },
        is_named,
    };
    let outcome = match command {
        None => lkb.show_switch(call),
        Some(Command::Board { compact }) => lkb.show_board(compact, call),
        Some(Command::Status) => lkb.show_status(call),
        Some(Command::Explain { id }) => lkb.explain(&id, call),
        Some(Command::Diff { id }) => lkb.show_diff(&id, call),
        Some(Command::Audit { id, limit }) => lkb.audit(id.as_deref(), limit, call),
        Some(Command::Task(command)) => lkb.change_task(command, call),
        Some(Command::Complete { target }) => return lkb.prove(prove::Aim::Complete(target), call).await,
        Some(Command::Revalidate { id, .. }) => return lkb.prove(prove::Aim::Revalidate(id), call).await,
        Some(Command::Approve { id }) => lkb.rule(&id, Ruling::Approved, call),
        Some(Command::Reject { id, task }) => lkb.rule(&id, Ruling::Rejected(task.join(" ")), call),
        Some(Command::Run { workers }) => {
            let live = call.live.as_ref().context("a run needs a session")?;
            live.send(protocol::Command::RunPlan {
                plan: Some(lkb.board.current_with_tasks()?.heading.id),
                workers: workers.map(Into::into),
            })
            .await
        }
        Some(Command::Graph(args)) => call.say(&args.draw(&lkb.sight()?.view)),
        Some(Command::Export { file }) => lkb.export(file, call),
        Some(Command::Import { file }) => lkb.import(file, call),
        Some(Command::Plan { command }) => lkb.change_plan(command.unwrap_or(plans::Command::Current), call),
        Some(Command::On) => lkb.switch(true, call).await,
        Some(Command::Off) => lkb.switch(false, call).await,
    };
    if let Some(denial) = outcome.as_ref().err().and_then(|error| error.downcast_ref::<Denial>()).filter(|_| call.json)
    {
        call.report(&json!({ "denial": denial }), String::new)?;
    }
    outcome
}

impl Lkb {
    fn sight(&self) -> Result<Sight> {
        self.runtime.sight(self.board.current()?)
    }

    fn rule(&self, name: &str, ruling: Ruling, call: &mut Invocation) -> Result<()> {
        let (plan, is_approved) = (self.board.current_with_tasks()?, matches!(ruling, Ruling::Approved));
        let task = self.runtime.at_home_of(&plan, &call.flags)?.rule(&plan, name, &self.actor, ruling)?;
        call.report(&json!({ "id": task.id, "approved": is_approved }), || {
            format!("{} {}: {}", if is_approved { "Approved" } else { "Rejected" }, task.id, task.subject)
        })
    }

    fn show_switch(&self, call: &mut Invocation) -> Result<()> {
        let is_on = call.live.as_ref().map_or(self.runtime.config.is_on(Key::Lkb), |live| live.has_board());
        let ((state, other), sight) = (if is_on { ("on", "off") } else { ("off", "on") }, self.sight()?);
        let question = format!("LKB is {state}. {}.", words::tally(&sight.view));
        if call.input == Input::None {
            let choices = vec![
                ("Show the board".into(), vec!["board".into()]),
                (format!("Switch it {other}"), vec![other.into()]),
            ];
            bail!(NeedsChoice { question, choices });
        }
        call.report(&json!({ "enabled": is_on, "plan": sight.view.plan }), || {
            format!("{question}\n`kitty lkb {other}` switches it {other} for agents, and `kitty lkb --help` lists the commands.")
        })
    }

    async fn switch(&self, is_on: bool, call: &mut Invocation<'_>) -> Result<()> {
        let state = if is_on { "on" } else { "off" };
        config::save(&call.paths, Scope::Home, &Name::Own(Key::Lkb), state)?;
        if let Some(live) = &call.live {
            live.send(protocol::Command::UseBoard { is_on }).await?;
        }
        let config = call.config()?;
        let overriding: Option<&Source> =
            config.get(Key::Lkb).filter(|setting| setting.value != state).map(|setting| &setting.source);
        call.report(&json!({ "enabled": config.is_on(Key::Lkb) }), || match overriding {
            Some(source) => {
                format!("Saved LKB as {state}, but {source} says otherwise, and outranks that for new sessions.")
            }
            None => format!("LKB is {state}."),
        })
    }
}
