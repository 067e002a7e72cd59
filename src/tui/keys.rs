//! Where a key, a paste or a click goes.

use std::time::{Duration, Instant};

use anyhow::Result;
use termina::event::KeyCode;

use super::app::{App, Global};
use super::component::{Component, Effect, Mouse, Move};
use super::look::{Actions, Deed, Key, Offers, Resolved};
use super::prompt::Compose;
use super::terminal::input::Input;
use super::{palette, slash};
use crate::protocol::{Command, Mode};

/// Letters that follow each other within this are one run of typing.
const TYPING: Duration = Duration::from_millis(700);

impl App {
    pub fn input(&mut self, input: Input) {
        let focused = self.frame.focused();
        match input {
            Input::Key(key) => self.key(key),
            Input::Paste(text) => {
                // Only the prompt box can want it, and in any other pane its letters would be commands.
                if !self.takes_text() {
                    self.frame.focus(0);
                }
                self.with_focused(|focused, cx| focused.insert(&text, cx));
            }
            Input::Mouse(event) => match (Mouse::of(event), self.dialogs.last_mut()) {
                (Some((mouse, at)), Some(dialog)) => dialog.mouse(mouse, at, &mut self.cx),
                (Some((mouse, at)), None) => self.mouse(mouse, at),
                (None, _) => {}
            },
            Input::Focus(has_focus) => self.has_window_focus = has_focus,
        }
        self.settle(self.current);
        // The next key may be here already, and a pane cannot move about until it knows its size.
        if self.frame.focused() != focused {
            self.draw().ok();
        }
    }

    /// What can be done just now.
    pub fn offers(&self) -> Offers {
        let mut offers = Offers::default();
        match (self.dialogs.last(), self.seats.get(self.current)) {
            (Some(dialog), _) => dialog.offer(&mut offers),
            (None, Some(seat)) => {
                seat.panes().nth(self.frame.focused()).into_iter().for_each(|pane| pane.offer(&mut offers));
                offers.hint(Global::NextPane, "next pane");
                offers.hint(Global::CycleMode, "mode");
                offers.add(&[Global::Palette, Global::Help, Global::Interrupt, Global::Cancel, Global::Background]);
                offers.add((self.seats.len() > 1).then_some(Global::NextSession).as_slice());
                offers.add(if self.frame.is_wide {
                    &[Global::Zoom, Global::WidenChat, Global::NarrowChat]
                } else {
                    &[]
                });
                offers.allows_commands = true;
            }
            (None, None) => {}
        }
        offers.add(&[Global::Suspend, Global::Redraw]);
        // Whoever offered one of these, their keys come last.
        offers.tables.sort_by_key(|table| *table == Global::TABLE);
        offers
    }

    fn key(&mut self, key: Key) {
        let (offers, is_first) = (self.offers(), self.chord.is_empty());
        self.toast = None;
        self.chord.push(key.narrowed());
        let deeds = match self.cx.look.keymap.resolve(&self.chord, &offers) {
            Resolved::Pending => return,
            Resolved::Bound(binding) => binding.deeds.clone(),
            Resolved::Unbound if key.is_modified_enter() => vec![Deed::Act(Compose::NewLine.into())],
            Resolved::Unbound => Vec::new(),
        };
        // A chord such as `j k` must not eat a `j` that was only typed.
        let typed: Option<String> = std::mem::take(&mut self.chord).iter().map(|key| key.typed()).collect();
        if is_first && key.typed().is_some() && !self.takes_text() {
            if deeds.is_empty() && key.typed() == Some('/') {
                // A command can be started from any pane.
                self.frame.focus(0);
            } else if deeds.is_empty() || self.stray_letter_at.is_some_and(|then| then.elapsed() < TYPING) {
                // These are words that were meant for the prompt box, and their letters must not act.
                self.stray_letter_at = Some(Instant::now());
                return self.cx.warn(format!(
                    "Letters are commands here; {} goes back to the prompt box",
                    self.cx.key(Move::Back)
                ));
            }
        }
        match (&deeds[..], key.typed(), key.without_alt()) {
            ([], Some(letter), _) if is_first => {
                self.with_focused(|focused, cx| focused.insert(letter.encode_utf8(&mut [0; 4]), cx))
            }
            ([], Some(_), _) => typed.iter().flat_map(|typed| typed.chars()).for_each(|letter| {
                self.with_focused(|focused, cx| focused.insert(letter.encode_utf8(&mut [0; 4]), cx));
            }),
            ([], _, Some(plain)) if is_first && self.escape_starts_normal_mode(&offers) => {
                self.key(Key::plain(KeyCode::Escape));
                self.settle(self.current);
                self.key(plain);
            }
            _ => self.cx.effects.extend(deeds.into_iter().map(Effect::Do)),
        }
    }

    fn takes_text(&self) -> bool {
        let focused = self.seats.get(self.current).and_then(|seat| seat.panes().nth(self.frame.focused()));
        !self.dialogs.is_empty() || focused.is_none_or(|pane| pane.takes_text())
    }

    fn escape_starts_normal_mode(&self, offers: &Offers) -> bool {
        let bound = self.cx.look.keymap.resolve(&[Key::plain(KeyCode::Escape)], offers);
        matches!(bound, Resolved::Bound(binding) if binding.deeds[0] == Deed::Act(Compose::NormalMode.into()))
    }

    pub fn perform(&mut self, deed: Deed) -> Result<()> {
        match deed {
            Deed::Run(command) => slash::run(slash::words(&command).map_err(anyhow::Error::msg)?, self),
            // The palette may have been open while things changed.
            Deed::Act(action) if !self.offers().has(action) => Ok(()),
            Deed::Act(action) if let Some(global) = action.of::<Global>() => self.act(global),
            Deed::Act(action) => {
                self.with_focused(|focused, cx| focused.act(action, cx));
                Ok(())
            }
        }
    }

    fn act(&mut self, action: Global) -> Result<()> {
        match action {
            Global::Palette => palette::open(&self.offers(), &mut self.cx),
            Global::Help => palette::help(&mut self.cx),
            Global::NextPane => {
                let count = self.seat()?.panes().count();
                self.frame.focus((self.frame.focused() + 1) % count);
            }
            Global::Zoom => self.frame.is_zoomed ^= true,
            Global::WidenChat => self.frame.move_split(5),
            Global::NarrowChat => self.frame.move_split(-5),
            Global::CycleMode => {
                let seat = self.seat()?;
                let mode = next_mode(seat.status.mode, seat.session.runtime.config.mode());
                // At once, so that a second press goes on from here.
                seat.status.mode = mode;
                self.cx.emit(Effect::Send(Command::UseMode { mode }));
            }
            Global::NextSession => self.switch_to((self.current + 1) % self.seats.len()),
            // The screen can be a frame behind the agent, in either direction.
            Global::Interrupt | Global::Cancel
                if !self.seat()?.commands.is_empty() && !self.seat()?.cancel.is_cancelled() =>
            {
                self.seat()?.cancel.cancel();
                self.cx.emit(Effect::Send(Command::Interrupt));
            }
            Global::Cancel if !self.seat()?.is_busy() && self.seat()?.session.handle().is_idle() => {
                self.cx.run(&["quit"])
            }
            Global::Interrupt | Global::Cancel => self.cx.emit(Effect::Send(Command::Interrupt)),
            Global::Background => self.cx.emit(Effect::Send(Command::Background)),
            Global::Suspend => self.screen.suspend()?,
            Global::Redraw => self.screen.repaint(),
        }
        Ok(())
    }

    fn with_focused(&mut self, work: impl FnOnce(&mut dyn Component, &mut super::component::Cx)) {
        match (self.dialogs.last_mut(), self.seats.get_mut(self.current)) {
            (Some(dialog), _) => work(dialog.as_mut(), &mut self.cx),
            (None, Some(seat)) => work(seat.pane(self.frame.focused()), &mut self.cx),
            (None, None) => {}
        }
    }
}

/// A mode takes effect as it is passed, so `full` is on the way only for someone who started in it.
fn next_mode(mode: Mode, launched_in: Mode) -> Mode {
    match mode {
        Mode::ReadOnly => Mode::Ask,
        Mode::Ask => Mode::Auto,
        Mode::Auto if launched_in == Mode::Full => Mode::Full,
        Mode::Auto | Mode::Full => Mode::ReadOnly,
    }
}
