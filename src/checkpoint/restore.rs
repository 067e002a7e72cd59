//! Carrying out a plan. It is journalled first, so a crash in the middle is finished, or else rolled back.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use anyhow::{Context, Result};
use git2::Oid;

use super::moves::Move;
use super::objects::{id_of, id_of_file};
use super::state::{FileChange, Name, State, name_of, path_of};
use super::{Checkpoints, Intent, Kind, Plan, Turn, rows};
use crate::protocol::ChangeId;
use crate::util;

impl Checkpoints {
    /// Returns the change that this itself is, unless there was nothing to write.
    pub fn carry_out(&mut self, _: &Turn, plan: &Plan, kind: Kind, subject: String) -> Result<Option<ChangeId>> {
        let (store, workspace) = (self.picture.store.clone(), self.picture.workspace);
        if plan.writes.is_empty() {
            return store.write(|db| rows::mark_undone(db, &plan.reverses)).map(|()| None);
        }
        let intent = Intent {
            reverses: plan.reverses.clone(),
            moves: plan.moves.clone(),
            ..self.intent(kind, plan.session.clone(), subject)
        };
        let id = store.write(|db| {
            let id = rows::add_change(db, workspace, &intent, false)?;
            rows::add_files(db, id, &plan.writes)?;
            rows::mark_taken_back(db, &plan.reverses_in_part, id)?;
            rows::set_under_way(db, workspace, Some(&Intent { journal: Some(id), ..intent.clone() })).map(|()| id)
        })?;
        self.settle(id, &plan.writes, &intent)?.map(|()| Some(id))
    }

    pub(super) fn resume_restore(&mut self, id: ChangeId, intent: &Intent) -> Result<()> {
        let mut writes = self.files(id)?;
        let mut folders: Vec<_> = writes
            .iter()
            .filter_map(|write| self.root().join(path_of(&write.name)).parent().map(Path::to_owned))
            .collect();
        folders.dedup();
        folders.iter().for_each(|folder| util::fs::remove_drafts(folder));
        // What is in neither state now has been changed by the person since the crash.
        writes.retain(|write| {
            self.object_at(&write.name)
                .is_none_or(|found| [write.before.object(), write.after.object()].contains(&Some(found)))
        });
        self.settle(id, &writes, intent).map(drop)
    }

    /// The inner error is why it was rolled back.
    fn settle(
        &mut self,
        id: ChangeId,
        writes: &[FileChange],
        Intent { moves, reverses, .. }: &Intent,
    ) -> Result<Result<()>> {
        let outcome = self.write_all(moves, writes).map_err(|error| {
            let moves: Vec<_> = moves.iter().map(Move::reversed).collect();
            match self.write_all(&moves, &writes.iter().map(FileChange::reversed).collect::<Vec<_>>()) {
                Ok(()) => (error.context("nothing was changed"), true),
                Err(_) => (
                    error.context(format!(
                        "it stopped partway; once that is mended, `kitty undo {id}` takes back what it did"
                    )),
                    false,
                ),
            }
        });
        let written = writes.iter().filter(|write| !moves.iter().any(|rename| rename.involves(write)));
        self.refresh(&written.map(|write| write.name.clone()).collect::<Vec<_>>())?;
        self.picture.store.write(|db| {
            rows::set_under_way(db, self.picture.workspace, None)?;
            match outcome {
                Err((_, true)) => rows::remove_change(db, id),
                _ => rows::mark_undone(db, reverses),
            }
        })?;
        Ok(outcome.map_err(|(error, _)| error))
    }

    /// Can be repeated: a path that is already as it should be is passed over.
    fn write_all(&self, moves: &[Move], writes: &[FileChange]) -> Result<()> {
        moves.iter().try_for_each(|rename| self.make(rename))?;
        let each = |writes: &mut dyn Iterator<Item = &FileChange>, act: &dyn Fn(&Path, &FileChange) -> Result<()>| {
            for write in writes {
                let path = self.root().join(path_of(&write.name));
                act(&path, write).with_context(|| format!("cannot restore {}", path_of(&write.name).display()))?;
            }
            anyhow::Ok(())
        };
        // A folder that is not writable has to be, until what is in it is done.
        each(&mut writes.iter().filter(|write| write.before.is_folder()), &|path, _| {
            if is_folder(path) { Ok(set_mode(path, 0o700)?) } else { Ok(()) }
        })?;
        each(&mut writes.iter().rev(), &|path, write| self.clear(path, write))?;
        let entangled = self.entangled(writes);
        each(&mut writes.iter(), &|path, write| self.create(path, write, entangled.contains(&write.name)))?;
        each(&mut writes.iter().rev(), &|path, write| match write.after {
            State::Folder { mode } | State::File { mode, .. } => Ok(set_mode(path, mode)?),
            _ => Ok(()),
        })
    }

    /// The hard links that cannot be written through, since that would change a name that is to be otherwise.
    fn entangled<'a>(&self, writes: &'a [FileChange]) -> HashSet<&'a Name> {
        let mut files = HashMap::<_, Vec<_>>::new();
        for write in writes.iter().filter(|write| matches!(write.after, State::File { .. })) {
            let found = self.root().join(path_of(&write.name)).symlink_metadata().ok();
            if let Some(found) = found.filter(|found| found.is_file() && found.nlink() > 1) {
                files.entry((found.dev(), found.ino(), found.nlink())).or_default().push(write);
            }
        }
        files.retain(|(.., links), names| {
            (names.len() as u64) < *links || names.iter().any(|name| name.after != names[0].after)
        });
        files.into_values().flatten().map(|write| &write.name).collect()
    }

    /// Removes what is of another kind than it should be.
    fn clear(&self, path: &Path, write: &FileChange) -> Result<()> {
        let Some(found) = self.picture.walker.stat(&write.name).and_then(|_| path.symlink_metadata().ok()) else {
            return Ok(());
        };
        let stays = match write.after {
            State::Folder { .. } => found.is_dir(),
            State::File { .. } => found.is_file(),
            State::Link { target } => found.is_symlink() && self.object_at(&write.name) == Some(target),
            // It was to be moved, and could not be.
            State::Absent => write.before == State::Skipped,
            State::Skipped => true,
        };
        if stays {
            return Ok(());
        }
        let removed = if found.is_dir() { fs::remove_dir(path) } else { fs::remove_file(path) };
        match (removed, write.before, write.after) {
            // Someone has just put something there, which must stay.
            (Err(error), State::Folder { mode }, State::Absent) if error.kind() == ErrorKind::DirectoryNotEmpty => {
                Ok(set_mode(path, mode)?)
            }
            (removed, ..) => Ok(removed?),
        }
    }

    fn create(&self, path: &Path, write: &FileChange, is_entangled: bool) -> Result<()> {
        let get = |id| self.saved(&write.name, id);
        let holds = |contents| self.object_at(&write.name) == Some(contents);
        match write.after {
            State::Folder { .. } if !is_folder(path) => fs::create_dir(path)?,
            State::Link { target } if !path.is_symlink() => symlink(OsStr::from_bytes(&get(target)?), path)?,
            State::File { mode, contents } if is_entangled && !(has_mode(path, mode) && holds(contents)) => {
                util::fs::replace_apart(path, &get(contents)?)?;
            }
            State::File { contents, .. } if !holds(contents) => {
                if path.metadata().is_ok_and(|found| found.permissions().readonly()) {
                    set_mode(path, 0o600)?;
                }
                util::fs::replace_exactly(path, &get(contents)?, util::fs::PRIVATE)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// The id that the file or link here would have.
    fn object_at(&self, name: &[u8]) -> Option<Oid> {
        let path = self.root().join(path_of(name));
        match path.read_link() {
            Ok(target) => Some(id_of(&name_of(&target))),
            Err(_) => path.is_file().then(|| id_of_file(&path).ok())?,
        }
    }
}

fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
}

fn has_mode(path: &Path, mode: u16) -> bool {
    path.metadata().is_ok_and(|found| found.permissions().mode() & 0o7777 == u32::from(mode))
}

fn set_mode(path: &Path, mode: u16) -> std::io::Result<()> {
    if has_mode(path, mode) { Ok(()) } else { fs::set_permissions(path, Permissions::from_mode(mode.into())) }
}
