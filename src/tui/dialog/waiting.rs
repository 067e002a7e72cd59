//! Slow work that the person waits for, and can give up on.

use ratatui::layout::Rect;

use super::{USUAL_WIDTH, frame, inner_width, paint_all, paragraph};
use crate::tui::component::{Component, Cx, Effect, Menu};
use crate::tui::look::{Action, Offers, Role};
use crate::tui::tasks::Task;
use crate::tui::terminal::Canvas;

type Then<T> = dyn Fn(T, &mut Cx);

/// It closes when the work succeeds. If that fails, it stays to say why.
pub struct Waiting<T> {
    title: String,
    words: (Role, String),
    task: Option<Task<T>>,
    then: Box<Then<T>>,
}

impl<T> Waiting<T> {
    pub fn new(title: impl Into<String>, words: String, task: Task<T>, then: impl Fn(T, &mut Cx) + 'static) -> Self {
        Self { title: title.into(), words: (Role::Muted, words), task: Some(task), then: Box::new(then) }
    }
}

impl<T> Component for Waiting<T> {
    fn offer(&self, offers: &mut Offers) {
        offers.hint(Menu::Close, "back");
        offers.add(self.task.is_none().then_some(Menu::Accept).as_slice());
    }

    fn act(&mut self, _: Action, cx: &mut Cx) {
        cx.emit(Effect::Close);
    }

    fn tick(&mut self, cx: &mut Cx) {
        match Task::take(&mut self.task) {
            Some(Ok(found)) => {
                cx.emit(Effect::Close);
                (self.then)(found, cx);
            }
            Some(Err(error)) => self.words = (Role::Error, format!("That did not work: {error:#}")),
            None => {}
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, _: bool, cx: &mut Cx) {
        let (theme, width) = (&*cx.look.theme, inner_width(area, USUAL_WIDTH));
        let rows = paragraph(&self.words.1, width, theme[self.words.0]);
        let mut inner = frame(canvas, area, (width, rows.len() as u16), &self.title, theme);
        paint_all(&rows, canvas, &mut inner);
    }
}
