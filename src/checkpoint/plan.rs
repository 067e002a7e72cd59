//! Working out what an undo would write, without writing any of it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result, bail, ensure};
use git2::Oid;

use super::moves::Move;
use super::reversal::Reversal;
use super::state::{FileChange, Name, State, folders_above, is_chosen, name_of, path_of};
use super::watch::Suspects;
use super::{Change, Checkpoints, Kind, Turn, merge, rows};
use crate::git::Repo;
use crate::protocol::{ChangeId, SessionId};

/// How much of some changes to reverse.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    /// These paths and whatever is under them. If there are none, every path.
    pub only: Vec<Name>,
    pub hunk: Option<usize>,
    /// Overwrite what conflicts.
    pub force: bool,
}

#[derive(Debug, Default)]
pub struct Plan {
    /// From what is there now to what will be, sorted by name.
    pub writes: Vec<FileChange>,
    pub conflicts: BTreeSet<Name>,
    /// Left as they are, since kitty has no copy of one side.
    pub uncovered: BTreeSet<Name>,
    /// Whose step it is, if it is one.
    pub(super) session: Option<SessionId>,
    /// The changes that this reverses whole.
    pub reverses: Vec<ChangeId>,
    /// Both ends of each are among the writes too.
    pub(super) moves: Vec<Move>,
    /// The paths that it reverses of the others.
    pub reverses_in_part: Vec<(ChangeId, Name)>,
}

impl Plan {
    pub fn by(session: Option<SessionId>, plan: Self) -> Self {
        Self { session, ..plan }
    }
}

impl Checkpoints {
    /// Reverses `changes`, which are newest first, onto the files as they are now.
    pub fn plan(&mut self, _: &Turn, changes: &[Change], choice: &Choice) -> Result<Plan> {
        let (mut plan, mut steps) = (Plan::default(), Vec::new());
        for change in changes {
            let all = self.files_left(change.id)?;

            let mut files: Vec<_> =
                all.iter().filter(|file| is_chosen(path_of(&file.name), &choice.only)).cloned().collect();
            let is_file = |file: &&FileChange| !file.before.is_folder() && !file.after.is_folder();
            if let Some(number) = choice.hunk {
                files = vec![self.one_hunk(files.iter().filter(is_file).collect(), number)?];
            } else if files.iter().filter(is_file).count() == all.iter().filter(is_file).count() {
                files = all;
                plan.reverses.extend((change.kind != Kind::Checkpoint).then_some(change.id));
            } else if change.kind != Kind::Checkpoint {
                plan.reverses_in_part.extend(files.iter().map(|file| (change.id, file.name.clone())));
            }
            steps.extend(files.into_iter().map(|file| (file, change)));
        }
        ensure!(
            !steps.is_empty() || choice.only.is_empty(),
            "that changed no such file, or it is undone already; `kitty changes` lists the paths"
        );

        for (change, rename) in
            changes.iter().flat_map(|change| change.moves.iter().map(move |rename| (change, rename)))
        {
            let involved: Vec<_> = steps.iter().filter(|(file, _)| rename.involves(file)).collect();
            let is_only_moved = involved.iter().all(|(file, of)| of.id == change.id && file.before.object().is_none());
            if !involved.is_empty() && is_only_moved && self.can_make(&rename.reversed()) {
                steps.retain(|(file, _)| !rename.involves(file));
                plan.moves.push(rename.reversed());
            }
        }

        self.reverse_all(plan, steps.into_iter().map(|(file, change)| (file, change.kind)).collect(), choice.force)
    }

    /// Fills in the plan's writes. Each file comes with the kind of change that it is from, newest first.
    pub(super) fn reverse_all(
        &mut self,
        mut plan: Plan,
        mut steps: Vec<(FileChange, Kind)>,
        force: bool,
    ) -> Result<Plan> {
        let ends = plan.moves.iter().flat_map(|rename| [&rename.from, &rename.to]);
        let names =
            steps.iter().map(|(file, _)| &file.name[..]).chain(ends.filter_map(|end| folders_above(end).next()));
        let mut present = self.observe(names)?;
        let mut wanted: BTreeMap<Name, State> = BTreeMap::new();
        for Move { from, to } in plan.moves.clone() {
            present.insert(from.clone(), State::Skipped);
            wanted.extend([(from, State::Absent), (to, State::Skipped)]);
        }
        let now = |name: &[u8]| present.get(name).copied().unwrap_or(State::Absent);
        steps.sort_by(|(a, _), (b, _)| a.name.cmp(&b.name));
        for steps in steps.chunk_by(|(a, _), (b, _)| a.name == b.name) {
            let (name, mut reversal) = (&steps[0].0.name, Reversal::new(self));
            for (file, kind) in steps {
                let current = wanted.get(name).copied().unwrap_or(now(name));
                let after =
                    if *kind == Kind::Checkpoint || file.after == State::Skipped { current } else { file.after };
                let next = match (file.before, file.after, current) {
                    (State::Folder { .. }, _, State::Skipped) if self.root().join(path_of(name)).is_dir() => continue,
                    // Not even by force: there may be no other copy of what is there now.
                    (State::Skipped, ..) | (State::Absent, State::Skipped, _) | (.., State::Skipped) => {
                        plan.uncovered.insert(name.clone());
                        continue;
                    }
                    _ => reversal.reverse(&FileChange { after, ..file.clone() }, current)?,
                };
                match next.or(force.then_some(file.before)) {
                    Some(next) => _ = wanted.insert(name.clone(), next),
                    None => _ = plan.conflicts.insert(name.clone()),
                }
            }
            reversal.finish(wanted.get(name).copied())?;
        }
        self.fit_folders(&mut wanted, &now, &mut plan.conflicts);
        wanted.retain(|name, after| now(name) != *after);
        // A read-only folder joins the writes unchanged, so that it is opened for them and closed again.
        let is_closed = |folder: &&[u8]| matches!(now(folder), State::Folder { mode } if mode & 0o200 == 0);
        let parents = wanted.keys().filter_map(|name| folders_above(name).next());
        for folder in parents.filter(is_closed).map(Name::from).collect::<Vec<_>>() {
            wanted.entry(folder).or_insert_with_key(|folder| now(folder));
        }
        for (name, after) in wanted {
            // What is there now is needed too, to roll back or to redo.
            let is_safe = |state: State| state.object().is_none_or(|id| self.saved(&name, id).is_ok());
            ensure!(is_safe(after) && is_safe(now(&name)), self.missing(&name));
            plan.writes.push(FileChange { before: now(&name), name, after });
        }
        Ok(plan)
    }

    /// What these paths and their folders are now, with their contents safely stored.
    fn observe<'a>(&mut self, names: impl Iterator<Item = &'a [u8]>) -> Result<HashMap<Name, State>> {
        let with_folders = names.flat_map(|name| folders_above(name).filter(|_| !name.starts_with(b"/")).chain([name]));
        let names: Vec<Name> = with_folders.collect::<BTreeSet<_>>().into_iter().map(Name::from).collect();
        self.refresh(&names)?;
        let mut known = HashMap::new();
        self.picture.store.read(|db| {
            names.iter().try_for_each(|name| rows::known_at(db, self.picture.workspace, name, &mut known))
        })?;
        Ok(known.into_iter().map(|(name, row)| (name, row.state)).collect())
    }

    /// Brings the picture up to date for these paths alone, which must be sorted.
    pub(super) fn refresh(&mut self, names: &[Name]) -> Result<()> {
        let mut updates = self.picture.compare(Suspects::default(), names)?;
        self.picture.store.write(|db| rows::update_picture(db, self.picture.workspace, &mut updates).map(drop))
    }

    fn one_hunk(&self, files: Vec<&FileChange>, number: usize) -> Result<FileChange> {
        let [file] = files[..] else { bail!("a hunk belongs to one file; name it with --file") };
        let (State::File { contents: old, .. }, State::File { mode, contents: new }) = (file.before, file.after) else {
            ensure!(number == 1, "that file was made or deleted whole, so it has only hunk 1");
            return Ok(file.clone());
        };
        let get = |id| self.saved(&file.name, id);
        let without = merge::without_hunk(&get(old)?, &get(new)?, number)?;
        let without =
            without.with_context(|| format!("there is no hunk {number}; `kitty diff --change ID` numbers them"))?;
        Ok(FileChange { before: State::File { mode, contents: self.picture.objects.put(&without)? }, ..file.clone() })
    }

    /// Every path that stays needs real folders above it, and a folder can go only if nothing stays in it.
    fn fit_folders(
        &self,
        wanted: &mut BTreeMap<Name, State>,
        now: &impl Fn(&[u8]) -> State,
        conflicts: &mut BTreeSet<Name>,
    ) {
        let going: Vec<_> = wanted
            .iter()
            .rev()
            .filter(|(name, state)| now(name).is_folder() && !state.is_folder())
            .map(|(name, _)| name.clone())
            .collect();
        for folder in going {
            let mut entries = self.root().join(path_of(&folder)).read_dir().into_iter().flatten().flatten();
            if entries
                .any(|entry| wanted.get(&name_of(&path_of(&folder).join(entry.file_name()))) != Some(&State::Absent))
                && wanted.remove(&folder) != Some(State::Absent)
            {
                conflicts.insert(folder);
            }
        }
        let staying: Vec<_> = wanted
            .iter()
            .filter(|(name, state)| **state != State::Absent && !name.starts_with(b"/"))
            .map(|(name, _)| name.clone())
            .collect();
        for name in staying {
            for folder in folders_above(&name) {
                match (wanted.get(folder).copied().unwrap_or(now(folder)), now(folder)) {
                    (State::Folder { .. }, _) => {}
                    (State::Absent, State::Folder { .. }) => _ = wanted.remove(folder),
                    (State::Absent, _) => _ = wanted.insert(folder.into(), State::Folder { mode: 0o755 }),
                    (State::Skipped, _) if self.root().join(path_of(folder)).is_dir() => {}
                    _ => _ = conflicts.insert(folder.into()),
                }
            }
        }
    }

    /// If kitty's copy is lost, the person's repository may have one.
    pub(super) fn saved(&self, name: &[u8], id: Oid) -> Result<Vec<u8>> {
        let committed = |error| Repo::open(self.root()).and_then(|repo| repo.blob(id)).ok_or(error);
        self.picture.objects.get(id).or_else(committed).with_context(|| self.missing(name))
    }

    fn missing(&self, name: &[u8]) -> String {
        let (name, store) = (path_of(name).display(), self.picture.objects.folder.display());
        format!(
            "the saved copy of {name} is missing or damaged in {store}, so nothing was changed; --file can undo the other \
             paths, and `kitty gc` saves the present files afresh"
        )
    }
}
