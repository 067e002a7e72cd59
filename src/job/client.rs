//! kitty's end of the keeper: an actor that starts it on demand and routes its reports.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::process::{Pid, Signal};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{mpsc, oneshot, watch};

use super::channel::{self, Control, Finished, Holding, JobId, Kept, Order, Report, Spec};
use super::{keeper, tree};
use crate::config::Secrets;
use crate::protocol::JobNumber;
use crate::sandbox::{Backend, Profile};
use crate::util::socket;

/// Nobody is there to answer a pager, an editor or a password prompt.
const UNATTENDED: [(&str, &str); 10] = [
    ("TERM", "dumb"),
    ("NO_COLOR", "1"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("EDITOR", "false"),
    ("VISUAL", "false"),
    // Accepts the message that Git proposes, as `git rebase --continue` needs.
    ("GIT_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("npm_config_update_notifier", "false"),
    ("DEBIAN_FRONTEND", "noninteractive"),
];
/// These name the person's terminal, for programs that would open it by path.
const TERMINAL_VARIABLES: [&str; 3] = ["GPG_TTY", "SSH_TTY", "TTY"];

/// This very binary, even if an upgrade has since replaced the file.
pub fn own_executable() -> io::Result<PathBuf> {
    let path = std::env::current_exe()?;
    Ok(if path.exists() { path } else { "/proc/self/exe".into() })
}

/// Tells the keeper at this door, if there is one, to stop everything, and waits until it has.
pub fn dismiss(door: &std::path::Path) {
    if let Ok(mut keeper) = socket::connect_blocking(door) {
        io::Write::write_all(&mut keeper, &channel::line(&Order::Close))
            .and_then(|()| io::copy(&mut keeper, &mut io::sink()))
            .ok();
    }
}

#[derive(Clone)]
pub struct Jobs {
    mailbox: mpsc::Sender<Message>,
    next_id: Arc<AtomicU64>,
    /// `None` until it is known whether an earlier keeper is still there.
    pub holdings: watch::Receiver<Option<Vec<Holding>>>,
}

/// What becomes of a command that is not waited for to its end.
pub enum Fate {
    Stop,
    Keep(Kept),
}

enum Message {
    Confine(&'static [Backend], Profile, oneshot::Sender<Confinement>),
    Run(JobId, Box<Spec>, Waiter),
    Pass(Order),
    Control(JobNumber, Control, oneshot::Sender<Result<(), String>>),
    /// With whether background jobs are to go on.
    Close(bool, oneshot::Sender<()>),
}

/// The back end that works here, if any, and why each stronger one does not.
#[derive(Clone, Debug, Default)]
pub struct Confinement {
    pub backend: Option<Backend>,
    pub failures: Vec<String>,
}

struct Waiter {
    shell: Option<Pid>,
    output: watch::Sender<String>,
    finished: oneshot::Sender<Finished>,
}

impl Jobs {
    /// With a door, it first takes up the keeper that is there, if one is.
    pub fn new(secrets: Arc<Secrets>, door: Option<PathBuf>) -> Self {
        let ((mailbox, messages), (held, holdings)) = (mpsc::channel(64), watch::channel(None));
        let router =
            Router { secrets, link: None, backend: None, waiters: HashMap::new(), held, controllers: VecDeque::new() };
        tokio::spawn(router.run(door, messages));
        Self { mailbox, next_id: Arc::default(), holdings }
    }

    /// Finds the first of these back ends that works, by really setting it up. From then on, commands need a profile.
    pub async fn confine(&self, candidates: &'static [Backend], profile: Profile) -> Confinement {
        let (found, confinement) = oneshot::channel();
        self.send(Message::Confine(candidates, profile, found)).await;
        confinement.await.unwrap_or_default()
    }

    /// Runs a command to its end. If `fate` comes first, this still returns what it had printed.
    pub async fn run(&self, spec: Spec, fate: impl Future<Output = Fate>, mut show: impl FnMut(&str)) -> Finished {
        let id = JobId(self.next_id.fetch_add(1, Ordering::Relaxed));
        let ((output, mut latest), (finished, mut outcome)) = (watch::channel(String::new()), oneshot::channel());
        self.send(Message::Run(id, Box::new(spec), Waiter { shell: None, output, finished })).await;
        let (mut fate, mut is_sealed) = (std::pin::pin!(fate), false);
        loop {
            tokio::select! {
                biased;
                finished = &mut outcome => return finished.unwrap_or_else(|_| Finished::failed("kitty is closing".into())),
                fate = &mut fate, if !is_sealed => {
                    is_sealed = true;
                    self.send(Message::Pass(if let Fate::Keep(kept) = fate { Order::Keep(id, kept) } else { Order::Stop(id) })).await;
                }
                Ok(()) = latest.changed() => show(&latest.borrow_and_update()),
            }
        }
    }

    /// Stops whatever finished commands left running.
    pub async fn stop_strays(&self) {
        self.send(Message::Pass(Order::StopStrays)).await;
    }

    pub async fn control(&self, number: JobNumber, control: Control) -> Result<(), String> {
        let (done, outcome) = oneshot::channel();
        self.send(Message::Control(number, control, done)).await;
        outcome.await.unwrap_or(Err("it has ended".into()))
    }

    /// Returns once no process that a command started is left, but for any background jobs that are to go on.
    pub async fn close(&self, leaves_jobs: bool) {
        let (closed, done) = oneshot::channel();
        self.send(Message::Close(leaves_jobs, closed)).await;
        done.await.ok();
    }

    async fn send(&self, message: Message) {
        // If the router is gone, dropping the message tells whoever waits on it.
        self.mailbox.send(message).await.ok();
    }
}

struct Router {
    secrets: Arc<Secrets>,
    link: Option<Link>,
    backend: Option<Backend>,
    waiters: HashMap<JobId, Waiter>,
    held: watch::Sender<Option<Vec<Holding>>>,
    /// In the order of their orders.
    controllers: VecDeque<oneshot::Sender<Result<(), String>>>,
}

struct Link {
    /// `None` for one that an earlier kitty started.
    process: Option<Child>,
    orders: OwnedWriteHalf,
    reports: Lines<BufReader<OwnedReadHalf>>,
}

impl Router {
    async fn run(mut self, door: Option<PathBuf>, mut messages: mpsc::Receiver<Message>) {
        self.link = door.and_then(|door| socket::connect(&door).ok()).map(|stream| Link::new(None, stream));
        let greeting = if self.link.is_some() { next_report(&mut self.link).await } else { None };
        match greeting {
            Some(report) => self.route(report),
            None => self.lose_keeper(),
        }
        let (leaves_jobs, _closed) = loop {
            tokio::select! {
                biased;
                report = next_report(&mut self.link) => match report {
                    Some(report) => self.route(report),
                    None => self.lose_keeper(),
                },
                message = messages.recv() => match message {
                    Some(Message::Confine(candidates, profile, found)) => _ = found.send(self.confine(candidates, &profile).await),
                    Some(Message::Run(id, spec, waiter)) => self.start(id, spec, waiter).await,
                    Some(Message::Pass(order)) => self.order(&order).await,
                    Some(Message::Control(number, control, done)) if self.link.is_some() => {
                        self.controllers.push_back(done);
                        self.order(&Order::Control(number, control)).await;
                    }
                    Some(Message::Control(..)) => {}
                    Some(Message::Close(leaves_jobs, closed)) => break (leaves_jobs, Some(closed)),
                    None => break (true, None),
                },
            }
        };
        if !leaves_jobs {
            self.order(&Order::Close).await;
        }
        if let Some(link) = &mut self.link {
            link.orders.shutdown().await.ok();
            while next_report(&mut self.link).await.is_some() {}
            if !leaves_jobs {
                self.lose_keeper();
            }
        }
    }

    async fn start(&mut self, id: JobId, spec: Box<Spec>, waiter: Waiter) {
        if self.link.is_none()
            && let Err(why) = self.open(self.backend.zip(spec.profile.as_ref())).await
        {
            return drop(waiter.finished.send(Finished::failed(format!("cannot start kitty's keeper: {why}"))));
        }
        self.waiters.insert(id, waiter);
        self.order(&Order::Start(id, spec)).await;
    }

    async fn confine(&mut self, candidates: &[Backend], profile: &Profile) -> Confinement {
        let mut failures = Vec::new();
        for backend in candidates {
            match self.open(Some((*backend, profile))).await {
                Ok(()) => self.backend = Some(*backend),
                Err(why) => failures.push(format!("{backend:?}: {why}")),
            }
            if self.backend.is_some() {
                break;
            }
        }
        Confinement { backend: self.backend, failures }
    }

    async fn open(&mut self, sandbox: Option<(Backend, &Profile)>) -> Result<(), String> {
        let is_new = self.link.is_none();
        if is_new {
            self.link = Some(start_keeper(&self.secrets).map_err(|error| error.to_string())?);
        }
        let Some((backend, profile)) = sandbox else { return Ok(()) };
        self.order(&Order::Confine(backend, profile.clone())).await;
        loop {
            match if self.link.is_some() { next_report(&mut self.link).await } else { None } {
                Some(Report::Confined(Err(why))) if !is_new => return Err(why),
                Some(Report::Confined(confined)) => return confined.inspect_err(|_| self.lose_keeper()),
                Some(report) => self.route(report),
                None => return Err("the keeper died".to_owned()).inspect_err(|_| self.lose_keeper()),
            }
        }
    }

    async fn order(&mut self, order: &Order) {
        if let Some(link) = &mut self.link
            && link.orders.write_all(&channel::line(order)).await.is_err()
        {
            self.lose_keeper();
        }
    }

    fn route(&mut self, report: Report) {
        match report {
            Report::Confined(_) => {}
            Report::Holdings(holdings) => drop(self.held.send_replace(Some(holdings))),
            Report::Controlled(outcome) => drop(self.controllers.pop_front().map(|done| done.send(outcome))),
            Report::Started(id, pid) => drop(self.waiters.get_mut(&id).map(|waiter| waiter.shell = Pid::from_raw(pid))),
            Report::Output(id, tail) => drop(self.waiters.get(&id).map(|waiter| waiter.output.send(tail))),
            Report::Finished(id, finished) => {
                drop(self.waiters.remove(&id).map(|waiter| waiter.finished.send(finished)))
            }
        }
    }

    /// Ends the commands that the keeper had. The next one starts a new keeper.
    fn lose_keeper(&mut self) {
        if let Some(mut process) = self.link.take().and_then(|link| link.process) {
            process.kill().ok();
            process.wait().ok();
        }
        self.held.send_replace(Some(Vec::new()));
        self.controllers.clear();
        for (_, waiter) in self.waiters.drain() {
            tree::signal(waiter.shell, &[], Signal::KILL);
            waiter
                .finished
                .send(Finished::failed("kitty's keeper was killed, so the command was stopped partway".into()))
                .ok();
        }
    }
}

async fn next_report(link: &mut Option<Link>) -> Option<Report> {
    match link {
        Some(link) => serde_json::from_str(&link.reports.next_line().await.ok()??).ok(),
        None => std::future::pending().await,
    }
}

fn start_keeper(secrets: &Secrets) -> io::Result<Link> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    let environment = secrets.clean_environment().into_iter();
    let process = Command::new(own_executable()?)
        .arg0(keeper::NAME)
        .env_clear()
        .envs(environment.filter(|(name, _)| !TERMINAL_VARIABLES.iter().any(|variable| name == variable)))
        .envs(UNATTENDED)
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    ours.set_nonblocking(true)?;
    Ok(Link::new(Some(process), UnixStream::from_std(ours)?))
}

impl Link {
    fn new(process: Option<Child>, stream: UnixStream) -> Self {
        let (reports, orders) = stream.into_split();
        Self { process, orders, reports: BufReader::new(reports).lines() }
    }
}
