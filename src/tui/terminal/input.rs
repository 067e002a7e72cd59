//! Reading keys, clicks and pastes, also from a terminal that does not mark its pastes.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::stdio::stdin;
use termina::event::{KeyCode, KeyEventKind, MouseEvent};
use termina::{Event, Parser};

use crate::tui::look::Key;

/// No hand types two keys this close together.
const BURST: Duration = Duration::from_millis(12);
/// A paste that is under way may stall for this long on a network.
const PASTE_PAUSE: Duration = Duration::from_millis(60);
/// A run of this many characters at once was not typed.
const LONG_RUN: usize = 64;
const LOST_SEQUENCE: Duration = Duration::from_millis(250);
const LOST_PASTE: Duration = Duration::from_secs(2);
const ESCAPE: u8 = 0x1b;
const PASTE_START: &[u8] = b"\x1b[200~";
const PASTE_END: &[u8] = b"\x1b[201~";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Input {
    Key(Key),
    Paste(String),
    Mouse(MouseEvent),
    Focus(bool),
}

#[derive(Default)]
pub struct Keyboard {
    parser: Parser,
    /// How many bytes have come since the last whole input.
    unparsed: usize,
    has_just_pasted: bool,
    last_read: Option<Instant>,
}

/// Whether the terminal has input, and whether `other` has. Both are false once `limit` has passed.
pub fn wait(other: Option<BorrowedFd>, limit: Option<Duration>) -> io::Result<(bool, bool)> {
    let mut watched = [stdin(), other.unwrap_or(stdin())].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
    match poll(&mut watched[..1 + usize::from(other.is_some())], limit.as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok((!watched[0].revents().is_empty(), !watched[1].revents().is_empty())),
        Err(error) => Err(error.into()),
    }
}

impl Keyboard {
    /// Call this when there is input. It fails once the terminal is gone.
    pub fn read(&mut self) -> io::Result<Vec<Input>> {
        let follows_closely = self.last_read.is_some_and(|then| then.elapsed() < BURST);
        let (mut inputs, mut is_pasting) = (Vec::new(), false);
        loop {
            let seen = inputs.len();
            self.read_once(&mut inputs)?;
            is_pasting |= is_paste(&inputs[seen.saturating_sub(1)..]);
            // Enter after a burst either sends a line or is part of a paste. What comes next tells which.
            let may_go_on = inputs.last().is_some_and(is_break) && (follows_closely || inputs.len() > 1);
            let patience = match (is_pasting, may_go_on) {
                (true, _) => PASTE_PAUSE,
                (_, true) => BURST * 2,
                _ => Duration::ZERO,
            };
            if !wait(None, Some(patience))?.0 {
                let inputs = gather_pastes(inputs, self.has_just_pasted);
                self.has_just_pasted =
                    inputs.last().map_or(self.has_just_pasted, |last| matches!(last, Input::Paste(_)));
                return Ok(inputs);
            }
        }
    }

    fn read_once(&mut self, inputs: &mut Vec<Input>) -> io::Result<()> {
        let mut buffer = [0; 4096];
        let bytes = match rustix::io::retry_on_intr(|| rustix::io::read(stdin(), &mut buffer))? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => &buffer[..count],
        };
        // A sequence whose end never came must not swallow the keys after it. Alt+[ looks like the start of one.
        let patience = if self.unparsed > PASTE_START.len() { LOST_PASTE } else { LOST_SEQUENCE };
        if self.unparsed > 0 && self.last_read.is_some_and(|then| then.elapsed() > patience) {
            self.parser.parse(PASTE_END, false);
            inputs.extend(
                std::mem::take(&mut self.parser)
                    .pop()
                    .and_then(input_of)
                    .filter(|input| matches!(input, Input::Paste(_))),
            );
            self.unparsed = 0;
        }
        self.last_read = Some(Instant::now());
        for (index, byte) in bytes.iter().enumerate() {
            let is_escape_key = *byte == ESCAPE
                && match bytes.get(index + 1) {
                    Some(next) => *next == ESCAPE,
                    None => !wait(None, Some(BURST))?.0,
                };
            self.parser.parse(&[*byte], !is_escape_key);
            let event = self.parser.pop();
            self.unparsed = if event.is_some() { 0 } else { self.unparsed + 1 };
            inputs.extend(event.and_then(input_of));
        }
        Ok(())
    }
}

fn input_of(event: Event) -> Option<Input> {
    match event {
        Event::Key(key) if key.kind != KeyEventKind::Release => Some(Input::Key(key.into())),
        Event::Paste(text) => Some(Input::Paste(text)),
        Event::Mouse(mouse) => Some(Input::Mouse(mouse)),
        Event::FocusIn => Some(Input::Focus(true)),
        Event::FocusOut => Some(Input::Focus(false)),
        _ => None,
    }
}

/// The character that this input is, if it came in a paste.
fn pasted(input: &Input) -> Option<char> {
    match input {
        Input::Key(key) if *key == Key::plain(KeyCode::Enter) => Some('\r'),
        Input::Key(key) if *key == Key::plain(KeyCode::Tab) => Some('\t'),
        Input::Key(key) if *key == Key::control('j') => Some('\n'),
        Input::Key(key) => key.typed(),
        _ => None,
    }
}

fn is_break(input: &Input) -> bool {
    matches!(pasted(input), Some('\r' | '\t'))
}

/// Nobody types on straight after Enter or Tab.
fn is_paste(run: &[Input]) -> bool {
    run.windows(2).any(|pair| is_break(&pair[0]) && !is_break(&pair[1]) && pasted(&pair[1]).is_some())
}

fn gather_pastes(inputs: Vec<Input>, has_just_pasted: bool) -> Vec<Input> {
    let mut gathered = Vec::new();
    for mut run in inputs.chunk_by(|a, b| pasted(a).is_some() && pasted(b).is_some()) {
        // Straight after a paste, Enter sends it.
        if gathered.last().map_or(has_just_pasted, |last| matches!(last, Input::Paste(_))) && is_break(&run[0]) {
            gathered.extend(run.split_off_first().cloned());
        }
        let text = match is_paste(run) {
            true => run.len(),
            false if run.len() >= LONG_RUN => run.iter().take_while(|input| !is_break(input)).count(),
            false => 0,
        };
        gathered.extend((text > 0).then(|| Input::Paste(run[..text].iter().filter_map(pasted).collect())));
        gathered.extend_from_slice(&run[text..]);
    }
    gathered
}
