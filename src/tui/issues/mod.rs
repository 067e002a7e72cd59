//! The Issues pane: the orchestrator's issues, or one's live log.

mod direct;
mod feed;

use std::sync::Arc;

pub use direct::Triage;
use feed::Feed;
use ratatui::layout::{Position, Rect};
use ratatui::style::Style;

use super::chat;
use super::component::{Component, Cx, Effect, Mouse, Move, Pane, Tab, cut_bottom, cut_top, inset};
use super::list::List;
use super::look::{Action, Actions, Offers, Role, Theme};
use super::tasks::Task;
use super::terminal::Canvas;
use super::text::{Breaks, Document, Format, Row, Viewer};
use crate::commands::orchestrator::{self, issue};
use crate::commands::{Shared, transcript};
use crate::forge::IssueId;
use crate::orchestrator::{State, Summary};
use crate::protocol::{Event, SessionId};
use crate::runtime::{Runtime, Session};
use crate::util::text;

const TITLE: &str = "Issues";
const LINES_A_PAGE: isize = 15;
const WIDEST_ID: usize = 12;
const WIDTH_FOR_BRANCHES: usize = 110;
const WELCOME: &str = "The orchestrator turns issues into branches and pull requests, unattended. /orchestrator init writes its workflow, \
                       and /orchestrator server start sets it going.";

pub struct Issues {
    runtime: Runtime,
    feed: Feed,
    /// It stays on its issue, wherever that moves.
    cursor: Option<IssueId>,
    list: List,
    /// With the text that it shows.
    tail: Option<(Viewer, Arc<str>)>,
    takeover: Option<Task<SessionId>>,
    is_stale: bool,
}

impl Issues {
    pub fn new(session: &Session, cx: &Cx) -> Self {
        let (runtime, feed) = (session.runtime.clone(), Feed::new(&session.runtime, cx));
        Self { runtime, feed, cursor: None, list: List::default(), tail: None, takeover: None, is_stale: false }
    }

    fn place(&self) -> usize {
        self.feed.seen.issues.iter().position(|issue| Some(&issue.id) == self.cursor.as_ref()).unwrap_or_default()
    }

    fn issue(&self) -> Option<&Summary> {
        self.feed.seen.issues.get(self.place())
    }

    fn step(&mut self, by: isize) {
        let issues = &self.feed.seen.issues;
        self.cursor =
            issues.get(self.place().saturating_add_signed(by)).or(issues.last()).map(|issue| issue.id.clone());
    }

    fn open(&mut self, id: IssueId, cx: &Cx) {
        let mut viewer = Viewer::new(Document::new(Format::Output, ""), cx);
        viewer.step(Move::Bottom);
        (self.cursor, self.feed.open, self.tail) = (Some(id.clone()), Some(id), Some((viewer, "".into())));
        self.feed.read_now(cx);
    }

    fn travel(&mut self, step: Move, cx: &mut Cx) {
        match (step, &mut self.tail) {
            (Move::Back, Some(_)) => (self.tail, self.feed.open) = (None, None),
            (step, Some((viewer, _))) => viewer.step(step),
            (Move::Back, None) => cx.emit(Effect::Focus(chat::TITLE)),
            (Move::Up, None) => self.step(-1),
            (Move::Down, None) => self.step(1),
            (Move::PageUp, None) => self.step(-LINES_A_PAGE),
            (Move::PageDown, None) => self.step(LINES_A_PAGE),
            (Move::Top, None) => self.step(isize::MIN),
            (Move::Bottom, None) => self.step(isize::MAX),
        }
    }

    fn heading(&self, width: usize, theme: &Theme) -> Row {
        let (seen, is_running) = (&self.feed.seen, self.feed.seen.health.is_running);
        let tally = if seen.issues.is_empty() { "No issues".into() } else { orchestrator::tally(&seen.issues) };
        let daemon = if is_running {
            Row::of("daemon running", theme[Role::Good])
        } else {
            Row::of("daemon stopped", theme[Role::Muted])
        };
        Row::of(&tally, theme[Role::Heading]).spread(&daemon, width)
    }
}

impl Component for Issues {
    fn offer(&self, offers: &mut Offers) {
        match (&self.tail, self.issue()) {
            (Some(_), _) => offers.hint(Move::Back, "close"),
            (None, Some(_)) => offers.hint(Triage::Open, "log"),
            (None, None) => {}
        }
        self.offer_actions(offers);
        offers.hint(Move::Back, "back");
        offers.add(Move::ALL);
    }

    fn act(&mut self, action: Action, cx: &mut Cx) {
        if let Some(triage) = action.of::<Triage>() {
            self.triage(triage, cx);
        } else if let Some(step) = action.of::<Move>() {
            self.travel(step, cx);
        }
    }

    fn mouse(&mut self, mouse: Mouse, at: Position, cx: &mut Cx) {
        match (mouse, &mut self.tail, self.list.hit(at, self.feed.seen.issues.len())) {
            (Mouse::Wheel(rows), Some((viewer, _)), _) => viewer.scroll(rows),
            (Mouse::Wheel(rows), None, _) => self.step(rows.signum()),
            (Mouse::Press, None, Some(hit)) if Some(hit) == self.list.cursor => self.triage(Triage::Open, cx),
            (Mouse::Press, None, Some(hit)) => self.cursor = Some(self.feed.seen.issues[hit].id.clone()),
            _ => {}
        }
    }

    fn tick(&mut self, cx: &mut Cx) {
        self.feed.tick(cx);
        if std::mem::take(&mut self.is_stale) {
            self.feed.read_now(cx);
        }
        if let Some(((viewer, shown), (_, log))) =
            self.tail.as_mut().zip(self.feed.seen.log.as_ref()).filter(|((_, shown), (_, log))| shown != log)
        {
            *shown = log.clone();
            viewer.replace(Document::new(Format::Output, &**log));
        }
        match Task::take(&mut self.takeover) {
            Some(Ok(session)) => {
                cx.run(&["resume", &session.0]);
                cx.emit(Effect::Focus(chat::TITLE));
                cx.toast("Its session is yours; /close hands it back");
            }
            Some(Err(error)) => cx.warn(format!("{error:#}")),
            None => {}
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, mut area: Rect, _: bool, cx: &mut Cx) {
        self.feed.hurry(cx);
        let (theme, issues, place) = (cx.look.theme.clone(), self.feed.seen.issues.clone(), self.place());
        let (heading, width) = (inset(cut_top(&mut area, 2)), usize::from(inset(area).width.max(1)));
        let wrapped = |words: &str, role, most| {
            Vec::from_iter(
                Row::of(&text::headline(words, most * width), theme[role])
                    .wrap(width, Breaks::BetweenWords)
                    .into_iter()
                    .take(most),
            )
        };
        let paint = |rows: &[Row], area: Rect, canvas: &mut Canvas| {
            rows.iter().zip(inset(area).rows()).for_each(|(row, line)| row.paint(canvas, line))
        };
        let problem = self.feed.seen.health.problems.first().unwrap_or(&self.feed.problem);
        let mut foot = if problem.is_empty() { Vec::new() } else { wrapped(problem, Role::Error, 2) };
        if let Some(issue) = issues.get(place) {
            // Once it has been seen, it stays under the cursor.
            self.cursor = Some(issue.id.clone());
            let why = issue
                .question
                .as_ref()
                .map(|question| (question, Role::Warning))
                .or((!issue.state.is_shipped()).then_some((&issue.reason, Role::Muted)));
            let said = why
                .filter(|(words, _)| !words.is_empty())
                .map(|(words, role)| wrapped(words, role, 3))
                .unwrap_or_default();
            let link = Row::of(&format!("{} ", issue.branch), theme[Role::Muted])
                .with(issue.pull_request.as_deref().unwrap_or_default(), theme[Role::Link]);
            foot.splice(..0, said.into_iter().chain([link]));
        }
        let bottom = cut_bottom(&mut area, foot.len() as u16);
        paint(&foot, bottom, canvas);
        if let Some(((viewer, _), issue)) = self.tail.as_mut().zip(issues.get(place)) {
            row(issue, issue.id.0.len().min(WIDEST_ID), width, &theme).paint(canvas, heading);
            viewer.draw(canvas, inset(area), cx);
            return;
        } else if !self.feed.is_read() {
            return;
        }
        self.heading(width, &theme).paint(canvas, heading);
        if issues.is_empty() {
            return paint(&wrapped(WELCOME, Role::Muted, 8), area, canvas);
        }
        let ids = issues.iter().map(|issue| issue.id.0.len()).max().unwrap_or_default().min(WIDEST_ID);
        self.list.cursor = Some(place);
        self.list.draw(canvas, area, issues.len(), &theme, |index, width| row(&issues[index], ids, width, &theme));
    }
}

impl Pane for Issues {
    fn tab(&self) -> Tab {
        let issues = &self.feed.seen.issues;
        let count = issues.iter().filter(|issue| issue.needs_person || issue.state == State::Running).count();
        Tab { title: TITLE, count, needs_person: issues.iter().any(|issue| issue.state == State::Waiting) }
    }

    fn observe(&mut self, _: &Event, _: &mut Cx) {}

    fn takes_over(&mut self, command: &Shared, cx: &mut Cx) -> bool {
        let Shared::Orchestrator(orchestrator::Args { command, .. }) = command else { return false };
        match command {
            None => {}
            Some(orchestrator::Command::Issue(issue::Command::Takeover { id })) => self.take_over(id, cx),
            Some(orchestrator::Command::Issue(issue::Command::Tail { id, .. })) => {
                let is_it = |issue: &&Summary| issue.id.0.eq_ignore_ascii_case(id.trim_start_matches('#'));
                let Some(issue) = self.feed.seen.issues.iter().find(is_it) else { return false };
                self.open(issue.id.clone(), cx);
            }
            Some(_) => return false,
        }
        true
    }

    fn command_ended(&mut self) {
        self.is_stale = true;
    }
}

fn look_of(issue: &Summary) -> (&'static str, &'static str, Role) {
    match issue.state {
        State::Running => ("▶", "running", Role::Accent),
        State::Pending => ("·", "pending", Role::Accent),
        State::Waiting => ("●", "asks", Role::Warning),
        State::Paused => ("‖", "paused", Role::Warning),
        State::VerificationFailed => ("✗", "unproven", Role::Error),
        State::Failed if issue.retry_at.is_some() => ("↻", "retrying", Role::Muted),
        State::Failed => ("✗", "failed", Role::Error),
        State::PendingReview => ("●", "review", Role::Warning),
        State::Queued => ("·", "queued", Role::Muted),
        State::Blocked => ("·", "blocked", Role::Muted),
        State::Abandoned => ("–", "given up", if issue.needs_person { Role::Error } else { Role::Muted }),
        State::Completed if issue.needs_person => ("●", "feedback", Role::Warning),
        State::Completed => ("✓", "done", Role::Good),
    }
}

/// With its id in a column that is `ids` wide.
fn row(issue: &Summary, ids: usize, width: usize, theme: &Theme) -> Row {
    let (mark, state, role) = look_of(issue);
    let left = Row::of(&format!("{mark} "), theme[role]).then(&Row::of(&issue.id.0, theme[Role::Key]).fitted(ids));
    let left = left.with(&format!(" {state:8} "), theme[role]).with(&issue.title, Style::new());
    if issue.attempts == 0 {
        return left;
    }
    let branch = if width >= WIDTH_FOR_BRANCHES { format!("{}  ", issue.branch) } else { String::new() };
    let pull = issue
        .pull_request
        .as_ref()
        .and_then(|url| url.rsplit('/').next())
        .map(|number| format!("#{number} "))
        .unwrap_or_default();
    let spent = format!("×{} {:>6}", issue.attempts, transcript::describe_cost(issue.cost));
    left.spread(
        &Row::of(&branch, theme[Role::Muted]).with(&pull, theme[Role::Link]).with(&spent, theme[Role::Muted]),
        width,
    )
}
