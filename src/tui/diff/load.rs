//! Reading a diff and the timeline, on another thread.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use super::patch::Patch;
use super::timeline::{self, Moment};
use crate::board::Concern;
use crate::checkpoint::{Name, path_of};
use crate::commands::history::{Scope, diffs};
use crate::config::Config;
use crate::git::Layout;
use crate::protocol::SessionId;
use crate::runtime::Runtime;
use crate::tui::tasks::Watch;

#[derive(Clone)]
pub struct Request {
    pub config: Config,
    pub session: SessionId,
    /// `None` is an empty diff.
    pub scope: Option<Scope>,
    pub only: Vec<Name>,
    pub wants_timeline: bool,
    /// Those that have not changed are used again.
    pub known: Vec<Arc<Patch>>,
    pub watch: Watch,
    /// The folders of the files that have been in any diff so far.
    pub folders: HashSet<PathBuf>,
}

pub struct Loaded {
    pub files: Vec<Arc<Patch>>,
    pub moments: Vec<Moment>,
    /// Those of the latest review.
    pub concerns: Vec<Concern>,
    pub folders: HashSet<PathBuf>,
    /// A file may have changed before its folder was watched.
    pub may_be_stale: bool,
    /// Why it will not follow the files.
    pub unwatched: Option<String>,
}

impl Request {
    pub fn run(mut self) -> Result<Loaded> {
        // With a connection of its own, so that a long query holds up no agent.
        let (root, runtime) = (self.config.paths.workspace.clone(), Runtime::open(self.config)?);
        // A session is not stored until it has been used.
        let session = runtime.session(Some(&self.session.0)).ok();
        let found = match self.scope {
            Some(Scope::Session | Scope::Turn(None)) if session.is_none() => Vec::new(),
            Some(scope) => diffs(&runtime, Some(&self.session.0), scope, &self.only)?,
            None => Vec::new(),
        };
        let known: HashMap<_, _> = self.known.iter().map(|patch| (&patch.diff.name, patch)).collect();
        let mut files = Vec::new();
        for diff in found {
            self.folders.extend(
                root.join(path_of(&diff.name))
                    .ancestors()
                    .skip(1)
                    .take_while(|above| above.starts_with(&root))
                    .map(Path::to_owned),
            );
            files.push(match known.get(&diff.name).filter(|patch| patch.diff == diff) {
                Some(patch) => Arc::clone(patch),
                None => Patch::new(diff)?.into(),
            });
        }
        let covered =
            self.watch.cover(if self.scope == Some(Scope::Head) { all_folders(&root) } else { self.folders.clone() });
        Ok(Loaded {
            concerns: runtime.open_concerns()?,
            files,
            moments: if self.wants_timeline { timeline::read(&runtime, session.as_ref())? } else { Vec::new() },
            folders: self.folders,
            may_be_stale: matches!(covered, Ok(true)),
            unwatched: covered.err().map(|error| format!("{error:#}")),
        })
    }
}

/// Those that are not ignored, and the repository's own, where a commit or a checkout shows.
fn all_folders(root: &Path) -> HashSet<PathBuf> {
    let is_folder =
        |entry: &ignore::DirEntry| entry.file_type().is_some_and(|kind| kind.is_dir()) && entry.file_name() != ".git";
    let walk = ignore::WalkBuilder::new(root).hidden(false).ignore(false).filter_entry(is_folder).build();
    walk.flatten().map(ignore::DirEntry::into_path).chain(Layout::of(root).map(|layout| layout.own)).collect()
}
