//! The two sides of each changed file, for showing as a diff.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use git2::{ObjectType, Oid};
use wildmatch::WildMatch;

use super::state::{FileChange, Name, Shape, State, name_of, path_of};
use super::walk::LARGEST_FILE;
use super::{Change, Checkpoints, merge, rows};
use crate::git::Repo;
use crate::util::fs;

/// Restorable like any other file, but never shown.
const SECRET_NAMES: &str = ".env .env.* .env-* .env_* .env~ *.env .envrc *.pem *.key *.p12 *.pfx *.keystore id_rsa* \
    id_ecdsa* id_ed25519* .netrc .npmrc .pypirc .pgpass .git-credentials credentials.json secret.* secrets.*";
const TEMPLATE_ENDINGS: [&str; 10] =
    [".pub", ".example", ".sample", ".template", ".dist", ".rs", ".py", ".go", ".ts", ".js"];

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
}

/// A file's mode, and its contents if they can be had.
type Side = Option<(u32, Option<Vec<u8>>)>;

pub const LINK: u32 = 0o120_000;

impl Checkpoints {
    /// What these changes, newest first, did together. `wanted` says whether to show a path, and if so whether it is
    /// a listed secret.
    pub fn diff_of(&self, changes: &[Change], wanted: &dyn Fn(&Path) -> Option<bool>) -> Result<Vec<FileDiff>> {
        let mut diffs = Vec::new();
        for file in self.combined(changes)? {
            let Some(is_secret) = wanted(path_of(&file.name)) else { continue };
            diffs.extend(diff(
                &file.name,
                self.stored(&file.name, file.before)?,
                self.stored(&file.name, file.after)?,
                is_secret,
            ));
        }
        self.without_copies(diffs)
    }

    /// Each file that these changes, newest first, touched, from before the first of them to now.
    pub fn diff_since(&self, changes: &[Change], wanted: &dyn Fn(&Path) -> Option<bool>) -> Result<Vec<FileDiff>> {
        let mut diffs = Vec::new();
        for FileChange { name, before, .. } in self.combined(changes)? {
            let Some(is_secret) = wanted(path_of(&name)) else { continue };
            diffs.extend(diff(&name, self.stored(&name, before)?, self.present(&name), is_secret));
        }
        self.without_copies(diffs)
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

    /// Untracked files included. `None` without a repository.
    pub fn diff_from_head(&self, wanted: &dyn Fn(&Path) -> Option<bool>) -> Result<Option<Vec<FileDiff>>> {
        let Some(repo) = Repo::open(self.root()) else { return Ok(None) };
        let mut diffs = Vec::new();
        for (path, committed) in repo.changed_since_head()? {
            let (name, Some(is_secret)) = (name_of(&path), wanted(&path)) else { continue };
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
            let Some(mut diff) = diff(&name, old, new, is_secret) else { continue };
            // A rejection goes by the mode that the file really has.
            if let (State::File { mode, .. }, Some(own)) = (&mut diff.states.1, own_mode) {
                if let State::File { mode: committed, .. } = &mut diff.states.0
                    && committed == mode
                {
                    *committed = own;
                }
                *mode = own;
            }
            diffs.push(FileDiff { hides_crlf, ..diff });
        }
        self.without_copies(diffs).map(Some)
    }

    /// Withholds any file that is a copy of a secret one, as that is now or has been.
    fn without_copies(&self, mut diffs: Vec<FileDiff>) -> Result<Vec<FileDiff>> {
        let id = |text: &[u8], state: State| state.object().filter(|_| !text.trim_ascii().is_empty());
        let ids = |diff: &FileDiff| match &diff.sides {
            Sides::Text(old, new) if !is_template(path_of(&diff.name)) => {
                [id(old, diff.states.0), id(new, diff.states.1)]
            }
            _ => [None; 2],
        };
        let shown: HashSet<_> = diffs.iter().flat_map(ids).flatten().collect();
        if shown.is_empty() {
            return Ok(diffs);
        }
        let names = self.picture.store.read(|db| rows::names_of(db, self.picture.workspace, &shown))?;
        let secret: HashSet<_> =
            names.into_iter().filter(|(_, name)| is_secret_name(path_of(name))).map(|(id, _)| id).collect();
        for diff in diffs
            .iter_mut()
            .filter(|diff| !secret.is_empty() && ids(diff).iter().flatten().any(|id| secret.contains(id)))
        {
            diff.sides = Sides::Secret;
        }
        Ok(diffs)
    }

    fn stored(&self, name: &[u8], state: State) -> Result<Side> {
        let get = |id| {
            self.picture
                .objects
                .get(id)
                .map(Some)
                .with_context(|| format!("the saved copy of {} is missing", path_of(name).display()))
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

pub fn is_secret_name(path: &Path) -> bool {
    static PATTERNS: LazyLock<Vec<WildMatch>> = LazyLock::new(|| SECRET_NAMES.split(' ').map(WildMatch::new).collect());
    let last = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    PATTERNS.iter().any(|pattern| pattern.matches(&last)) && !is_template(path)
}

fn is_template(path: &Path) -> bool {
    TEMPLATE_ENDINGS.iter().any(|end| path.as_os_str().as_encoded_bytes().ends_with(end.as_bytes()))
}

fn diff(name: &[u8], old: Side, new: Side, is_listed_secret: bool) -> Option<FileDiff> {
    let is_secret = is_listed_secret || is_secret_name(path_of(name));
    let modes = (old.as_ref().map(|(mode, _)| *mode), new.as_ref().map(|(mode, _)| *mode));
    (old != new).then_some(())?;
    let states = (state_of(&old), state_of(&new));
    let contents = |side: Side| side.map_or(Some(Vec::new()), |(_, contents)| contents);
    let sides = match contents(old).zip(contents(new)) {
        _ if is_secret => Sides::Secret,
        None => Sides::NotCaptured,
        Some((old, new)) if merge::is_binary(&old) || merge::is_binary(&new) => Sides::Binary,
        Some((old, new)) => Sides::Text(old, new),
    };
    Some(FileDiff { name: name.into(), modes, sides, states, hides_crlf: false })
}

fn state_of(side: &Side) -> State {
    let Some((mode, contents)) = side else { return State::Absent };
    match (*mode, contents.as_ref().and_then(|contents| Oid::hash_object(ObjectType::Blob, contents).ok())) {
        (_, None) => State::Skipped,
        (LINK, Some(target)) => State::Link { target },
        (mode, Some(contents)) => State::File { mode: mode as u16, contents },
    }
}
