//! The lines of a file that are most like text that it does not have.

use std::collections::{HashSet, VecDeque};
use std::fmt::Write;

const MOST_LINES: usize = 30;

/// A sentence and some numbered lines, to follow "not found".
pub fn closest(text: &[u8], old: &str) -> String {
    let height = old.lines().count().clamp(1, MOST_LINES);
    let wanted: Vec<_> = old.lines().take(height).flat_map(|line| trigrams(line.as_bytes())).collect();
    let distinct: HashSet<_> = wanted.iter().copied().collect();
    let lines = || text.split_inclusive(|byte| *byte == b'\n');

    // Dice's coefficient over a sliding window: one pass, whatever the size of the file.
    let (mut window, mut shared, mut total) = (VecDeque::new(), 0, 0);
    let mut best = (0.0, 0);
    for (index, line) in lines().enumerate() {
        let counts = trigrams(line)
            .fold((0, 0), |(shared, total), gram| (shared + usize::from(distinct.contains(gram)), total + 1));
        window.push_back(counts);
        let left = if window.len() > height { window.pop_front() } else { None }.unwrap_or_default();
        (shared, total) = (shared + counts.0 - left.0, total + counts.1 - left.1);
        let score = 2.0 * shared.min(wanted.len()) as f64 / (total + wanted.len()).max(1) as f64;
        if score > best.0 {
            best = (score, (index + 1).saturating_sub(height));
        }
    }
    if best.0 < 0.25 {
        return " Nothing in the file is close to it; read the file again.".into();
    }
    let mut hint = " The closest lines are:".to_owned();
    for (index, line) in lines().enumerate().skip(best.1.saturating_sub(1)).take(height + 2) {
        let line = String::from_utf8_lossy(&line[..line.len().min(400)]);
        write!(hint, "\n{}\t{}", index + 1, line.trim_end_matches(['\r', '\n'])).ok();
    }
    hint
}

fn trigrams(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    let line = line.trim_ascii();
    line[..line.len().min(400)].windows(3)
}
