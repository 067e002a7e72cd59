//! The files that a task vouches for, and the basis that its evidence rests on.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use globset::{GlobBuilder, GlobMatcher};
use xxhash_rust::xxh3::Xxh3Default;

use super::task::{Judge, Task};
use crate::checkpoint::{Contents, Name, path_of};

const WILDCARDS: [char; 5] = ['*', '?', '[', '{', '\\'];

pub struct Scope(Vec<Pattern>);

/// It names a file or a folder, by those very characters or else as a glob.
struct Pattern {
    text: String,
    glob: Option<GlobMatcher>,
}

impl Pattern {
    /// The places in `all` of the files that it names, or that are in a folder that it names.
    fn find(&self, all: &[(Name, u64)]) -> impl Iterator<Item = usize> {
        // The plain text at its start picks one stretch of the sorted names, and that at its end rules out most others.
        let start = self.text.split(WILDCARDS).next().unwrap_or_default().as_bytes();
        let end = self.text.rsplit(['*', '?', ']', '}', '\\', '/']).next().unwrap_or_default();
        let end = memchr::memmem::Finder::new(end);
        let stretch = (all.partition_point(|(name, _)| name[..] < *start)..all.len())
            .take_while(move |at| all[*at].0.starts_with(start));
        stretch.filter(move |at| end.find(&all[*at].0).is_some() && self.covers(path_of(&all[*at].0)))
    }

    fn covers(&self, path: &Path) -> bool {
        let is_match = |glob: &GlobMatcher| path.ancestors().any(|path| glob.is_match(path));
        path.starts_with(&self.text) || self.glob.as_ref().is_some_and(is_match)
    }
}

impl Scope {
    pub fn new(patterns: &[String]) -> Result<Self, globset::Error> {
        let compile = |pattern: &String| {
            let glob = pattern.contains(WILDCARDS).then(|| GlobBuilder::new(pattern).literal_separator(true).build());
            Ok(Pattern { text: pattern.clone(), glob: glob.transpose()?.map(|glob| glob.compile_matcher()) })
        };
        patterns.iter().map(compile).collect::<Result<_, _>>().map(Self)
    }

    /// Stored patterns were checked as they came in. If one fails all the same, the task vouches for everything.
    pub fn of(task: &Task) -> Self {
        Self::new(&task.paths).unwrap_or(Self(Vec::new()))
    }

    pub fn covers(&self, path: &Path) -> bool {
        self.0.is_empty() || self.0.iter().any(|pattern| pattern.covers(path))
    }

    /// In order.
    pub fn files<'a>(&self, Contents { files: all, .. }: &'a Contents) -> Vec<&'a (Name, u64)> {
        if self.0.is_empty() {
            return all.iter().collect();
        }
        let chosen = BTreeSet::from_iter(self.0.iter().flat_map(|pattern| pattern.find(all)));
        chosen.into_iter().map(|at| &all[at]).collect()
    }

    /// The patterns that no file fits.
    pub fn unmatched(&self, contents: &Contents) -> Vec<String> {
        let unmatched = self.0.iter().filter(|pattern| pattern.find(&contents.files).next().is_none());
        unmatched.map(|pattern| pattern.text.clone()).collect()
    }

    /// The files that were added, changed or removed between the two.
    pub fn changed(&self, then: &Contents, now: &Contents) -> Vec<Name> {
        let [then, now] = [then, now].map(|contents| BTreeSet::from_iter(self.files(contents)));
        let mut names = Vec::from_iter(then.symmetric_difference(&now).map(|(name, _)| name.clone()));
        names.dedup();
        names
    }
}

/// A hash of a check and of the content that its task vouches for. Evidence holds wherever that is the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Basis(pub i64);

/// A workspace's files at one moment.
#[derive(Default)]
pub struct Snapshot {
    pub contents: Contents,
    /// By patterns, since many tasks share theirs.
    digests: std::sync::Mutex<HashMap<Vec<String>, u64>>,
}

impl From<Contents> for Snapshot {
    fn from(contents: Contents) -> Self {
        Self { contents, ..Self::default() }
    }
}

impl Snapshot {
    pub fn basis(&self, task: &Task) -> Basis {
        let mut digests = self.digests.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        let files = *digests.entry(task.paths.clone()).or_insert_with(|| {
            let mut hasher = Xxh3Default::new();
            for (name, identity) in Scope::of(task).files(&self.contents) {
                [&name[..], b"\0", &identity.to_le_bytes()].iter().for_each(|bytes| hasher.update(bytes));
            }
            hasher.digest()
        });
        let (command, folder) = task
            .check
            .as_ref()
            .map(|check| (check.command.as_bytes(), check.folder.as_os_str().as_bytes()))
            .unwrap_or_default();
        // A verdict is on what was asked too. No command can have a NUL in it, and so pass for one.
        let asked = if task.judge() == Judge::Shell { String::new() } else { format!("\0{}", task.description) };
        let hashed = [&[command, folder, &files.to_le_bytes()].join(&0)[..], asked.as_bytes()].concat();
        Basis(xxhash_rust::xxh3::xxh3_64(&hashed) as i64)
    }
}
