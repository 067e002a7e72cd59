//! What waits for the person, above the prompt box: an approval, the model's question, or a plan.

use std::sync::Arc;

use ratatui::layout::{Position, Rect};
use ratatui::style::Style;

use crate::protocol::{Answer, Command, Mode, Plan, Question, QuestionKind, Status};
use crate::runtime::transcript::describe_grants;
use crate::tui::component::{Cx, Menu, cut_bottom, cut_top, inset};
use crate::tui::list::List;
use crate::tui::look::{Offers, Role, actions};
use crate::tui::terminal::Canvas;
use crate::tui::text::{Document, Format, Row, Viewer};
use crate::util::text;

/// A longer choice might be cut short in the list, so it is given in full above it.
const SHORT_CHOICE: usize = 56;

actions! {
    /// Approvals
    Approve in "approval" {
        /// Allow this once
        Yes,
        /// Allow this for the rest of the session
        YesForSession,
        /// Refuse, with whatever you have typed as the reason
        No,
    }
}

#[derive(Clone, PartialEq)]
pub enum Matter {
    Question(Question),
    Plan(Arc<str>),
}

#[derive(Clone)]
pub enum Choice {
    Send(Command),
    EditPlan(Arc<str>),
}

pub struct Card {
    matter: Matter,
    title: String,
    text: Viewer,
    choices: Vec<(String, Choice)>,
    list: List,
    area: Rect,
    has_hidden_text: bool,
}

impl Matter {
    pub fn of(status: &Status) -> Option<Self> {
        match (&status.question, &status.plan) {
            (Some(question), _) => Some(Self::Question(question.clone())),
            (None, Some(Plan::Ready(plan))) => Some(Self::Plan(plan.clone())),
            _ => None,
        }
    }
}

impl Card {
    pub fn new(matter: Matter, cx: &Cx) -> Self {
        let (title, text, choices) = match &matter {
            Matter::Question(question) => pose(question),
            Matter::Plan(plan) => {
                let choices = vec![
                    (
                        "Accept it, and carry it out in auto".into(),
                        Choice::Send(Command::AcceptPlan { text: plan.to_string() }),
                    ),
                    ("Edit it first".into(), Choice::EditPlan(plan.clone())),
                    (
                        "Stop planning, and stay read-only".into(),
                        Choice::Send(Command::UseMode { mode: Mode::ReadOnly }),
                    ),
                ];
                ("Go ahead with this plan?", Document::new(Format::Prose, ""), choices)
            }
        };
        let title = match &matter {
            Matter::Question(Question { asker: Some(asker), kind: QuestionKind::Choice, .. }) => {
                format!("{asker} asks")
            }
            Matter::Question(Question { asker: Some(asker), .. }) => format!("{asker} asks: {title}"),
            _ => title.into(),
        };
        Self {
            matter,
            title,
            text: Viewer::new(text, cx),
            choices,
            list: List::at(Some(0)),
            area: Rect::default(),
            has_hidden_text: false,
        }
    }

    /// What typing in the prompt box is for.
    pub fn hint(&self) -> &'static str {
        match &self.matter {
            Matter::Plan(_) => "Or say what to change",
            Matter::Question(Question { kind: QuestionKind::Choice, choices, .. }) if choices.is_empty() => {
                "Write your answer"
            }
            Matter::Question(Question { kind: QuestionKind::Choice, .. }) => "Or write your own answer",
            Matter::Question(_) => "Or say what to do instead",
        }
    }

    /// Nothing can be answered until it has been on the screen.
    pub fn offer(&self, offers: &mut Offers, is_box_empty: bool) {
        if self.area.is_empty() {
            return;
        }
        if is_box_empty && !self.choices.is_empty() {
            offers.hint(Menu::Accept, "choose");
            offers.add(&[Menu::Up, Menu::Down]);
        }
        if let Matter::Question(Question { kind: QuestionKind::Call | QuestionKind::Edit, grants, .. }) = &self.matter {
            offers.hint(Approve::Yes, "yes");
            offers.hint(Approve::No, "no");
            if !grants.is_empty() {
                offers.hint(Approve::YesForSession, "yes for the session");
            }
        }
        if self.has_hidden_text {
            offers.add(&[Menu::PageUp, Menu::PageDown]);
        }
    }

    pub fn act(&mut self, action: Menu) -> Option<Choice> {
        match action {
            Menu::Accept => return self.choice(self.list.cursor?),
            Menu::PageUp => self.text.scroll(-self.text.page()),
            Menu::PageDown => self.text.scroll(self.text.page()),
            _ => self.list.act(action, self.choices.len()),
        }
        None
    }

    pub fn answer(&self, answer: Answer) -> Option<Choice> {
        let Matter::Question(question) = &self.matter else { return None };
        Some(Choice::Send(Command::Answer { question: question.id, answer }))
    }

    /// What these words mean if they are only a choice's number, a yes or a no.
    pub fn short_answer(&self, words: &str) -> Option<Choice> {
        let is_open = matches!(&self.matter, Matter::Question(Question { kind: QuestionKind::Choice, .. }));
        let words = words.trim().to_lowercase();
        match words.as_str() {
            _ if self.area.is_empty() => None,
            // The model's choices may themselves be numbers.
            _ if is_open && self.choices.iter().any(|(label, _)| label.to_lowercase() == words) => None,
            "y" | "yes" | "ok" | "okay" if !is_open => self.choice(0),
            "n" | "no" if !is_open => self.answer(Answer::No),
            number => self.choice(number.parse::<usize>().ok()?.checked_sub(1)?),
        }
    }

    pub fn contains(&self, at: Position) -> bool {
        self.area.contains(at)
    }

    pub fn scroll(&mut self, rows: isize) {
        self.text.scroll(rows);
    }

    /// A click chooses only what is already under the cursor, so that the one that focuses the window approves nothing.
    pub fn click(&mut self, at: Position, was_armed: bool) -> Option<Choice> {
        let hit = self.list.hit(at, self.choices.len())?;
        (self.list.cursor.replace(hit) == Some(hit) && was_armed).then(|| self.choice(hit))?
    }

    fn choice(&self, index: usize) -> Option<Choice> {
        self.choices.get(index).map(|(_, choice)| choice.clone())
    }

    /// Takes the rows that it needs from the bottom of `room`.
    pub fn draw(&mut self, canvas: &mut Canvas, room: &mut Rect, cx: &Cx) {
        let (theme, count) = (&*cx.look.theme, self.choices.len());
        let most = room.height.saturating_sub(count as u16 + 4).max(2);
        let height = self.text.height(room.width.saturating_sub(4), most, cx);
        let mut area = cut_bottom(room, height + u16::from(height > 0) + count as u16 + 1);
        self.area = area;
        let rule = Row::of("── ", theme[Role::Warning]).with(&self.title, theme[Role::Warning].bold());
        rule.with(&format!(" {}", "─".repeat(area.width.into())), theme[Role::Warning])
            .paint(canvas, cut_top(&mut area, 1));
        let (above, below) = self.text.draw(canvas, inset(inset(cut_top(&mut area, height))), cx);
        self.has_hidden_text = above || below;
        let more = match (below, above) {
            (true, _) => format!("  ↓ There is more: {}", cx.key(Menu::PageDown)),
            (_, true) => format!("  ↑ The start is above: {}", cx.key(Menu::PageUp)),
            _ => String::new(),
        };
        Row::of(&more, theme[Role::Warning]).paint(canvas, cut_top(&mut area, u16::from(height > 0)));
        self.list.draw(canvas, inset(area), count, theme, |index, _| {
            Row::of(&format!("{}  ", index + 1), theme[Role::Muted]).with(&self.choices[index].0, Style::new())
        });
    }
}

fn pose(
    Question { id, kind, action, choices, reasons, grants, .. }: &Question,
) -> (&'static str, Document, Vec<(String, Choice)>) {
    let choice =
        |label: &str, answer| (text::headline(label, 200), Choice::Send(Command::Answer { question: *id, answer }));
    if *kind == QuestionKind::Choice {
        let in_full = choices.iter().zip(1..).map(|(choice, number)| format!("\n{number}. {choice}"));
        let in_full: String = in_full.filter(|_| choices.iter().any(|choice| choice.len() > SHORT_CHOICE)).collect();
        let text = Document::new(Format::Markdown, text::printable(&format!("{action}\n{in_full}")));
        return (
            "The model asks",
            text,
            choices.iter().map(|label| choice(label, Answer::Words(label.clone()))).collect(),
        );
    }
    let mut why: String = reasons.iter().map(|reason| format!("Why it asks: {reason}\n")).collect();
    let mut offered = vec![choice("Yes", Answer::Once)];
    if !grants.is_empty() {
        let mut allowed = describe_grants(grants);
        if allowed.len() > SHORT_CHOICE / 2 {
            why.push_str(&format!("A lasting yes allows {}.\n", std::mem::replace(&mut allowed, "that".into())));
        }
        let lasting = [("session", Answer::Session), ("project", Answer::Project)];
        offered
            .extend(lasting.map(|(span, answer)| choice(&format!("Yes, and allow {allowed} for this {span}"), answer)));
    }
    offered.push(choice("No", Answer::No));
    // None of this is cleaned. Whatever a terminal would hide is spelt out, since it is part of what would be done.
    let action = format!("{}\n", action.trim_end_matches('\n'));
    match kind {
        QuestionKind::Edit => {
            ("Make this change?", Document::new(Format::Prose, why).and(Format::Patch, &action), offered)
        }
        _ => ("Run this?", Document::new(Format::Shell, action).and(Format::Prose, &why), offered),
    }
}
