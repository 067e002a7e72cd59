//! The conversation as a list of items, made from the log and from what is arriving.

use std::rc::Rc;

use super::item::{Item, Kind, State};
use crate::protocol::{CallId, Entry, Outcome, Part, Record, Seq};
use crate::runtime::transcript as words;
use crate::tui::look::Role;
use crate::tui::text::{Row, Sheet, Typesetter};
use crate::util::text;

/// Past this many items, the older half is let go. Scrolling or searching reads it from the log again.
const MOST_KEPT: usize = 1000;
/// How far back a running call is looked for.
const MOST_CALLS_A_REPLY: usize = 100;

pub struct Transcript {
    pub items: Vec<Item>,
    /// The entries before this have not been read. `None` once all have.
    pub unread_before: Option<Seq>,
    pub typesetter: Typesetter,
    /// Whether calls and reasoning start open.
    pub opens_all: bool,
}

/// An item's first block is its heading, and the rest are its body's.
impl Sheet for Transcript {
    fn sections(&self) -> usize {
        self.items.len()
    }

    fn blocks(&mut self, section: usize) -> usize {
        let item = self.items.get_mut(section).filter(|item| item.shows_body());
        1 + item.map_or(0, |item| item.body.blocks().len())
    }

    fn rows(&mut self, section: usize, block: usize) -> Rc<[Row]> {
        let (width, above) = (self.typesetter.width, section.checked_sub(1).and_then(|above| self.items.get(above)));
        let follows_closed_line = above.is_some_and(|above| !above.shows_body());
        let Some(item) = self.items.get_mut(section) else { return Rc::default() };
        match block.checked_sub(1) {
            None => {
                let gap = (!(follows_closed_line && item.can_close())).then(Row::default);
                gap.into_iter().chain(item.heading(width, &self.typesetter.theme)).collect()
            }
            Some(0) if item.repeats_subject(width) => Rc::default(),
            Some(block) => {
                let dress = item.dress();
                self.typesetter.rows(&mut item.body, block, dress)
            }
        }
    }
}

impl Transcript {
    pub fn entry(&mut self, Record { seq, entry, .. }: &Record) {
        let item = |kind, text: &str| Item::new(Some(*seq), kind, text);
        match entry {
            Entry::Prompt { text } => self.items.push(item(Kind::Prompt, text)),
            Entry::Reply(reply) => {
                let parts = reply.parts.iter().filter_map(|part| match part {
                    Part::Text { text, .. } | Part::Reasoning { text, .. } if text.trim().is_empty() => None,
                    Part::Text { text, .. } => Some(item(Kind::Answer, text)),
                    Part::Reasoning { text, .. } => Some(item(Kind::Reasoning, text)),
                    Part::Call(call) => Some(Item::of_call(*seq, call, false)),
                });
                self.settle_arrivals(parts.collect());
            }
            Entry::Direct { call } => self.items.push(Item::of_call(*seq, call, true)),
            Entry::Result(result) => self.open_call(&result.call).into_iter().for_each(|call| call.finish(result)),
            Entry::Notice { text } => self.items.push(item(Kind::Notice, text)),
            Entry::Message { from, text } => self.items.push(item(Kind::Message(text::headline(from, 40)), text)),
            Entry::RunEnded { is_complete, report } => {
                let heading = if *is_complete {
                    (Role::Good, "✓ The run has finished")
                } else {
                    (Role::Error, "✗ The run has stopped")
                };
                self.items.push(item(Kind::Output(vec![vec![(heading.0, heading.1.into())]]), report));
            }
            Entry::Compaction(_) => self.items.push(item(Kind::Notice, words::COMPACTED)),
            Entry::Rewind { to } => {
                // What the command has just said of the files stays.
                let said = self
                    .items
                    .split_off(self.items.iter().rposition(|item| item.seq.is_some()).map_or(0, |last| last + 1));
                self.items.truncate(self.items.iter().position(|item| item.seq >= Some(*to)).unwrap_or(usize::MAX));
                self.items.push(item(Kind::Notice, words::REWOUND));
                self.items.extend(said);
            }
            Entry::TurnEnded(outcome) => {
                self.settle_arrivals(Vec::new());
                let kind = if *outcome == Outcome::Interrupted { Kind::Notice } else { Kind::Error };
                self.items.extend(words::describe_outcome(outcome).map(|ending| item(kind, ending)));
            }
            Entry::Setup(_) | Entry::Mode { .. } | Entry::Instructions { .. } | Entry::Reminder { .. } => {}
        }
    }

    /// More of an answer, or of reasoning.
    pub fn arrive(&mut self, kind: Kind, more: &str) {
        let last = self.items.iter_mut().rev().take_while(|item| item.seq.is_none()).find(|item| is_arriving(item));
        match last.filter(|last| last.can_close() == matches!(kind, Kind::Reasoning)) {
            // The first half of a CRLF is no line ending of its own.
            Some(last) => last.body.push(&text::printable(more.trim_end_matches('\r'))),
            None => self.items.push(Item { is_open: self.opens_all, ..Item::new(None, kind, more) }),
        }
    }

    /// Puts a reply's items in the place of those that showed it arriving.
    pub fn settle_arrivals(&mut self, mut settled: Vec<Item>) {
        let unlogged = self.items.iter().rposition(|item| item.seq.is_some()).map_or(0, |last| last + 1);
        let at = self.items[unlogged..].iter().position(is_arriving).map_or(self.items.len(), |first| unlogged + first);
        let mut arrived: Vec<_> = self.items.extract_if(at.., |item| is_arriving(item)).collect();
        for item in &mut settled {
            item.is_open |= self.opens_all;
            // The same document keeps its layouts and its colours.
            if let Some(same) = arrived.iter().position(|arrived| arrived.body.text() == item.body.text()) {
                let same = arrived.remove(same);
                (item.body, item.is_open) = (same.body, same.is_open);
            }
        }
        self.items.splice(at..at, settled);
    }

    /// Ids are unique only within one reply, so the latest such call is meant.
    pub fn open_call(&mut self, id: &CallId) -> Option<&mut Item> {
        let is_open = |item: &&mut Item| {
            item.call().is_some_and(|call| call.id == *id && !matches!(call.state, State::Done { .. }))
        };
        self.items.iter_mut().rev().find(is_open)
    }

    pub fn is_running_command(&self) -> bool {
        let latest = self.items.iter().rev().take(MOST_CALLS_A_REPLY);
        latest.filter_map(Item::call).any(|call| call.tool == "bash" && matches!(call.state, State::Running(_)))
    }

    /// Something that is not in the log.
    pub fn note(&mut self, kind: Kind, text: &str) {
        self.items.push(Item::new(None, kind, text));
    }

    pub fn output(&mut self, command: &str, lines: Vec<Vec<(Role, String)>>, text: &str) {
        let heading = [vec![(Role::Accent, text::headline(command, 200))]];
        self.note(Kind::Output(heading.into_iter().chain(lines).collect()), text.trim_end());
    }

    /// Puts a page of the log before all the rest, and returns how many items that made.
    pub fn prepend(&mut self, records: &[Record]) -> usize {
        let later = std::mem::take(&mut self.items);
        records.iter().for_each(|record| self.entry(record));
        self.unread_before = records.first().map(|first| first.seq);
        let added = self.items.len();
        self.items.extend(later);
        added
    }

    pub fn let_go_of_the_oldest(&mut self) {
        let starts_a_page = |at: &usize| {
            let (above, item) = (&self.items[at - 1], &self.items[*at]);
            item.seq.is_some() && item.seq != above.seq && !matches!(item.kind, Kind::Notice | Kind::Error)
        };
        if self.items.len() > MOST_KEPT
            && let Some(first) = (MOST_KEPT / 2..self.items.len()).find(starts_a_page)
        {
            self.unread_before = self.items[first].seq;
            self.items.drain(..first);
        }
    }
}

fn is_arriving(item: &Item) -> bool {
    item.seq.is_none() && matches!(item.kind, Kind::Answer | Kind::Reasoning)
}
