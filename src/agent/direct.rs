//! Calls that the person makes themselves: a shell command, or the reading of a file that a prompt attaches.
//!
//! They take the same path as the model's calls, so they are checkpointed, bounded and redacted.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use super::Journal;
use super::mailbox::Mailbox;
use crate::protocol::{CallId, Entry, Record, ToolCall};
use crate::step::{Caller, Done, Limits, Steps};

/// A person's command runs until they interrupt it.
const DAY_MILLIS: u64 = 24 * 3_600_000;

pub fn shell(command: &str) -> ToolCall {
    call("bash", &json!({ "command": command, "timeout_ms": DAY_MILLIS }))
}

pub fn brief_shell(command: &str) -> ToolCall {
    call("bash", &json!({ "command": command }))
}

pub fn read(path: &str) -> ToolCall {
    call("read", &json!({ "path": path }))
}

fn call(tool: &str, arguments: &Value) -> ToolCall {
    let id = CallId(format!("direct-{:08x}", fastrand::u32(..)));
    ToolCall { id, name: tool.into(), arguments: arguments.to_string(), native: Value::Null }
}

/// Runs a call that is already in the log, and returns the record of its result.
pub async fn run(
    call: &ToolCall,
    result_bytes: usize,
    mailbox: &mut Mailbox,
    steps: &Steps,
    journal: &Journal,
) -> Result<Arc<Record>> {
    let limits = Limits {
        result_bytes,
        seen: &HashMap::new(),
        cancel: &mailbox.cancel_token(),
        caller: Caller::Person,
        is_errand: false,
    };
    let Done { result, notices, .. } = mailbox.attend(steps.take(call, &limits)).await;
    let record = journal.record(Entry::Result(result))?;
    notices.iter().try_for_each(|notice| journal.notice(notice)).map(|()| record)
}
