//! The full-screen interface, through a real pseudo-terminal.

mod board;
mod diff;
mod look;
mod prompt;
mod reading;
mod sessions;
mod terminal;
mod turns;
mod views;

use crate::support::*;

/// Runs until the test creates the file `go`.
fn gate() -> Reply {
    bash("echo waiting-$((1+1)); until [ -e go ]; do sleep 0.02; done")
}

fn numbered(count: usize, word: &str) -> String {
    (0..count).map(|number| format!("{word} {number}.\n")).collect()
}
