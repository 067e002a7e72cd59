//! What a cell's file system looks like: the host's, read-only, with areas mounted over it.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, OFlags};
use rustix::mount::{MountFlags, MoveMountFlags, OpenTreeFlags, mount, move_mount, open_tree};

use crate::sandbox::{Access, Area, Walls};
use crate::util;

/// Where the host's services keep their sockets.
const REPLACED: [&str; 2] = ["/run", "/var/tmp"];
/// Everything else in `/dev` is absent, the disks above all.
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];

enum Cover {
    /// A copy of what was there, or somewhere else, before anything was changed.
    Tree {
        tree: OwnedFd,
        is_folder: bool,
    },
    EmptyFolder,
    /// An empty folder that is there only to hold mount points.
    Scaffold,
    /// Opening it fails, for root too.
    DeadFile(OwnedFd),
}

/// A read-only mount does not stop a connection, so each of these has to be covered.
pub fn host_sockets() -> Vec<PathBuf> {
    let table = fs::read("/proc/thread-self/net/unix").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let mut paths: Vec<_> =
        table.lines().filter_map(|row| row.find(" /").map(|at| PathBuf::from(&row[at + 1..]))).collect();
    paths.sort();
    paths.dedup();
    paths
}

pub fn arrange(walls: &Walls, host_sockets: &[PathBuf]) -> io::Result<()> {
    let covers = plan(walls)?;
    let root = File::open("/")?;
    restrict(root.as_fd(), libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID, true)?;
    make_dev()?;
    let mut emptied = vec![File::open("/dev")?];
    for (path, cover) in covers {
        let mounted = match cover {
            Cover::Tree { tree, is_folder } => make_mount_point(&path, is_folder).and_then(|()| attach(&tree, &path)),
            // It may be inside something that is hidden already.
            Cover::DeadFile(_) | Cover::EmptyFolder if !path.exists() => Ok(()),
            Cover::DeadFile(file) => attach(&file, &path),
            Cover::EmptyFolder | Cover::Scaffold => make_mount_point(&path, true)
                .and_then(|()| tmpfs(&path, c"mode=755"))
                .and_then(|()| File::open(&path))
                .map(|folder| emptied.push(folder)),
        };
        mounted
            .map_err(|error| io::Error::new(error.kind(), format!("cannot mount on {}: {error}", path.display())))?;
    }
    let is_granted = |path: &Path| {
        walls.areas.iter().any(|Area(granted, access)| *access == Access::Socket && path.starts_with(granted))
    };
    for socket in host_sockets.iter().filter_map(|path| path.canonicalize().ok()).filter(|path| !is_granted(path)) {
        if socket.metadata().is_ok_and(|found| found.file_type().is_socket()) {
            attach(&dead_file()?, &socket)?;
        }
    }
    // Not before now, since mount points had to be made in them.
    emptied.iter().try_for_each(|folder| restrict(folder.as_fd(), libc::MOUNT_ATTR_RDONLY, false))
}

/// Copies every tree that will be needed, while all of them can still be reached and written.
fn plan(walls: &Walls) -> io::Result<Vec<(PathBuf, Cover)>> {
    let tree = |path: &Path, attributes| {
        // With no links in it: one that an agent planted must not choose what becomes writable.
        let source = util::fs::open_exactly(path, OFlags::PATH)?;
        let kind = source.metadata()?.file_type();
        if kind.is_symlink() {
            return Err(io::ErrorKind::NotFound.into());
        }
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
        let tree = open_tree(&source, "", flags | OpenTreeFlags::AT_EMPTY_PATH)?;
        restrict(tree.as_fd(), attributes | libc::MOUNT_ATTR_NOSUID, true)?;
        io::Result::Ok(Cover::Tree { tree, is_folder: kind.is_dir() })
    };
    let mut covers = vec![(Path::new("/tmp").canonicalize()?, tree(&walls.temporary, 0)?)];
    covers.extend(REPLACED.map(|path| (path.into(), Cover::EmptyFolder)));
    for device in DEVICES.map(|name| Path::new("/dev").join(name)).into_iter().filter(|path| path.exists()) {
        covers.push((device.clone(), tree(&device, libc::MOUNT_ATTR_RDONLY)?));
    }
    for Area(listed, access) in &walls.areas {
        let Ok(path) = listed.canonicalize() else { continue };
        let is_inside = |wanted: Access| {
            walls
                .areas
                .iter()
                .rfind(|Area(above, _)| path.starts_with(above) && above != listed)
                .is_some_and(|Area(_, access)| *access == wanted)
        };
        let cover = match access {
            Access::Hidden if path.is_dir() => Cover::EmptyFolder,
            Access::Hidden => Cover::DeadFile(dead_file()?),
            Access::Shown if is_inside(Access::Writable) => continue,
            // A link, such as a `.kitty` that leads to `~/.ssh`, must not reveal its target.
            Access::Shown | Access::ReadOnly if path != *listed && !is_inside(Access::Writable) => continue,
            Access::Shown | Access::ReadOnly => tree(&path, libc::MOUNT_ATTR_RDONLY)?,
            Access::Writable | Access::Socket if path != *listed || path == Path::new("/") => continue,
            Access::Writable | Access::Socket => tree(&path, 0)?,
        };
        covers.push((path, cover));
    }
    // A write beside something that is shown deep in `/tmp` should fail, not vanish into the private one.
    let top = |path: &PathBuf| {
        path.ancestors().skip(1).find(|above| above.parent() == Some(Path::new("/tmp"))).map(Path::to_owned)
    };
    let mut tops: Vec<_> = covers
        .iter()
        .filter(|(_, cover)| matches!(cover, Cover::Tree { .. }))
        .filter_map(|(path, _)| top(path))
        .collect();
    tops.sort();
    tops.dedup();
    let has_private_tmp = covers.iter().filter(|(path, _)| path == Path::new("/tmp")).count() == 1;
    covers.splice(0..0, tops.into_iter().filter(|_| has_private_tmp).map(|path| (path, Cover::Scaffold)));
    covers.sort_by_key(|(path, _)| path.components().count());
    Ok(covers)
}

fn make_dev() -> io::Result<()> {
    tmpfs("/dev".as_ref(), c"mode=755")?;
    ["/dev/shm", "/dev/pts"].into_iter().try_for_each(fs::create_dir)?;
    tmpfs("/dev/shm".as_ref(), c"mode=1777")?;
    mount(
        "devpts",
        "/dev/pts",
        "devpts",
        MountFlags::NOSUID | MountFlags::NOEXEC,
        c"newinstance,ptmxmode=0666,mode=620",
    )?;
    LINKS.into_iter().try_for_each(|(name, target)| symlink(target, Path::new("/dev").join(name)))
}

fn make_mount_point(path: &Path, is_folder: bool) -> io::Result<()> {
    match path.exists() {
        true => Ok(()),
        false if is_folder => fs::create_dir_all(path),
        false => fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| File::create_new(path).map(drop)),
    }
}

fn tmpfs(path: &Path, options: &std::ffi::CStr) -> io::Result<()> {
    Ok(mount("tmpfs", path, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, options)?)
}

/// A device on a mount that allows none.
fn dead_file() -> io::Result<OwnedFd> {
    let file = open_tree(CWD, "/dev/null", OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC)?;
    restrict(file.as_fd(), libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NODEV, false)?;
    Ok(file)
}

fn attach(tree: &OwnedFd, path: &Path) -> io::Result<()> {
    let target = util::fs::open_exactly(path, OFlags::PATH)?;
    Ok(move_mount(
        tree,
        "",
        target,
        "",
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH,
    )?)
}

/// `mount_setattr`, which neither libc nor rustix wraps.
#[allow(unsafe_code)]
fn restrict(mount: BorrowedFd, attributes: u64, recursively: bool) -> io::Result<()> {
    let change = libc::mount_attr { attr_set: attributes, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let flags = libc::AT_EMPTY_PATH | if recursively { libc::AT_RECURSIVE } else { 0 };
    // SAFETY: the kernel only reads the empty path and `change`, whose size it is given.
    let outcome = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &raw const change,
            size_of_val(&change),
        )
    };
    if outcome == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
