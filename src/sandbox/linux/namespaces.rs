//! The namespaces that all of a session's commands share, so that they can see and reach each other.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::process::{Pid, getegid, geteuid};
use rustix::thread::{CapabilitySet, UnshareFlags, capabilities, move_into_link_name_space};

#[derive(Clone)]
pub struct Namespaces {
    pub init: Pid,
    held: Arc<Held>,
}

struct Held {
    network: File,
    others: [File; 3],
    /// When this closes, however the keeper ends, init exits and the kernel kills every process in the sandbox.
    _lifeline: UnixStream,
}

impl Namespaces {
    pub fn create() -> io::Result<Self> {
        // Root needs no user namespace, and in one would lose its hold on files that other users own.
        if !capabilities(None)?.effective.contains(CapabilitySet::SYS_ADMIN) {
            let (user, group) = (geteuid().as_raw(), getegid().as_raw());
            unshare(UnshareFlags::NEWUSER)?;
            std::fs::write("/proc/self/setgroups", "deny")?;
            std::fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
            std::fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
        }
        super::on_a_new_thread(|| {
            // The new `/proc` will not list this thread.
            let own = File::open("/proc/thread-self/ns")?;
            unshare(
                UnshareFlags::FS
                    | UnshareFlags::NEWNS
                    | UnshareFlags::NEWNET
                    | UnshareFlags::NEWIPC
                    | UnshareFlags::NEWPID,
            )?;
            mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
            raise_loopback()?;
            std::fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0").ok();
            let (init, _lifeline) = start_init()?;
            let open = |name| {
                io::Result::Ok(File::from(rustix::fs::openat(&own, name, rustix::fs::OFlags::CLOEXEC, 0.into())?))
            };
            let held = Held {
                network: open("net")?,
                others: [open("mnt")?, open("ipc")?, open("pid_for_children")?],
                _lifeline,
            };
            Ok(Self { init, held: Arc::new(held) })
        })
    }

    pub fn enter_network(&self) -> io::Result<()> {
        Ok(move_into_link_name_space(self.held.network.as_fd(), None)?)
    }

    /// Puts the calling thread in all of them, with a copy of the mounts that is its own to change.
    pub fn enter(&self) -> io::Result<()> {
        unshare(UnshareFlags::FS)?;
        self.enter_network()?;
        self.held.others.iter().try_for_each(|namespace| move_into_link_name_space(namespace.as_fd(), None))?;
        unshare(UnshareFlags::NEWNS)
    }
}

fn unshare(flags: UnshareFlags) -> io::Result<()> {
    // SAFETY: the hazard is `FILES`, which would split the descriptor table between threads, and is never given.
    Ok(unsafe { rustix::thread::unshare_unsafe(flags) }?)
}

fn raise_loopback() -> io::Result<()> {
    let socket = std::os::unix::net::UnixDatagram::unbound()?;
    // SAFETY: all zeroes is a valid `ifreq`, and the call reads only its name and flags.
    let outcome = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&b"lo".map(|letter| letter as libc::c_char));
        request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request)
    };
    if outcome == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Process 1 of the sandbox. It mounts `/proc`, which only a process inside can do, then sleeps and reaps orphans.
fn start_init() -> io::Result<(Pid, UnixStream)> {
    let (mut lifeline, theirs) = UnixStream::pair()?;
    // SAFETY: the child is a copy of one thread of several, so it makes only system calls, allocates nothing and
    // never returns. The descriptors that it closes are its own copies.
    let pid = unsafe {
        let pid = libc::fork();
        if pid == 0 {
            libc::signal(libc::SIGCHLD, libc::SIG_IGN);
            // The kernel keeps from process 1 any signal that it has no handler for.
            for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGQUIT] {
                libc::signal(signal, libc::SIG_DFL);
            }
            libc::dup2(theirs.as_raw_fd(), 0);
            let is_alone = libc::syscall(libc::SYS_close_range, 1, u32::MAX, 0) == 0;
            rustix::thread::set_name(c"init").ok();
            if is_alone
                && mount(c"proc", c"/proc", c"proc", MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC, None)
                    .is_ok()
            {
                let mut byte = 0_u8;
                libc::write(0, (&raw const byte).cast(), 1);
                while libc::read(0, (&raw mut byte).cast(), 1) < 0 {}
            }
            libc::_exit(0);
        }
        pid
    };
    let pid = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)?;
    drop(theirs);
    lifeline.read_exact(&mut [0]).map_err(|_| io::Error::other("a private /proc cannot be mounted"))?;
    Ok((pid, lifeline))
}
