//! Linux: namespaces, or Landlock where those are forbidden, and seccomp with either.
//!
//! Mounts, capabilities, Landlock and seccomp all belong to a thread. So each set of walls is one *cell*: a thread
//! that confines itself once, then starts commands, which inherit all of it. A sandboxed command thus costs no
//! more to start than any other, and the keeper's other threads stay outside, to write logs and run the proxy.

mod filters;
mod mounts;
mod namespaces;

use std::io;
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Command};
use std::sync::mpsc;
use std::thread;
use std::time::SystemTime;

use namespaces::Namespaces;
use rustix::process::{DumpableBehavior, Pid};
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::{Area, Backend, Walls};

const MOST_CELLS: usize = 8;

pub struct Cells {
    /// `None` with the Landlock back end.
    namespaces: Option<Namespaces>,
    /// The one used last is last.
    cells: Vec<Cell>,
}

struct Cell {
    walls: Walls,
    ports: Vec<u16>,
    identities: Vec<Identity>,
    commands: mpsc::Sender<Command>,
    children: mpsc::Receiver<io::Result<Child>>,
}

/// Tells a file from another that has taken its name. Inode numbers alone are reused too soon.
type Identity = Option<(u64, Option<SystemTime>, i64)>;

impl Cells {
    pub fn open(backend: Backend) -> io::Result<Self> {
        let namespaces = (backend == Backend::Namespaces).then(Namespaces::create).transpose()?;
        if namespaces.is_none() {
            // Commands share a Landlock domain with their cell, which would otherwise let them at the keeper's memory.
            rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        }
        Ok(Self { namespaces, cells: Vec::new() })
    }

    /// Makes the cell for these walls the last one, and says whether it had to be built.
    ///
    /// A mount is on a file, not on its name, and is lost when someone saves that file by renaming another over it.
    /// So a cell is reused only while every path in it still leads to the same thing.
    pub fn prepare(&mut self, walls: &Walls, ports: &[u16]) -> io::Result<bool> {
        let identities: Vec<_> = walls.areas.iter().map(identity).collect();
        let known = self
            .cells
            .iter()
            .position(|cell| cell.walls == *walls && cell.ports == ports)
            .map(|at| self.cells.remove(at));
        let known = known.filter(|cell| cell.identities == identities);
        let is_new = known.is_none();
        let cell = match known {
            Some(cell) => cell,
            None => self.build(walls.clone(), ports.to_vec(), identities)?,
        };
        self.cells.drain(..self.cells.len().saturating_sub(MOST_CELLS - 1));
        self.cells.push(cell);
        Ok(is_new)
    }

    pub fn spawn(&mut self, walls: &Walls, ports: &[u16], command: Command) -> io::Result<Child> {
        self.prepare(walls, ports)?;
        let cell = self.cells.last().filter(|cell| cell.commands.send(command).is_ok());
        cell.and_then(|cell| cell.children.recv().ok()).unwrap_or_else(|| Err(io::Error::other("the sandbox is gone")))
    }

    /// Does something in the network that commands have.
    pub fn in_network<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        match &self.namespaces {
            Some(namespaces) => on_a_new_thread(|| namespaces.enter_network().and_then(|()| work())),
            None => work(),
        }
    }

    /// What puts the calling thread in the network that commands have, if that is not the host's.
    pub fn network(&self) -> Option<impl FnOnce() -> io::Result<()> + Send + use<>> {
        self.namespaces.clone().map(|namespaces| move || namespaces.enter_network())
    }

    pub fn init(&self) -> Option<Pid> {
        self.namespaces.as_ref().map(|namespaces| namespaces.init)
    }

    fn build(&self, walls: Walls, ports: Vec<u16>, identities: Vec<Identity>) -> io::Result<Cell> {
        let ((commands, orders), (report, children), (ready, built)) =
            (mpsc::channel(), mpsc::channel(), mpsc::channel());
        let (namespaces, own_walls, own_ports) = (self.namespaces.clone(), walls.clone(), ports.clone());
        thread::Builder::new().spawn(move || {
            let confined = confine(namespaces.as_ref(), &own_walls, &own_ports);
            let is_confined = confined.is_ok();
            if ready.send(confined).is_ok() && is_confined {
                orders
                    .into_iter()
                    .map(|mut command: Command| command.spawn())
                    .try_for_each(|child| report.send(child))
                    .ok();
            }
        })?;
        built.recv().map_err(io::Error::other)??;
        Ok(Cell { walls, ports, identities, commands, children })
    }
}

/// Confines the calling thread for good.
fn confine(namespaces: Option<&Namespaces>, walls: &Walls, ports: &[u16]) -> io::Result<()> {
    // Root goes on owning everything in the workspace, as it must in a container. It loses every other power.
    let mut kept = CapabilitySet::DAC_OVERRIDE;
    if let Some(namespaces) = namespaces {
        let host_sockets = mounts::host_sockets();
        namespaces.enter()?;
        mounts::arrange(walls, &host_sockets)?;
        kept |= CapabilitySet::CHOWN
            | CapabilitySet::FOWNER
            | CapabilitySet::SETUID
            | CapabilitySet::SETGID
            | CapabilitySet::KILL;
    }
    let kept = if rustix::process::geteuid().is_root() {
        kept & rustix::thread::capabilities(None)?.permitted
    } else {
        CapabilitySet::empty()
    };
    rustix::thread::set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )?;
    // Without this, root would get every capability back at the next `exec`.
    rustix::thread::set_no_new_privs(true)?;
    match namespaces {
        Some(_) => filters::beside_namespaces(walls),
        None => filters::alone(walls, ports),
    }
}

fn identity(Area(path, _): &Area) -> Identity {
    let found = path.metadata().ok()?;
    Some((found.ino(), found.created().ok(), if found.is_dir() { 0 } else { found.ctime_nsec() }))
}

fn on_a_new_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, work)?.join().map_err(|_| io::Error::other("a thread panicked"))?
    })
}
