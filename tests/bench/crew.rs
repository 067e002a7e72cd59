//! Fifty agents at once: `cargo test --bench crew`.
//!
//! The real program, in a 160×45 pseudo-terminal, has 50 read-only subagents take 20 steps each. Every step streams
//! some words for about 0.4 s, then reads 100 lines of a file or searches for them. None starts before all are live.

#[allow(dead_code, unused_imports, clippy::unwrap_used)]
#[path = "../suite/support/mod.rs"]
mod support;
#[allow(dead_code)]
mod timing;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde_json::json;
use support::*;
use timing::{heading, memory, open, report};

const AGENTS: usize = 50;
const STEPS: usize = 20;

fn step(number: usize, agent: &str) -> Reply {
    let (file, first) = (format!("src/{agent}.rs"), number * 100 + 1);
    let (reply, stream) = match number {
        STEPS.. => say("It is all in order."),
        _ if number.is_multiple_of(2) => call("read", json!({ "path": file, "offset": first, "limit": 100 })),
        _ => bash(&format!("grep -n -A99 'entry_{first} ' {file}")),
    }
    .held();
    std::thread::spawn(move || {
        for _ in 0..10 {
            std::thread::sleep(Duration::from_millis(fastrand::u64(20..60)));
            stream.send("Looking further. ".into()).ok();
        }
    });
    reply
}

fn main() {
    let desk = Desk::measured().with("KITTY_MAX_AGENTS", AGENTS);
    for agent in 0..AGENTS {
        let lines = (1..=STEPS * 100).map(|line| format!("let entry_{line} = lookup({agent}, {line});\n"));
        desk.write(&format!("src/part{agent}.rs"), String::from_iter(lines));
    }
    let spawn = |number| agent(json!({ "action": "spawn", "role": "explorer", "prompt": format!("part{number}") }));
    let mut waiting = Vec::new();
    let model = Model::answering(move |request| match (request.brief().as_str(), request.replies_so_far()) {
        ("survey", 0) => (0..AGENTS).map(spawn).fold(say(""), Reply::and),
        ("survey", _) => say("ALL-DONE"),
        (part, 0) => {
            let (reply, hold) = call("read", json!({ "path": format!("src/{part}.rs"), "limit": 100 })).held();
            waiting.push(hold);
            if waiting.len() == AGENTS {
                waiting.clear();
            }
            reply
        }
        (part, number) => step(number, part),
    });
    let (mut terminal, is_over) = (open(&desk, &model, &[]), AtomicBool::new(false));
    terminal.submit("/pane jobs");
    terminal.wait_for("Nothing is running");
    terminal.press(key::F2);
    let (began, mut echoes) = (Instant::now(), Vec::new());
    terminal.submit("survey");
    let peak = std::thread::scope(|threads| {
        let sampler = threads.spawn(|| {
            let mut peak = [0.0_f64; 2];
            while !is_over.load(Ordering::Relaxed) {
                let now = memory(&desk, |_| true);
                peak = [peak[0].max(now[0]), peak[1].max(now[1])];
                std::thread::sleep(Duration::from_millis(20));
            }
            peak
        });
        while !terminal.text().contains("ALL-DONE") {
            let letter = ['λ', 'ж'][echoes.len() % 2];
            echoes.push(terminal.time_until(&format!("\x7f{letter}"), &letter.to_string()));
            std::thread::sleep(Duration::from_millis(30));
        }
        is_over.store(true, Ordering::Relaxed);
        sampler.join().unwrap_or_default()
    });
    assert_eq!(model.count(), 2 + AGENTS * (STEPS + 1));
    assert_eq!(model.last().results().iter().filter(|answer| answer.ends_with("in order.")).count(), AGENTS);
    heading("ms");
    report(&format!("key echo, {} keys", echoes.len()), echoes.into_iter());
    println!(
        "peak memory: {:.1} MB resident, {:.1} MB proportional; {:.1} s in all",
        peak[0],
        peak[1],
        began.elapsed().as_secs_f64()
    );
}
