//! Moving changes between a worktree and its source.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use tokio_util::sync::CancellationToken;

use super::{Worktree, rows};
use crate::checkpoint::{
    Checkpoints, Choice, FileChange, Files, Kind, MARK_OF_CONFLICT, Name, Plan, State, THEIR_SIDE, Turn, path_of,
};
use crate::protocol::{ChangeId, SessionId};
use crate::step::{Protector, Scope};
use crate::store::Store;
use crate::store::workspaces::{self, WorkspaceId};

/// A worktree and its source.
pub struct Pair {
    own: Protector,
    source: Protector,
    workspace: WorkspaceId,
    store: Store,
    /// Ends any wait for a workspace's turn.
    pub cancel: CancellationToken,
}

pub enum Merge {
    /// The source had all of it already.
    Needless,
    Made {
        change: ChangeId,
        /// Its files, or its folders if it has none.
        paths: Vec<String>,
    },
    /// Nothing was changed, because of these paths.
    Conflicts(Vec<String>),
    /// Nothing was changed, because these still have the markers of an earlier conflict.
    Unresolved(Vec<String>),
    /// Nothing was changed, because these are too large to be carried over.
    TooLarge(Vec<String>),
}

impl Merge {
    fn made(change: ChangeId, writes: &[FileChange]) -> Self {
        let files = writes.iter().filter(|write| write.before.object().or(write.after.object()).is_some());
        let named = if files.clone().next().is_some() { Vec::from_iter(files) } else { Vec::from_iter(writes) };
        Self::Made { change, paths: shown(named.into_iter().map(|write| &write.name)) }
    }
}

impl Worktree {
    pub async fn pair(&self, scope: &Scope) -> Result<Pair> {
        let own = scope.protector.beside(self.path.clone(), self.workspace, false).await?;
        let source = match scope.store.read(|db| workspaces::at(db, &self.source))? {
            Some(source) if self.source != scope.paths.workspace && self.source.is_dir() => {
                scope.protector.beside(source.path, source.id, false).await?
            }
            _ => scope.protector.clone(),
        };
        Ok(Pair {
            own,
            source,
            workspace: self.workspace,
            store: scope.store.clone(),
            cancel: CancellationToken::new(),
        })
    }
}

impl Pair {
    /// Takes in what the source has changed. Returns the paths that conflict, whose text now has both sides.
    pub async fn refresh(&self) -> Result<Vec<String>> {
        let (theirs, base, store, workspace) =
            (self.files(&self.source).await?, self.base()?, self.store.clone(), self.workspace);
        self.in_turn(&self.own, move |own, turn| {
            let mut plan = own.plan_merge(&turn, &base, &theirs)?;
            own.mark_conflicts(&mut plan, &base, &theirs)?;
            own.carry_out(&turn, &plan, Kind::Unattributed, "taking in the source's files".into())?;
            store.write(|db| rows::set_base(db, workspace, &theirs.states))?;
            Ok(shown(&plan.conflicts))
        })
        .await
    }

    pub async fn own_files(&self) -> Result<Files> {
        self.files(&self.own).await
    }

    /// The files that are left of a conflict.
    pub async fn unresolved(&self) -> Result<Vec<String>> {
        Ok(unresolved(&self.own_files().await?, &self.base()?))
    }

    /// As one step of `session`'s. The base stays, so that it can be taken back and tried again.
    pub async fn merge(&self, own: Files, session: Option<SessionId>, subject: String) -> Result<Merge> {
        let base = self.base()?;
        self.in_turn(&self.source, move |source, turn| {
            let unresolved = unresolved(&own, &base);
            let plan = Plan::by(session.clone(), source.plan_merge(&turn, &base, &own)?);
            Ok(if !unresolved.is_empty() {
                Merge::Unresolved(unresolved)
            } else if !plan.conflicts.is_empty() {
                Merge::Conflicts(shown(&plan.conflicts))
            } else if !plan.uncovered.is_empty() {
                Merge::TooLarge(shown(&plan.uncovered))
            } else {
                source
                    .carry_out(&turn, &plan, Kind::Step, subject.clone())?
                    .map_or(Merge::Needless, |change| Merge::made(change, &plan.writes))
            })
        })
        .await
    }

    /// One that was made earlier.
    pub async fn recall(&self, merge: ChangeId) -> Result<Merge> {
        self.source.with(move |source| Ok(Merge::made(merge, &source.files(merge)?))).await
    }

    /// The merges of `session`'s after `accepted` that have not been taken back, newest first.
    pub async fn merges_after(&self, session: &SessionId, accepted: ChangeId) -> Result<Vec<ChangeId>> {
        let session = session.clone();
        self.in_turn(&self.source, move |source, _| source.steps_after(&session, accepted)).await
    }

    /// It is not given up for an interrupt, since it only mends what that would leave.
    pub async fn take_back(&self, merge: ChangeId) -> Result<()> {
        let undo = move |source: &mut Checkpoints, turn| {
            let change = source.change(merge)?.context("it is gone")?;
            let plan = source.plan(&turn, std::slice::from_ref(&change), &Choice::default())?;
            source.carry_out(&turn, &plan, Kind::Undo, format!("undo of {merge} ({})", change.subject))?;
            ensure!(
                plan.conflicts.is_empty(),
                "it stays in {}, for later changes there",
                shown(&plan.conflicts).join(", ")
            );
            Ok(())
        };
        self.source.in_turn(&CancellationToken::new(), undo).await.map(drop)
    }

    /// Its files as they are now become the base.
    pub async fn accept(&self) -> Result<()> {
        let own = self.own_files().await?;
        self.store.write(|db| rows::set_base(db, self.workspace, &own.states))
    }

    /// The same for the files that `change` has merged, but only for as long as that is not undone.
    pub fn accept_with(&self, own: &Files, change: ChangeId) -> Result<()> {
        self.store.write(|db| rows::advance_base(db, self.workspace, own, change))
    }

    pub async fn ignored_work(&self) -> Result<Vec<String>> {
        Ok(shown(&self.in_turn(&self.own, |own, turn| own.ignored_work(&turn)).await?))
    }

    /// The files that it has changed, and that the source does not have so.
    pub async fn unmerged(&self) -> Result<Vec<String>> {
        let mut changes = self.own_files().await?.changes_since(&self.base()?);
        changes.retain(|change| !change.before.is_folder() && !change.after.is_folder());
        if !changes.is_empty() {
            let source = self.files(&self.source).await?.states;
            changes.retain(|change| {
                change.after == State::Skipped || source.get(&change.name).unwrap_or(&State::Absent) != &change.after
            });
        }
        Ok(shown(changes.iter().map(|change| &change.name)))
    }

    fn base(&self) -> Result<BTreeMap<Name, State>> {
        self.store.read(|db| rows::base(db, self.workspace))
    }

    async fn files(&self, of: &Protector) -> Result<Files> {
        self.in_turn(of, |checkpoints, turn| checkpoints.files_now(&turn)).await
    }

    async fn in_turn<T: Send + 'static>(
        &self,
        of: &Protector,
        work: impl Fn(&mut Checkpoints, Turn) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        of.in_turn(&self.cancel, work).await?.context("it was interrupted")
    }
}

fn unresolved(own: &Files, base: &BTreeMap<Name, State>) -> Vec<String> {
    let has_markers = |text: Vec<u8>| {
        text.split(|byte| *byte == b'\n').any(|line| line.trim_ascii_end() == MARK_OF_CONFLICT.as_bytes())
    };
    let changes = own.changes_since(base);
    let is_open = |change: &&FileChange| {
        own.read(change).is_some_and(|text| change.name.starts_with(THEIR_SIDE.as_bytes()) || has_markers(text))
    };
    shown(changes.iter().filter(is_open).map(|change| &change.name))
}

fn shown<'a>(names: impl IntoIterator<Item = &'a Name>) -> Vec<String> {
    names.into_iter().map(|name| path_of(name).display().to_string()).collect()
}
