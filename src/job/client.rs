//! kitty's end of the keeper: an actor that starts it on demand and routes its reports.

use std::collections::HashMap;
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
use tokio_util::sync::CancellationToken;

use super::channel::{self, Finished, JobId, Order, Report, Spec};
use super::{keeper, tree};
use crate::config::Secrets;
use crate::sandbox::{Backend, Profile};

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

#[derive(Clone)]
pub struct Jobs {
    mailbox: mpsc::Sender<Message>,
    next_id: Arc<AtomicU64>,
}

enum Message {
    Confine(&'static [Backend], Profile, oneshot::Sender<Confinement>),
    Run(JobId, Box<Spec>, Waiter),
    Pass(Order),
    Close(oneshot::Sender<()>),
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
    pub fn new(secrets: Arc<Secrets>) -> Self {
        let (mailbox, messages) = mpsc::channel(64);
        tokio::spawn(Router { secrets, link: None, backend: None, waiters: HashMap::new() }.run(messages));
        Self { mailbox, next_id: Arc::default() }
    }

    /// Finds the first of these back ends that works, by really setting it up. From then on, commands need a profile.
    pub async fn confine(&self, candidates: &'static [Backend], profile: Profile) -> Confinement {
        let (found, confinement) = oneshot::channel();
        self.send(Message::Confine(candidates, profile, found)).await;
        confinement.await.unwrap_or_default()
    }

    /// Runs a command to its end. Cancelling stops it, and still returns what it had printed.
    pub async fn run(&self, spec: Spec, cancel: &CancellationToken, mut show: impl FnMut(&str)) -> Finished {
        let id = JobId(self.next_id.fetch_add(1, Ordering::Relaxed));
        let ((output, mut latest), (finished, mut outcome)) = (watch::channel(String::new()), oneshot::channel());
        self.send(Message::Run(id, Box::new(spec), Waiter { shell: None, output, finished })).await;
        let mut stopping = false;
        loop {
            tokio::select! {
                biased;
                finished = &mut outcome => return finished.unwrap_or_else(|_| Finished::failed("kitty is closing".into())),
                () = cancel.cancelled(), if !stopping => {
                    stopping = true;
                    self.send(Message::Pass(Order::Stop(id))).await;
                }
                Ok(()) = latest.changed() => show(&latest.borrow_and_update()),
            }
        }
    }

    /// Stops whatever finished commands left running.
    pub async fn stop_strays(&self) {
        self.send(Message::Pass(Order::StopStrays)).await;
    }

    /// Returns once no process that a command started is left.
    pub async fn close(&self) {
        let (closed, done) = oneshot::channel();
        self.send(Message::Close(closed)).await;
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
}

struct Link {
    process: Child,
    orders: OwnedWriteHalf,
    reports: Lines<BufReader<OwnedReadHalf>>,
}

impl Router {
    async fn run(mut self, mut messages: mpsc::Receiver<Message>) {
        let _closed = loop {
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
                    Some(Message::Close(closed)) => break Some(closed),
                    None => break None,
                },
            }
        };
        if let Some(link) = &mut self.link {
            link.orders.shutdown().await.ok();
            while next_report(&mut self.link).await.is_some() {}
            self.lose_keeper();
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
        self.link = Some(start_keeper(&self.secrets).map_err(|error| error.to_string())?);
        let Some((backend, profile)) = sandbox else { return Ok(()) };
        self.order(&Order::Confine(backend, profile.clone())).await;
        let report = if self.link.is_some() { next_report(&mut self.link).await } else { None };
        let confined =
            if let Some(Report::Confined(confined)) = report { confined } else { Err("the keeper died".into()) };
        confined.inspect_err(|_| self.lose_keeper())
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
            Report::Started(id, pid) => drop(self.waiters.get_mut(&id).map(|waiter| waiter.shell = Pid::from_raw(pid))),
            Report::Output(id, tail) => drop(self.waiters.get(&id).map(|waiter| waiter.output.send(tail))),
            Report::Finished(id, finished) => {
                drop(self.waiters.remove(&id).map(|waiter| waiter.finished.send(finished)))
            }
        }
    }

    /// Ends the commands that the keeper had. The next one starts a new keeper.
    fn lose_keeper(&mut self) {
        if let Some(mut link) = self.link.take() {
            link.process.kill().ok();
            link.process.wait().ok();
        }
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
    let (reports, orders) = UnixStream::from_std(ours)?.into_split();
    Ok(Link { process, orders, reports: BufReader::new(reports).lines() })
}
