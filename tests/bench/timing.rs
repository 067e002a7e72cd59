//! What the benchmarks share.

use std::time::Duration;

use crate::support::{Desk, Model, Terminal};

const FRAMES: usize = 200;

pub fn heading(title: &str) {
    println!("{title:56}{:>8}{:>8}{:>8}", "median", "99%", "worst");
}

pub fn report(name: &str, times: impl Iterator<Item = Duration>) {
    let mut times = Vec::from_iter(times);
    times.sort();
    let ranks = [times.len() / 2, times.len() * 99 / 100, times.len() - 1];
    let [median, high, worst] = ranks.map(|rank| times[rank].as_secs_f64() * 1000.0);
    println!("{name:56}{median:8.2}{high:8.2}{worst:8.2}");
}

pub fn rounded(figure: f64) -> String {
    match figure.round() as u64 {
        ..100 => format!("{figure:.1}"),
        whole @ ..1000 => whole.to_string(),
        whole => format!("{},{:03}", whole / 1000, whole % 1000),
    }
}

pub fn open(desk: &Desk, model: &Model, arguments: &[&str]) -> Terminal {
    let terminal = Terminal::open(desk, &desk.variables_for(model), &[&[desk.binary], arguments].concat(), (160, 45));
    terminal.wait_for("· auto ·");
    terminal
}

pub fn frames(name: &str, terminal: &mut Terminal, keys: impl Fn(usize) -> &'static str) {
    report(name, (0..FRAMES).map(|frame| terminal.time_frame(keys(frame))));
}

/// In MB, summed over kitty's own processes: with shared pages counted in each, and with them split.
pub fn memory(desk: &Desk, counts: impl Fn(i32) -> bool) -> [f64; 2] {
    let binary = std::fs::canonicalize(desk.binary).expect("kitty is there");
    let own = desk.processes().into_iter().filter(|(pid, _)| {
        counts(*pid) && std::fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|program| program == binary)
    });
    let maps =
        String::from_iter(own.filter_map(|(pid, _)| std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()));
    let kilobytes = |line: &str, label| line.strip_prefix(label)?.trim_end_matches("kB").trim().parse::<f64>().ok();
    ["Rss:", "Pss:"].map(|label| maps.lines().filter_map(|line| kilobytes(line, label)).sum::<f64>() * 1024.0 / 1e6)
}
