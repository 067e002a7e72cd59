//! A session's events, as the protocol's updates.

use std::collections::VecDeque;

use serde_json::{Value, json};

use crate::board::{Board, Status};
use crate::checkpoint::{Sides, path_of};
use crate::commands::history::{self, Scope};
use crate::config;
use crate::protocol::{CallId, CallStatus, ChangeId, Delta, Entry, Event, Record, ToolCall, ToolResult};
use crate::runtime::{History, Runtime, Session, transcript};

const MOST_DIFFS: usize = 50;
const LARGEST_DIFFED: usize = 1 << 20;
const MOST_TASKS: usize = 200;

pub struct Updates {
    runtime: Runtime,
    board: Board,
    /// Kept only while the past is replayed, since it knows only where secret paths led when it was opened.
    history: Option<History>,
    /// Of the reply that is arriving.
    streamed: String,
    /// Those that have no result yet, each with an id that is unique in the whole session.
    calls: VecDeque<(CallId, String)>,
    plan: Vec<Value>,
    /// Whether the latest reply has a call that can change the board.
    has_board_call: bool,
}

impl Updates {
    pub fn new(session: &Session) -> Self {
        Self {
            runtime: session.runtime.clone(),
            board: session.board.clone(),
            history: None,
            streamed: String::new(),
            calls: VecDeque::new(),
            plan: Vec::new(),
            has_board_call: false,
        }
    }

    pub fn next_call(&self) -> Option<String> {
        self.calls.front().map(|(_, id)| id.clone())
    }

    pub fn of(&mut self, event: &Event) -> Vec<Value> {
        let id_of = |call: &CallId| self.calls.iter().find(|(own, _)| own == call).map(|(_, id)| id.clone());
        match event {
            Event::Delta(Delta::Text(words)) => {
                self.streamed += words;
                vec![chunk("agent_message", words)]
            }
            Event::Delta(Delta::Reasoning(words)) => vec![chunk("agent_thought", words)],
            Event::Retrying { reason, .. } => {
                self.streamed.clear();
                vec![remark(&format!("{reason}; trying again."))]
            }
            Event::CallStarted { call } if let Some(id) = id_of(call) => {
                vec![json!({ "sessionUpdate": "tool_call_update", "toolCallId": id, "status": "in_progress" })]
            }
            Event::CallOutput { call, tail } if let Some(id) = id_of(call) => {
                vec![
                    json!({ "sessionUpdate": "tool_call_update", "toolCallId": id, "content": [content(&transcript::fenced(tail))] }),
                ]
            }
            Event::Entry(record) => {
                self.history = None;
                let mut updates = self.of_entry(record);
                // Not after every step, since a board with evidence looks at the whole workspace.
                let is_board_due = match record.entry {
                    Entry::Result(_) => self.has_board_call,
                    Entry::TurnEnded(_) => true,
                    _ => false,
                };
                if is_board_due {
                    updates.extend(self.of_board());
                }
                updates
            }
            _ => Vec::new(),
        }
    }

    /// The editor has a live prompt already.
    pub fn of_past(&mut self, record: &Record) -> Vec<Value> {
        match &record.entry {
            Entry::Prompt { text } => vec![chunk("user_message", text)],
            _ => self.of_entry(record),
        }
    }

    /// If it has changed. A task counts as completed only while that is true of the files.
    pub fn of_board(&mut self) -> Option<Value> {
        let sight = self.runtime.sight(self.board.current().ok()?).ok()?;
        let entry = |card: &crate::board::Card| {
            let status = match card.status {
                status if status.is_good() => "completed",
                Status::Running => "in_progress",
                _ => "pending",
            };
            json!({ "content": format!("{} ({})", card.task.subject, card.status.name().replace('_', " ")), "priority": "medium", "status": status })
        };
        let entries = Vec::from_iter(sight.view.cards.iter().take(MOST_TASKS).map(entry));
        (std::mem::replace(&mut self.plan, entries) != self.plan)
            .then(|| json!({ "sessionUpdate": "plan", "entries": self.plan }))
    }

    fn of_entry(&mut self, record: &Record) -> Vec<Value> {
        match &record.entry {
            Entry::Reply(reply) => {
                self.has_board_call = reply.calls().any(|call| matches!(&*call.name, "task" | "agent" | "use"));
                // Pieces can be missed, and the entry cannot.
                let (whole, streamed) = (reply.text(), std::mem::take(&mut self.streamed));
                let rest = whole.trim().strip_prefix(streamed.trim()).map_or(format!("\n\n{whole}"), String::from);
                let rest = (!rest.is_empty()).then(|| chunk("agent_message", &rest));
                rest.into_iter().chain(reply.calls().map(|call| self.begin(call, record))).collect()
            }
            Entry::Direct { call } => vec![self.begin(call, record)],
            Entry::Result(result) => Vec::from_iter(self.end(result)),
            Entry::Notice { text } | Entry::RunEnded { report: text, .. } => vec![remark(text)],
            Entry::Compaction(_) => vec![remark(transcript::COMPACTED)],
            Entry::Rewind { .. } => vec![remark(transcript::REWOUND)],
            _ => Vec::new(),
        }
    }

    fn begin(&mut self, call: &ToolCall, record: &Record) -> Value {
        let (id, input) =
            (format!("{}-{}", record.seq, call.id), serde_json::from_str::<Value>(&call.arguments).unwrap_or_default());
        self.calls.push_back((call.id.clone(), id.clone()));
        let kind = match call.name.as_str() {
            "read" => "read",
            "edit" | "write" => "edit",
            "bash" => "execute",
            "task" => "think",
            _ => "other",
        };
        let file = input["path"].as_str().map(|path| json!({ "path": config::expand(path.as_ref(), &self.runtime.config.paths.folder).to_string_lossy() }));
        json!({
            "sessionUpdate": "tool_call", "toolCallId": id, "title": transcript::describe_call(call), "kind": kind, "status": "pending",
            "rawInput": input, "locations": Vec::from_iter(file),
        })
    }

    fn end(&mut self, result: &ToolResult) -> Option<Value> {
        let (_, id) = self.calls.remove(self.calls.iter().position(|(own, _)| *own == result.call)?)?;
        let said = (!result.text.trim().is_empty()).then(|| content(&transcript::fenced(&result.text)));
        let shown = Vec::from_iter(result.change.into_iter().flat_map(|change| self.diffs(change)).chain(said));
        let status = if result.status == CallStatus::Ok { "completed" } else { "failed" };
        Some(json!({ "sessionUpdate": "tool_call_update", "toolCallId": id, "status": status, "content": shown }))
    }

    /// From the checkpoints, so a command's edits have them too.
    fn diffs(&mut self, change: ChangeId) -> Vec<Value> {
        let (runtime, config) = (&self.runtime, &self.runtime.config);
        self.history = self.history.take().or_else(|| runtime.history().ok());
        let read = |kept| history::diffs_in(runtime, kept, None, Scope::Change(change), &[]).ok();
        let found = self.history.as_ref().and_then(read);
        let shown = |bytes: &[u8]| config.secrets.redact(&String::from_utf8_lossy(bytes)).into_owned();
        let diff = |file: crate::checkpoint::FileDiff| match &file.sides {
            Sides::Text(old, new) if old.len().max(new.len()) <= LARGEST_DIFFED => {
                let path = config.paths.workspace.join(path_of(&file.name));
                Some(
                    json!({ "type": "diff", "path": path.to_string_lossy(), "oldText": file.modes.0.map(|_| shown(old)), "newText": shown(new) }),
                )
            }
            _ => None,
        };
        found.unwrap_or_default().into_iter().filter_map(diff).take(MOST_DIFFS).collect()
    }
}

fn chunk(kind: &str, words: &str) -> Value {
    json!({ "sessionUpdate": format!("{kind}_chunk"), "content": { "type": "text", "text": words } })
}

/// kitty's own words, set off from the model's.
pub fn remark(words: &str) -> Value {
    chunk("agent_message", &format!("\n\n> {}\n\n", words.replace('\n', "\n> ")))
}

pub fn content(words: &str) -> Value {
    json!({ "type": "content", "content": { "type": "text", "text": words } })
}
