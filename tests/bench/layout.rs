//! Rewrites `layout-hot.txt` with the functions that ordinary tasks run, in the keeper and then in kitty:
//! `cargo bench --bench layout`.
//!
//! It needs valgrind, nm and cc. Run it when the peak memory of a short task has crept up, and then build again.

#[allow(dead_code, unused_imports, clippy::unwrap_used)]
#[path = "../suite/support/mod.rs"]
mod support;

use std::collections::{BTreeSet, HashMap};

use serde_json::json;
use support::*;

const CALLGRIND: &str = "valgrind -q --tool=callgrind --demangle=no --compress-strings=no";
/// valgrind follows a child only by losing the name that makes it the keeper, so this library starts that one under another.
const DETOUR: &str = r#"
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
static char *words[] = {"/bin/sh", SCRIPT, 0};
int execvp(const char *file, char **argv) {
  int (*real)(const char *, char **) = dlsym(RTLD_NEXT, "execvp");
  return strcmp(argv[0], "kitty-keeper") ? real(file, argv) : real(words[0], words);
}
int posix_spawnp(void *pid, const char *file, void *actions, void *options, char **argv, char **env) {
  int (*real)(void *, const char *, void *, void *, char **, char **) = dlsym(RTLD_NEXT, "posix_spawnp");
  int is_other = strcmp(argv[0], "kitty-keeper");
  return real(pid, is_other ? file : words[0], actions, options, is_other ? argv : words, env);
}"#;

fn task_on(desk: &Desk, line: &str) {
    let edits = json!([{ "old_text": "one", "new_text": "two" }]);
    let model = Model::playing([
        say("Looking.").and(call("read", json!({ "path": "README.md" }))),
        bash("ls && grep -n sample README.md | head -5"),
        call("write", json!({ "path": "notes.txt", "content": "one\n" })),
        call("edit", json!({ "path": "notes.txt", "edits": edits })),
        bash("echo more >> README.md; rm notes.txt"),
        bash("seq 200000"),
    ]);
    let mut shell = desk.program("bash");
    shell.envs(desk.variables_for(&model)).args(["-c", line]).output().map(Run::from).expect("this needs bash").ok();
}

/// Without the hash, which differs from one build to the next.
fn pattern_for(symbol: &str) -> String {
    match symbol.rfind("17h").filter(|at| symbol.starts_with("_ZN") && symbol.len() >= at + 20) {
        Some(at) => format!("{}17h*", &symbol[..at]),
        None => symbol.into(),
    }
}

/// Those that the profiles with this name have, each on a line.
fn patterns(desk: &Desk, profiles: &str) -> BTreeSet<String> {
    let (symbols, called) = (
        desk.sh(&format!("nm --defined-only {KITTY}")),
        desk.sh(&format!("grep -h ^fn= ~/{profiles}.* | cut -c4- | sort -u")),
    );
    let symbols =
        Vec::from_iter(symbols.lines().filter_map(|line| Some((line.split_once(' ')?.0, line.rsplit_once(' ')?.1))));
    let addresses = HashMap::<_, _>::from_iter(symbols.iter().map(|(address, name)| (*name, *address)));
    // Identical functions are merged under any one of their names. `layout.ld` places the standard library's own.
    let hot = BTreeSet::from_iter(called.lines().filter_map(|name| addresses.get(name.split('\'').next()?)));
    symbols
        .iter()
        .filter(|(address, name)| hot.contains(address) && !name.starts_with("_R"))
        .map(|(_, name)| pattern_for(name) + "\n")
        .collect()
}

fn main() -> std::io::Result<()> {
    let mut desk = Desk::new();
    for wire in WIRES {
        desk.set("KITTY_PROVIDER", wire);
        for arguments in ["'Tidy up'", "resume --last 'Once more'"] {
            task_on(&desk, &format!("{CALLGRIND} --callgrind-out-file=$HOME/main.%p {KITTY} {arguments}"));
        }
    }
    let home = desk.home.display();
    desk.write("../home/detour.c", DETOUR);
    desk.write(
        "../home/detour",
        format!(
            "unset LD_PRELOAD; PATH=$PATH:{home} exec {CALLGRIND} --callgrind-out-file={home}/keeper.%p kitty-keeper"
        ),
    );
    desk.sh(&format!(
        "cd ~; ln -s {KITTY} kitty-keeper; cc -shared -fPIC -DSCRIPT='\"{home}/detour\"' -o detour.so detour.c"
    ));
    task_on(&desk, &format!("LD_PRELOAD={home}/detour.so {KITTY} 'Tidy up'"));
    until("the keeper has gone", || desk.processes().is_empty());
    let (keeper, main) = (patterns(&desk, "keeper"), patterns(&desk, "main"));
    let [first, second] = [String::from_iter(keeper.clone()), main.difference(&keeper).cloned().collect()];
    std::fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/layout-hot.txt"), format!("{first}\n{second}"))
}
