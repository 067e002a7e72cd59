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

use super::channel::{self, End, Finished, JobId, Order, Report, Spec};
use super::{keeper, tree};
use crate::config::Secrets;

/// Nobody is there to answer a pager, an editor or a password prompt.
const UNATTENDED: [(&str, &str); 9] = [
    ("TERM", "dumb"),
    ("NO_COLOR", "1"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("EDITOR", "false"),
    ("VISUAL", "false"),
    // Accepts the message that Git proposes, as `git rebase --continue` needs.
    ("GIT_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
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
    Run(JobId, Spec, Waiter),
    Pass(Order),
    Close(oneshot::Sender<()>),
}

struct Waiter {
    shell: Option<Pid>,
    output: watch::Sender<String>,
    finished: oneshot::Sender<Finished>,
}

impl Jobs {
    pub fn new(secrets: Arc<Secrets>) -> Self {
        let (mailbox, messages) = mpsc::channel(64);
        tokio::spawn(Router { secrets, link: None, waiters: HashMap::new() }.run(messages));
        Self { mailbox, next_id: Arc::default() }
    }

    /// Runs a command to its end. Cancelling stops it, and still returns what it had printed.
    pub async fn run(&self, spec: Spec, cancel: &CancellationToken, mut show: impl FnMut(&str)) -> Finished {
        let id = JobId(self.next_id.fetch_add(1, Ordering::Relaxed));
        let ((output, mut latest), (finished, mut outcome)) = (watch::channel(String::new()), oneshot::channel());
        self.send(Message::Run(id, spec, Waiter { shell: None, output, finished })).await;
        let mut stopping = false;
        loop {
            tokio::select! {
                biased;
                finished = &mut outcome => return finished.unwrap_or_else(|_| failed("kitty is closing".into())),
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

    async fn start(&mut self, id: JobId, spec: Spec, waiter: Waiter) {
        if self.link.is_none() {
            match start_keeper(&self.secrets) {
                Ok(link) => self.link = Some(link),
                Err(error) => {
                    return drop(waiter.finished.send(failed(format!("cannot start kitty's keeper: {error}"))));
                }
            }
        }
        self.waiters.insert(id, waiter);
        self.order(&Order::Start(id, spec)).await;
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
            waiter.finished.send(failed("kitty's keeper was killed, so the command was stopped partway".into())).ok();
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

fn failed(why: String) -> Finished {
    Finished { end: End::Failed(why), output: String::new(), logged: false }
}
