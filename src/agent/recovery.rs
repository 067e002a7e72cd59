//! Closing a turn that a crash left open.

use anyhow::Result;

use super::Journal;
use crate::protocol::{CallId, CallStatus, Entry, Outcome, Record, Reply, ToolCall, ToolResult};
use crate::step::Steps;
use crate::store::entries::{self, Kind};

const UNKNOWN: &str = "Outcome unknown: kitty stopped unexpectedly while this call may have been running. \
                       It was not run again. Check what it did before you repeat it.";
const NOT_RUN: &str = "Not run: kitty stopped unexpectedly before this call started.";

/// The turn that the log has not ended.
pub struct Unfinished {
    /// The latest reply's calls that have no result.
    pub calls: Vec<ToolCall>,
    /// That reply, if it is an answer that nothing has followed.
    pub answer: Option<Reply>,
}

pub fn unfinished(journal: &Journal) -> Result<Option<Unfinished>> {
    let last_seq = |kind| journal.last(kind).map(|record| record.map(|record| record.seq));
    let ended = last_seq(Kind::TurnEnded)?;
    if last_seq(Kind::Prompt)? <= ended {
        return Ok(None);
    }
    let Some(Record { seq, entry: Entry::Reply(reply), .. }) =
        journal.last(Kind::Reply)?.filter(|record| Some(record.seq) > ended)
    else {
        return Ok(Some(Unfinished { calls: Vec::new(), answer: None }));
    };
    let after = journal.store.read(|db| entries::page(db, &journal.session, seq, usize::MAX))?;
    let is_answered =
        |id: &CallId| after.iter().any(|record| matches!(&record.entry, Entry::Result(result) if result.call == *id));
    let calls = reply.calls().filter(|call| !is_answered(&call.id)).cloned().collect();
    let is_last_word =
        reply.calls().next().is_none() && after.iter().all(|record| matches!(record.entry, Entry::Notice { .. }));
    Ok(Some(Unfinished { calls, answer: is_last_word.then_some(reply) }))
}

/// Gives each unanswered call a result, and runs none of them.
pub fn close_unfinished_turn(journal: &Journal, steps: &Steps) -> Result<()> {
    let Some(Unfinished { calls, answer }) = unfinished(journal)? else { return Ok(()) };
    // Calls run in order and each result is committed before the next call starts. So none ran after the first
    // that could have changed something.
    let mut may_have_run = true;
    for call in &calls {
        let (status, text) =
            if may_have_run { (CallStatus::Unknown, UNKNOWN) } else { (CallStatus::Cancelled, NOT_RUN) };
        journal.record(Entry::Result(ToolResult::new(call.id.clone(), status, text)))?;
        may_have_run &= steps.runs_beside_others(call);
    }
    // All that follows a child's answer is done from its row, so there is nothing to ask its model again for.
    let has_answered = answer.is_some_and(|answer| !answer.text().trim().is_empty())
        && steps.scope.member.is_some()
        && !steps.scope.crew.has_work_under(&journal.session)?;
    journal.record(Entry::TurnEnded(if has_answered { Outcome::Done } else { Outcome::Crashed })).map(drop)
}
