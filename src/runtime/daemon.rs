//! Detaching: a session is released between steps, and resumed at once by a kitty with no screen.

use std::time::Duration;

use anyhow::{Result, anyhow};

use super::{Session, StopSignals};
use crate::config::{Config, Flags, Key, Source};
use crate::job::daemon;
use crate::protocol::{Activity, Mode, SessionId};

/// How long a daemon's session must have been at rest before it goes. `kitty attach` then resumes it.
const REST: Duration = Duration::from_secs(2);

/// Returns once it has the session. What was given by flag and is not stored with the session is passed on.
pub(super) fn start(config: &Config, session: &SessionId, mode: Mode) -> Result<()> {
    let limits = [Key::MaxSteps, Key::MaxCost].into_iter().filter_map(|key| config.get(key));
    let settings = limits.filter(|limit| limit.source == Source::Flag).cloned().collect();
    let flags = Flags { settings, allowed: config.allowed.clone() }.arguments();
    daemon::start(
        &config.paths,
        ["daemon", &session.0, "--mode", mode.name()].map(String::from).into_iter().chain(flags),
    )
    .map_err(|error| anyhow!("{error:#}. Nothing is lost: `kitty resume {session}` goes on"))
}

impl Session {
    /// Hosts it with no screen, for as long as anything is going on or anyone is attached.
    pub async fn serve_as_daemon(self) -> Result<()> {
        let mut signals = StopSignals::listen()?;
        daemon::report_ready()?;
        let (mut status, mut clients) = (self.journal.status.subscribe(), self.clients.clone());
        loop {
            let is_at_rest = {
                let status = status.borrow_and_update();
                let is_idle =
                    status.activity == Activity::Idle && !status.roster.is_at_work() && status.roster.live_jobs() == 0;
                is_idle && *clients.borrow_and_update() == 0
            };
            tokio::select! {
                _ = signals.next() => break,
                Ok(()) = status.changed() => {}
                Ok(()) = clients.changed() => {}
                () = tokio::time::sleep(REST), if is_at_rest => break,
            }
        }
        self.stop().await;
        Ok(())
    }
}
