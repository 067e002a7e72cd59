//! The workbench: a full-screen front end on the protocol.

mod app;
mod chat;
mod prompt;
pub mod restorer;
mod slash;
mod terminal;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use app::{App, Effect};
use crossterm::event::EventStream;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use terminal::Screen;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::Instant;

use crate::config::Flags;
use crate::protocol::Seq;
use crate::runtime::{Attendance, Session, StopSignals, Subscription};

/// Streamed text is drawn at most this often. Keys are drawn at once.
const FRAME: Duration = Duration::from_millis(33);
/// How much of a resumed session's log is shown. `kitty sessions show` has all of it.
const REPLAYED_ENTRIES: i64 = 600;

pub async fn run(mut session: Session, flags: Flags) -> Result<ExitCode> {
    let outcome = work(&mut session, flags).await;
    let id = session.id().clone();
    session.close().await;
    let (code, was_used) = outcome?;
    if was_used {
        std::io::Write::write_all(&mut std::io::stderr(), format!("Continue with: kitty resume {id}\n").as_bytes())
            .ok();
    }
    Ok(code)
}

async fn work(session: &mut Session, flags: Flags) -> Result<(ExitCode, bool)> {
    let config = &session.runtime.config.clone();
    let (mut stops, mut suspends) = (StopSignals::listen()?, signal(SignalKind::from_raw(libc::SIGTSTP))?);
    let mut screen = Screen::open(&config.paths.crashes())?;
    let mut events = follow(session);
    let (mut app, mut inputs, mut commands) = (App::default(), EventStream::new(), FuturesUnordered::new());
    while let Some(event) = events.next().now_or_never() {
        app.apply(event);
    }
    config.warnings().iter().for_each(|warning| app.chat.notice(warning));

    let (mut drawn_at, mut draw_at) = (Instant::now(), Some(Instant::now()));
    loop {
        if draw_at.take_if(|due| *due <= Instant::now()).is_some() {
            screen.draw(|frame| app.draw(frame))?;
            drawn_at = Instant::now();
        }
        let mut effects = Vec::new();
        tokio::select! {
            biased;
            () = stops.next() => return Ok((130.into(), app.was_used)),
            _ = suspends.recv() => effects.push(Effect::Suspend),
            input = inputs.next() => {
                let Some(Ok(input)) = input else { return Ok((130.into(), app.was_used)) };
                effects.extend(app.handle(input));
                draw_at = Some(drawn_at);
            }
            () = tokio::time::sleep_until(draw_at.unwrap_or(drawn_at)), if draw_at.is_some() => continue,
            Some(output) = commands.next() => app.show_output(output),
            event = events.next() => app.apply(event),
        }
        draw_at.get_or_insert(drawn_at + FRAME);
        for effect in effects {
            match effect {
                Effect::Send(command) => app.show_output(session.send(command).await.map(|()| String::new())),
                Effect::Run(command) => {
                    commands.push(slash::run(command, config.paths.clone(), flags.clone(), session.handle()))
                }
                Effect::Fork(before) => {
                    let runtime = &session.runtime;
                    let copy = runtime.fork(session.id(), before).and_then(|id| runtime.session(Some(&id.0)));
                    match copy.and_then(|copy| runtime.resume(&copy, &flags, Attendance::Attended)) {
                        Ok(copy) => {
                            (app, events) = (App::default(), follow(&copy));
                            std::mem::replace(session, copy).close().await;
                        }
                        Err(error) => app.show_output(Err(error)),
                    }
                }
                Effect::Repaint => screen.repaint()?,
                Effect::Suspend => screen.suspend()?,
                Effect::Quit => return Ok((ExitCode::SUCCESS, app.was_used)),
            }
        }
    }
}

fn follow(session: &Session) -> Subscription {
    session.subscribe(Seq((session.opened_at.0 - REPLAYED_ENTRIES).max(0)))
}
