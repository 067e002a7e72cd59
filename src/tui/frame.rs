//! What goes where: the tabs, the panes, the status line, the footer and the topmost dialog.

use std::io;
use std::time::Instant;

use ratatui::layout::{Position, Rect};
use ratatui::style::Style;

use super::app::{App, Global};
use super::component::{Mouse, Tab, cut_bottom, cut_left, cut_top, inset};
use super::look::{Deed, Role};
use super::status;
use super::terminal::Canvas;
use super::text::Row;

/// From this width on, Chat sits beside the chosen pane.
const WIDE: u16 = 130;
/// The least and the most of the width that Chat can have, in hundredths.
const SPLITS: (i32, i32) = (25, 80);

const CHORD_COLUMN: usize = 20;

/// What a click can land on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Tab(usize),
    Sessions,
    Pane(usize),
    Divider,
}

/// Panes are numbered as their tabs are, from Chat's 0.
pub struct Frame {
    pub is_wide: bool,
    pub is_zoomed: bool,
    pub drawn_at: Instant,
    focused: usize,
    /// The pane beside Chat. At first that is Diff.
    side: usize,
    split: i32,
    width: u16,
    parts: Vec<(Rect, Part)>,
    /// What the button went down on, which gets the rest of that gesture.
    held: Option<Part>,
}

impl Default for Frame {
    fn default() -> Self {
        Self {
            is_wide: false,
            is_zoomed: false,
            drawn_at: Instant::now(),
            focused: 0,
            side: 2,
            split: 52,
            width: 0,
            parts: Vec::new(),
            held: None,
        }
    }
}

impl Frame {
    pub fn focused(&self) -> usize {
        self.focused
    }

    pub fn is_focused(&self, pane: usize) -> bool {
        self.focused == pane
    }

    pub fn focus(&mut self, pane: usize) {
        self.focused = pane;
        if pane > 0 {
            self.side = pane;
        }
    }

    pub fn move_split(&mut self, by: i32) {
        (self.split, self.is_zoomed) = ((self.split + by).clamp(SPLITS.0, SPLITS.1), false);
    }

    fn is_split(&self) -> bool {
        self.is_wide && !self.is_zoomed
    }
}

impl App {
    pub fn mouse(&mut self, mouse: Mouse, at: Position) {
        let frame = &mut self.frame;
        let under = frame.parts.iter().find(|(area, _)| area.contains(at)).map(|(_, part)| *part);
        let part = match mouse {
            Mouse::Press => *frame.held.insert(under.unwrap_or(Part::Tab(frame.focused))),
            Mouse::Wheel(_) => under.unwrap_or(Part::Pane(frame.focused)),
            Mouse::Drag | Mouse::Release => frame.held.unwrap_or(Part::Tab(frame.focused)),
        };
        match (part, mouse) {
            (Part::Tab(pane), Mouse::Press) => frame.focus(pane),
            (Part::Sessions, Mouse::Press) => self.cx.run(&["resume"]),
            (Part::Divider, Mouse::Drag) => {
                frame.move_split(i32::from(at.x) * 100 / i32::from(frame.width.max(1)) - frame.split)
            }
            (Part::Pane(pane), _) => {
                if mouse == Mouse::Press {
                    frame.focus(pane);
                }
                self.seats
                    .get_mut(self.current)
                    .into_iter()
                    .for_each(|seat| seat.pane(pane).mouse(mouse, at, &mut self.cx));
            }
            _ => {}
        }
    }

    pub fn draw(&mut self) -> io::Result<()> {
        let theme = self.cx.look.theme.clone();
        let mut canvas = self.screen.canvas(theme[Role::Text]);
        let mut area = canvas.area;
        (self.frame.is_wide, self.frame.width, self.frame.drawn_at) = (area.width >= WIDE, area.width, Instant::now());
        self.frame.parts.clear();
        // On a very low screen the bars give way to the prompt box.
        let bar = u16::from(area.height >= 6);
        let (footer, status, tabs) = (cut_bottom(&mut area, bar), cut_bottom(&mut area, bar), cut_top(&mut area, bar));
        if self.current < self.seats.len() {
            self.draw_panes(&mut canvas, area);
            self.draw_tabs(&mut canvas, tabs);
            self.seats[self.current].refresh_branch();
            let line = status::line(&self.seats[self.current], inset(status).width.into(), &theme);
            Row::of(" ", Style::new()).then(&line).filled(theme[Role::Bar]).paint(&mut canvas, status);
        }
        if let Some(dialog) = self.dialogs.last_mut() {
            canvas.caret = None;
            dialog.draw(&mut canvas, area, true, &mut self.cx);
        }
        if self.chord.is_empty() {
            self.footer(inset(footer).width.into()).paint(&mut canvas, inset(footer));
        } else {
            self.draw_chord(&mut canvas);
        }
        if !self.cx.effects.is_empty() {
            self.cx.tasks.waker.wake_by_ref();
        }
        self.screen.show(canvas)?;
        self.cx.highlighter.start();
        Ok(())
    }

    fn draw_panes(&mut self, canvas: &mut Canvas, mut area: Rect) {
        let frame = &mut self.frame;
        let mut shown = vec![(frame.focused, area)];
        if frame.is_split() {
            let chat = cut_left(&mut area, (i32::from(frame.width) * frame.split / 100) as u16);
            let (divider, rule) = (cut_left(&mut area, 1), Row::of("│", self.cx.look.theme[Role::Border]));
            divider.rows().for_each(|line| rule.paint(canvas, line));
            frame.parts.push((divider, Part::Divider));
            shown = vec![(0, chat), (frame.side, area)];
        }
        let (seat, width) = (&mut self.seats[self.current], inset(shown[0].1).width.into());
        seat.chat.strips = seat.panes().flat_map(|pane| pane.strips(width, &self.cx.look.theme)).collect();
        for (pane, area) in shown {
            frame.parts.push((area, Part::Pane(pane)));
            self.seats[self.current].pane(pane).draw(
                canvas,
                area,
                pane == frame.focused && self.dialogs.is_empty(),
                &mut self.cx,
            );
        }
    }

    fn draw_tabs(&mut self, canvas: &mut Canvas, line: Rect) {
        let (theme, frame, seat) = (&*self.cx.look.theme, &mut self.frame, &self.seats[self.current]);
        let mut tabs = Row::default();
        for (pane, Tab { title, count, needs_person }) in seat.panes().map(|pane| pane.tab()).enumerate() {
            let style = match pane {
                _ if pane == frame.focused => theme[Role::Tab],
                _ if frame.is_split() && [0, frame.side].contains(&pane) => theme[Role::Key],
                _ => theme[Role::Muted],
            };
            let count = if count > 0 { format!("{count} ") } else { String::new() };
            let mark_style = if pane == frame.focused { style } else { theme[Role::Warning] };
            let tab =
                Row::of(&format!(" {title} {count}"), style).with(if needs_person { "● " } else { "" }, mark_style);
            frame
                .parts
                .push((Rect { x: line.x + tabs.width() as u16, width: tab.width() as u16, ..line }, Part::Tab(pane)));
            tabs = tabs.then(&tab);
        }
        tabs = tabs.with(if frame.is_wide && frame.is_zoomed { " zoomed" } else { "" }, theme[Role::Muted]);
        let mut sessions = Row::default();
        for (index, other) in self.seats.iter().enumerate().filter(|_| self.seats.len() > 1) {
            let (mark, role) = match other {
                _ if other.needs_person() => ("●", Role::Warning),
                _ if other.is_busy() => ("…", Role::Accent),
                _ if other.has_news => ("✓", Role::Good),
                _ => ("", Role::Muted),
            };
            sessions = sessions
                .with(&format!(" {}{mark} ", index + 1), theme[if index == self.current { Role::Tab } else { role }]);
        }
        let room = usize::from(line.width).saturating_sub(tabs.width() + sessions.width() + 4);
        let right = Row::of(&seat.title, theme[Role::Muted]).clipped(room).with(" ", Style::new()).then(&sessions);
        frame.parts.push((Rect { x: line.right().saturating_sub(right.width() as u16), ..line }, Part::Sessions));
        tabs.spread(&right, line.width.into()).filled(theme[Role::Bar]).paint(canvas, line);
    }

    fn footer(&self, width: usize) -> Row {
        let (theme, keymap, offers) = (&*self.cx.look.theme, &self.cx.look.keymap, self.offers());
        let hint = |action, word: &str| Some((keymap.keys_for(&Deed::Act(action), &offers)?, word.to_owned()));
        let always = [(Global::Palette, "commands"), (Global::Help, "help")]
            .into_iter()
            .filter_map(|(action, word)| hint(action.into(), word));
        let right = status::hints(always, width / 4, theme);
        let running = self.seats.get(self.current).and_then(|seat| seat.commands.first());
        match (&self.toast, running) {
            (Some((role, words, _)), _) => Row::of(words, theme[*role]).clipped(width),
            (None, Some((words, _))) => {
                Row::of(&format!("/{} is running…", words[0]), theme[Role::Accent]).spread(&right, width)
            }
            (None, None) => {
                let hints = offers.actions.iter().filter_map(|(action, word)| hint(*action, (*word)?));
                status::hints(hints, width.saturating_sub(right.width() + 2), theme).spread(&right, width)
            }
        }
    }

    /// The keys that would finish the chord, over the bottom of the screen.
    fn draw_chord(&self, canvas: &mut Canvas) {
        let (theme, offers) = (&*self.cx.look.theme, self.offers());
        let mut endings: Vec<_> = self.cx.look.keymap.starting_with(&self.chord, &offers).collect();
        endings.dedup_by_key(|binding| &binding.deeds);
        // The global ones first, since they are the most used.
        endings.sort_by_key(|binding| offers.tables.last() != Some(&binding.table));
        let hints = endings.iter().filter_map(|binding| {
            let word = match binding.deeds.last()? {
                Deed::Act(action) => action.name(),
                Deed::Run(command) => command.trim_start_matches('/').into(),
            };
            Some(status::hints([(binding.spelled(self.chord.len()), word)], usize::MAX, theme).fitted(CHORD_COLUMN))
        });
        let (hints, columns) = (Vec::from_iter(hints), (usize::from(canvas.area.width) / CHORD_COLUMN).max(1));
        let area = cut_bottom(&mut { canvas.area }, hints.len().div_ceil(columns) as u16);
        canvas.clear(area, theme[Role::Text].patch(theme[Role::Dialog]));
        for (hints, line) in hints.chunks(columns).zip(inset(area).rows()) {
            hints.iter().fold(Row::default(), Row::then).paint(canvas, line);
        }
    }
}
