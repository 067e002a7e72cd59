//! Closing a turn that a crash left open.

use anyhow::Result;

use super::Journal;
use crate::protocol::{CallId, CallStatus, Entry, Outcome, Record, ToolResult};
use crate::step::Steps;
use crate::store::entries::{self, Kind};

const UNKNOWN: &str = "Outcome unknown: kitty stopped unexpectedly while this call may have been running. \
                       It was not run again. Check what it did before you repeat it.";
const NOT_RUN: &str = "Not run: kitty stopped unexpectedly before this call started.";

/// Gives each unanswered call a result, and runs none of them.
pub fn close_unfinished_turn(journal: &Journal, steps: &Steps) -> Result<()> {
    let last_seq = |kind| journal.last(kind).map(|record| record.map(|record| record.seq));
    let ended = last_seq(Kind::TurnEnded)?;
    if last_seq(Kind::Prompt)? <= ended {
        return Ok(());
    }
    if let Some(Record { seq, entry: Entry::Reply(reply), .. }) = journal.last(Kind::Reply)?
        && Some(seq) > ended
    {
        let after = journal.store.read(|db| entries::page(db, &journal.session, seq, usize::MAX))?;
        let is_answered = |id: &CallId| {
            after.iter().any(|record| matches!(&record.entry, Entry::Result(result) if result.call == *id))
        };
        // Calls run in order and each result is committed before the next call starts. So none ran after the first
        // that could have changed something.
        let mut may_have_run = true;
        for call in reply.calls().filter(|call| !is_answered(&call.id)) {
            let (status, text) =
                if may_have_run { (CallStatus::Unknown, UNKNOWN) } else { (CallStatus::Cancelled, NOT_RUN) };
            journal.record(Entry::Result(ToolResult::new(call.id.clone(), status, text)))?;
            may_have_run &= steps.only_reads(call);
        }
    }
    journal.record(Entry::TurnEnded(Outcome::Crashed)).map(drop)
}
