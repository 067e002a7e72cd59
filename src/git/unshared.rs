//! Counting the commits that only one worktree has.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result};

use super::{Git, Layout};

/// Each worktree has its own of these, and they go with it.
const PASSING_REFS: [&str; 3] = ["refs/bisect/*", "refs/rewritten/*", "refs/worktree/*"];

/// Where a worktree's HEAD is.
pub struct Tip {
    pub commit: String,
    /// The branch's whole name, or else `HEAD`.
    name: String,
    /// What this commit has does not count.
    known: String,
}

impl Git {
    pub async fn tip(&self, known: &str) -> Result<Tip> {
        let said = self.run(&["rev-parse", "HEAD", "--symbolic-full-name", "HEAD", "--"]).await?;
        let (commit, name) = said.lines().next().zip(said.lines().nth(1)).context("Git does not say where HEAD is")?;
        Ok(Tip { commit: commit.into(), name: name.into(), known: known.into() })
    }

    /// For another worktree, whose folder need not be there. `None` if it is on a branch, or Git has forgotten it.
    pub async fn detached_tip_of(&self, folder: &Path, known: &str) -> Result<Option<Tip>> {
        // If the repository is gone too, there is nothing left to lose.
        let listed = if Layout::of(&self.folder).is_some() { self.worktrees().await? } else { Vec::new() };
        let found = listed.into_iter().find(|tree| tree.folder == folder && tree.is_detached);
        Ok(found.map(|tree| Tip { commit: tree.commit, name: "HEAD".into(), known: known.into() }))
    }

    /// For each, how many of its commits no other branch, tag or remote has. Git reads the refs once, however many ask.
    pub async fn unshared_commits(&self, tips: &[Tip]) -> Result<Vec<usize>> {
        if tips.iter().all(|tip| tip.commit == tip.known) {
            return Ok(vec![0; tips.len()]);
        }
        let branches = HashMap::<_, _>::from_iter(
            tips.iter().filter(|tip| tip.name != "HEAD").map(|tip| (tip.name.as_str(), tip.commit.as_str())),
        );
        let excluded = Vec::from_iter(branches.keys().chain(&PASSING_REFS).map(|name| format!("--exclude={name}")));
        let starts = tips.iter().flat_map(|tip| [tip.commit.as_str(), &tip.known]);
        let words = ["rev-list", "--parents"].into_iter().chain(starts).chain(["--not"]);
        let words = words.chain(excluded.iter().map(String::as_str)).chain(["--glob=refs/*", "--"]);
        let listing = self.run(&Vec::from_iter(words)).await?;
        let graph = Graph(listing.lines().map(|line| line.split_once(' ').unwrap_or((line, ""))).collect());

        let mut holders = HashMap::<_, usize>::new();
        branches.values().flat_map(|tip| graph.reach(tip)).for_each(|commit| *holders.entry(commit).or_default() += 1);
        let count = |tip: &Tip| {
            let is_own = |commit: &&&str| holders.get(*commit).copied().unwrap_or(0) <= usize::from(tip.name != "HEAD");
            graph.reach(&tip.commit).difference(&graph.reach(&tip.known)).filter(is_own).count()
        };
        Ok(tips.iter().map(count).collect())
    }
}

/// The commits that nothing but these worktrees has, each with its parents.
struct Graph<'a>(HashMap<&'a str, &'a str>);

impl<'a> Graph<'a> {
    fn reach(&self, start: &str) -> HashSet<&'a str> {
        let (mut reached, mut pending) = (HashSet::new(), vec![start]);
        while let Some(next) = pending.pop() {
            let new = self.0.get_key_value(next).filter(|(commit, _)| reached.insert(**commit));
            pending.extend(new.into_iter().flat_map(|(_, parents)| parents.split_whitespace()));
        }
        reached
    }
}
