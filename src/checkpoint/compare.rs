//! The two sides of each changed file, for showing as a diff.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};

use super::secret::{is_secret_name, is_template};
use super::state::{FileChange, Name, Shape, State, is_chosen, name_of, path_of};
use super::walk::LARGEST_FILE;
use super::{Change, Checkpoints, merge, rows};
use crate::git::Repo;
use crate::util::fs;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileDiff {
    pub name: Name,
    /// `None` on a side where there is no file. A link's is `0o120000`.
    pub modes: (Option<u32>, Option<u32>),
    pub sides: Sides,
    pub(super) states: (State, State),
    /// Both sides have the line feeds that Git stores, where the file itself has CRLF.
    pub(super) hides_crlf: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sides {
    Text(Vec<u8>, Vec<u8>),
    Binary,
    Secret,
    NotCaptured,
    /// There was too much before it to hold this as well.
    Omitted,
}

/// Who is shown the files of a diff. They come one at a time, since all of them may not fit in memory.
pub struct Viewer<'a> {
    /// These paths and whatever is under them. If there are none, every path.
    pub only: &'a [Name],
    pub is_listed_secret: &'a dyn Fn(&Path) -> bool,
    pub show: &'a mut dyn FnMut(FileDiff) -> Result<()>,
}

/// A file's mode, and its contents if they can be had.
type Side = Option<(u32, Option<Vec<u8>>)>;

pub const LINK: u32 = 0o120_000;

impl Checkpoints {
    /// What these changes, newest first, did together.
    pub fn diff_of(&self, changes: &[Change], viewer: Viewer) -> Result<()> {
        let files = self.combined(changes)?.filter(|file| is_chosen(path_of(&file.name), viewer.only));
        let diffs = files.map(|FileChange { name, before, after }| {
            Ok(diff(&name, self.stored(&name, before)?, self.stored(&name, after)?))
        });
        self.show(diffs, viewer)
    }

    /// Each file that these changes, newest first, touched, from before the first of them to now.
    pub fn diff_since(&self, changes: &[Change], viewer: Viewer) -> Result<()> {
        let files = self.combined(changes)?.filter(|file| is_chosen(path_of(&file.name), viewer.only));
        self.show(
            files.map(|file| Ok(diff(&file.name, self.stored(&file.name, file.before)?, self.present(&file.name)))),
            viewer,
        )
    }

    fn combined(&self, changes: &[Change]) -> Result<impl Iterator<Item = FileChange>> {
        let mut files = BTreeMap::<Name, FileChange>::new();
        for change in changes {
            for file in self.files(change.id)? {
                files.entry(file.name.clone()).and_modify(|later| later.before = file.before).or_insert(file);
            }
        }
        Ok(files.into_values())
    }

    /// Untracked files included.
    pub fn diff_from_head(&self, repo: &Repo, viewer: Viewer) -> Result<()> {
        let only = Vec::from_iter(viewer.only.iter().map(|name| path_of(name)));
        let changed = repo.changed_since_head(&only)?.into_iter().filter(|(path, _)| is_chosen(path, viewer.only));
        let diffs = changed.map(|(path, committed)| {
            let name = name_of(&path);
            // What a filter such as LFS has stored is not the file's contents.
            let blob = |id| repo.blob(id).filter(|_| !repo.has_attribute(&path, "filter"));
            let old = committed.map(|(mode, id)| (if mode == LINK { LINK } else { mode & 0o777 }, blob(id)));
            let mut new = self.present(&name);
            let is_plain_text = |(_, blob): &(u32, Option<Vec<u8>>)| {
                blob.as_ref().is_some_and(|blob| !blob.contains(&b'\r') && !merge::is_binary(blob))
            };
            let mut hides_crlf =
                new.is_none() && old.as_ref().is_some_and(is_plain_text) && repo.checks_out_crlf(&path);
            let own_mode = new.as_ref().map(|(mode, _)| *mode as u16);
            if let Some((mode, contents)) = &mut new {
                // As Git sees it: with two modes, and the line endings that it would store.
                *mode = if *mode == LINK {
                    LINK
                } else if *mode & 0o100 == 0 {
                    0o644
                } else {
                    0o755
                };
                if let Some(stored) =
                    contents.as_ref().filter(|_| old.is_some()).and_then(|bytes| repo.without_crlf(&path, bytes))
                {
                    (*contents, hides_crlf) = (Some(stored), true);
                }
            }
            let mut diff = diff(&name, old, new)?;
            // A rejection goes by the mode that the file really has.
            if let (State::File { mode, .. }, Some(own)) = (&mut diff.states.1, own_mode) {
                if let State::File { mode: committed, .. } = &mut diff.states.0
                    && committed == mode
                {
                    *committed = own;
                }
                *mode = own;
            }
            Some(FileDiff { hides_crlf, ..diff })
        });
        self.show(diffs.map(Ok), viewer)
    }

    /// Withholds secret files, and any copy of one as that is now or has been.
    fn show(&self, diffs: impl Iterator<Item = Result<Option<FileDiff>>>, viewer: Viewer) -> Result<()> {
        let secrets = self.picture.store.read(|db| rows::secret_contents(db, self.picture.workspace))?;
        let is_copy = |text: &[u8], state: State| {
            !text.trim_ascii().is_empty() && state.object().is_some_and(|id| secrets.contains(&id))
        };
        for diff in diffs {
            let Some(mut diff) = diff? else { continue };
            let (path, (before, after)) = (path_of(&diff.name), diff.states);
            let has_copy = matches!(&diff.sides, Sides::Text(old, new) if is_copy(old, before) || is_copy(new, after));
            if is_secret_name(path) || (viewer.is_listed_secret)(path) || has_copy && !is_template(path) {
                diff.sides = Sides::Secret;
            }
            (viewer.show)(diff)?;
        }
        Ok(())
    }

    fn stored(&self, name: &[u8], state: State) -> Result<Side> {
        let get = |id| {
            self.picture
                .objects
                .get(id)
                .map(Some)
                .with_context(|| format!("the saved copy of {} is missing or damaged", path_of(name).display()))
        };
        Ok(match state {
            State::Absent | State::Folder { .. } => None,
            State::Skipped => Some((0, None)),
            State::File { mode, contents } => Some((mode.into(), get(contents)?)),
            State::Link { target } => Some((LINK, get(target)?)),
        })
    }

    fn present(&self, name: &[u8]) -> Side {
        let (stat, path) = (self.picture.walker.stat(name)?, self.root().join(path_of(name)));
        match stat.shape {
            Shape::Link => Some((LINK, path.read_link().ok().map(|target| name_of(&target)))),
            Shape::File => Some((stat.mode.into(), fs::read_bytes(&path, LARGEST_FILE).ok().flatten())),
            Shape::Folder | Shape::LeftOut => None,
        }
    }
}

fn diff(name: &[u8], old: Side, new: Side) -> Option<FileDiff> {
    let modes = (old.as_ref().map(|(mode, _)| *mode), new.as_ref().map(|(mode, _)| *mode));
    (old != new).then_some(())?;
    let states = (state_of(&old), state_of(&new));
    let contents = |side: Side| side.map_or(Some(Vec::new()), |(_, contents)| contents);
    let sides = match contents(old).zip(contents(new)) {
        None => Sides::NotCaptured,
        Some((old, new)) if merge::is_binary(&old) || merge::is_binary(&new) => Sides::Binary,
        Some((old, new)) => Sides::Text(old, new),
    };
    Some(FileDiff { name: name.into(), modes, sides, states, hides_crlf: false })
}

fn state_of(side: &Side) -> State {
    let Some((mode, contents)) = side else { return State::Absent };
    match (*mode, contents.as_deref().map(super::objects::id_of)) {
        (_, None) => State::Skipped,
        (LINK, Some(target)) => State::Link { target },
        (mode, Some(contents)) => State::File { mode: mode as u16, contents },
    }
}
