//! Listing what is in the workspace, and deciding what is left out.

use std::fs::{File, Metadata};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::state::{Name, Shape, Stat, folders_above, name_of, path_of};
use super::unchanged::Unchanged;
use super::watch::Watcher;
use crate::util::{self, fs};

pub const LARGEST_FILE: u64 = 32 << 20;
pub const LARGEST_IGNORED_FILE: u64 = 8 << 20;
/// The largest that `edit` and `write` change, and so the largest that is captured on request.
pub const LARGEST_PINNED: u64 = 128 << 20;
const MOST_PATHS: usize = 600_000;
/// A home folder is no project, and is seldom meant to be one.
const MOST_PATHS_AT_HOME: usize = 5_000;
/// A folder with one of these in it can be made again, whether or not anything says to ignore it.
pub const CACHE_MARKS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];

pub struct Walker {
    pub root: PathBuf,
    /// Never looked into: kitty's own state, and folders of secrets.
    pub closed: Vec<PathBuf>,
    pub home: Option<PathBuf>,
    pub watcher: Option<Watcher>,
}

/// The `.gitignore` files that bear on a folder, outermost first.
pub type Ignores = Vec<Arc<Gitignore>>;

struct Listing {
    /// The rules inside the folder.
    ignores: Ignores,
    /// Counting the unchanged.
    size: usize,
    entries: Vec<(Name, Stat)>,
}

impl Walker {
    pub fn stat(&self, name: &[u8]) -> Option<Stat> {
        let path = self.root.join(path_of(name));
        let found = path.symlink_metadata().ok()?;
        // Through a folder that has become a link, this would be some other file.
        let is_direct = folders_above(name).all(|folder| !self.root.join(path_of(folder)).is_symlink());
        is_direct.then(|| self.take_in(name, &found))
    }

    fn take_in(&self, name: &[u8], found: &Metadata) -> Stat {
        let stat = Stat::from(found);
        if let Some(watcher) = self.watcher.as_ref().filter(|_| stat.is_hard_linked) {
            watcher.note_hard_link(&self.root.join(path_of(name)), name, stat.inode as i64);
        }
        stat
    }

    /// A file's contents, or a link's target.
    pub fn read(&self, name: &[u8], stat: &Stat) -> Option<Vec<u8>> {
        let path = self.root.join(path_of(name));
        if stat.shape == Shape::Link {
            return Some(name_of(&path.read_link().ok()?));
        }
        let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path).ok()?;
        let mut contents = Vec::with_capacity(stat.size as usize + 1);
        // It may be growing as it is read.
        file.take(LARGEST_PINNED + 1)
            .read_to_end(&mut contents)
            .ok()
            .filter(|length| *length as u64 <= LARGEST_PINNED)?;
        Some(contents)
    }

    /// One path as a walk would have found it.
    pub fn look(&self, name: &[u8]) -> Option<Stat> {
        let stat = self.stat(name).filter(|_| name != b".git")?;
        let needs_rules = stat.shape == Shape::Folder || stat.size > LARGEST_IGNORED_FILE;
        Some(self.judge(name, stat, &if needs_rules { self.ignores_above(name) } else { Vec::new() }))
    }

    /// Everything below these folders but the `unchanged`. The shallowest come first, so that a limit spares the sources
    /// nearest the root.
    pub fn walk(&self, folders: Vec<Name>, unchanged: &Unchanged, found: &mut Vec<(Name, Stat)>) {
        let at_home = self.home.as_ref().is_some_and(|home| home.starts_with(&self.root));
        let mut room = if at_home { MOST_PATHS_AT_HOME } else { MOST_PATHS };
        let mut pending: std::collections::VecDeque<_> =
            folders.into_iter().map(|name| (self.ignores_above(&name), name, None)).collect();
        while !pending.is_empty() {
            let batch: Vec<_> = pending.drain(..pending.len().min(if at_home { 8 } else { 256 })).collect();
            let listings = util::in_parallel(&batch, 8, |(ignores, name, _)| self.list(name, ignores, unchanged, room));
            for ((_, name, position), listing) in batch.into_iter().zip(listings) {
                let Some(Listing { ignores, size, entries }) = listing else {
                    let position = position.or_else(|| found.iter().position(|(other, _)| *other == name));
                    position.into_iter().for_each(|at| found[at].1.shape = Shape::LeftOut);
                    continue;
                };
                room = room.saturating_sub(size);
                for (name, stat) in entries {
                    if stat.shape == Shape::Folder {
                        pending.push_back((ignores.clone(), name.clone(), Some(found.len())));
                    }
                    found.push((name, stat));
                }
            }
        }
    }

    /// `None` if the folder is to be left out after all.
    fn list(&self, folder: &[u8], above: &Ignores, unchanged: &Unchanged, room: usize) -> Option<Listing> {
        let (path, is_root) = (self.root.join(path_of(folder)), folder.is_empty());
        (room > 0).then_some(())?;
        self.watcher.iter().for_each(|watcher| watcher.add(&path, folder, true));
        let entries: Vec<_> =
            path.read_dir().ok()?.flatten().take(if is_root { usize::MAX } else { room + 1 }).collect();
        let names: Vec<_> = entries.iter().map(std::fs::DirEntry::file_name).collect();
        if !is_root && (entries.len() > room || names.iter().any(|name| CACHE_MARKS.iter().any(|mark| name == mark))) {
            self.watcher.iter().for_each(|watcher| watcher.demote(folder));
            return None;
        }
        // A submodule has rules of its own alone.
        let mut ignores = if !is_root && names.iter().any(|name| name == ".git") { Vec::new() } else { above.clone() };
        if names.iter().any(|name| name == ".gitignore") {
            ignores.extend(read_ignores(&path, &path.join(".gitignore")));
        }
        let (mut found, mut name) = (Vec::new(), [folder, if is_root { b"" } else { b"/" }].concat());
        let start = name.len();
        for (entry, last) in entries.iter().zip(names).filter(|(_, last)| !is_root || last != ".git") {
            name.truncate(start);
            name.extend_from_slice(last.as_encoded_bytes());
            let stat =
                entry.metadata().ok().map(|metadata| self.judge(&name, self.take_in(&name, &metadata), &ignores));
            found.extend(stat.filter(|stat| !unchanged.meet(&name, stat)).map(|stat| (name.clone(), stat)));
        }
        Some(Listing { ignores, size: entries.len(), entries: found })
    }

    fn judge(&self, name: &[u8], mut stat: Stat, ignores: &Ignores) -> Stat {
        let is_ignored = |is_folder| is_ignored(ignores, || self.root.join(path_of(name)), is_folder);
        let is_closed = || {
            let (path, last) =
                (self.root.join(path_of(name)), name.rsplit(|byte| *byte == b'/').next().unwrap_or_default());
            let is_personal = path.parent() == self.home.as_deref() && (last.starts_with(b".") || last == b"Library");
            last == b".git" || last == b"node_modules" || is_personal || self.closed.contains(&path)
        };
        let is_left_out = match stat.shape {
            Shape::Folder => is_closed() || is_ignored(true),
            Shape::File => stat.size > LARGEST_FILE || (stat.size > LARGEST_IGNORED_FILE && is_ignored(false)),
            Shape::Link | Shape::LeftOut => false,
        };
        if is_left_out {
            stat.shape = Shape::LeftOut;
        }
        stat
    }

    fn ignores_above(&self, name: &[u8]) -> Ignores {
        let mut folders: Vec<_> = folders_above(name)
            .chain((!name.is_empty()).then_some(&[][..]))
            .map(|folder| self.root.join(path_of(folder)))
            .collect();
        let submodule = folders.iter().position(|folder| *folder != self.root && folder.join(".git").exists());
        folders.truncate(submodule.map_or(usize::MAX, |at| at + 1));
        let listed = folders.iter().rev().filter_map(|folder| read_ignores(folder, &folder.join(".gitignore")));
        let excluded = read_ignores(&self.root, &self.root.join(".git/info/exclude")).filter(|_| submodule.is_none());
        excluded.into_iter().chain(listed).collect()
    }
}

/// The innermost file that has a view decides.
pub fn is_ignored(ignores: &Ignores, path: impl FnOnce() -> PathBuf, is_folder: bool) -> bool {
    let path = std::cell::LazyCell::new(path);
    let mut views = ignores.iter().rev().map(|ignore| ignore.matched(&*path, is_folder));
    views.find(|view| !view.is_none()).is_some_and(|view| view.is_ignore())
}

pub fn read_ignores(folder: &Path, file: &Path) -> Option<Arc<Gitignore>> {
    let text = fs::read_text(file).ok()??;
    let mut lines = text.lines().filter(|line| !line.starts_with('#') && !line.trim().is_empty()).peekable();
    lines.peek()?;
    let mut builder = GitignoreBuilder::new(folder);
    // Git passes over a line that it cannot understand, too.
    lines.for_each(|line| _ = builder.add_line(None, line));
    builder.build().ok().map(Arc::new)
}
