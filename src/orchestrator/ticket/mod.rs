//! All that is known of one issue, and the ways in which that can change. Nothing here does any work.

mod direct;
mod progress;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
pub use direct::{Direction, Retry};
use jiff::Timestamp;
pub use progress::{Ending, Report, Shipment};
use serde::{Deserialize, Serialize};

use super::tracker::Issue;
use crate::forge::{IssueId, PullNumber};
use crate::protocol::SessionId;
use crate::util::text;

/// Time for the person's workbench to open a session that they have taken over.
const TAKEOVER_GRACE: Duration = Duration::from_secs(3);
const LONGEST_REASON: usize = 4000;
const MOST_NEWS: usize = 40;
/// After this many in a row, an outage may well be no passing one.
const OUTAGES_IN_PATIENCE: u32 = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum State {
    Running,
    /// On the work queue, for a worker to take.
    Pending,
    /// For the answer to a question.
    Waiting,
    Paused,
    VerificationFailed,
    Failed,
    PendingReview,
    #[default]
    Queued,
    Blocked,
    Abandoned,
    Completed,
}

/// This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ticket {
    pub issue: Issue,
    state: State,
    pub reason: String,
    pub updated: Timestamp,
    pub branch: String,
    /// The name of its worktree.
    pub workspace: String,
    pub counts: Counts,
    pub retry_at: Option<Timestamp>,
    /// Why the tracker holds it back.
    pub obstacle: Option<String>,
    /// The operator has let it go ahead of the issues that it waits for.
    pub is_unblocked: bool,
    /// The run that has it, until that has really stopped. No other is heard.
    pub holder: Option<String>,
    pub site: Option<Site>,
    pub cost: f64,
    /// What of that its earlier sessions cost.
    earlier_cost: f64,
    pub pull: Option<Pull>,
    pub commit: Option<String>,
    pub summary: String,
    /// For its agent. Each is kept until the work is shipped, in case another session has to do that.
    pub news: Vec<News>,
    /// From review and CI, not yet passed on.
    pub feedback: Vec<String>,
    /// The comments and failures that have been dealt with.
    pub seen: BTreeSet<String>,
    pub question: Option<Question>,
    pub taken_over: Option<Timestamp>,
    pub chores: Vec<Chore>,
    /// The tracker no longer has it open, or no longer offers it.
    pub is_closed: bool,
    /// How it stood before that, for if it comes back.
    before_closing: Option<(State, String, Option<Question>)>,
    /// For its log, once the change is saved.
    #[serde(skip)]
    pub notes: Vec<String>,
    /// The issue's text, if that is to be saved with the change.
    #[serde(skip)]
    pub new_text: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    pub attempts: u32,
    /// How often it has been handed out, also to go on after a pause or a crash.
    pub runs: u32,
    pub failures: u32,
    pub outages: u32,
    /// Those that were asked for on the tracker.
    pub reruns: u32,
    pub resets: u32,
    pub fixes: u32,
    pub questions: u32,
    pub news: u32,
    /// How much news there had been when it was last shipped.
    pub news_shipped: u32,
}

/// Where its agent works.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    pub session: SessionId,
    #[serde(with = "crate::protocol::any_path")]
    pub folder: PathBuf,
    /// `None` is the daemon itself.
    pub worker: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pull {
    pub number: PullNumber,
    pub url: String,
    pub is_open: bool,
    #[serde(default)]
    pub is_merged: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct News {
    pub number: u32,
    pub text: String,
    pub is_told: bool,
    /// It is part of what is wanted, so every later session is told it too.
    #[serde(default)]
    pub lasts: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    pub text: String,
    /// When it next moves on, if ever.
    pub until: Option<Timestamp>,
    /// The key of the comment that has put it to the issue's author.
    pub comment: Option<String>,
}

/// Something to be done outside the store. It is saved with the change that calls for it, and can be done twice.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Chore {
    Comment { key: String, pull: Option<PullNumber>, text: String },
    RemoveLabel(String),
    ClosePull(PullNumber),
    RemoveWorkspace(String),
}

/// What listings show.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Summary {
    pub id: IssueId,
    pub title: String,
    pub state: State,
    pub needs_person: bool,
    pub reason: String,
    pub branch: String,
    pub attempts: u32,
    pub cost: f64,
    pub pull_request: Option<String>,
    pub url: String,
    pub session: Option<SessionId>,
    pub question: Option<String>,
    pub feedback: usize,
    pub retry_at: Option<Timestamp>,
    pub updated: Timestamp,
}

impl State {
    pub fn name(self) -> &'static str {
        const NAMES: [&str; 11] = [
            "running",
            "pending",
            "waiting",
            "paused",
            "verification_failed",
            "failed",
            "pending_review",
            "queued",
            "blocked",
            "abandoned",
            "completed",
        ];
        NAMES[self as usize]
    }

    /// Its work has been delivered.
    pub fn is_shipped(self) -> bool {
        matches!(self, Self::PendingReview | Self::Completed)
    }

    /// It has work to do, which needs nobody to ask for it again.
    pub fn is_under_way(self) -> bool {
        matches!(self, Self::Queued | Self::Pending | Self::Running | Self::Waiting | Self::Paused | Self::Blocked)
    }

    fn can_become(self, next: Self) -> bool {
        match next {
            Self::Pending => self == Self::Queued,
            Self::Running => matches!(self, Self::Queued | Self::Pending),
            Self::Waiting => matches!(self, Self::Running | Self::Paused | Self::Blocked),
            Self::PendingReview | Self::VerificationFailed => self == Self::Running,
            Self::Failed => self.is_under_way() || self == Self::Failed,
            Self::Paused | Self::Abandoned | Self::Completed => self != next,
            Self::Queued | Self::Blocked => true,
        }
    }
}

impl Ticket {
    pub fn new(issue: Issue, text: String, branch_prefix: &str) -> Self {
        let mut ticket = Self { issue, new_text: Some(text), ..Self::default() };
        ticket.name_workspace(branch_prefix);
        ticket.note("Taken on.");
        ticket
    }

    /// Only ASCII letters and digits of the tracker's text get into these.
    fn name_workspace(&mut self, branch_prefix: &str) {
        let plain = |words: &str, most: usize| {
            let slug = text::slug(&words.to_ascii_lowercase().replace(|c: char| !c.is_ascii(), " "));
            slug[..slug.len().min(most)].trim_end_matches('-').to_owned()
        };
        let (id, mut name) = (&self.issue.id.0, plain(&self.issue.id.0, 40));
        if !name.eq_ignore_ascii_case(id) {
            // Two ids could have come to the same.
            name += &format!("{:04x}", xxhash_rust::xxh3::xxh3_64(id.as_bytes()) >> 48);
        }
        let again = if self.counts.resets > 0 { format!("_{}", self.counts.resets + 1) } else { String::new() };
        self.workspace = format!("issue-{name}{again}");
        self.branch =
            format!("{branch_prefix}{}-{}", self.workspace, plain(&self.issue.title, 40)).trim_end_matches('-').into();
    }

    pub fn state(&self) -> State {
        self.state
    }

    /// The only way in which the state changes.
    fn go(&mut self, next: State, reason: &str) -> Result<()> {
        ensure!(self.state.can_become(next), "it is {}, so it cannot become {}", self.state.name(), next.name());
        (self.state, self.reason) = (next, text::both_ends(reason.trim(), LONGEST_REASON).into());
        (self.retry_at, self.taken_over) = (None, None);
        if !next.is_under_way() {
            self.question = None;
        }
        self.note(&format!("[{}] {}", next.name(), self.reason));
        Ok(())
    }

    /// Back into line, unless something else is in its way.
    fn wake(&mut self, reason: &str) -> Result<()> {
        match (self.obstacle.clone(), self.question.clone()) {
            (Some(obstacle), _) => self.go(State::Blocked, &obstacle),
            (_, Some(question)) => self.go(State::Waiting, &question.text),
            _ => self.go(State::Queued, reason),
        }
    }

    /// The same, for another attempt.
    fn try_again(&mut self, reason: &str) -> Result<()> {
        self.counts.attempts += u32::from(self.counts.runs > 0);
        self.wake(reason)
    }

    pub fn note(&mut self, words: &str) {
        self.notes.push(words.trim_end().into());
    }

    pub fn tell(&mut self, text: String) {
        self.counts.news += 1;
        self.news.push(News { number: self.counts.news, text, is_told: false, lasts: false });
    }

    pub fn tell_for_good(&mut self, text: String) {
        self.tell(text);
        self.news.last_mut().into_iter().for_each(|news| news.lasts = true);
        if let Some(oldest) = self.news.iter().position(|news| news.is_told).filter(|_| self.news.len() > MOST_NEWS) {
            self.news.remove(oldest);
        }
    }

    /// On its pull request, or else on the issue. Returns the comment's key.
    pub fn comment(&mut self, pull: Option<PullNumber>, text: String) -> String {
        let key = format!("{:016x}", fastrand::u64(..));
        self.chores.push(Chore::Comment { key: key.clone(), pull, text });
        key
    }

    pub fn open_pull(&self) -> Option<PullNumber> {
        self.pull.as_ref().filter(|pull| pull.is_open).map(|pull| pull.number)
    }

    /// Its rank in the line for a slot, if it is in that. It is negative while the issue is yet to be read again.
    pub fn turn(&self) -> Option<i64> {
        let is_being_tidied = self.chores.contains(&Chore::RemoveWorkspace(self.workspace.clone()));
        (self.state == State::Queued && self.holder.is_none() && !is_being_tidied).then(|| match self.counts.runs {
            _ if self.issue.stamp.is_empty() => -1,
            0 => 1 + i64::from(self.issue.priority.unwrap_or(u32::MAX)),
            // What has been begun is finished first.
            _ => 0,
        })
    }

    /// When the daemon is next to look at it.
    pub fn alarm(&self) -> Option<Timestamp> {
        let question = self.question.as_ref().filter(|_| self.state == State::Waiting);
        self.retry_at.or(question.and_then(|question| question.until)).or(self.taken_over.map(|at| at + TAKEOVER_GRACE))
    }

    /// It takes up a slot.
    pub fn is_out(&self) -> bool {
        self.holder.is_some() || matches!(self.state, State::Pending | State::Running)
    }

    pub fn summary(&self) -> Summary {
        let is_stuck = match self.state {
            State::Waiting | State::Paused | State::PendingReview | State::VerificationFailed => true,
            State::Failed => self.retry_at.is_none() || self.counts.outages >= OUTAGES_IN_PATIENCE,
            State::Abandoned => self.pull.as_ref().is_none_or(|pull| pull.is_open),
            State::Completed => !self.feedback.is_empty() && self.open_pull().is_some(),
            _ => false,
        };
        Summary {
            id: self.issue.id.clone(),
            title: self.issue.title.clone(),
            state: self.state,
            needs_person: is_stuck && !self.is_closed,
            reason: self.reason.clone(),
            branch: self.branch.clone(),
            attempts: self.counts.attempts,
            cost: self.cost,
            pull_request: self.pull.as_ref().map(|pull| pull.url.clone()),
            url: self.issue.url.clone(),
            session: self.site.as_ref().map(|site| site.session.clone()),
            question: self.question.as_ref().map(|question| question.text.clone()),
            feedback: self.feedback.len(),
            retry_at: self.retry_at,
            updated: self.updated,
        }
    }
}

pub fn counts(all: &[Summary]) -> BTreeMap<State, usize> {
    let mut counts = BTreeMap::new();
    all.iter().for_each(|one| *counts.entry(one.state).or_default() += 1);
    counts
}

/// Words from a model or a tracker, with nothing left that a forge would take for a mention, a picture, hidden markup, a
/// command or an issue to close.
pub fn inert(words: &str) -> String {
    let (words, mut safe) =
        (text::printable(text::both_ends(words.trim(), 20_000).as_ref()).into_owned(), String::new());
    for (at, c) in words.char_indices() {
        let (before, after) = (&words[..at], &words[at + c.len_utf8()..]);
        let is_number = after.starts_with(|next: char| next.is_ascii_digit());
        let acts = match c {
            '@' | '<' => true,
            '#' => is_number,
            '!' => is_number || after.starts_with('['),
            '/' => before.is_empty() || before.ends_with('\n') || is_number && before.ends_with("issues"),
            '-' => is_number && before.get(at.saturating_sub(2)..).is_some_and(|end| end.eq_ignore_ascii_case("gh")),
            _ => false,
        };
        safe.extend([c].into_iter().chain(acts.then_some('\u{200b}')));
    }
    safe
}
