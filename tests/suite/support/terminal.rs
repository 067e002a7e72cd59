//! kitty in a pseudo-terminal whose screen can be read.

use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};

use super::{Desk, Model, until};

pub struct Terminal {
    master: Box<dyn MasterPty + Send>,
    keyboard: Box<dyn Write + Send>,
    child: Box<dyn Child + Send + Sync>,
    emulator: Arc<Mutex<(vt100::Parser, Vec<u8>)>>,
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
        let terminal = Self::start(desk, model, &[&[env!("CARGO_BIN_EXE_kitty")], arguments].concat());
        terminal.wait_for("ready");
        terminal
    }

    pub fn start(desk: &Desk, model: &Model, argv: &[&str]) -> Self {
        let pty = native_pty_system().openpty(size(100, 30)).unwrap();
        let mut command = CommandBuilder::from_argv(argv.iter().map(Into::into).collect());
        command.env_clear();
        desk.variables_for(model).iter().for_each(|(name, value)| command.env(name, value));
        command.cwd(&desk.repo);
        let child = pty.slave.spawn_command(command).unwrap();
        let emulator = Arc::new(Mutex::new((vt100::Parser::new(cells(30), cells(100), 0), Vec::new())));
        let (mut reader, shared) = (pty.master.try_clone_reader().unwrap(), emulator.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 8192];
            while let Ok(count @ 1..) = reader.read(&mut buffer) {
                let (parser, raw) = &mut *shared.lock().unwrap();
                parser.process(&buffer[..count]);
                raw.extend(&buffer[..count]);
            }
        });
        Self { keyboard: pty.master.take_writer().unwrap(), master: pty.master, child, emulator }
    }

    pub fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Pastes the text, then presses Enter.
    pub fn submit(&mut self, text: &str) {
        self.paste(text);
        self.press("\r");
    }

    pub fn paste(&mut self, text: &str) {
        self.press(&format!("\x1b[200~{text}\x1b[201~"));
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
        is_cooked && !screen.alternate_screen() && !screen.bracketed_paste() && !screen.hide_cursor()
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
