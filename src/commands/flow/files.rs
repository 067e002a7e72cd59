//! `kitty flow`.

use anyhow::{Result, ensure};
use clap::Subcommand;
use serde::Serialize;
use serde_json::json;

use super::Due;
use crate::board::{Act, Judge, NewTask, Task};
use crate::commands::{Invocation, table};
use crate::flow::{Flow, Order};
use crate::provider::Endpoint;
use crate::runtime::Runtime;
use crate::util::{fs, text};

/// Words that a shell knows by itself.
const SHELL_WORDS: [&str; 16] = [
    "!", ".", ":", "[", "[[", "case", "cd", "command", "exit", "export", "for", "if", "set", "source", "until", "while",
];

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// List the built-in ones, yours and the project's
    List,
    /// Print one's file
    Show { name: String },
    /// Look for mistakes in one, by its name or its file, or in all
    Check { name: Option<String> },
    /// Put one's steps on the board, and run them
    Run {
        /// A name or a file
        flow: String,
        #[arg(value_name = "GOAL")]
        task: Vec<String>,
        /// For its documents and its worktree [default: from the goal]
        #[arg(long)]
        name: Option<String>,
        /// Show its steps, models and commands, and what is missing; call no model
        #[arg(long, short = 'n')]
        dry_run: bool,
    },
}

#[derive(Default, Serialize)]
pub struct Missing {
    /// Why a step's agent cannot be had.
    pub agents: Vec<String>,
    programs: Vec<String>,
}

#[derive(Serialize)]
struct Row {
    id: String,
    after: Vec<String>,
    role: Option<String>,
    model: Option<String>,
    does: Vec<String>,
}

pub async fn run(Args { command }: Args, call: &mut Invocation<'_>) -> Result<Option<Due>> {
    match command.unwrap_or(Command::List) {
        Command::List => list(Flow::names(&call.paths), false, call),
        Command::Check { name } => {
            list(name.map_or_else(|| Flow::names(&call.paths), |name| [name].into()), true, call)
        }
        Command::Show { name } => {
            let flow = Flow::load(&call.paths, &name)?;
            call.report(&flow.body, || flow.text.clone())
        }
        Command::Run { flow, task, name, dry_run } => {
            let (flow, order) =
                (Flow::load(&call.paths, &flow)?, Order { goal: task.join(" "), name, ..Order::default() });
            if !dry_run {
                return super::launch(&flow, &order, call).await;
            }
            rehearse(&flow, &order, call)
        }
    }
    .map(|()| None)
}

fn list(names: impl IntoIterator<Item = String>, is_check: bool, call: &mut Invocation) -> Result<()> {
    let (mut data, mut rows, mut mistakes) = (Vec::new(), Vec::new(), Vec::new());
    for name in names {
        match Flow::load(&call.paths, &name) {
            Ok(Flow { name, source, body, .. }) => {
                let (file, steps) =
                    (source.is_absolute().then(|| call.paths.show(&source)), text::count(body.steps.len(), "step"));
                data.push(
                    json!({ "name": name, "description": body.description, "steps": body.steps.len(), "file": file }),
                );
                rows.push([
                    name,
                    file.unwrap_or("built in".into()),
                    if is_check { format!("{steps}, with no mistake") } else { text::headline(&body.description, 120) },
                ]);
            }
            Err(error) => {
                data.push(json!({ "name": name, "error": format!("{error:#}") }));
                rows.extend((!is_check).then(|| [name, "broken".into(), format!("{error:#}")]));
                mistakes.push(format!("{error:#}"));
            }
        }
    }
    if call.json || !rows.is_empty() {
        call.report(&data, || table(rows))?;
    }
    ensure!(!is_check || mistakes.is_empty(), "{}", mistakes.join("\n"));
    Ok(())
}

pub fn rehearse(flow: &Flow, order: &Order, call: &mut Invocation) -> Result<()> {
    let (rows, missing) = survey(flow, order, &call.runtime()?)?;
    call.report(&json!({ "flow": flow.name, "steps": rows, "missing": missing }), || {
        let line = |Row { id, after, role, model, does }: &Row| {
            let who = role.iter().chain(model).cloned().collect::<Vec<_>>().join(" on ");
            [
                id.clone(),
                after.join(", "),
                if who.is_empty() { "-".into() } else { who },
                text::escaped(&does.join("; ")),
            ]
        };
        let heading = ["STEP", "AFTER", "AGENT", "CHECKS AND COMMANDS"].map(String::from);
        let place = if flow.body.worktree { "It runs in a new worktree.\n" } else { "" };
        let fence = flow
            .body
            .writable
            .as_ref()
            .map(|fence| format!("Of the files, {}.\n", fence.get_ref().explain()))
            .unwrap_or_default();
        let programs = missing.programs.iter().map(|program| format!("the program {program}"));
        let lacks =
            String::from_iter(missing.agents.iter().cloned().chain(programs).map(|lack| format!("Missing: {lack}\n")));
        let lacks = if lacks.is_empty() { "Nothing is missing." } else { &lacks };
        format!(
            "{}: {}\n\n{}\n{place}{fence}{lacks}",
            flow.name,
            flow.body.description,
            table([heading].into_iter().chain(rows.iter().map(line)))
        )
    })
}

pub fn missing(flow: &Flow, order: &Order, runtime: &Runtime) -> Result<Missing> {
    survey(flow, order, runtime).map(|(_, missing)| missing)
}

fn survey(flow: &Flow, order: &Order, runtime: &Runtime) -> Result<(Vec<Row>, Missing)> {
    let (config, mut rows, mut missing) = (&runtime.config, Vec::new(), Missing::default());
    let roles = flow.roles(&config.paths);
    for NewTask { name, after, task } in runtime.preview(flow, order)? {
        let (step, is_review) = (task.step.clone().unwrap_or_default(), task.judge() == Judge::Reviewer);
        let role = task.role.clone().or(is_review.then(|| "reviewer".into()));
        let endpoint = role
            .iter()
            .map(|role| Endpoint::resolve(&roles.named(role)?.settings(config, step.model.as_deref())?))
            .next()
            .transpose();
        let endpoint = endpoint.unwrap_or_else(|error| {
            missing.agents.extend(Some(format!("{error:#}")).filter(|lack| !missing.agents.contains(lack)));
            None
        });
        let model = endpoint.map(|endpoint| match endpoint.program() {
            Some(program) => format!("{program}, outside kitty's policy"),
            None => endpoint.model.to_string(),
        });
        let run = if let Act::Run(command) = &step.act { Some(command.as_str()) } else { None };
        let commands = [step.input.as_deref(), run, task.command().filter(|_| task.judge() == Judge::Shell)];
        let programs =
            commands.iter().flatten().filter_map(|command| command.split_whitespace().find(|word| !word.contains('=')));
        let is_absent = |word: &&str| {
            !word.contains(['/', '$', '(', '{', '"', '\'']) && !SHELL_WORDS.contains(word) && !fs::is_on_path(word)
        };
        missing.programs.extend(programs.filter(is_absent).map(String::from));
        rows.push(Row { id: name.unwrap_or_default(), after, role, model, does: deeds(&task) });
    }
    missing.programs.sort();
    missing.programs.dedup();
    Ok((rows, missing))
}

fn deeds(task: &Task) -> Vec<String> {
    let step = task.step.clone().unwrap_or_default();
    let act = match step.act {
        Act::Work | Act::Check => step.is_on_demand.then(|| "only after a failure".into()),
        Act::Run(command) => Some(format!("run `{command}`")),
        Act::Gate => Some("the gate".into()),
        Act::Commit => Some("the gate, then a commit".into()),
        Act::Cards(folder) => Some(format!("cards from {folder}")),
    };
    let check = task.command().map(|command| match task.judge() {
        Judge::Shell => format!("check `{command}`"),
        Judge::Person => "your approval".into(),
        Judge::Reviewer => "a verdict".into(),
    });
    let back =
        step.back.map(|back| format!("on failure back to {}, up to {}", back.to, text::count(back.times_left, "time")));
    [step.input.map(|command| format!("input `{command}`")), act, check, back].into_iter().flatten().collect()
}
