//! A client of the bridge on another machine, through the person's own `ssh`. It reconnects, and misses no entry.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::sync::{mpsc, oneshot, watch};

use super::bridge::{Request, VERSION};
use crate::config::{Flags, Key, Name, Setting, Source};
use crate::protocol::{Command, Event, Mode, Seq, SessionId, Unsent};
use crate::runtime::{Mirror, Runtime, Session};
use crate::util::text;

/// A shell that ssh starts for a command often lacks these.
const USUAL_FOLDERS: &str = "$HOME/.cargo/bin:$HOME/.local/bin";
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_RECONNECTION: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Destination {
    pub host: String,
    pub folder: Option<PathBuf>,
    pub program: String,
    pub flags: Flags,
}

/// For what is asked of the other machine beside its session's commands.
#[derive(Clone)]
pub struct Remote {
    pub host: String,
    /// Its id there.
    pub session: watch::Receiver<SessionId>,
    calls: mpsc::UnboundedSender<Call>,
}

type Reply = oneshot::Sender<Result<Value>>;
type Call = (Request, Reply);

struct Connection {
    ssh: Child,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
}

struct Link {
    destination: Destination,
    mirror: Mirror,
    session: watch::Sender<SessionId>,
    last: Seq,
    mode: Option<Mode>,
    /// What has been sent and not yet answered, by its id.
    unanswered: HashMap<u64, (Request, Option<Reply>)>,
    sent: u64,
}

/// Joins the session that is named, or else the latest there, or else a new one. `scratch` holds the copy of its log.
pub async fn attach(
    destination: Destination,
    name: Option<String>,
    is_new: bool,
    scratch: &Runtime,
) -> Result<(Session, Remote)> {
    ensure!(
        !destination.host.starts_with('-') && !destination.host.is_empty(),
        "write the host as for ssh, such as me@example.com"
    );
    let (mirror, session, (calls, asked)) = (scratch.mirror()?, watch::Sender::default(), mpsc::unbounded_channel());
    let remote = Remote { host: destination.host.clone(), session: session.subscribe(), calls };
    let mut connection = Connection::open(&destination, true).await?;
    let mut link = Link {
        destination,
        mirror: mirror.clone(),
        session,
        last: Seq::default(),
        mode: None,
        unanswered: HashMap::new(),
        sent: 0,
    };
    let has_any = !is_new
        && (name.is_some()
            || connection.ask(&Request::List { folder: link.destination.folder.clone() }).await? != json!([]));
    let end = link.begin(&mut connection, has_any.then_some(name)).await?;
    while link.last < end {
        link.take(connection.next().await?)?;
    }
    Ok((mirror.into_session(|commands| link.serve(connection, commands, asked))?, remote))
}

impl Remote {
    /// Returns what it printed, and how it ended.
    pub async fn run(&self, words: Vec<String>) -> Result<(String, Result<()>)> {
        let session = Some(self.session.borrow().clone());
        let result = self.call(Request::Run { session, words, json: None }).await?;
        Ok((
            text::of_json(&result["output"]),
            result["failure"].as_str().map_or(Ok(()), |why| Err(anyhow!(why.to_owned()))),
        ))
    }

    pub async fn pursue(&self, text: String, check: String) -> Result<()> {
        let session = self.session.borrow().clone();
        self.call(Request::Pursue { session, text, check }).await.map(drop)
    }

    async fn call(&self, request: Request) -> Result<Value> {
        let (reply, answer) = oneshot::channel();
        self.calls.send((request, reply)).ok();
        answer
            .await
            .map_err(|_| anyhow!("the connection to {} was lost, so that may or may not have been done", self.host))?
    }
}

impl Connection {
    /// Only the first may ask for a password, since after that the workbench has the terminal.
    async fn open(Destination { host, program, flags, .. }: &Destination, is_first: bool) -> Result<Self> {
        let words = [vec!["serve".into(), "--stdio".into()], flags.arguments()].concat();
        let program = program.strip_prefix("~/").map_or_else(
            || shlex::try_quote(program).map(String::from),
            |rest| shlex::try_quote(rest).map(|rest| format!("~/{rest}")),
        )?;
        let script =
            format!("PATH=$PATH:{USUAL_FOLDERS} exec {program} {}", shlex::try_join(words.iter().map(String::as_str))?);
        let mut ssh = tokio::process::Command::new("ssh");
        ssh.args(["-T", "-oServerAliveInterval=10", "-oLogLevel=ERROR"])
            .args((!is_first).then_some("-oBatchMode=yes"))
            .arg(host);
        ssh.arg(format!("sh -c {}", shlex::try_quote(&script)?))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut ssh = ssh.kill_on_drop(true).spawn().context("cannot run ssh; install it, or put it on PATH")?;
        let (input, output) = ssh.stdin.take().zip(ssh.stdout.take()).context("ssh has no pipes")?;
        let mut connection = Self { ssh, input, output: BufReader::new(output).lines() };
        let greeting = connection.next().await.with_context(|| format!("cannot start kitty on {host}"))?;
        ensure!(
            greeting["protocol"] == VERSION,
            "{host} has kitty {}, which speaks another protocol; use the same version on both",
            greeting["kitty"]
        );
        Ok(connection)
    }

    /// What a login script prints is passed over. Nothing is lost if this future is dropped while there is a connection.
    async fn next(&mut self) -> Result<Value> {
        while let Some(line) = self.output.next_line().await? {
            if let Ok(message @ Value::Object(_)) = serde_json::from_str(&line) {
                return Ok(message);
            }
        }
        let mut said = String::new();
        if let Some(errors) = self.ssh.stderr.take() {
            tokio::time::timeout(Duration::from_secs(1), errors.take(4000).read_to_string(&mut said)).await.ok();
        }
        bail!("{}", said.lines().rfind(|line| !line.trim().is_empty()).unwrap_or("the connection was closed"))
    }

    async fn send(&mut self, id: u64, request: &Request) -> Result<()> {
        let mut fields = serde_json::to_value(request)?;
        fields["id"] = id.into();
        Ok(self.input.write_all(format!("{fields}\n").as_bytes()).await?)
    }

    /// For before any session is open.
    async fn ask(&mut self, request: &Request) -> Result<Value> {
        self.send(0, request).await?;
        result_of(self.next().await?)
    }
}

fn result_of(mut message: Value) -> Result<Value> {
    message["error"].as_str().map_or(Ok(()), |why| Err(anyhow!(why.to_owned()))).map(|()| message["result"].take())
}

impl Link {
    /// Opens a session, with or without its name, or else starts one. Returns its last entry.
    async fn begin(&mut self, connection: &mut Connection, name: Option<Option<String>>) -> Result<Seq> {
        let folder = self.destination.folder.clone();
        let request = name.map_or(Request::New { folder: folder.clone() }, |session| Request::Open {
            session,
            folder,
            after: Some(self.last),
        });
        let mut about = connection.ask(&request).await?;
        self.session.send_replace(serde_json::from_value(about["session"].take())?);
        Ok(serde_json::from_value(about["last"].take())?)
    }

    async fn serve(
        mut self,
        mut connection: Connection,
        mut commands: mpsc::Receiver<Command>,
        mut calls: mpsc::UnboundedReceiver<Call>,
    ) {
        while let Err(fault) = self.exchange(&mut connection, &mut commands, &mut calls).await {
            self.hand_back();
            self.tell(format!(
                "The connection to {} is lost ({fault:#}). The session goes on there, and kitty is reconnecting.",
                self.destination.host
            ));
            let (mirror, host) = (self.mirror.clone(), self.destination.host.clone());
            // Whatever was kept for later could arrive at the worst moment.
            let refuse = async {
                loop {
                    let event = tokio::select! {
                        command = commands.recv() => match command {
                            Some(Command::Prompt { text, delivery, .. }) => Event::Returned { messages: vec![Unsent { delivery, text, check: None }] },
                            Some(_) => Event::Fault { message: format!("That was not done, because {host} cannot be reached.") },
                            None => return,
                        },
                        Some((_, reply)) = calls.recv() => {
                            reply.send(Err(anyhow!("{host} cannot be reached"))).ok();
                            continue;
                        }
                    };
                    mirror.reflect(event).ok();
                }
            };
            connection = tokio::select! { () = refuse => return, connection = self.keep_trying() => connection };
            self.mirror
                .reflect(Event::Waiting { reason: format!("Connected to {} again.", self.destination.host) })
                .ok();
        }
        // The bridge sets its session down when its input ends.
        drop(connection.input);
        tokio::time::timeout(Duration::from_secs(5), async {
            while let Ok(Some(_)) = connection.output.next_line().await {}
        })
        .await
        .ok();
    }

    async fn keep_trying(&mut self) -> Connection {
        let (mut pause, mut last_fault) = (Duration::from_millis(250), String::new());
        loop {
            tokio::time::sleep(pause).await;
            match tokio::time::timeout(LONGEST_RECONNECTION, self.reconnect())
                .await
                .context("it does not answer")
                .flatten()
            {
                Ok(connection) => return connection,
                Err(fault) if std::mem::replace(&mut last_fault, format!("{fault:#}")) != last_fault => {
                    self.tell(format!("Still trying: {last_fault}"))
                }
                Err(_) => {}
            }
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    async fn reconnect(&mut self) -> Result<Connection> {
        // The session has kept what was chosen in it since, which the first options would overrule.
        let (settings, is_used) = (&mut self.destination.flags.settings, self.last > Seq::default());
        settings.retain(|setting| {
            setting.name.key() != Key::Mode && (!is_used || matches!(setting.name.key(), Key::MaxCost | Key::MaxSteps))
        });
        let mode = self.mode.filter(|_| !is_used);
        settings.extend(mode.map(|mode| Setting {
            name: Name::Own(Key::Mode),
            value: mode.name().into(),
            source: Source::Flag,
        }));
        let (mut connection, own) =
            (Connection::open(&self.destination, false).await?, self.session.borrow().0.clone());
        match self.begin(&mut connection, Some(Some(own))).await {
            // One that was never used has gone.
            Err(_) if self.last == Seq::default() => self.begin(&mut connection, None).await,
            outcome => outcome,
        }
        .map(|_| connection)
    }

    /// Succeeds when this end has left.
    async fn exchange(
        &mut self,
        connection: &mut Connection,
        commands: &mut mpsc::Receiver<Command>,
        calls: &mut mpsc::UnboundedReceiver<Call>,
    ) -> Result<()> {
        loop {
            let (request, reply) = tokio::select! {
                command = commands.recv() => match command {
                    Some(command) => (Request::Send { session: self.session.borrow().clone(), command }, None),
                    None => return Ok(()),
                },
                Some((request, reply)) = calls.recv() => (request, Some(reply)),
                message = connection.next() => {
                    self.take(message?)?;
                    continue;
                }
            };
            self.sent += 1;
            let outcome = connection.send(self.sent, &request).await;
            self.unanswered.insert(self.sent, (request, reply));
            outcome?;
        }
    }

    fn take(&mut self, mut message: Value) -> Result<()> {
        if let Some((_, reply)) = message["id"].as_u64().and_then(|id| self.unanswered.remove(&id)) {
            match (reply, result_of(message)) {
                (Some(reply), outcome) => _ = reply.send(outcome),
                (None, Err(error)) => self.tell(format!("{error:#}")),
                (None, Ok(_)) => {}
            }
        } else if let Ok(event) = serde_json::from_value::<Event>(message["event"].take()) {
            match &event {
                Event::Entry(record) => self.last = record.seq,
                Event::Status(status) if !status.model.is_empty() => self.mode = Some(status.mode),
                _ => {}
            }
            self.mirror.reflect(event)?;
        }
        Ok(())
    }

    /// A prompt that may or may not have arrived is for the person to send again.
    fn hand_back(&mut self) {
        let unsent = |(request, _)| match request {
            Request::Send { command: Command::Prompt { text, delivery, .. }, .. } => {
                Some(Unsent { delivery, text, check: None })
            }
            _ => None,
        };
        let messages = Vec::from_iter(std::mem::take(&mut self.unanswered).into_values().filter_map(unsent));
        if !messages.is_empty() {
            self.mirror.reflect(Event::Returned { messages }).ok();
        }
    }

    fn tell(&self, message: String) {
        self.mirror.reflect(Event::Fault { message }).ok();
    }
}
