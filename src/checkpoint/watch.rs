//! Which paths may have changed, so that a step costs what it changed and not what the project holds.
//!
//! On Linux, every event of a command that has exited is already in inotify's queue. Anywhere else, and after an
//! overflow, the answer is "any of them".

use std::collections::BTreeSet;
use std::path::Path;

use super::state::{Name, folders_above, path_of};

#[cfg(target_os = "linux")]
pub use inotify::Watcher;

/// Paths to look at again.
#[derive(Default)]
pub struct Suspects {
    /// With everything below them. The empty name is the whole workspace.
    pub trees: BTreeSet<Name>,
    /// Only these paths themselves.
    pub paths: BTreeSet<Name>,
    /// Inside folders that are left out, so of interest only if they are in the picture already.
    pub if_known: BTreeSet<Name>,
}

impl Suspects {
    pub fn everything() -> Self {
        Self { trees: [Name::new()].into(), ..Self::default() }
    }

    /// A changed `.gitignore` can bring anything in its folder into view, or take it out.
    pub fn with_all_under_new_rules(mut self) -> Self {
        let rules = self.trees.iter().chain(&self.paths).filter(|name| path_of(name).ends_with(".gitignore"));
        let folders = Vec::from_iter(rules.map(|name| Name::from(folders_above(name).next().unwrap_or_default())));
        self.trees.extend(folders);
        self
    }
}

#[cfg(not(target_os = "linux"))]
pub struct Watcher;

#[cfg(not(target_os = "linux"))]
impl Watcher {
    pub fn start(_: &Path) -> Option<Self> {
        None
    }

    pub fn add(&self, _: &Path, _: &[u8], _: bool) {}

    pub fn demote(&self, _: &[u8]) {}

    pub fn note_hard_link(&self, _: &Path, _: &[u8], _: i64) {}

    pub fn hard_linked_among(&self, _: impl Iterator<Item = i64>) -> Vec<i64> {
        Vec::new()
    }

    pub fn drain(&self) -> Option<Suspects> {
        None
    }
}

#[cfg(target_os = "linux")]
mod inotify {
    use std::collections::{HashMap, HashSet};
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::sync::{Mutex, PoisonError};

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
    use rustix::io::Errno;

    use super::{Name, Path, Suspects};

    /// NFS, SMB (two kinds), FUSE, 9P, Ceph and VirtualBox. What another machine changes there raises no event here.
    const REMOTE: [u32; 7] = [0x6969, 0xff53_4d42, 0xfe53_4d42, 0x6573_5546, 0x0102_1997, 0x00c3_6400, 0x786f_4256];
    /// All of the person's programs share a limit on watches.
    const MOST_WATCHED_FILES: usize = 2000;

    pub struct Watcher {
        queue: OwnedFd,
        /// Each watch's path, and whether all of it is captured. `None` once a watch could not be added.
        folders: Mutex<Option<HashMap<i32, (Name, bool)>>>,
        /// The inodes that have been seen with several names.
        hard_linked: Mutex<HashSet<i64>>,
    }

    impl Watcher {
        pub fn start(workspace: &Path) -> Option<Self> {
            rustix::fs::statfs(workspace).ok().filter(|system| !REMOTE.contains(&(system.f_type as u32)))?;
            let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
            Some(Self { queue, folders: Mutex::new(Some(HashMap::new())), hard_linked: Mutex::default() })
        }

        /// Call this before listing the folder, so that nothing can slip between the two.
        pub fn add(&self, path: &Path, name: &[u8], is_captured: bool) {
            let moves = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::MOVE_SELF;
            self.watch(path, name, is_captured, moves | WatchFlags::ONLYDIR);
        }

        fn watch(&self, path: &Path, name: &[u8], is_captured: bool, also: WatchFlags) {
            // Writing through a mapping raises no MODIFY, only a CLOSE_WRITE at the end.
            let writes = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB;
            let added = inotify::add_watch(&self.queue, path, writes | also | WatchFlags::DONT_FOLLOW);
            let mut folders = self.folders.lock().unwrap_or_else(PoisonError::into_inner);
            match (added, folders.as_mut()) {
                (Ok(watch), Some(folders)) => {
                    let known = folders.entry(watch).or_default();
                    *known = (name.into(), is_captured || (known.0 == name && known.1));
                }
                (Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS), _) => {}
                _ => *folders = None,
            }
        }

        /// For a folder that turned out, once it was listed, to be left out.
        pub fn demote(&self, name: &[u8]) {
            let mut folders = self.folders.lock().unwrap_or_else(PoisonError::into_inner);
            folders
                .iter_mut()
                .flat_map(HashMap::values_mut)
                .filter(|(folder, _)| folder == name)
                .for_each(|known| known.1 = false);
        }

        /// The file itself is watched, since its other names may be in no folder that is.
        pub fn note_hard_link(&self, path: &Path, name: &[u8], inode: i64) {
            let mut known = self.hard_linked.lock().unwrap_or_else(PoisonError::into_inner);
            known.insert(inode);
            if known.len() <= MOST_WATCHED_FILES {
                self.watch(path, name, false, WatchFlags::empty());
            }
        }

        pub fn hard_linked_among(&self, inodes: impl Iterator<Item = i64>) -> Vec<i64> {
            let known = self.hard_linked.lock().unwrap_or_else(PoisonError::into_inner);
            inodes.filter(|inode| known.contains(inode)).collect()
        }

        /// `None` if events may have been missed.
        pub fn drain(&self) -> Option<Suspects> {
            let mut folders = self.folders.lock().unwrap_or_else(PoisonError::into_inner);
            let (folders, mut buffer) = (folders.as_mut()?, [MaybeUninit::uninit(); 8192]);
            let (mut reader, mut suspects, mut is_whole) =
                (inotify::Reader::new(&self.queue, &mut buffer), Suspects::default(), true);
            loop {
                let event = match reader.next() {
                    Ok(event) => event,
                    Err(error) => return (error == Errno::AGAIN && is_whole).then_some(suspects),
                };
                is_whole &= !event.events().contains(ReadFlags::QUEUE_OVERFLOW);
                if event.events().contains(ReadFlags::IGNORED) {
                    folders.remove(&event.wd());
                }
                let Some((folder, is_captured)) = folders.get(&event.wd()) else { continue };
                let name = match event.file_name().map(|name| name.to_bytes()) {
                    Some(name) if folder.is_empty() => name.into(),
                    Some(name) => [folder, &b"/"[..], name].concat(),
                    None if *is_captured => continue,
                    None => folder.clone(),
                };
                let is_replaced = event
                    .events()
                    .intersects(ReadFlags::CREATE | ReadFlags::DELETE | ReadFlags::MOVED_FROM | ReadFlags::MOVED_TO);
                match is_captured {
                    false => suspects.if_known.insert(name),
                    // A folder whose mode changed may have become readable.
                    true if is_replaced || event.events().contains(ReadFlags::ISDIR) => suspects.trees.insert(name),
                    true => suspects.paths.insert(name),
                };
            }
        }
    }
}
