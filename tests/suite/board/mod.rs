//! The task board, from the shell and through an agent.

mod agent;
mod claims;
mod evidence;
mod plans;

use crate::support::*;

impl Run {
    #[track_caller]
    fn denied(self, code: &str) -> Self {
        self.fails(1, &format!("kitty: {code}: "))
    }
}

/// Checks can count their runs in `runs/`, which Git ignores.
fn desk() -> Desk {
    let desk = Desk::new();
    desk.write(".gitignore", "runs/\n*.log\n");
    desk.write("runs/count", "");
    desk
}

/// `command`, as a check that also adds `mark` to the count.
fn counted(mark: char, command: &str) -> String {
    format!("printf {mark} >> runs/count; {command}")
}

fn take_count(desk: &Desk) -> String {
    let count = desk.read("runs/count");
    desk.write("runs/count", "");
    count
}

#[track_caller]
fn run_all(desk: &Desk, lines: &[&str]) {
    for line in lines {
        desk.lkb(line).ok();
    }
}

#[track_caller]
fn deny_all(desk: &Desk, code: &str, lines: &[&str]) {
    for line in lines {
        desk.lkb(line).denied(code);
    }
}
