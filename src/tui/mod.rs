//! The workbench: a full-screen front end on the protocol.
//!
//! One thread reads keys and draws. It sleeps on the terminal and on an [`Alarm`] that sessions, tasks and signals
//! ring, so an idle workbench does nothing at all. `docs/architecture.md` has the tour.

mod app;
mod board;
mod chat;
mod component;
mod dialog;
mod diff;
mod frame;
mod issues;
mod jobs;
mod keys;
mod list;
mod look;
mod palette;
mod prompt;
mod remote;
mod seat;
mod setup;
mod slash;
mod status;
mod tasks;
mod terminal;
mod text;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use app::App;
use tasks::{Alarm, Tasks};
use terminal::input::{self, Keyboard};
pub use terminal::restorer;

use crate::config::{Config, Flags};
use crate::runtime::Session;
use crate::serve::ssh::Remote;

/// What arrives by itself is drawn at most this often. A key is drawn at once.
const FRAME: Duration = Duration::from_millis(60);

pub struct Launch {
    pub config: Config,
    /// For the sessions and commands that are started from within.
    pub flags: Flags,
    /// With none, the workbench opens on its set-up.
    pub session: Option<Session>,
    /// For the demo: a notice to start with, and the text of a first prompt.
    pub greeting: Option<(String, String)>,
    /// The machine that the session is on, if that is another.
    pub remote: Option<Remote>,
    /// The words of a slash command to begin with, if any.
    pub opening: Vec<String>,
}

pub struct Ended {
    pub code: ExitCode,
    /// How to go on with each session that was open at the end.
    pub farewells: Vec<String>,
}

pub async fn run(launch: Launch) -> Result<Ended> {
    let alarm = Alarm::new()?;
    let mut app = App::open(launch, Tasks { waker: alarm.clone().into() })?;
    let code = tokio::task::block_in_place(|| serve(&mut app, &alarm));
    app.has_hung_up |= code.is_err();
    let farewells = app.close().await;
    Ok(Ended { code: code?, farewells })
}

fn serve(app: &mut App, alarm: &Alarm) -> Result<ExitCode> {
    let mut keyboard = Keyboard::default();
    app.tick();
    app.draw()?;
    app.settle_in();
    // While a tick is due the alarm is not listened to, so a stream of small events wakes this thread once a frame.
    let (mut ticked_at, mut due) = (Instant::now() - FRAME, None);
    while app.exit.is_none() {
        let deadline = due.or(app.next_change());
        let limit = deadline.map(|deadline: Instant| deadline.saturating_duration_since(Instant::now()));
        let (has_input, has_rung) = input::wait(due.is_none().then(|| alarm.fd()), limit)?;
        if has_rung {
            alarm.reset()?;
            due = Some(ticked_at + FRAME);
        }
        if has_input {
            let Ok(inputs) = keyboard.read() else {
                app.has_hung_up = true;
                return Ok(app::INTERRUPTED.into());
            };
            inputs.into_iter().for_each(|input| app.input(input));
            app.draw()?;
        }
        if due.or(deadline).is_some_and(|due| due <= Instant::now()) {
            (ticked_at, due) = (Instant::now(), None);
            app.tick();
            app.draw()?;
        }
    }
    Ok(app.exit.unwrap_or_default())
}
