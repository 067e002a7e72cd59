//! Taking back the changes to one path, one after another.

use std::borrow::Cow;

use anyhow::Result;
use git2::Oid;

use super::objects::id_of;
use super::state::{FileChange, State};
use super::{Checkpoints, merge};

/// What is merged on the way stays in memory, since storing it would cost more than all the merges.
pub struct Reversal<'a> {
    checkpoints: &'a Checkpoints,
    merged: Option<(Oid, Vec<u8>)>,
    /// What one step began with is usually what the step before it left.
    last_read: Option<(Oid, Vec<u8>)>,
}

impl<'a> Reversal<'a> {
    pub fn new(checkpoints: &'a Checkpoints) -> Self {
        Self { checkpoints, merged: None, last_read: None }
    }

    /// `None` if what has happened to the path since is in the way.
    pub fn reverse(&mut self, file: &FileChange, current: State) -> Result<Option<State>> {
        let pick = |was: u16, became: u16, is: u16| if is == became { was } else { is };
        Ok(match (file.before, file.after, current) {
            (before, after, _) if current == after || current == before => Some(before),
            (State::Absent, State::Folder { .. }, State::Folder { .. }) => Some(State::Absent),
            (State::Folder { .. }, _, State::Folder { .. }) | (State::Folder { .. }, State::Folder { .. }, _) => {
                Some(current)
            }
            (
                State::File { mode: was, contents: old },
                State::File { mode: became, contents: new },
                State::File { mode: is, contents: now },
            ) => {
                let contents = match now {
                    _ if now == new => Some(old),
                    _ if now == old || old == new => Some(now),
                    _ => self.merge(&file.name, [old, new, now])?,
                };
                contents.map(|contents| State::File { mode: pick(was, became, is), contents })
            }
            _ => None,
        })
    }

    /// Stores the contents of the state that the path ends in, if a merge made them.
    pub fn finish(self, last: Option<State>) -> Result<()> {
        let merged = self.merged.filter(|(id, _)| last.and_then(State::object) == Some(*id));
        merged.map_or(Ok(()), |(_, contents)| self.checkpoints.picture.objects.put(&contents).map(drop))
    }

    fn merge(&mut self, name: &[u8], [old, new, now]: [Oid; 3]) -> Result<Option<Oid>> {
        let get = |id| match self.merged.iter().chain(&self.last_read).find(|(known, _)| *known == id) {
            Some((_, contents)) => Ok(Cow::from(contents)),
            None => self.checkpoints.saved(name, id).map(Cow::from),
        };
        let before = get(old)?.into_owned();
        let merged = merge::merge(&get(new)?, &get(now)?, &before)?;
        self.last_read = Some((old, before));
        Ok(merged.map(|contents| self.merged.insert((id_of(&contents), contents)).0))
    }
}
