//! The panes of a session on another machine. Each shows what a command prints there, and is acted on by slash commands.

use std::time::Duration;

use ratatui::layout::{Position, Rect};

use super::chat;
use super::component::{Component, Cx, Effect, Mouse, Move, Pane, Tab, inset};
use super::look::{Action, Actions, Offers};
use super::tasks::Task;
use super::terminal::Canvas;
use super::text::{Document, Format, Viewer};
use crate::protocol::Event;
use crate::serve::ssh::Remote;

const BETWEEN_READINGS: Duration = Duration::from_secs(1);
const PANES: [(&str, &str, Format); 4] = [
    ("Board", "lkb board", Format::Output),
    ("Diff", "diff", Format::Patch),
    ("Jobs", "status", Format::Output),
    ("Issues", "orchestrator issue list", Format::Output),
];

struct Printout {
    remote: Remote,
    title: &'static str,
    command: &'static str,
    format: Format,
    /// With the text that it shows. There is none until it has been read.
    viewer: Option<(Viewer, String)>,
    reading: Option<Task<String>>,
}

pub fn panes(remote: &Remote) -> Vec<Box<dyn Pane>> {
    let pane = |(title, command, format)| {
        Box::new(Printout { remote: remote.clone(), title, command, format, viewer: None, reading: None }) as _
    };
    PANES.map(pane).into()
}

impl Component for Printout {
    fn offer(&self, offers: &mut Offers) {
        offers.hint(Move::Down, "scroll");
        offers.hint(Move::Back, "back");
        offers.add(Move::ALL);
    }

    fn act(&mut self, action: Action, cx: &mut Cx) {
        match (action.of::<Move>(), &mut self.viewer) {
            (Some(Move::Back), _) => cx.emit(Effect::Focus(chat::TITLE)),
            (Some(step), Some((viewer, _))) => viewer.step(step),
            _ => {}
        }
    }

    fn mouse(&mut self, mouse: Mouse, _: Position, _: &mut Cx) {
        if let (Mouse::Wheel(rows), Some((viewer, _))) = (mouse, &mut self.viewer) {
            viewer.scroll(rows);
        }
    }

    fn tick(&mut self, cx: &mut Cx) {
        let Some(text) = Task::take(&mut self.reading) else { return };
        let text = text.unwrap_or_else(|error| format!("{error:#}"));
        match &mut self.viewer {
            Some((_, shown)) if *shown == text => {}
            Some((viewer, shown)) => {
                viewer.replace(Document::new(self.format, &*text));
                *shown = text;
            }
            None => self.viewer = Some((Viewer::new(Document::new(self.format, &*text), cx), text)),
        }
    }

    /// It is read only for as long as it is drawn.
    fn draw(&mut self, canvas: &mut Canvas, area: Rect, _: bool, cx: &mut Cx) {
        if self.reading.is_none() {
            let (remote, words) = (self.remote.clone(), self.command.split(' ').map(String::from).collect());
            let pause = if self.viewer.is_some() { BETWEEN_READINGS } else { Duration::ZERO };
            self.reading = Some(cx.tasks.drive(async move || {
                tokio::time::sleep(pause).await;
                remote.run(words).await.and_then(|(text, outcome)| outcome.map(|()| text))
            }));
        }
        if let Some((viewer, _)) = &mut self.viewer {
            viewer.draw(canvas, inset(area), cx);
        }
    }
}

impl Pane for Printout {
    fn tab(&self) -> Tab {
        Tab { title: self.title, count: 0, needs_person: false }
    }

    fn observe(&mut self, _: &Event, _: &mut Cx) {}
}
