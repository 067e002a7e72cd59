//! The signals that a full-screen program must heed.

use std::io;

use futures_util::StreamExt;
use futures_util::stream::{BoxStream, select_all, unfold};
use tokio::signal::unix::{SignalKind, signal};

use crate::runtime::{Stop, StopSignals};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Signal {
    Stop(Stop),
    Suspend,
    Resize,
}

pub fn listen() -> io::Result<BoxStream<'static, Signal>> {
    let stops = unfold(StopSignals::listen()?, async |mut stops| Some((Signal::Stop(stops.next().await), stops)));
    let mut all = vec![stops.boxed()];
    for (kind, meaning) in
        [(SignalKind::from_raw(libc::SIGTSTP), Signal::Suspend), (SignalKind::window_change(), Signal::Resize)]
    {
        let mut received = signal(kind)?;
        all.push(
            futures_util::stream::poll_fn(move |context| received.poll_recv(context)).map(move |()| meaning).boxed(),
        );
    }
    Ok(select_all(all).boxed())
}
