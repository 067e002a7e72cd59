//! The workspace as evidence sees it: the files that are not ignored.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use ignore::gitignore::GitignoreBuilder;
use xxhash_rust::xxh3::xxh3_64;

use super::picture::Update;
use super::state::{Name, Shape, State, folders_above, path_of};
use super::tracked::Tracked;
use super::walk::{Ignores, is_ignored, read_ignores};
use super::{Checkpoints, rows};
use crate::git::Layout;

/// Python writes the first on every run, and many projects have not told Git so. The second is a submodule's pointer.
const NEVER_CONTENT: [&str; 2] = ["__pycache__", ".git"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    /// Each name, in order, with a hash of what the file holds and of whether it can be run.
    pub files: Vec<(Name, u64)>,
    /// Where more could appear.
    pub folders: Vec<Name>,
}

impl Checkpoints {
    /// As they are now. It never waits for the workspace's turn.
    pub fn contents(&mut self) -> Result<Contents> {
        // A session's own look is worth saving. Anyone else's would hide from it what its programs had changed.
        let turn = if self.picture.walker.watcher.is_some() { self.try_turn()? } else { None };
        let unsaved = match turn {
            Some(turn) => self.catch_up(&turn).map(|()| Vec::new())?,
            None => self.picture.glance()?.paths,
        };
        let mut contents = Contents { files: Vec::new(), folders: vec![Name::new()] };
        for (name, state) in self.not_ignored(unsaved)? {
            match self.identity(&name, state) {
                Some(identity) => contents.files.push((name, identity)),
                None => contents.folders.extend(state.is_folder().then_some(name)),
            }
        }
        Ok(contents)
    }

    /// In order, from the picture with `unsaved` laid over it.
    pub(super) fn not_ignored(&self, unsaved: Vec<Update>) -> Result<Vec<(Name, State)>> {
        let mut states: BTreeMap<_, _> = self.picture.store.read(|db| rows::states(db, self.picture.workspace))?;
        states.extend(unsaved.into_iter().map(|update| (update.change.name, update.change.after)));
        states.retain(|_, state| *state != State::Absent);

        let (root, tracked) = (self.root(), LazyCell::new(|| Tracked::of(self.root())));
        let with_own = |mut ignores: Ignores, folder: &[u8]| {
            let has = |name| states.contains_key(path_of(folder).join(name).as_os_str().as_encoded_bytes());
            if has(".git") {
                ignores = outer_ignores(&root.join(path_of(folder)));
            }
            if has(".gitignore") {
                let folder = root.join(path_of(folder));
                ignores.extend(read_ignores(&folder, &folder.join(".gitignore")));
            }
            ignores
        };
        // The rules inside each folder that is not itself ignored. A folder sorts before what it holds.
        let mut folders = HashMap::from([(&b""[..], with_own(outer_ignores(root), b""))]);
        let mut files = Vec::new();
        for (name, state) in &states {
            let above = folders
                .get(folders_above(name).next().unwrap_or_default())
                .filter(|_| !name.starts_with(b"/") && !NEVER_CONTENT.iter().any(|last| path_of(name).ends_with(last)));
            let inside = above.filter(|ignores| !is_ignored(ignores, || root.join(path_of(name)), state.is_folder()));
            let is_tracked = || !state.is_folder() && tracked.as_ref().is_some_and(|tracked| tracked.has(name));
            let is_file = || self.picture.walker.stat(name).is_some_and(|stat| stat.shape == Shape::File);
            if (*state != State::Skipped || is_file()) && (inside.is_some() || is_tracked()) {
                files.push((name.clone(), *state));
            }
            folders.extend(
                inside.filter(|_| state.is_folder()).cloned().map(|ignores| (&name[..], with_own(ignores, name))),
            );
        }
        Ok(files)
    }

    fn identity(&self, name: &[u8], state: State) -> Option<u64> {
        match state {
            State::File { mode, contents } => Some(xxh3_64(contents.as_bytes()) ^ u64::from(mode & 0o100)),
            State::Link { target } => Some(!xxh3_64(target.as_bytes())),
            // Too large to read, so its size and time stand for it.
            State::Skipped => self.picture.walker.stat(name).filter(|stat| stat.shape == Shape::File).map(|stat| {
                xxh3_64([stat.size as i64, stat.modified.0, stat.modified.1].map(i64::to_le_bytes).as_flattened())
            }),
            State::Absent | State::Folder { .. } => None,
        }
    }
}

/// The person's own, and the repository's `info/exclude`.
fn outer_ignores(root: &Path) -> Ignores {
    let own = Some(GitignoreBuilder::new(root).build_global().0).filter(|own| !own.is_empty()).map(Arc::new);
    own.into_iter()
        .chain(Layout::of(root).and_then(|layout| read_ignores(root, &layout.common.join("info/exclude"))))
        .collect()
}
