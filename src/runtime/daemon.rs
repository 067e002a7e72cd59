//! Detaching: a session is released between steps, and resumed at once by a kitty with no screen.

use std::io::Read;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{Session, StopSignals};
use crate::config::{Config, Key, Source};
use crate::job::own_executable;
use crate::protocol::{Activity, Mode, SessionId};

/// How long a daemon's session must have been at rest before it goes. `kitty attach` then resumes it.
const REST: Duration = Duration::from_secs(2);

/// Returns once it has the session. What was given by flag and is not stored with the session is passed on.
pub(super) fn start(config: &Config, session: &SessionId, mode: Mode) -> Result<()> {
    let mut command = Command::new(own_executable()?);
    command
        .args(["daemon", &session.0, "--mode", mode.name()])
        .current_dir(&config.paths.folder)
        .env("KITTY_HOME", &config.paths.home);
    for limit in [Key::MaxSteps, Key::MaxCost]
        .into_iter()
        .filter_map(|key| config.get(key))
        .filter(|limit| limit.source == Source::Flag)
    {
        command.arg(format!("--{}={}", limit.name.to_string().replace('_', "-"), limit.value));
    }
    command.args(config.allowed.iter().map(|grant| format!("--allow={grant}")));
    let mut daemon = command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot start the daemon")?;
    let mut complaint = String::new();
    daemon.stderr.take().map(|mut errors| errors.read_to_string(&mut complaint));
    // This process may go on for long.
    std::thread::spawn(move || daemon.wait());
    ensure!(
        complaint.is_empty(),
        "{}. Nothing is lost: `kitty resume {session}` goes on",
        complaint.trim().trim_start_matches("kitty: ")
    );
    Ok(())
}

impl Session {
    /// Hosts it with no screen, for as long as anything is going on or anyone is attached.
    pub async fn serve_as_daemon(self) -> Result<()> {
        let mut signals = StopSignals::listen()?;
        // Closing standard error tells whoever started this that all is well.
        rustix::stdio::dup2_stderr(std::fs::File::options().write(true).open("/dev/null")?)?;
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
