//! A session's append-only log. The transcript and the model's context are both views of it.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{FileVersion, Mode, ModelId, Reply, Seq, ToolCall, ToolResult, ToolSpec, Usage, any_path};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub seq: Seq,
    pub at: Timestamp,
    #[serde(flatten)]
    pub entry: Entry,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Entry {
    Setup(Setup),
    /// The person's words, at the moment when the model was given them.
    Prompt {
        text: String,
    },
    /// From another agent, or about a job.
    Message {
        from: String,
        text: String,
    },
    Reply(Reply),
    /// A call that the person made themselves. Its result follows it.
    Direct {
        call: ToolCall,
    },
    Result(ToolResult),
    /// An instruction file that came into force or changed after the last [`Setup`].
    Instructions {
        file: FileVersion,
        text: String,
    },
    /// The model is told of a change of mode.
    Mode {
        mode: Mode,
    },
    /// kitty's words to the model.
    Reminder {
        text: String,
    },
    /// kitty's words to the person.
    Notice {
        text: String,
    },
    Compaction(Compaction),
    /// Takes everything from the prompt at `to` up to here out of the conversation. It stays in the log.
    Rewind {
        to: Seq,
    },
    TurnEnded(Outcome),
    /// The dispatcher can do no more.
    RunEnded {
        /// Every task is done or verified.
        is_complete: bool,
        report: String,
    },
}

/// The frozen start of every request. A new one starts the provider's prompt cache afresh.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub model: ModelId,
    #[serde(with = "any_path")]
    pub folder: PathBuf,
    pub system: String,
    /// The instruction files that `system` contains.
    pub instructions: Vec<FileVersion>,
    pub tools: Vec<ToolSpec>,
    pub withheld: Withheld,
}

/// What is no longer sent: because this model's server rejected it, or to save room.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Withheld {
    pub reasoning_through: Seq,
    pub images_through: Seq,
    /// Long output that can be had again.
    pub output_through: Seq,
}

/// Stands in the model's context for everything before `first_kept`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Compaction {
    pub first_kept: Seq,
    /// Written by the model.
    pub summary: String,
    /// The latest requests from before `first_kept`, oldest first.
    pub requests: Vec<Request>,
    /// What `edit` and `write` changed before `first_kept`.
    pub changed_files: Vec<String>,
    /// Each file as the model last saw it, so that it still cannot overwrite a change that it has not seen.
    pub seen: Vec<FileVersion>,
    pub usage: Usage,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub text: String,
    pub state: RequestState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RequestState {
    Current,
    Finished,
    /// Its turn was interrupted or failed.
    Unfinished,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum Outcome {
    Done,
    Interrupted,
    Failed {
        reason: String,
    },
    /// The process died in mid-turn. Recorded when the session is next opened.
    Crashed,
}
