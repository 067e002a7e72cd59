//! Detecting and reversing changes to kitty's and Git's settings, where the OS cannot prevent them.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::util;

/// No settings file or hook is this large. Such a file is noticed when it appears, but cannot be put back.
const LARGEST: u64 = 16 << 20;
/// What `git init` and `git clone` put in a config. None of it can run a program.
const INERT_KEYS: [&str; 7] =
    ["repositoryformatversion", "filemode", "bare", "logallrefupdates", "ignorecase", "precomposeunicode", "symlinks"];
const INERT_IN_A_NEW_REPOSITORY: [&str; 4] = ["name", "email", "url", "fetch"];

#[derive(PartialEq, Eq)]
enum Node {
    Folder,
    File { contents: Vec<u8>, mode: u32 },
    Link(PathBuf),
    Other,
}

pub struct Guard {
    roots: Vec<PathBuf>,
    before: BTreeMap<PathBuf, Node>,
}

impl Guard {
    pub(super) fn over(roots: impl Iterator<Item = PathBuf>) -> Self {
        let roots: Vec<_> = roots.collect();
        Self { before: picture(&roots), roots }
    }

    /// Puts everything back, and returns the paths that had changed. The change might have been the person's,
    /// so whatever is taken away is first copied to `aside`.
    pub fn restore(self, aside: &Path) -> io::Result<Vec<PathBuf>> {
        let (before, after) = (&self.before, picture(&self.roots));
        let is_changed = |path: &&PathBuf| !is_same(path, before.get(*path), after.get(*path));
        let changed: Vec<_> =
            after.keys().chain(before.keys().filter(|path| !after.contains_key(*path))).filter(is_changed).collect();
        // Deepest first, so that a folder is empty by its turn.
        for path in changed.iter().rev() {
            match after.get(*path) {
                Some(Node::Folder) => fs::remove_dir_all(path)?,
                Some(node) => {
                    if let Node::File { contents, .. } = node {
                        let copy = aside.join(path.strip_prefix("/").unwrap_or(path));
                        util::fs::create_private_dir(copy.parent().unwrap_or(aside))?;
                        fs::write(copy, contents)?;
                    }
                    fs::remove_file(path)?;
                }
                None => {}
            }
        }
        for (path, node) in before.iter().filter(|(path, _)| changed.contains(path)) {
            match node {
                Node::Folder => fs::create_dir_all(path)?,
                Node::Link(target) => symlink(target, path)?,
                Node::File { contents, mode } => {
                    util::fs::replace_exactly(path, contents, util::fs::PRIVATE)?;
                    fs::set_permissions(path, Permissions::from_mode(*mode))?;
                }
                Node::Other => {}
            }
        }
        Ok(changed.into_iter().cloned().collect())
    }
}

fn picture(roots: &[PathBuf]) -> BTreeMap<PathBuf, Node> {
    let (mut nodes, mut pending) = (BTreeMap::new(), roots.to_vec());
    while let Some(path) = pending.pop() {
        let Ok(found) = path.symlink_metadata() else { continue };
        let node = if found.is_dir() {
            // Git never runs its samples.
            let entries = path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
            pending.extend(entries.filter(|path| path.extension().is_none_or(|extension| extension != "sample")));
            Node::Folder
        } else if let Ok(target) = fs::read_link(&path) {
            Node::Link(target)
        } else if let Ok(Some(contents)) = util::fs::read_bytes(&path, LARGEST) {
            Node::File { contents, mode: found.permissions().mode() }
        } else {
            Node::Other
        };
        nodes.insert(path, node);
    }
    nodes
}

fn is_same(path: &Path, before: Option<&Node>, after: Option<&Node>) -> bool {
    let is_gits = |name: &str| path.ends_with(name) && !path.iter().any(|step| step == ".kitty");
    match (before, after) {
        _ if before == after => true,
        (None, Some(Node::Folder)) => is_gits("hooks"),
        (None, Some(Node::File { contents, .. })) if is_gits("config") => {
            potent_lines(contents, &INERT_IN_A_NEW_REPOSITORY).is_empty()
        }
        (Some(Node::File { contents: old, .. }), Some(Node::File { contents: new, .. })) if is_gits("config") => {
            potent_lines(old, &[]) == potent_lines(new, &[])
        }
        (None, Some(Node::File { contents, .. })) if is_gits("commondir") => {
            path.iter().any(|step| step == "worktrees") && contents == b"../..\n"
        }
        // `git worktree remove` takes a worktree's own settings with it.
        (Some(_), None) => path.iter().any(|step| step == "worktrees") && !path.parent().is_some_and(Path::exists),
        _ => false,
    }
}

/// A Git config's lines, each with its section, less those that only say what a branch tracks.
fn potent_lines(config: &[u8], also_inert: &[&str]) -> Vec<(String, String)> {
    let (mut section, mut lines) = (String::new(), Vec::new());
    for line in String::from_utf8_lossy(config).lines().map(str::trim).filter(|line| !line.is_empty()) {
        let key = line.split('=').next().unwrap_or_default().trim().to_lowercase();
        // A setting can follow a header on the same line, and a backslash can hide the next line in a value.
        if line.starts_with('[') && line.find(']') == Some(line.len() - 1) {
            section = line.into();
            continue;
        }
        let is_inert =
            section.starts_with("[branch \"") || INERT_KEYS.iter().chain(also_inert).any(|inert| *inert == key);
        if !is_inert || line.starts_with('[') || line.ends_with('\\') {
            lines.push((section.clone(), line.into()));
        }
    }
    lines
}
