//! The Board pane: the current plan, kept live, as columns, as dependencies, or one card in full.

mod chain;
mod detail;
mod dialogs;
mod feed;
mod kanban;
mod strip;

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use detail::Detail;
use feed::Feed;
use kanban::{Column, Kanban};
use ratatui::layout::{Position, Rect};
use ratatui::style::Style;

use super::chat;
use super::component::{Component, Cx, Effect, Menu, Mouse, Move, Pane, Tab, cut_bottom, cut_left, cut_top, inset};
use super::list::List;
use super::look::{Action, Actions, Offers, Role, Theme, actions};
use super::prompt::{Edit, Editor};
use super::terminal::Canvas;
use super::text::{Breaks, Row};
use crate::board::{self, Card, Stage, State, Status, View};
use crate::commands::{Shared, lkb};
use crate::config::Config;
use crate::protocol::{Command, Entry, Event, TaskId, TaskRef};
use crate::runtime::Session;

const TITLE: &str = "Board";
/// A key that comes this soon after the screen has changed was meant for what was there before.
const REACTION: Duration = Duration::from_millis(600);
const CARDS_A_PAGE: isize = 5;

actions! {
    /// The Board pane
    Cards in "board" {
        /// Go to the column on the left
        Left,
        /// Go to the column on the right
        Right,
        /// Show this card's evidence, history and diff
        Open,
        /// Add a card
        Add,
        /// Edit this card
        Edit,
        /// Choose what this card comes after
        Link,
        /// Show only the cards with certain words
        Filter,
        /// Hand this card to the agent, until it is verified
        Hand,
        /// Claim this card, or release it
        Claim,
        /// Complete this card, by its check
        Complete,
        /// Run this card's check again
        Revalidate,
        /// Run every finished card's check again
        RevalidateAll,
        /// Reopen this card
        Reopen,
        /// Delete this card
        Delete,
        /// Raise this card's priority
        Raise,
        /// Lower this card's priority
        Lower,
        /// Switch between columns and dependencies
        Layout,
        /// Choose, start or end a plan
        Plans,
    }
}

pub struct Board {
    feed: Feed,
    board: board::Board,
    config: Config,
    is_on: bool,
    filter: Editor,
    is_typing_filter: bool,
    /// The places in the view of the cards that pass the filter: by column, and all in dependency order.
    columns: [Vec<usize>; Column::ALL.len()],
    listed: Vec<usize>,
    /// It stays on its card, wherever that moves.
    cursor: Option<TaskId>,
    /// When the cursor last had to leave a card that had gone.
    displaced_at: Option<Instant>,
    /// A new card for the cursor to go to, once it has been read.
    added: Rc<Cell<Option<TaskId>>>,
    actor: board::Actor,
    kanban: Kanban,
    /// While the dependencies are shown in place of the columns.
    chain: Option<List>,
    detail: Option<Detail>,
}

impl Board {
    pub fn new(session: &Session, cx: &Cx) -> Self {
        Self {
            feed: Feed::new(session, cx),
            board: session.board.clone(),
            config: session.runtime.config.clone(),
            is_on: true,
            filter: Editor::default(),
            is_typing_filter: false,
            columns: Default::default(),
            listed: Vec::new(),
            cursor: None,
            displaced_at: None,
            added: Rc::default(),
            actor: board::Actor::user_of(session.id()),
            kanban: Kanban::default(),
            chain: None,
            detail: None,
        }
    }

    fn view(&self) -> &View {
        &self.feed.loaded.sight.view
    }

    fn card(&self) -> Option<&Card> {
        self.view().card(self.cursor?)
    }

    /// The cursor's column, and its position there.
    fn position(&self) -> Option<(usize, usize)> {
        let place = self.view().place(self.cursor?)?;
        self.columns
            .iter()
            .enumerate()
            .find_map(|(column, places)| Some((column, places.iter().position(|other| *other == place)?)))
    }

    fn go_to(&mut self, place: Option<usize>) {
        self.cursor = place.map(|place| self.view().cards[place].task.id).or(self.cursor);
    }

    /// If its card has gone, the cursor goes to the one nearest `was`.
    fn apply_filter(&mut self, was: Option<(usize, usize)>) {
        let (loaded, query) = (self.feed.loaded.clone(), self.filter.text().to_lowercase());
        let words = Vec::from_iter(query.split_whitespace().map(memchr::memmem::Finder::new));
        let passes = Vec::from_iter(
            loaded.haystacks.iter().map(|text| words.iter().all(|word| word.find(text.as_bytes()).is_some())),
        );
        self.columns =
            loaded.columns.each_ref().map(|places| places.iter().copied().filter(|place| passes[*place]).collect());
        self.listed = (0..passes.len()).filter(|place| passes[*place]).collect();
        if self.position().is_none() {
            let near = was.and_then(|(column, at)| self.columns[column].get(at).or(self.columns[column].last()));
            let place = near.or(self.columns.iter().flatten().next()).copied();
            (self.cursor, self.detail) = (None, None);
            self.go_to(place);
        }
    }

    fn step(&mut self, by: isize) {
        let Some((column, at)) = self.position() else { return };
        let (places, at) = match &self.chain {
            Some(_) => (&self.listed, self.listed.partition_point(|place| *place < self.columns[column][at])),
            None => (&self.columns[column], at),
        };
        self.go_to(Some(places[at.saturating_add_signed(by).min(places.len() - 1)]));
    }

    fn step_across(&mut self, is_rightward: bool) {
        let Some((column, at)) = self.position() else { return };
        let has_cards = |places: &&Vec<usize>| !places.is_empty();
        let next = if is_rightward {
            self.columns[column + 1..].iter().find(has_cards)
        } else {
            self.columns[..column].iter().rfind(has_cards)
        };
        self.go_to(next.map(|places| places[at.min(places.len() - 1)]));
    }

    fn travel(&mut self, step: Move, cx: &mut Cx) {
        let page = if self.chain.is_some() { 4 * CARDS_A_PAGE } else { CARDS_A_PAGE };
        match (step, &mut self.detail) {
            (Move::Back, Some(_)) => self.detail = None,
            (step, Some(detail)) => detail.viewer.iter_mut().for_each(|viewer| viewer.step(step)),
            (Move::Back, None) if !self.filter.is_empty() => self.clear_filter(),
            (Move::Back, None) => cx.emit(Effect::Focus(chat::TITLE)),
            (Move::Up, None) => self.step(-1),
            (Move::Down, None) => self.step(1),
            (Move::PageUp, None) => self.step(-page),
            (Move::PageDown, None) => self.step(page),
            (Move::Top, None) => self.step(isize::MIN),
            (Move::Bottom, None) => self.step(isize::MAX),
        }
    }

    fn clear_filter(&mut self) {
        (self.filter, self.is_typing_filter) = (Editor::default(), false);
        self.apply_filter(None);
    }

    fn read_detail(&mut self, cx: &Cx) {
        self.detail.iter_mut().for_each(|detail| detail.read(self.feed.loaded.clone(), self.config.clone(), cx));
    }

    fn act_on_board(&mut self, action: Cards, cx: &mut Cx) -> Result<()> {
        let board = self.board.at_root().on_plan(self.view().plan.as_ref().map(|plan| plan.id));
        let run = |words: &[&str], cx: &mut Cx| cx.emit(Effect::Run(dialogs::command(self.view(), words)));
        let loaded = self.feed.loaded.clone();
        let chosen =
            self.cursor.and_then(|id| Some((loaded.sight.view.card(id)?, loaded.sight.plan.as_ref()?, id.to_string())));
        match (action, chosen) {
            (Cards::Left | Cards::Right, _) => self.step_across(action == Cards::Right),
            (Cards::Open, _) => {
                self.detail = self.cursor.filter(|_| self.detail.is_none()).map(Detail::new);
                self.read_detail(cx);
            }
            (Cards::Add, _) => cx.open(dialogs::add(board, self.added.clone())),
            (Cards::Filter, _) => self.is_typing_filter = true,
            (Cards::RevalidateAll, _) => run(&["revalidate", "--all"], cx),
            (Cards::Layout, _) => self.chain = self.chain.is_none().then(List::default),
            (Cards::Plans, _) => cx.open(dialogs::plans(&self.board, self.view())?),
            (_, None) => {}
            _ if self.displaced_at.is_some_and(|then| then.elapsed() < REACTION) => {
                cx.warn("That card has just gone, so nothing was done");
            }
            (Cards::Edit, Some((card, plan, _))) => cx.open(dialogs::edit(board, plan.clone(), &card.task)),
            (Cards::Link, Some((card, ..))) => cx.open(dialogs::link(self.view(), &card.task)),
            (Cards::Delete, Some((card, ..))) => cx.open(dialogs::delete(self.view(), &card.task)),
            (Cards::Hand, Some((card, plan, id))) => {
                let (goal, text) =
                    (TaskRef { plan: plan.heading.id, task: card.task.id }, plan.hand_over(&self.actor, card.task.id)?);
                cx.emit(Effect::Send(Command::Pursue { goal, text, attachments: Vec::new() }));
                cx.toast(format!("Handed {id} to the agent"));
            }
            (Cards::Claim, Some((card, _, id))) => match card.owner.as_ref().zip(card.task.claim.as_ref()) {
                None => run(&["claim", &id], cx),
                Some((_, claim)) if self.actor.holds(claim) => run(&["release", &id], cx),
                Some((owner, _)) => cx.open(dialogs::release(self.view(), &card.task, owner)),
            },
            (Cards::Complete, Some((.., id))) => run(&["complete", &id], cx),
            (Cards::Revalidate, Some((.., id))) => run(&["revalidate", &id], cx),
            (Cards::Reopen, Some((.., id))) => run(&["reopen", &id], cx),
            (Cards::Raise | Cards::Lower, Some((card, plan, _))) => {
                plan.update(&self.actor, |update| {
                    let task = update.graph.task(card.task.id)?;
                    let priority = Some(task.priority.saturating_add(if action == Cards::Raise { 1 } else { -1 }));
                    update.edit(task, &board::Patch { priority, ..Default::default() })
                })?;
            }
        }
        Ok(())
    }

    fn offer_card(Card { task, status, owner, .. }: &Card, offers: &mut Offers) {
        if !matches!(status, Status::Blocked | Status::Done | Status::Verified) {
            offers.hint(Cards::Hand, "to agent");
        }
        if task.stage != Stage::Open {
            offers.hint(Cards::Revalidate, "recheck");
            offers.hint(Cards::Reopen, "reopen");
        }
        if !task.is_finished() {
            offers.hint(Cards::Complete, "complete");
        }
        offers.hint(Cards::Edit, "edit");
        offers.hint(Cards::Link, "link");
        if !task.is_finished() {
            offers.hint(Cards::Claim, if owner.is_some() { "release" } else { "claim" });
            offers.add(&[Cards::Raise, Cards::Lower]);
        }
        offers.hint(Cards::Delete, "delete");
    }

    fn draw_heading(&self, canvas: &mut Canvas, line: Rect, theme: &Theme) {
        let Some(plan) = &self.view().plan else { return };
        let state = if plan.state == State::Active { String::new() } else { format!(" {}", plan.state.name()) };
        let name = Row::of(&plan.name, theme[Role::Heading]).with(&state, theme[Role::Warning]);
        let name = name.with(if self.is_on { "" } else { " off for agents" }, theme[Role::Warning]);
        let progress = strip::progress(self.view(), usize::from(line.width).saturating_sub(name.width() + 2), theme);
        name.spread(&progress, line.width.into()).paint(canvas, line);
    }

    fn strip(&self, width: usize, theme: &Theme) -> Option<Row> {
        let view = Some(self.view()).filter(|view| self.is_on && !view.cards.is_empty())?;
        view.plan.as_ref().filter(|plan| plan.state == State::Active)?;
        let first = |column: Column| Some(&view.cards[*self.feed.loaded.columns[column as usize].first()?]);
        let next = first(Column::Running).or(first(Column::Failed)).or(first(Column::ToDo));
        let progress = strip::progress(view, if next.is_some() { width / 2 } else { width }, theme);
        Some(next.iter().fold(progress, |row, card| {
            row.with(&format!("  {} ", card.status.mark()), kanban::ink(kanban::role(card.status), theme))
                .with(&card.task.subject, Style::new())
        }))
    }

    fn why_empty(&self, cx: &Cx) -> Option<String> {
        match () {
            () if !self.feed.problem.is_empty() => Some(self.feed.problem.clone()),
            () if !self.feed.is_current => Some(String::new()),
            () if self.view().cards.is_empty() => Some(format!(
                "No tasks yet. The agent puts its work here, and so can you: press {}.",
                cx.key(Cards::Add)
            )),
            () => self.listed.is_empty().then(|| "No card has those words.".into()),
        }
    }
}

impl Component for Board {
    fn offer(&self, offers: &mut Offers) {
        if self.is_typing_filter {
            offers.hint(Menu::Accept, "done");
            offers.hint(Menu::Close, "clear");
            offers.add(&[Menu::Down]);
            return self.filter.offer(offers);
        }
        let card = self.card();
        if self.detail.is_some() {
            offers.hint(Move::Back, "close");
            offers.add(&[Cards::Open]);
        } else {
            offers.add(if self.chain.is_none() { &[Cards::Left, Cards::Right] } else { &[] });
            card.iter().for_each(|_| offers.hint(Cards::Open, "open"));
            offers.hint(Cards::Add, "add");
            card.iter()
                .for_each(|_| offers.hint(Cards::Layout, if self.chain.is_some() { "columns" } else { "order" }));
        }
        card.into_iter().for_each(|card| Self::offer_card(card, offers));
        if self.detail.is_none() {
            offers.hint(Cards::Filter, "filter");
            offers.hint(Cards::Plans, "plans");
            offers.add(&[Cards::RevalidateAll]);
        }
        offers.hint(Move::Back, "back");
        offers.add(Move::ALL);
    }

    fn act(&mut self, action: Action, cx: &mut Cx) {
        if let Some(cards) = action.of::<Cards>() {
            self.act_on_board(cards, cx).unwrap_or_else(|error| cx.emit(Effect::Fail(error)));
        } else if let Some(step) = action.of::<Move>() {
            self.travel(step, cx);
        } else if let Some(edit) = action.of::<Edit>() {
            self.filter.act(edit);
            self.apply_filter(None);
        } else if action.of::<Menu>() == Some(Menu::Close) {
            self.clear_filter();
        } else {
            self.is_typing_filter = false;
        }
    }

    fn insert(&mut self, text: &str, _: &mut Cx) {
        if self.is_typing_filter {
            self.filter.insert(text);
            self.apply_filter(None);
        }
    }

    fn takes_text(&self) -> bool {
        self.is_typing_filter
    }

    fn mouse(&mut self, mouse: Mouse, at: Position, cx: &mut Cx) {
        let hit = match &self.chain {
            Some(list) => list.hit(at, self.listed.len()).map(|at| self.listed[at]),
            None => self.kanban.hit(at).and_then(|id| self.view().place(id)),
        };
        let is_on_cursor = hit.is_some() && hit == self.cursor.and_then(|id| self.view().place(id));
        match (mouse, &mut self.detail) {
            (Mouse::Wheel(rows), Some(detail)) => detail.viewer.iter_mut().for_each(|viewer| viewer.scroll(rows)),
            (Mouse::Wheel(rows), None) => self.step(rows.signum()),
            (Mouse::Press, None) if is_on_cursor => self.act(Cards::Open.into(), cx),
            (Mouse::Press, None) => self.go_to(hit),
            _ => {}
        }
    }

    fn tick(&mut self, cx: &mut Cx) {
        let was = self.feed.pace.is_reading().then(|| self.position()).flatten();
        if self.feed.tick(cx) {
            if let Some(id) = self.added.get().filter(|id| self.view().card(*id).is_some()) {
                (self.cursor, self.filter) = (Some(id), Editor::default());
                self.added.set(None);
            }
            let before = self.cursor;
            self.apply_filter(was);
            self.displaced_at = before.filter(|_| before != self.cursor).map(|_| Instant::now()).or(self.displaced_at);
            self.read_detail(cx);
        }
        self.detail.iter_mut().for_each(|detail| detail.tick(cx));
    }

    fn draw(&mut self, canvas: &mut Canvas, mut area: Rect, has_focus: bool, cx: &mut Cx) {
        self.feed.follow(cx);
        let (theme, loaded, position) = (&*cx.look.theme, self.feed.loaded.clone(), self.position());
        if let Some((card, detail)) =
            self.detail.as_mut().and_then(|detail| Some((loaded.sight.view.card(detail.id)?, detail)))
        {
            return detail.draw(canvas, area, card, cx);
        }
        self.draw_heading(canvas, inset(cut_top(&mut area, 2)), theme);
        if self.is_typing_filter || !self.filter.is_empty() {
            let mut line = inset(cut_bottom(&mut area, 1));
            Row::of("Filter", theme[Role::Accent]).paint(canvas, cut_left(&mut line, 7));
            self.filter.draw(
                canvas,
                line,
                has_focus && self.is_typing_filter,
                "words, an id, a status or @owner",
                theme,
            );
        }
        if let Some(why) = self.why_empty(cx) {
            let (area, role) = (inset(area), if self.feed.problem.is_empty() { Role::Muted } else { Role::Error });
            let rows = Row::of(&why, theme[role]).wrap(area.width.max(1).into(), Breaks::BetweenWords);
            rows.iter().zip(area.rows()).for_each(|(row, line)| row.paint(canvas, line));
        } else if let Some(list) = &mut self.chain {
            list.cursor =
                position.map(|(column, at)| self.listed.partition_point(|place| *place < self.columns[column][at]));
            chain::draw(list, canvas, area, &loaded, &self.listed, theme);
        } else {
            self.kanban.draw(canvas, area, (&loaded.sight.view.cards, &self.columns), (position, has_focus), theme);
        }
    }
}

impl Pane for Board {
    fn tab(&self) -> Tab {
        let count = |statuses: &[Status]| statuses.iter().map(|status| self.view().count(*status)).sum::<usize>();
        let open = count(&[Status::Blocked, Status::Ready, Status::Running, Status::Failed]);
        Tab { title: TITLE, count: open, needs_person: false }
    }

    fn strips(&self, width: usize, theme: &Theme) -> Vec<Row> {
        Vec::from_iter(self.strip(width, theme))
    }

    fn observe(&mut self, event: &Event, _: &mut Cx) {
        match event {
            Event::Status(status) => self.is_on = status.has_board,
            // The files say so too, unless there are too many folders to watch.
            Event::Entry(record) if let Entry::Result(result) = &record.entry => {
                self.feed.pace.is_wanted |= result.change.is_some() && self.feed.loaded.sight.files.is_some();
            }
            _ => {}
        }
    }

    fn takes_over(&mut self, command: &Shared, _: &mut Cx) -> bool {
        let is_own = matches!(
            command,
            Shared::Lkb(lkb::Args { command: Some(lkb::Command::Board { compact: false }), plan: None, .. })
        );
        self.detail.take_if(|_| is_own);
        is_own
    }
}
