//! One file's diff, made ready to show.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;

use crate::checkpoint::{FileDiff, Sides, path_of};
use crate::git::diff;

/// A line's index in the old text and in the new.
pub type Pair = [Option<u32>; 2];
pub const OLD: usize = 0;
pub const NEW: usize = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Line {
    /// From 1.
    pub hunk: u32,
    /// What it shows. A hunk's heading shows neither.
    pub shows: Pair,
    /// Itself and the line that it replaced or was replaced by, if it changed.
    pub change: Option<Pair>,
}

pub struct Patch {
    /// For caches.
    pub id: u64,
    pub diff: FileDiff,
    pub path: String,
    pub sides: [Side; 2],
    pub unified: Vec<Line>,
    pub side_by_side: Vec<Line>,
    /// How many lines were removed, and added.
    pub counts: [usize; 2],
}

#[derive(Default)]
pub struct Side {
    /// It ends with a line feed, even if the file does not.
    pub text: String,
    /// Of each line, and then the end.
    starts: Vec<usize>,
    pub lacks_last_ending: bool,
}

impl Side {
    fn new(bytes: &[u8], hides_crlf: bool) -> Self {
        let mut text = String::with_capacity(bytes.len() + 1);
        // Spelt out, since two different bytes that are not UTF-8 would else look the same.
        bytes.utf8_chunks().for_each(|chunk| text.extend([chunk.valid(), &chunk.invalid().escape_ascii().to_string()]));
        if hides_crlf {
            text = text.replace("\r\n", "\n");
        }
        let lacks_last_ending = !text.is_empty() && !text.ends_with('\n');
        text.extend(lacks_last_ending.then_some('\n'));
        let starts = [0].into_iter().chain(memchr::memchr_iter(b'\n', text.as_bytes()).map(|end| end + 1)).collect();
        Self { text, starts, lacks_last_ending }
    }

    pub fn count(&self) -> usize {
        self.starts.len().saturating_sub(1)
    }

    /// These lines, with their endings.
    pub fn span(&self, lines: Range<usize>) -> Range<usize> {
        self.starts[lines.start]..self.starts[lines.end.min(self.count())]
    }

    pub fn line(&self, index: u32) -> Range<usize> {
        self.starts[index as usize]..self.starts[index as usize + 1] - 1
    }
}

impl Patch {
    pub fn new(diff: FileDiff) -> Result<Self> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let (id, path) = (MADE.fetch_add(1, Ordering::Relaxed), path_of(&diff.name).display().to_string());
        let (sides, hunks) = match &diff.sides {
            Sides::Text(old, new) => {
                // Carriage returns are shown only when they are what changed.
                let hides_crlf =
                    [old, new].iter().all(|text| text.is_empty() || memchr::memmem::find(text, b"\r\n").is_some());
                ([old, new].map(|text| Side::new(text, hides_crlf)), diff::lines(old, new)?)
            }
            _ => Default::default(),
        };
        let mut patch = Self { id, diff, path, sides, unified: Vec::new(), side_by_side: Vec::new(), counts: [0; 2] };
        (1..).zip(hunks).for_each(|(hunk, lines)| patch.add_hunk(hunk, &lines));
        Ok(patch)
    }

    fn add_hunk(&mut self, hunk: u32, lines: &[diff::Line]) {
        let is_kept = |(old, new): &diff::Line| old.is_some() && new.is_some();
        let kept = |shows| Line { hunk, shows, change: None };
        self.unified.push(kept([None; 2]));
        self.side_by_side.push(kept([None; 2]));
        for run in lines.chunk_by(|a, b| is_kept(a) == is_kept(b)) {
            if is_kept(&run[0]) {
                let lines = run.iter().map(|(old, new)| kept([*old, *new]));
                self.unified.extend(lines.clone());
                self.side_by_side.extend(lines);
                continue;
            }
            let (removed, added): (Vec<_>, Vec<_>) =
                (run.iter().filter_map(|line| line.0).collect(), run.iter().filter_map(|line| line.1).collect());
            let pairs =
                (0..removed.len().max(added.len())).map(|at| [removed.get(at).copied(), added.get(at).copied()]);
            let changed = |shows, pair| Line { hunk, shows, change: Some(pair) };
            self.unified.extend(pairs.clone().take(removed.len()).map(|pair| changed([pair[OLD], None], pair)));
            self.unified.extend(pairs.clone().take(added.len()).map(|pair| changed([None, pair[NEW]], pair)));
            self.side_by_side.extend(pairs.map(|pair| changed(pair, pair)));
            self.counts = [self.counts[OLD] + removed.len(), self.counts[NEW] + added.len()];
        }
    }

    pub fn text(&self, side: usize, index: u32) -> &str {
        &self.sides[side].text[self.sides[side].line(index)]
    }

    /// These lines as a unified diff has them.
    pub fn quote(&self, lines: &[Line]) -> String {
        let quoted = |line: &Line| {
            let sides = if line.change.is_some() { &[(OLD, '-'), (NEW, '+')][..] } else { &[(NEW, ' ')] };
            String::from_iter(
                sides
                    .iter()
                    .filter_map(|(side, sign)| Some(format!("{sign}{}\n", self.text(*side, line.shows[*side]?)))),
            )
        };
        lines.iter().map(quoted).collect()
    }
}
