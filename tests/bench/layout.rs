//! Rewrites `layout-hot.txt` with the functions that ordinary work runs, grouped by the kinds of work that need them:
//! `cargo test --bench layout`.
//!
//! It needs x86-64 Linux, readelf and cc. Run it before a release and after a change of compiler or dependencies, then build again.

#[allow(dead_code, unused_imports, clippy::unwrap_used)]
#[path = "../suite/support/mod.rs"]
mod support;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;
use serde_json::json;
use support::*;

const ANSWER: &str = "# Done\n\nThe **notes** are in `notes.txt`, with *one* change (一处).\n\n- first\n- second\n\n\
    | File | Lines |\n|---|--:|\n| notes.txt | 1 |\n\n```rust\nfn main() {\n    println!(\"{}\", 1 + 2); // sum\n}\n```\n\n";
/// As `first_calls.c` marks it.
const IN_HELPER: u8 = 1;

fn ordinary_work() -> Model {
    let edits = json!([{ "old_text": "one", "new_text": "two" }]);
    Model::playing([
        say(&ANSWER.repeat(4)).and(call("read", json!({ "path": "README.md" }))),
        bash("ls && grep -n sample README.md | head -5"),
        call("write", json!({ "path": "notes.txt", "content": "one\n" })),
        call("edit", json!({ "path": "notes.txt", "edits": edits })),
        bash("echo more >> README.md; rm notes.txt"),
        bash("seq 200000"),
    ])
}

fn do_tasks(desk: &mut Desk, arguments: &[&str]) {
    for wire in WIRES {
        desk.set("KITTY_PROVIDER", wire);
        let (model, mut kitty) = (ordinary_work(), desk.program(measured_kitty()));
        kitty.envs(desk.variables_for(&model)).args(arguments).output().map(Run::from).expect("it was built").ok();
    }
}

fn sit_idle(desk: &Desk) {
    let model = Model::playing([]);
    let mut terminal = Terminal::start(desk, &model, &[measured_kitty()]);
    terminal.wait_for("ready");
    terminal.press("café");
    // The panes look for news every few seconds.
    std::thread::sleep(std::time::Duration::from_secs(5));
    terminal.press(&[key::ctrl('u'), key::ctrl('d')].concat());
    until("it has gone", || desk.processes().is_empty());
}

fn work_on_screen(desk: &Desk) {
    let model = ordinary_work();
    let mut terminal = Terminal::start(desk, &model, &[measured_kitty()]);
    terminal.wait_for("ready");
    terminal.press("Tidy up the café\r");
    terminal.wait_for("ALL-DONE");
    terminal.press(&key::PAGE_UP.repeat(8));
    terminal.wait_for("Tidy up");
    terminal.press(&key::ctrl('d'));
    until("it has gone", || desk.processes().is_empty());
}

/// A symbol without what differs between builds: crates' hashes, the offsets that count those, and LLVM's suffix.
fn pattern(symbol: &str) -> String {
    static VARYING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(Cs[[:alnum:]]{9,11}_|B[[:alnum:]]{0,2}_)+|\.\d+$").expect("it is a valid expression")
    });
    if symbol.starts_with("_R") { VARYING.replace_all(symbol, "*").replace("**", "*") } else { symbol.into() }
}

/// By address. Identical functions are merged, and have several names.
fn functions(desk: &Desk) -> BTreeMap<u64, Vec<String>> {
    let mut functions = BTreeMap::<_, Vec<_>>::new();
    for line in desk.sh(&format!("readelf --syms --wide {}", measured_kitty())).lines() {
        if let [_, address, _, "FUNC", _, _, section, name] = Vec::from_iter(line.split_whitespace())[..]
            && section != "UND"
            && let Ok(address) = u64::from_str_radix(address, 16)
        {
            functions.entry(address).or_default().push(pattern(name));
        }
    }
    functions
}

fn main() -> std::io::Result<()> {
    assert!(measured_kitty().ends_with("/kitty"), "the program is known by its name, which must be kitty");
    let mut desk = Desk::new().with_cargo().with("COLORTERM", "truecolor");
    let (functions, home) = (functions(&desk), desk.home.display().to_string());
    desk.write("../home/starts", Vec::from_iter(functions.keys().flat_map(|address| address.to_ne_bytes())));
    desk.write("../home/first_calls.c", include_str!("first_calls.c"));
    desk.sh(r#"cd; cc -shared -fPIC -DSTARTS="\"$HOME/starts\"" -DCALLED="\"$HOME/called\"" -o first_calls.so first_calls.c"#);
    desk.set("LD_PRELOAD", format!("{home}/first_calls.so"));

    desk.sh("mkdir -p src/{a..f}/{a..f}; for n in {1..60}; do seq $n > src/a/b/$n.py; done; git add -A; git commit -qm more");
    let mut marks_of = |work: &dyn Fn(&mut Desk)| {
        desk.write("../home/called", vec![0; functions.len()]);
        work(&mut desk);
        desk.bytes("../home/called")
    };
    let marks = [
        marks_of(&|desk| do_tasks(desk, &["Tidy up"])),
        marks_of(&|desk| sit_idle(desk)),
        marks_of(&|desk| work_on_screen(desk)),
        marks_of(&|desk| do_tasks(desk, &["resume", "--last", "Once more"])),
    ];

    let mut parts = [(); 6].map(|()| BTreeSet::new());
    for (at, names) in functions.into_values().enumerate() {
        let in_helper = marks.iter().any(|marks| marks[at] & IN_HELPER != 0);
        let [task, idle, screen, resumed] = marks.each_ref().map(|marks| marks[at] != 0);
        let part = [in_helper, task && idle, task, idle, screen, resumed].iter().position(|is| *is);
        part.into_iter().for_each(|part| parts[part].extend(names.iter().map(|name| format!("{name}\n"))));
    }
    std::fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/layout-hot.txt"), parts.map(String::from_iter).join("\n"))
}
