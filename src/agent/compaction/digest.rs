//! What is carried over a compaction by kitty itself, because a summary cannot be trusted with it.

use std::collections::HashMap;
use std::fmt::Write;

use crate::config::asset;
use crate::protocol::{Compaction, Entry, Outcome, Record, Request, RequestState};
use crate::step::Steps;
use crate::util::text;

const MOST_EARLIER_REQUESTS: usize = 10;
const MOST_FILES: usize = 100;

/// The part of the context that is about to be summarised.
pub struct Older<'a> {
    previous: &'a Compaction,
    /// Everything since `previous`, the kept part too: that can say how an older request ended.
    records: &'a [Record],
    cut: usize,
}

impl<'a> Older<'a> {
    pub fn new(previous: &'a Compaction, records: &'a [Record], cut: usize) -> Self {
        Self { previous, records, cut }
    }

    fn entries(&self) -> impl Iterator<Item = &'a Entry> + use<'a> {
        self.records[..self.cut].iter().map(|record| &record.entry)
    }

    /// The current request is carried over whole, so summarising it alone would free nothing.
    pub fn frees_anything(&self) -> bool {
        self.entries().any(|entry| matches!(entry, Entry::Reply(_) | Entry::TurnEnded(_)))
    }

    /// As plain text, with the middle of anything long left out.
    pub fn transcript(&self) -> String {
        let mut transcript = String::new();
        let mut add =
            |speaker: &str, said: &str, bytes| _ = writeln!(transcript, "[{speaker}] {}", text::both_ends(said, bytes));
        for entry in self.entries() {
            match entry {
                Entry::Prompt { text } => add("user", text, 20_000),
                Entry::Message { from, text } => add(from, text, 6_000),
                Entry::Reply(reply) => {
                    add("agent", &reply.text(), 8_000);
                    reply.calls().for_each(|call| add(&format!("agent calls {}", call.name), &call.arguments, 2_000));
                }
                Entry::Direct { call } => add(&format!("user calls {}", call.name), &call.subject(), 2_000),
                Entry::Result(result) => add("result", &result.text, 3_000),
                Entry::TurnEnded(Outcome::Done) => add("kitty", "That request was finished.", usize::MAX),
                Entry::TurnEnded(_) => add("kitty", "Work on that request stopped before it was finished.", usize::MAX),
                _ => {}
            }
        }
        transcript
    }

    /// The current turn's prompts word for word, after the start of each recent earlier one.
    pub fn requests(&self, window: u64) -> Vec<Request> {
        let mut requests = self.previous.requests.clone();
        for (index, record) in self.records.iter().enumerate() {
            match &record.entry {
                Entry::Prompt { text } if index < self.cut => {
                    requests.push(Request { text: text.clone(), state: RequestState::Current });
                }
                Entry::TurnEnded(outcome) => {
                    let state =
                        if *outcome == Outcome::Done { RequestState::Finished } else { RequestState::Unfinished };
                    requests
                        .iter_mut()
                        .filter(|request| request.state == RequestState::Current)
                        .for_each(|request| request.state = state);
                }
                _ => {}
            }
        }
        let count = |requests: &[Request], state| requests.iter().filter(|request| request.state == state).count();
        let earlier = requests.len() - count(&requests, RequestState::Current);
        requests.drain(..earlier.saturating_sub(MOST_EARLIER_REQUESTS));
        // Unfinished ones may well be what "go on" refers to, so together they get an eighth of the window.
        let share = window as usize / 2 / count(&requests, RequestState::Unfinished).max(1);
        for request in &mut requests {
            match request.state {
                RequestState::Current => {}
                RequestState::Unfinished => request.text = text::both_ends(&request.text, share).into_owned(),
                RequestState::Finished => request.text = text::headline(&request.text, 120),
            }
        }
        requests
    }

    pub fn changed_files(&self, steps: &Steps) -> Vec<String> {
        let (mut files, mut writes) = (self.previous.changed_files.clone(), HashMap::new());
        for entry in self.entries() {
            match entry {
                Entry::Reply(reply) => writes = reply.calls().map(|call| (&call.id, !steps.only_reads(call))).collect(),
                Entry::Result(result) if writes.get(&result.call) == Some(&true) => {
                    let name = result.file.as_ref().map(|file| steps.scope.paths.show(&file.path));
                    files.retain(|known| Some(known) != name.as_ref());
                    files.extend(name);
                }
                _ => {}
            }
        }
        files.split_off(files.len().saturating_sub(MOST_FILES))
    }
}

/// The message that stands for everything before the kept part. It ends with the current request.
pub fn render(compaction: &Compaction) -> String {
    let requests = |state| {
        compaction.requests.iter().filter(move |request| request.state == state).map(|request| request.text.as_str())
    };
    let mut notes = compaction.summary.clone();
    let mut section = |heading: &str, items: Vec<&str>| {
        if !items.is_empty() {
            write!(notes, "\n\n{heading}\n- {}", items.join("\n- ")).ok();
        }
    };
    section("Files that you changed:", compaction.changed_files.iter().map(String::as_str).collect());
    section("Earlier requests, already finished. Do not do them again:", requests(RequestState::Finished).collect());
    section(
        "Earlier requests that were stopped partway, and may have been finished since:",
        requests(RequestState::Unfinished).collect(),
    );
    let mut message = text::fill(asset!("prompts/compacted.md").embedded.trim(), &[("notes", &notes)]);
    for request in requests(RequestState::Current) {
        write!(message, "\n\n{request}").ok();
    }
    message
}
