//! kitty's own daemons: starting one, being the only one of a kind, and being woken or stopped by another process.

use std::fs::{File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal};

use super::own_executable;
use crate::config::Paths;
use crate::util::fs;
use crate::util::socket::{self, Door};

const GLANCE: Duration = Duration::from_millis(10);
const LONGEST_STOP: Duration = Duration::from_secs(90);

/// Runs kitty with these arguments, and returns once that has called [`report_ready`]. The error is what it said instead.
pub fn start(paths: &Paths, arguments: impl IntoIterator<Item = String>) -> Result<()> {
    let mut command = Command::new(own_executable()?);
    command.args(arguments).current_dir(&paths.folder).env("KITTY_HOME", &paths.home);
    let daemon = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
    let (mut daemon, mut complaint) = (daemon.context("cannot start the daemon")?, String::new());
    daemon.stderr.take().map(|mut errors| errors.read_to_string(&mut complaint));
    // This process may go on for long.
    std::thread::spawn(move || daemon.wait());
    ensure!(complaint.is_empty(), "{}", complaint.trim().trim_start_matches("kitty: "));
    Ok(())
}

/// Leaves the terminal's reach, and closes standard error, which tells whoever started this that all is well.
pub fn report_ready() -> io::Result<()> {
    rustix::process::setsid().ok();
    Ok(rustix::stdio::dup2_stderr(File::options().write(true).open("/dev/null")?)?)
}

/// A place that one daemon at a time can fill.
#[derive(Clone)]
pub struct Post {
    pub folder: PathBuf,
}

/// The OS gives the post up however its holder ends.
pub struct Tenure {
    bell: tokio::net::UnixListener,
    _door: Door,
    _lock: File,
}

impl Post {
    pub fn at(folder: &Path) -> Self {
        Self { folder: folder.into() }
    }

    /// `None` if another process has it.
    pub fn take(&self) -> Result<Option<Tenure>> {
        fs::create_private_dir(&self.folder)?;
        let mut lock = File::options().append(true).create(true).open(self.folder.join("lock"))?;
        // Someone who is only looking, or a holder that is dying, can have the lock for a moment.
        if !(0..20).any(|_| lock.try_lock().inspect_err(|_| std::thread::sleep(GLANCE)).is_ok()) {
            return Ok(None);
        }
        lock.set_len(0).and_then(|()| write!(lock, "{}", std::process::id()))?;
        let door = Door::open(&self.folder.join("bell"))?;
        door.listener.set_nonblocking(true)?;
        Ok(Some(Tenure {
            bell: tokio::net::UnixListener::from_std(door.listener.try_clone()?)?,
            _door: door,
            _lock: lock,
        }))
    }

    /// Its process.
    pub fn holder(&self) -> Option<i32> {
        let mut lock = File::open(self.folder.join("lock")).ok()?;
        matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)).then_some(())?;
        io::read_to_string(&mut lock).ok()?.parse().ok()
    }

    /// Has its holder, if any, look at the store again.
    pub fn ring(&self) {
        socket::connect_blocking(&self.folder.join("bell")).ok();
    }

    /// Waits until its holder has gone. Says whether it had one.
    pub fn vacate(&self) -> Result<bool> {
        let Some(holder) = self.holder() else { return Ok(false) };
        rustix::process::kill_process(Pid::from_raw(holder).context("its lock names no process")?, Signal::TERM)?;
        let since = Instant::now();
        while self.holder() == Some(holder) {
            ensure!(
                since.elapsed() < LONGEST_STOP,
                "process {holder} has not stopped; `kill -9 {holder}` loses nothing"
            );
            std::thread::sleep(GLANCE);
        }
        Ok(true)
    }
}

impl Tenure {
    pub async fn rung(&self) {
        if self.bell.accept().await.is_err() {
            // The process may have run out of files for now.
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}
