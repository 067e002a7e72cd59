//! Driving a live session.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Answer, CallId, Direction, Mode, ModelId, PlanId, Protection, Question, QuestionId, QueuedId, Record, Roster, Seq,
    SessionId, Target, TaskRef, Usage,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Command {
    /// Starts a turn. While one is running, the text waits in the queue as `delivery` says.
    Prompt {
        text: String,
        delivery: Delivery,
        /// Files and folders to read for the model, as the `read` tool takes their paths.
        #[serde(default)]
        attachments: Vec<String>,
    },
    /// A prompt for a turn of its own, which goes on until this task is verified.
    Pursue {
        goal: TaskRef,
        text: String,
        #[serde(default)]
        attachments: Vec<String>,
    },
    /// Takes up the messages that another process has put in the session's stored queue.
    Collect,
    /// Hands back one queued message, unless it has been delivered.
    Withdraw {
        id: QueuedId,
    },
    /// Stops the running turn and every child agent, and hands back what is queued.
    Interrupt,
    /// The same, and every background job too.
    StopAll,
    Answer {
        question: QuestionId,
        answer: Answer,
    },
    /// Takes effect at the next request. Without a provider, the present one stays.
    UseModel {
        provider: Option<String>,
        model: Option<String>,
    },
    /// Takes effect at the next request.
    UseEffort {
        level: String,
    },
    /// Whether the agent has the task board. Takes effect at the next request.
    UseBoard {
        is_on: bool,
    },
    /// Whether memory is recalled and captured unasked.
    UseMemory {
        is_on: bool,
    },
    /// Takes effect at the next tool call. It ends any planning.
    UseMode {
        mode: Mode,
    },
    /// From now on the mode is read-only, and each turn ends in a plan.
    Plan,
    /// Ends the planning, and has this text carried out in `auto`.
    AcceptPlan {
        text: String,
    },
    Compact,
    /// Replaces the latest summary, once no turn is running.
    ReviseSummary {
        text: String,
    },
    /// Lets the lead's running command go on as a job.
    Background,
    Direct {
        target: Target,
        direction: Direction,
    },
    /// Has the dispatcher work through a plan, by default the current one.
    RunPlan {
        plan: Option<PlanId>,
        workers: Option<usize>,
    },
    /// Takes the conversation back to before the prompt at `to`, once no turn is running, and hands that prompt back.
    Rewind {
        to: Seq,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Delivery {
    /// Into the running turn, after the current tool results.
    Steer,
    /// As a turn of its own, once the running one is done.
    FollowUp,
    /// To the shell, as the person's own command, once no turn is running. The model is shown the result.
    Shell,
}

/// Only [`Event::Entry`] is stored. A listener that falls behind may miss the others, but never an entry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    Entry(Arc<Record>),
    Status(Arc<Status>),
    Delta(Delta),
    /// The request failed and will be sent again. Its deltas so far are void.
    Retrying {
        reason: String,
        attempt: u32,
        wait_millis: u64,
    },
    /// A call cannot start yet.
    Waiting {
        reason: String,
    },
    /// A task's check is about to run.
    Checking {
        command: String,
    },
    /// A reviewer has given a verdict, which is on the board.
    Reviewed {
        has_concerns: bool,
    },
    CallStarted {
        call: CallId,
    },
    /// The last lines that a running command printed. Each replaces the one before.
    CallOutput {
        call: CallId,
        tail: String,
    },
    /// Queued messages that will not be delivered, for the person to edit or send again.
    Returned {
        messages: Vec<Unsent>,
    },
    /// A failure outside any turn, or one that the log could not take.
    Fault {
        message: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unsent {
    pub delivery: Delivery,
    pub text: String,
    /// If it was a goal.
    pub check: Option<String>,
}

/// More of the reply that is arriving.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Delta {
    Text(String),
    Reasoning(String),
    /// How far the arguments of a call have got.
    Call {
        tool: String,
        bytes: usize,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub session: SessionId,
    pub activity: Activity,
    pub model: String,
    pub provider: String,
    /// The one that was chosen, while another stands in for it.
    pub replaced: Option<ModelId>,
    pub effort: Option<String>,
    pub mode: Mode,
    pub plan: Option<Plan>,
    pub has_board: bool,
    /// What the sandbox turned out to give. `None` until it has been tried.
    pub protection: Option<Protection>,
    pub context_tokens: u64,
    /// Zero until it is known.
    pub context_window: u64,
    /// The whole session's.
    pub usage: Usage,
    pub queue: Vec<Queued>,
    pub question: Option<Question>,
    pub roster: Arc<Roster>,
    /// The running turn has a goal.
    pub has_goal: bool,
}

impl Status {
    pub fn chosen_model(&self) -> ModelId {
        self.replaced.clone().unwrap_or(ModelId { provider: self.provider.clone(), name: self.model.clone() })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    #[default]
    Idle,
    Working,
    Compacting,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Queued {
    pub id: QueuedId,
    pub text: Arc<str>,
    pub delivery: Delivery,
    pub attachments: Vec<String>,
    pub goal: Option<TaskRef>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Plan {
    Drafting,
    /// It waits to be accepted.
    Ready(Arc<str>),
}

/// What fills the context window, in tokens that are estimated from the text's length.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shares {
    /// The system prompt and the instruction files.
    pub instructions: u64,
    pub tools: u64,
    pub summary: u64,
    pub prompts: u64,
    pub replies: u64,
    pub results: u64,
}

/// What is in a prompt box.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Draft {
    pub text: String,
    /// Each large paste, after the label that stands for it in `text`.
    pub pastes: Vec<(String, Arc<str>)>,
}

/// How a session was last set up, for `resume` to go on from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Choices {
    pub provider: String,
    /// The settings that were given by flag or by command, by name.
    pub flags: BTreeMap<String, String>,
    pub is_planning: bool,
}
