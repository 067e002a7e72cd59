//! How a diff looks. Only the lines in view are laid out, compared by word or highlighted.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use ratatui::style::Style;
use similar::{Algorithm, DiffOp};
use unicode_segmentation::UnicodeSegmentation;

use super::patch::{Line, NEW, OLD, Pair, Patch};
use super::review::Comment;
use crate::checkpoint::LINK;
use crate::commands::history::without_lines;
use crate::config::Secrets;
use crate::tui::look::{Role, Theme};
use crate::tui::text::{Breaks, Highlighter, Row, Sheet, Tokens};
use crate::util::text;

/// Lines are highlighted this many at a time.
const CHUNK: usize = 64;
/// The rest of a longer line is only counted.
const LONGEST_LINE: usize = 2000;
const LONGEST_COMPARED: usize = 600;
const MOST_CACHED: usize = 600;

/// A section is a file. Its first block is its heading, and the rest are its lines.
pub struct DiffSheet {
    pub files: Vec<Arc<Patch>>,
    pub is_side_by_side: bool,
    pub comments: Vec<Comment>,
    theme: Rc<Theme>,
    width: usize,
    secrets: Arc<Secrets>,
    highlighter: Highlighter,
    /// By the file's id, the side and the chunk.
    tokens: HashMap<(u64, usize, usize), Tokens>,
    rows: HashMap<(usize, usize), Rc<[Row]>>,
}

impl DiffSheet {
    pub fn new(theme: Rc<Theme>, highlighter: Highlighter, secrets: Arc<Secrets>) -> Self {
        let (tokens, rows) = Default::default();
        Self {
            files: Vec::new(),
            is_side_by_side: false,
            comments: Vec::new(),
            theme,
            width: 80,
            secrets,
            highlighter,
            tokens,
            rows,
        }
    }

    pub fn begin_frame(&mut self, theme: &Rc<Theme>, width: usize) {
        let answers = self.tokens.values_mut().map(Tokens::receive).filter(|has_come| *has_come).count();
        if answers > 0 || width != self.width || !Rc::ptr_eq(theme, &self.theme) || self.rows.len() > MOST_CACHED {
            (self.theme, self.width) = (theme.clone(), width);
            self.forget_rows();
        }
        if self.tokens.len() > MOST_CACHED {
            self.tokens.clear();
        }
    }

    /// Call this after changing any of its fields.
    pub fn forget_rows(&mut self) {
        self.rows.clear();
    }

    pub fn lines(&self, file: usize) -> &[Line] {
        self.files
            .get(file)
            .map_or(&[], |patch| if self.is_side_by_side { &patch.side_by_side } else { &patch.unified })
    }

    fn lay_out(&mut self, file: usize, block: usize) -> Vec<Row> {
        let (theme, width) = (self.theme.clone(), self.width);
        let Some(patch) = self.files.get(file).cloned() else { return Vec::new() };
        let line = block.checked_sub(1).and_then(|index| self.lines(file).get(index)).copied();
        let mut rows = match line {
            None if block == 0 => {
                let heading = Row::of(" ", Style::new()).then(&summary(
                    &patch,
                    theme[Role::Key],
                    width.saturating_sub(2),
                    &theme,
                ));
                (file > 0).then(Row::default).into_iter().chain([heading.filled(theme[Role::Bar])]).collect()
            }
            None => Row::of(&format!(" {}", without_lines(&patch.diff.sides)), theme[Role::Muted])
                .wrap(width, Breaks::BetweenWords),
            Some(Line { hunk, shows: [None, None], .. }) => {
                let hunks = patch.unified.last().map_or(1, |last| last.hunk);
                let label = format!(" hunk {hunk} of {hunks} ");
                vec![
                    Row::of("┄┄", theme[Role::Border])
                        .with(&label, theme[Role::Hunk])
                        .with(&"┄".repeat(width), theme[Role::Border]),
                ]
            }
            Some(line) if self.is_side_by_side => {
                let left_width = width.saturating_sub(1) / 2;
                let [left, right] = [(OLD, left_width), (NEW, width.saturating_sub(left_width + 1))]
                    .map(|(side, width)| self.half(&patch, line, side, width));
                let part = |rows: &[Row], at: usize| rows.get(at).cloned().unwrap_or_default();
                let join =
                    |at| part(&left, at).fitted(left_width).with("│", theme[Role::Border]).then(&part(&right, at));
                (0..left.len().max(right.len())).map(join).collect()
            }
            Some(line) => self.half(&patch, line, if line.shows[NEW].is_some() { NEW } else { OLD }, width),
        };
        // A comment whose line has gone is shown under the file's name.
        let is_here = |comment: &&Comment| match line {
            _ if comment.path != patch.path => false,
            Some(line) => comment.is_on(&line),
            None => block == 0 && !self.lines(file).iter().any(|line| comment.is_on(line)),
        };
        for words in self.comments.iter().filter(is_here).flat_map(|comment| comment.text.lines()) {
            let wrapped =
                Row::of(words, theme[Role::Warning]).wrap(width.saturating_sub(9).max(1), Breaks::BetweenWords);
            rows.extend(wrapped.iter().map(|row| Row::of("     ┃ ", theme[Role::Warning]).then(row)));
        }
        rows
    }

    /// One side of a line, with its number and sign.
    fn half(&mut self, patch: &Patch, line: Line, side: usize, width: usize) -> Vec<Row> {
        let (Some(index), theme, whole) = (line.shows[side], &*self.theme, &patch.sides[side]) else {
            return Vec::new();
        };
        let full = whole.line(index);
        let range = full.start..whole.text.floor_char_boundary(full.end.min(full.start + LONGEST_LINE));
        let chunk = index as usize / CHUNK;
        let tokens = self.tokens.entry((patch.id, side, chunk)).or_default();
        self.highlighter.ask(tokens, &patch.path, &whole.text, whole.span(chunk * CHUNK..(chunk + 1) * CHUNK));
        let (sign, sign_role, line_role, word_role) = match side {
            _ if line.change.is_none() => (" ", Role::Muted, None, Role::Text),
            OLD => ("-", Role::Error, Some(Role::Removed), Role::RemovedWord),
            _ => ("+", Role::Good, Some(Role::Added), Role::AddedWord),
        };

        let coloured = |part: Range<usize>| {
            Row::accented(
                &whole.text,
                part.clone(),
                Style::new(),
                tokens.after(part.start).map(|(range, role)| (range, theme[role])),
            )
        };
        let (mut code, mut done) = (Row::default(), range.start);
        for words in line.change.into_iter().flat_map(|pair| changed_words(patch, pair, side)) {
            code = code
                .then(&coloured(done..range.start + words.start))
                .with(&whole.text[range.clone()][words.clone()], theme[word_role]);
            done = range.start + words.end;
        }
        code = match self.secrets.redact(&whole.text[range.clone()]) {
            std::borrow::Cow::Owned(redacted) => Row::of(&redacted, Style::new()),
            _ => code.then(&coloured(done..range.end)),
        };
        if range.end < full.end {
            code = code.with(&format!("… and {}", text::count(full.end - range.end, "byte")), theme[Role::Muted]);
        } else if whole.lacks_last_ending
            && [patch.diff.modes.0, patch.diff.modes.1][side] != Some(LINK)
            && index as usize + 1 == whole.count()
            && line.change.is_some()
        {
            code = code.with("  (no line ending)", theme[Role::Muted]);
        }

        let digits = patch.sides[OLD].count().max(patch.sides[NEW].count()).max(100).ilog10() as usize + 1;
        let rows =
            code.wrap(width.saturating_sub(digits + 4).max(1), Breaks::BetweenWords).into_iter().enumerate().map(
                |(at, row)| {
                    let (number, sign) = if at == 0 { ((index + 1).to_string(), sign) } else { (String::new(), " ") };
                    let gutter = Row::of(&format!("{number:>digits$} "), theme[Role::Muted])
                        .with(sign, theme[sign_role])
                        .with(" ", Style::new());
                    gutter.then(&row).filled(line_role.map(|role| theme[role]).unwrap_or_default())
                },
            );
        rows.collect()
    }
}

impl Sheet for DiffSheet {
    fn sections(&self) -> usize {
        self.files.len()
    }

    fn blocks(&mut self, section: usize) -> usize {
        1 + self.lines(section).len().max(1)
    }

    fn rows(&mut self, section: usize, block: usize) -> Rc<[Row]> {
        if !self.rows.contains_key(&(section, block)) {
            let rows = self.lay_out(section, block).into();
            self.rows.insert((section, block), rows);
        }
        self.rows[&(section, block)].clone()
    }
}

/// A file's state, name and counts. A long name loses its start.
pub fn summary(patch: &Patch, name_style: Style, width: usize, theme: &Theme) -> Row {
    let (mark, role) = match patch.diff.modes {
        (None, _) => ("A ", Role::Good),
        (_, None) => ("D ", Role::Error),
        _ => ("M ", Role::Warning),
    };
    let counts = counts(patch.counts, theme);
    let (room, mut name) = (width.saturating_sub(counts.width() + 4), patch.path.as_str());
    while let Some((_, rest)) = name.split_once('/').filter(|_| name.chars().count() > room) {
        name = rest;
    }
    let cut = if name.len() < patch.path.len() { "…/" } else { "" };
    let mode = match patch.diff.modes {
        (_, Some(LINK)) | (Some(LINK), None) => " (link)".into(),
        (Some(old), Some(new)) if old != new && old != 0 => format!(" (mode {old:o} to {new:o})"),
        _ => String::new(),
    };
    Row::of(mark, theme[role])
        .with(cut, name_style)
        .with(name, name_style)
        .with(&mode, theme[Role::Warning])
        .spread(&counts, width)
}

pub fn counts(counts: [usize; 2], theme: &Theme) -> Row {
    let shown = [(counts[NEW], " +", Role::Good), (counts[OLD], " -", Role::Error)]
        .into_iter()
        .filter(|(count, ..)| *count > 0);
    shown.fold(Row::default(), |row, (count, sign, role)| row.with(&format!("{sign}{count}"), theme[role]))
}

/// The parts of one side of a changed line that the other lacks. None if the two have little in common.
fn changed_words(patch: &Patch, pair: Pair, side: usize) -> Vec<Range<usize>> {
    let [Some(old), Some(new)] = pair else { return Vec::new() };
    let texts = [patch.text(OLD, old), patch.text(NEW, new)];
    if texts.iter().any(|text| text.len() > LONGEST_COMPARED) {
        return Vec::new();
    }
    let words =
        texts.map(|text| Vec::from_iter(text.split_word_bounds().flat_map(|word| word.split_inclusive(['.', ':']))));
    let offset = |index: usize| words[side][..index].iter().map(|word| word.len()).sum::<usize>();
    let changes = similar::capture_diff_slices(Algorithm::Myers, &words[OLD], &words[NEW]);
    let changes = changes.iter().filter(|change| !matches!(change, DiffOp::Equal { .. }));
    let parts = changes.map(|change| if side == OLD { change.old_range() } else { change.new_range() });
    let parts: Vec<_> =
        parts.filter(|part| !part.is_empty()).map(|part| offset(part.start)..offset(part.end)).collect();
    let (changed, indent) =
        (parts.iter().map(Range::len).sum::<usize>(), texts[side].len() - texts[side].trim_start().len());
    let kept = (texts[side].len() - changed).saturating_sub(indent);
    if kept * 3 < texts[OLD].trim().len().min(texts[NEW].trim().len()) { Vec::new() } else { parts }
}
