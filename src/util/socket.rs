//! Unix sockets in private folders, at paths of any length.

use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use super::fs;

/// A listening socket, whose file goes with it.
pub struct Door {
    pub listener: UnixListener,
    path: PathBuf,
}

impl Door {
    /// In place of any that a dead process left. The caller must hold whatever lock says that it is dead.
    pub fn open(path: &Path) -> io::Result<Self> {
        fs::create_private_dir(path.parent().unwrap_or(path))?;
        std::fs::remove_file(path).ok();
        Ok(Self { listener: by_short_name(path, |path| UnixListener::bind(path))?, path: path.into() })
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        std::fs::remove_file(&self.path).ok();
    }
}

pub fn connect_blocking(path: &Path) -> io::Result<UnixStream> {
    by_short_name(path, |path| UnixStream::connect(path))
}

pub fn connect(path: &Path) -> io::Result<tokio::net::UnixStream> {
    let stream = connect_blocking(path)?;
    stream.set_nonblocking(true).and_then(|()| tokio::net::UnixStream::from_std(stream))
}

/// A socket's address has room for about 100 bytes. Linux can name any open folder in fewer.
fn by_short_name<T>(path: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let (Some(folder), Some(name), true) = (path.parent(), path.file_name(), cfg!(target_os = "linux")) else {
        return open(path);
    };
    let folder = std::fs::File::open(folder)?;
    open(&Path::new("/proc/self/fd").join(std::os::fd::AsRawFd::as_raw_fd(&folder).to_string()).join(name))
}
