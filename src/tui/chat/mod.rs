//! The Chat pane: the conversation, whatever waits for the person, the queue and the prompt box.

mod card;
mod item;
mod reader;
mod search;
mod transcript;

pub use card::Approve;
use card::{Card, Choice, Matter};
use item::Kind;
use ratatui::layout::{Position, Rect};
use ratatui::style::Style;
pub use reader::{Browse, Read, Reader};

use super::app::Global;
use super::component::{Component, Cx, Effect, Menu, Mouse, Move, Pane, Tab, cut_bottom, cut_left, cut_top, inset};
use super::dialog::{Entry, Picker};
use super::look::{Action, Actions, Offers, Role};
use super::prompt::{Compose, Edit, Prompt};
use super::slash;
use super::terminal::Canvas;
use super::text::Row;
use crate::protocol::{Activity, Answer, Command, Delivery, Delta, Draft, Event, Queued, Status};
use crate::runtime::{Drafts, Session};
use crate::util::text;

pub const TITLE: &str = "Chat";
const MOST_QUEUE_ROWS: usize = 4;
const LEAST_ROWS_FOR_STRIPS: u16 = 10;

pub struct Chat {
    reader: Reader,
    prompt: Prompt,
    card: Option<Card>,
    status: Status,
    /// The prompt box holds the plan, and sending it accepts it.
    is_editing_plan: bool,
    /// What is in the prompt box was begun before the card came, and so is no answer to it.
    is_draft_older: bool,
    /// What is under way and has no line in the conversation yet.
    under_way: String,
    /// The other panes' lines.
    pub strips: Vec<Row>,
    /// The last click was on the card.
    is_card_armed: bool,
    queue_area: Rect,
    folder: String,
}

impl Chat {
    pub fn new(session: &Session, drafts: Drafts, adopts_draft: bool, cx: &Cx) -> Self {
        let folder = &session.runtime.config.paths.folder;
        let inside_home =
            std::env::home_dir().and_then(|home| Some(std::path::Path::new("~").join(folder.strip_prefix(home).ok()?)));
        Self {
            reader: Reader::new(session.runtime.clone(), session.id().clone(), session.opened_at, cx),
            prompt: Prompt::new(drafts, &session.runtime.config, adopts_draft),
            card: None,
            status: Status::default(),
            is_editing_plan: false,
            is_draft_older: false,
            under_way: String::new(),
            strips: Vec::new(),
            is_card_armed: false,
            queue_area: Rect::default(),
            folder: inside_home.as_ref().unwrap_or(folder).display().to_string(),
        }
    }

    pub fn notice(&mut self, text: &str) {
        self.reader.transcript.note(Kind::Notice, text);
    }

    pub fn error(&mut self, text: &str) {
        self.reader.transcript.note(Kind::Error, text);
    }

    /// What a command printed: lines with colours of their own, then plain text.
    pub fn output(&mut self, command: &str, lines: Vec<Vec<(Role, String)>>, text: &str) {
        self.reader.transcript.output(command, lines, text);
        self.reader.follow();
    }

    pub fn set_draft(&mut self, draft: Draft) {
        self.reader.stop_reading();
        self.prompt.swap(draft);
    }

    /// Whether what is added to it will be seen.
    pub fn is_following(&self) -> bool {
        self.reader.is_following()
    }

    pub fn has_draft(&self) -> bool {
        !self.prompt.is_empty()
    }

    pub fn copy_answer(&self, cx: &mut Cx) {
        self.reader.copy_answer(cx);
    }

    fn card(&self) -> Option<&Card> {
        self.card.as_ref().filter(|_| !self.is_editing_plan)
    }

    fn offer_composing(&self, offers: &mut Offers) {
        let (is_busy, is_empty) = (self.status.activity != Activity::Idle, self.prompt.is_empty());
        self.prompt.offer_first(offers);
        self.card().filter(|_| !self.prompt.is_completing()).into_iter().for_each(|card| card.offer(offers, is_empty));
        match (is_empty, &self.status.question) {
            (true, _) => {}
            _ if self.is_editing_plan => offers.hint(Compose::Send, "accept this plan"),
            (_, Some(_)) if !self.is_draft_older => offers.hint(Compose::Send, "answer"),
            _ if is_busy => offers.hint(Compose::Send, "steer"),
            _ => offers.hint(Compose::Send, "send"),
        }
        if is_busy || self.status.roster.is_at_work() {
            offers.hint(Global::Interrupt, "interrupt");
        }
        if self.reader.transcript.is_running_command() {
            offers.hint(Global::Background, "background");
        }
        match (is_busy, is_empty) {
            (true, false) => offers.hint(Compose::Queue, "queue"),
            (false, false) => offers.add(&[Compose::Clear]),
            (false, true) => offers.add(&[Compose::Leave]),
            (true, true) => {}
        }
        if self.is_editing_plan {
            offers.hint(Compose::DropPlan, "back");
            offers.hint(Compose::Editor, "editor");
        }
        if !self.status.queue.is_empty() {
            offers.hint(if is_empty { Compose::Earlier } else { Compose::EditQueued }, "edit queued");
            offers.add(&[Compose::EditQueued]);
        }
        if self.card().is_none() {
            offers.hint(Compose::NewLine, "new line");
        }
        self.prompt.offer(offers);
        if !self.reader.transcript.items.is_empty() && is_empty && self.card().is_none() {
            offers.hint(Read::Browse, "browse");
        }
        offers.add(Read::ALL);
    }

    fn compose(&mut self, action: Compose, cx: &mut Cx) {
        let withdraw = |queued: &Queued| Effect::Send(Command::Withdraw { id: queued.id });
        match (action, &self.status.queue[..]) {
            (Compose::Send, _) if self.is_editing_plan => {
                self.choose(Some(Choice::Send(Command::AcceptPlan { text: self.prompt.whole_text() })), cx)
            }
            (Compose::Send, _) if let Some(answer) = self.typed_answer() => {
                self.prompt.take();
                self.choose(Some(answer), cx);
            }
            // Else it would cost a summary of the conversation before it failed.
            (Compose::Send | Compose::Queue, _)
                if (1..self.prompt.whole_text().len() as u64 / 5).contains(&self.status.context_window) =>
            {
                cx.warn("That is more than the model's window holds; save it to a file, and name that");
            }
            (Compose::Earlier, _) if self.is_editing_plan => self.prompt.act(Edit::Up.into(), cx),
            (Compose::Later, _) if self.is_editing_plan => self.prompt.act(Edit::Down.into(), cx),
            (Compose::Send | Compose::Queue, _) => {
                self.reader.follow();
                self.prompt.act(action.into(), cx);
            }
            (Compose::Earlier, [.., last]) if self.prompt.is_empty() => cx.emit(withdraw(last)),
            (Compose::EditQueued, [only]) => cx.emit(withdraw(only)),
            (Compose::EditQueued, queue) => {
                let entry = |queued: &Queued| {
                    let queued = queued.clone();
                    Entry::new(text::headline(&queued.text, 200), move |cx| cx.emit(withdraw(&queued)))
                };
                cx.open(Picker::new("Edit a queued message", queue.iter().map(entry)));
            }
            (Compose::DropPlan | Compose::Clear, _) => {
                self.is_editing_plan = false;
                self.prompt.take();
            }
            (Compose::Leave, _) => cx.run(&["quit"]),
            _ => self.prompt.act(action.into(), cx),
        }
    }

    fn typed_answer(&self) -> Option<Choice> {
        // An answer such as `/tmp` only looks like a command.
        let is_answer = || {
            self.status.question.is_some()
                && self.prompt.text().starts_with('/')
                && slash::check(self.prompt.text()).is_err()
        };
        let card = self.card().filter(|_| !self.is_draft_older && (!self.prompt.is_command() || is_answer()))?;
        card.short_answer(self.prompt.text()).or_else(|| card.answer(Answer::Words(self.prompt.whole_text())))
    }

    fn choose(&mut self, choice: Option<Choice>, cx: &mut Cx) {
        match choice {
            None => {}
            Some(Choice::EditPlan(plan)) => {
                self.prompt.swap(Draft { text: text::printable(plan.trim()).into(), pastes: Vec::new() });
                self.is_editing_plan = true;
            }
            Some(Choice::Send(command)) => {
                if std::mem::take(&mut self.is_editing_plan) {
                    self.prompt.take();
                }
                // At once, so that a second press cannot answer it again.
                self.card = None;
                self.reader.follow();
                cx.emit(Effect::Send(command));
            }
        }
    }

    fn draw_queue(&mut self, canvas: &mut Canvas, room: &mut Rect, cx: &Cx) {
        let (theme, queue) = (&*cx.look.theme, &self.status.queue);
        self.queue_area = cut_bottom(room, queue.len().min(MOST_QUEUE_ROWS) as u16);
        for (queued, line) in
            queue[queue.len().saturating_sub(MOST_QUEUE_ROWS)..].iter().zip(inset(self.queue_area).rows())
        {
            let when = if queued.delivery == Delivery::Steer { "↳ next step: " } else { "↳ afterwards: " };
            let mark = if queued.delivery == Delivery::Shell { "!" } else { "" };
            let words = format!("{mark}{}", text::headline(&queued.text, line.width.into()));
            Row::of(when, theme[Role::Muted]).with(&words, Style::new()).clipped(line.width.into()).paint(canvas, line);
        }
    }

    fn draw_search(&mut self, canvas: &mut Canvas, room: &mut Rect, has_focus: bool, cx: &Cx) {
        let (Some(search), theme) = (&mut self.reader.search, &*cx.look.theme) else { return };
        let (mut line, rule) = (inset(cut_bottom(room, 1)), cut_bottom(room, 1));
        Row::of(&"─".repeat(rule.width.into()), theme[Role::Accent]).paint(canvas, rule);
        Row::of("Search", theme[Role::Accent])
            .spread(&Row::of(&search.tally(), theme[Role::Muted]), line.width.into())
            .paint(canvas, line);
        cut_left(&mut line, 7);
        search.query.draw(canvas, Rect { width: line.width.saturating_sub(16), ..line }, has_focus, "", theme);
    }

    fn draw_welcome(&self, canvas: &mut Canvas, mut area: Rect, cx: &Cx) {
        let theme = &*cx.look.theme;
        let tips = [
            ("@".into(), "mention a file"),
            ("!".into(), "run a shell command"),
            ("/plan".into(), "agree on a plan first"),
            ("/undo".into(), "take back any step"),
            (cx.key(Global::CycleMode), "change how much is done unasked"),
            (cx.key(Global::Palette), "find every command"),
        ];
        let name = Row::of("kitty ", theme[Role::Heading]).with(env!("CARGO_PKG_VERSION"), theme[Role::Muted]);
        let tips = tips.map(|(key, words): (String, _)| {
            Row::of(&key, theme[Role::Key]).fitted(11).with(words, theme[Role::Muted])
        });
        let rows: Vec<_> =
            [name, Row::of(&self.folder, theme[Role::Muted]), Row::default()].into_iter().chain(tips).collect();
        let (above, beside) = (area.height.saturating_sub(rows.len() as u16) / 2, area.width.saturating_sub(42) / 2);
        cut_top(&mut area, above);
        cut_left(&mut area, beside);
        rows.into_iter().zip(area.rows()).for_each(|(row, line)| row.clipped(line.width.into()).paint(canvas, line));
    }
}

impl Component for Chat {
    fn offer(&self, offers: &mut Offers) {
        if let Some(search) = &self.reader.search {
            offers.hint(Menu::Accept, "older");
            offers.hint(Menu::Down, "newer");
            offers.hint(Menu::Close, "done");
            offers.add(&[Menu::Up]);
            offers.add(&[Read::Search, Read::PageUp, Read::PageDown]);
            search.query.offer(offers);
        } else if let Some(item) = self.reader.cursor.and_then(|cursor| self.reader.transcript.items.get(cursor)) {
            if item.can_close() {
                offers.hint(Browse::Open, if item.is_open { "close" } else { "open" });
            }
            offers.hint(Browse::Copy, "copy");
            offers.hint(Browse::CopyCode, "copy code");
            offers.hint(Move::Back, "back");
            offers.add(Move::ALL);
            offers.hint(Read::Search, "search");
            offers.add(&[Read::OpenAll]);
        } else {
            self.offer_composing(offers);
        }
    }

    fn act(&mut self, action: Action, cx: &mut Cx) {
        let is_searching = self.reader.search.is_some();
        if let Some(read) = action.of::<Read>() {
            self.reader.read(read, cx);
        } else if let Some(browse) = action.of::<Browse>() {
            self.reader.browse(browse, cx);
        } else if let Some(step) = action.of::<Move>() {
            self.reader.step(step, cx);
        } else if let Some(compose) = action.of::<Compose>() {
            self.compose(compose, cx);
        } else if let Some(approve) = action.of::<Approve>() {
            let answer = match approve {
                Approve::Yes => Answer::Once,
                Approve::YesForSession => Answer::Session,
                Approve::No if self.prompt.is_empty() || self.is_draft_older => Answer::No,
                Approve::No => Answer::Words(self.prompt.take()),
            };
            self.choose(self.card().and_then(|card| card.answer(answer)), cx);
        } else {
            match (action.of::<Edit>(), action.of::<Menu>()) {
                (Some(edit), _) if is_searching => self.reader.edit_search(|query| query.act(edit)),
                (_, Some(Menu::Close)) if is_searching => self.reader.stop_reading(),
                (_, Some(menu)) if is_searching => self.reader.step_search(if menu == Menu::Down { -1 } else { 1 }),
                (_, Some(menu)) if !self.prompt.is_completing() => {
                    let choice = self.card.as_mut().and_then(|card| card.act(menu));
                    self.choose(choice, cx);
                }
                _ => self.prompt.act(action, cx),
            }
        }
    }

    fn insert(&mut self, text: &str, cx: &mut Cx) {
        self.is_draft_older &= !self.prompt.is_empty();
        if self.reader.search.is_some() {
            return self.reader.edit_search(|query| query.insert(text));
        }
        // Someone who types while stepping through the conversation means the prompt box.
        if self.reader.cursor.is_some() {
            self.reader.stop_reading();
        }
        self.prompt.insert(text, cx);
    }

    fn takes_text(&self) -> bool {
        true
    }

    fn mouse(&mut self, mouse: Mouse, at: Position, cx: &mut Cx) {
        let on_card = self.card().is_some_and(|card| card.contains(at));
        let was_armed = if mouse == Mouse::Press { std::mem::replace(&mut self.is_card_armed, on_card) } else { false };
        match (mouse, &mut self.card) {
            (Mouse::Press, _) if self.reader.search.is_none() && self.prompt.click(at, cx) => {
                self.reader.stop_reading()
            }
            (Mouse::Press, _) if self.queue_area.contains(at) => self.compose(Compose::EditQueued, cx),
            (Mouse::Press, Some(card)) if on_card => {
                let choice = card.click(at, was_armed);
                self.choose(choice, cx);
            }
            (Mouse::Wheel(rows), Some(card)) if on_card => card.scroll(rows),
            _ => self.reader.mouse(mouse, at, cx),
        }
    }

    fn tick(&mut self, cx: &mut Cx) {
        self.reader.tick();
        self.prompt.tick(cx);
    }

    fn draw(&mut self, canvas: &mut Canvas, mut area: Rect, has_focus: bool, cx: &mut Cx) {
        let hint = match (self.card(), &self.status) {
            _ if !has_focus => "",
            (Some(card), _) => card.hint(),
            (_, Status { activity: Activity::Working, .. }) => "Steer it, or queue what comes next",
            (_, Status { plan: Some(_), .. }) => "Say what to plan",
            _ => "Describe a task",
        };
        if self.reader.search.is_some() {
            self.draw_search(canvas, &mut area, has_focus, cx);
        } else {
            let most = area.height / if self.is_editing_plan { 1 } else { 3 };
            self.prompt.draw(
                canvas,
                &mut area,
                most.saturating_sub(1),
                has_focus && self.reader.cursor.is_none(),
                hint,
                cx,
            );
        }
        let above_prompt = area;
        for strip in self.strips.iter().rev().filter(|_| above_prompt.height > LEAST_ROWS_FOR_STRIPS) {
            let line = inset(cut_bottom(&mut area, 1));
            strip.clone().clipped(line.width.into()).paint(canvas, line);
        }
        self.draw_queue(canvas, &mut area, cx);
        self.card.iter_mut().filter(|_| !self.is_editing_plan).for_each(|card| card.draw(canvas, &mut area, cx));
        let gap = inset(cut_bottom(&mut area, 1));
        Row::of(&self.under_way, cx.look.theme[Role::Muted]).clipped(gap.width.into()).paint(canvas, gap);
        self.reader.draw(canvas, area, cx);
        if self.reader.transcript.items.is_empty() {
            self.draw_welcome(canvas, area, cx);
        }
        self.prompt.draw_completions(canvas, above_prompt, cx);
    }
}

impl Pane for Chat {
    fn tab(&self) -> Tab {
        Tab { title: TITLE, count: self.status.queue.len(), needs_person: self.card.is_some() }
    }

    fn observe(&mut self, event: &Event, cx: &mut Cx) {
        let transcript = &mut self.reader.transcript;
        if matches!(event, Event::Entry(_) | Event::Retrying { .. }) {
            self.under_way.clear();
        }
        match event {
            Event::Entry(record) => transcript.entry(record),
            Event::Delta(Delta::Text(more)) => transcript.arrive(Kind::Answer, more),
            Event::Delta(Delta::Reasoning(more)) => transcript.arrive(Kind::Reasoning, more),
            Event::Delta(Delta::Call { tool, bytes }) => {
                self.under_way =
                    format!("· {} is being written: {:.1} kB", text::headline(tool, 24), *bytes as f64 / 1e3)
            }
            Event::CallStarted { call } => transcript.open_call(call).into_iter().for_each(|item| item.run("")),
            Event::CallOutput { call, tail } => transcript.open_call(call).into_iter().for_each(|item| item.run(tail)),
            Event::Retrying { reason, wait_millis, .. } => {
                transcript.settle_arrivals(Vec::new());
                self.notice(&format!("{reason}; retrying in {} s", wait_millis.div_ceil(1000)));
            }
            Event::Checking { command } => self.under_way = format!("· checking: {}", text::headline(command, 200)),
            Event::Reviewed { .. } => {}
            Event::Waiting { reason } => self.notice(reason),
            Event::Fault { message } => self.error(message),
            Event::Returned { messages } => self.prompt.hand_back(messages, cx),
            Event::Status(status) => {
                let matter = Matter::of(status);
                if matter != Matter::of(&self.status) {
                    self.card = matter.map(|matter| Card::new(matter, cx));
                    if self.card.is_some() && self.reader.cursor.is_some() {
                        self.reader.stop_reading();
                    }
                    if std::mem::take(&mut self.is_editing_plan) {
                        self.prompt.take();
                    }
                    (self.is_draft_older, self.is_card_armed) = (!self.prompt.is_empty(), false);
                }
                self.status = Status::clone(status);
            }
        }
    }
}
