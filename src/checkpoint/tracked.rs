//! What the project's own index knows. It is only read.

use std::path::{Path, PathBuf};

use git2::{Index, IndexTime, Oid, Repository};

use super::state::{Name, Stat, path_of};
use crate::git;
use crate::util::fs;

/// Attributes under which a file's bytes need not be its blob's.
const CONVERSIONS: [&str; 6] = ["filter", "text", "eol", "crlf", "ident", "working-tree-encoding"];

pub struct Tracked {
    index: Index,
    /// When the index was written. A file changed in that same tick may differ from what the index says.
    written: (i64, i64),
    pub objects: PathBuf,
    converts: bool,
}

impl Tracked {
    pub fn of(workspace: &Path) -> Option<Self> {
        let repository = workspace.join(".git").exists().then(|| Repository::open(workspace).ok())??;
        let (config, index) = (repository.config().ok()?, repository.index().ok()?);
        let written = Stat::from(&repository.path().join("index").metadata().ok()?).modified;
        let listed = index
            .iter()
            .filter(|entry| entry.path.ends_with(b".gitattributes"))
            .map(|entry| workspace.join(path_of(&entry.path)));
        let usual = std::env::home_dir().map(|home| home.join(".config/git/attributes"));
        let others = [
            Some(workspace.join(".gitattributes")),
            Some(repository.commondir().join("info/attributes")),
            config.get_path("core.attributesFile").ok().or(usual),
        ];
        let mentions_one = |file: PathBuf| {
            fs::read_text(&file)
                .map_or(true, |text| text.is_some_and(|text| CONVERSIONS.iter().any(|word| text.contains(word))))
        };
        let converts = git::has_autocrlf(&config) || listed.chain(others.into_iter().flatten()).any(mentions_one);
        Some(Self { written, objects: repository.commondir().join("objects"), converts, index })
    }

    pub fn names(&self) -> impl Iterator<Item = Name> {
        self.index.iter().map(|entry| entry.path)
    }

    pub fn has(&self, name: &[u8]) -> bool {
        path_of(name).is_relative() && self.index.get_path(path_of(name), 0).is_some()
    }

    /// `None` if the file is not tracked. Otherwise its blob, and whether that is surely the file's bytes.
    pub fn blob(&self, name: &[u8], stat: &Stat) -> Option<(Oid, bool)> {
        let entry = self.index.get_path(Some(path_of(name)).filter(|path| path.is_relative())?, 0)?;
        let time = |time: IndexTime| (i64::from(time.seconds()), i64::from(time.nanoseconds()));
        let is_clean = (time(entry.mtime), time(entry.ctime)) == (stat.modified, stat.changed)
            && (u64::from(entry.file_size), entry.ino) == (stat.size, stat.inode as u32)
            && stat.changed < self.written
            && entry.flags_extended == 0
            && entry.path == name;
        Some((entry.id, is_clean && !self.converts))
    }
}
