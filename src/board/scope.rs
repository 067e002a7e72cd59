//! The files that a task vouches for, and the basis that its evidence rests on.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use globset::{GlobBuilder, GlobMatcher};
use memchr::memmem::Finder;
use xxhash_rust::xxh3::Xxh3Default;

use super::names::NameIndex;
use super::task::{Judge, Task};
use crate::checkpoint::{Contents, Name, path_of};

const WILDCARDS: [char; 5] = ['*', '?', '[', '{', '\\'];
/// Fewer names than this are quicker to read through.
const WORTH_THE_INDEX: usize = 1000;

pub struct Scope(Vec<Pattern>);

/// It names a file or a folder, by those very characters or else as a glob.
struct Pattern {
    text: String,
    glob: Option<GlobMatcher>,
}

impl Pattern {
    /// The places of the files that it names, or that are in a folder that it names.
    fn find(&self, snapshot: &Snapshot) -> impl Iterator<Item = usize> {
        let (all, texts) = (&snapshot.contents.files, self.plain_texts());
        // The plain text at its start picks one stretch of the sorted names.
        let start = self.text.split(WILDCARDS).next().unwrap_or_default().as_bytes();
        let first = all.partition_point(|(name, _)| name[..] < *start);
        let end = first + all[first..].partition_point(|(name, _)| name.starts_with(start));
        let stretches = match self.glob.is_some() && end - first > WORTH_THE_INDEX {
            true => snapshot.index.get_or_init(|| NameIndex::of(all)).stretches(&texts),
            false => Vec::from_iter(std::iter::once(first..end)),
        };
        let texts = Vec::from_iter(texts.iter().map(|text| Finder::new(text).into_owned()));
        let fits = move |name: &Name| texts.iter().all(|text| text.find(name).is_some()) && self.covers(path_of(name));
        let places = stretches.into_iter().flat_map(move |stretch| stretch.start.max(first)..stretch.end.min(end));
        places.filter(move |at| fits(&all[*at].0))
    }

    /// Some of what every name that it fits must hold.
    fn plain_texts(&self) -> Vec<String> {
        // `**/` can stand for nothing at all. What is between the outermost brackets is not looked into.
        let text = self.text.replace("**/", "*");
        let ends = [text.split(['[', '{', '\\']).next(), text.rsplit_once([']', '}', '\\']).map(|(_, end)| end)];
        ends.into_iter().flatten().flat_map(|end| end.split(['*', '?'])).map(String::from).collect()
    }

    fn covers(&self, path: &Path) -> bool {
        let is_match = |glob: &GlobMatcher| path.ancestors().any(|path| glob.is_match(path));
        path.starts_with(&self.text) || self.glob.as_ref().is_some_and(is_match)
    }
}

impl Scope {
    pub fn new(patterns: &[String]) -> Result<Self, globset::Error> {
        let compile = |pattern: &String| {
            let glob = pattern
                .contains(WILDCARDS)
                .then(|| GlobBuilder::new(pattern).literal_separator(true).empty_alternates(true).build());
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
    pub fn files<'a>(&self, snapshot: &'a Snapshot) -> Vec<&'a (Name, u64)> {
        let all = &snapshot.contents.files;
        if self.0.is_empty() {
            return all.iter().collect();
        }
        let chosen = BTreeSet::from_iter(self.0.iter().flat_map(|pattern| pattern.find(snapshot)));
        chosen.into_iter().map(|at| &all[at]).collect()
    }

    /// The patterns that no file fits.
    pub fn unmatched(&self, snapshot: &Snapshot) -> Vec<String> {
        let unmatched = self.0.iter().filter(|pattern| pattern.find(snapshot).next().is_none());
        unmatched.map(|pattern| pattern.text.clone()).collect()
    }

    /// The files that were added, changed or removed between the two.
    pub fn changed(&self, then: &Snapshot, now: &Snapshot) -> Vec<Name> {
        let [then, now] = [then, now].map(|snapshot| BTreeSet::from_iter(self.files(snapshot)));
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
    index: std::sync::OnceLock<NameIndex>,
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
            for (name, identity) in Scope::of(task).files(self) {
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

#[test]
fn a_glob_finds_every_file_that_it_covers_among_many() {
    let mut dice = fastrand::Rng::with_seed(7);
    let mut draw = |parts: &[&str], count| String::from_iter((0..count).map(|_| parts[dice.usize(..parts.len())]));
    let names = (0..3 * WORTH_THE_INDEX).map(|_| draw(&["ab", "b", "abc/", "é", "[a]", "c/", "*"], 5) + ".b");
    let files = BTreeSet::from_iter(names.map(|name| (name.into_bytes(), 0))).into_iter().collect();
    let (snapshot, mut with_files) = (Snapshot::from(Contents { files, folders: Vec::new() }), 0);
    let parts =
        ["ab", "abc/", "c/", "é", "*", "?", "**/", "**/", "/**", "[a]", "[!]b]", "{ab,c/é}", "{,b}", "\\*", ".b"];
    for round in 0..300 {
        let pattern = ["**/", "*", ""][round % 3].to_owned() + &draw(&parts, 1 + round % 4) + "*";
        let scope = Scope::new(std::slice::from_ref(&pattern)).unwrap();
        let covered = Vec::from_iter(snapshot.contents.files.iter().filter(|(name, _)| scope.covers(path_of(name))));
        assert_eq!(scope.files(&snapshot), covered, "{pattern}");
        with_files += usize::from(!covered.is_empty());
    }
    assert!(with_files > 100 && snapshot.index.get().is_some());
}
