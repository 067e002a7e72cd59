//! Several typed answers at once.

use anyhow::Result;
use ratatui::layout::{Position, Rect};

use super::{USUAL_WIDTH, frame, inner_width, paint_all, paragraph};
use crate::tui::component::{Component, Cx, Effect, Menu, Mouse, cut_bottom, cut_left, cut_top};
use crate::tui::look::{Action, Offers, Role};
use crate::tui::prompt::{Compose, Edit, Editor};
use crate::tui::terminal::Canvas;
use crate::tui::text::Row;

const LABEL_WIDTH: u16 = 13;
const UNSAVED: &str = "This is not saved. Go back once more to throw it away.";
const MOST_ROWS_A_FIELD: u16 = 4;

/// It is given each field's text, or `None` for one that is as it began. Its error is shown, and the form stays.
type Submitted<const N: usize> = dyn Fn([Option<String>; N], &mut Cx) -> Result<()>;

pub struct Field {
    label: &'static str,
    hint: &'static str,
    first: String,
    editor: Editor,
}

impl Field {
    /// The hint shows while it is empty.
    pub fn new(label: &'static str, hint: &'static str, text: &str) -> Self {
        let mut editor = Editor::default();
        editor.replace(0..0, text);
        Self { label, hint, first: editor.whole_text(), editor }
    }
}

pub struct Form<const N: usize> {
    title: String,
    fields: [Field; N],
    focused: usize,
    problem: String,
    submitted: Box<Submitted<N>>,
}

impl<const N: usize> Form<N> {
    pub fn new(
        title: impl Into<String>,
        fields: [Field; N],
        submitted: impl Fn([Option<String>; N], &mut Cx) -> Result<()> + 'static,
    ) -> Self {
        Self { title: title.into(), fields, focused: 0, problem: String::new(), submitted: Box::new(submitted) }
    }
}

impl<const N: usize> Component for Form<N> {
    fn offer(&self, offers: &mut Offers) {
        offers.hint(Menu::Accept, "save");
        offers.hint(Menu::Complete, "next field");
        offers.hint(Menu::Close, "back");
        offers.add(&[Menu::Up, Menu::Down]);
        offers.hint(Compose::NewLine, "new line");
        self.fields[self.focused].editor.offer(offers);
    }

    fn act(&mut self, action: Action, cx: &mut Cx) {
        let has_changes = self.fields.iter().any(|field| field.editor.whole_text() != field.first);
        let editor = &mut self.fields[self.focused].editor;
        match (action.of::<Menu>(), action.of::<Edit>()) {
            (Some(Menu::Accept), _) => {
                let texts = self
                    .fields
                    .each_ref()
                    .map(|field| Some(field.editor.whole_text()).filter(|text| *text != field.first));
                match (self.submitted)(texts, cx) {
                    Ok(()) => cx.emit(Effect::Close),
                    Err(error) => self.problem = format!("{error:#}"),
                }
            }
            (Some(Menu::Up), _) if editor.move_by_row(-1) => {}
            (Some(Menu::Down), _) if editor.move_by_row(1) => {}
            (Some(Menu::Up), _) => self.focused = (self.focused + N - 1) % N,
            (Some(Menu::Down | Menu::Complete), _) => self.focused = (self.focused + 1) % N,
            (Some(Menu::Close), _) if has_changes && self.problem != UNSAVED => self.problem = UNSAVED.into(),
            (Some(Menu::Close), _) => cx.emit(Effect::Close),
            (Some(Menu::PageUp | Menu::PageDown), _) => {}
            (_, Some(edit)) => editor.act(edit),
            _ => editor.insert("\n"),
        }
    }

    fn insert(&mut self, text: &str, _: &mut Cx) {
        self.fields[self.focused].editor.insert(text);
    }

    fn mouse(&mut self, mouse: Mouse, at: Position, _: &mut Cx) {
        if mouse == Mouse::Press {
            self.focused = self.fields.iter_mut().position(|field| field.editor.click(at)).unwrap_or(self.focused);
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, _: bool, cx: &mut Cx) {
        let (theme, width) = (&*cx.look.theme, inner_width(area, USUAL_WIDTH));
        let heights = self
            .fields
            .each_mut()
            .map(|field| field.editor.height(width.saturating_sub(LABEL_WIDTH)).min(MOST_ROWS_A_FIELD));
        let problem = paragraph(&self.problem, width, theme[Role::Error]);
        let mut inner =
            frame(canvas, area, (width, heights.iter().sum::<u16>() + problem.len() as u16), &self.title, theme);
        paint_all(&problem, canvas, &mut cut_bottom(&mut inner, problem.len() as u16));
        let first = (0..self.focused)
            .find(|first| heights[*first..=self.focused].iter().sum::<u16>() <= inner.height)
            .unwrap_or(self.focused);
        for (index, (field, height)) in self.fields.iter_mut().zip(heights).enumerate().skip(first) {
            let (mut place, has_focus) = (cut_top(&mut inner, height), index == self.focused);
            Row::of(field.label, theme[if has_focus { Role::Accent } else { Role::Muted }])
                .paint(canvas, cut_left(&mut place, LABEL_WIDTH));
            field.editor.draw(canvas, place, has_focus, field.hint, theme);
        }
    }
}
