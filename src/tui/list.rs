//! A list with a cursor, and fuzzy matching for the lists that are filtered.

use nucleo_matcher::pattern::{AtomKind, CaseMatching, Normalization, Pattern};
use nucleo_matcher::{Config, Matcher, Utf32Str};
use ratatui::layout::{Position, Rect};
use ratatui::style::Style;

use super::component::Menu;
use super::look::{Role, Theme};
use super::terminal::Canvas;
use super::text::Row;

#[derive(Default)]
pub struct List {
    pub cursor: Option<usize>,
    top: usize,
    area: Rect,
}

impl List {
    pub fn at(cursor: Option<usize>) -> Self {
        Self { cursor, ..Self::default() }
    }

    /// Down by this many, or up if it is negative.
    pub fn step(&mut self, by: isize, count: usize) {
        let moved = self.cursor.map_or(if by >= 0 { 0 } else { usize::MAX }, |cursor| cursor.saturating_add_signed(by));
        self.cursor = count.checked_sub(1).map(|last| moved.min(last));
    }

    /// Does what an action does to the cursor, which may be nothing. Single steps go round.
    pub fn act(&mut self, action: Menu, count: usize) {
        let page = self.area.height.max(1) as isize;
        match action {
            Menu::Up if self.cursor == Some(0) => self.step(isize::MAX, count),
            Menu::Down if self.cursor.is_some_and(|cursor| cursor + 1 == count) => self.cursor = Some(0),
            Menu::Up => self.step(-1, count),
            Menu::Down => self.step(1, count),
            Menu::PageUp => self.step(-page, count),
            Menu::PageDown => self.step(page, count),
            Menu::Accept | Menu::Complete | Menu::Close => {}
        }
    }

    pub fn hit(&self, at: Position, count: usize) -> Option<usize> {
        self.area.contains(at).then(|| self.top + usize::from(at.y - self.area.y)).filter(|index| *index < count)
    }

    /// `row` is given an index and a width.
    pub fn draw(
        &mut self,
        canvas: &mut Canvas,
        area: Rect,
        count: usize,
        theme: &Theme,
        row: impl Fn(usize, usize) -> Row,
    ) {
        let height = usize::from(area.height);
        let cursor = self.cursor.unwrap_or(self.top);
        self.top = self.top.max((cursor + 1).saturating_sub(height)).min(cursor).min(count.saturating_sub(height));
        self.area = area;
        let width = usize::from(area.width.saturating_sub(3));
        for (index, line) in (self.top..count).zip(area.rows()) {
            let (mark, fill) =
                if self.cursor == Some(index) { ("› ", theme[Role::Cursor]) } else { ("  ", Style::new()) };
            Row::of(mark, theme[Role::Accent]).then(&row(index, width).clipped(width)).filled(fill).paint(canvas, line);
        }
    }
}

/// The indexes of the texts that match, best first. With no query, all of them in order.
pub fn ranked<'a>(query: &str, texts: impl Iterator<Item = &'a str>) -> Vec<usize> {
    let pattern = Pattern::new(query, CaseMatching::Ignore, Normalization::Smart, AtomKind::Fuzzy);
    let (mut matcher, mut buffer) = (Matcher::new(Config::DEFAULT.match_paths()), Vec::new());
    let score =
        |(index, text): (usize, &str)| Some((pattern.score(Utf32Str::new(text, &mut buffer), &mut matcher)?, index));
    let mut scored: Vec<_> = texts.enumerate().filter_map(score).collect();
    scored.sort_by_key(|(score, _)| std::cmp::Reverse(*score));
    scored.into_iter().map(|(_, index)| index).collect()
}
