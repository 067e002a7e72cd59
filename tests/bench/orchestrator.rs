//! A thousand local issues, fifty at once: `cargo test --bench orchestrator`.
//!
//! Each agent reads a file, edits it and runs a command, with a model that takes about a second for each reply. Then
//! the gate runs a test command, and the work is committed.

#[allow(dead_code, unused_imports, clippy::unwrap_used)]
#[path = "../suite/support/mod.rs"]
mod support;
#[allow(dead_code)]
mod timing;

use std::time::{Duration, Instant};

use serde_json::json;
use support::*;
use timing::{heading, memory, report};

const ISSUES: usize = 1000;
const AT_ONCE: usize = 50;
const STRETCHES: usize = 5;

fn step(number: usize) -> Reply {
    let (reply, hold) = match number {
        0 => call("read", json!({ "path": "README.md" })),
        1 => call("write", json!({ "path": "README.md", "content": "# mended\n" })),
        2 => bash("grep -c mended README.md"),
        _ => say("It is mended."),
    }
    .held();
    std::thread::spawn(move || {
        std::thread::sleep(Duration::from_millis(fastrand::u64(500..1500)));
        drop(hold);
    });
    reply
}

fn main() {
    let (desk, model) = (Desk::measured(), Model::answering(|request| step(request.replies_so_far())));
    (0..20).for_each(|file| desk.write(&format!("src/{file}.txt"), "A line of the project.\n".repeat(100)));
    desk.sh("git add -A; git commit -qm files");
    desk.write("workflow.md", format!("---\nagent: {{ max_concurrent_agents: {AT_ONCE}, auto_approve: true, test_command: grep -q mended README.md }}\n---"));
    for issue in 1..=ISSUES {
        desk.write(
            &format!(".kitty/issues/{issue}.md"),
            format!("---\ntitle: Mend part {issue}\n---\n{}", "What is wrong, at length. ".repeat(40)),
        );
    }
    let list = || {
        let began = Instant::now();
        let listing = desk.kitty(&["orchestrator", "issue", "list"]).ok().out;
        (began.elapsed(), listing.matches(" completed ").count(), listing.matches(" running ").count())
    };
    let (began, mut peaks, mut busy, mut most) = (Instant::now(), [[0.0_f64; 3]; STRETCHES], Vec::new(), 0);
    let daemon = desk.run(&model, &["orchestrator", "server", "start", "--json"]).json()["pid"].as_i64();
    while let (took, done @ ..ISSUES, running) = list() {
        let ([resident, shared], [own, _]) = (memory(&desk, |_| true), memory(&desk, |pid| Some(pid.into()) == daemon));
        peaks[done * STRETCHES / ISSUES]
            .iter_mut()
            .zip([own, shared, resident])
            .for_each(|(peak, now)| *peak = peak.max(now));
        busy.push(took);
        most = most.max(running);
        std::thread::sleep(Duration::from_millis(250));
    }
    println!(
        "{ISSUES} issues, up to {most} at once, in {:.0} s, with {} requests",
        began.elapsed().as_secs_f64(),
        model.count()
    );
    println!(
        "{:24}{:>18}{:>18}{:>18}",
        "peak MB, by issues done", "daemon, resident", "all, proportional", "all, resident"
    );
    for (stretch, [own, shared, resident]) in peaks.iter().enumerate() {
        println!("{:<24}{own:18.1}{shared:18.1}{resident:18.1}", format!("to {}", (stretch + 1) * ISSUES / STRETCHES));
    }
    heading("ms");
    report("issue list, during the run", busy.into_iter());
    until("the workspaces are removed", || desk.sh("git worktree list").lines().count() == 1);
    report("issue list, after it", (0..100).map(|_| list().0));
    desk.kitty(&["orchestrator", "server", "stop"]).ok();
    report("issue list, with no daemon", (0..100).map(|_| list().0));
}
