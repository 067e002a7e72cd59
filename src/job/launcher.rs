//! Starting shells, one of them ahead of time.
//!
//! Starting bash is most of what a short command costs. So from the second command on, the next shell is started
//! while the model thinks, and is used if the next command wants the same surroundings as the last.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::Pid;

use super::channel::Spec;
use super::tree::{JOB_VARIABLE, Mark};
use crate::sandbox::Enclosure;

/// Waits for a command on standard input, and runs it as `bash -c` would have. With none, it exits.
const WAITING: &str =
    r#"IFS= read -rd '' BASH_EXECUTION_STRING || exit; exec </dev/null; SECONDS=0; eval -- "$BASH_EXECUTION_STRING""#;
/// Bash reads a pipe a byte at a time, so a fresh shell is quicker for a longer command.
const LONGEST_HANDED_OVER: usize = 1000;

pub struct Shell {
    pub pid: Pid,
    pub mark: Mark,
    pub output: PipeReader,
    /// Its standard error, when that is kept apart.
    pub errors: Option<File>,
    /// Its standard input, when that stays open. Writing to it never waits.
    pub input: Option<PipeWriter>,
}

struct Spare {
    shell: Shell,
    orders: PipeWriter,
    /// Of the command that it was modelled on.
    spec: Spec,
    folder: Option<u64>,
}

#[derive(Default)]
pub struct Launcher {
    pub enclosure: Option<Enclosure>,
    spare: Option<Spare>,
    /// The last plain command, until a spare has been started like it.
    last: Option<Spec>,
    started: u64,
}

impl Launcher {
    pub fn start(&mut self, spec: Spec) -> io::Result<Shell> {
        let is_plain = spec.input.is_none() && !spec.takes_input && spec.variables.is_empty();
        let shell = match self.take_spare(&spec, is_plain)? {
            Some(shell) => shell,
            None if spec.takes_input => {
                let (reader, writer) = io::pipe()?;
                rustix::io::ioctl_fionbio(&writer, true)?;
                Shell { input: Some(writer), ..self.spawn(&spec.command, &spec, reader.into())? }
            }
            None => {
                let input = spec.input.as_deref().map(memory_file).transpose()?;
                self.spawn(&spec.command, &spec, input.map_or_else(Stdio::null, Stdio::from))?
            }
        };
        self.last = (is_plain && self.started > 1).then_some(spec);
        Ok(shell)
    }

    /// Call this when no command is running. A failure only means that the next one starts afresh.
    pub fn prepare_spare(&mut self) {
        let Some((spec, (input, orders))) = self.last.take().zip(io::pipe().ok()) else { return };
        let folder = inode(&spec.cwd);
        self.spare = self.spawn(WAITING, &spec, input.into()).ok().map(|shell| Spare { shell, orders, spec, folder });
    }

    /// Closing its input makes it exit.
    pub fn dismiss_spare(&mut self) {
        (self.spare, self.last) = (None, None);
    }

    pub fn init(&self) -> Option<Pid> {
        self.enclosure.as_ref()?.init()
    }

    fn take_spare(&mut self, spec: &Spec, is_plain: bool) -> io::Result<Option<Shell>> {
        let fits = |spare: &Spare| {
            (&spare.spec.cwd, &spare.spec.profile, spare.folder) == (&spec.cwd, &spec.profile, inode(&spec.cwd))
                && spec.command.len() <= LONGEST_HANDED_OVER
                && !spec.command.contains('\0')
        };
        let Some(mut spare) = self.spare.take().filter(|spare| is_plain && fits(spare)) else { return Ok(None) };
        if let Some((enclosure, profile)) = self.enclosure.as_mut().zip(spec.profile.as_ref())
            && !enclosure.is_unchanged(profile)?
        {
            return Ok(None);
        }
        // This fails if something has killed the spare meanwhile.
        Ok(spare.orders.write_all(&[spec.command.as_bytes(), b"\0"].concat()).ok().map(|()| spare.shell))
    }

    fn spawn(&mut self, script: &str, spec: &Spec, stdin: Stdio) -> io::Result<Shell> {
        self.started += 1;
        let ((output, writer), mark) = (io::pipe()?, Mark(self.started));
        let errors = spec.input.as_ref().map(|_| memory_file("")).transpose()?;
        let stderr = match &errors {
            Some(file) => Stdio::from(file.try_clone()?),
            None => writer.try_clone()?.into(),
        };
        let set_up = |command: &mut Command| {
            command.args(["-c", "--", script]).current_dir(&spec.cwd).process_group(0);
            command.env(JOB_VARIABLE, mark.0.to_string()).envs(spec.variables.iter().cloned());
            command.stdin(stdin).stdout(writer).stderr(stderr);
        };
        let child = match (&mut self.enclosure, &spec.profile) {
            (Some(enclosure), Some(profile)) => enclosure.spawn(profile, "bash".as_ref(), set_up)?,
            (None, None) => {
                let mut command = Command::new("bash");
                set_up(&mut command);
                command.spawn()?
            }
            _ => return Err(io::Error::other("the command and its keeper disagree about the sandbox")),
        };
        Ok(Shell { pid: Pid::from_child(&child), mark, output, errors, input: None })
    }
}

fn inode(folder: &Path) -> Option<u64> {
    folder.metadata().ok().map(|folder| folder.ino())
}

/// A file with no name, which a sandboxed program can still open as `/dev/stdin`.
fn memory_file(contents: &str) -> io::Result<File> {
    #[cfg(target_os = "linux")]
    let mut file = File::from(rustix::fs::memfd_create("kitty", rustix::fs::MemfdFlags::CLOEXEC)?);
    #[cfg(not(target_os = "linux"))]
    let mut file = tempfile::tempfile()?;
    file.write_all(contents.as_bytes())?;
    file.rewind()?;
    Ok(file)
}
