//! What undo does not cover.

use std::path::Path;

use anyhow::Result;
use wildmatch::WildMatch;

use super::state::{Name, folders_above, name_of, path_of};
use super::walk::CACHE_MARKS;
use super::{Checkpoints, rows};

/// Folders that a build or an install makes again, so that deleting them loses nothing.
const CACHES: [&str; 30] = [
    "target",
    "node_modules",
    "dist",
    "build",
    "out",
    "coverage",
    "htmlcov",
    "obj",
    "_build",
    "zig-out",
    "DerivedData",
    "venv",
    ".venv",
    "__pycache__",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".tox",
    ".nox",
    ".eggs",
    ".next",
    ".nuxt",
    ".turbo",
    ".svelte-kit",
    ".parcel-cache",
    ".vite",
    ".cache",
    ".gradle",
    ".zig-cache",
    ".dart_tool",
];

impl Checkpoints {
    /// Every path that is left out.
    pub fn gaps(&self) -> Result<Vec<Name>> {
        self.picture.store.read(|db| rows::skipped(db, self.picture.workspace))
    }

    /// The gaps that the person has not heard of, as a few names. Several in one folder go by its name.
    pub fn take_new_gaps(&mut self) -> Result<Vec<String>> {
        if !std::mem::take(&mut self.has_new_gaps) {
            return Ok(Vec::new());
        }
        let gaps = self.gaps()?;
        let parent = |name: &Name| folders_above(name).next().map(<[u8]>::to_vec);
        let named = gaps.chunk_by(|a, b| parent(a) == parent(b)).flat_map(|siblings| match parent(&siblings[0]) {
            Some(folder) if siblings.len() > 3 => vec![[&folder[..], b"/*"].concat()],
            _ => siblings.to_vec(),
        });
        // One `__pycache__` is as good as all of them.
        let last = |name: Name| match path_of(&name).file_name() {
            Some(last) if CACHES.iter().any(|cache| last == *cache) => name_of(last.as_ref()),
            _ => name,
        };
        let named: Vec<_> = named.map(last).collect();
        if named.is_empty() {
            return Ok(Vec::new());
        }
        let mut fresh: Vec<_> =
            self.picture.store.write(|db| rows::untold(db, self.picture.workspace, &named))?.into_iter().collect();
        fresh.sort_by_key(|name| (self.is_cache(name), name.clone()));
        Ok(fresh.iter().map(|name| String::from_utf8_lossy(name).into_owned()).collect())
    }

    /// A gap that deleting `pattern` would lose for good. The pattern is absolute, and may hold `*` and `?`.
    pub fn gap_lost_with(&self, pattern: &Path) -> Result<Option<Name>> {
        let Ok(pattern) = pattern.strip_prefix(self.root()) else { return Ok(None) };
        let fits = |(wanted, step): (&std::ffi::OsStr, &std::ffi::OsStr)| {
            let (wanted, step) = (wanted.to_string_lossy(), step.to_string_lossy());
            WildMatch::new(&wanted).matches(&step) && (wanted.starts_with('.') || !step.starts_with('.'))
        };
        let is_captured = || {
            let mut known = Default::default();
            self.picture
                .store
                .read(|db| rows::known_at(db, self.picture.workspace, &name_of(pattern), &mut known))
                .is_ok()
                && known.values().any(|row| row.state.object().is_some())
        };
        let is_there =
            pattern.to_string_lossy().contains(['*', '?']) || self.root().join(pattern).symlink_metadata().is_ok();
        let is_hit = |gap: &Name| pattern.iter().zip(path_of(gap)).all(fits) && !self.is_cache(gap);
        Ok(self.gaps()?.into_iter().find(is_hit).filter(|_| is_there && !is_captured()))
    }

    pub(super) fn is_in_gap(&self, name: &[u8]) -> Result<bool> {
        let gaps = self.gaps()?;
        Ok(name.starts_with(b"/")
            || folders_above(name).any(|folder| gaps.binary_search_by(|gap| gap[..].cmp(folder)).is_ok()))
    }

    /// Sockets and the like count too: there is nothing in them to lose.
    fn is_cache(&self, name: &[u8]) -> bool {
        let (path, last) =
            (self.root().join(path_of(name)), path_of(name).file_name().unwrap_or_default().to_string_lossy());
        CACHES.contains(&&*last)
            || last.ends_with(".egg-info")
            || last.starts_with("cmake-build-")
            || CACHE_MARKS.iter().any(|mark| path.join(mark).exists())
            || path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
    }
}
