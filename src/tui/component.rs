//! What panes and dialogs are, to the rest of the workbench. They know nothing of each other: each says what it
//! can do just now, does it, and asks for anything beyond itself with an [`Effect`].

use std::collections::VecDeque;

use ratatui::layout::{Position, Rect};
use termina::event::{MouseButton, MouseEvent, MouseEventKind};

use super::look::{Action, Deed, Look, Offers, Role, Theme, actions};
use super::tasks::Tasks;
use super::terminal::Canvas;
use super::text::{Highlighter, Row, Typesetter};
use crate::commands::Shared;
use crate::config::Flags;
use crate::protocol::{Command, Draft, Event};

actions! {
    /// Moving about a pane
    Move in "move" {
        /// Move up
        Up,
        /// Move down
        Down,
        /// Move up a page
        PageUp,
        /// Move down a page
        PageDown,
        /// Go to the top
        Top,
        /// Go to the bottom
        Bottom,
        /// Go back
        Back,
    }
}

actions! {
    /// Lists and questions
    Menu in "menu" {
        /// The choice above
        Up,
        /// The choice below
        Down,
        /// A page up
        PageUp,
        /// A page down
        PageDown,
        /// Take this choice
        Accept,
        /// Complete the word
        Complete,
        /// Close the list
        Close,
    }
}

pub trait Component {
    fn offer(&self, offers: &mut Offers);

    /// Called only with an action that it has offered.
    fn act(&mut self, action: Action, cx: &mut Cx);

    /// Text that was typed or pasted.
    fn insert(&mut self, _text: &str, _cx: &mut Cx) {}

    /// Whether a pane takes letters as text just now, and not as commands.
    fn takes_text(&self) -> bool {
        false
    }

    fn mouse(&mut self, _mouse: Mouse, _at: Position, _cx: &mut Cx) {}

    /// Takes in whatever its tasks have finished. Called whether or not it is in view.
    fn tick(&mut self, _cx: &mut Cx) {}

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, has_focus: bool, cx: &mut Cx);
}

/// Each session has its own. `seat::panes` lists them.
pub trait Pane: Component {
    fn tab(&self) -> Tab;

    /// Lines for Chat to show above the prompt box.
    fn strips(&self, _width: usize, _theme: &Theme) -> Vec<Row> {
        Vec::new()
    }

    fn observe(&mut self, event: &Event, cx: &mut Cx);

    /// Says whether it shows this command's result itself, in place of the text that the command would print.
    fn takes_over(&mut self, _command: &Shared, _cx: &mut Cx) -> bool {
        false
    }

    /// A command has run, and may have changed anything.
    fn command_ended(&mut self) {}
}

pub struct Tab {
    pub title: &'static str,
    /// Not shown if it is zero.
    pub count: usize,
    pub needs_person: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mouse {
    Press,
    Drag,
    Release,
    /// By this many rows, up if negative.
    Wheel(isize),
}

impl Mouse {
    pub fn of(event: MouseEvent) -> Option<(Self, Position)> {
        let mouse = match event.kind {
            MouseEventKind::Down(MouseButton::Left) => Self::Press,
            MouseEventKind::Drag(MouseButton::Left) => Self::Drag,
            MouseEventKind::Up(MouseButton::Left) => Self::Release,
            MouseEventKind::ScrollUp => Self::Wheel(-3),
            MouseEventKind::ScrollDown => Self::Wheel(3),
            _ => return None,
        };
        Some((mouse, Position::new(event.column, event.row)))
    }
}

pub enum Effect {
    /// To the session's agent.
    Send(Command),
    Do(Deed),
    /// A slash command, as its words.
    Run(Vec<String>),
    Open(Box<dyn Component>),
    /// Closes the topmost dialog.
    Close,
    /// A few words in the footer, for a moment.
    Toast(Role, String),
    /// A toast for something that is in the chat too, and so only if the person is elsewhere.
    Aside(Role, String),
    /// In the chat, where it stays, and as a toast.
    Note(String),
    /// In the chat, where it stays.
    Fail(anyhow::Error),
    Copy(String),
    /// Puts this in the prompt box.
    Draft(Draft),
    /// Puts this in the prompt box once the person has changed it in their editor.
    Edit(String),
    /// Gives this to the agent as its summary, once the person has changed it in their editor.
    EditSummary(String),
    /// Gives the keys to the pane with this title.
    Focus(&'static str),
    /// Shows a theme without choosing it, or else the chosen one again.
    TryTheme(Option<String>),
    /// Ends the set-up, with a new session on the provider that it has saved.
    Begin(Flags),
}

/// What every component has to work with.
pub struct Cx {
    pub look: Look,
    pub tasks: Tasks,
    pub highlighter: Highlighter,
    pub effects: VecDeque<Effect>,
}

impl Cx {
    pub fn emit(&mut self, effect: Effect) {
        self.effects.push_back(effect);
    }

    pub fn open(&mut self, dialog: impl Component + 'static) {
        self.emit(Effect::Open(Box::new(dialog)));
    }

    pub fn run(&mut self, words: &[&str]) {
        self.emit(Effect::Run(words.iter().map(|word| (*word).to_owned()).collect()));
    }

    pub fn toast(&mut self, words: impl Into<String>) {
        self.emit(Effect::Toast(Role::Good, words.into()));
    }

    pub fn warn(&mut self, words: impl Into<String>) {
        self.emit(Effect::Toast(Role::Warning, words.into()));
    }

    /// In the browser. A link can come from outside, and so must be a web page's.
    pub fn visit(&mut self, link: &str) {
        match link.starts_with("http").then(|| open::that_detached(link)) {
            Some(Ok(())) => self.toast(format!("Opening {link}")),
            _ => self.warn(format!("No browser can be started; go to {link} yourself")),
        }
    }

    pub fn typesetter(&self) -> Typesetter {
        Typesetter::new(self.look.theme.clone(), self.highlighter.clone())
    }

    /// The usual key for something, to name in a sentence.
    pub fn key(&self, action: impl Into<Action>) -> String {
        let deed = Deed::Act(action.into());
        self.look.keymap.bindings_of(&deed).next().map_or("(no key)".into(), |binding| binding.spelled(0))
    }
}

/// The top `height` rows of `area`, which is left with the rest.
pub fn cut_top(area: &mut Rect, height: u16) -> Rect {
    let top = Rect { height: height.min(area.height), ..*area };
    *area = Rect { y: top.bottom(), height: area.height - top.height, ..*area };
    top
}

pub fn cut_bottom(area: &mut Rect, height: u16) -> Rect {
    let kept = cut_top(area, area.height.saturating_sub(height));
    std::mem::replace(area, kept)
}

pub fn cut_left(area: &mut Rect, width: u16) -> Rect {
    let left = Rect { width: width.min(area.width), ..*area };
    *area = Rect { x: left.right(), width: area.width - left.width, ..*area };
    left
}

/// With a cell less at either side.
pub fn inset(area: Rect) -> Rect {
    area.inner(ratatui::layout::Margin::new(1, 0))
}
