//! How times grow with the input: `cargo test --bench wide -- [CASE...]`.
//!
//! Each case is run once at a thousandth of its size, at a tenth, and whole, which is ten times a heavy user's or else
//! kitty's limit. A time is of the real program, from its launch or from a key, and includes the stand-ins'. That of a
//! command leaves out the scripted model's. All of them take half an hour and 5 GB of disk, and need `sshd`, `nats-server`
//! and pip.
//!
//! Given the path of a Git repository in place of a case, it times a clone of that.

mod automation;
mod chats;
mod connections;
mod forges;
#[allow(dead_code, unused_imports, clippy::unwrap_used)]
#[path = "../../suite/support/mod.rs"]
mod support;
#[allow(dead_code)]
#[path = "../timing.rs"]
mod timing;
mod tools;
mod trial;
mod work;

use trial::Trial;

type Case = fn(&mut Trial, usize);

const CASES: &[(&str, &str, Case, usize)] = &[
    ("sessions", "10,000 sessions", work::sessions, 10_000),
    ("steps", "5,000 steps in one turn", work::steps, 5_000),
    ("buried", "1,000 edits of a 1 MB file, then one of yours", work::buried, 1_000),
    ("files", "500,000 files", work::files, 500_000),
    ("deletion", "Deleting 50,000 files", work::deletion, 50_000),
    ("file", "A file of 100 MB", work::file, 100_000_000),
    ("line", "A line of 5 MB", work::line, 5_000_000),
    ("paste", "A paste of 1 MB", work::paste, 1_000_000),
    ("pages", "A web page of 5 MB", tools::pages, 5_000_000),
    ("http", "The `http` tool", tools::http, 200_000_000),
    ("picture", "A picture of 40 million pixels", tools::picture, 40_000_000),
    ("job", "A job that has printed 200 MB", tools::job, 200_000_000),
    ("cron", "500 scheduled prompts", tools::cron, 500),
    ("hooks", "2,000 steps with a hook before and after", automation::hooks, 2_000),
    ("flow", "A flow of 500 steps", automation::flow, 500),
    ("globs", "2,000 cards with globs, on 100,000 files", automation::globs, 2_000),
    ("worktrees", "200 worktrees and 20,000 branches", automation::worktrees, 200),
    ("skills", "2,000 skills", automation::skills, 2_000),
    ("import", "Another agent's set-up, with 2,000 of each kind of thing", automation::import, 2_000),
    ("forges", "A forge with 5,000 issues, 5,000 comments and a log of 100 MB", forges::forges, 5_000),
    ("branch", "A branch of 10,000 commits", forges::branch, 10_000),
    ("linear", "5,000 issues in Linear", forges::linear, 5_000),
    ("telegram", "1,000 messages on Telegram", chats::telegram, 1_000),
    ("wechat", "1,000 messages on WeChat", chats::wechat, 1_000),
    ("feishu", "1,000 messages on Feishu", chats::feishu, 1_000),
    ("reviews", "1,000 reviews for another agent, over MCP", connections::reviews, 1_000),
    ("remote", "A session of 5,000 steps, from elsewhere", connections::remote, 5_000),
    ("queue", "1,000 issues, through NATS and two workers", connections::queue, 1_000),
];

fn print(title: &str, trials: &[Trial]) {
    println!("| **{title}** |{}", " |".repeat(trials.len()));
    for (row, (label, _)) in trials[0].times.iter().enumerate() {
        let cells = trials.iter().map(|trial| timing::rounded(trial.times[row].1.as_secs_f64() * 1000.0));
        println!("| {label} | {} |", Vec::from_iter(cells).join(" | "));
    }
}

fn main() {
    let named = Vec::from_iter(std::env::args().skip(1).filter(|word| word != "--bench"));
    if let [folder] = &named[..]
        && folder.contains('/')
    {
        let mut trial = Trial::new();
        work::repository(
            &mut trial,
            &std::fs::canonicalize(folder).expect("there is no such folder").to_string_lossy(),
        );
        println!("| ms | |\n|---|--:|");
        return print(folder, &[trial]);
    }
    println!("| ms | A thousandth | A tenth | Whole |\n|---|--:|--:|--:|");
    for (_, title, case, size) in CASES.iter().filter(|(name, ..)| named.is_empty() || named.iter().any(|n| n == name))
    {
        let trials = [size.div_ceil(1000), size / 10, *size].map(|size| {
            let mut trial = Trial::new();
            case(&mut trial, size);
            trial.desk.kill_all();
            trial
        });
        print(title, &trials);
    }
}
