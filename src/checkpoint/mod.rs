//! Checkpoints: a picture of the workspace around every step, and undoing what a step did.
//!
//! The OS does not say who wrote a file, so a change belongs to an interval. What changed before a step began is the
//! person's, and only brings the picture up to date. What changed while it ran is the step's.
//!
//! Everything that alters the picture happens under the workspace's [`Turn`].

mod bundle;
mod compare;
mod contents;
mod gc;
mod merge;
mod moves;
mod objects;
mod picture;
mod plan;
mod reject;
mod restore;
mod reversal;
mod rows;
mod secret;
mod state;
mod tracked;
mod transfer;
mod unchanged;
mod unprotected;
mod walk;
mod watch;

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
pub use compare::{FileDiff, LINK, Sides, Viewer};
pub use contents::Contents;
use jiff::Timestamp;
pub use merge::is_binary;
#[cfg(test)]
pub use merge::merge as merge_lines;
use moves::Move;
use objects::Objects;
use picture::{Picture, Updates};
pub use plan::{Choice, Plan};
pub use secret::is_secret_name;
use serde::{Deserialize, Serialize};
pub use state::{FileChange, Name, State, is_chosen, name_of, path_of};
pub use transfer::{Files, MARK_OF_CONFLICT, THEIR_SIDE};
use walk::Walker;
use watch::{Suspects, Watcher};

use crate::config::{Config, Key};
use crate::git::Layout;
use crate::policy::Places;
use crate::protocol::{ChangeId, SessionId};
use crate::store::Store;
use crate::store::workspaces::WorkspaceId;
use crate::util::fs;

/// A command that runs for longer than this may well overlap a save of the person's.
const CERTAIN_FOR: Duration = Duration::from_secs(3);
const USUAL_QUOTA_MB: u64 = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Step,
    /// Between steps, while a program that one of them started was running. It may be that program's or the person's.
    Unattributed,
    Undo,
    Redo,
    /// A return to a named checkpoint, or the rejection of part of a diff.
    Restore,
    /// A named checkpoint. Its files are those that have changed since, as they were then.
    Checkpoint,
}

impl Kind {
    pub fn name(self) -> &'static str {
        ["step", "unattributed", "undo", "redo", "restore", "checkpoint"][self as usize]
    }

    fn named(name: &str) -> Self {
        [Self::Unattributed, Self::Undo, Self::Redo, Self::Restore, Self::Checkpoint]
            .into_iter()
            .find(|kind| kind.name() == name)
            .unwrap_or(Self::Step)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Change {
    pub id: ChangeId,
    pub kind: Kind,
    /// The call, or a checkpoint's name.
    pub subject: String,
    pub at: Timestamp,
    pub session: Option<SessionId>,
    /// It may hold saves of the person's too.
    pub uncertain: bool,
    pub undone: bool,
    /// Where HEAD was when it began.
    #[serde(skip)]
    pub head: String,
    #[serde(skip)]
    moves: Vec<Move>,
}

/// Which of a workspace's changes to read. There may be years of them.
#[derive(Clone, Copy)]
pub enum Among<'a> {
    All,
    Id(ChangeId),
    Kind(Kind),
    Session(&'a SessionId),
    Since(Timestamp),
    PageBefore(ChangeId),
}

/// A change that is about to be made. It is committed first, so that a crash leaves something to go by.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Intent {
    kind: Kind,
    session: Option<SessionId>,
    subject: String,
    at: Timestamp,
    head: String,
    reverses: Vec<ChangeId>,
    moves: Vec<Move>,
    /// For a restore: the change that lists what is to be written.
    journal: Option<ChangeId>,
}

/// The right to change the workspace. It ends when this is dropped, or when the process dies.
pub struct Turn(#[expect(dead_code, reason = "closing it is what unlocks it")] File);

/// A step whose "before" is safe.
pub struct OpenStep {
    intent: Intent,
    /// For `edit` and `write`, the file.
    target: Option<Name>,
    began: Instant,
    _turn: Turn,
}

/// What is known of who else may have written while a step ran.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Authorship {
    /// Only its target can be the step's.
    Exact,
    Alone,
    BesideOthers,
}

pub struct Checkpoints {
    picture: Picture,
    quota: u64,
    /// Whether the watcher has covered the workspace ever since a whole look at it.
    is_watching: bool,
    /// More may be left out than the person has been told.
    has_new_gaps: bool,
    /// The change that will be recorded if files have changed by the next look.
    interlude: Option<Intent>,
}

impl Checkpoints {
    /// Touches nothing yet. Secret folders are never looked into.
    pub fn new(config: &Config, store: Store, workspace: WorkspaceId, places: &Places) -> Self {
        let (paths, home) = (&config.paths, places.home.clone());
        let closed = places.secret.iter().filter(|path| path.starts_with(&paths.workspace)).cloned().collect();
        let walker = Walker { root: paths.workspace.clone(), closed, home, watcher: None };
        let objects = Objects::at(paths.checkpoints().join(workspace.0.to_string()));
        let quota = config.value(Key::CheckpointQuota).unwrap_or(USUAL_QUOTA_MB) << 20;
        Self {
            picture: Picture { store, workspace, walker, objects },
            quota,
            is_watching: false,
            has_new_gaps: true,
            interlude: None,
        }
    }

    /// Those of a worktree.
    pub fn beside(&self, root: PathBuf, workspace: WorkspaceId) -> Self {
        let Picture { store, walker, objects, .. } = &self.picture;
        let walker = Walker { root, closed: Vec::new(), home: walker.home.clone(), watcher: None };
        let objects = Objects::at(objects.folder.with_file_name(workspace.0.to_string()));
        let picture = Picture { store: store.clone(), workspace, walker, objects };
        Self { picture, quota: self.quota, is_watching: false, has_new_gaps: false, interlude: None }
    }

    /// Forgets all of them, for a workspace that is going.
    pub fn discard(&self) -> Result<()> {
        self.picture.store.write(|db| rows::discard(db, self.picture.workspace))?;
        std::fs::remove_dir_all(&self.picture.objects.folder).ok();
        std::fs::remove_file(self.picture.objects.folder.with_extension("lock")).ok();
        Ok(())
    }

    /// For a process that will take many steps.
    pub fn watched(mut self) -> Self {
        self.picture.walker.watcher = Watcher::start(self.root());
        // A look that settled a crash has set no watches.
        self.is_watching = false;
        self
    }

    pub fn root(&self) -> &Path {
        &self.picture.walker.root
    }

    /// `None` while someone else has it. Whatever a crash left half done is settled first.
    pub fn try_turn(&mut self) -> Result<Option<Turn>> {
        let path = self.picture.objects.folder.with_extension("lock");
        let open = || File::options().append(true).create(true).open(&path);
        let file = open().or_else(|_| fs::create_private_dir(path.parent().unwrap_or(&path)).and_then(|()| open()));
        let file = file.with_context(|| format!("cannot create {}", path.display()))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked.with_context(|| format!("cannot lock {}", path.display()))?,
        }
        if !self.picture.objects.exist() {
            // The picture would otherwise go on naming contents that are gone.
            self.picture.store.write(|db| rows::forget_picture(db, self.picture.workspace))?;
            self.picture.objects.create()?;
            self.is_watching = false;
        }
        match self.under_way()? {
            Some(intent @ Intent { journal: Some(id), .. }) => self.resume_restore(id, &intent)?,
            Some(intent) => _ = self.record(&intent, None, Authorship::BesideOthers)?,
            None => {}
        }
        Ok(Some(Turn(file)))
    }

    /// Settles whatever a crash left half done, unless another kitty is at work here and so has done it.
    pub fn recover(&mut self) -> Result<()> {
        if self.under_way()?.is_some() { self.try_turn().map(drop) } else { Ok(()) }
    }

    fn under_way(&self) -> Result<Option<Intent>> {
        self.picture.store.read(|db| rows::under_way(db, self.picture.workspace))
    }

    /// Takes in what the person has changed.
    pub fn catch_up(&mut self, _: &Turn) -> Result<()> {
        if let Some(interlude) = self.interlude.clone() {
            return self.record(&interlude, None, Authorship::BesideOthers).map(drop);
        }
        let mut updates = self.look(&[])?;
        self.save(&mut updates, |_| Ok(()))
    }

    /// Until the next step, changes may be the work of something that this session has left running.
    pub fn expect_company(&mut self, session: SessionId) {
        self.interlude = Some(self.intent(Kind::Unattributed, Some(session), "you, or a program left running".into()));
    }

    pub fn expects_company(&self) -> bool {
        self.interlude.is_some()
    }

    pub fn begin(
        &mut self,
        turn: Turn,
        session: &SessionId,
        subject: String,
        target: Option<&Path>,
    ) -> Result<OpenStep> {
        if self.expects_company() {
            self.catch_up(&turn)?;
            self.interlude = None;
        }
        let target = target.map(|path| name_of(path.strip_prefix(self.root()).unwrap_or(path)));
        let mut updates = self.look(target.as_slice())?;
        // An ignored file that is captured for the first time was there before, for all that anyone knows.
        let is_first_sight = |update: &&mut picture::Update| {
            Some(&update.change.name) == target.as_ref() && update.change.before == State::Absent
        };
        if let Some(update) = updates.paths.iter_mut().find(is_first_sight) {
            update.is_news_only_to_us |= self.is_in_gap(&update.change.name)?;
        }
        let (intent, workspace) = (self.intent(Kind::Step, Some(session.clone()), subject), self.picture.workspace);
        self.save(&mut updates, |db| rows::set_under_way(db, workspace, Some(&intent)))?;
        Ok(OpenStep { intent, target, began: Instant::now(), _turn: turn })
    }

    /// Returns the step's change, if it made one.
    pub fn finish(&mut self, step: OpenStep, mut authorship: Authorship) -> Result<Option<ChangeId>> {
        if authorship == Authorship::Alone && step.began.elapsed() > CERTAIN_FOR {
            authorship = Authorship::BesideOthers;
        }
        self.record(&step.intent, step.target, authorship)
    }

    /// Newest first, named checkpoints among them.
    pub fn changes(&self, among: Among) -> Result<Vec<Change>> {
        self.picture.store.read(|db| rows::changes(db, self.picture.workspace, among))
    }

    pub fn change(&self, id: ChangeId) -> Result<Option<Change>> {
        Ok(self.changes(Among::Id(id))?.pop())
    }

    pub fn newest(&self, is_wanted: impl Fn(&Change) -> bool) -> Result<Option<Change>> {
        let mut before = ChangeId(i64::MAX);
        loop {
            let page = self.changes(Among::PageBefore(before))?;
            let Some(oldest) = page.last() else { return Ok(None) };
            before = oldest.id;
            if let Some(found) = page.into_iter().find(&is_wanted) {
                return Ok(Some(found));
            }
        }
    }

    /// Those that have not been undone, newest first.
    pub fn steps_after(&self, session: &SessionId, after: ChangeId) -> Result<Vec<ChangeId>> {
        self.picture.store.read(|db| rows::steps_after(db, self.picture.workspace, session, after))
    }

    pub fn files(&self, id: ChangeId) -> Result<Vec<FileChange>> {
        self.picture.store.read(|db| rows::files(db, id))
    }

    /// Without those that have been taken back on their own.
    pub fn files_left(&self, id: ChangeId) -> Result<Vec<FileChange>> {
        let (mut files, taken_back) = (self.files(id)?, self.picture.store.read(|db| rows::taken_back(db, id))?);
        files.retain(|file| !taken_back.contains(&file.name));
        Ok(files)
    }

    /// Names the workspace as it is now.
    pub fn name_checkpoint(&mut self, turn: &Turn, name: String) -> Result<ChangeId> {
        self.catch_up(turn)?;
        let intent = self.intent(Kind::Checkpoint, None, name);
        self.picture.store.write(|db| rows::add_change(db, self.picture.workspace, &intent, false))
    }

    pub fn forget(&self, _: &Turn, id: ChangeId) -> Result<()> {
        self.picture.store.write(|db| rows::remove_change(db, id))
    }

    /// What HEAD is, in a form fit only for comparing.
    pub fn head(&self) -> String {
        Layout::of(self.root()).map(|layout| layout.head()).unwrap_or_default()
    }

    fn intent(&self, kind: Kind, session: Option<SessionId>, subject: String) -> Intent {
        Intent {
            kind,
            session,
            subject,
            at: Timestamp::now(),
            head: self.head(),
            reverses: Vec::new(),
            moves: Vec::new(),
            journal: None,
        }
    }

    fn record(&mut self, intent: &Intent, target: Option<Name>, authorship: Authorship) -> Result<Option<ChangeId>> {
        let (mut updates, workspace) = (self.look(target.as_slice())?, self.picture.workspace);
        let written = updates.paths.iter().find(|update| Some(&update.change.name) == target.as_ref());
        // A write reaches every hard link of its file.
        let is_linked = |update: &picture::Update| {
            written.is_some_and(|written| (written.inode, written.change.after) == (update.inode, update.change.after))
        };
        let is_own = |update: &picture::Update| match &target {
            Some(target) if authorship == Authorship::Exact => {
                path_of(target).starts_with(path_of(&update.change.name)) || is_linked(update)
            }
            _ => true,
        };
        let files: Vec<_> = updates
            .paths
            .iter()
            .filter(|update| update.is_change() && is_own(update))
            .map(|update| update.change_since(intent.at))
            .collect();
        let moves = if authorship == Authorship::Exact { Vec::new() } else { Move::among(&updates.paths, intent.at) };
        let intent = &Intent { moves, ..intent.clone() };
        self.save(&mut updates, |db| {
            rows::set_under_way(db, workspace, None)?;
            // Something that was left out has only come or grown. That is nothing to undo.
            if files.iter().all(|file| file.before == State::Absent && file.after == State::Skipped) {
                return Ok(None);
            }
            let id = rows::add_change(db, workspace, intent, authorship == Authorship::BesideOthers)?;
            rows::add_files(db, id, &files).map(|()| Some(id))
        })
    }

    fn look(&mut self, pinned: &[Name]) -> Result<Updates> {
        let reported = self.picture.walker.watcher.as_ref().and_then(Watcher::drain);
        // If this look fails, what the watcher reported is gone, and the next must not rely on it.
        let suspects = match (reported, std::mem::take(&mut self.is_watching)) {
            (Some(suspects), true) => suspects.with_all_under_new_rules(),
            (reported, _) => Suspects {
                paths: reported.map(|suspects| suspects.paths).unwrap_or_default(),
                ..Suspects::everything()
            },
        };
        self.picture.compare(suspects, pinned)
    }

    /// Commits the updates and `also` together.
    fn save<T>(&mut self, updates: &mut Updates, also: impl FnOnce(&rusqlite::Connection) -> Result<T>) -> Result<T> {
        let (size, value) = self.picture.store.write(|db| {
            let size =
                if updates.paths.is_empty() { 0 } else { rows::update_picture(db, self.picture.workspace, updates)? };
            Ok((size, also(db)?))
        })?;
        self.is_watching = true;
        self.has_new_gaps |= updates.paths.iter().any(|update| update.change.after == State::Skipped);
        if size > self.quota {
            self.sweep()?;
        }
        Ok(value)
    }
}
