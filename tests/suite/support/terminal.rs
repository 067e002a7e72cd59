//! kitty in a pseudo-terminal whose screen can be read.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};
use unicode_width::UnicodeWidthStr;

use super::{Desk, Model, until};

pub const KITTY: &str = env!("CARGO_BIN_EXE_kitty");

/// What a terminal sends for the keys that are no letter.
pub mod key {
    pub const UP: &str = "\x1b[A";
    pub const DOWN: &str = "\x1b[B";
    pub const RIGHT: &str = "\x1b[C";
    pub const LEFT: &str = "\x1b[D";
    pub const PAGE_UP: &str = "\x1b[5~";
    pub const PAGE_DOWN: &str = "\x1b[6~";
    pub const SHIFT_TAB: &str = "\x1b[Z";
    pub const F1: &str = "\x1bOP";
    pub const F2: &str = "\x1bOQ";
    pub const F3: &str = "\x1bOR";
    pub const F4: &str = "\x1bOS";
    pub const F5: &str = "\x1b[15~";
    pub const F6: &str = "\x1b[17~";
    /// In a form that cannot run together with the next key.
    pub const ESC: &str = "\x1b[27u";
    pub const ENTER: &str = "\x1b[13u";

    pub fn ctrl(letter: char) -> String {
        char::from(letter as u8 & 0x1f).into()
    }
}

pub struct Terminal {
    master: Box<dyn MasterPty + Send>,
    keyboard: Box<dyn Write + Send>,
    child: Box<dyn Child + Send + Sync>,
    emulator: Arc<Mutex<(vt100::Parser, Vec<u8>)>>,
    /// When the end of each frame was read.
    frames: Receiver<Instant>,
}

fn size(cols: u16, rows: u16) -> PtySize {
    PtySize { rows, cols, ..PtySize::default() }
}

fn cells(count: u16) -> std::num::NonZeroU16 {
    count.try_into().unwrap()
}

impl Terminal {
    /// Opens the workbench and waits until it is ready.
    pub fn workbench(desk: &Desk, model: &Model, arguments: &[&str]) -> Self {
        let terminal = Self::start(desk, model, &[&[KITTY], arguments].concat());
        terminal.wait_for("ready");
        terminal
    }

    pub fn start(desk: &Desk, model: &Model, argv: &[&str]) -> Self {
        Self::open(desk, &desk.variables_for(model), argv, (100, 30))
    }

    pub fn open(desk: &Desk, variables: &BTreeMap<String, String>, argv: &[&str], (columns, rows): (u16, u16)) -> Self {
        let pty = native_pty_system().openpty(size(columns, rows)).unwrap();
        let mut command = CommandBuilder::from_argv(argv.iter().map(Into::into).collect());
        command.env_clear();
        variables.iter().for_each(|(name, value)| command.env(name, value));
        command.cwd(&desk.repo);
        let child = pty.slave.spawn_command(command).unwrap();
        let emulator = Arc::new(Mutex::new((vt100::Parser::new(cells(rows), cells(columns), 0), Vec::new())));
        let (mut reader, shared) = (pty.master.try_clone_reader().unwrap(), emulator.clone());
        let (frame_ended, frames) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            let (mut buffer, mut unseen) = ([0; 8192], Vec::new());
            while let Ok(count @ 1..) = reader.read(&mut buffer) {
                // As a real terminal does, it shows a frame only once that is whole.
                unseen.extend(&buffer[..count]);
                let last = |mark: &str| memchr::memmem::rfind(&unseen, mark.as_bytes());
                if last("\x1b[?2026h") > last("\x1b[?2026l") {
                    continue;
                }
                let (read_at, (parser, raw)) = (Instant::now(), &mut *shared.lock().unwrap());
                frame_ended.send(read_at).ok();
                parser.process(&unseen);
                raw.append(&mut unseen);
            }
        });
        Self { keyboard: pty.master.take_writer().unwrap(), master: pty.master, child, emulator, frames }
    }

    pub fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// From sending these keys to the end of the next frame.
    #[allow(dead_code, reason = "only benchmarks take times")]
    pub fn time_frame(&mut self, keys: &str) -> Duration {
        // Lets any frame that is still due, for colours that have just been worked out, go by.
        while self.frames.recv_timeout(Duration::from_millis(70)).is_ok() {}
        let pressed = Instant::now();
        self.press(keys);
        self.frames.recv_timeout(Duration::from_secs(10)).unwrap() - pressed
    }

    /// From sending these keys to the end of the frame that has this text, however many others come between.
    #[allow(dead_code, reason = "only benchmarks take times")]
    pub fn time_until(&mut self, keys: &str, text: &str) -> Duration {
        let (seen, pressed) = (self.emulator.lock().unwrap().1.len(), Instant::now());
        self.press(keys);
        while memchr::memmem::find(&self.emulator.lock().unwrap().1[seen..], text.as_bytes()).is_none() {
            self.frames.recv_timeout(Duration::from_secs(10)).unwrap();
        }
        pressed.elapsed()
    }

    /// Pastes the text, then presses Enter.
    pub fn submit(&mut self, text: &str) {
        self.paste(text);
        self.press("\r");
    }

    pub fn paste(&mut self, text: &str) {
        self.press(&format!("\x1b[200~{text}\x1b[201~"));
    }

    /// The column and row where this text starts.
    #[track_caller]
    pub fn find(&self, text: &str) -> (usize, usize) {
        self.wait_for(text);
        let screen = self.text();
        let place = |(row, line): (usize, &str)| Some((line[..line.find(text)?].width(), row));
        screen.lines().enumerate().find_map(place).unwrap()
    }

    /// Presses the button at one cell and lets it go at another.
    pub fn drag(&mut self, from: (usize, usize), to: (usize, usize)) {
        let [from, to] = [from, to].map(|(column, row)| format!("{};{}", column + 1, row + 1));
        let moved = if from == to { String::new() } else { format!("\x1b[<32;{to}M") };
        self.press(&format!("\x1b[<0;{from}M{moved}\x1b[<0;{to}m"));
    }

    #[track_caller]
    pub fn click(&mut self, text: &str) {
        let at = self.find(text);
        self.drag(at, at);
    }

    /// Waits for the next text that is put on the clipboard by `act`.
    #[track_caller]
    pub fn copied_by(&mut self, act: impl FnOnce(&mut Self)) -> String {
        let before = self.raw().len();
        act(self);
        let copied = || Some(self.raw()[before..].split_once("\x1b]52;c;")?.1.split_once('\x07')?.0.to_owned());
        until("a copy", || copied().is_some());
        String::from_utf8(STANDARD.decode(copied().unwrap()).unwrap()).unwrap()
    }

    #[track_caller]
    pub fn wait_until_gone(&self, text: &str) {
        until(&format!("{text:?} off the screen"), || !self.text().contains(text));
    }

    pub fn resize(&self, cols: u16, rows: u16) {
        self.emulator.lock().unwrap().0.screen_mut().set_size(cells(rows), cells(cols));
        self.master.resize(size(cols, rows)).unwrap();
    }

    pub fn screen(&self) -> vt100::Screen {
        self.emulator.lock().unwrap().0.screen().clone()
    }

    pub fn text(&self) -> String {
        let screen = self.screen();
        screen.rows(0, screen.size().1.get()).map(|row| format!("{}\n", row.trim_end())).collect()
    }

    /// Everything that was ever written to the terminal.
    pub fn raw(&self) -> String {
        String::from_utf8_lossy(&self.emulator.lock().unwrap().1).into_owned()
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        until(&format!("{text:?} on the screen"), || self.text().contains(text));
    }

    /// Whether the terminal is as a shell expects it.
    pub fn is_restored(&self) -> bool {
        let (screen, modes) = (self.screen(), format!("{:?}", self.master.get_termios().unwrap().local_flags));
        let is_cooked = modes.contains("ICANON") && modes.contains("ISIG");
        let has_mouse = screen.mouse_protocol_mode() != vt100::MouseProtocolMode::None;
        is_cooked && !has_mouse && !screen.alternate_screen() && !screen.bracketed_paste() && !screen.hide_cursor()
    }

    pub fn pid(&self) -> u32 {
        self.child.process_id().unwrap()
    }

    pub fn exit_code(&mut self) -> u32 {
        until("kitty's exit", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().exit_code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The screen was:\n{}", self.text());
        }
    }
}
