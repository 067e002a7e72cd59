//! `kitty serve --stdio`: many sessions over one pair of pipes, as one JSON object on each line.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{BufRead, Read, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::StreamExt;
use futures_util::future::{LocalBoxFuture, join_all};
use futures_util::stream::FuturesUnordered;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::commands::{Line, mentions};
use crate::config::{self, Config, Flags, Paths};
use crate::protocol::{Command, Seq, SessionId};
use crate::runtime::{Attendance, Runtime, Session, StopSignals};
use crate::util::text;

/// Raised when a client of an earlier one would misread this.
pub const VERSION: u32 = 1;
const LONGEST_LINE: u64 = 64 << 20;
/// A client that reads no further holds up only its own events, which are then read again from the log.
const LINES_AHEAD: usize = 64;
/// A session that the last bridge is handing to its daemon has no owner, or no socket, for a moment.
const TRIES_TO_JOIN: u32 = 20;
const TIME_TO_STOP: Duration = Duration::from_secs(4);

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Request {
    List {
        folder: Option<PathBuf>,
    },
    New {
        folder: Option<PathBuf>,
    },
    /// Its events begin with the entry that follows `after`.
    Open {
        session: Option<String>,
        folder: Option<PathBuf>,
        after: Option<Seq>,
    },
    Send {
        session: SessionId,
        command: Command,
    },
    /// A prompt that is kept at until the check passes.
    Pursue {
        session: SessionId,
        text: String,
        check: String,
    },
    /// A command that the shell has too.
    Run {
        session: Option<SessionId>,
        words: Vec<String>,
        json: Option<bool>,
    },
    Close {
        session: SessionId,
        stop: Option<bool>,
    },
}

struct Bridge {
    paths: Paths,
    flags: Flags,
    out: mpsc::Sender<String>,
    sessions: RefCell<HashMap<SessionId, (Session, AbortOnDropHandle<()>)>>,
}

/// Returns when its input ends. Sessions that are at work then go on in the background.
pub async fn serve(paths: Paths, flags: Flags) -> Result<()> {
    let (mut signals, mut lines, (out, mut outbox)) =
        (StopSignals::listen()?, read_lines(), mpsc::channel::<String>(LINES_AHEAD));
    let writer = tokio::task::spawn_blocking(move || {
        while outbox.blocking_recv().is_some_and(|line| writeln!(std::io::stdout(), "{line}").is_ok()) {}
    });
    let bridge = Bridge { paths, flags, out, sessions: RefCell::default() };
    bridge.say(&json!({ "kitty": env!("CARGO_PKG_VERSION"), "protocol": VERSION })).await;
    let (mut commands, mut has_input) = (FuturesUnordered::new(), true);
    let take_requests = async {
        while has_input || !commands.is_empty() {
            tokio::select! {
                line = lines.recv(), if has_input => match line {
                    Some(line) => commands.extend(bridge.take(line).await),
                    None => has_input = false,
                },
                Some(()) = commands.next() => {}
            }
        }
    };
    tokio::select! {
        () = take_requests => {}
        _ = signals.next() => {}
        () = bridge.out.closed() => {}
    }
    drop(commands);
    let left = join_all(bridge.sessions.take().into_values().map(|(session, _)| session.leave())).await;
    drop(bridge);
    tokio::time::timeout(Duration::from_secs(2), writer).await.ok();
    left.into_iter().collect()
}

/// On a thread of their own, since reading a terminal or a pipe cannot be called off.
fn read_lines() -> mpsc::Receiver<Result<Vec<u8>>> {
    let (sender, lines) = mpsc::channel(1);
    std::thread::spawn(move || {
        let (mut input, mut line) = (std::io::stdin().lock(), Vec::new());
        while input.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
            let whole = std::mem::take(&mut line);
            let is_cut =
                whole.len() as u64 == LONGEST_LINE && !whole.ends_with(b"\n") && input.skip_until(b'\n').is_ok();
            let line =
                if is_cut { Err(anyhow::anyhow!("a line can be up to {} MB", LONGEST_LINE >> 20)) } else { Ok(whole) };
            if sender.blocking_send(line).is_err() {
                return;
            }
        }
    });
    lines
}

impl Bridge {
    /// Requests are done in order, but for a shell command, which is returned to be done beside them.
    async fn take(&self, line: Result<Vec<u8>>) -> Option<LocalBoxFuture<'_, ()>> {
        if line.as_ref().is_ok_and(|line| line.trim_ascii().is_empty()) {
            return None;
        }
        let fields = line.and_then(|line| serde_json::from_slice::<Value>(&line).context("that is not JSON"));
        let id = fields.as_ref().map(|fields| fields["id"].clone()).unwrap_or_default();
        let outcome = match fields.and_then(|fields| Ok(serde_json::from_value(fields)?)) {
            Ok(Request::Run { session, words, json }) => {
                return Some(Box::pin(async move {
                    self.answer(id, self.run(session, &words, json == Some(true)).await).await
                }));
            }
            Ok(Request::New { folder }) => self
                .runtime(folder)
                .and_then(|runtime| runtime.start(Attendance::Attended))
                .map(|session| Some((session, None))),
            Ok(Request::Open { session, folder, after }) => {
                self.join(session, folder).await.map(|session| Some((session, after)))
            }
            Ok(Request::List { folder }) => {
                self.answer(id, self.runtime(folder).and_then(|runtime| Ok(json!(runtime.sessions(false, None)?))))
                    .await;
                return None;
            }
            Ok(Request::Send { session, command }) => self.send(&session, command).await.map(|()| None),
            Ok(Request::Pursue { session, text, check }) => self.pursue(&session, text, check).await.map(|()| None),
            Ok(Request::Close { session, stop }) => self.close(&session, stop == Some(true)).await.map(|()| None),
            Err(error) => Err(error),
        };
        match outcome {
            Ok(Some((session, after))) => self.follow(id, session, after).await,
            outcome => self.answer(id, outcome.map(|_| json!({}))).await,
        }
        None
    }

    fn runtime(&self, folder: Option<PathBuf>) -> Result<Runtime> {
        let folder = config::expand(&folder.unwrap_or_default(), &self.paths.folder);
        let folder = folder.canonicalize().with_context(|| format!("there is no folder {}", folder.display()))?;
        let config = Config::load(Paths::new(self.paths.home.clone(), folder), &self.flags)?;
        config.check_profile().and_then(|()| Runtime::open(config))
    }

    async fn join(&self, name: Option<String>, folder: Option<PathBuf>) -> Result<Session> {
        let runtime = self.runtime(folder)?;
        let live = if name.is_none() { runtime.live_session()? } else { None };
        let stored = live.map_or_else(|| runtime.session(name.as_deref()), Ok)?;
        if let Some((open, _)) = self.sessions.borrow_mut().remove(&stored.id).filter(|(open, _)| !open.has_ended()) {
            return Ok(open);
        }
        for _ in 1..TRIES_TO_JOIN {
            match runtime.attach(&stored, &self.flags) {
                Err(_) if runtime.is_live(&stored.id) => tokio::time::sleep(Duration::from_millis(50)).await,
                outcome => return outcome,
            }
        }
        runtime.attach(&stored, &self.flags)
    }

    /// The answer goes before any of its events.
    async fn follow(&self, id: Value, session: Session, after: Option<Seq>) {
        let (own, out, mut events) =
            (session.id().clone(), self.out.clone(), session.subscribe(after.unwrap_or_default()));
        let folder = session.runtime.config.paths.folder.to_string_lossy().into_owned();
        let about = json!({ "session": own, "folder": folder, "last": session.opened_at, "warnings": session.runtime.config.warnings() });
        self.answer(id, Ok(about)).await;
        let pass_on = async move {
            while out
                .send(text::json(&json!({ "session": own, "event": events.next().await })).unwrap_or_default())
                .await
                .is_ok()
            {}
        };
        self.sessions
            .borrow_mut()
            .insert(session.id().clone(), (session, AbortOnDropHandle::new(tokio::spawn(pass_on))));
    }

    fn with_session<T>(&self, id: &SessionId, read: impl FnOnce(&Session) -> T) -> Result<T> {
        self.sessions
            .borrow()
            .get(id)
            .map(|(session, _)| read(session))
            .with_context(|| format!("session {id} is not open here; open it first"))
    }

    async fn send(&self, id: &SessionId, mut command: Command) -> Result<()> {
        let (handle, folder) =
            self.with_session(id, |session| (session.handle(), session.runtime.config.paths.folder.clone()))?;
        if let Command::Prompt { text, attachments, delivery } = &mut command
            && attachments.is_empty()
            && *delivery != crate::protocol::Delivery::Shell
        {
            *attachments = mentions::attachments(text, &folder);
        }
        let stops = matches!(command, Command::Interrupt | Command::StopAll);
        handle.send(command).await?;
        // If the input ended now, work that is yet to stop would be taken for work that is to go on.
        let since = std::time::Instant::now();
        while stops && since.elapsed() < TIME_TO_STOP && !self.with_session(id, Session::is_at_rest)?? {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Ok(())
    }

    async fn pursue(&self, id: &SessionId, text: String, check: String) -> Result<()> {
        let command = self.with_session(id, |session| {
            let attachments = mentions::attachments(&text, &session.runtime.config.paths.folder);
            session.pursuit(text, check, attachments)
        });
        self.send(id, command??).await
    }

    async fn run(&self, session: Option<SessionId>, words: &[String], json: bool) -> Result<Value> {
        let own = session
            .map(|id| self.with_session(&id, |session| (session.runtime.config.paths.clone(), Some(session.handle()))));
        let (paths, live) = own.transpose()?.unwrap_or((self.paths.clone(), None));
        let (output, failure) = Line::parse(words)?.run(paths, self.flags.clone(), live, json).await;
        Ok(json!({ "output": output, "failure": failure }))
    }

    async fn close(&self, id: &SessionId, stops: bool) -> Result<()> {
        let Some((session, _)) = self.sessions.borrow_mut().remove(id) else { bail!("session {id} is not open here") };
        if stops {
            session.send(Command::StopAll).await?;
            return session.close().await;
        }
        session.leave().await
    }

    async fn answer(&self, id: Value, outcome: Result<Value>) {
        self.say(&match outcome {
            Ok(result) => json!({ "id": id, "result": result }),
            Err(error) => json!({ "id": id, "error": format!("{error:#}") }),
        })
        .await;
    }

    async fn say(&self, message: &Value) {
        self.out.send(text::json(message).unwrap_or_default()).await.ok();
    }
}
