//! Reading server-sent events into a reply, and knowing whether that reply is whole.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use serde_json::Value;
use sse_stream::SseByteStream;

use super::draft::Draft;
use super::{Failure, FailureKind, Wire};
use crate::protocol::Delta;
use crate::util::text;

/// Far more than any model writes in one reply, framing included.
pub const LARGEST_REPLY: usize = 128 << 20;
/// Only a usage report can follow the reason for stopping.
const AFTER_STOP: Duration = Duration::from_secs(3);

/// How long a server may be silent.
#[derive(Clone, Copy, Debug)]
pub struct Patience {
    /// While it reads the prompt or thinks, either of which can take minutes.
    pub thinking: Duration,
    pub writing: Duration,
}

pub fn stalled(after: Duration) -> Failure {
    Failure::new(FailureKind::Stalled, format!("the server sent nothing for {} s", after.as_secs()))
}

pub async fn read_reply<E: std::error::Error + Send + Sync + 'static>(
    wire: &dyn Wire,
    body: impl Stream<Item = Result<Bytes, E>>,
    patience: Patience,
    mut show: impl FnMut(Delta),
) -> Result<Draft, Failure> {
    let received = AtomicUsize::new(0);
    let body = body
        .inspect(|chunk| _ = received.fetch_add(chunk.as_ref().map_or(0, Bytes::len), Relaxed))
        .take_while(|_| std::future::ready(received.load(Relaxed) <= LARGEST_REPLY))
        // Some servers close without the blank line that ends their last event.
        .chain(futures_util::stream::iter([Ok(Bytes::from("\n\n"))]));
    let mut events = pin!(SseByteStream::new(body));
    let mut draft = Draft::default();
    let cut = |why: &str| Failure::new(FailureKind::Transient, format!("the reply was cut short: {why}"));

    let failure = loop {
        let silence = match draft.stop {
            Some(_) => AFTER_STOP,
            None if draft.is_writing() => patience.writing,
            None => patience.thinking,
        };
        let before = received.load(Relaxed);
        let event = match tokio::time::timeout(silence, events.next()).await {
            Ok(Some(Ok(event))) => event,
            Ok(Some(Err(sse_stream::Error::Body(_)))) => break cut("the connection broke"),
            Ok(Some(Err(error))) => break cut(&error.to_string()),
            Ok(None) => break cut("the server closed the stream"),
            // Comments keep a stream alive without being events.
            Err(_) if received.load(Relaxed) > before && draft.stop.is_none() => continue,
            Err(_) => break stalled(silence),
        };
        match event.data.as_deref().map(str::trim) {
            None | Some("") => {}
            Some("[DONE]") => draft.ended = true,
            Some(data) => match serde_json::from_str::<Value>(data) {
                Ok(json) if event.event.as_deref() == Some("error") => return Err(Failure::of_event(&json)),
                Ok(json) => wire.decode(&json, &mut draft)?,
                Err(_) if event.event.as_deref() == Some("ping") => {}
                // Skipping it could drop a piece from the middle of a command.
                Err(_) => break cut(&format!("this is not JSON: {}", text::headline(data, 200))),
            },
        }
        draft.deltas.drain(..).for_each(&mut show);
        if draft.ended {
            return Ok(draft);
        }
    };
    match draft.stop {
        Some(_) => Ok(draft),
        None if received.load(Relaxed) > LARGEST_REPLY => {
            Err(Failure::new(FailureKind::Fatal, "the reply is over 128 MB; set KITTY_MAX_OUTPUT_TOKENS to bound it"))
        }
        None => Err(failure),
    }
}
