//! Reading every version of every file that a range of commits brings.

use std::collections::HashSet;

use git2::{Error, FileMode, Oid, Sort, Tree};

use super::Repo;

/// A file's contents, the first time that they appear.
pub struct Version<'a> {
    /// `None` for the tree that is not yet committed.
    pub commit: Option<Oid>,
    pub path: &'a str,
    /// `None` if it is over the limit.
    pub contents: Option<&'a [u8]>,
    /// What the file held before, in each parent. A file that was removed beside it counts, since it may have been renamed.
    pub earlier: &'a dyn Fn() -> Vec<Vec<u8>>,
}

pub struct Range<'a> {
    /// What this commit has is left out.
    pub since: Option<&'a str>,
    pub head: &'a str,
    /// As if it were committed on top.
    pub tree: Option<&'a str>,
    pub largest: usize,
}

impl Repo {
    /// Oldest first. A commit's message is a version too, with an empty path.
    pub fn each_version(&self, range: &Range, mut visit: impl FnMut(Version)) -> Result<(), Error> {
        let (mut walk, mut seen, head) = (self.0.revwalk()?, HashSet::new(), self.0.find_commit(range.head.parse()?)?);
        walk.set_sorting(Sort::TOPOLOGICAL | Sort::REVERSE)?;
        walk.push(head.id())?;
        range.since.iter().try_for_each(|since| walk.hide(since.parse()?))?;
        for id in walk {
            let commit = self.0.find_commit(id?)?;
            let parents = commit.parents().map(|parent| parent.tree()).collect::<Result<Vec<_>, _>>()?;
            visit(Version {
                commit: Some(commit.id()),
                path: "",
                contents: Some(commit.message_bytes()),
                earlier: &Vec::new,
            });
            self.each_change(Some(commit.id()), &commit.tree()?, &parents, (range.largest, &mut seen), &mut visit)?;
        }
        let Some(tree) = range.tree else { return Ok(()) };
        self.each_change(
            None,
            &self.0.find_tree(tree.parse()?)?,
            &[head.tree()?],
            (range.largest, &mut seen),
            &mut visit,
        )
    }

    fn each_change(
        &self,
        commit: Option<Oid>,
        tree: &Tree,
        parents: &[Tree],
        (largest, seen): (usize, &mut HashSet<Oid>),
        visit: &mut impl FnMut(Version),
    ) -> Result<(), Error> {
        let (diff, objects) = (self.0.diff_tree_to_tree(parents.first(), Some(tree), None)?, self.0.odb()?);
        let removed =
            Vec::from_iter(diff.deltas().filter(|delta| !delta.new_file().exists()).map(|delta| delta.old_file().id()));
        for file in
            diff.deltas().map(|delta| delta.new_file()).filter(|file| file.exists() && file.mode() != FileMode::Commit)
        {
            let Some(path) = file.path().filter(|_| seen.insert(file.id())) else { continue };
            let blob =
                (objects.read_header(file.id())?.0 <= largest).then(|| self.0.find_blob(file.id())).transpose()?;
            let earlier = || {
                let own = parents.iter().filter_map(|parent| Some(parent.get_path(path).ok()?.id()));
                own.chain(removed.iter().copied().take(200)).filter_map(|id| self.blob(id)).collect()
            };
            visit(Version {
                commit,
                path: &path.to_string_lossy(),
                contents: blob.as_ref().map(|blob| blob.content()),
                earlier: &earlier,
            });
        }
        Ok(())
    }
}
