pub mod bot;
pub mod chats;
mod desk;
mod model;
mod servers;
mod site;
mod snapshot;
mod talker;
mod terminal;
mod trimmings;
mod wires;

use std::time::{Duration, Instant};

pub use desk::{Desk, KEY, Run, Tree};
pub use model::{Model, Reply, Request, agent, bash, call, say, serve_connection, task, using};
#[allow(unused_imports, reason = "only benchmarks take times")]
pub use model::{Pace, Times};
pub use servers::{start_dashboard, start_nats, with_ssh_to};
pub use site::{Site, body_of, path_of};
pub use talker::Talker;
pub use terminal::{KITTY, Terminal, key};

/// The value of `KITTY_PROVIDER` for each wire.
pub const WIRES: [&str; 3] = ["openai-compatible", "openai", "anthropic"];

pub const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

/// Installs these from the npm registry, and returns their `node_modules`.
pub fn npm_install(name: &str, packages: &[&str]) -> String {
    let folder = format!("{}/{name}", env!("CARGO_TARGET_TMPDIR"));
    let mut install = std::process::Command::new("npm");
    install.args(["install", "--ignore-scripts", "--no-audit", "--prefix", &folder]).args(packages);
    Run::from(install.output().expect("this needs Node 26 or later, with npm")).ok();
    folder + "/node_modules"
}

/// Builds kitty as people do, and returns its path. The one that Cargo builds for a benchmark has dependencies with more
/// features, and so symbols that `layout-hot.txt` does not name.
fn release_build() -> &'static str {
    let status = std::process::Command::new(env!("CARGO")).args(["build", "--quiet", "--release"]).status();
    assert!(status.is_ok_and(|status| status.success()), "the release build failed");
    concat!(env!("CARGO_TARGET_TMPDIR"), "/../release/kitty")
}

/// The program that `KITTY_BIN` names, or else the release build.
#[allow(dead_code, reason = "only benchmarks need it")]
pub fn measured_kitty() -> &'static str {
    static PROGRAM: std::sync::OnceLock<String> = std::sync::OnceLock::new();
    PROGRAM.get_or_init(|| match std::env::var_os("KITTY_BIN").and_then(|named| std::path::absolute(named).ok()) {
        Some(named) => named.display().to_string(),
        None => release_build().into(),
    })
}

/// The names and texts of a project of so many small files, ten to a folder.
#[allow(dead_code, reason = "only benchmarks need large projects")]
pub fn sources(count: usize) -> impl Iterator<Item = (String, String)> {
    (0..count).map(|number| {
        let name = format!("src/part{}/unit{}/item{number}.py", number / 1000, number / 10 % 100);
        (name, format!("item_{number} = lookup({number})\n").repeat(20))
    })
}

/// Waits for something that is bound to happen. The limit only ends a test that has already failed.
#[track_caller]
pub fn until(what: &str, mut has_happened: impl FnMut() -> bool) {
    let start = Instant::now();
    while !has_happened() {
        assert!(start.elapsed() < Duration::from_secs(30), "never happened: {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "expected {part:?} in:\n{}", text.as_ref());
}

#[track_caller]
pub fn assert_lacks(text: impl AsRef<str>, part: &str) {
    assert!(!text.as_ref().contains(part), "did not expect {part:?} in:\n{}", text.as_ref());
}
