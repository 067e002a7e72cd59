//! Commands that open, switch and close sessions.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Subcommand;

use crate::commands::roster;
use crate::protocol::{self, Record, SessionId, Status};
use crate::provider::Endpoint;
use crate::runtime::transcript::{describe_age, describe_call};
use crate::runtime::{Listing, Session};
use crate::tui::app::App;
use crate::tui::dialog::{Entry, Picker};
use crate::tui::status;
use crate::util::text;

/// Older ones are found with `/sessions search`.
const MOST_LISTED: u32 = 1000;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Open another session; this one goes on working
    New,
    /// Close this session and start afresh; it stays saved
    Clear(Sure),
    /// Switch to an open or an earlier session
    Resume { id: Option<String> },
    /// Go on in a copy of this session, from before a prompt if its number is given
    Fork { before: Option<usize> },
    /// Close this session; it stays saved
    Close(Sure),
    /// Leave; every session is saved
    #[command(alias = "exit")]
    Quit(Sure),
    /// Leave, and let agents and jobs go on in the background
    Detach,
}

#[derive(Debug, clap::Args)]
pub struct Sure {
    /// Even if that interrupts some work
    #[arg(long, short)]
    yes: bool,
    /// Let its work go on in the background
    #[arg(long, conflicts_with = "yes")]
    detach: bool,
}

impl Command {
    pub fn run(self, app: &mut App) -> Result<()> {
        let left = app.current;
        if matches!(self, Self::Resume { .. } | Self::Fork { .. } | Self::Clear(_)) && app.remote.is_some() {
            return app.runtime().map(drop);
        }
        if let Self::Clear(sure) | Self::Close(sure) | Self::Quit(sure) = &self
            && !sure.lets(self.name(), app)?
        {
            return Ok(());
        }
        match self {
            Self::Detach => Self::Quit(Sure { yes: false, detach: true }).run(app)?,
            Self::New => app.start_session()?,
            Self::Clear(_) => {
                let was = app.seat()?.status.clone();
                app.start_session()?;
                app.remove_seat(left);
                carry_over(was, &app.seat()?.session)?;
            }
            Self::Resume { id: None } => pick(app)?,
            Self::Resume { id: Some(id) } => {
                resume(&id, app)?;
                if app.current != left && app.seats[left].is_blank() {
                    app.remove_seat(left);
                }
            }
            Self::Fork { before } => {
                let seat = app.seat()?;
                ensure!(!seat.title.is_empty(), "there is nothing to copy yet");
                ensure!(
                    !seat.is_busy() || before.is_some(),
                    "a turn is running; interrupt it or let it finish, then fork"
                );
                let copy = seat.session.runtime.fork(seat.session.id(), before)?;
                resume(&copy.0, app)?;
            }
            Self::Close(_) if app.seats.len() > 1 => app.remove_seat(left),
            Self::Close(_) | Self::Quit(_) => app.exit = Some(ExitCode::SUCCESS),
        }
        Ok(())
    }

    fn name(&self) -> &'static str {
        match self {
            Self::Clear(_) => "clear",
            Self::Close(_) => "close",
            _ => "quit",
        }
    }
}

impl Sure {
    /// Whether the command may go ahead. If it would stop some work, it asks instead.
    fn lets(&self, command: &str, app: &mut App) -> Result<bool> {
        ensure!(!(self.detach && app.is_demo), "the demo keeps nothing, so it cannot be detached");
        let (current, mut work) = (app.current, Vec::new());
        for (index, seat) in
            app.seats.iter_mut().enumerate().filter(|(index, _)| command == "quit" || *index == current)
        {
            (seat.is_detaching, seat.is_stopping) = (self.detach, self.yes);
            // Quitting is a way to interrupt the turn that is in view.
            let is_plain = command == "quit"
                && index == current
                && roster::tally(&seat.session.runtime.roster(seat.session.id())?).is_empty();
            work.extend(seat.work_in_hand().filter(|_| !is_plain).map(|work| format!("{}: {work}", seat.title)));
        }
        if self.yes || self.detach || work.is_empty() {
            return Ok(true);
        }
        let stop = Entry::running(format!("Stop it, and {command}"), &[command, "--yes"]);
        let detach =
            Entry::running(format!("Leave it running in the background, and {command}"), &[command, "--detach"]);
        let entries = [Entry::new("Stay", |_| {}), stop].into_iter().chain((!app.is_demo).then_some(detach));
        app.cx.open(Picker::new("Work is still going on", entries).note(work.join("\n")));
        Ok(false)
    }
}

/// Gives a fresh session the model and the mode that the person last chose.
fn carry_over(status: Status, session: &Session) -> Result<()> {
    let (protocol::ModelId { provider, name: model }, Status { effort, mode, .. }) = (status.chosen_model(), status);
    let launched = Endpoint::resolve(&session.runtime.config)?.model;
    let has_changed = launched.provider != provider || launched.name != model;
    let model = has_changed.then_some(protocol::Command::UseModel { provider: Some(provider), model: Some(model) });
    let effort = effort.map(|level| protocol::Command::UseEffort { level });
    let mut commands = [protocol::Command::UseMode { mode }].into_iter().chain(model).chain(effort);
    commands.try_for_each(|command| session.handle().blocking_send(command))
}

fn resume(id: &str, app: &mut App) -> Result<()> {
    let seat_of = |app: &App, id: &str| app.seats.iter().position(|seat| seat.session.id().0 == id);
    if let Some(open) = seat_of(app, id) {
        app.switch_to(open);
        return Ok(());
    }
    let runtime = app.runtime()?;
    let stored = runtime.session(Some(id))?;
    match seat_of(app, &stored.id.0) {
        Some(open) => app.switch_to(open),
        None => app.add_seat(runtime.attach(&stored, &app.flags)?),
    }
    Ok(())
}

fn pick(app: &mut App) -> Result<()> {
    let runtime = app.seat()?.session.runtime.clone();
    let entry = |id: &SessionId, title: &str| {
        Entry::running(if title.is_empty() { "(new)" } else { title }, &["resume", &id.0]).id(&id.0)
    };
    let open = app.seats.iter().enumerate().map(|(index, seat)| {
        let state = if index == app.current { "this one" } else { status::state(seat).0 };
        entry(seat.session.id(), &seat.title).aside(format!("{state} · {}", index + 1))
    });
    let stored = runtime.sessions(false, Some(MOST_LISTED))?.into_iter();
    let stored = stored.filter(|listing| app.seats.iter().all(|seat| *seat.session.id() != listing.session.id)).map(
        |Listing { session, live }| {
            entry(&session.id, &session.title).aside(if live {
                "live in another kitty".into()
            } else {
                describe_age(session.updated)
            })
        },
    );
    let mut entries: Vec<_> = open.chain(stored).collect();
    // The one in view is the least likely to be wanted.
    let (here, last_open) = (entries.remove(app.current), app.seats.len() - 1);
    entries.insert(if last_open == 0 { entries.len() } else { last_open }, here);
    let picker = Picker::new("Sessions", entries).previewing(&mut app.cx, move |entry, _| {
        let records = runtime.ending(&SessionId(entry?.id.clone())).ok()?;
        Some(text::printable(&records.iter().filter_map(preview).collect::<Vec<_>>().join("\n\n")).into_owned())
    });
    app.cx.open(picker);
    Ok(())
}

fn preview(record: &Record) -> Option<String> {
    match &record.entry {
        protocol::Entry::Prompt { text } => Some(format!("> {}", text::headline(text, 240))),
        protocol::Entry::Reply(reply) => {
            let calls: String = reply.calls().map(|call| format!("\n- `` {} ``", describe_call(call))).collect();
            Some(format!("{}\n{calls}", text::both_ends(reply.text().trim(), 2000)))
        }
        _ => None,
    }
}
