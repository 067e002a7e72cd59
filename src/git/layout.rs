//! Where a workspace's repository keeps its files, found without trusting what an agent could have written.

use std::path::{Path, PathBuf};

use crate::util::fs;

/// What Git leaves in its folder in the middle of something.
const UNFINISHED: [&str; 5] = ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    workspace: PathBuf,
    /// Where this workspace's HEAD is.
    pub own: PathBuf,
    /// Objects, refs, config and hooks: `.git` itself, unless the workspace is a linked worktree or a submodule.
    pub common: PathBuf,
    /// Whether the repository agrees that this workspace is its own. A `.git` file can point at anyone's.
    pub is_own: bool,
}

impl Layout {
    pub fn of(workspace: &Path) -> Option<Self> {
        let dot_git = workspace.join(".git");
        let layout = |own, common, is_own| Some(Self { workspace: workspace.into(), own, common, is_own });
        if dot_git.symlink_metadata().ok()?.is_dir() {
            return layout(dot_git.clone(), dot_git, true);
        }
        let pointer = |file: &Path, label: &str| {
            let text = fs::read_text(file).ok()??;
            let target = text.lines().find_map(|line| line.trim().strip_prefix(label))?;
            file.parent()?.join(target.trim()).canonicalize().ok()
        };
        let own = pointer(&dot_git, "gitdir:").or_else(|| dot_git.canonicalize().ok())?;
        if pointer(&own.join("gitdir"), "") == Some(dot_git) && own.parent()?.ends_with("worktrees") {
            return layout(own.clone(), own.parent()?.parent()?.into(), true);
        }
        let is_submodule = pointer(&own.join("config"), "worktree =").as_deref() == Some(workspace);
        layout(own.clone(), own, is_submodule)
    }

    /// Whether a merge, a rebase or the like is unfinished.
    pub fn is_midway(&self) -> bool {
        UNFINISHED.iter().any(|name| self.own.join(name).exists())
    }

    pub fn is_bisecting(&self) -> bool {
        self.own.join("BISECT_LOG").exists()
    }

    /// What a repository and all of its worktrees have in common.
    pub fn project(workspace: &Path) -> PathBuf {
        match Self::of(workspace).filter(Self::is_linked_worktree).map(|layout| layout.common) {
            Some(common) if common.ends_with(".git") => common.parent().unwrap_or(&common).into(),
            bare => bare.unwrap_or_else(|| workspace.into()),
        }
    }

    pub fn is_linked_worktree(&self) -> bool {
        self.is_own && self.own != self.common
    }

    /// The folder that Git runs hooks from.
    pub fn hooks(&self) -> PathBuf {
        let mut config = git2::Config::new().ok();
        let files = [
            (git2::Config::find_global().ok(), git2::ConfigLevel::Global),
            (Some(self.common.join("config")), git2::ConfigLevel::Local),
        ];
        // Few people set it, and a look at the text is much cheaper than parsing.
        let sets_it = |file: &PathBuf| {
            fs::read_text(file).is_ok_and(|text| text.is_some_and(|text| text.to_lowercase().contains("hookspath")))
        };
        for (file, level) in files {
            if let (Some(config), Some(file)) = (&mut config, file.filter(sets_it)) {
                config.add_file(&file, level, false).ok();
            }
        }
        let set = config.and_then(|config| config.get_path("core.hooksPath").ok());
        let folder = set.map_or(self.common.join("hooks"), |folder| self.workspace.join(folder));
        fs::resolve(&folder).unwrap_or(folder)
    }

    /// HEAD's branch and commit. It is read at every step, so without opening the repository.
    pub fn head(&self) -> String {
        let read = |path: PathBuf| std::fs::read_to_string(path).ok();
        let head = read(self.own.join("HEAD")).unwrap_or_default();
        let Some(branch) = head.trim().strip_prefix("ref: ") else { return head };
        let packed = || {
            read(self.common.join("packed-refs"))?
                .lines()
                .find_map(|line| line.strip_suffix(branch)?.strip_suffix(' ').map(String::from))
        };
        format!("{branch} {}", read(self.common.join(branch)).or_else(packed).unwrap_or_default().trim())
    }

    /// The checked-out branch, even before its first commit. `None` when HEAD is detached.
    pub fn branch(&self) -> Option<String> {
        Some(fs::read_text(&self.own.join("HEAD")).ok()??.trim().strip_prefix("ref: refs/heads/")?.into())
    }

    /// The linked worktrees' folders.
    pub fn worktrees(&self) -> impl Iterator<Item = PathBuf> {
        let entries = self.common.join("worktrees").read_dir().into_iter().flatten().flatten();
        entries.filter_map(|entry| {
            Some(Path::new(fs::read_text(&entry.path().join("gitdir")).ok()??.trim()).parent()?.to_owned())
        })
    }

    /// Every file and folder in the repository, present or not, through which Git can be made to run a program.
    pub fn settings(&self) -> Vec<PathBuf> {
        let children = |folder: PathBuf| {
            folder
                .read_dir()
                .into_iter()
                .flatten()
                .flatten()
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        };
        let (mut settings, mut pending) = (Vec::new(), vec![self.common.clone()]);
        while let Some(folder) = pending.pop() {
            if folder.join("HEAD").exists() {
                settings.extend(["config", "hooks", "config.worktree", "commondir"].map(|name| folder.join(name)));
                pending.extend(
                    children(folder.join("modules"))
                        .chain(children(folder.join("worktrees")))
                        .map(|entry| entry.path()),
                );
            } else {
                // A submodule's name can have slashes in it.
                pending.extend(children(folder).map(|entry| entry.path()));
            }
        }
        settings
    }
}
