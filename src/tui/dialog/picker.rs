//! A list to choose from, which typing filters.

use std::rc::Rc;

use ratatui::layout::{Position, Rect};
use ratatui::style::Style;

use super::{USUAL_WIDTH, frame, inner_width, paint_all, paragraph};
use crate::tui::component::{Component, Cx, Effect, Menu, Mouse, Move, cut_bottom, cut_left, cut_top};
use crate::tui::list::{List, ranked};
use crate::tui::look::{Action, Offers, Role};
use crate::tui::prompt::{Edit, Editor};
use crate::tui::terminal::Canvas;
use crate::tui::text::{Document, Format, Row, Viewer};

const MOST_ROWS: usize = 18;
const PREVIEW_ROWS: u16 = 14;

#[derive(Clone)]
pub struct Entry {
    pub label: String,
    detail: String,
    /// At the right edge, such as a key.
    aside: String,
    /// For whoever previews it.
    pub id: String,
    choose: Rc<dyn Fn(&mut Cx)>,
}

impl Entry {
    pub fn new(label: impl Into<String>, choose: impl Fn(&mut Cx) + 'static) -> Self {
        Self {
            label: label.into(),
            detail: String::new(),
            aside: String::new(),
            id: String::new(),
            choose: Rc::new(choose),
        }
    }

    /// One that runs a slash command.
    pub fn running(label: impl Into<String>, words: &[&str]) -> Self {
        let words: Vec<_> = words.iter().map(|word| (*word).to_owned()).collect();
        Self::new(label, move |cx| cx.emit(Effect::Run(words.clone())))
    }

    pub fn detail(self, detail: impl Into<String>) -> Self {
        Self { detail: detail.into(), ..self }
    }

    pub fn aside(self, aside: impl Into<String>) -> Self {
        Self { aside: aside.into(), ..self }
    }

    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: id.into(), ..self }
    }

    pub fn choose(&self, cx: &mut Cx) {
        (self.choose)(cx);
    }
}

/// It is given the entry under the cursor, or `None` if the picker is dismissed, and may return Markdown to show.
type Preview = dyn Fn(Option<&Entry>, &mut Cx) -> Option<String>;

/// Makes an entry of whatever has been typed.
type Other = dyn Fn(&str) -> Entry;

pub struct Picker {
    title: String,
    note: String,
    entries: Vec<Entry>,
    query: Editor,
    shown: Vec<Entry>,
    list: List,
    preview: Option<Box<Preview>>,
    previewed: Option<Viewer>,
    other: Option<Box<Other>>,
    stays_open: bool,
}

impl Picker {
    pub fn new(title: impl Into<String>, entries: impl IntoIterator<Item = Entry>) -> Self {
        let entries: Vec<_> = entries.into_iter().collect();
        Self {
            title: title.into(),
            note: String::new(),
            shown: entries.clone(),
            entries,
            query: Editor::default(),
            list: List::at(Some(0)),
            preview: None,
            previewed: None,
            other: None,
            stays_open: false,
        }
    }

    pub fn note(self, note: impl Into<String>) -> Self {
        Self { note: note.into(), ..self }
    }

    /// Marks the entry with this label as the one in use, and starts on it.
    pub fn current(mut self, label: &str) -> Self {
        if let Some(index) = self.entries.iter().position(|entry| entry.label == label) {
            self.entries[index].aside = "in use".into();
            (self.shown, self.list.cursor) = (self.entries.clone(), Some(index));
        }
        self
    }

    pub fn previewing(
        mut self,
        cx: &mut Cx,
        preview: impl Fn(Option<&Entry>, &mut Cx) -> Option<String> + 'static,
    ) -> Self {
        self.preview = Some(Box::new(preview));
        self.moved(cx);
        self
    }

    pub fn or_typed(self, other: impl Fn(&str) -> Entry + 'static) -> Self {
        Self { other: Some(Box::new(other)), ..self }
    }

    /// For a step that others follow, so that closing those comes back here.
    pub fn staying_open(self) -> Self {
        Self { stays_open: true, ..self }
    }

    fn chosen(&self) -> Option<&Entry> {
        self.shown.get(self.list.cursor?)
    }

    fn filter(&mut self, cx: &mut Cx) {
        let query = self.query.text().trim();
        let mut order = ranked(query, self.entries.iter().map(|entry| entry.label.as_str()));
        // Scattered letters match almost any sentence, so details count only when they hold the very words.
        let has_words =
            |entry: &Entry| format!("{} {}", entry.detail, entry.id).to_lowercase().contains(&query.to_lowercase());
        let by_label: std::collections::HashSet<_> = order.iter().copied().collect();
        order.extend(
            (0..self.entries.len()).filter(|index| !by_label.contains(index) && has_words(&self.entries[*index])),
        );
        // What was typed exactly comes first, and then what holds it unbroken.
        let lowercase = query.to_lowercase();
        order.sort_by_cached_key(|index| {
            let label = self.entries[*index].label.to_lowercase();
            (
                label.trim_start_matches('/') != lowercase.trim_start_matches('/'),
                !label.contains(&lowercase) && !has_words(&self.entries[*index]),
            )
        });
        self.shown = order.into_iter().map(|index| self.entries[index].clone()).collect();
        let is_new = !query.is_empty() && self.entries.iter().all(|entry| entry.label != query);
        self.shown.extend(self.other.as_ref().filter(|_| is_new).map(|other| other(query)));
        self.list = List::at(Some(0));
        self.moved(cx);
    }

    fn moved(&mut self, cx: &mut Cx) {
        let markdown = self.preview.as_ref().zip(self.chosen()).and_then(|(preview, entry)| preview(Some(entry), cx));
        self.previewed = markdown.map(|markdown| Viewer::new(Document::new(Format::Markdown, markdown), cx));
        self.previewed.iter_mut().for_each(|viewer| viewer.step(Move::Bottom));
    }
}

impl Component for Picker {
    fn offer(&self, offers: &mut Offers) {
        if self.chosen().is_some() {
            offers.hint(Menu::Accept, "choose");
        }
        offers.hint(Menu::Close, "back");
        offers.add(&[Menu::Up, Menu::Down, Menu::PageUp, Menu::PageDown]);
        self.query.offer(offers);
    }

    fn act(&mut self, action: Action, cx: &mut Cx) {
        match (action.of::<Menu>(), action.of::<Edit>()) {
            (Some(Menu::Accept), _) => {
                if !self.stays_open {
                    cx.emit(Effect::Close);
                }
                self.chosen().into_iter().for_each(|entry| entry.choose(cx));
            }
            (Some(Menu::Close), _) => {
                self.preview.iter().for_each(|preview| _ = preview(None, cx));
                cx.emit(Effect::Close);
            }
            (Some(menu), _) => {
                self.list.act(menu, self.shown.len());
                self.moved(cx);
            }
            (_, Some(edit)) => {
                self.query.act(edit);
                self.filter(cx);
            }
            _ => {}
        }
    }

    fn insert(&mut self, text: &str, cx: &mut Cx) {
        self.query.insert(&text.replace(['\n', '\r'], " "));
        self.filter(cx);
    }

    fn mouse(&mut self, mouse: Mouse, at: Position, cx: &mut Cx) {
        match (mouse, self.list.hit(at, self.shown.len())) {
            (Mouse::Wheel(rows), _) => {
                self.list.step(rows.signum(), self.shown.len());
                self.moved(cx);
            }
            (Mouse::Press, Some(index)) => {
                self.list.cursor = Some(index);
                self.act(Menu::Accept.into(), cx);
            }
            _ => {}
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, _: bool, cx: &mut Cx) {
        let theme = &*cx.look.theme;
        let note = paragraph(&self.note, inner_width(area, USUAL_WIDTH), Style::new());
        let (rows, above) = (
            self.entries.len().max(self.shown.len()).clamp(1, MOST_ROWS) as u16,
            note.len() as u16 + u16::from(!note.is_empty()) + 2,
        );
        let preview_rows = if self.previewed.is_some() { PREVIEW_ROWS.min(area.height / 2) } else { 0 };
        let mut inner = frame(canvas, area, (USUAL_WIDTH, above + rows + preview_rows), &self.title, theme);
        paint_all(&note, canvas, &mut inner);
        cut_top(&mut inner, u16::from(!note.is_empty()));
        let (mut line, rule) = (cut_top(&mut inner, 1), Row::of(&"─".repeat(inner.width.into()), theme[Role::Border]));
        cut_left(&mut line, 2);
        self.query.draw(
            canvas,
            line,
            true,
            if self.other.is_some() { "Type to filter, or to name another" } else { "Type to filter" },
            theme,
        );
        rule.paint(canvas, cut_top(&mut inner, 1));
        if let Some(viewer) = &mut self.previewed {
            let mut below = cut_bottom(&mut inner, preview_rows);
            rule.paint(canvas, cut_top(&mut below, 1));
            viewer.draw(canvas, below, cx);
        }
        let described = self.shown.iter().filter(|entry| !entry.detail.is_empty()).take(MOST_ROWS);
        let column = described.map(|entry| Row::of(&entry.label, Style::new()).width() + 2).max().unwrap_or(0);
        self.list.draw(canvas, inner, self.shown.len(), theme, |index, width| {
            let Entry { label, detail, aside, .. } = &self.shown[index];
            let label = Row::of(label, Style::new());
            let room = (label.width() + 2).max(column).min(width * 2 / 3);
            let left = if detail.is_empty() { label } else { label.clipped(room.saturating_sub(2)).fitted(room) };
            left.with(detail, theme[Role::Muted]).spread(&Row::of(aside, theme[Role::Accent]), width)
        });
        if self.shown.is_empty() {
            Row::of("  Nothing matches", theme[Role::Muted]).paint(canvas, inner);
        }
    }
}
