//! A cursor and a selection in a diff, and the scrolling that follows them.

use std::sync::Arc;

use ratatui::layout::{Position, Rect};

use super::patch::{Line, NEW, OLD, Patch};
use super::review::Comment;
use super::sheet::DiffSheet;
use crate::config::Secrets;
use crate::tui::component::{Cx, Mouse, Move, cut_left};
use crate::tui::look::Role;
use crate::tui::terminal::Canvas;
use crate::tui::text::{Place, Row, Scroll, Sheet};

/// How many rows stay in view beyond the cursor.
const MARGIN: usize = 3;

pub struct View {
    pub sheet: DiffSheet,
    scroll: Scroll,
    cursor: Place,
    /// The block of the cursor's file where the selection began.
    anchor: Option<usize>,
    area: Rect,
}

impl View {
    pub fn new(secrets: Arc<Secrets>, cx: &Cx) -> Self {
        let sheet = DiffSheet::new(cx.look.theme.clone(), cx.highlighter.clone(), secrets);
        Self { sheet, scroll: Scroll::from_top(), cursor: Place::default(), anchor: None, area: Rect::default() }
    }

    pub fn file(&self) -> usize {
        self.cursor.section
    }

    pub fn clear(&mut self) {
        self.sheet.files.clear();
        self.replace(Vec::new());
    }

    /// The cursor and the view stay with their lines, wherever those now are, so that a key acts on what was looked at.
    pub fn replace(&mut self, files: Vec<Arc<Patch>>) {
        let old = std::mem::replace(&mut self.sheet.files, files);
        self.sheet.forget_rows();
        let carry = |place: Place| {
            let Some(patch) = old.get(place.section) else { return Place::default() };
            match self.sheet.files.iter().position(|new| new.path == patch.path) {
                Some(section) => {
                    let lines = if self.sheet.is_side_by_side { &patch.side_by_side } else { &patch.unified };
                    Place { section, block: same_block(lines, place.block, self.sheet.lines(section)), ..place }
                }
                None => Place::at(place.section.min(self.sheet.files.len().saturating_sub(1)), 0),
            }
        };
        let (cursor, top) = (carry(self.cursor), carry(self.scroll.top.unwrap_or_default()));
        let is_same = old
            .get(self.cursor.section)
            .zip(self.sheet.files.get(cursor.section))
            .is_some_and(|(old, new)| old.id == new.id);
        (self.cursor, self.scroll.top, self.anchor) = (cursor, Some(top), self.anchor.filter(|_| is_same));
        if old.is_empty() {
            self.cursor = self.first_change(0, 0);
        }
    }

    pub fn use_comments(&mut self, comments: &[Comment]) {
        if self.sheet.comments != comments {
            self.sheet.comments = comments.into();
            self.sheet.forget_rows();
        }
    }

    pub fn step(&mut self, step: Move) {
        let (Place { section, block, .. }, Some(last)) = (self.cursor, self.sheet.sections().checked_sub(1)) else {
            return;
        };
        let cursor = match step {
            Move::Up if block == 0 && section > 0 => Place::at(section - 1, self.sheet.blocks(section - 1) - 1),
            Move::Up => Place::at(section, block.saturating_sub(1)),
            Move::Down if block + 1 < self.sheet.blocks(section) => Place::at(section, block + 1),
            Move::Down if section < last => Place::at(section + 1, 0),
            Move::Top => Place::default(),
            Move::Bottom => Place::at(last, self.sheet.blocks(last) - 1),
            Move::PageUp => return self.scroll_by(-self.scroll.page()),
            Move::PageDown => return self.scroll_by(self.scroll.page()),
            Move::Down | Move::Back => self.cursor,
        };
        self.go(cursor, MARGIN);
    }

    pub fn go_to_file(&mut self, file: usize) {
        if file < self.sheet.sections() {
            (self.cursor, self.anchor, self.scroll.top) = (self.first_change(file, 0), None, Some(Place::at(file, 0)));
        }
    }

    pub fn go_to_hunk(&mut self, forward: bool) {
        let (file, hunk) = (self.file(), self.hunk().and_then(|(_, hunk)| hunk).unwrap_or(1) as u32);
        let hunks = |file| self.sheet.lines(file).last().map_or(1, |line| line.hunk);
        let (file, hunk) = match forward {
            true if hunk < hunks(file) => (file, hunk + 1),
            true if file + 1 < self.sheet.sections() => (file + 1, 1),
            false if hunk > 1 => (file, hunk - 1),
            false if file > 0 => (file - 1, hunks(file - 1)),
            _ => (file, hunk),
        };
        self.go(self.first_change(file, hunk), self.scroll.height / 3);
    }

    /// The file under the cursor, and its hunk there if it has any.
    pub fn hunk(&self) -> Option<(Arc<Patch>, Option<usize>)> {
        let line = self.sheet.lines(self.file()).get(self.cursor.block.saturating_sub(1));
        Some((self.sheet.files.get(self.file())?.clone(), line.map(|line| line.hunk as usize)))
    }

    pub fn is_selecting(&self) -> bool {
        self.anchor.is_some()
    }

    pub fn toggle_selection(&mut self) {
        self.anchor = self.anchor.xor(Some(self.cursor.block));
    }

    /// The selected lines, or else the cursor's.
    pub fn take_selection(&mut self) -> Option<(Arc<Patch>, Vec<Line>)> {
        let blocks = self.selected();
        self.anchor = None;
        let lines = self.sheet.lines(self.file()).iter().take(*blocks.end()).skip(blocks.start().saturating_sub(1));
        Some((self.sheet.files.get(self.file())?.clone(), lines.copied().collect()))
    }

    pub fn toggle_layout(&mut self) {
        let line = self.cursor.block.checked_sub(1).and_then(|index| self.sheet.lines(self.file()).get(index)).copied();
        self.sheet.is_side_by_side ^= true;
        self.sheet.forget_rows();
        let is_same = |other: &Line| {
            line.is_some_and(|line| {
                let side = if line.shows[NEW].is_some() { NEW } else { OLD };
                other.hunk == line.hunk && other.shows[side] == line.shows[side]
            })
        };
        let block = self.sheet.lines(self.file()).iter().position(is_same).map_or(0, |index| index + 1);
        (self.anchor, self.scroll.top) = (None, Some(Place::at(self.file(), 0)));
        self.go(Place::at(self.file(), block), self.scroll.height / 3);
    }

    pub fn mouse(&mut self, mouse: Mouse, at: Position) {
        let row =
            self.scroll.shown.get(usize::from(at.y.saturating_sub(self.area.y))).filter(|_| self.area.contains(at));
        match (mouse, row.map(|(place, _)| Place::at(place.section, place.block))) {
            (Mouse::Wheel(rows), _) => self.scroll_by(rows),
            (Mouse::Press, Some(place)) => (self.cursor, self.anchor) = (place, None),
            (Mouse::Drag, Some(place)) if place.section == self.file() => {
                self.anchor.get_or_insert(self.cursor.block);
                self.cursor = place;
            }
            _ => {}
        }
    }

    pub fn draw(&mut self, canvas: &mut Canvas, area: Rect, has_focus: bool, cx: &Cx) {
        let theme = &cx.look.theme;
        self.area = area;
        self.sheet.begin_frame(theme, area.width.saturating_sub(1).into());
        self.scroll.show(&mut self.sheet, area.height.into());
        self.keep_cursor_in_view();
        for ((place, rows), mut line) in self.scroll.shown.iter().zip(area.rows()) {
            let (row, gutter) = (&rows[place.row], cut_left(&mut line, 1));
            row.paint(canvas, line);
            if has_focus && place.section == self.file() && self.selected().contains(&place.block) && !row.is_empty() {
                Row::of("▌", theme[if self.is_selecting() { Role::Warning } else { Role::Accent }])
                    .paint(canvas, gutter);
            }
        }
    }

    fn selected(&self) -> std::ops::RangeInclusive<usize> {
        let anchor = self.anchor.unwrap_or(self.cursor.block);
        anchor.min(self.cursor.block)..=anchor.max(self.cursor.block)
    }

    /// The first changed line of this hunk, or of any later one.
    fn first_change(&self, file: usize, hunk: u32) -> Place {
        let lines = self.sheet.lines(file);
        let start = lines.partition_point(|line| line.hunk < hunk);
        Place::at(
            file,
            lines[start..].iter().position(|line| line.change.is_some()).map_or(0, |index| start + index + 1),
        )
    }

    fn go(&mut self, cursor: Place, margin: usize) {
        self.anchor = self.anchor.filter(|_| cursor.section == self.file());
        self.cursor = cursor;
        self.scroll.reveal(&mut self.sheet, cursor, margin);
    }

    fn scroll_by(&mut self, rows: isize) {
        self.scroll.by(&mut self.sheet, rows);
    }

    /// So that a key never acts on something that cannot be seen.
    fn keep_cursor_in_view(&mut self) {
        let edges = self.scroll.shown.first().zip(self.scroll.shown.last());
        let Some([first, last]) =
            edges.map(|(first, last)| [first.0, last.0].map(|place| Place::at(place.section, place.block)))
        else {
            return;
        };
        let cursor = self.cursor.clamp(first, last);
        self.anchor = self.anchor.filter(|_| cursor.section == self.file());
        self.cursor = cursor;
    }
}

/// Where a block of `old` is in `new`. It goes by the old text's lines, which do not move as the file is edited.
fn same_block(old: &[Line], block: usize, new: &[Line]) -> usize {
    let Some(index) = block.checked_sub(1).filter(|index| *index < old.len()) else { return 0 };
    let in_hunk = |at: &usize| old[*at].hunk == old[index].hunk;
    let mut near = (0..=index).rev().take_while(in_hunk).chain((index..old.len()).take_while(in_hunk));
    let Some(landmark) = near.find(|at| old[*at].shows[OLD].is_some()) else { return block.min(new.len()) };
    match new.iter().position(|line| line.shows[OLD] >= old[landmark].shows[OLD]) {
        Some(found) if new[found].shows[OLD] == old[landmark].shows[OLD] => {
            let hunk = new[found].hunk;
            let (first, end) =
                (new.partition_point(|line| line.hunk < hunk), new.partition_point(|line| line.hunk <= hunk));
            (found + block).saturating_sub(landmark).clamp(first + 1, end)
        }
        Some(next) => next + 1,
        None => new.len(),
    }
}
