//! Memory, skills' scores and the ledger, for the commands; and the account that a session leaves.

use std::collections::HashMap;
use std::fmt::Write;

use anyhow::Result;
use jiff::Timestamp;

use super::{Runtime, Stored, choices};
use crate::agent::{Journal, aside};
use crate::config::Key;
use crate::memory::Memory;
use crate::protocol::{Entry, Record, SessionId};
use crate::skills::scores::{self, Score};
use crate::step::Scope;
use crate::store::entries::{self, Kind};
use crate::store::{ledger, sessions};
use crate::util::text;

impl Runtime {
    pub fn memory(&self) -> Result<Memory> {
        Ok(Memory::new(&self.config, self.store.clone(), self.board(None)?.project))
    }

    pub fn skill_scores(&self) -> Result<HashMap<String, Score>> {
        self.store.read(scores::all)
    }

    pub fn totals(&self, since: Timestamp) -> Result<Vec<ledger::Total>> {
        self.store.read(|db| ledger::totals(db, since))
    }

    pub fn cost_today(&self) -> Result<f64> {
        self.store.read(ledger::cost_today)
    }

    /// With the model that the session has.
    pub async fn ask_aside(&self, session: &Stored, question: &str) -> Result<String> {
        aside::ask(&choices::reapply(self.config.clone(), &session.choices)?, &self.store, session, question).await
    }

    /// The one that stands for the older part of its conversation, if it has been compacted.
    pub fn summary(&self, session: &SessionId) -> Result<Option<String>> {
        let last = self.store.read(|db| entries::last(db, session, Kind::Compaction))?;
        Ok(if let Some(Record { entry: Entry::Compaction(compaction), .. }) = last {
            Some(compaction.summary)
        } else {
            None
        })
    }
}

/// From the log alone, so that it costs no request.
pub(super) fn leave_account(scope: &Scope, journal: &Journal) -> Result<()> {
    let answer = if scope.config.is_on(Key::Memory) { journal.last_answer()? } else { return Ok(()) };
    let (stored, changed) = scope
        .store
        .read(|db| Ok((sessions::find(db, &scope.session.0)?, sessions::changed_paths(db, &scope.session)?)))?;
    let mut account = format!(
        "# {}\n\n{}, with {}. `kitty resume {}` opens it.\n",
        stored.title,
        stored.updated.strftime("%F"),
        stored.model,
        stored.id
    );
    if let Some(Record { entry: Entry::Prompt { text }, .. }) = journal.last(Kind::Prompt)? {
        write!(account, "\nLast asked: {}\n", text::headline(&text, 400))?;
    }
    if !answer.is_empty() {
        write!(account, "\nLast answer: {}\n", text::headline(&answer, 800))?;
    }
    if !changed.is_empty() {
        write!(account, "\nChanged: {}\n", text::some_of(&changed, 20))?;
    }
    scope.memory().leave_account(&stored.id, &account)
}
