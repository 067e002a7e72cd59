//! What memory and extensions cost: `cargo bench --bench knowledge`. Every time is of the whole real program.

#[allow(dead_code, unused_imports, clippy::unwrap_used)]
#[path = "../suite/support/mod.rs"]
mod support;
#[allow(dead_code)]
mod timing;

use std::time::{Duration, Instant};

use serde_json::json;
use support::*;
use timing::{heading, report};

const NOTES: usize = 100_000;
const RUNS: usize = 100;

fn timed(desk: &Desk, arguments: &[&str]) -> Duration {
    let began = Instant::now();
    desk.kitty(arguments).ok();
    began.elapsed()
}

/// As in real text, the nth commonest word is about n times rarer than the first.
fn rank(random: &mut fastrand::Rng, of: f64) -> u32 {
    of.powf(random.f64()) as u32
}

fn english(random: &mut fastrand::Rng, words: usize) -> String {
    String::from_iter((0..words).map(|_| format!("w{}x ", rank(random, 30_000.0))))
}

fn chinese(random: &mut fastrand::Rng, characters: usize) -> String {
    (0..characters).filter_map(|_| char::from_u32(0x4e00 + rank(random, 3000.0))).collect()
}

fn memory() {
    let (desk, mut random) = (Desk::new(), fastrand::Rng::with_seed(1));
    let notes = (0..NOTES)
        .map(|at| format!("- {}\n", if at % 4 == 0 { chinese(&mut random, 30) } else { english(&mut random, 18) }));
    desk.write("../home/.kitty/memory/global/facts.md", String::from_iter(notes));
    report("100,000 notes: the first indexing", [timed(&desk, &["memory", "status"])].into_iter());
    for (name, words) in [("one word", 1), ("three words", 3), ("a prompt of 40 words", 40)] {
        report(
            &format!("100,000 notes: search for {name}"),
            (0..RUNS).map(|_| timed(&desk, &["memory", "search", &english(&mut random, words)])),
        );
    }
    report(
        "100,000 notes: search in Chinese",
        (0..RUNS).map(|_| timed(&desk, &["memory", "search", &chinese(&mut random, 6)])),
    );
    let mut add_and_find = || {
        let words = english(&mut random, 18);
        timed(&desk, &["memory", "add", "--global", &words]) + timed(&desk, &["memory", "search", &words])
    };
    report("100,000 notes: add one, then find it", (0..10).map(|_| add_and_find()));
}

fn start_up() {
    let [bare, laden] = [Desk::new(), Desk::new()];
    let servers = (0..10).map(|number| (format!("server{number}"), json!({ "command": "sleep", "args": ["100"] })));
    laden.write(".mcp.json", json!({ "mcpServers": serde_json::Map::from_iter(servers) }).to_string());
    laden.kitty(&["trust", "--yes"]).ok();
    for number in 0..50 {
        let (description, steps) =
            ("Use it for one kind of work, and say which. ".repeat(4), "Do the next step.\n".repeat(300));
        laden.write(
            &format!(".claude/skills/skill{number}/SKILL.md"),
            format!("---\nname: skill{number}\ndescription: {description}\n---\n{steps}"),
        );
    }
    let (asked, times) = std::sync::mpsc::channel();
    let model = Model::answering(move |_| asked.send(Instant::now()).map_or_else(|_| say(""), |()| say("Done.")));
    let launch = |desk: &Desk| {
        let began = Instant::now();
        desk.run(&model, &["hello there"]).ok();
        times.recv().map_or(Duration::MAX, |asked| asked - began)
    };
    let pairs = Vec::from_iter((0..RUNS).map(|_| [launch(&bare), launch(&laden)]));
    report("launch to first request", pairs.iter().map(|pair| pair[0]));
    report("the same with 10 MCP servers and 50 skills", pairs.iter().map(|pair| pair[1]));
}

fn main() {
    heading("ms");
    start_up();
    memory();
}
