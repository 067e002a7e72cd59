//! The keeper process: one thread that polls kitty's socket, its children's exits and their output.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, Read, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, test_kill_process_group, wait};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};

use super::capture::Capture;
use super::channel::{self, End, Finished, JobId, Order, Report, Spec};
use super::launcher::{Launcher, Shell};
use super::tree::{self, Mark, Tree};
use crate::sandbox::Enclosure;
use crate::util::text;

/// The program name under which kitty's binary is the keeper.
pub const NAME: &str = "kitty-keeper";

/// Between asking processes to stop and killing them.
const GRACE: Duration = Duration::from_millis(1000);
/// How long output is still collected after the shell exits, if something it started holds the pipe open.
const DRAIN: Duration = Duration::from_millis(50);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// How often a stop checks for survivors, since only direct children announce their exit.
const SURVIVOR_CHECK: Duration = Duration::from_millis(20);
/// Output beyond this is read in larger gulps.
#[cfg(target_os = "linux")]
const FLOOD: u64 = 1 << 20;
/// The oldest logs are removed to keep this process's under this size.
const ALL_LOGS: u64 = 256 << 20;

/// Serves the socket on standard input until kitty closes it or dies.
pub fn serve() -> io::Result<()> {
    // A session of its own has no terminal for a command to open, and gets none of the terminal's signals.
    rustix::process::setsid()?;
    #[cfg(target_os = "linux")]
    {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        // Not "kitty", so that `pkill kitty` leaves the keeper to clean up.
        rustix::thread::set_name(c"keeper")?;
    }
    let (wakeups, waker) = UnixStream::pair()?;
    let told_to_quit = Arc::new(AtomicBool::new(false));
    for signal in [SIGTERM, SIGINT, SIGHUP] {
        signal_hook::flag::register(signal, told_to_quit.clone())?;
    }
    for signal in [SIGCHLD, SIGTERM, SIGINT, SIGHUP] {
        signal_hook::low_level::pipe::register(signal, waker.try_clone()?)?;
    }
    let mut keeper = Keeper {
        kitty: io::stdin().as_fd().try_clone_to_owned()?.into(),
        wakeups,
        launcher: Launcher::default(),
        unread: Vec::new(),
        jobs: Vec::new(),
        strays: Vec::new(),
        stray_pipes: Vec::new(),
        logs: VecDeque::new(),
        buffer: vec![0; 256 << 10],
    };
    while !told_to_quit.load(Ordering::Relaxed) && keeper.turn().is_ok() {}
    keeper.strays.extend(keeper.jobs.drain(..).map(|job| job.shell));
    keeper.stop_strays();
    if let Some(init) = keeper.launcher.init() {
        // Its end takes with it anything that was missed.
        tree::signal([], &[init], Signal::KILL);
        rustix::process::waitpid(Some(init), WaitOptions::empty()).ok();
    }
    Ok(())
}

struct Keeper {
    kitty: UnixStream,
    wakeups: UnixStream,
    launcher: Launcher,
    /// The start of an order whose line has not ended yet.
    unread: Vec<u8>,
    jobs: Vec<Job>,
    /// The process groups of finished commands that left something running, such as a server for the next one.
    strays: Vec<Pid>,
    /// Read and discarded, so that strays neither block nor die of a broken pipe.
    stray_pipes: Vec<PipeReader>,
    logs: VecDeque<(PathBuf, u64)>,
    buffer: Vec<u8>,
}

struct Job {
    id: JobId,
    shell: Pid,
    mark: Mark,
    had_company: bool,
    init: Option<Pid>,
    /// `None` once every writer has closed it.
    pipe: Option<PipeReader>,
    capture: Capture,
    errors: Option<File>,
    timeout_at: Instant,
    /// How the shell ended, and when to stop waiting for more output.
    exited: Option<(End, Instant)>,
    /// Why the job is being stopped, and when asking gives way to killing.
    stopping: Option<(End, Instant)>,
    /// When kitty was last shown output, and how many bytes there had been.
    shown: (Instant, u64),
}

impl Keeper {
    /// Waits for something to happen and deals with it. Fails once kitty is gone.
    fn turn(&mut self) -> io::Result<()> {
        let mut ready = self.wait()?.into_iter();
        let (has_orders, has_signals) = (ready.next() == Some(true), ready.next() == Some(true));
        for job in self.jobs.iter_mut().filter(|job| job.pipe.is_some()) {
            if ready.next() == Some(true) {
                job.read(&mut self.buffer);
            }
        }
        self.stray_pipes.retain_mut(|pipe| ready.next() != Some(true) || !matches!(pipe.read(&mut self.buffer), Ok(0)));
        if has_signals {
            let _count = self.wakeups.read(&mut self.buffer)?;
            self.reap();
        }
        if has_orders {
            self.take_orders()?;
        }
        let now = Instant::now();
        let mut index = 0;
        while let Some(job) = self.jobs.get_mut(index) {
            if let Some(end) = job.advance(now) {
                let job = self.jobs.swap_remove(index);
                self.finish(job, end)?;
                continue;
            }
            if job.progress_due().is_some_and(|due| due <= now) {
                job.shown = (now, job.capture.bytes());
                self.kitty.write_all(&channel::line(&Report::Output(job.id, job.capture.latest_lines())))?;
            }
            index += 1;
        }
        if self.jobs.is_empty() {
            self.launcher.prepare_spare();
        }
        Ok(())
    }

    /// Which are readable, of the socket, the signal pipe, the jobs' open pipes and the strays', in that order.
    fn wait(&self) -> io::Result<Vec<bool>> {
        let pipes = self.jobs.iter().filter_map(|job| job.pipe.as_ref()).chain(&self.stray_pipes).map(AsFd::as_fd);
        let sources = [self.kitty.as_fd(), self.wakeups.as_fd()].into_iter().chain(pipes);
        let mut sources: Vec<_> = sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let due = self.jobs.iter().map(Job::next_due).min();
        let timeout = due.and_then(|due| Timespec::try_from(due.saturating_duration_since(Instant::now())).ok());
        match poll(&mut sources, timeout.as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => Ok(sources.iter().map(|fd| !fd.revents().is_empty()).collect()),
            Err(error) => Err(error.into()),
        }
    }

    fn take_orders(&mut self) -> io::Result<()> {
        match self.kitty.read(&mut self.buffer)? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            count => self.unread.extend_from_slice(&self.buffer[..count]),
        }
        while let Some(end) = memchr::memchr(b'\n', &self.unread) {
            let order = serde_json::from_slice(&self.unread[..end])?;
            self.unread.drain(..=end);
            match order {
                Order::Confine(backend, profile) => {
                    let opened =
                        Enclosure::open(backend, &profile).map(|enclosure| self.launcher.enclosure = Some(enclosure));
                    self.kitty
                        .write_all(&channel::line(&Report::Confined(opened.map_err(|error| error.to_string()))))?;
                }
                Order::Start(id, spec) => self.start(id, *spec)?,
                Order::Stop(id) => {
                    self.jobs.iter_mut().filter(|job| job.id == id).for_each(|job| job.stop(End::Stopped))
                }
                Order::StopStrays => self.stop_strays(),
            }
        }
        Ok(())
    }

    fn start(&mut self, id: JobId, spec: Spec) -> io::Result<()> {
        let (capture, timeout, cwd) = (
            Capture::new(spec.inline_bytes, spec.log.clone()),
            Duration::from_millis(spec.timeout_millis),
            spec.cwd.clone(),
        );
        let report = match self.launcher.start(spec) {
            Ok(Shell { pid: shell, mark, output: pipe, errors }) => {
                let now = Instant::now();
                self.jobs.push(Job {
                    id,
                    shell,
                    pipe: Some(pipe),
                    mark,
                    had_company: self.has_strays(),
                    capture,
                    errors,
                    init: self.launcher.init(),
                    timeout_at: now + timeout,
                    exited: None,
                    stopping: None,
                    shown: (now, 0),
                });
                Report::Started(id, shell.as_raw_nonzero().get())
            }
            Err(error) => {
                Report::Finished(id, Finished::failed(format!("cannot start bash in {}: {error}", cwd.display())))
            }
        };
        self.kitty.write_all(&channel::line(&report))
    }

    /// Collects every exit status that is waiting, and says whether any child is left.
    fn reap(&mut self) -> bool {
        let any_left = loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => {
                    if let Some(job) = self.jobs.iter_mut().find(|job| job.shell == pid) {
                        job.exited = Some((end_of(status), Instant::now() + DRAIN));
                    }
                }
                outcome => break outcome.is_ok(),
            }
        };
        // Once a group is empty its number can be reused, and must not be signalled.
        self.strays.retain(|group| test_kill_process_group(*group).is_ok());
        any_left
    }

    fn has_strays(&self) -> bool {
        self.strays.iter().any(|group| test_kill_process_group(*group).is_ok())
    }

    fn finish(&mut self, job: Job, end: End) -> io::Result<()> {
        self.stray_pipes.extend(job.pipe);
        self.strays.extend(test_kill_process_group(job.shell).is_ok().then_some(job.shell));
        let (output, log) = job.capture.finish();
        let mut errors = Vec::new();
        if let Some(mut file) = job.errors {
            file.rewind().and_then(|()| file.take(64 << 10).read_to_end(&mut errors)).ok();
        }
        let errors = text::printable(&String::from_utf8_lossy(&errors)).into_owned();
        let refused_hosts = self.launcher.enclosure.as_ref().map(Enclosure::take_refused_hosts).unwrap_or_default();
        let finished = Finished {
            end,
            output,
            logged: log.is_some(),
            errors,
            refused_hosts,
            had_company: job.had_company,
            leaves_company: self.has_strays(),
        };
        self.logs.extend(log);
        while self.logs.iter().map(|(_, size)| size).sum::<u64>() > ALL_LOGS
            && let Some((oldest, _)) = self.logs.pop_front()
        {
            std::fs::remove_file(oldest).ok();
        }
        self.kitty.write_all(&channel::line(&Report::Finished(job.id, finished)))
    }

    /// Stops every descendant that belongs to no running job, and returns once they are gone.
    fn stop_strays(&mut self) {
        self.launcher.dismiss_spare();
        let began = Instant::now();
        let mut signal = Some(Signal::TERM);
        // A process in an uninterruptible wait outlasts SIGKILL, so the keeper gives up in the end.
        while (self.reap() || !self.strays.is_empty()) && began.elapsed() < 3 * GRACE {
            let tree = Tree::read(self.launcher.init());
            let spared: Vec<_> = self.jobs.iter().flat_map(|job| tree.of_job(job.mark, job.shell)).collect();
            let strays: Vec<_> = tree.all().into_iter().filter(|pid| !spared.contains(pid)).collect();
            if strays.is_empty() && (cfg!(target_os = "linux") || self.strays.is_empty()) {
                break;
            }
            if let Some(signal) = signal {
                // `/proc` is exact, whereas a group that emptied unnoticed may have had its number reused.
                tree::signal(self.strays.iter().copied().filter(|_| !cfg!(target_os = "linux")), &strays, signal);
            }
            std::thread::sleep((began.elapsed() + Duration::from_millis(1)).min(SURVIVOR_CHECK));
            signal = (began.elapsed() > GRACE).then_some(Signal::KILL);
        }
    }
}

impl Job {
    fn read(&mut self, buffer: &mut [u8]) {
        match self.pipe.as_ref().map(|mut pipe| pipe.read(buffer)) {
            Some(Ok(count)) if count > 0 => {
                self.capture.push(&buffer[..count]);
                #[cfg(target_os = "linux")]
                if self.capture.bytes() > FLOOD && count < buffer.len() / 2 {
                    // A writer that never has to wake a reader or wait for room is much faster.
                    let has_room =
                        self.pipe.as_ref().is_some_and(|pipe| rustix::pipe::fcntl_setpipe_size(pipe, 1 << 20).is_ok());
                    std::thread::sleep(Duration::from_micros(if has_room { 200 } else { 0 }));
                }
            }
            Some(Err(error)) if error.kind() == ErrorKind::Interrupted => {}
            _ => self.pipe = None,
        }
    }

    fn stop(&mut self, why: End) {
        if self.stopping.is_none() {
            self.stopping = Some((why, Instant::now() + GRACE));
            tree::signal([self.shell], &Tree::read(self.init).of_job(self.mark, self.shell), Signal::TERM);
        }
    }

    /// Acts on whatever deadline has passed. Returns how the job ended, once it has.
    fn advance(&mut self, now: Instant) -> Option<End> {
        if self.exited.is_none() && now >= self.timeout_at {
            self.stop(End::TimedOut);
        }
        let drained = self.exited.as_ref().filter(|(_, until)| self.pipe.is_none() || now >= *until);
        let Some((why, kill_at)) = &self.stopping else { return drained.map(|(end, _)| end.clone()) };
        if drained.is_none() && now < *kill_at {
            return None;
        }
        let survivors = Tree::read(self.init).of_job(self.mark, self.shell);
        if now >= *kill_at {
            tree::signal([self.shell], &survivors, Signal::KILL);
        }
        let is_over = drained.is_some() && survivors.is_empty() && test_kill_process_group(self.shell).is_err();
        (is_over || now >= *kill_at + GRACE).then(|| why.clone())
    }

    fn progress_due(&self) -> Option<Instant> {
        (self.capture.bytes() > self.shown.1).then(|| self.shown.0 + PROGRESS_INTERVAL)
    }

    fn next_due(&self) -> Instant {
        let due = match (&self.stopping, &self.exited) {
            (Some(_), _) => Instant::now() + SURVIVOR_CHECK,
            (None, Some((_, drained))) => *drained,
            (None, None) => self.timeout_at,
        };
        self.progress_due().map_or(due, |progress| progress.min(due))
    }
}

fn end_of(status: WaitStatus) -> End {
    match status.terminating_signal() {
        Some(signal) => End::Signalled(signal),
        None => End::Exited(status.exit_status().unwrap_or_default()),
    }
}
