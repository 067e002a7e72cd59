//! Something to read.

use ratatui::layout::{Position, Rect};

use super::{USUAL_WIDTH, frame, inner_width};
use crate::tui::component::{Component, Cx, Effect, Mouse, Move};
use crate::tui::look::{Action, Actions, Offers};
use crate::tui::terminal::Canvas;
use crate::tui::text::{Document, Format, Viewer};

pub struct Page {
    title: String,
    text: Viewer,
}

impl Page {
    pub fn new(title: impl Into<String>, markdown: String, cx: &Cx) -> Self {
        Self { title: title.into(), text: Viewer::new(Document::new(Format::Markdown, markdown), cx) }
    }
}

impl Component for Page {
    fn offer(&self, offers: &mut Offers) {
        offers.hint(Move::Down, "scroll");
        offers.hint(Move::PageDown, "page");
        offers.hint(Move::Back, "back");
        offers.add(Move::ALL);
    }

    fn act(&mut self, action: Action, cx: &mut Cx) {
        match action.of::<Move>() {
            Some(Move::Back) | None => cx.emit(Effect::Close),
            Some(step) => self.text.step(step),
        }
    }

    fn mouse(&mut self, mouse: Mouse, _: Position, _: &mut Cx) {
        if let Mouse::Wheel(rows) = mouse {
            self.text.scroll(rows);
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, _: bool, cx: &mut Cx) {
        let width = inner_width(area, USUAL_WIDTH + 12);
        let inner = frame(canvas, area, (width, self.text.height(width, area.height, cx)), &self.title, &cx.look.theme);
        self.text.draw(canvas, inner, cx);
    }
}
