//! One case at one size, and the times that it has taken.

use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::support::*;

pub struct Trial {
    pub desk: Desk,
    pub times: Vec<(String, Duration)>,
}

pub fn notes(count: usize) -> impl Iterator<Item = Reply> {
    (0..count).map(|step| bash(&format!("echo {step} >> notes{}.txt", step % 20)))
}

/// Several calls to a reply keep the scripted model's own work small.
pub fn in_batches(calls: impl Iterator<Item = Reply>) -> Vec<Reply> {
    Vec::from_iter(calls).chunks(50).map(|calls| calls.iter().cloned().fold(say(""), Reply::and)).collect()
}

/// Unlike [`until`], for as long as it takes.
pub fn wait(pause: Duration, mut is_over: impl FnMut() -> bool) {
    while !is_over() {
        std::thread::sleep(pause);
    }
}

impl Trial {
    pub fn new() -> Self {
        let trial = Self { desk: Desk::measured().with("KITTY_CONTEXT_WINDOW", 2_000_000), times: Vec::new() };
        // A home that exists already.
        trial.time(&Model::playing([]), &["status"]);
        trial
    }

    /// Without the scripted model's time, which grows with the history that it must read.
    pub fn time(&self, model: &Model, arguments: &[&str]) -> Duration {
        let (busy_before, launched) = (model.busy(), Instant::now());
        let output = self.desk.command_for(model, arguments).stdout(Stdio::null()).output();
        output.map(Run::from).expect("kitty can be started").ok();
        launched.elapsed().saturating_sub(model.busy() - busy_before)
    }

    fn record(&mut self, label: &str, took: Duration) {
        eprintln!("{took:>10.1?}  {label}");
        self.times.push((label.into(), took));
    }

    pub fn measure<T>(&mut self, label: &str, work: impl FnOnce(&Desk) -> T) -> T {
        let (began, value) = (Instant::now(), work(&self.desk));
        self.record(label, began.elapsed());
        value
    }

    pub fn run(&mut self, label: &str, model: &Model, arguments: &[&str]) {
        self.record(label, self.time(model, arguments));
    }

    pub fn commands(&mut self, lines: &[&str]) {
        for line in lines {
            self.run(&format!("`kitty {line}`"), &Model::playing([]), &Vec::from_iter(line.split(' ')));
        }
    }

    pub fn task(&mut self, label: &str, replies: impl IntoIterator<Item = Reply>) {
        self.run(label, &Model::playing(replies).for_any_agent(), &["do the task"]);
    }

    pub fn workbench(&mut self, model: &Model, arguments: &[&str], shown: &str) -> Terminal {
        self.measure("Open the workbench", |desk| {
            let mut terminal = Terminal::start(desk, model, &[&[desk.binary], arguments].concat());
            terminal.time_until("", shown);
            terminal
        })
    }

    pub fn keys(&mut self, label: &str, terminal: &mut Terminal, keys: &str, shown: &str) {
        self.record(label, terminal.time_until(keys, shown));
    }

    /// Packed, as a clone is.
    pub fn commit_sources(&self, count: usize) {
        self.import([commit("main", Some("main^0"), sources(count))].into_iter());
    }

    /// For a stream of `git fast-import`.
    pub fn import(&self, stream: impl Iterator<Item = String>) {
        self.desk.write("../stream", String::from_iter(stream));
        self.desk.sh("git config gc.auto 0");
        self.desk.sh(
            "git fast-import --quiet --date-format=now < ../stream; git pack-refs --all; git reset -q --hard; sync",
        );
    }
}

/// A commit for [`Trial::import`] that writes these files. With no parent, it follows the branch's last.
pub fn commit(branch: &str, parent: Option<&str>, files: impl IntoIterator<Item = (String, String)>) -> String {
    let from = parent.map_or_default(|parent| format!("from {parent}\n"));
    let files = files.into_iter().map(|(name, text)| format!("M 100644 inline {name}\ndata {}\n{text}\n", text.len()));
    format!("commit refs/heads/{branch}\ncommitter Test <test@example.com> now\ndata 4\nWork\n{from}")
        + &String::from_iter(files)
}
