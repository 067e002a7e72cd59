//! Making room: the older part of the context gives way to a summary. The log itself loses nothing.

mod digest;

use anyhow::anyhow;
use digest::Older;
pub use digest::render;

use super::context::{Context, entry_tokens, tokens_in};
use super::proof;
use super::turn::{Halt, Progress, Turn, event_of};
use crate::config::asset;
use crate::protocol::{
    Activity, Compaction, Entry, FileVersion, Record, RequestState, Seq, SessionId, Stop, Usage, Withheld,
};
use crate::provider::{self, Failure, FailureKind};
use crate::store::entries::{self, Kind};
use crate::store::{Store, inbox};
use crate::util::text;

/// The most recent context that stays word for word.
const MOST_KEPT: u64 = 20_000;
/// The most recent context, in which no output is pruned.
const SPARED: u64 = 40_000;
const LEAST_FREED: u64 = 50_000;
/// A server that refuses less than this is not describing its window.
const SMALLEST_WINDOW: u64 = 8_000;
const SMALLEST_PIECE: usize = 1_000;

/// How hard the window presses on a turn.
#[derive(Default)]
pub struct Pressure {
    /// The server's refusals since it last accepted a request.
    overflows: Vec<Failure>,
    /// After a summary fails, no other is tried until the context has grown to this.
    next_try_at: u64,
}

impl Pressure {
    pub fn overflowed(&mut self, failure: Failure, context: &mut Context) {
        if context.tokens() >= SMALLEST_WINDOW {
            context.client.narrow_window(context.tokens());
        }
        self.overflows.push(failure);
    }

    pub fn relieve(&mut self) {
        self.overflows.clear();
    }
}

enum Attempt {
    Compacted,
    NothingToCompact,
    Failed(String),
}

impl Turn<'_> {
    /// Compacts if the window is nearly full or the server has said that it is. Fails if no request can fit.
    pub async fn make_room(&mut self, progress: &mut Progress) -> Result<(), Halt> {
        self.prune()?;
        let (window, tokens) = (self.context.client.window(), self.context.tokens());
        let nearly_full = window - (window / 5).min(40_000);
        let refusals = progress.pressure.overflows.len();
        let must = refusals > 0 || tokens >= window;
        let should = tokens > nearly_full && tokens >= progress.pressure.next_try_at;
        if !(self.mailbox.take_compaction_request() || must || should) {
            return Ok(());
        }
        let attempt = match refusals {
            0 | 1 => self.compact(true).await?,
            2 => self.compact(false).await?,
            _ => Attempt::NothingToCompact,
        };
        match attempt {
            // Just under the line is not enough: the very next step would need another summary.
            Attempt::Compacted if refusals > 0 || self.context.tokens() <= nearly_full => Ok(()),
            Attempt::NothingToCompact if !must => Ok(()),
            Attempt::Compacted | Attempt::NothingToCompact => {
                Err(Halt::Failed(self.explain_fullness(progress.pressure.overflows.last())?))
            }
            Attempt::Failed(why) if must => Err(Halt::Failed(anyhow!(
                "the context window is full and the summary failed: {why}. The conversation is unchanged; resume to try again"
            ))),
            Attempt::Failed(why) => {
                progress.pressure.next_try_at = tokens + (window - tokens) / 2;
                Ok(self.journal.notice(format!("The summary failed, so the conversation stays as it is: {why}"))?)
            }
        }
    }

    /// Cuts old output short. That spoils the cache, so it waits until it frees a large part of the context.
    fn prune(&mut self) -> anyhow::Result<()> {
        let (now, view) = (self.context.estimate(), &self.context.view);
        let old = &view.prunable[..view.prunable.partition_point(|(.., then)| then + SPARED <= now)];
        let freed: u64 = old.iter().map(|(_, tokens, _)| tokens).sum();
        let Some(&(output_through, ..)) = old.last().filter(|_| freed >= LEAST_FREED.max(now / 3)) else {
            return Ok(());
        };
        self.journal.notice(format!(
            "Old tool output is cut short for the model, which frees about {}k tokens.",
            freed / 1000
        ))?;
        self.renew(Withheld { output_through, ..self.context.setup.withheld })
    }

    pub fn revise_summary(&mut self, text: &str) -> anyhow::Result<()> {
        let (previous, _) = self.uncompacted()?;
        anyhow::ensure!(!previous.summary.is_empty(), "there is no summary yet");
        let summary = self.journal.secrets.redact(text.trim()).into_owned();
        self.journal.record(Entry::Compaction(Compaction { summary, usage: Usage::default(), ..previous }))?;
        self.renew(self.context.setup.withheld).map(|()| self.show_size())
    }

    pub async fn compact_on_request(&mut self) -> Result<(), Halt> {
        match self.compact(true).await? {
            Attempt::Compacted => Ok(()),
            Attempt::NothingToCompact => Err(Halt::Failed(anyhow!("there is nothing to compact yet"))),
            Attempt::Failed(why) => Err(Halt::Failed(anyhow!("the summary failed, so nothing was changed: {why}"))),
        }
    }

    async fn compact(&mut self, keep_recent: bool) -> Result<Attempt, Halt> {
        let (previous, records) = self.uncompacted()?;
        let window = self.context.client.window();
        let usual = (self.context.tokens().min(window) / 4).min(MOST_KEPT);
        let cut = if keep_recent { choose_cut(&records, usual, window / 3) } else { records.len() };
        let older = Older::new(&previous, &records, cut);
        if !older.frees_anything() {
            return Ok(Attempt::NothingToCompact);
        }
        self.journal.update(|status| status.activity = Activity::Compacting);
        let mut usage = Usage::default();
        let summary = self.summarise(previous.summary.clone(), &older.transcript(), &mut usage).await;
        self.journal.update(|status| status.activity = Activity::Working);
        let summary = match summary? {
            Ok(summary) => summary,
            Err(why) => return Ok(Attempt::Failed(why)),
        };
        let end = Seq(records.last().map_or(0, |record| record.seq.0) + 1);
        let compaction = Compaction {
            first_kept: records.get(cut).map_or(end, |record| record.seq),
            summary,
            requests: older.requests(window),
            changed_files: older.changed_files(self.steps),
            seen: self
                .context
                .view
                .seen
                .iter()
                .map(|(path, digest)| FileVersion { path: path.clone(), digest: *digest })
                .collect(),
            usage,
        };
        let scope = &self.steps.scope;
        let under_way = [proof::restatement(scope).await?, scope.crew.restatement(Some(&scope.session))?];
        self.journal.record_with(Entry::Compaction(compaction), |db| {
            under_way.iter().flatten().try_for_each(|text| inbox::tell(db, &self.journal.session, text))
        })?;
        self.renew(self.context.setup.withheld)?;
        self.show_size();
        Ok(Attempt::Compacted)
    }

    fn uncompacted(&self) -> anyhow::Result<(Compaction, Vec<Record>)> {
        uncompacted(&self.journal.store, &self.journal.session)
    }

    /// Folds the transcript into the notes a piece at a time, so it may be any number of windows long.
    async fn summarise(
        &mut self,
        mut notes: String,
        transcript: &str,
        usage: &mut Usage,
    ) -> Result<Result<String, String>, Halt> {
        let client = self.client_for("summary");
        let mut client = match self.mailbox.interruptibly(Box::pin(client)).await? {
            Ok(client) => client,
            Err(error) => return Ok(Err(format!("{error:#}"))),
        };
        let (journal, window) = (self.journal, client.window().min(self.context.client.window()) as usize);
        let system = asset!("prompts/summarise.md").text(&self.steps.scope.paths.home)?;
        let words = (window / 20).clamp(150, 1500);
        // Half of the window at three bytes a token.
        let (mut rest, mut piece_bytes) = (transcript, (window * 3 / 2).max(SMALLEST_PIECE));
        while !rest.is_empty() {
            let (piece, after) = rest.split_at(rest.floor_char_boundary(piece_bytes));
            let question = format!(
                "<notes>\n{}\n</notes>\n<transcript>\n{piece}\n</transcript>\nWrite the new summary, in at most {words} words.",
                text::both_ends(&notes, piece_bytes)
            );
            let ask = client.ask(&system, &question, |progress| {
                if matches!(progress, provider::Progress::Retrying { .. }) {
                    journal.publish(event_of(progress, journal));
                }
            });
            match self.mailbox.interruptibly(ask).await? {
                Ok(reply) => {
                    *usage += reply.usage;
                    (notes, rest) = (reply.text().trim().to_owned(), after);
                    if notes.is_empty() || reply.stop != Stop::Finished {
                        return Ok(Err("the model's summary was empty or cut short".into()));
                    }
                }
                Err(failure) if failure.kind == FailureKind::Overflow && piece.len() > SMALLEST_PIECE => {
                    piece_bytes = piece.len() / 2
                }
                Err(failure) if failure.is_outage() && client.endpoint().model != self.context.setup.model => {
                    journal.notice(format!("The session's own model will summarise, because {failure}"))?;
                    client = self.context.client.clone().metered(&journal.store, "summary");
                }
                Err(failure) => return Ok(Err(failure.message)),
            }
        }
        Ok(Ok(notes))
    }

    fn explain_fullness(&self, refusal: Option<&Failure>) -> anyhow::Result<anyhow::Error> {
        let (previous, records) = self.uncompacted()?;
        let requests = Older::new(&previous, &records, records.len()).requests(self.context.client.window());
        let current = requests.iter().filter(|request| request.state == RequestState::Current);
        let request: u64 = current.map(|request| tokens_in(&request.text)).sum();
        let fixed = self.context.fixed_tokens();
        let rest = self.context.tokens().saturating_sub(fixed + request);
        let files: Vec<_> =
            self.context.view.instructions.iter().map(|file| self.steps.scope.paths.show(&file.path)).collect();
        let files = if files.is_empty() { String::new() } else { format!(" ({})", files.join(", ")) };
        let limit = match refusal {
            Some(failure) => format!("the context window ({failure})"),
            None => format!("the context window of {} tokens", self.context.client.window()),
        };
        Ok(anyhow!(
            "compaction cannot free enough of {limit}. About {fixed} tokens are the system prompt, tools and \
             instructions{files}, {request} the current request, and {rest} the summary and recent steps. \
             Shorten the largest, or use a model with a larger window (KITTY_CONTEXT_WINDOW)"
        ))
    }
}

/// The last compaction, or an empty one, and everything that it does not stand for.
fn uncompacted(store: &Store, session: &SessionId) -> anyhow::Result<(Compaction, Vec<Record>)> {
    let previous = match store.read(|db| entries::last(db, session, Kind::Compaction))? {
        Some(Record { entry: Entry::Compaction(compaction), .. }) => compaction,
        _ => Compaction::default(),
    };
    let after = Seq(previous.first_kept.0 - 1);
    Ok((previous, store.read(|db| entries::page(db, session, after, usize::MAX))?))
}

pub fn whole_transcript(store: &Store, session: &SessionId) -> anyhow::Result<String> {
    let (previous, records) = uncompacted(store, session)?;
    Ok(format!("{}\n{}", previous.summary, Older::new(&previous, &records, records.len()).transcript()).trim().into())
}

/// Where the kept part starts: at a prompt or a reply, so that no result is parted from its call.
///
/// It is the longest ending within `usual` tokens, else the last step alone if that is within `most`, because
/// the model has not yet seen that step's results. Either way the first reply goes, or little would be freed.
fn choose_cut(records: &[Record], usual: u64, most: u64) -> usize {
    let is_prompt = |record: &Record| matches!(record.entry, Entry::Prompt { .. });
    let is_reply = |record: &Record| matches!(record.entry, Entry::Reply(_));
    let earliest = records.iter().position(is_reply).map_or(1, |first| first + 1);
    let (mut cut, mut tokens) = (records.len(), 0);
    for (index, record) in records.iter().enumerate().skip(earliest).rev() {
        tokens += entry_tokens(&record.entry);
        if tokens > if cut == records.len() { most } else { usual } {
            break;
        }
        if is_prompt(record) || is_reply(record) {
            cut = index;
        }
    }
    cut
}
