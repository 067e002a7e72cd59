//! From a task to a pull request: the gate, workspaces, and every forge.

mod forges;
mod gate;
pub mod gitea;
mod schema;
mod stand_in;
mod workspaces;

use serde_json::{Value, json};

use crate::support::key::*;
use crate::support::*;

const CONTRACT: &str = r#"
title_prefix = "[app]"
protected_paths = ["deploy/", "*.lock"]
instructions = ["Keep it short."]

[[validations]]
name = "tests"
command = "test ! -e broken"

[[validations]]
command = "false"
required = false
"#;

const SUBMODULE: &str = "git -c protocol.file.allow=always submodule -q add $(git remote get-url origin) lib";

/// Assembled here, so that this file does not trip scanners itself.
fn secret() -> String {
    format!("ghp_{}", "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3oR6")
}

/// With a contract on main, which a bare repository has too.
fn with_remote(contract: &str) -> Desk {
    let desk = Desk::new();
    desk.write(".kitty/contract.toml", contract);
    desk.sh("git add -A; git commit -qm contract; git clone -q --bare . ../remote.git; git remote add origin $PWD/../remote.git; git fetch -q");
    desk
}

/// The same, on a branch with a change that is not committed.
fn with_work(contract: &str) -> Desk {
    let desk = with_remote(contract);
    desk.sh("git switch -qc feature; echo new > new.txt");
    desk
}

fn remote_refs(desk: &Desk) -> String {
    desk.sh("git -C ../remote.git for-each-ref")
}

/// Calls a tool of `kitty mcp serve forge`, with kitty as the client too.
#[track_caller]
fn served(desk: &Desk, tool: &str, arguments: Value) -> Run {
    desk.kitty(&["mcp", "call", "forge", tool, &arguments.to_string()])
}
