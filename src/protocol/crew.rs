//! A session's child agents and background jobs, as front ends see and direct them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{JobNumber, SessionId, TaskId, Usage};

/// Each list is oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Roster {
    pub agents: Vec<AgentLine>,
    pub jobs: Vec<JobLine>,
    /// The dispatcher is working through a plan.
    pub is_dispatching: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentLine {
    pub id: SessionId,
    pub parent: SessionId,
    pub name: String,
    pub role: String,
    pub is_teammate: bool,
    pub state: Standing,
    /// Its latest call, or how it ended.
    pub doing: String,
    pub task: Option<TaskId>,
    pub worktree: Option<String>,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
    pub usage: Usage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobLine {
    pub id: JobNumber,
    /// The agent that started it.
    pub owner: SessionId,
    pub command: String,
    pub state: Standing,
    pub takes_input: bool,
    /// Such as `exit status 1`.
    pub ending: Option<String>,
    /// For each port that it listens on.
    pub links: Vec<String>,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    /// As many agents are live as may be.
    Queued,
    #[default]
    Running,
    /// For the person's answer.
    Waiting,
    Paused,
    /// A teammate with nothing to do.
    Idle,
    Done,
    Failed,
    Stopped,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Agent(String),
    Job(JobNumber),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    /// For a job, a line of input.
    Message(String),
    Pause,
    Resume,
    Stop,
}

impl Standing {
    pub fn is_live(self) -> bool {
        matches!(self, Self::Queued | Self::Running | Self::Waiting | Self::Paused)
    }

    pub fn name(self) -> &'static str {
        ["queued", "running", "waiting", "paused", "idle", "done", "failed", "stopped"][self as usize]
    }
}

impl Roster {
    pub fn live_agents(&self) -> usize {
        self.agents.iter().filter(|agent| agent.state.is_live()).count()
    }

    pub fn live_jobs(&self) -> usize {
        self.jobs.iter().filter(|job| job.state.is_live()).count()
    }

    /// Jobs apart.
    pub fn is_at_work(&self) -> bool {
        self.is_dispatching || self.live_agents() > 0
    }
}
