//! One live session in the workbench, with panes of its own.

use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::{BoxStream, unfold};
use tokio_util::sync::CancellationToken;

use super::board::Board;
use super::chat::Chat;
use super::component::{Cx, Effect, Pane};
use super::dialog::{Entry, Picker};
use super::diff::Diff;
use super::issues::Issues;
use super::jobs::Jobs;
use super::look::Role;
use super::tasks::Task;
use crate::commands::{NeedsChoice, roster};
use crate::git::Layout;
use crate::protocol::{self, Activity, Event, Outcome, Plan, Status};
use crate::runtime::{Drafts, Session};
use crate::serve::ssh::Remote;
use crate::util::text;

/// A session that never pauses must not keep the keys waiting.
const MOST_EVENTS_A_TICK: usize = 2000;
const BRANCH_LIFE: Duration = Duration::from_secs(1);

/// The panes after Chat, in the order of their tabs. A new pane needs only a line here.
fn panes(session: &Session, drafts: &Drafts, adopts_draft: bool, cx: &Cx) -> Vec<Box<dyn Pane>> {
    vec![
        Box::new(Board::new(session, cx)),
        Box::new(Diff::new(session, drafts.clone(), adopts_draft, cx)),
        Box::new(Jobs::new(session)),
        Box::new(Issues::new(session, cx)),
    ]
}

/// Why the person may want to look.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Alert {
    Finished,
    NeedsPerson,
}

/// What a command printed, and how it ended.
pub type Printed = (String, anyhow::Result<()>);

pub struct Seat {
    pub session: Session,
    pub chat: Chat,
    pub others: Vec<Box<dyn Pane>>,
    pub status: Status,
    /// Empty until the session has been used.
    pub title: String,
    pub branch: String,
    pub busy_since: Option<Instant>,
    /// A turn has ended while another session was in view.
    pub has_news: bool,
    /// Its work is to go on when it is closed.
    pub is_detaching: bool,
    /// The person has said that its work is to stop, even if others have it open.
    pub is_stopping: bool,
    /// The words of each command that is running.
    pub commands: Vec<(Vec<String>, Option<Task<Printed>>)>,
    /// Stops those of them that can be stopped.
    pub cancel: CancellationToken,
    events: BoxStream<'static, Event>,
    drafts: Drafts,
    branch_read_at: Option<Instant>,
}

impl Seat {
    pub fn new(session: Session, adopts_draft: bool, remote: Option<&Remote>, cx: &Cx) -> Self {
        let (drafts, events) = (session.drafts(), session.subscribe(session.opened_at));
        let mut chat = Chat::new(&session, drafts.clone(), adopts_draft, cx);
        session.runtime.config.warnings().iter().for_each(|warning| chat.notice(warning));
        Self {
            others: remote.map_or_else(|| panes(&session, &drafts, adopts_draft, cx), super::remote::panes),
            events: unfold(events, async |mut events| Some((events.next().await, events))).boxed(),
            title: session.title(),
            status: Status::default(),
            branch: String::new(),
            busy_since: None,
            has_news: false,
            is_detaching: false,
            is_stopping: false,
            commands: Vec::new(),
            cancel: CancellationToken::new(),
            branch_read_at: None,
            session,
            chat,
            drafts,
        }
    }

    /// Chat is the first.
    pub fn panes(&self) -> impl Iterator<Item = &dyn Pane> {
        [&self.chat as &dyn Pane].into_iter().chain(self.others.iter().map(Box::as_ref))
    }

    pub fn pane(&mut self, index: usize) -> &mut dyn Pane {
        match index.checked_sub(1).and_then(|index| self.others.get_mut(index)) {
            Some(pane) => pane.as_mut(),
            None => &mut self.chat,
        }
    }

    pub fn needs_person(&self) -> bool {
        self.status.question.is_some() || matches!(self.status.plan, Some(Plan::Ready(_))) && !self.is_busy()
    }

    /// Whether closing it would put nothing of the person's out of sight.
    pub fn is_blank(&self) -> bool {
        self.title.is_empty()
            && !self.is_busy()
            && !self.chat.has_draft()
            && self.panes().all(|pane| !pane.tab().needs_person)
    }

    pub fn is_busy(&self) -> bool {
        self.status.activity != Activity::Idle || self.status.roster.is_at_work()
    }

    /// What is going on in it, if anything.
    pub fn work_in_hand(&self) -> Option<String> {
        let status = self.session.status();
        // The one that is shown can be a moment behind.
        let roster = self.session.runtime.roster(self.session.id()).map_or(status.roster, Into::into);
        let turn = (status.activity != Activity::Idle).then(|| "a turn under way".into());
        let parts = turn.into_iter().chain(Some(roster::tally(&roster)).filter(|tally| !tally.is_empty()));
        Some(Vec::from_iter(parts).join(", ")).filter(|work| !work.is_empty())
    }

    pub fn tick(&mut self, cx: &mut Cx) -> Option<Alert> {
        let events: Vec<_> = std::iter::from_fn(|| cx.tasks.next(&mut self.events)).take(MOST_EVENTS_A_TICK).collect();
        if events.len() == MOST_EVENTS_A_TICK {
            cx.tasks.waker.wake_by_ref();
        }
        let alert = events.iter().filter_map(|event| self.observe(event, cx)).max();
        for (words, mut task) in std::mem::take(&mut self.commands) {
            match Task::take(&mut task) {
                Some(printed) => {
                    self.show_printed(words, printed.unwrap_or_else(|error| (String::new(), Err(error))), cx)
                }
                None => self.commands.push((words, task)),
            }
        }
        (0..=self.others.len()).for_each(|index| self.pane(index).tick(cx));
        alert
    }

    /// Read when a frame is drawn anyway, so that nothing has to watch for it.
    pub fn refresh_branch(&mut self) {
        if self.branch_read_at.is_none_or(|then| then.elapsed() > BRANCH_LIFE) {
            let layout = Layout::of(&self.session.runtime.config.paths.workspace);
            self.branch = layout.map(|layout| layout.branch().unwrap_or("detached".into())).unwrap_or_default();
            self.branch_read_at = Some(Instant::now());
        }
    }

    /// Returns once its drafts are saved and its work has stopped or been handed over, with how to go on with it.
    pub fn close(self) -> impl Future<Output = Option<String>> + Send + use<> {
        let goes_on =
            (self.is_detaching || self.session.has_other_host()) && !self.is_stopping && self.work_in_hand().is_some();
        let stops_elsewhere = self.is_stopping && self.session.has_other_host();
        let Self { session, drafts, cancel, title, .. } = self;
        cancel.cancel();
        async move {
            let id = session.id().clone();
            drafts.flush().await;
            if stops_elsewhere {
                session.send(protocol::Command::StopAll).await.ok();
            }
            match if goes_on { session.detach().await } else { session.close().await } {
                Err(error) => Some(format!("kitty: {error:#}")),
                Ok(()) if goes_on => Some(format!("It goes on in the background. Come back with: kitty attach {id}")),
                Ok(()) => (!title.is_empty()).then(|| format!("Continue with: kitty resume {id}")),
            }
        }
    }

    fn observe(&mut self, event: &Event, cx: &mut Cx) -> Option<Alert> {
        (0..=self.others.len()).for_each(|index| self.pane(index).observe(event, cx));
        match event {
            Event::Status(status) => {
                let (needed_person, question) = (self.needs_person(), self.status.question.take());
                self.status = Status::clone(status);
                if self.title.is_empty() && (status.roster.is_dispatching || !status.roster.agents.is_empty()) {
                    self.title = self.session.title();
                }
                self.busy_since = self.is_busy().then(|| self.busy_since.unwrap_or_else(Instant::now));
                (self.needs_person() && (!needed_person || question != status.question)).then_some(Alert::NeedsPerson)
            }
            Event::Entry(record) => {
                self.branch_read_at = None;
                match &record.entry {
                    protocol::Entry::Prompt { text } if self.title.is_empty() => self.title = text::headline(text, 80),
                    protocol::Entry::Direct { call } if self.title.is_empty() => {
                        self.title = format!("!{}", text::headline(&call.subject(), 79))
                    }
                    protocol::Entry::TurnEnded(Outcome::Done | Outcome::Failed { .. })
                    | protocol::Entry::RunEnded { .. } => return Some(Alert::Finished),
                    _ => {}
                }
                None
            }
            _ => None,
        }
    }

    fn show_printed(&mut self, words: Vec<String>, (text, outcome): Printed, cx: &mut Cx) {
        self.others.iter_mut().for_each(|pane| pane.command_ended());
        if !text.is_empty() || outcome.is_ok() {
            self.chat.output(&format!("/{}", words.join(" ")), Vec::new(), &text);
        }
        match outcome.map_err(|error| error.downcast::<NeedsChoice>()) {
            Ok(()) => cx.emit(Effect::Aside(Role::Good, text::headline(text.lines().next().unwrap_or_default(), 200))),
            Err(Ok(NeedsChoice { question, choices })) => {
                let entry = |(label, more): (String, Vec<String>)| {
                    let words = [&words[..], &more].concat();
                    Entry::new(label, move |cx| cx.emit(Effect::Run(words.clone())))
                };
                let entries = choices.into_iter().map(entry).chain([Entry::new("Leave things as they are", |_| {})]);
                cx.open(Picker::new(format!("/{}", words.join(" ")), entries).note(format!("{text}{question}")));
            }
            Err(Err(error)) => cx.emit(Effect::Fail(error)),
        }
    }
}
