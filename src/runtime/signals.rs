//! The signals that ask kitty to stop.

use std::io;

use futures_util::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};

const ASKING: [SignalKind; 3] = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::quit()];

pub struct StopSignals(Vec<Signal>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    Asked,
    /// The terminal has gone.
    HangUp,
}

impl StopSignals {
    pub fn listen() -> io::Result<Self> {
        let mut kinds = ASKING.to_vec();
        // Under `nohup`, a closed terminal is no reason to stop.
        kinds.extend((!is_ignored(libc::SIGHUP)).then(SignalKind::hangup));
        kinds.into_iter().map(signal).collect::<io::Result<_>>().map(Self)
    }

    pub async fn next(&mut self) -> Stop {
        let (_, which, _) = select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
        if which < ASKING.len() { Stop::Asked } else { Stop::HangUp }
    }
}

#[allow(unsafe_code)]
fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and with a null new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
