//! An agent's transcript or a job's log, which follows as it grows.

use std::time::Duration;

use ratatui::layout::{Position, Rect};

use crate::commands::roster::Line;
use crate::protocol::{JobNumber, Record, Seq, SessionId, Standing, Target};
use crate::runtime::Runtime;
use crate::tui::chat::{Browse, Read, Reader};
use crate::tui::component::{Cx, Effect, Mouse, Move, inset};
use crate::tui::look::Offers;
use crate::tui::tasks::Task;
use crate::tui::terminal::Canvas;
use crate::tui::text::{Document, Format, Viewer};

/// Neither a child's log nor a job's announces that it has grown.
const BETWEEN_READINGS: Duration = Duration::from_millis(200);
const LOG_SHOWN: u64 = 256 << 10;

pub struct Detail {
    runtime: Runtime,
    body: Body,
    reading: Option<Task<Reading>>,
    /// How it stood when the latest reading began. Once it has ended and been read, there is no more to come.
    read_as: Option<Standing>,
}

enum Body {
    Transcript { reader: Box<Reader>, session: SessionId, last: Seq },
    Log { viewer: Box<Viewer>, lead: SessionId, job: JobNumber },
}

enum Reading {
    Entries(Vec<Record>),
    Output(String),
}

impl Detail {
    pub fn new(runtime: &Runtime, lead: &SessionId, line: &Line, cx: &Cx) -> Self {
        let body = if let Target::Job(job) = line.target {
            let mut viewer = Viewer::new(Document::new(Format::Output, ""), cx);
            viewer.step(Move::Bottom);
            Body::Log { viewer: viewer.into(), lead: lead.clone(), job }
        } else {
            let session = line.session.clone().unwrap_or_default();
            let last = runtime.ending(&session).ok().and_then(|records| Some(records.last()?.seq)).unwrap_or_default();
            Body::Transcript { reader: Reader::new(runtime.clone(), session.clone(), last, cx).into(), session, last }
        };
        Self { runtime: runtime.clone(), body, reading: None, read_as: None }
    }

    pub fn offer(&self, offers: &mut Offers) {
        match &self.body {
            Body::Transcript { reader, .. } if reader.cursor.is_some() => {
                offers.hint(Browse::Open, "unfold");
                offers.hint(Browse::Copy, "copy");
                offers.add(&[Browse::CopyCode]);
            }
            Body::Transcript { .. } => offers.hint(Move::Up, "step through"),
            Body::Log { .. } => offers.hint(Move::Up, "scroll"),
        }
    }

    pub fn step(&mut self, step: Move, cx: &mut Cx) {
        match (&mut self.body, step) {
            (Body::Log { viewer, .. }, _) => viewer.step(step),
            (Body::Transcript { reader, .. }, Move::Bottom) => reader.follow(),
            (Body::Transcript { reader, .. }, _) if reader.cursor.is_some() => reader.step(step, cx),
            (Body::Transcript { reader, .. }, _) => reader.read(
                match step {
                    Move::PageUp => Read::PageUp,
                    Move::PageDown => Read::PageDown,
                    Move::Top => Read::Top,
                    _ => Read::Browse,
                },
                cx,
            ),
        }
    }

    pub fn browse(&mut self, action: Browse, cx: &mut Cx) {
        if let Body::Transcript { reader, .. } = &mut self.body {
            reader.browse(action, cx);
        }
    }

    pub fn mouse(&mut self, mouse: Mouse, at: Position, cx: &mut Cx) {
        match (&mut self.body, mouse) {
            (Body::Transcript { reader, .. }, _) => reader.mouse(mouse, at, cx),
            (Body::Log { viewer, .. }, Mouse::Wheel(rows)) => viewer.scroll(rows),
            (Body::Log { .. }, _) => {}
        }
    }

    pub fn tick(&mut self, cx: &mut Cx) {
        match (Task::take(&mut self.reading), &mut self.body) {
            (Some(Err(error)), _) => cx.emit(Effect::Fail(error)),
            (Some(Ok(Reading::Output(text))), Body::Log { viewer, .. }) => {
                viewer.replace(Document::new(Format::Output, text))
            }
            (Some(Ok(Reading::Entries(records))), Body::Transcript { reader, last, .. }) => {
                records.iter().for_each(|record| reader.transcript.entry(record));
                *last = records.last().map_or(*last, |record| record.seq);
            }
            (_, Body::Transcript { reader, .. }) => reader.tick(),
            (_, Body::Log { .. }) => {}
        }
    }

    /// It is read only for as long as it is drawn.
    pub fn draw(&mut self, canvas: &mut Canvas, area: Rect, state: Standing, cx: &mut Cx) {
        if self.reading.is_none() && (state.is_live() || self.read_as != Some(state)) {
            let pause = if self.read_as.replace(state).is_some() { BETWEEN_READINGS } else { Duration::ZERO };
            self.reading = Some(self.read(pause, cx));
        }
        match &mut self.body {
            Body::Transcript { reader, .. } => reader.draw(canvas, area, cx),
            Body::Log { viewer, .. } => _ = viewer.draw(canvas, inset(area), cx),
        }
    }

    fn read(&self, pause: Duration, cx: &Cx) -> Task<Reading> {
        let runtime = self.runtime.clone();
        match &self.body {
            Body::Transcript { session, last, .. } => {
                let (session, last) = (session.clone(), *last);
                cx.tasks.run_after(pause, move || runtime.later(&session, last).map(Reading::Entries))
            }
            Body::Log { lead, job, .. } => {
                let (lead, job) = (lead.clone(), *job);
                cx.tasks.run_after(pause, move || Ok(Reading::Output(runtime.job_output(&lead, job, LOG_SHOWN))))
            }
        }
    }
}
