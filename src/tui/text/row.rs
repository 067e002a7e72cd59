//! A line of styled text. All text reaches the screen through here, and so none can carry an escape sequence.

use std::ops::Range;

use ratatui::buffer::CellWidth;
use ratatui::layout::{Position, Rect};
use ratatui::style::Style;
use unicode_segmentation::UnicodeSegmentation;

use crate::tui::terminal::Canvas;
use crate::util::text;

const TAB: &str = "    ";

#[derive(Clone, Debug, Default)]
pub struct Row {
    text: String,
    pieces: Vec<Piece>,
    /// For the cells after the text.
    fill: Style,
}

#[derive(Clone, Debug)]
struct Piece {
    /// In the row's text.
    span: Range<usize>,
    style: Style,
    /// What it shows of the source, byte for byte if the two are as long. `None` for decoration.
    source: Option<Range<usize>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Breaks {
    BetweenWords,
    Anywhere,
}

/// Calls `visit` with each grapheme's offset, text and width in cells, until it returns false.
fn each_grapheme(text: &str, mut visit: impl FnMut(usize, &str, usize) -> bool) {
    let (bytes, mut at) = (text.as_bytes(), 0);
    while at < bytes.len() {
        // Most text is ASCII, even on a row that has some that is not. Only what follows can join a character.
        let (grapheme, width) = match bytes[at].is_ascii() && bytes.get(at + 1).is_none_or(u8::is_ascii) {
            true => (&text[at..=at], 1),
            false => {
                text[at..].graphemes(true).next().map_or(("", 0), |grapheme| (grapheme, grapheme.cell_width().into()))
            }
        };
        if !visit(at, grapheme, width) {
            return;
        }
        at += grapheme.len();
    }
}

impl Piece {
    /// The source of these bytes of the row's text.
    fn source_of(&self, part: Range<usize>) -> Option<Range<usize>> {
        let source = self.source.clone()?;
        let shift = |at: usize| source.start + at.clamp(self.span.start, self.span.end) - self.span.start;
        Some(if source.len() == self.span.len() { shift(part.start)..shift(part.end) } else { source })
    }
}

impl Row {
    pub fn of(text: &str, style: Style) -> Self {
        Self::default().with(text, style)
    }

    pub fn with(mut self, text: &str, style: Style) -> Self {
        self.push(text, style, None);
        self
    }

    /// Whatever a terminal would act on is spelt out.
    pub fn push(&mut self, text: &str, style: Style, source: Option<Range<usize>>) {
        let part = |part: Range<usize>| {
            source.clone().map(|source| {
                if source.len() == text.len() { source.start + part.start..source.start + part.end } else { source }
            })
        };
        let mut done = 0;
        for (at, found) in text.match_indices(|c: char| c.is_control() || text::is_unprintable(c)) {
            self.push_safe(&text[done..at], style, part(done..at));
            done = at + found.len();
            self.push_safe(
                &if found == "\t" { TAB.into() } else { found.escape_default().to_string() },
                style,
                part(at..done),
            );
        }
        self.push_safe(&text[done..], style, part(done..text.len()));
    }

    fn push_safe(&mut self, text: &str, style: Style, source: Option<Range<usize>>) {
        if !text.is_empty() {
            self.pieces.push(Piece { span: self.text.len()..self.text.len() + text.len(), style, source });
            self.text.push_str(text);
        }
    }

    /// `part` of `source`, with a style laid over each of the `accents`, which are in order and do not overlap.
    pub fn accented(
        source: &str,
        part: Range<usize>,
        style: Style,
        accents: impl Iterator<Item = (Range<usize>, Style)>,
    ) -> Self {
        let (mut row, mut done) = (Self::default(), part.start);
        for (range, accent) in accents.take_while(|(range, _)| range.start < part.end) {
            let range = range.start.max(done)..range.end.min(part.end);
            // Accents can be for an earlier state of the text.
            if let Some(text) = source.get(range.clone()).filter(|text| !text.is_empty()) {
                row.push(&source[done..range.start], style, Some(done..range.start));
                row.push(text, style.patch(accent), Some(range.clone()));
                done = range.end;
            }
        }
        row.push(&source[done..part.end], style, Some(done..part.end));
        row
    }

    /// For a row that was made from a copy of its source: moves it from `from` to `to`.
    pub fn moved(mut self, from: usize, to: usize) -> Self {
        for source in self.pieces.iter_mut().filter_map(|piece| piece.source.as_mut()) {
            *source = source.start - from + to..source.end - from + to;
        }
        self
    }

    pub fn then(mut self, other: &Self) -> Self {
        other
            .pieces
            .iter()
            .for_each(|piece| self.push_safe(&other.text[piece.span.clone()], piece.style, piece.source.clone()));
        Self { fill: other.fill, ..self }
    }

    /// With `style` under all of it, out to the edge.
    pub fn filled(mut self, style: Style) -> Self {
        self.pieces.iter_mut().for_each(|piece| piece.style = style.patch(piece.style));
        Self { fill: style, ..self }
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    pub fn width(&self) -> usize {
        let mut total = 0;
        each_grapheme(&self.text, |_, _, width| {
            total += width;
            true
        });
        total
    }

    fn slice(&self, part: Range<usize>) -> Self {
        let mut row = Self { fill: self.fill, ..Self::default() };
        for piece in self.pieces.iter().filter(|piece| piece.span.start < part.end && piece.span.end > part.start) {
            let common = piece.span.start.max(part.start)..piece.span.end.min(part.end);
            row.push_safe(&self.text[common.clone()], piece.style, piece.source_of(common));
        }
        row
    }

    /// At least one row. A space at a break stays on the row before, where it may be one cell too many.
    pub fn wrap(self, width: usize, breaks: Breaks) -> Vec<Self> {
        if self.text.len() <= width {
            return vec![self];
        }
        let (mut starts, mut used, mut may_break) = (vec![0], 0, false);
        // The last place where the row could end, and how many cells it had used there.
        let mut chance = None;
        each_grapheme(&self.text, |at, grapheme, cells| {
            let is_space = grapheme == " " && breaks == Breaks::BetweenWords;
            // Scripts with wide characters have no spaces to break at.
            if breaks == Breaks::BetweenWords && !is_space && used > 0 && (may_break || cells > 1) {
                chance = Some((at, used));
            }
            if used > 0 && used + cells > width + usize::from(is_space) {
                let (start, before) = chance.take().filter(|_| !is_space).unwrap_or((at, used));
                starts.push(start);
                used -= before;
            }
            (used, may_break) = (used + cells, is_space || cells > 1);
            true
        });
        starts.push(self.text.len());
        starts.windows(2).map(|ends| self.slice(ends[0]..ends[1])).collect()
    }

    pub fn trimmed(&self) -> Self {
        self.slice(0..self.text.trim_end_matches(' ').len())
    }

    /// Cut short with an ellipsis if it is wider.
    pub fn clipped(self, width: usize) -> Self {
        if self.text.len() <= width || self.width() <= width {
            return self;
        }
        let (mut end, mut used) = (0, 0);
        each_grapheme(&self.text, |at, _, cells| {
            (end, used) = (at, used + cells);
            used < width
        });
        let style = self.pieces.iter().find(|piece| piece.span.contains(&end)).map(|piece| piece.style);
        self.slice(0..end).with(if width > 0 { "…" } else { "" }, style.unwrap_or_default())
    }

    /// Exactly this wide.
    pub fn fitted(self, width: usize) -> Self {
        let row = self.clipped(width);
        let (gap, fill) = (width.saturating_sub(row.width()), row.fill);
        row.with(&" ".repeat(gap), fill)
    }

    /// With `right` at the far edge. This row gives way if there is no room for both.
    pub fn spread(self, right: &Self, width: usize) -> Self {
        let room = width.saturating_sub(right.width());
        self.clipped(room.saturating_sub(usize::from(!right.is_empty()))).fitted(room).then(right)
    }

    /// All that it shows of the source.
    pub fn source(&self) -> Option<Range<usize>> {
        let mut sources = self.pieces.iter().filter_map(|piece| piece.source.clone());
        let first = sources.next()?;
        Some(first.start..sources.next_back().unwrap_or(first).end)
    }

    /// Calls `visit` with each grapheme's cells, text, piece and bytes, until it returns false.
    fn each_cell(&self, mut visit: impl FnMut(Range<usize>, &str, &Piece, Range<usize>) -> bool) {
        let (mut column, mut index) = (0, 0);
        each_grapheme(&self.text, |at, grapheme, width| {
            while self.pieces[index].span.end <= at {
                index += 1;
            }
            let piece = &self.pieces[index];
            column += width;
            visit(column - width..column, grapheme, piece, at..at + grapheme.len())
        });
    }

    /// The source that is shown at `column`. Over decoration, or past the end, it is the nearest empty range.
    pub fn source_at(&self, column: usize) -> Option<Range<usize>> {
        let mut found = self.source().map(|all| all.start..all.start);
        self.each_cell(|cells, _, piece, bytes| {
            if let Some(source) = piece.source_of(bytes).filter(|_| cells.start <= column) {
                found = Some(if cells.contains(&column) { source } else { source.end..source.end });
            }
            cells.end <= column
        });
        found
    }

    /// Where this offset of the source is shown, or else the row's end.
    pub fn column_of(&self, offset: usize) -> usize {
        let mut column = 0;
        self.each_cell(|cells, _, piece, bytes| {
            let is_before = piece.source_of(bytes).is_none_or(|source| source.end <= offset);
            column = if is_before { cells.end } else { cells.start };
            is_before
        });
        column
    }

    /// On the first line of `area`.
    pub fn paint(&self, canvas: &mut Canvas, area: Rect) {
        self.paint_marked(canvas, area, &[]);
    }

    /// With a style over each of these parts of the source.
    pub fn paint_marked(&self, canvas: &mut Canvas, area: Rect, marks: &[(Range<usize>, Style)]) {
        let (area, mut used) = (area.intersection(canvas.area), 0);
        if area.is_empty() {
            return;
        }
        // Most rows are nothing but ASCII after their margin, and need not be taken apart.
        let is_simple = |piece: &Piece| {
            self.text[piece.span.clone()].is_ascii()
                && self.text.as_bytes().get(piece.span.end).is_none_or(u8::is_ascii)
        };
        let simple =
            if marks.is_empty() { self.pieces.iter().rev().take_while(|piece| is_simple(piece)).count() } else { 0 };
        let tail = &self.pieces[self.pieces.len() - simple..];
        let mut is_full = false;
        self.each_cell(|cells, grapheme, piece, bytes| {
            if tail.first().is_some_and(|first| bytes.start >= first.span.start) {
                return false;
            }
            let (fits, mut style) = (cells.end <= area.width.into(), piece.style);
            for (range, mark) in marks {
                if piece
                    .source_of(bytes.clone())
                    .is_some_and(|source| source.start < range.end && range.start < source.end)
                {
                    style = style.patch(*mark);
                }
            }
            if fits && !cells.is_empty() {
                canvas.put(Position::new(area.x + cells.start as u16, area.y), grapheme, cells.len(), style);
                used = cells.end as u16;
            }
            is_full = !fits;
            fits
        });
        for piece in tail.iter().filter(|_| !is_full) {
            let text = &self.text[piece.span.clone()];
            if let width @ 1.. = text.len().min((area.width - used).into()) {
                canvas.put(Position::new(area.x + used, area.y), &text[..width], width, piece.style);
                used += width as u16;
            }
        }
        if self.fill != Style::new() {
            canvas.tint(Rect { x: area.x + used, width: area.width - used, ..area }, self.fill);
        }
    }
}

#[cfg(test)]
impl std::fmt::Display for Row {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.text.trim_end())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sourced(text: &str) -> Row {
        Row::accented(text, 0..text.len(), Style::new(), std::iter::empty())
    }

    #[test]
    fn wrapping_counts_cells_and_keeps_graphemes_whole() {
        for (text, width, rows) in [
            ("one two three", 7, vec!["one two", "three"]),
            ("a verylongword", 5, vec!["a", "veryl", "ongwo", "rd"]),
            ("한글한글한", 5, vec!["한글", "한글", "한"]),
            ("a👩‍👩‍👧‍👦👩‍👩‍👧‍👦", 4, vec!["a👩‍👩‍👧‍👦", "👩‍👩‍👧‍👦"]),
            ("at 9\u{202f}AM", 5, vec!["at", "9\u{202f}AM"]),
            ("中", 1, vec!["中"]),
        ] {
            assert_eq!(
                Vec::from_iter(sourced(text).wrap(width, Breaks::BetweenWords).iter().map(Row::to_string)),
                rows
            );
        }
    }

    #[test]
    fn cells_and_source_lead_to_each_other() {
        let row = Row::of("> ", Style::new()).then(&sourced("a\t中\x1b"));
        assert_eq!(row.to_string(), "> a    中\\u{1b}");
        assert_eq!(
            [0, 2, 4, 8, 10, 99].map(|column| row.source_at(column).unwrap()),
            [0..0, 0..1, 1..2, 2..5, 5..6, 6..6]
        );
        assert_eq!([0, 1, 2, 5, 6].map(|offset| row.column_of(offset)), [2, 3, 7, 9, 15]);
    }
}
