//! `kitty spec`: the flow of that name, and its documents.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use serde_json::json;

use super::Due;
use crate::board::{Act, Actor, Card, Course, Judge, Move, Plan, Ruling, State, View, words};
use crate::commands::history::{self, History, checkpoint};
use crate::commands::{Invocation, table};
use crate::flow::{self, Flow, Order};
use crate::runtime::Runtime;
use crate::util::{fs, text};

pub const FLOW: &str = "spec";
const FOLDER: &str = "docs/specs";
const MOST_MATCHES: usize = 200;

#[derive(Debug, clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    new: New,
}

#[derive(Debug, clap::Args)]
struct New {
    /// What is to be built
    #[arg(value_name = "GOAL")]
    task: Vec<String>,
    /// For its folder and its worktree [default: from the goal]
    #[arg(long)]
    name: Option<String>,
}

#[derive(Debug, clap::Args)]
struct Which {
    /// Any unique start of its name [default: the only one]
    name: Option<String>,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Begin one, in a worktree of its own
    #[command(alias = "create")]
    New(New),
    /// List them, with their stages
    List {
        /// The archived ones too
        #[arg(long, short)]
        all: bool,
    },
    /// Show its documents' folder and its cards
    #[command(alias = "status")]
    Show(Which),
    /// Go on with it: in the workbench, or with no terminal until it needs you
    #[command(visible_alias = "run", alias = "resume")]
    Open(Which),
    /// Approve the document that waits, as it is now
    Approve(Which),
    /// Send that document back
    Reject {
        name: String,
        #[arg(required = true, value_name = "WHY")]
        task: Vec<String>,
    },
    /// Find lines in every spec's documents
    Search {
        #[arg(required = true, value_name = "TEXT")]
        task: Vec<String>,
    },
    /// Save, list or restore its files; approvals come back with the text that they were for
    Checkpoint {
        spec: String,
        #[command(flatten)]
        args: checkpoint::Args,
    },
    /// Take it off the board; its worktree stays
    Archive(Which),
}

pub struct Spec {
    plan: Plan,
    course: Course,
}

pub async fn run(Args { command, new }: Args, call: &mut Invocation<'_>) -> Result<Option<Due>> {
    if let [word] = &new.task[..]
        && let Some(meant) =
            text::nearest(word, ["list", "show", "open", "run", "approve", "archive", "search", "status"])
    {
        bail!("did you mean `kitty spec {meant}`? `kitty spec new {word}` begins a spec of that name");
    }
    let (runtime, usual) =
        (call.runtime()?, if new.task.is_empty() { Command::List { all: false } } else { Command::New(new) });
    let find = |name: Option<String>| Spec::find(&runtime, name.as_deref());
    match command.unwrap_or(usual) {
        Command::New(New { task, name }) => {
            ensure!(!task.join("").trim().is_empty(), "say what is to be built, as in `kitty spec new \"Export to CSV\"`");
            return super::launch(&Flow::load(&call.paths, FLOW)?, &Order { goal: task.join(" "), name, ..Order::default() }, call).await;
        }
        Command::Open(Which { name }) => return super::due(&runtime, find(name)?.plan.heading.id).map(Some),
        Command::List { all } => list(&runtime, all, call),
        Command::Show(Which { name }) => {
            let spec = find(name)?;
            let (view, folder) = (spec.view(&runtime, call)?, spec.folder());
            let data = json!({ "name": spec.course.name, "stage": stage(&view), "folder": folder.to_string_lossy(), "board": crate::board::export(Some(&spec.plan), &view)? });
            call.report(&data, || format!("{}\n{}\n{}", folder.display(), words::tally(&view), words::lines(view.cards.iter(), usize::MAX)))
        }
        Command::Approve(Which { name }) => find(name)?.answer(None, &runtime, call),
        Command::Reject { name, task } => find(Some(name))?.answer(Some(task.join(" ")), &runtime, call),
        Command::Search { task } => search(&runtime, &task.join(" ").to_lowercase(), call),
        Command::Checkpoint { spec, args } => {
            call.paths = runtime.at_home_of(&find(Some(spec))?.plan, &call.flags)?.config.paths;
            history::run(History::Checkpoint(args), call).await
        }
        Command::Archive(Which { name }) => {
            let Spec { plan, course } = find(name)?;
            plan.board().move_plan(&Actor::user(), &plan, Move::Archive, None)?;
            let name = course.name;
            call.report(&json!({ "archived": name }), || format!("Archived {name}. Once its work is shipped, `kitty ws cleanup {name}` removes its worktree."))
        }
    }
    .map(|()| None)
}

impl Spec {
    /// Oldest first.
    fn all(runtime: &Runtime) -> Result<Vec<Self>> {
        let board = runtime.board(None)?;
        let own = board.courses()?.into_iter().filter(|(_, course)| course.flow == FLOW);
        own.map(|(plan, course)| Ok(Self { plan: board.plan(plan)?, course })).collect()
    }

    pub fn find(runtime: &Runtime, name: Option<&str>) -> Result<Self> {
        let (mut all, start) = (Self::all(runtime)?, text::slug(name.unwrap_or_default()).to_lowercase());
        let is_meant = |spec: &Self| {
            if name.is_some() {
                spec.course.name == start
            } else {
                spec.course.folder == runtime.config.paths.workspace
            }
        };
        if let Some(place) = all.iter().rposition(is_meant) {
            return Ok(all.swap_remove(place));
        }
        all.retain(|spec| spec.course.name.starts_with(&start) && !spec.plan.heading.state.has_ended());
        let names = Vec::from_iter(all.iter().map(|spec| spec.course.name.clone()));
        ensure!(names.len() <= 1, "name one of these specs: {}", text::some_of(&names, 20));
        all.pop().context("there is no such spec; `kitty spec list --all` shows them")
    }

    pub fn notes(&self) -> Result<PathBuf> {
        let file = crate::policy::resolve_loosely(&self.folder().join("notes.md"));
        ensure!(file.starts_with(&self.course.folder) && self.folder().is_dir(), "{} is gone", self.folder().display());
        Ok(file)
    }

    fn folder(&self) -> PathBuf {
        self.course.folder.join(FOLDER).join(&self.course.name)
    }

    fn view(&self, runtime: &Runtime, call: &Invocation) -> Result<View> {
        Ok(runtime.at_home_of(&self.plan, &call.flags)?.sight(Some(self.plan.clone()))?.view)
    }

    /// Approvals that have lapsed together are given again together.
    fn answer(&self, objection: Option<String>, runtime: &Runtime, call: &mut Invocation) -> Result<()> {
        let (home, view, name) =
            (runtime.at_home_of(&self.plan, &call.flags)?, self.view(runtime, call)?, &self.course.name);
        let mut waiting = Vec::from_iter(flow::awaiting_approval(&view).map(|card| &card.task));
        ensure!(!waiting.is_empty(), "nothing of {name} waits for approval; `kitty spec open {name}` goes on with it");
        waiting.truncate(if objection.is_some() {
            1
        } else {
            waiting.iter().take_while(|task| task.is_finished()).count().max(1)
        });
        let mut changed = Vec::new();
        for task in &waiting {
            changed.extend(home.sight(Some(self.plan.clone()))?.explain(&task.id.to_string())?.1.changed);
            home.rule(
                &self.plan,
                &task.id.to_string(),
                &Actor::user(),
                objection.clone().map_or(Ruling::Approved, Ruling::Rejected),
            )?;
        }
        let stages = Vec::from_iter(waiting.iter().map(|task| stage_of(task.label.as_deref()).to_owned()));
        changed.sort();
        changed.dedup();
        let changed = String::from_iter(changed.iter().map(|path| format!("\n  with the changes to {path}")));
        call.report(&json!({ "name": name, "approved": objection.is_none(), "documents": stages }), || {
            format!(
                "{} the {}.{changed}\n`kitty spec open {name}` goes on.",
                if objection.is_some() { "Sent back" } else { "Approved" },
                stages.join(", ")
            )
        })
    }
}

fn stage_of(label: Option<&str>) -> &str {
    match label.and_then(|label| label.split('/').next()) {
        Some(document @ ("requirements" | "design" | "tasks")) => document,
        Some("cards" | "agreement") => "tasks",
        Some("mend" | "gate" | "validate") => "validate",
        _ => "implement",
    }
}

fn stage(view: &View) -> &str {
    let is_wanting = |Card { task, status, .. }: &&Card| {
        let is_requirement = *task.act() == Act::Check && task.check.is_none();
        !is_requirement && (!task.is_settled() || task.judge() != Judge::Shell && !status.is_good())
    };
    view.cards.iter().find(is_wanting).map_or("done", |card| stage_of(card.task.label.as_deref()))
}

fn list(runtime: &Runtime, all: bool, call: &mut Invocation) -> Result<()> {
    let (mut data, mut rows) = (Vec::new(), Vec::new());
    for spec in Spec::all(runtime)?.into_iter().rev().filter(|spec| all || spec.plan.heading.state != State::Archived) {
        let (view, state) = (spec.view(runtime, call).or_else(|_| spec.plan.view(None))?, spec.plan.heading.state);
        let is_waiting =
            state == State::Active && spec.course.folder.is_dir() && flow::awaiting_approval(&view).next().is_some();
        let (stage, Course { name, goal, .. }) =
            (if state == State::Active { stage(&view) } else { state.name() }, &spec.course);
        data.push(json!({ "name": name, "goal": goal, "stage": stage, "waiting": is_waiting, "plan": spec.plan.heading.id, "folder": spec.folder().to_string_lossy() }));
        rows.push([
            name.clone(),
            format!("{stage}{}", if is_waiting { ", waits for you" } else { "" }),
            text::headline(goal, 80),
        ]);
    }
    call.report(&data, || {
        if rows.is_empty() { "There is none. `kitty spec new \"GOAL\"` begins one.".into() } else { table(rows) }
    })
}

/// Those that have been merged are in this workspace.
fn search(runtime: &Runtime, words: &str, call: &mut Invocation) -> Result<()> {
    let mut folders = Vec::from_iter(Spec::all(runtime)?.iter().map(Spec::folder).filter(|folder| folder.is_dir()));
    let here = fs::sorted_entries(&call.paths.workspace.join(FOLDER));
    folders.extend(Vec::from_iter(
        here.into_iter().filter(|here| folders.iter().all(|known| known.file_name() != here.file_name())),
    ));
    let mut found = Vec::new();
    for file in folders.iter().flat_map(|folder| fs::sorted_entries(folder)).filter(|file| !file.is_symlink()) {
        let text = fs::read_text(&file).ok().flatten().unwrap_or_default();
        let lines = text.lines().zip(1..).filter(|(line, _)| line.to_lowercase().contains(words));
        found.extend(lines.map(|(line, number)| (file.display().to_string(), number, text::headline(line, 200))));
    }
    found.truncate(MOST_MATCHES);
    let data =
        Vec::from_iter(found.iter().map(|(file, line, text)| json!({ "file": file, "line": line, "text": text })));
    call.report(&data, || match found.is_empty() {
        true => "Nothing was found.".into(),
        false => found.iter().map(|(file, line, text)| format!("{file}:{line}: {text}\n")).collect(),
    })
}
