//! What is stored of a child agent, beside its log.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{EVERYONE, LEAD, Role};
use crate::board::Basis;
use crate::protocol::{ChangeId, SessionId, Standing, TaskRef};
use crate::util::text;

/// This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Member {
    /// Its session.
    pub id: SessionId,
    /// One is made up if this is empty when it is enlisted.
    pub name: String,
    pub parent: SessionId,
    /// The lead's children are at 1.
    pub depth: u8,
    pub role: Role,
    /// Its step's, which outranks its role's.
    pub model: Option<String>,
    /// What it must keep to, in its parent's words.
    pub boundary: Option<String>,
    pub is_teammate: bool,
    /// The call that started it.
    pub call: Option<String>,
    /// The worktree that its parent works in.
    pub home: Option<String>,
    pub place: Place,
    /// For each spell of work.
    pub most_millis: Option<u64>,
    /// For all its life, with whatever it starts.
    pub most_cost: Option<f64>,

    pub state: State,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
    /// The start of its last answer, or why there was none.
    pub last_words: String,
    /// Its parent has asked for something, and is to be woken with the answer.
    pub is_awaited: bool,
    /// It was stopped along with everyone else, so a run that goes on may wake it.
    pub was_interrupted: bool,
    /// The messages that it has had from others since its parent or the person last gave it anything.
    pub chatter: u32,
    pub is_queued: bool,
    pub is_paused: bool,
    /// It waits for the person's answer.
    pub is_parked: bool,

    /// To be completed when its work has been merged.
    pub tasks: Vec<TaskRef>,
    pub is_dispatched: bool,
    /// The step of a flow, or the verdict, that it was made for. It is given that again, and so keeps what it knows.
    pub step: Option<TaskRef>,
    /// It has been given its step's input, or what it is to review.
    pub is_briefed: bool,
    /// What the files were when it was.
    pub basis: Option<Basis>,
    /// How often its work has been sent back in this spell.
    pub rounds: u32,
    /// Its worktree has rested, and is to take in its home's files before it goes on.
    pub is_behind: bool,
    /// Its merges up to this one stand for good.
    pub accepted_through: ChangeId,
    /// A digest of its files when it last began a merge.
    pub merged: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    /// Its parent's files.
    #[default]
    Shared,
    /// A worktree that is made for it, and merged back.
    Own,
    /// A worktree that is there already, where its work stays.
    Lent(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Working,
    /// A teammate that has not been given anything yet.
    #[default]
    New,
    Ended(Ending),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Done,
    Failed,
    Stopped,
}

impl Member {
    pub fn check_name(name: &str) -> Result<()> {
        let is_plain =
            name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c)) && name.starts_with(char::is_alphabetic);
        let is_free = ![LEAD, EVERYONE, "kitty", "user"].contains(&name.to_lowercase().as_str());
        let name = text::headline(name, 40);
        ensure!(
            is_plain && is_free && name.chars().count() <= 32,
            "\"{name}\" cannot be a name; use up to 32 letters, digits and dashes, and not {LEAD} or {EVERYONE}"
        );
        Ok(())
    }

    /// The one that it works in.
    pub fn worktree(&self) -> Option<String> {
        match &self.place {
            Place::Shared => self.home.clone(),
            Place::Own => Some(format!("{}-{:.6}", self.name, self.id.0)),
            Place::Lent(name) => Some(name.clone()),
        }
    }

    /// What the letters with its answers are filed under.
    pub fn topic(&self) -> String {
        format!("agent {}", self.name)
    }

    pub fn standing(&self) -> Standing {
        match self.state {
            State::Working if self.is_parked => Standing::Waiting,
            State::Working if self.is_paused => Standing::Paused,
            State::Working if self.is_queued => Standing::Queued,
            State::Working => Standing::Running,
            State::New | State::Ended(Ending::Done) if self.is_teammate => Standing::Idle,
            State::New | State::Ended(Ending::Done) => Standing::Done,
            State::Ended(Ending::Failed) => Standing::Failed,
            State::Ended(Ending::Stopped) => Standing::Stopped,
        }
    }

    pub fn put_forward(&mut self, task: TaskRef) {
        self.tasks.extend(Some(task).filter(|task| !self.tasks.contains(task)));
    }

    pub(super) fn wake(&mut self, is_awaited: bool) {
        if self.state != State::Working {
            self.is_behind |= self.state == State::Ended(Ending::Done);
            (self.state, self.started, self.ended, self.rounds) = (State::Working, Timestamp::now(), None, 0);
        }
        (self.is_awaited, self.was_interrupted) = (self.is_awaited || is_awaited, false);
    }

    /// One that was stopped keeps its tasks, in case it is woken to go on.
    pub(super) fn settle(&mut self, ending: Ending, words: &str) {
        (self.state, self.ended, self.last_words) =
            (State::Ended(ending), Some(Timestamp::now()), text::headline(words, 200));
        (self.is_awaited, self.is_queued, self.is_paused, self.is_parked) = (false, false, false, false);
        if ending != Ending::Stopped {
            (self.tasks, self.is_dispatched) = (Vec::new(), false);
        }
    }
}
