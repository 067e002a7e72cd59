//! The Jobs pane: the live tree of agents and jobs, or one of them in full.

mod detail;
mod strips;

use std::sync::Arc;
use std::time::Duration;

use detail::Detail;
use ratatui::layout::{Position, Rect};
use ratatui::style::Style;

use super::chat::{self, Browse};
use super::component::{Component, Cx, Effect, Mouse, Move, Pane, Tab, cut_top, inset};
use super::dialog::{Ask, Entry, Picker};
use super::list::List;
use super::look::{Action, Actions, Offers, Role, Theme, actions};
use super::tasks::Task;
use super::terminal::Canvas;
use super::text::{Breaks, Row};
use crate::commands::roster::{self, Line};
use crate::protocol::{self, Command, Direction, Event, Roster, SessionId, Standing, Target};
use crate::runtime::{Runtime, Session};

const TITLE: &str = "Jobs";
const CLOCK_STEP: Duration = Duration::from_secs(1);
const LINES_A_PAGE: isize = 15;
const WIDEST_NAME: usize = 22;

actions! {
    /// The Jobs pane
    Direct in "jobs" {
        /// Show this agent's transcript, or this job's log
        Open,
        /// Send this agent a message, or this job a line of input
        Message,
        /// Pause this agent or job, or let it go on
        Pause,
        /// Stop this agent or job
        Stop,
        /// Open this job's link in the browser
        Visit,
        /// Show or hide what has ended
        Ended,
    }
}

pub struct Jobs {
    runtime: Runtime,
    lead: SessionId,
    roster: Arc<Roster>,
    lines: Vec<Line>,
    hides_ended: bool,
    /// It stays on its agent or job, wherever that moves.
    cursor: Option<Target>,
    list: List,
    detail: Option<Detail>,
    /// The person has just come back, and is yet to say anything.
    is_recapping: bool,
    /// Wakes the screen for the times to move on.
    clock: Option<Task<()>>,
}

impl Jobs {
    pub fn new(session: &Session) -> Self {
        Self {
            runtime: session.runtime.clone(),
            lead: session.id().clone(),
            roster: Arc::default(),
            lines: Vec::new(),
            hides_ended: false,
            cursor: None,
            list: List::default(),
            detail: None,
            is_recapping: session.is_attached || session.opened_at.0 > 0,
            clock: None,
        }
    }

    fn place(&self) -> Option<usize> {
        self.lines.iter().position(|line| Some(&line.target) == self.cursor.as_ref())
    }

    fn line(&self) -> Option<&Line> {
        self.lines.get(self.place()?)
    }

    fn arrange(&mut self) {
        let (was, open) = (self.place(), self.detail.as_ref().and(self.cursor.clone()));
        self.lines = roster::tree(&self.roster);
        self.lines.retain(|line| {
            !self.hides_ended
                || line.state.is_live()
                || line.state == Standing::Idle
                || Some(&line.target) == open.as_ref()
        });
        if self.place().is_none() {
            self.detail = None;
            self.go_to(was.unwrap_or_default());
        }
    }

    fn go_to(&mut self, place: usize) {
        self.cursor = self.lines.get(place).or(self.lines.last()).map(|line| line.target.clone());
    }

    fn step(&mut self, by: isize) {
        self.go_to(self.place().unwrap_or_default().saturating_add_signed(by));
    }

    fn travel(&mut self, step: Move, cx: &mut Cx) {
        match (step, &mut self.detail) {
            (Move::Back, Some(_)) => self.detail = None,
            (step, Some(detail)) => detail.step(step, cx),
            (Move::Back, None) => cx.emit(Effect::Focus(chat::TITLE)),
            (Move::Up, None) => self.step(-1),
            (Move::Down, None) => self.step(1),
            (Move::PageUp, None) => self.step(-LINES_A_PAGE),
            (Move::PageDown, None) => self.step(LINES_A_PAGE),
            (Move::Top, None) => self.step(isize::MIN),
            (Move::Bottom, None) => self.step(isize::MAX),
        }
    }

    fn direct(&mut self, action: Direct, cx: &mut Cx) {
        if action == Direct::Ended {
            self.hides_ended ^= true;
            return self.arrange();
        }
        let Some(line) = self.line().cloned() else { return };
        let target = line.target.clone();
        let send = move |direction| Effect::Send(Command::Direct { target: target.clone(), direction });
        match action {
            Direct::Open => self.detail = Some(Detail::new(&self.runtime, &self.lead, &line, cx)),
            Direct::Message => {
                let note = if line.session.is_some() {
                    "It reads this before its next step."
                } else {
                    "A line for its input."
                };
                cx.open(Ask::new(format!("To {}", line.name), note, move |text, cx| {
                    cx.emit(Effect::Close);
                    cx.emit(send(Direction::Message(text.into())));
                    Ok(())
                }));
            }
            Direct::Pause if line.state == Standing::Paused => cx.emit(send(Direction::Resume)),
            Direct::Pause => cx.emit(send(Direction::Pause)),
            Direct::Stop => {
                let entries =
                    [Entry::new("Stop it", move |cx| cx.emit(send(Direction::Stop))), Entry::new("Leave it", |_| {})];
                cx.open(Picker::new(format!("Stop {}?", line.name), entries).note(line.doing));
            }
            Direct::Visit => {
                let visit = |link: &String| {
                    let link = link.clone();
                    Entry::new(link.clone(), move |cx| cx.visit(&link))
                };
                match &line.links[..] {
                    [only] => visit(only).choose(cx),
                    links => cx.open(Picker::new("Open", links.iter().map(visit))),
                }
            }
            Direct::Ended => {}
        }
    }
}

impl Component for Jobs {
    fn offer(&self, offers: &mut Offers) {
        match &self.detail {
            Some(detail) => {
                offers.hint(Move::Back, "close");
                detail.offer(offers);
            }
            None => self.line().iter().for_each(|_| offers.hint(Direct::Open, "open")),
        }
        if let Some(line) = self.line() {
            if line.takes_messages {
                offers.hint(Direct::Message, if line.session.is_some() { "message" } else { "input" });
            }
            if line.state.is_live() {
                offers.hint(Direct::Pause, if line.state == Standing::Paused { "go on" } else { "pause" });
                offers.hint(Direct::Stop, "stop");
            }
            line.links.first().iter().for_each(|_| offers.hint(Direct::Visit, "browser"));
        }
        if self.detail.is_none() && (self.hides_ended || !self.lines.is_empty()) {
            offers.hint(Direct::Ended, if self.hides_ended { "show ended" } else { "hide ended" });
        }
        offers.hint(Move::Back, "back");
        offers.add(Move::ALL);
    }

    fn act(&mut self, action: Action, cx: &mut Cx) {
        if let Some(direct) = action.of::<Direct>() {
            self.direct(direct, cx);
        } else if let Some(step) = action.of::<Move>() {
            self.travel(step, cx);
        } else if let Some((browse, detail)) = action.of::<Browse>().zip(self.detail.as_mut()) {
            detail.browse(browse, cx);
        }
    }

    fn mouse(&mut self, mouse: Mouse, at: Position, cx: &mut Cx) {
        match (mouse, &mut self.detail, self.list.hit(at, self.lines.len())) {
            (_, Some(detail), _) => detail.mouse(mouse, at, cx),
            (Mouse::Wheel(rows), ..) => self.step(rows.signum()),
            (Mouse::Press, _, Some(hit)) if Some(hit) == self.list.cursor => self.direct(Direct::Open, cx),
            (Mouse::Press, _, Some(hit)) => self.go_to(hit),
            _ => {}
        }
    }

    fn tick(&mut self, cx: &mut Cx) {
        Task::take(&mut self.clock);
        self.detail.iter_mut().for_each(|detail| detail.tick(cx));
    }

    fn draw(&mut self, canvas: &mut Canvas, mut area: Rect, _: bool, cx: &mut Cx) {
        if self.clock.is_none() && self.lines.iter().any(|line| line.state.is_live()) {
            self.clock = Some(cx.tasks.run_after(CLOCK_STEP, || Ok(())));
        }
        let (theme, place, heading) = (cx.look.theme.clone(), self.place(), inset(cut_top(&mut area, 2)));
        if let Some((detail, line)) = self.detail.as_mut().zip(place.map(|place| &self.lines[place])) {
            row(line, 0, heading.width.into(), &theme).paint(canvas, heading);
            return detail.draw(canvas, area, line.state, cx);
        }
        let tally = Some(roster::tally(&self.roster)).filter(|tally| !tally.is_empty());
        Row::of(tally.as_deref().unwrap_or("Nothing is running"), theme[Role::Heading]).paint(canvas, heading);
        if self.lines.is_empty() {
            let hint = format!(
                "Agents and background jobs show here. /lkb run has workers do the board's tasks, and {} sends a running command to the background.",
                cx.key(super::app::Global::Background)
            );
            let rows = Row::of(&hint, theme[Role::Muted]).wrap(inset(area).width.max(1).into(), Breaks::BetweenWords);
            return rows.iter().zip(inset(area).rows()).for_each(|(row, line)| row.paint(canvas, line));
        }
        let names = self.lines.iter().map(|line| line.indented_name().len()).max().unwrap_or_default().min(WIDEST_NAME);
        self.list.cursor = place;
        self.list
            .draw(canvas, area, self.lines.len(), &theme, |index, width| row(&self.lines[index], names, width, &theme));
    }
}

impl Pane for Jobs {
    fn tab(&self) -> Tab {
        let needs_person = self.roster.agents.iter().any(|agent| agent.state == Standing::Waiting);
        Tab { title: TITLE, count: self.roster.live_agents() + self.roster.live_jobs(), needs_person }
    }

    fn strips(&self, _: usize, theme: &Theme) -> Vec<Row> {
        let recap = if self.is_recapping { strips::recap(&self.roster, theme) } else { Vec::new() };
        recap.into_iter().chain(strips::under_way(&self.roster, theme)).collect()
    }

    fn observe(&mut self, event: &Event, _: &mut Cx) {
        match event {
            Event::Status(status) if status.roster != self.roster => {
                self.roster = status.roster.clone();
                self.arrange();
            }
            Event::Entry(record) if matches!(record.entry, protocol::Entry::Prompt { .. }) => self.is_recapping = false,
            _ => {}
        }
    }
}

fn look_of(state: Standing) -> (&'static str, Role) {
    match state {
        Standing::Queued => ("·", Role::Muted),
        Standing::Running => ("▶", Role::Accent),
        Standing::Waiting => ("●", Role::Warning),
        Standing::Paused => ("‖", Role::Warning),
        Standing::Idle => ("○", Role::Muted),
        Standing::Done => ("✓", Role::Good),
        Standing::Failed => ("✗", Role::Error),
        Standing::Stopped => ("–", Role::Muted),
    }
}

/// With its name in a column that is `names` wide, if that is not zero.
fn row(line: &Line, names: usize, width: usize, theme: &Theme) -> Row {
    let ((mark, role), name) = (look_of(line.state), Row::of(&line.indented_name(), theme[Role::Key]));
    let left = Row::of(&format!("{mark} "), theme[role]).then(&if names > 0 { name.fitted(names) } else { name });
    let left = left.with(&format!(" {:7} ", line.state.name()), theme[role]);
    let left = line.links.iter().fold(left, |row, link| row.with(link, theme[Role::Link]).with(" ", Style::new()));
    let doing = if line.state.is_live() { Style::new() } else { theme[Role::Muted] };
    left.with(&line.doing, doing)
        .spread(&Row::of(&format!("{} {:>6}", line.spent, line.time()), theme[Role::Muted]), width)
}
