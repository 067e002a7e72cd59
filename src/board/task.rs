//! What is stored of a task, and how its status follows from that.

use std::fmt;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Act, Code, Step};
use crate::protocol::{SessionId, TaskId, any_path};

/// This is the stored format, so a change here must still read old rows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Task {
    pub id: TaskId,
    /// Its maker's own name for it, which can stand for the id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    pub subject: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub description: String,
    /// Higher comes first.
    pub priority: i32,
    /// Of the agent that the dispatcher gives it to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
    /// Its prerequisites.
    pub after: Vec<TaskId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<Check>,
    /// Patterns for the files that it vouches for, from the workspace's root. With none, it vouches for all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<String>,
    pub revision: u32,
    pub stage: Stage,
    /// A finished task keeps it, as the record of who did the work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim: Option<Claim>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_failed: bool,
    pub author: Author,
    /// A person wrote it, and an agent has changed their words.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_reworded: bool,
    /// The check as it was when it failed or passed, if an agent has changed it since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub former_check: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<Box<Step>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    pub command: String,
    /// Where it runs, from the workspace's root.
    #[serde(with = "any_path")]
    pub folder: PathBuf,
    pub author: Author,
    #[serde(default, skip_serializing_if = "Judge::is_shell")]
    pub judge: Judge,
}

/// Who says whether a check passes. For all but the shell, its command is only the name of its kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Judge {
    #[default]
    Shell,
    Person,
    Reviewer,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Author {
    #[default]
    Person,
    Agent,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    #[default]
    Open,
    /// Open, after a completion that its check failed.
    Failed,
    Finished {
        at: Timestamp,
        flag: Option<Flag>,
    },
}

/// Why a finished task no longer counts, until someone revalidates it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flag {
    /// This task, or a prerequisite at any distance.
    pub task: TaskId,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Reopened,
    Reworded,
    Relinked,
    /// It came from a file that had it in doubt.
    Imported,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub owner: String,
    /// The claim holds only while a process has this session open.
    pub lease: Option<SessionId>,
    pub since: Timestamp,
    /// It was made only to complete the task, so the work came before it.
    pub is_late: bool,
}

/// Whoever is changing the board.
#[derive(Clone, Debug)]
pub struct Actor {
    pub name: String,
    pub kind: Author,
    /// What its claims are leased to.
    pub lease: Option<SessionId>,
    /// A person at a session's screen can do what they like with its agent's claims.
    pub directs: Option<SessionId>,
    /// It may override other people's claims.
    pub is_forcing: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Blocked,
    Ready,
    Running,
    Failed,
    Done,
    Verified,
    NeedsRecheck,
}

/// What a status depends on besides the task itself.
#[derive(Clone, Copy, Default)]
pub struct Circumstances {
    pub is_blocked: bool,
    pub is_held: bool,
    /// What its check last said of the files as they are now, if it has seen them so.
    pub passed: Option<bool>,
}

impl Check {
    pub fn by(judge: Judge) -> Self {
        let command = if judge == Judge::Person { "approval" } else { "review" };
        Self { command: command.into(), folder: PathBuf::new(), author: Author::Person, judge }
    }
}

impl Judge {
    fn is_shell(&self) -> bool {
        *self == Self::Shell
    }
}

impl Task {
    pub fn judge(&self) -> Judge {
        self.check.as_ref().map(|check| check.judge).unwrap_or_default()
    }

    pub fn act(&self) -> &Act {
        self.step.as_ref().map_or(&Act::Work, |step| &step.act)
    }

    /// The denial for anyone who would finish an approval or a review some other way.
    pub fn wants_verdict(&self) -> anyhow::Error {
        let id = self.id;
        match self.judge() {
            Judge::Person => {
                Code::NeedsApproval.deny(id, format!("only the user can approve {id}, with `kitty lkb approve {id}`"))
            }
            _ => Code::NeedsReview.deny(id, format!("only a reviewer can pass {id}; `kitty lkb run` asks one")),
        }
    }

    pub fn is_finished(&self) -> bool {
        self.finished_at().is_some()
    }

    pub fn finished_at(&self) -> Option<Timestamp> {
        match self.stage {
            Stage::Finished { at, .. } => Some(at),
            _ => None,
        }
    }

    /// Whether its dependents may go ahead. Files have no say in this.
    pub fn is_settled(&self) -> bool {
        matches!(self.stage, Stage::Finished { flag: None, .. })
    }

    pub fn flag(&self) -> Option<Flag> {
        match self.stage {
            Stage::Finished { flag, .. } => flag,
            _ => None,
        }
    }

    /// Whether files can change its status.
    pub fn rests_on_evidence(&self) -> bool {
        self.is_finished() && self.check.is_some()
    }

    pub fn status(&self, Circumstances { is_blocked, is_held, passed }: Circumstances) -> Status {
        match self.stage {
            Stage::Finished { flag: Some(_), .. } => Status::NeedsRecheck,
            Stage::Finished { .. } if self.check.is_none() => Status::Done,
            Stage::Finished { .. } => match passed {
                Some(true) => Status::Verified,
                Some(false) => Status::Failed,
                None => Status::NeedsRecheck,
            },
            _ if is_blocked => Status::Blocked,
            Stage::Failed => Status::Failed,
            Stage::Open if is_held => Status::Running,
            Stage::Open => Status::Ready,
        }
    }

    pub fn command(&self) -> Option<&str> {
        self.check.as_ref().map(|check| check.command.as_str())
    }

    /// The claim on it, unless it is finished or the lease has run out.
    pub(super) fn holder(&self, is_live: impl Fn(&SessionId) -> bool) -> Option<&Claim> {
        self.claim.as_ref().filter(|claim| !self.is_finished() && claim.lease.as_ref().is_none_or(&is_live))
    }
}

impl Actor {
    pub fn agent(session: &SessionId) -> Self {
        let name = format!("agent-{:.4}", session.0);
        Self { name, kind: Author::Agent, lease: Some(session.clone()), directs: None, is_forcing: false }
    }

    /// The person who is logged in.
    pub fn user() -> Self {
        let name = std::env::var("USER").ok().filter(|name| !name.is_empty()).unwrap_or("user".into());
        Self { name, kind: Author::Person, lease: None, directs: None, is_forcing: false }
    }

    pub fn user_of(session: &SessionId) -> Self {
        Self { directs: Some(session.clone()), ..Self::user() }
    }

    pub fn holds(&self, claim: &Claim) -> bool {
        let is_own = claim.owner == self.name && (claim.lease.is_none() || claim.lease == self.lease);
        is_own || claim.lease.is_some() && claim.lease == self.directs
    }
}

impl Status {
    pub const ALL: [Self; 7] =
        [Self::Blocked, Self::Ready, Self::Running, Self::Failed, Self::Done, Self::Verified, Self::NeedsRecheck];

    /// Nothing is left to do or to doubt.
    pub fn is_good(self) -> bool {
        matches!(self, Self::Verified | Self::Done)
    }

    pub fn name(self) -> &'static str {
        ["blocked", "ready", "running", "failed", "done", "verified", "needs_recheck"][self as usize]
    }

    pub fn mark(self) -> &'static str {
        ["◌", "○", "●", "✗", "•", "✓", "~"][self as usize]
    }
}

impl fmt::Display for Flag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.cause {
            Cause::Reopened => write!(f, "{} was reopened", self.task),
            Cause::Reworded => write!(f, "{} was reworded", self.task),
            Cause::Relinked => write!(f, "the dependencies of {} changed", self.task),
            Cause::Imported => write!(f, "it was imported as needing a recheck"),
        }
    }
}
