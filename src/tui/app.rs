//! The workbench's state: events and keys in, effects and frames out.

use crossterm::event::{Event as Input, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Text};
use ratatui::widgets::{Block, Borders};

use super::chat::Chat;
use super::prompt::Prompt;
use super::slash::{self, Slash};
use crate::commands::{Shared, transcript};
use crate::protocol::{Activity, Answer, Command, Delivery, Event, Status};
use crate::util::text;

pub enum Effect {
    Send(Command),
    Run(Shared),
    Fork(Option<usize>),
    Repaint,
    Suspend,
    Quit,
}

#[derive(Default)]
pub struct App {
    pub chat: Chat,
    prompt: Prompt,
    status: Status,
    /// Whether there is anything to resume.
    pub was_used: bool,
}

impl App {
    pub fn apply(&mut self, event: Event) {
        match event {
            Event::Entry(record) => {
                self.was_used = true;
                self.chat.entry(&record);
            }
            Event::Status(status) => {
                if let Some(question) = status.question.as_ref().filter(|_| status.question != self.status.question) {
                    self.chat.output(&text::escaped(&question.action));
                    let lasting =
                        Some(transcript::describe_grants(&question.grants)).filter(|grants| !grants.is_empty());
                    let lasting =
                        lasting.map(|grants| format!("\nA lasting answer allows {grants}.")).unwrap_or_default();
                    self.chat.notice(&format!("Allow this? {}{lasting}", text::escaped(&question.reasons.join("\n"))));
                }
                self.status = status;
            }
            Event::Delta(delta) => self.chat.delta(&delta),
            Event::Retrying { reason, wait_millis, .. } => {
                self.chat.discard_progress();
                self.chat.notice(&format!("{reason}; retrying in {} s", wait_millis.div_ceil(1000)));
            }
            Event::Waiting { reason } => self.chat.notice(&reason),
            Event::CallStarted { call } => self.chat.running(&call, ""),
            Event::CallOutput { call, tail } => self.chat.running(&call, &tail),
            Event::Returned { texts } => {
                let draft = Some(self.prompt.take()).filter(|draft| !draft.is_empty());
                self.prompt.insert(&texts.into_iter().chain(draft).collect::<Vec<_>>().join("\n"));
            }
            Event::Fault { message } => self.chat.error(&message),
        }
    }

    pub fn show_output(&mut self, output: anyhow::Result<String>) {
        match output {
            Ok(text) => self.chat.output(&text),
            Err(error) => self.chat.error(&format!("{error:#}")),
        }
    }

    pub fn handle(&mut self, input: Input) -> Option<Effect> {
        match input {
            Input::Key(key) if key.kind != KeyEventKind::Release => return self.key(key),
            Input::Paste(text) => self.prompt.insert(&text),
            _ => {}
        }
        None
    }

    fn key(&mut self, key: KeyEvent) -> Option<Effect> {
        let (control, is_busy) = (key.modifiers == KeyModifiers::CONTROL, self.status.activity != Activity::Idle);
        match key.code {
            // With Ctrl, so that a word that was being typed cannot answer a question that has just appeared.
            KeyCode::Char(letter @ ('y' | 's' | 'p' | 'n'))
                if control && let Some(question) = &self.status.question =>
            {
                let answer = match letter {
                    'y' => Answer::Once,
                    's' => Answer::Session,
                    'p' => Answer::Project,
                    _ => Answer::No(self.prompt.take()),
                };
                return Some(Effect::Send(Command::Answer { question: question.id, answer }));
            }
            KeyCode::Esc => return Some(Effect::Send(Command::Interrupt)),
            KeyCode::Char('c') if control && is_busy => return Some(Effect::Send(Command::Interrupt)),
            KeyCode::Char('c' | 'd') if control && self.prompt.is_empty() => return Some(Effect::Quit),
            KeyCode::Char('c') if control => self.prompt.clear(),
            KeyCode::Char('z') if control => return Some(Effect::Suspend),
            KeyCode::Char('l') if control => return Some(Effect::Repaint),
            KeyCode::Char('j') if control => self.prompt.insert("\n"),
            KeyCode::Enter if key.modifiers.is_empty() => return self.submit(Delivery::Steer),
            KeyCode::Tab if is_busy => return self.submit(Delivery::FollowUp),
            KeyCode::PageUp => self.chat.scroll(-1),
            KeyCode::PageDown => self.chat.scroll(1),
            _ => self.prompt.key(key),
        }
        None
    }

    fn submit(&mut self, delivery: Delivery) -> Option<Effect> {
        let text = Some(self.prompt.text()).filter(|text| !text.trim().is_empty())?;
        self.chat.follow();
        let effect = match slash::parse(&text) {
            None => Effect::Send(Command::Prompt { text, delivery }),
            Some(Ok(Slash::Model { name, provider })) => Effect::Send(Command::UseModel { provider, model: name }),
            Some(Ok(Slash::Mode { mode })) => Effect::Send(Command::UseMode { mode }),
            Some(Ok(Slash::Compact)) => Effect::Send(Command::Compact),
            Some(Ok(Slash::Shared(command))) => Effect::Run(command),
            Some(Ok(Slash::Fork { before })) => Effect::Fork(before),
            Some(Ok(Slash::Quit)) => Effect::Quit,
            Some(Err(help)) => {
                // A mistake stays in the box, to be mended.
                if !help.starts_with("error") {
                    self.prompt.clear();
                }
                self.chat.output(&help);
                return None;
            }
        };
        self.prompt.clear();
        Some(effect)
    }

    pub fn draw(&mut self, frame: &mut Frame) {
        let queued = self.status.queue.iter().map(|queued| {
            let when = if queued.delivery == Delivery::Steer { "next step" } else { "afterwards" };
            Line::from(format!("  {when}: {}", text::headline(&queued.text, 200))).dim()
        });
        let queued = Text::from_iter(queued);
        let prompt_height = self.prompt.height(frame.area().width) + 2;
        let heights = [queued.height().min(4) as u16, prompt_height, 1, 1].map(Constraint::Length);
        let [chat, queue, prompt, status, keys] =
            frame.area().layout(&Layout::vertical([Constraint::Fill(1)].into_iter().chain(heights)));
        self.chat.draw(frame, chat);
        frame.render_widget(queued, queue);
        let border = Block::new().borders(Borders::TOP | Borders::BOTTOM).border_style(Style::new().dim());
        frame.render_widget(&border, prompt);
        self.prompt.draw(frame, border.inner(prompt));
        frame.render_widget(self.status_line(), status);
        frame.render_widget(Line::from(self.keys()).dim(), keys);
    }

    fn status_line(&self) -> Line<'static> {
        let status = &self.status;
        let (state, colour) = match status.activity {
            _ if status.question.is_some() => ("needs you", Color::Yellow),
            Activity::Idle => ("ready", Color::Green),
            Activity::Working => ("working", Color::Blue),
            Activity::Compacting => ("summarising", Color::Blue),
        };
        let mut facts = vec![text::headline(&status.model, 40), status.mode.name().into()];
        facts.extend(status.protection.map(|protection| protection.describe(status.mode).into()));
        if let Some(percent) = (status.context_tokens * 100).checked_div(status.context_window) {
            facts.push(format!("{percent}% of {}", transcript::describe_tokens(status.context_window)));
        }
        facts.extend(status.usage.cost.map(transcript::describe_cost));
        facts.retain(|fact| !fact.is_empty());
        Line::from_iter([state.fg(colour).bold(), format!(" · {}", facts.join(" · ")).into()])
    }

    fn keys(&self) -> &'static str {
        match self.status.activity {
            _ if self.status.question.as_ref().is_some_and(|question| question.grants.is_empty()) => {
                "Ctrl+Y yes · Ctrl+N no, with what you typed"
            }
            _ if self.status.question.is_some() => {
                "Ctrl+Y once · Ctrl+S session · Ctrl+P project · Ctrl+N no, with what you typed"
            }
            Activity::Idle => "Enter send · Ctrl+J new line · PgUp scroll · /help · Ctrl+C quit",
            _ => "Esc interrupt · Enter steer · Tab queue for afterwards · PgUp scroll",
        }
    }
}
