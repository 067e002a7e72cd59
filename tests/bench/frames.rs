//! How long a frame takes on very large inputs: `cargo bench --bench frames`.
//!
//! It times the real program in a 160×45 pseudo-terminal, from writing a key to reading the end of the frame that
//! answers it. So each figure is a frame's work, and the terminal's round trip too.

#[allow(dead_code, unused_imports, clippy::unwrap_used)]
#[path = "../suite/support/mod.rs"]
mod support;
#[allow(dead_code)]
mod timing;

use support::key::*;
use support::*;
use timing::{frames, heading, open};

fn section(n: usize) -> String {
    format!(
        "## Part {n}\n\nThe **cache** keeps `entry_{n}` until it is stale; see 缓存 and *eviction*, in a line that is long enough to wrap.\n\n\
         - one point\n- another\n\n| Key | Hits |\n|---|--:|\n| k{n} | {n} |\n\n\
         ```ts\nconst hits{n} = keys.filter((key) => key.length > {n});\nconsole.log(hits{n});\n```\n\n\n\n\n\n"
    )
}

fn transcript(name: &str, answers: Vec<String>) {
    let desk = Desk::new().with("COLORTERM", "truecolor").with("KITTY_CONTEXT_WINDOW", 100_000_000);
    let steps =
        answers.iter().enumerate().map(|(step, text)| Reply { text: text.clone(), ..bash(&format!("echo {step}")) });
    desk.results_of(steps);
    let mut terminal = open(&desk, &Model::playing([]), &["resume"]);
    // Reads the whole log in, so that all of it is on hand.
    terminal.press("\x1b[1;5H");
    terminal.wait_for("▌ do the task");
    frames(&format!("{name}: page down from the top"), &mut terminal, |_| PAGE_DOWN);
    terminal.press("\x1b[1;5F");
    terminal.wait_for("ALL-DONE");
    frames(&format!("{name}: page up from the end"), &mut terminal, |_| PAGE_UP);
    frames(&format!("{name}: typing"), &mut terminal, |_| "x");
}

fn diff() {
    let desk = Desk::new().with("COLORTERM", "truecolor");
    let file = |word: &str| {
        (0..25_000).map(|n| format!("let {word}_{n} = compute({n}, \"{word}\") + offset;\n")).collect::<String>()
    };
    desk.write("big.rs", file("old"));
    desk.sh("git add -A && git commit -qm big");
    desk.write("big.rs", file("new"));
    let mut terminal = open(&desk, &Model::playing([]), &[]);
    terminal.submit("/diff --head");
    terminal.wait_for("+25000 -25000");
    frames("50,000-line diff: page down", &mut terminal, |_| PAGE_DOWN);
    terminal.press(&[&ctrl('x'), "zwG"].concat());
    terminal.wait_for("new_24999");
    frames("50,000-line diff, side by side: page up from the end", &mut terminal, |_| PAGE_UP);
    frames("50,000-line diff: cursor", &mut terminal, |_| UP);
}

fn main() {
    heading("ms from key to frame");
    transcript(
        "100,000 lines in 1,000 steps",
        (0..1000).map(|step| (0..5).map(|part| section(step * 5 + part)).collect()).collect(),
    );
    transcript("100,000 lines in one answer", vec![(0..5000).map(section).collect()]);
    transcript(
        "100,000 lines in one code block",
        vec![format!("```py\n{}```", (0..100_000).map(|n| format!("x{n} = f({n})\n")).collect::<String>())],
    );
    diff();
}
