//! A question with a typed answer.

use anyhow::Result;
use ratatui::layout::Rect;

use super::{USUAL_WIDTH, frame, inner_width, paint_all, paragraph};
use crate::tui::component::{Component, Cx, Effect, Menu, cut_bottom, cut_left};
use crate::tui::look::{Action, Offers, Role};
use crate::tui::prompt::{Compose, Edit, Editor};
use crate::tui::terminal::Canvas;
use crate::tui::text::Row;

const MOST_ROWS: u16 = 8;

/// It closes the dialog itself, or opens another over it. Its error is shown, and the dialog stays.
type Answered = dyn Fn(&str, &mut Cx) -> Result<()>;

pub struct Ask {
    title: String,
    note: String,
    editor: Editor,
    problem: String,
    answered: Box<Answered>,
}

impl Ask {
    pub fn new(
        title: impl Into<String>,
        note: impl Into<String>,
        answered: impl Fn(&str, &mut Cx) -> Result<()> + 'static,
    ) -> Self {
        Self {
            title: title.into(),
            note: note.into(),
            editor: Editor::default(),
            problem: String::new(),
            answered: Box::new(answered),
        }
    }

    pub fn starting_with(mut self, text: &str) -> Self {
        self.editor.replace(0..0, text);
        self
    }

    pub fn masked(mut self) -> Self {
        self.editor.is_masked = true;
        self
    }
}

impl Component for Ask {
    fn offer(&self, offers: &mut Offers) {
        offers.hint(Menu::Accept, "done");
        offers.hint(Menu::Close, "back");
        offers.add(&[Compose::NewLine]);
        self.editor.offer(offers);
    }

    fn act(&mut self, action: Action, cx: &mut Cx) {
        match (action.of::<Menu>(), action.of::<Edit>()) {
            (Some(Menu::Accept), _) => {
                let outcome = (self.answered)(self.editor.whole_text().trim(), cx);
                self.problem = outcome.err().map(|error| format!("{error:#}")).unwrap_or_default();
            }
            (Some(_), _) => cx.emit(Effect::Close),
            (_, Some(edit)) => self.editor.act(edit),
            _ => self.editor.insert("\n"),
        }
    }

    fn insert(&mut self, text: &str, _: &mut Cx) {
        self.editor.insert(text);
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, _: bool, cx: &mut Cx) {
        let (theme, width) = (&*cx.look.theme, inner_width(area, USUAL_WIDTH));
        let mut note = paragraph(&self.note, width, theme[Role::Muted]);
        note.truncate(usize::from(area.height / 2));
        note.push(Row::default());
        let (problem, rows) = (
            paragraph(&self.problem, width, theme[Role::Error]),
            self.editor.height(width.saturating_sub(2)).min(MOST_ROWS),
        );
        let mut inner = frame(canvas, area, (width, (note.len() + problem.len()) as u16 + rows), &self.title, theme);
        paint_all(&note, canvas, &mut inner);
        paint_all(&problem, canvas, &mut cut_bottom(&mut inner, problem.len() as u16));
        Row::of("›", theme[Role::Accent]).paint(canvas, cut_left(&mut inner, 2));
        self.editor.draw(canvas, inner, true, "", theme);
    }
}
