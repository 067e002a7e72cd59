//! The board with 10,000 tasks and 30,000 dependencies: `cargo bench --bench board`.
//!
//! Each task depends on random earlier ones. The first half are verified, by 100 distinct commands.

#![allow(clippy::unwrap_used)]

#[allow(dead_code, unused_imports)]
#[path = "../suite/support/mod.rs"]
mod support;
#[allow(dead_code)]
mod timing;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use kitty::board::{Actor, Author, Fields, Patch, Update};
use kitty::config::{Config, Paths};
use kitty::protocol::TaskId;
use kitty::runtime::Runtime;
use serde_json::{Value, json};
use support::key::*;
use support::*;
use timing::{frames, heading, open, report};

const TASKS: u32 = 10_000;
const EDGES: usize = 30_000;

fn id(number: u32) -> String {
    TaskId(TaskId::ALL.start() + number * 601).to_string()
}

fn time<T>(work: impl FnOnce() -> T) -> Duration {
    let start = Instant::now();
    let value = work();
    let took = start.elapsed();
    drop(value);
    took
}

fn fill(desk: &Desk) {
    let (mut dice, mut edges) = (fastrand::Rng::with_seed(1), BTreeSet::new());
    while edges.len() < EDGES {
        let dependent = dice.u32(1..TASKS);
        edges.insert((dependent, dice.u32(..dependent)));
    }
    let task = |number| {
        let after = Vec::from_iter(edges.range((number, 0)..(number + 1, 0)).map(|(_, before)| id(*before)));
        json!({
            "id": id(number), "subject": format!("Move module {number} to the new interface"), "after": after,
            "check": format!("true {}", number % 100), "status": if number < TASKS / 2 { "done" } else { "ready" },
        })
    };
    desk.write("../tasks.json", Value::from_iter((0..TASKS).map(task)).to_string());
    heading("ms for a whole command");
    for line in ["import ../tasks.json", "revalidate --all"] {
        report(line, [time(|| desk.lkb(line).ok())].into_iter());
    }
}

fn commands(desk: &Desk) {
    for line in ["add more", "claim --as bench", "status", "board", "board --json", &format!("explain {}", id(7))] {
        report(line, (0..20).map(|_| time(|| desk.lkb(line).ok())));
    }
}

fn updates(desk: &Desk) {
    let config =
        Config::from_sources(Paths::new(desk.home.join(".kitty"), desk.repo.clone()), Vec::new(), &[]).unwrap();
    heading("ms in the program");
    let read = || {
        let runtime = Runtime::open(config.clone())?;
        runtime.sight(runtime.board(None)?.current()?)
    };
    report("open the store, look at the files, work out each status", (0..20).map(|_| time(|| read().unwrap())));

    let (board, actor) = (Runtime::open(config.clone()).unwrap().board(None).unwrap(), &Actor::user());
    let plan = board.current_with_tasks().unwrap();
    // A denial is an update too: it is worked out, and written to the history.
    let each = |name: &str, work: &dyn Fn(&mut Update, &mut fastrand::Rng) -> Result<kitty::board::Task>| {
        let mut dice = fastrand::Rng::with_seed(2);
        report(name, (0..500).map(|_| time(|| plan.update(actor, |update| work(update, &mut dice)))));
    };
    let open = |dice: &mut fastrand::Rng| id(dice.u32(TASKS / 2..TASKS));
    each("add, after three others", &|update, dice| {
        let fields = Fields {
            subject: Some("New".into()),
            after: Some(vec![open(dice), open(dice), open(dice)]),
            ..Fields::default()
        };
        Ok(update.add(vec![fields.into_task(board.origin(Author::Person))?])?.remove(0))
    });
    each("reword", &|update, dice| {
        update.edit(update.task_at(&open(dice), None)?, &Patch { subject: Some("Other".into()), ..Patch::default() })
    });
    each("link two open tasks, either way round", &|update, dice| {
        update.edit(update.task_at(&open(dice), None)?, &Patch { after: vec![open(dice)], ..Patch::default() })
    });
    each("claim the best, and finish it", &|update, _| {
        update.claim_best().and_then(|task| update.conclude(&task, true))
    });
    each("reopen a finished task, flagging its dependents", &|update, dice| {
        update.reopen(update.task_at(&id(dice.u32(..TASKS / 2)), None)?, "")
    });
}

fn pane(desk: &Desk) {
    heading("ms from key to frame");
    let model = Model::playing([]);
    let mut terminal = open(desk, &model, &[]);
    terminal.wait_for("5000 verified");
    report("open the pane", (0..20).map(|_| (terminal.time_frame(F4), terminal.time_frame(F3)).1));
    terminal.press(&[&ctrl('x'), "z"].concat());
    terminal.wait_for("zoomed");
    frames("columns: page down", &mut terminal, |_| PAGE_DOWN);
    frames("columns: across", &mut terminal, |frame| [RIGHT, LEFT][frame % 2]);
    terminal.time_frame("v");
    frames("dependencies: page up", &mut terminal, |frame| [PAGE_UP, PAGE_DOWN][frame / 10 % 2]);
    terminal.time_frame("f");
    frames("typing a filter", &mut terminal, |frame| ["m", "o", "\x7f", "\x7f"][frame % 4]);
}

fn main() {
    let desk = Desk::new().with("COLORTERM", "truecolor");
    fill(&desk);
    commands(&desk);
    pane(&desk);
    updates(&desk);
}
