//! The keeper process: one thread that polls kitty's socket, its children's exits and their output.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, PipeReader, Read, Seek, Write};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, test_kill_process_group, wait};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};

use super::channel::{self, Control, End, Finished, JobId, Kept, Order, Port, Report, Spec};
use super::launcher::Launcher;
use super::ports;
use super::running::{GRACE, Job, SURVIVOR_CHECK, Sink};
use super::tree::{self, Tree};
use crate::protocol::JobNumber;
use crate::sandbox::Enclosure;
use crate::util::socket::Door;
use crate::util::text;

/// The program name under which kitty's binary is the keeper.
pub const NAME: &str = "kitty-keeper";

/// Nothing announces that a process has begun to listen.
const PORT_CHECK: Duration = Duration::from_millis(400);
/// The oldest logs are removed to keep this process's under this size.
const ALL_LOGS: u64 = 256 << 20;

/// Serves the socket on standard input. If kitty dies, it stays for as long as it has background jobs.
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
    let is_closing = Arc::new(AtomicBool::new(false));
    for signal in [SIGTERM, SIGINT, SIGHUP] {
        signal_hook::flag::register(signal, is_closing.clone())?;
    }
    for signal in [SIGCHLD, SIGTERM, SIGINT, SIGHUP] {
        signal_hook::low_level::pipe::register(signal, waker.try_clone()?)?;
    }
    let mut keeper = Keeper {
        kitty: Some(io::stdin().as_fd().try_clone_to_owned()?.into()),
        door: None,
        is_closing,
        wakeups,
        launcher: Launcher::default(),
        unread: Vec::new(),
        jobs: Vec::new(),
        strays: Vec::new(),
        stray_pipes: Vec::new(),
        logs: VecDeque::new(),
        listening: (Instant::now(), Vec::new()),
        buffer: vec![0; 256 << 10],
    };
    while !keeper.is_closing.load(Ordering::Relaxed) && (keeper.kitty.is_some() || !keeper.jobs.is_empty()) {
        if keeper.turn().is_err() {
            keeper.lose_kitty();
        }
    }
    keeper.door = None;
    keeper.give_up(|_| true);
    if let Some(init) = keeper.launcher.init() {
        // Its end takes with it anything that was missed.
        tree::signal([], &[init], Signal::KILL);
        rustix::process::waitpid(Some(init), WaitOptions::empty()).ok();
    }
    Ok(())
}

struct Keeper {
    kitty: Option<UnixStream>,
    /// Where the next kitty comes in. It opens with the first background job.
    door: Option<Door>,
    is_closing: Arc<AtomicBool>,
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
    /// When the listening sockets were last looked at, and what they were.
    listening: (Instant, Vec<(u64, SocketAddr)>),
    buffer: Vec<u8>,
}

impl Keeper {
    /// Waits for something to happen and deals with it. Fails when kitty goes.
    fn turn(&mut self) -> io::Result<()> {
        let mut ready = self.wait()?.into_iter();
        let (has_caller, has_signals) = (ready.next() == Some(true), ready.next() == Some(true));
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
        match (&self.kitty, &self.door) {
            (None, Some(door)) if has_caller => {
                self.kitty = Some(door.listener.accept()?.0);
                self.report_holdings()?;
            }
            _ if has_caller => self.take_orders()?,
            _ => {}
        }
        let now = Instant::now();
        let mut index = 0;
        while let Some(job) = self.jobs.get_mut(index) {
            if let Some(end) = job.advance(now) {
                let job = self.jobs.swap_remove(index);
                self.finish(job, end)?;
                continue;
            }
            if let Some(lines) = job.progress(now) {
                let report = Report::Output(job.id, lines);
                self.report(&report)?;
            }
            index += 1;
        }
        if self.ports_due().is_some_and(|due| due <= now) {
            self.check_ports()?;
        }
        if self.kitty.is_some() && self.jobs.iter().all(|job| job.background().is_some()) {
            self.launcher.prepare_spare();
        }
        Ok(())
    }

    /// Which are readable, of kitty or the door, the signal pipe, the jobs' open pipes and the strays', in that order.
    fn wait(&self) -> io::Result<Vec<bool>> {
        let caller = self.kitty.as_ref().map(AsFd::as_fd).or(self.door.as_ref().map(|door| door.listener.as_fd()));
        let pipes = self.jobs.iter().filter_map(|job| job.pipe.as_ref()).chain(&self.stray_pipes).map(AsFd::as_fd);
        let sources = [caller.unwrap_or(self.wakeups.as_fd()), self.wakeups.as_fd()].into_iter().chain(pipes);
        let mut sources: Vec<_> = sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let due = self.jobs.iter().filter_map(Job::next_due).chain(self.ports_due()).min();
        let timeout = due.and_then(|due| Timespec::try_from(due.saturating_duration_since(Instant::now())).ok());
        match poll(&mut sources, timeout.as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => Ok(sources.iter().map(|fd| !fd.revents().is_empty()).collect()),
            Err(error) => Err(error.into()),
        }
    }

    fn take_orders(&mut self) -> io::Result<()> {
        match self.kitty.as_ref().map(|mut kitty| kitty.read(&mut self.buffer)).transpose()? {
            Some(0) => return Err(ErrorKind::UnexpectedEof.into()),
            count => self.unread.extend_from_slice(&self.buffer[..count.unwrap_or_default()]),
        }
        while let Some(end) = memchr::memchr(b'\n', &self.unread) {
            let order = serde_json::from_slice(&self.unread[..end])?;
            self.unread.drain(..=end);
            match order {
                Order::Confine(backend, profile) => {
                    let opened = match &self.launcher.enclosure {
                        Some(enclosure) if enclosure.backend == backend => Ok(()),
                        Some(_) => Err("this session's jobs are in another kind of sandbox".into()),
                        None => Enclosure::open(backend, &profile)
                            .map(|opened| self.launcher.enclosure = Some(opened))
                            .map_err(|error| error.to_string()),
                    };
                    self.report(&Report::Confined(opened))?;
                }
                Order::Start(id, spec) => self.start(id, *spec)?,
                Order::Stop(id) => self.in_foreground(id).into_iter().for_each(|job| job.stop(End::Stopped)),
                Order::Keep(id, kept) => self.keep(id, kept, false)?,
                Order::Control(number, control) => {
                    let outcome = self.control(number, control);
                    self.report(&Report::Controlled(outcome))?;
                }
                Order::StopStrays => self.stop_strays(),
                Order::Close => self.is_closing.store(true, Ordering::Relaxed),
            }
        }
        Ok(())
    }

    fn in_foreground(&mut self, id: JobId) -> Option<&mut Job> {
        self.jobs.iter_mut().find(|job| job.id == id && job.background().is_none())
    }

    fn start(&mut self, id: JobId, mut spec: Spec) -> io::Result<()> {
        let (kept, own) = (spec.kept.take(), spec.clone());
        // There is one way out of the sandbox's network, and this command must not close it on those that are running.
        for other in self.jobs.iter().filter_map(|job| job.profile.as_ref()) {
            spec.profile.iter_mut().for_each(|profile| profile.widen_network(other));
        }
        match self.launcher.start(spec) {
            Ok(shell) => {
                let report = Report::Started(id, shell.pid.as_raw_nonzero().get());
                self.jobs.push(Job::new(id, shell, &own, self.launcher.init(), self.has_company()));
                match kept {
                    Some(kept) => self.keep(id, kept, true),
                    None => self.report(&report),
                }
            }
            Err(error) => self.report(&Report::Finished(
                id,
                Finished::failed(format!("cannot start bash in {}: {error}", own.cwd.display())),
            )),
        }
    }

    fn keep(&mut self, id: JobId, kept: Kept, keeps_timeout: bool) -> io::Result<()> {
        if self.door.is_none() {
            // Without it the job still runs, and only cannot be taken up again.
            self.door = Door::open(&kept.door).ok();
        }
        let Some(output) = self.in_foreground(id).map(|job| job.keep(kept, keeps_timeout)) else { return Ok(()) };
        self.listening.1.clear();
        self.report_holdings()?;
        self.report(&Report::Finished(id, Finished { output, leaves_company: true, ..Finished::of(End::Kept) }))
    }

    fn control(&mut self, number: JobNumber, control: Control) -> Result<(), String> {
        let job = self
            .jobs
            .iter_mut()
            .find(|job| job.background().is_some_and(|job| job.number == number))
            .ok_or("it has ended")?;
        match control {
            Control::Write { text, closes } => return job.write(&text, closes),
            Control::Pause => job.signal(Signal::STOP),
            Control::Resume => job.signal(Signal::CONT),
            Control::Stop => job.stop(End::Stopped),
        }
        Ok(())
    }

    /// Collects every exit status that is waiting, and says whether any child is left.
    fn reap(&mut self) -> bool {
        let any_left = loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => {
                    self.jobs.iter_mut().filter(|job| job.shell == pid).for_each(|job| job.exit(end_of(status)))
                }
                outcome => break outcome.is_ok(),
            }
        };
        // Once a group is empty its number can be reused, and must not be signalled.
        self.strays.retain(|group| test_kill_process_group(*group).is_ok());
        any_left
    }

    fn has_company(&self) -> bool {
        self.jobs.iter().any(|job| job.background().is_some())
            || self.strays.iter().any(|group| test_kill_process_group(*group).is_ok())
    }

    fn finish(&mut self, job: Job, end: End) -> io::Result<()> {
        self.stray_pipes.extend(job.pipe);
        self.strays.extend(test_kill_process_group(job.shell).is_ok().then_some(job.shell));
        let (output, log) = match job.sink {
            Sink::Foreground(capture) => capture.finish(),
            Sink::Background(background) => {
                background.log.finish(&end);
                drop(background);
                return self.report_holdings();
            }
        };
        let mut errors = Vec::new();
        if let Some(mut file) = job.errors {
            file.rewind().and_then(|()| file.take(64 << 10).read_to_end(&mut errors)).ok();
        }
        let errors = text::printable(&String::from_utf8_lossy(&errors)).into_owned();
        let refused_hosts = self.launcher.enclosure.as_ref().map(Enclosure::take_refused_hosts).unwrap_or_default();
        let (had_company, leaves_company) = (job.had_company, self.has_company());
        let finished =
            Finished { end, output, logged: log.is_some(), errors, refused_hosts, had_company, leaves_company };
        self.logs.extend(log);
        while self.logs.iter().map(|(_, size)| size).sum::<u64>() > ALL_LOGS
            && let Some((oldest, _)) = self.logs.pop_front()
        {
            std::fs::remove_file(oldest).ok();
        }
        self.report(&Report::Finished(job.id, finished))
    }

    fn ports_due(&self) -> Option<Instant> {
        self.jobs.iter().any(|job| job.background().is_some()).then(|| self.listening.0 + PORT_CHECK)
    }

    /// Opens a way in from the host to each port that a background job has begun to listen on.
    fn check_ports(&mut self) -> io::Result<()> {
        let found = ports::listening(self.launcher.init().unwrap_or(rustix::process::getpid()));
        if std::mem::replace(&mut self.listening, (Instant::now(), found)).1 == self.listening.1 {
            return Ok(());
        }
        let tree = Tree::read(self.launcher.init());
        for job in &mut self.jobs {
            let sockets = ports::sockets_of(&job.processes(&tree));
            let Sink::Background(job) = &mut job.sink else { continue };
            let own = self.listening.1.iter().filter(|(inode, _)| sockets.contains(inode)).map(|(_, address)| *address);
            job.ports.retain(|(port, _)| own.clone().any(|address| address.port() == port.own));
            for address in own {
                if job.ports.iter().all(|(port, _)| port.own != address.port())
                    && let Ok(published) =
                        self.launcher.enclosure.as_ref().map_or(Ok(None), |enclosure| enclosure.publish(address))
                {
                    let on_host = published.as_ref().map_or(address.port(), |published| published.port);
                    job.ports.push((Port { own: address.port(), on_host }, published));
                }
            }
        }
        self.report_holdings()
    }

    fn report_holdings(&self) -> io::Result<()> {
        self.report(&Report::Holdings(self.jobs.iter().filter_map(Job::holding).collect()))
    }

    fn report(&self, report: &Report) -> io::Result<()> {
        self.kitty.as_ref().map_or(Ok(()), |mut kitty| kitty.write_all(&channel::line(report)))
    }

    /// Only background jobs go on without it.
    fn lose_kitty(&mut self) {
        self.unread.clear();
        self.give_up(|job| job.background().is_none());
        // Its end of file tells a kitty that is handing over that the rest has been stopped.
        self.kitty.take().map(|kitty| kitty.shutdown(std::net::Shutdown::Both));
    }

    fn give_up(&mut self, is_doomed: impl Fn(&Job) -> bool) {
        for job in Vec::from_iter(self.jobs.extract_if(.., |job| is_doomed(job))) {
            self.strays.push(job.shell);
            if let Some(background) = job.background() {
                job.signal(Signal::CONT);
                background.log.finish(&End::Stopped);
            }
        }
        self.stop_strays();
    }

    /// Stops every descendant that belongs to no running job, and returns once they are gone.
    fn stop_strays(&mut self) {
        self.launcher.dismiss_spare();
        let began = Instant::now();
        let mut signal = Some(Signal::TERM);
        // A process in an uninterruptible wait outlasts SIGKILL, so the keeper gives up in the end.
        while (self.reap() || !self.strays.is_empty()) && began.elapsed() < 3 * GRACE {
            let tree = Tree::read(self.launcher.init());
            let spared: Vec<_> = self.jobs.iter().flat_map(|job| job.processes(&tree)).collect();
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

fn end_of(status: WaitStatus) -> End {
    match status.terminating_signal() {
        Some(signal) => End::Signalled(signal),
        None => End::Exited(status.exit_status().unwrap_or_default()),
    }
}
