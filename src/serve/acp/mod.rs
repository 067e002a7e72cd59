//! `kitty acp`: the Agent Client Protocol, for editors.

mod seat;
mod updates;

use std::collections::HashMap;
use std::path::Path;

use agent_client_protocol::v1::schema::{
    CancelNotification, InitializeRequest, ListSessionsRequest, ListSessionsResponse, LoadSessionRequest,
    LoadSessionResponse, McpServer, NewSessionRequest, NewSessionResponse, PromptRequest, PromptResponse,
    SetSessionModeRequest, SetSessionModeResponse,
};
use agent_client_protocol::v1::{ConnectionTo, Responder};
use agent_client_protocol::{
    Agent, Client, Error, ErrorCode, JsonRpcResponse, Stdio, on_receive_notification, on_receive_request,
};
use anyhow::{Context, Result, anyhow};
use seat::{Order, Seat};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::config::mcp::{Scope, Server, Spec};
use crate::config::{Config, Flags, Paths};
use crate::protocol::Mode;
use crate::runtime::{Attendance, Runtime, Session, StopSignals};

/// The crate reads nothing more until a handler returns, so each only passes its request on.
enum Request {
    New(NewSessionRequest, Responder<NewSessionResponse>),
    Load(LoadSessionRequest, Responder<LoadSessionResponse>),
    List(ListSessionsRequest, Responder<ListSessionsResponse>),
    Prompt(PromptRequest, Responder<PromptResponse>),
    SetMode(SetSessionModeRequest, Responder<SetSessionModeResponse>),
    Cancel(CancelNotification),
}

struct Host {
    paths: Paths,
    flags: Flags,
    editor: ConnectionTo<Client>,
    seats: HashMap<String, mpsc::UnboundedSender<Order>>,
    tasks: JoinSet<()>,
}

/// Returns when the editor has gone, and its sessions are closed.
pub async fn serve(paths: Paths, flags: Flags) -> Result<()> {
    let (mut signals, (sender, mut requests)) = (StopSignals::listen()?, mpsc::unbounded_channel());
    let pass = |request| sender.send(request).map_err(|_| Error::internal_error());
    let host = async |editor: ConnectionTo<Client>| {
        let mut host = Host { paths, flags, editor: editor.clone(), seats: HashMap::new(), tasks: JoinSet::new() };
        loop {
            tokio::select! {
                biased;
                Some(request) = requests.recv() => host.take(request),
                () = editor.incoming_closed() => break,
                _ = signals.next() => break,
            }
        }
        host.seats.clear();
        host.tasks.join_all().await;
        Ok(())
    };
    let served = Agent
        .v1()
        .on_receive_request(
            async |_: InitializeRequest, responder, _| respond(responder, Ok(greeting())),
            on_receive_request!(),
        )
        .on_receive_request(async |request, responder, _| pass(Request::New(request, responder)), on_receive_request!())
        .on_receive_request(
            async |request, responder, _| pass(Request::Load(request, responder)),
            on_receive_request!(),
        )
        .on_receive_request(
            async |request, responder, _| pass(Request::List(request, responder)),
            on_receive_request!(),
        )
        .on_receive_request(
            async |request, responder, _| pass(Request::Prompt(request, responder)),
            on_receive_request!(),
        )
        .on_receive_request(
            async |request, responder, _| pass(Request::SetMode(request, responder)),
            on_receive_request!(),
        )
        .on_receive_notification(async |notice, _| pass(Request::Cancel(notice)), on_receive_notification!())
        .connect_with(Stdio::new(), host);
    served.await.map_err(|error| anyhow!("{error}"))
}

fn greeting() -> Value {
    json!({
        "protocolVersion": 1,
        "agentInfo": { "name": "kitty", "version": env!("CARGO_PKG_VERSION") },
        "agentCapabilities": {
            "loadSession": true,
            "promptCapabilities": { "image": true, "embeddedContext": true },
            "mcpCapabilities": { "http": true },
            "sessionCapabilities": { "list": {} },
        },
    })
}

/// What kitty sends is written as it is on the wire, and read into the crate's own type for it.
fn typed<T: DeserializeOwned>(fields: Value) -> Result<T, Error> {
    serde_json::from_value(fields).map_err(Error::into_internal_error)
}

fn respond<T: JsonRpcResponse + DeserializeOwned>(
    responder: Responder<T>,
    outcome: Result<Value>,
) -> Result<(), Error> {
    responder.respond_with_result(
        outcome.map_err(|error| Error::new(ErrorCode::INTERNAL_ERROR, format!("{error:#}"))).and_then(typed),
    )
}

impl Host {
    fn take(&mut self, request: Request) {
        let unknown = |id: &dyn std::fmt::Display| anyhow!("session {id} is not open; load it first");
        // An answer fails only once the editor has gone.
        let _ = match request {
            Request::New(request, responder) => {
                let session = self
                    .runtime(&request.cwd, &request.mcp_servers)
                    .and_then(|runtime| runtime.start(Attendance::Attended));
                let answered = respond(
                    responder,
                    session
                        .as_ref()
                        .map(|session| json!({ "sessionId": session.id(), "modes": modes(session) }))
                        .map_err(|error| anyhow!("{error:#}")),
                );
                session.into_iter().for_each(|session| self.seat(session, None));
                answered
            }
            Request::Load(request, responder) => {
                let id = request.session_id.to_string();
                let open = |runtime: Runtime| {
                    let (stored, here) = (runtime.session(Some(&id))?, &runtime.config.paths.workspace);
                    anyhow::ensure!(
                        stored.id.0 == id && stored.workspace == *here,
                        "that is session {}, of {}",
                        stored.id,
                        stored.workspace.display()
                    );
                    runtime.attach(&stored, &self.flags)
                };
                match self.seats.get(&id) {
                    Some(seat) => seat.send(Order::Replay(responder)).map_err(|_| Error::internal_error()),
                    None => match self.runtime(&request.cwd, &request.mcp_servers).and_then(open) {
                        Ok(session) => {
                            self.seat(session, Some(Order::Replay(responder)));
                            Ok(())
                        }
                        Err(error) => respond(responder, Err(error)),
                    },
                }
            }
            Request::List(request, responder) => respond(responder, self.list(request.cwd.as_deref())),
            Request::Prompt(request, responder) => match self.seats.get(&request.session_id.to_string()) {
                Some(seat) => {
                    seat.send(Order::Prompt(json!(request.prompt), responder)).map_err(|_| Error::internal_error())
                }
                None => respond(responder, Err(unknown(&request.session_id))),
            },
            Request::SetMode(request, responder) => {
                let (seat, name) = (self.seats.get(&request.session_id.to_string()), request.mode_id.to_string());
                let set = || {
                    anyhow::ensure!(Mode::NAMES.contains(&&*name), "the modes are {}", Mode::NAMES.join(", "));
                    seat.and_then(|seat| seat.send(Order::UseMode(Mode::named(&name))).ok())
                        .ok_or_else(|| unknown(&request.session_id))
                };
                respond(responder, set().map(|()| json!({})))
            }
            Request::Cancel(notice) => {
                self.seats.get(&notice.session_id.to_string()).and_then(|seat| seat.send(Order::Cancel).ok());
                Ok(())
            }
        };
    }

    fn seat(&mut self, session: Session, first: Option<Order>) {
        let (orders, mailbox) = mpsc::unbounded_channel();
        first.into_iter().for_each(|order| _ = orders.send(order));
        self.seats.insert(session.id().0.clone(), orders);
        self.tasks.spawn(Seat::new(session, self.editor.clone()).serve(mailbox));
    }

    /// The editor's servers are the person's own, and outrank any of the same name.
    fn runtime(&self, folder: &Path, servers: &[McpServer]) -> Result<Runtime> {
        let folder = folder.canonicalize().with_context(|| format!("there is no folder {}", folder.display()))?;
        let mut config = Config::load(Paths::new(self.paths.home.clone(), folder), &self.flags)?;
        for mut fields in servers.iter().map(|server| json!(server)) {
            for list in ["env", "headers"] {
                let pair = |pair: &Value| Some((pair["name"].as_str()?.to_owned(), pair["value"].clone()));
                fields[list] = fields[list].as_array().into_iter().flatten().filter_map(pair).collect();
            }
            let name = crate::util::text::slug(fields["name"].as_str().unwrap_or_default());
            config.add_server(Server { name, scope: Scope::Local, spec: serde_json::from_value::<Spec>(fields)? });
        }
        config.check_profile().and_then(|()| Runtime::open(config))
    }

    fn list(&self, folder: Option<&Path>) -> Result<Value> {
        let found = self.runtime(folder.unwrap_or(&self.paths.folder), &[])?.sessions(folder.is_none(), Some(500))?;
        let describe = |crate::runtime::Listing { session, .. }| {
            let folder = session.workspace.join(&session.folder);
            json!({ "sessionId": session.id, "cwd": folder.to_string_lossy().trim_end_matches('/'), "title": session.title, "updatedAt": session.updated })
        };
        Ok(json!({ "sessions": Vec::from_iter(found.into_iter().map(describe)) }))
    }
}

fn modes(session: &Session) -> Value {
    let all = Mode::NAMES
        .iter()
        .zip(Mode::MEANINGS)
        .map(|(name, meaning)| json!({ "id": name, "name": name, "description": meaning }));
    json!({ "currentModeId": session.status().mode.name(), "availableModes": Vec::from_iter(all) })
}
