//! A box of text to edit.
//!
//! tui-textarea holds the text, the words and the undo history. It counts in characters, so the caret's steps and
//! the layout are made here, in graphemes and cells.

use std::ops::Range;
use std::sync::Arc;

use ratatui::layout::{Position, Rect};
use ratatui::style::Style;
use tui_textarea::{CursorMove, TextArea};
use unicode_segmentation::UnicodeSegmentation;

use crate::protocol::Draft;
use crate::tui::look::{Actions, Offers, Role, Theme, actions};
use crate::tui::terminal::Canvas;
use crate::tui::text::{Breaks, Row};
use crate::util::text;

/// A paste with more lines or bytes than these is folded.
const SHORT_PASTE: (usize, usize) = (10, 1000);
/// The box holds no more than this unfolded, so that a key always costs little.
pub const LONGEST_UNFOLDED: usize = 32 << 10;

actions! {
    /// Editing text
    Edit in "edit" {
        /// Move left
        Left,
        /// Move right
        Right,
        /// Move up
        Up,
        /// Move down
        Down,
        /// Move a word left
        WordLeft,
        /// Move a word right
        WordRight,
        /// Go to the last letter of the word
        WordEnd,
        /// Move left, but not to the line above
        StepBack,
        /// Go to the start of the line
        LineStart,
        /// Go to the end of the line
        LineEnd,
        /// Delete to the left
        DeleteLeft,
        /// Delete to the right
        DeleteRight,
        /// Cut the word to the left
        CutWordLeft,
        /// Cut the word to the right
        CutWordRight,
        /// Cut to the start of the line
        CutToStart,
        /// Cut to the end of the line
        CutToEnd,
        /// Cut the whole line
        CutLine,
        /// Put back what was last cut
        Put,
        /// Undo an edit to the text
        Undo,
        /// Redo an edit to the text
        Redo,
    }
}

#[derive(Default)]
pub struct Editor {
    area: TextArea<'static>,
    /// The area's lines, joined.
    text: String,
    /// Those that have been cut are kept, since undo can bring their labels back.
    pastes: Vec<(String, Arc<str>)>,
    pub is_masked: bool,
    /// Each row, after the offset that it starts at.
    rows: Vec<(usize, Row)>,
    /// The width that `rows` are for, or zero if the text has changed since.
    laid_for: u16,
    top: usize,
    shown_in: Rect,
}

impl Editor {
    pub fn offer(&self, offers: &mut Offers) {
        offers.add(Edit::ALL);
    }

    /// With a label in place of each large paste.
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    pub fn draft(&self) -> Draft {
        let pastes = self.pastes.iter().filter(|(label, _)| self.text.contains(label));
        Draft { text: self.text.clone(), pastes: pastes.cloned().collect() }
    }

    /// With each paste in place of its label.
    pub fn whole_text(&self) -> String {
        let (mut whole, mut done) = (String::new(), 0);
        for (range, paste) in self.folds() {
            whole.extend([&self.text[done..range.start], paste]);
            done = range.end;
        }
        whole + &self.text[done..]
    }

    pub fn whole(draft: &Draft) -> String {
        Self { text: draft.text.clone(), pastes: draft.pastes.clone(), ..Self::default() }.whole_text()
    }

    pub fn has_folds(&self) -> bool {
        !self.folds().is_empty()
    }

    pub fn set(&mut self, Draft { text, pastes }: Draft) {
        self.pastes.retain(|(label, _)| pastes.iter().all(|(other, _)| label != other));
        self.pastes.extend(pastes);
        let text = self.fitted(&text);
        self.replace(0..self.text.len(), &text);
    }

    /// The text, or a label for it if it is too long for the box.
    pub fn fitted(&mut self, text: &str) -> String {
        if text.len() > LONGEST_UNFOLDED { self.fold(text) } else { text.into() }
    }

    pub fn insert(&mut self, typed: &str) {
        let clean = text::printable(typed);
        let is_large = clean.len() > SHORT_PASTE.1 || clean.lines().count() > SHORT_PASTE.0;
        let text = if is_large { self.fold(&clean) } else { clean.into_owned() };
        self.replace(self.caret()..self.caret(), &text);
    }

    fn fold(&mut self, paste: &str) -> String {
        let size = match paste.lines().count() {
            1 => text::count(paste.chars().count(), "character"),
            lines => text::count(lines, "line"),
        };
        let labels = (1..).map(|number| format!("[paste {number}: {size}]"));
        let label = labels.skip(self.pastes.len()).find(|label| self.pastes.iter().all(|(used, _)| used != label));
        let label = label.unwrap_or_default();
        self.pastes.push((label.clone(), paste.into()));
        label
    }

    pub fn replace(&mut self, range: Range<usize>, with: &str) {
        let cut = self.area.yank_text();
        self.cut(range);
        self.area.set_yank_text(cut);
        self.area.insert_str(with);
        self.changed();
    }

    pub fn caret(&self) -> usize {
        let tui_textarea::DataCursor(row, column) = self.area.cursor();
        let lines = self.area.lines();
        let above: usize = lines[..row].iter().map(|line| line.len() + 1).sum();
        above + lines[row].chars().take(column).map(char::len_utf8).sum::<usize>()
    }

    pub fn act(&mut self, edit: Edit) {
        let caret = self.caret();
        let start = self.text[..caret].rfind('\n').map_or(0, |end| end + 1);
        let end = self.text[caret..].find('\n').map_or(self.text.len(), |end| caret + end);
        let (left, right) = (self.stop_before(caret.saturating_sub(1)), self.stop_after(caret + 1));
        match edit {
            Edit::Left => self.jump(left),
            Edit::Right => self.jump(right),
            Edit::Up => _ = self.move_by_row(-1),
            Edit::Down => _ = self.move_by_row(1),
            Edit::WordLeft => self.move_by_word(false),
            Edit::WordRight => self.move_by_word(true),
            Edit::WordEnd => {
                self.area.move_cursor(CursorMove::WordEnd);
                self.jump(self.stop_after(self.caret()));
            }
            Edit::StepBack => self.jump(left.max(start)),
            Edit::LineStart => self.jump(start),
            Edit::LineEnd => self.jump(end),
            Edit::DeleteLeft => self.replace(left..caret, ""),
            Edit::DeleteRight => self.replace(caret..right, ""),
            Edit::CutWordLeft | Edit::CutWordRight => {
                self.move_by_word(edit == Edit::CutWordRight);
                self.cut(caret.min(self.caret())..caret.max(self.caret()));
            }
            Edit::CutToStart => self.cut(start.min(left)..caret),
            Edit::CutToEnd => self.cut(caret..end.max(right)),
            Edit::CutLine if end < self.text.len() => self.cut(start..end + 1),
            Edit::CutLine => self.cut(start.saturating_sub(1)..end),
            Edit::Put => _ = self.area.paste(),
            Edit::Undo => _ = self.area.undo(),
            Edit::Redo => _ = self.area.redo(),
        }
        self.changed();
    }

    /// Says whether there was such a row.
    pub fn move_by_row(&mut self, by: isize) -> bool {
        self.lay_out(self.shown_in.width);
        let (row, column) = self.caret_cell();
        let target = row.checked_add_signed(by).filter(|row| *row < self.rows.len());
        target.inspect(|row| self.jump_to_cell(*row, column)).is_some()
    }

    pub fn click(&mut self, at: Position) -> bool {
        let is_inside = self.shown_in.contains(at);
        if is_inside {
            self.lay_out(self.shown_in.width);
            let row = (self.top + usize::from(at.y - self.shown_in.y)).min(self.rows.len() - 1);
            self.jump_to_cell(row, usize::from(at.x - self.shown_in.x));
        }
        is_inside
    }

    pub fn height(&mut self, width: u16) -> u16 {
        self.lay_out(width);
        self.rows.len().try_into().unwrap_or(u16::MAX)
    }

    /// `hint` is shown while it is empty.
    pub fn draw(&mut self, canvas: &mut Canvas, area: Rect, has_focus: bool, hint: &str, theme: &Theme) {
        self.shown_in = area;
        self.lay_out(area.width);
        let ((row, column), height) = (self.caret_cell(), usize::from(area.height));
        self.top = self.top.min(self.rows.len().saturating_sub(height)).max((row + 1).saturating_sub(height)).min(row);
        let folds: Vec<_> = self.folds().into_iter().map(|(range, _)| (range, theme[Role::Code])).collect();
        self.rows[self.top..]
            .iter()
            .zip(area.rows())
            .for_each(|((_, row), line)| row.paint_marked(canvas, line, &folds));
        if self.is_empty() {
            Row::of(hint, theme[Role::Muted]).clipped(area.width.into()).paint(canvas, area);
        }
        if has_focus && !area.is_empty() {
            let column = column.min(usize::from(area.width) - 1) as u16;
            canvas.caret = Some(Position::new(area.x + column, area.y + (row - self.top) as u16));
        }
    }

    fn lay_out(&mut self, width: u16) {
        // The caret needs a cell after the text.
        let width = width.max(2);
        if std::mem::replace(&mut self.laid_for, width) == width {
            return;
        }
        self.rows.clear();
        let mut start = 0;
        for line in self.text.split('\n') {
            let mut row = Row::default();
            let shown = if self.is_masked { &"*".repeat(line.len()) } else { line };
            row.push(shown, Style::new(), Some(start..start + line.len()));
            let rows = row.wrap(usize::from(width) - 1, Breaks::BetweenWords).into_iter();
            self.rows.extend(rows.map(|row| (row.source().map_or(start, |source| source.start), row)));
            start += line.len() + 1;
        }
    }

    fn caret_cell(&self) -> (usize, usize) {
        let caret = self.caret();
        let row = self.rows.partition_point(|(start, _)| *start <= caret).saturating_sub(1);
        (row, self.rows[row].1.column_of(caret))
    }

    fn jump_to_cell(&mut self, row: usize, column: usize) {
        let (start, cells) = &self.rows[row];
        // The end of a wrapped row is the start of the next.
        let last = self.rows.get(row + 1).map_or(usize::MAX, |(next, _)| next.saturating_sub(1));
        self.jump(self.stop_before(cells.source_at(column).map_or(*start, |source| source.start).min(last)));
    }

    fn move_by_word(&mut self, forward: bool) {
        self.area.move_cursor(if forward { CursorMove::WordForward } else { CursorMove::WordBack });
        self.jump(if forward { self.stop_after(self.caret()) } else { self.stop_before(self.caret()) });
    }

    fn folds(&self) -> Vec<(Range<usize>, &str)> {
        let mut folds = Vec::new();
        for (label, paste) in &self.pastes {
            folds.extend(self.text.match_indices(label).map(|(at, _)| (at..at + label.len(), &**paste)));
        }
        folds.sort_by_key(|(range, _)| range.start);
        folds
    }

    /// The grapheme, or the whole label, that `offset` is strictly inside.
    fn unit_around(&self, offset: usize) -> Option<Range<usize>> {
        let line = self.text[..self.text.floor_char_boundary(offset)].rfind('\n').map_or(0, |end| end + 1);
        let graphemes =
            self.text[line..].grapheme_indices(true).map(|(at, grapheme)| line + at..line + at + grapheme.len());
        let mut units =
            self.folds().into_iter().map(|(range, _)| range).chain(graphemes.take_while(|unit| unit.start < offset));
        units.find(|unit| unit.start < offset && offset < unit.end)
    }

    fn stop_before(&self, offset: usize) -> usize {
        self.unit_around(offset).map_or(offset, |unit| unit.start)
    }

    fn stop_after(&self, offset: usize) -> usize {
        self.unit_around(offset).map_or(offset, |unit| unit.end).min(self.text.len())
    }

    fn jump(&mut self, offset: usize) {
        if offset != self.caret() {
            let before = &self.text[..offset];
            let (row, column) =
                (before.matches('\n').count(), before.rsplit('\n').next().unwrap_or_default().chars().count());
            self.area.move_cursor(CursorMove::Jump(
                row.try_into().unwrap_or(u16::MAX),
                column.try_into().unwrap_or(u16::MAX),
            ));
        }
    }

    fn cut(&mut self, range: Range<usize>) {
        self.jump(range.start);
        self.area.delete_str(self.text[range].chars().count());
    }

    fn changed(&mut self) {
        (self.text, self.laid_for) = (self.area.lines().join("\n"), 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_caret_moves_and_deletes_by_grapheme_and_is_placed_by_cell() {
        let units = ["한", "\u{1100}\u{1173}\u{11af}", "👩‍👩‍👧‍👦", "\u{202f}", "e\u{301}", "🇰🇷"];
        let mut editor = Editor::default();
        editor.insert(&units.concat());
        let mut columns = Vec::new();
        for _ in units {
            editor.lay_out(40);
            columns.push(editor.caret_cell().1);
            editor.act(Edit::Left);
        }
        assert_eq!((columns, editor.caret()), (vec![10, 8, 7, 6, 4, 2], 0));
        [Edit::Right, Edit::Right, Edit::DeleteRight, Edit::DeleteLeft].into_iter().for_each(|edit| editor.act(edit));
        assert_eq!(editor.text(), "한\u{202f}e\u{301}🇰🇷");
    }

    #[test]
    fn a_folded_paste_is_one_thing_that_no_edit_can_break() {
        let (paste, mut random) = ("line\n".repeat(50), fastrand::Rng::with_seed(3));
        let mut editor = Editor { shown_in: Rect::new(0, 0, 12, 5), ..Editor::default() };
        for _ in 0..3000 {
            match random.usize(..8) {
                0 => editor.insert(&paste),
                1 => editor.insert(["a b", "\n", "中", "\t"][random.usize(..4)]),
                _ => editor.act(Edit::ALL[random.usize(..Edit::ALL.len())]),
            }
            let whole = editor.whole_text();
            assert!(
                !whole.contains(['[', ']']) && whole.matches("line\n").count().is_multiple_of(50),
                "{}",
                editor.text()
            );
            if editor.text().len() > 200 {
                editor.set(Draft::default());
            }
        }
    }
}
