//! One process at a time owns a session. The OS releases the lock however that process ends.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use crate::config::Paths;
use crate::protocol::SessionId;
use crate::util::fs;

pub struct SessionLock {
    pub session: SessionId,
    folder: PathBuf,
    _file: File,
}

impl SessionLock {
    pub fn take(paths: &Paths, session: &SessionId) -> Result<Self> {
        let folder = paths.session(session);
        let path = folder.join("lock");
        let open =
            || fs::create_private_dir(&folder).and_then(|()| File::options().append(true).create(true).open(&path));
        let mut file = open().with_context(|| format!("cannot create {}", path.display()))?;
        // A dying owner, a child that it had just forked, or a listing can hold the lock for a moment.
        for _ in 0..20 {
            match file.try_lock() {
                Ok(()) => {
                    // Only for the message below, so a full disk need not stop anything here.
                    file.set_len(0).and_then(|()| write!(file, "{}", std::process::id())).ok();
                    return Ok(Self { session: session.clone(), folder, _file: file });
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(std::time::Duration::from_millis(10)),
                Err(TryLockError::Error(error)) => {
                    return Err(error).with_context(|| format!("cannot lock {}", path.display()));
                }
            }
        }
        bail!(
            "session {session} is in use by another kitty (process {}). Join it with `kitty attach {session}`, or work on \
             a copy: `kitty sessions fork {session}`",
            std::fs::read_to_string(&path).unwrap_or_default()
        )
    }

    pub fn is_held(paths: &Paths, session: &SessionId) -> bool {
        let file = File::open(paths.session(session).join("lock"));
        file.is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    pub fn remove_files(self) -> io::Result<()> {
        std::fs::remove_dir_all(&self.folder)
    }
}
