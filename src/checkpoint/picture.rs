//! Bringing the stored picture of a workspace up to date.
//!
//! The picture is in the database, not in memory. So it survives a crash, and processes that share a workspace
//! share it too: what one has recorded is no news to the next.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::SystemTime;

use anyhow::Result;
use jiff::Timestamp;

use super::objects::{Objects, id_of};
use super::rows::{self, Known};
use super::state::{CLOCK_TICK, FileChange, Name, Shape, Stat, State, folders_above, path_of};
use super::tracked::Tracked;
use super::unchanged::{Print, Unchanged};
use super::walk::{LARGEST_PINNED, Walker};
use super::watch::Suspects;
use crate::store::Store;
use crate::store::workspaces::WorkspaceId;
use crate::util;

/// How much that is new and untracked one look will read. Beyond it lies data, not work.
pub const NEW_BYTES_AT_ONCE: u64 = 64 << 20;
/// What a file costs however small it is.
const BYTES_A_FILE: u64 = 1024;
/// For fewer files than this, reading them is quicker than opening the repository.
const WORTH_THE_INDEX: usize = 200;

pub struct Picture {
    pub store: Store,
    pub workspace: WorkspaceId,
    pub walker: Walker,
    pub objects: Objects,
}

/// A path whose row is out of date.
pub struct Update {
    pub change: FileChange,
    pub stamp: i64,
    /// It may have been so all along: kitty was not looking.
    pub is_news_only_to_us: bool,
    pub inode: i64,
    born: Option<SystemTime>,
    /// A file that is not known to be in the picture under another name.
    is_stranger: bool,
}

#[derive(Default)]
pub struct Updates {
    pub paths: Vec<Update>,
    pub bytes_read: u64,
}

impl Update {
    fn new(name: Name, before: State, after: State) -> Self {
        Self {
            change: FileChange { name, before, after },
            stamp: 0,
            is_news_only_to_us: false,
            inode: 0,
            born: None,
            is_stranger: false,
        }
    }

    /// A new file that is older than `start` was moved here from somewhere that is left out. It may be the only
    /// copy, so it does not count as having been absent, and no restore deletes it.
    pub fn change_since(&self, start: Timestamp) -> FileChange {
        match self.change.before {
            State::Absent if self.is_stranger && self.was_born_before(start) => {
                FileChange { before: State::Skipped, ..self.change.clone() }
            }
            _ => self.change.clone(),
        }
    }

    pub fn was_born_before(&self, moment: Timestamp) -> bool {
        self.born.and_then(|born| Timestamp::try_from(born + CLOCK_TICK).ok()).is_some_and(|born| born < moment)
    }

    pub fn is_change(&self) -> bool {
        self.change.before != self.change.after && !self.is_news_only_to_us
    }
}

/// What is on disk, beside what the picture says. Files on which the two agree may be in neither.
struct Survey {
    found: Vec<(Name, Stat)>,
    known: HashMap<Name, Known>,
    /// To be read whatever their stamps say.
    reported: BTreeSet<Name>,
}

impl Picture {
    /// Looks at the suspects, and stores any new contents. The sorted `pinned` paths are captured even if ignored.
    pub fn compare(&self, suspects: Suspects, pinned: &[Name]) -> Result<Updates> {
        self.inspect(suspects, pinned, Some(&self.objects))
    }

    /// Looks at everything and stores nothing, so it needs no turn.
    pub fn glance(&self) -> Result<Updates> {
        self.inspect(Suspects::everything(), &[], None)
    }

    fn inspect(&self, mut suspects: Suspects, pinned: &[Name], objects: Option<&Objects>) -> Result<Updates> {
        let (read_at, is_whole) = (SystemTime::now(), suspects.trees.contains(&Name::new()));
        let mut survey = self.survey(&suspects, pinned)?;
        if !is_whole && let others @ [_, ..] = &self.other_names(&survey)?[..] {
            suspects.paths.extend(others.iter().cloned());
            survey = self.survey(&suspects, pinned)?;
        }
        let Survey { mut found, mut known, reported } = survey;
        let tracked = std::cell::LazyCell::new(|| Tracked::of(&self.walker.root));
        let was_hidden: BTreeSet<Name> =
            known.iter().filter(|(_, known)| known.state == State::Skipped).map(|(name, _)| name.clone()).collect();
        let is_left_out: BTreeSet<Name> =
            found.iter().filter(|(_, stat)| stat.shape == Shape::LeftOut).map(|(name, _)| name.clone()).collect();
        let is_under = |name: &[u8], folders: &BTreeSet<Name>| {
            !folders.is_empty() && folders_above(name).any(|folder| folders.contains(folder))
        };

        // What is in the picture stays in it, though it be ignored now. Tracked files in ignored folders join it.
        let seen: HashSet<_> = found.iter().map(|(name, _)| name).filter(|name| known.contains_key(*name)).collect();
        let mut unseen: BTreeSet<Name> = known.keys().filter(|name| !seen.contains(name)).cloned().collect();
        let mut newly_tracked = BTreeSet::new();
        let has_new_rules = reported.iter().any(|name| path_of(name).ends_with(".gitignore"));
        if is_left_out.iter().any(|name| is_whole || has_new_rules || !was_hidden.contains(name)) {
            newly_tracked.extend(
                tracked
                    .iter()
                    .flat_map(Tracked::names)
                    .filter(|name| is_under(name, &is_left_out) && !known.contains_key(name)),
            );
            unseen.extend(newly_tracked.iter().cloned());
        }
        found.extend(unseen.into_iter().filter_map(|name| Some((name.clone(), self.look_aside(&name)?))));

        let inodes: HashSet<_> =
            known.values().filter(|row| row.state.object().is_some()).map(|row| row.inode).collect();
        let (mut updates, mut unread) = (Updates::default(), Vec::new());
        for (name, stat) in found {
            let row = known.remove(&name);
            let before = row.map_or(State::Absent, |row| row.state);
            let is_unseen_before = row.is_none() && (is_under(&name, &was_hidden) || newly_tracked.contains(&name));
            let is_stranger =
                stat.shape == Shape::File && !stat.is_hard_linked && !inodes.contains(&(stat.inode as i64));
            let mut update = Update {
                is_news_only_to_us: is_unseen_before,
                inode: stat.inode as i64,
                born: stat.born,
                is_stranger,
                ..Update::new(name, before, State::Skipped)
            };
            let is_same = row.is_some_and(|row| row.stamp == stat.stamp()) && !reported.contains(&update.change.name);
            match stat.shape {
                Shape::File | Shape::Link if is_same => continue,
                Shape::File | Shape::Link => {
                    unread.push((update, stat));
                    continue;
                }
                Shape::Folder => update.change.after = State::Folder { mode: stat.mode },
                Shape::LeftOut => {}
            }
            // A folder that comes into view or goes out of it has not changed.
            let is_folder = || self.walker.stat(&update.change.name).is_some_and(|stat| stat.shape == Shape::Folder);
            update.is_news_only_to_us |= match (before, update.change.after) {
                (State::Skipped, State::Folder { .. }) => true,
                (State::Folder { .. }, State::Skipped) => is_folder(),
                _ => false,
            };
            let is_replaced = row.is_some_and(|row| row.inode != update.inode);
            updates.paths.extend((is_replaced || before != update.change.after).then_some(update));
        }
        let gone =
            |(name, row): (Name, Known)| Update { inode: row.inode, ..Update::new(name, row.state, State::Absent) };
        updates.paths.extend(known.into_iter().map(gone));

        // The index spares reading only where contents are borrowed or not kept. Else it only says what must be read.
        let is_worth_it = unread.len() >= WORTH_THE_INDEX && (objects.is_none() || self.is_blank()?);
        let is_too_much = unread.iter().map(|(_, stat)| stat.size.max(BYTES_A_FILE)).sum::<u64>() > NEW_BYTES_AT_ONCE;
        let tracked = (is_worth_it || is_too_much).then(|| tracked.as_ref()).flatten();
        self.capture(unread, tracked, pinned, read_at, objects, &mut updates)?;
        Ok(updates)
    }

    fn is_blank(&self) -> Result<bool> {
        self.store.read(|db| rows::is_blank(db, self.workspace))
    }

    /// Writing through one name of a hard-linked file raises no event for the others, even if that name is then removed.
    fn other_names(&self, Survey { found, known, .. }: &Survey) -> Result<Vec<Name>> {
        let Some(watcher) = &self.walker.watcher else { return Ok(Vec::new()) };
        let inodes = found.iter().map(|(_, stat)| stat.inode as i64).chain(known.values().map(|row| row.inode));
        let linked = watcher.hard_linked_among(inodes);
        if linked.is_empty() {
            Ok(Vec::new())
        } else {
            self.store.read(|db| rows::names_of(db, self.workspace, &linked))
        }
    }

    fn survey(&self, Suspects { trees, paths, if_known }: &Suspects, pinned: &[Name]) -> Result<Survey> {
        let is_inside_tree = |name: &Name| {
            (trees.contains(&Name::new()) && !name.is_empty())
                || folders_above(name).any(|folder| trees.contains(folder))
        };
        let roots: Vec<_> = trees.iter().filter(|name| !is_inside_tree(name)).cloned().collect();
        let singles: Vec<_> =
            paths.iter().filter(|name| !is_inside_tree(name) && !trees.contains(*name)).cloned().collect();
        let named = trees.iter().filter(|name| !name.is_empty()).chain(paths).chain(if_known).chain(pinned);
        let paths = BTreeSet::from_iter(named.cloned());
        let (mut known, mut prints) = (HashMap::new(), Vec::new());
        let each_below = |names: &[Name], visit: &mut dyn FnMut(&[u8], Known)| {
            self.store.read(|db| names.iter().try_for_each(|name| rows::known_below(db, self.workspace, name, visit)))
        };
        each_below(&roots, &mut |name, row| match row.state.object() {
            Some(_) if row.stamp != 0 && !paths.contains(name) => prints.push(Print::of(name, row.stamp)),
            _ => _ = known.insert(name.into(), row),
        })?;
        each_below(&Vec::from_iter(if_known.iter().cloned()), &mut |name, row| _ = known.insert(name.into(), row))?;
        self.store.read(|db| {
            singles.iter().chain(pinned).try_for_each(|name| rows::known_at(db, self.workspace, name, &mut known))
        })?;
        let own = roots.iter().chain(&singles).filter(|name| !name.is_empty() && pinned.binary_search(name).is_err());
        let mut found: Vec<_> = own.filter_map(|name| Some((name.clone(), self.walker.look(name)?))).collect();
        let is_root = |name: &Name| roots.binary_search(name).is_ok();
        let folders = found
            .iter()
            .filter(|(name, stat)| stat.shape == Shape::Folder && is_root(name))
            .map(|(name, _)| name.clone());
        let (folders, unchanged) =
            (folders.chain(roots.iter().filter(|name| name.is_empty()).cloned()).collect(), Unchanged::among(prints));
        self.walker.walk(folders, &unchanged, &mut found);
        if !unchanged.were_all_met() {
            each_below(&roots, &mut |name, row| {
                known.extend((!unchanged.was_met(Print::of(name, row.stamp))).then(|| (name.into(), row)))
            })?;
        }
        if !pinned.is_empty() {
            let pinned: BTreeSet<_> = pinned.iter().collect();
            found.retain(|(name, _)| !pinned.contains(name));
            found.extend(pinned.into_iter().filter_map(|name| Some((name.clone(), self.look_pinned(name)?))));
        }
        Ok(Survey { found, known, reported: paths })
    }

    fn look_pinned(&self, name: &[u8]) -> Option<Stat> {
        let stat = self.look_aside(name)?;
        if stat.shape == Shape::Folder { self.walker.look(name) } else { Some(stat) }
    }

    /// A path that no walk reaches. Its folder is watched for its sake.
    fn look_aside(&self, name: &[u8]) -> Option<Stat> {
        let (mut stat, folder) = (self.walker.stat(name)?, folders_above(name).next().unwrap_or_default());
        self.walker
            .watcher
            .iter()
            .for_each(|watcher| watcher.add(&self.walker.root.join(path_of(folder)), folder, folder.is_empty()));
        if stat.size > LARGEST_PINNED && stat.shape == Shape::File {
            stat.shape = Shape::LeftOut;
        }
        Some(stat)
    }

    fn capture(
        &self,
        unread: Vec<(Update, Stat)>,
        tracked: Option<&Tracked>,
        pinned: &[Name],
        read_at: SystemTime,
        objects: Option<&Objects>,
        updates: &mut Updates,
    ) -> Result<()> {
        let blobs: Vec<_> = unread.iter().map(|(update, stat)| tracked?.blob(&update.change.name, stat)).collect();
        // Only the first picture borrows, so that the store does not come to hold every pack that there has ever been.
        let ids = || blobs.iter().flatten().map(|(id, _)| *id).collect();
        let unborrowed = match (tracked, objects) {
            (Some(tracked), Some(objects)) if self.is_blank()? => Some(objects.borrow(&tracked.objects, ids())?),
            _ => objects.is_none().then(HashSet::new),
        };
        let is_owed = |at: usize| {
            unread[at].0.change.before.object().is_some()
                || blobs[at].is_some()
                || pinned.binary_search(&unread[at].0.change.name).is_ok()
        };
        let too_much = over_budget(
            (0..unread.len())
                .filter(|at| !is_owed(*at))
                .map(|at| (at, &unread[at].0.change.name[..], unread[at].1.size)),
        );

        // The index vouches for no file under `text=auto`, or in a copied repository, though nearly all are their blobs.
        let (walker, files) = (&self.walker, Vec::from_iter(unread.iter().zip(&blobs)));
        let had = util::in_parallel(&files, WORTH_THE_INDEX, |((update, stat), blob)| {
            let (id, is_sure) = blob.filter(|(id, _)| unborrowed.as_ref().is_some_and(|ids| !ids.contains(id)))?;
            (is_sure || id_of(&walker.read(&update.change.name, stat)?) == id).then_some(id)
        });

        updates.paths.reserve(unread.len());
        for (at, ((mut update, stat), had)) in unread.into_iter().zip(had).enumerate() {
            let id = match had {
                Some(id) => Some(id),
                _ if too_much.contains(&at) => None,
                _ => {
                    let contents = self.walker.read(&update.change.name, &stat);
                    updates.bytes_read += contents.as_ref().map_or(0, |contents| contents.len().max(4096) as u64);
                    let identify = |contents: Vec<u8>| match objects {
                        Some(objects) => objects.put(&contents),
                        None => Ok(id_of(&contents)),
                    };
                    contents.map(identify).transpose()?
                }
            };
            update.change.after = match (id, stat.shape) {
                (Some(target), Shape::Link) => State::Link { target },
                (Some(contents), _) => State::File { mode: stat.mode, contents },
                (None, _) if self.walker.stat(&update.change.name).is_none() => State::Absent,
                (None, _) => State::Skipped,
            };
            // Nothing was read of one that is left out, so there is nothing to read again.
            update.stamp = if id.is_some() { stat.stamp_if_settled(read_at) } else { stat.stamp() };
            updates.paths.push(update);
        }
        Ok(())
    }
}

/// Which of these files not to read. Folders with less in them come first, since sources are small and data is not.
fn over_budget<'a>(files: impl Iterator<Item = (usize, &'a [u8], u64)>) -> BTreeSet<usize> {
    let mut folders: BTreeMap<&[u8], Vec<(u64, usize)>> = BTreeMap::new();
    files.for_each(|(at, name, size)| {
        folders.entry(folders_above(name).next().unwrap_or_default()).or_default().push((size.max(BYTES_A_FILE), at))
    });
    let total = |files: &Vec<(u64, usize)>| files.iter().map(|(size, _)| size).sum::<u64>();
    let mut folders: Vec<_> = folders.into_values().collect();
    folders.sort_by_cached_key(total);
    let (mut left, mut over) = (NEW_BYTES_AT_ONCE, BTreeSet::new());
    for mut files in folders {
        // A folder that does not fit still gets a little, for the scripts that sit beside its data.
        let allowed = if total(&files) <= left { left } else { left / 32 };
        let mut used = 0;
        files.sort_unstable();
        for (size, at) in files {
            if used + size <= allowed { used += size } else { _ = over.insert(at) }
        }
        left -= used;
    }
    over
}
