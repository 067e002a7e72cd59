//! Reaching a live session from another process, over a socket that only the person can open.
//!
//! The client's first line is the last entry that it has. After that, commands go one way and events the other, one
//! JSON value a line. Each client has a subscription of its own, so one that stops reading holds up nobody.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::OwnedWriteHalf;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::{Handle, Subscription};
use crate::agent::Journal;
use crate::protocol::{Activity, Command, Event, Seq};
use crate::util::socket::{self, Door};

pub const SOCKET: &str = "session";
/// A session that is being handed over has no socket for a moment.
const RECONNECTIONS: u32 = 100;
const BETWEEN_TRIES: Duration = Duration::from_millis(50);

/// Dropping the future hangs up on every client.
pub async fn serve(door: Door, session: Handle, clients: watch::Sender<usize>) -> io::Result<()> {
    door.listener.set_nonblocking(true)?;
    let (listener, mut served) = (UnixListener::from_std(door.listener.try_clone()?)?, JoinSet::new());
    loop {
        tokio::select! {
            accepted = listener.accept() => drop(served.spawn(serve_client(accepted?.0, session.clone()))),
            Some(_) = served.join_next() => {}
        }
        clients.send_replace(served.len());
    }
}

async fn serve_client(stream: UnixStream, session: Handle) -> Result<()> {
    let (reader, mut writer) = stream.into_split();
    let mut lines = BufReader::new(reader).lines();
    let after: Seq = serde_json::from_str(&lines.next_line().await?.unwrap_or_default())?;
    let mut events = Subscription::new(&session.journal, after);
    let tell = async { while send(&mut writer, &events.next().await).await.is_ok() {} };
    let listen = async {
        while let Some(line) = lines.next_line().await? {
            session.send(serde_json::from_str(&line)?).await?;
        }
        anyhow::Ok(())
    };
    tokio::select! {
        biased;
        outcome = listen => outcome,
        () = tell => Ok(()),
    }
}

/// Makes `journal` echo the live session's, and passes `commands` on, until either end goes.
pub async fn relay(
    mut stream: UnixStream,
    path: PathBuf,
    journal: Journal,
    mut after: Seq,
    mut commands: mpsc::Receiver<Command>,
) {
    while exchange(stream, &journal, &mut after, &mut commands).await.is_err() {
        let mut tries = 0..RECONNECTIONS;
        stream = loop {
            tokio::time::sleep(BETWEEN_TRIES).await;
            match (socket::connect(&path), tries.next()) {
                (Ok(stream), _) => break stream,
                (Err(_), Some(_)) if !commands.is_closed() => {}
                (Err(_), _) => {
                    journal.update(|status| {
                        (status.activity, status.question, status.roster) = (Activity::Idle, None, Default::default())
                    });
                    let message = format!(
                        "The kitty that ran this session has gone. Quit, then run `kitty resume {}`",
                        journal.session
                    );
                    return journal.publish(Event::Fault { message });
                }
            }
        };
    }
}

/// Succeeds when this end has left.
async fn exchange(
    stream: UnixStream,
    journal: &Journal,
    after: &mut Seq,
    commands: &mut mpsc::Receiver<Command>,
) -> Result<()> {
    let (reader, mut writer) = stream.into_split();
    let mut lines = BufReader::new(reader).lines();
    send(&mut writer, after).await?;
    loop {
        tokio::select! {
            command = commands.recv() => match command {
                Some(command) => send(&mut writer, &command).await?,
                None => return Ok(()),
            },
            line = lines.next_line() => match serde_json::from_str(&line?.context("it hung up")?) {
                Ok(Event::Status(status)) => _ = journal.status.send_replace((*status).clone()),
                Ok(event) => {
                    if let Event::Entry(record) = &event {
                        *after = record.seq;
                    }
                    journal.publish(event);
                }
                // A newer kitty has kinds of event that this one does not know.
                Err(_) => {}
            },
        }
    }
}

async fn send(writer: &mut OwnedWriteHalf, message: &impl Serialize) -> Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(writer.write_all(&line).await?)
}
