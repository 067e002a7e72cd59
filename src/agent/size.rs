//! How full the window is, as far as the log alone can tell.

use std::ops::ControlFlow;

use anyhow::Result;

use super::context::{entry_tokens, tokens_in};
use super::{Journal, compaction};
use crate::protocol::{Entry, Record, Seq, Shares};
use crate::store::entries::{self, Kind};

/// The server's count at the latest reply. Zero if there is none, or the conversation has been summarised since.
pub fn last_counted(journal: &Journal) -> Result<u64> {
    let compacted = journal.last(Kind::Compaction)?.map(|record| record.seq);
    Ok(match journal.last(Kind::Reply)? {
        Some(Record { seq, entry: Entry::Reply(reply), .. }) if Some(seq) > compacted => {
            reply.usage.input + reply.usage.output
        }
        _ => 0,
    })
}

pub fn shares(journal: &Journal) -> Result<Shares> {
    let (mut shares, mut after) = (Shares::default(), Seq(0));
    if let Some(Record { entry: Entry::Setup(setup), .. }) = journal.last(Kind::Setup)? {
        shares.instructions = tokens_in(&setup.system);
        shares.tools = tokens_in(&serde_json::to_string(&setup.tools)?);
    }
    if let Some(Record { entry: Entry::Compaction(summary), .. }) = journal.last(Kind::Compaction)? {
        (shares.summary, after) = (tokens_in(&compaction::render(&summary)), Seq(summary.first_kept.0 - 1));
    }
    let add = |record: Result<Record, _>| {
        match record.map(|record| record.entry) {
            Ok(Entry::Instructions { text, .. }) => shares.instructions += tokens_in(&text),
            Ok(entry @ Entry::Reply(_)) => shares.replies += entry_tokens(&entry),
            Ok(entry @ Entry::Result(_)) => shares.results += entry_tokens(&entry),
            Ok(entry) => shares.prompts += entry_tokens(&entry),
            Err(_) => {}
        }
        ControlFlow::Continue(())
    };
    journal.store.read(|db| entries::scan(db, &journal.session, after, add))?;
    Ok(shares)
}
