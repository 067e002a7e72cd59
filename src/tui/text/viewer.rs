//! One document that scrolls.

use std::rc::Rc;

use ratatui::layout::Rect;

use super::{Document, Dress, Place, Row, Scroll, Sheet, Typesetter};
use crate::tui::component::{Cx, Move};
use crate::tui::terminal::Canvas;

pub struct Viewer {
    page: Page,
    scroll: Scroll,
}

struct Page(Document, Typesetter);

impl Sheet for Page {
    fn sections(&self) -> usize {
        1
    }

    fn blocks(&mut self, _: usize) -> usize {
        self.0.blocks().len()
    }

    fn rows(&mut self, _: usize, block: usize) -> Rc<[Row]> {
        self.1.rows(&mut self.0, block, Dress::BARE)
    }
}

impl Viewer {
    pub fn new(document: Document, cx: &Cx) -> Self {
        Self { page: Page(document, cx.typesetter()), scroll: Scroll::from_top() }
    }

    /// Its height at this width, if that is under `most`.
    pub fn height(&mut self, width: u16, most: u16, cx: &Cx) -> u16 {
        self.page.1.begin_frame(&cx.look.theme, width.into());
        Place::default().onward(&mut self.page, most.into()).len() as u16
    }

    pub fn scroll(&mut self, rows: isize) {
        self.scroll.by(&mut self.page, rows);
    }

    pub fn page(&self) -> isize {
        self.scroll.page()
    }

    pub fn step(&mut self, step: Move) {
        match step {
            Move::Up => self.scroll(-1),
            Move::Down => self.scroll(1),
            Move::PageUp => self.scroll(-self.page()),
            Move::PageDown => self.scroll(self.page()),
            Move::Top => self.scroll.top = Some(Place::default()),
            Move::Bottom => self.scroll.top = None,
            Move::Back => {}
        }
    }

    /// Keeps its place, as nearly as the new text allows.
    pub fn replace(&mut self, document: Document) {
        if document.text() != self.page.0.text() {
            self.page.0 = document;
            let last = self.page.0.blocks().len().saturating_sub(1);
            self.scroll.top.iter_mut().for_each(|top| *top = Place { block: top.block.min(last), row: 0, ..*top });
        }
    }

    /// Says whether there is more above, and whether there is more below.
    pub fn draw(&mut self, canvas: &mut Canvas, area: Rect, cx: &Cx) -> (bool, bool) {
        self.page.1.begin_frame(&cx.look.theme, area.width.into());
        let has_more = self.scroll.show(&mut self.page, area.height.into());
        self.scroll.shown.iter().zip(area.rows()).for_each(|((place, rows), line)| rows[place.row].paint(canvas, line));
        (self.scroll.top > Some(Place::default()), has_more)
    }
}
