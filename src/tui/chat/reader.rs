//! Reading the conversation: scrolling, opening, searching, selecting and copying.

use std::ops::Range;

use ratatui::layout::{Position, Rect};

use super::item::Kind;
use super::search::Search;
use super::transcript::Transcript;
use crate::commands::history::{self, Scope};
use crate::protocol::{Seq, SessionId};
use crate::runtime::Runtime;
use crate::tui::component::{Cx, Effect, Mouse, Move, cut_bottom, cut_left, inset};
use crate::tui::dialog::{Entry, Picker};
use crate::tui::look::{Role, actions};
use crate::tui::tasks::Task;
use crate::tui::terminal::Canvas;
use crate::tui::text::{Document, Format, Place, Row, Scroll, Sheet, code_blocks};
use crate::util::text;

actions! {
    /// The conversation
    Read in "chat" {
        /// Scroll up a page
        PageUp,
        /// Scroll down a page
        PageDown,
        /// Go to the start of the conversation
        Top,
        /// Go to the end of the conversation
        Bottom,
        /// Step through the conversation, to open or copy things
        Browse,
        /// Search the conversation
        Search,
        /// Open or close all calls and reasoning
        OpenAll,
    }
}

actions! {
    /// Stepping through the conversation
    Browse in "browse" {
        /// Open or close this call or reasoning
        Open,
        /// Copy this message as it was written
        Copy,
        /// Copy a code block or command of this message
        CopyCode,
    }
}

/// An item, and a grapheme of its source.
type Point = (usize, (usize, usize));

pub struct Reader {
    pub transcript: Transcript,
    scroll: Scroll,
    /// The item that keys act on, while the person steps through them.
    pub cursor: Option<usize>,
    pub search: Option<Search>,
    /// Where the button went down, and where it has been dragged to.
    selection: Option<(Point, Option<Point>)>,
    /// Each diff that is being read, with the id of the call's document that it is for.
    patches: Vec<(u64, Option<Task<String>>)>,
    area: Rect,
    runtime: Runtime,
    session: SessionId,
}

impl Reader {
    /// The entries up to `last` are read as they come into view.
    pub fn new(runtime: Runtime, session: SessionId, last: Seq, cx: &Cx) -> Self {
        let unread_before = (last.0 > 0).then_some(Seq(last.0 + 1));
        Self {
            transcript: Transcript { items: Vec::new(), unread_before, typesetter: cx.typesetter(), opens_all: false },
            scroll: Scroll::following(),
            cursor: None,
            search: None,
            selection: None,
            patches: Vec::new(),
            area: Rect::default(),
            runtime,
            session,
        }
    }

    pub fn follow(&mut self) {
        (self.scroll.top, self.cursor, self.search, self.selection) = (None, None, None, None);
    }

    pub fn is_following(&self) -> bool {
        self.scroll.top.is_none()
    }

    pub fn read(&mut self, action: Read, cx: &mut Cx) {
        match action {
            Read::PageUp => self.scroll_by(-self.scroll.page(), cx),
            Read::PageDown => self.scroll_by(self.scroll.page(), cx),
            Read::Top => {
                while self.read_earlier(cx) {}
                (self.scroll.top, self.cursor) = (Some(Place::default()), self.cursor.map(|_| 0));
            }
            Read::Bottom => {
                self.scroll.top = None;
                self.cursor = self.cursor.and(self.transcript.items.len().checked_sub(1));
            }
            Read::Browse => self.cursor = self.scroll.shown.last().map(|(place, _)| place.section),
            Read::Search if self.search.is_some() => self.step_search(1),
            Read::Search => {
                while self.read_earlier(cx) {}
                (self.search, self.cursor) = (Some(Search::default()), None);
            }
            Read::OpenAll => {
                let Transcript { items, opens_all, .. } = &mut self.transcript;
                *opens_all ^= true;
                items.iter_mut().for_each(|item| item.is_open = *opens_all);
            }
        }
    }

    pub fn step(&mut self, action: Move, cx: &mut Cx) {
        let Some(cursor) = self.cursor else { return };
        // A long item is read through before the cursor leaves it.
        let runs_past = |edge: Option<&(Place, _)>| edge.is_some_and(|(place, _)| place.section == cursor);
        let beyond =
            self.scroll.shown.last().and_then(|(last, _)| last.onward(&mut self.transcript, 2).into_iter().nth(1));
        match action {
            Move::Up if runs_past(self.scroll.shown.first().filter(|(first, _)| first.block > 0)) => {
                self.scroll_by(-3, cx)
            }
            Move::Down if runs_past(beyond.as_ref()) => self.scroll_by(3, cx),
            Move::Up => {
                let above = cursor.saturating_sub(1);
                let end = Place::at(above + 1, 0).above(&mut self.transcript, 1);
                self.cursor = Some(above);
                self.scroll.reveal(&mut self.transcript, end, 2);
            }
            Move::Down => {
                let below = (cursor + 1).min(self.transcript.items.len().saturating_sub(1));
                self.cursor = Some(below);
                if below > cursor {
                    self.scroll.reveal(&mut self.transcript, Place::at(below, 0), 3);
                }
            }
            Move::PageUp => self.read(Read::PageUp, cx),
            Move::PageDown => self.read(Read::PageDown, cx),
            Move::Top => self.read(Read::Top, cx),
            Move::Bottom => self.read(Read::Bottom, cx),
            Move::Back => self.stop_reading(),
        }
    }

    /// The view stays where it is, and follows again if that is the end.
    pub fn stop_reading(&mut self) {
        (self.cursor, self.search) = (None, None);
        self.scroll.by(&mut self.transcript, 0);
    }

    pub fn browse(&mut self, action: Browse, cx: &mut Cx) {
        let Some((index, item)) = self.cursor.and_then(|index| Some((index, self.transcript.items.get(index)?))) else {
            return;
        };
        match (action, item.call()) {
            (Browse::Open, _) => self.toggle(index),
            (Browse::Copy, _) => cx.emit(Effect::Copy(item.body.text().trim_end().into())),
            (Browse::CopyCode, Some(call)) => cx.emit(Effect::Copy(call.subject.clone())),
            (Browse::CopyCode, None) => match code_entries(item.body.text()) {
                entries if entries.is_empty() => cx.warn("That has no code block"),
                entries if entries.len() == 1 => entries[0].choose(cx),
                entries => cx.open(Picker::new("Copy", entries)),
            },
        }
    }

    /// The latest answer, or one of its code blocks.
    pub fn copy_answer(&self, cx: &mut Cx) {
        let Some(answer) = self.transcript.items.iter().rfind(|item| matches!(item.kind, Kind::Answer)) else {
            return cx.warn("There is no answer to copy yet");
        };
        let (text, code) = (answer.body.text().trim().to_owned(), code_entries(answer.body.text()));
        let whole = Entry::new("The whole answer", move |cx| cx.emit(Effect::Copy(text.clone())));
        if code.is_empty() { whole.choose(cx) } else { cx.open(Picker::new("Copy", [whole].into_iter().chain(code))) }
    }

    pub fn edit_search(&mut self, edit: impl FnOnce(&mut crate::tui::prompt::Editor)) {
        if let Some(search) = &mut self.search {
            edit(&mut search.query);
            search.run(&self.transcript.items);
        }
        self.step_search(0);
    }

    pub fn step_search(&mut self, by: isize) {
        self.search.iter_mut().for_each(|search| search.step(by));
        let Some((index, range)) = self.search.as_ref().and_then(Search::current) else { return };
        let Some(item) = self.transcript.items.get_mut(index) else { return };
        item.is_open |= item.call().is_none_or(|call| range.end > call.subject.len().min(40));
        let block = if item.shows_body() { item.body.block_at(range.start) + 1 } else { 0 };
        let rows = self.transcript.rows(index, block);
        let row = rows.iter().position(|row| row.source().is_some_and(|source| source.end > range.start));
        self.scroll.reveal(&mut self.transcript, Place { section: index, block, row: row.unwrap_or(0) }, 4);
    }

    pub fn mouse(&mut self, mouse: Mouse, at: Position, cx: &mut Cx) {
        match (mouse, self.selection) {
            (Mouse::Wheel(rows), _) => self.scroll_by(rows, cx),
            (Mouse::Press, _) => {
                self.selection = self.point(at).filter(|_| self.area.contains(at)).map(|point| (point, None))
            }
            (Mouse::Drag, Some((start, _))) => {
                self.selection = Some((start, self.point(at)));
                let past_an_edge = isize::from(at.y >= self.area.bottom()) - isize::from(at.y < self.area.y);
                self.scroll_by(past_an_edge, cx);
                self.scroll.hold(&mut self.transcript);
            }
            (Mouse::Release, Some((_, Some(_)))) => {
                cx.emit(Effect::Copy(self.selected_text()));
                self.scroll_by(0, cx);
            }
            (Mouse::Release, Some(((index, _), None)))
                if self.shown_at(at).is_some_and(|(place, _)| place.block == 0) =>
            {
                self.toggle(index)
            }
            _ => {}
        }
    }

    pub fn tick(&mut self) {
        for (document, task) in &mut self.patches {
            let Some(patch) = Task::take(task) else { continue };
            let patch = patch.unwrap_or_else(|error| format!("Its diff cannot be shown: {error:#}"));
            if let Some(item) = self.transcript.items.iter_mut().rfind(|item| item.body.id == *document) {
                item.body =
                    std::mem::replace(&mut item.body, Document::new(Format::Prose, "")).and(Format::Patch, &patch);
            }
        }
        self.patches.retain(|(_, task)| task.is_some());
        if self.is_following() && self.cursor.is_none() && self.search.is_none() {
            let before = self.transcript.items.len();
            self.transcript.let_go_of_the_oldest();
            self.selection.take_if(|_| self.transcript.items.len() < before);
        }
    }

    pub fn draw(&mut self, canvas: &mut Canvas, area: Rect, cx: &mut Cx) {
        self.area = inset(area);
        self.transcript.typesetter.begin_frame(&cx.look.theme, self.area.width.into());
        let mut has_more = self.scroll.show(&mut self.transcript, area.height.into());
        while self.scroll.shown.first().is_none_or(|(first, _)| first.section == 0) && self.read_earlier(cx) {
            has_more = self.scroll.show(&mut self.transcript, area.height.into());
        }
        let in_view = self
            .scroll
            .shown
            .first()
            .zip(self.scroll.shown.last())
            .map(|(first, last)| (first.0.section, last.0.section));
        self.cursor = self.cursor.zip(in_view).map(|(cursor, (first, last))| cursor.clamp(first, last));
        in_view.into_iter().flat_map(|(first, last)| first..=last).for_each(|index| self.read_patch(index, cx));

        let theme = &*cx.look.theme;
        for ((place, rows), mut line) in self.scroll.shown.iter().zip(area.rows()) {
            let (row, gutter) = (&rows[place.row], cut_left(&mut line, 1));
            let found =
                self.search.iter().zip(row.source()).flat_map(|(search, part)| search.within(place.section, part));
            let found =
                found.map(|(range, is_current)| (range, theme[if is_current { Role::Selection } else { Role::Match }]));
            let marks: Vec<_> =
                found.chain(self.selected_in(place.section).map(|range| (range, theme[Role::Selection]))).collect();
            row.paint_marked(canvas, Rect { width: self.area.width, ..line }, &marks);
            if self.cursor == Some(place.section) && !row.is_empty() {
                Row::of("▌", theme[Role::Warning]).paint(canvas, gutter);
            }
        }
        if has_more {
            let label =
                Row::of(&format!(" ↓ more: {} ", cx.key(Read::Bottom)), theme[Role::Text].patch(theme[Role::Cursor]));
            let mut corner = cut_bottom(&mut { self.area }, 1);
            cut_left(&mut corner, self.area.width.saturating_sub(label.width() as u16));
            canvas.clear(corner, theme[Role::Text]);
            label.paint(canvas, corner);
        }
    }

    fn scroll_by(&mut self, rows: isize, cx: &mut Cx) {
        if self.scroll.top.is_some_and(|top| top.section <= rows.unsigned_abs()) {
            self.read_earlier(cx);
        }
        self.scroll.by(&mut self.transcript, rows);
    }

    /// Says whether there may be still more.
    fn read_earlier(&mut self, cx: &mut Cx) -> bool {
        let Some(before) = self.transcript.unread_before else { return false };
        let records = self.runtime.earlier(&self.session, before).unwrap_or_else(|error| {
            cx.emit(Effect::Fail(error));
            Vec::new()
        });
        let added = self.transcript.prepend(&records);
        self.scroll.top.iter_mut().for_each(|top| top.section += added);
        self.cursor.iter_mut().for_each(|cursor| *cursor += added);
        self.selection = None;
        true
    }

    fn read_patch(&mut self, index: usize, cx: &Cx) {
        let item = &mut self.transcript.items[index];
        let Kind::Call(call) = &mut item.kind else { return };
        let Some(change) = call.unshown_change.take_if(|_| item.is_open) else { return };
        let runtime = self.runtime.clone();
        let task = cx.tasks.run(move || {
            let files = history::diffs(&runtime, None, Scope::Change(change), &[])?;
            let patch =
                files.iter().map(|file| history::patch(&runtime, file, false)).collect::<anyhow::Result<String>>()?;
            Ok(patch.replace("\r\n", "\n"))
        });
        self.patches.push((item.body.id, Some(task)));
    }

    /// The item's line stays where it is, unless what opens would be out of sight.
    fn toggle(&mut self, index: usize) {
        self.scroll.hold(&mut self.transcript);
        let Some(item) = self.transcript.items.get_mut(index).filter(|item| item.can_close()) else {
            return self.scroll.by(&mut self.transcript, 0);
        };
        item.is_open ^= true;
        self.scroll.reveal(&mut self.transcript, Place::at(index, 0), self.scroll.height / 4);
        self.scroll.by(&mut self.transcript, 0);
    }

    fn shown_at(&self, at: Position) -> Option<&(Place, std::rc::Rc<[Row]>)> {
        self.scroll.shown.get(usize::from(at.y.saturating_sub(self.area.y)))
    }

    fn point(&mut self, at: Position) -> Option<Point> {
        let (place, rows) = self.shown_at(at).or(self.scroll.shown.last())?.clone();
        let column = self.shown_at(at).map_or(usize::MAX, |_| at.x.saturating_sub(self.area.x).into());
        let source = rows[place.row].source_at(column).or_else(|| {
            // A blank row stands for the end of what is above it.
            let above = rows[..place.row].iter().rev().find_map(Row::source).map(|source| source.end);
            let block = place
                .block
                .checked_sub(1)
                .and_then(|block| self.transcript.items.get_mut(place.section)?.body.blocks().get(block));
            let offset = above.or(block.map(|block| block.range.start)).unwrap_or(0);
            Some(offset..offset)
        })?;
        Some((place.section, (source.start, source.end)))
    }

    fn selected_in(&self, index: usize) -> Option<Range<usize>> {
        let (start, end) = self.selection.and_then(|(start, end)| Some((start.min(end?), start.max(end?))))?;
        let item = self.transcript.items.get(index).filter(|_| (start.0..=end.0).contains(&index))?;
        let shown =
            if item.shows_body() { item.body.text().len() } else { item.call().map_or(0, |call| call.subject.len()) };
        Some(if index == start.0 { start.1.0 } else { 0 }..if index == end.0 { end.1.1 } else { shown })
    }

    fn selected_text(&mut self) -> String {
        let count = self.transcript.items.len();
        let excerpt = |index| {
            self.selected_in(index)
                .map(|range| self.transcript.items[index].body.excerpt(range).trim_matches('\n').to_owned())
        };
        let excerpts = (0..count).filter_map(excerpt).filter(|excerpt| !excerpt.is_empty());
        excerpts.collect::<Vec<_>>().join("\n\n")
    }
}

fn code_entries(markdown: &str) -> Vec<Entry> {
    let entry = |(language, code): (String, String)| {
        let (label, detail) =
            (text::headline(&code, 60), format!("{} {language}", text::count(code.lines().count(), "line")));
        Entry::new(label, move |cx| cx.emit(Effect::Copy(code.clone()))).detail(detail)
    };
    code_blocks(markdown).into_iter().map(entry).collect()
}
