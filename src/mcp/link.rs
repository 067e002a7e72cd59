//! One live connection to a server.

use std::fmt::Write;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures_util::FutureExt;
use reqwest::Url;
use rmcp::model::{
    CallToolRequestParams, ClientConfig, ContentBlock, ElicitRequestParams, ElicitResult, GetPromptRequestParams,
    Implementation, JsonObject, Prompt, ProtocolVersion, ReadResourceRequestParams, ResourceContents, Tool,
};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, ClientServiceExt, NotificationContext, RequestContext, RunningService,
};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::auth::AuthClient;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ClientHandler, ErrorData, RoleClient, ServiceError};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::process::{self, Process};
use super::{Hub, auth};
use crate::config::Paths;
use crate::config::mcp::{Server, Spec};
use crate::provider::http;
use crate::util::text;

const LARGEST_MESSAGE: usize = 64 << 20;
const LONGEST_CALL: Duration = Duration::from_hours(1);
/// For a server to hear that the session is over.
const FAREWELL: Duration = Duration::from_millis(500);

type Service = RunningService<RoleClient, Handler>;

pub struct Link {
    pub server: Server,
    /// With its variables filled in.
    spec: Spec,
    paths: Paths,
    patience: Duration,
    service: Service,
    process: Option<Process>,
    forms: tokio::sync::Mutex<mpsc::Receiver<(Form, oneshot::Sender<Option<JsonObject>>)>>,
    /// A request has failed on its way, so the next is to start afresh.
    is_broken: AtomicBool,
}

/// What a server wants from the person in the middle of a call.
pub struct Form {
    pub message: String,
    /// A JSON Schema of a flat object.
    pub schema: Value,
}

#[derive(Default)]
pub struct Answer {
    pub pieces: Vec<Piece>,
    pub is_error: bool,
}

pub enum Piece {
    Text(String),
    /// In Base64.
    Image(String),
}

#[derive(Clone)]
struct Handler {
    forms: mpsc::Sender<(Form, oneshot::Sender<Option<JsonObject>>)>,
    /// `None` until they are asked for, and again when the server says that they have changed.
    tools: Arc<Mutex<Option<Arc<[Tool]>>>>,
}

impl ClientHandler for Handler {
    fn get_info(&self) -> ClientConfig {
        let mut info = ClientConfig::default();
        info.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        info.client_info = Implementation::new("kitty", env!("CARGO_PKG_VERSION"));
        info.capabilities = serde_json::from_value(json!({ "elicitation": { "form": {} } })).unwrap_or_default();
        info
    }

    async fn create_elicitation(
        &self,
        request: ElicitRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let (answer, answered) = oneshot::channel();
        if let ElicitRequestParams::FormElicitationParams { message, requested_schema, .. } = request {
            self.forms.try_send((Form { message, schema: json!(requested_schema) }, answer)).ok();
        } else {
            drop(answer);
        }
        let result = match answered.await {
            Ok(Some(content)) => json!({ "action": "accept", "content": content }),
            _ => json!({ "action": "decline" }),
        };
        serde_json::from_value(result).map_err(|error| ErrorData::internal_error(error.to_string(), None))
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.tools.lock().unwrap_or_else(PoisonError::into_inner).take();
    }
}

impl Link {
    pub(super) async fn open(hub: &Hub, workspace: &Path, server: &Server) -> Result<Self> {
        let (spec, (forms, asked)) = (server.spec.expanded()?, mpsc::channel(1));
        let handler = Handler { forms, tools: Arc::default() };
        let attempt = |lifecycle| Box::pin(connect(hub, workspace, &server.name, &spec, handler.clone(), lifecycle));
        // Many servers that know only the older greeting hang on the newer one, so that comes second.
        let (service, process) = match attempt(ClientLifecycleMode::Initialize).await {
            Err(error) if matches!(error.downcast_ref(), Some(ClientInitializeError::JsonRpcError(_))) => {
                attempt(ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] })
                    .await
                    .or(Err(error))
            }
            outcome => outcome,
        }?;
        let (paths, patience, is_broken) = (hub.paths.clone(), hub.patience, AtomicBool::new(false));
        Ok(Self { server: server.clone(), spec, paths, patience, service, process, forms: asked.into(), is_broken })
    }

    pub(super) fn is_open(&self) -> bool {
        let has_ended = self.process.as_ref().is_some_and(|process| process.ended.clone().now_or_never().is_some());
        !has_ended && !self.is_broken.load(Ordering::Relaxed) && !self.service.peer().is_transport_closed()
    }

    pub(super) async fn close(&self) {
        self.service.cancellation_token().cancel();
        if let Some(process) = &self.process {
            process.stop.cancel();
            process.ended.clone().await;
        }
        let closed = async {
            while !self.service.peer().is_transport_closed() {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        tokio::time::timeout(FAREWELL, closed).await.ok();
    }

    pub async fn tools(&self) -> Result<Arc<[Tool]>> {
        let known = || self.service.service().tools.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(tools) = known().clone() {
            return Ok(tools);
        }
        let has_any = self.service.peer_info().is_some_and(|info| info.capabilities.tools.is_some());
        let listed = self.answer(self.patience, self.service.list_all_tools()).await;
        let mut tools = if has_any {
            listed?
        } else {
            listed.or_else(|error| if error.is::<auth::NeedsLogin>() { Err(error) } else { Ok(Vec::new()) })?
        };
        tools.retain(|tool| {
            self.spec.enabled_tools.as_ref().is_none_or(|names| names.iter().any(|name| *name == tool.name))
        });
        Ok(known().insert(tools.into()).clone())
    }

    pub async fn tool(&self, name: &str) -> Result<Tool> {
        let tools = self.tools().await?;
        tools.iter().find(|tool| tool.name == name).cloned().with_context(|| {
            let names = Vec::from_iter(tools.iter().map(|tool| tool.name.to_string()));
            format!(
                "{} has no tool \"{}\"; it has {}",
                self.server.name,
                text::headline(name, 80),
                text::some_of(&names, 60)
            )
        })
    }

    pub async fn prompts(&self) -> Result<Vec<Prompt>> {
        let has_any = self.service.peer_info().is_some_and(|info| info.capabilities.prompts.is_some());
        if has_any { self.answer(self.patience, self.service.list_all_prompts()).await } else { Ok(Vec::new()) }
    }

    /// What it says of itself, and a line for each thing that it has. No list is longer than `most`.
    pub async fn contents(&self, most: usize) -> Result<String> {
        let (name, info) = (&self.server.name, self.service.peer_info().context("it has not greeted us")?);
        let line =
            |name: String, about: Option<&str>| format!("- {name}: {}", text::headline(about.unwrap_or_default(), 140));
        let tools = Vec::from_iter(
            self.tools().await?.iter().map(|tool| line(format!("{name}/{}", tool.name), tool.description.as_deref())),
        );
        let mut resources = Vec::new();
        if info.capabilities.resources.is_some() {
            let listed = self.answer(self.patience, self.service.list_all_resources()).await?;
            resources.extend(
                listed
                    .into_iter()
                    .map(|resource| line(resource.uri, resource.description.or(Some(resource.name)).as_deref())),
            );
            // Servers with no templates often do not know the request.
            let templates =
                self.answer(self.patience, self.service.list_all_resource_templates()).await.unwrap_or_default();
            resources.extend(
                templates.into_iter().map(|template| line(template.uri_template, template.description.as_deref())),
            );
        }
        let prompts = Vec::from_iter(self.prompts().await?.into_iter().map(|prompt| {
            let arguments = Vec::from_iter(prompt.arguments.into_iter().flatten().map(|argument| argument.name));
            line(format!("{}({})", prompt.name, arguments.join(", ")), prompt.description.as_deref())
        }));
        let mut words = text::both_ends(info.instructions.as_deref().unwrap_or_default(), 2000).into_owned();
        for (title, lines) in [("Tools", tools), ("Resources", resources), ("Prompts", prompts)]
            .iter()
            .filter(|(_, lines)| !lines.is_empty())
        {
            write!(words, "\n\n{title}:\n{}", lines[..lines.len().min(most)].join("\n"))?;
            if lines.len() > most {
                write!(words, "\n- and {} more", lines.len() - most)?;
            }
        }
        Ok(words.trim().into())
    }

    /// `fill` gives the answers to any form that the server sends meanwhile, or `None` to decline it.
    pub async fn call<F: Future<Output = Option<JsonObject>>>(
        &self,
        tool: &str,
        arguments: JsonObject,
        mut fill: impl FnMut(Form) -> F,
    ) -> Result<Answer> {
        let request = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        let forms = async {
            let mut forms = self.forms.lock().await;
            while let Some((form, answer)) = forms.recv().await {
                answer.send(fill(form).await).ok();
            }
            std::future::pending().await
        };
        let result = tokio::select! {
            result = self.answer(LONGEST_CALL, self.service.call_tool(request)) => result?,
            never = forms => never,
        };
        let mut pieces = Vec::from_iter(result.content.into_iter().map(Piece::of));
        let data = result.structured_content.filter(|data| !pieces.iter().any(|piece| piece.says(data)));
        pieces.extend(data.map(|data| Piece::Text(data.to_string())));
        Ok(Answer { pieces, is_error: result.is_error.unwrap_or_default() })
    }

    pub async fn read(&self, uri: &str) -> Result<Answer> {
        let read = self.answer(self.patience, self.service.read_resource(ReadResourceRequestParams::new(uri))).await?;
        Ok(Answer { pieces: read.contents.into_iter().map(Piece::of_resource).collect(), is_error: false })
    }

    pub async fn prompt(&self, name: &str, arguments: JsonObject) -> Result<Answer> {
        let request = GetPromptRequestParams::new(name).with_arguments(arguments);
        let prompt = self.answer(self.patience, self.service.get_prompt(request)).await?;
        Ok(Answer {
            pieces: prompt.messages.into_iter().map(|message| Piece::of(message.content)).collect(),
            is_error: false,
        })
    }

    async fn answer<T>(&self, patience: Duration, request: impl Future<Output = Result<T, ServiceError>>) -> Result<T> {
        let name = &self.server.name;
        let outcome = unless_ended(self.process.as_ref(), tokio::time::timeout(patience, request))
            .await
            .with_context(|| format!("the MCP server {name}"))?;
        outcome.map_err(|_| anyhow!("the MCP server {name} did not answer within {} s", patience.as_secs()))?.map_err(
            |error| match error {
                ServiceError::McpError(error) => anyhow!("{name} says: {}", error.message),
                error => {
                    self.is_broken.store(true, Ordering::Relaxed);
                    match error.auth_challenge() {
                        Some(challenge) => auth::needs_login(&self.paths, name, &self.spec, challenge),
                        None => anyhow!("the MCP server {name} failed: {}", root_cause(&error)),
                    }
                }
            },
        )
    }
}

async fn connect(
    hub: &Hub,
    workspace: &Path,
    name: &str,
    spec: &Spec,
    handler: Handler,
    lifecycle: ClientLifecycleMode,
) -> Result<(Service, Option<Process>)> {
    spec.check_transport()?;
    if let Some(program) = &spec.command {
        let (mut process, from_server, to_server) = process::start(hub, workspace, name, program, spec)?;
        let transport = AsyncRwTransport::new_client(from_server, to_server).with_max_line_length(LARGEST_MESSAGE);
        let service = unless_ended(Some(&process), handler.serve_with_lifecycle(transport, lifecycle)).await??;
        process.names = None;
        return Ok((service, Some(process)));
    }
    let url = Url::parse(spec.url.as_deref().context("it has neither a command nor a url")?)
        .context("its url is not valid")?;
    let headers = spec.headers.iter().map(|(name, value)| Ok((name.parse()?, value.parse()?))).collect::<Result<_>>();
    let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
        .custom_headers(headers.context("one of its headers is not valid")?);
    let client = AuthClient::new(
        http::finish(http::builder(&url, hub.ca_file.as_deref())?)?,
        Box::pin(auth::manager(&hub.paths, spec)).await?,
    );
    match handler.serve_with_lifecycle(StreamableHttpClientTransport::with_client(client, config), lifecycle).await {
        Ok(service) => Ok((service, None)),
        Err(error) => Err(match error.auth_challenge() {
            Some(challenge) => auth::needs_login(&hub.paths, name, spec, challenge),
            None if matches!(error, ClientInitializeError::TransportError { .. }) => anyhow!(root_cause(&error)),
            None => error.into(),
        }),
    }
}

/// The pipes stay open when a server dies, so its end has to be waited for beside its answer.
async fn unless_ended<T>(process: Option<&Process>, work: impl Future<Output = T>) -> Result<T> {
    let Some(process) = process else { return Ok(work.await) };
    tokio::select! {
        biased;
        outcome = work => Ok(outcome),
        how = process.ended.clone() => bail!(how),
    }
}

/// The layers above it name Rust types, and the address, which may hold a key.
fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let inner = match error.downcast_ref() {
        Some(ClientInitializeError::TransportError { error, .. }) => &*error.error,
        _ => error,
    };
    let last = std::iter::successors(Some(inner), |error| error.source()).last().unwrap_or(inner);
    text::headline(last.to_string().split(" for url (").next().unwrap_or_default(), 500)
}

impl Piece {
    fn of(block: ContentBlock) -> Self {
        match block {
            ContentBlock::Text(text) => Self::Text(text.text),
            ContentBlock::Image(image) => Self::Image(image.data),
            ContentBlock::Resource(embedded) => Self::of_resource(embedded.resource),
            ContentBlock::ResourceLink(link) => {
                Self::Text(format!("[resource {}: {}]", link.uri, link.description.unwrap_or(link.name)))
            }
            _ => Self::Text("[sound, or something else that cannot be shown]".into()),
        }
    }

    /// Most servers repeat their structured result as text, whole or without a wrapper of one field.
    fn says(&self, data: &Value) -> bool {
        let Self::Text(text) = self else { return false };
        let inner = data.as_object().filter(|fields| fields.len() == 1).and_then(|fields| fields.values().next());
        let parsed = serde_json::from_str::<Value>(text).ok();
        inner.into_iter().chain([data]).any(|value| value == text || parsed.as_ref() == Some(value))
    }

    fn of_resource(contents: ResourceContents) -> Self {
        match contents {
            ResourceContents::TextResourceContents { text, .. } => Self::Text(text),
            ResourceContents::BlobResourceContents { blob, mime_type: Some(kind), .. }
                if kind.starts_with("image/") =>
            {
                Self::Image(blob)
            }
            ResourceContents::BlobResourceContents { uri, blob, .. } => {
                Self::Text(format!("[{uri}: {} bytes of binary data]", blob.len() / 4 * 3))
            }
            _ => Self::Text("[something that cannot be shown]".into()),
        }
    }
}

impl Answer {
    pub fn text(&self) -> String {
        Vec::from_iter(self.pieces.iter().map(|piece| if let Piece::Text(text) = piece { text } else { "[an image]" }))
            .join("\n")
    }
}

impl Form {
    /// `None` if a field that must be given has no default.
    pub fn defaults(&self) -> Option<JsonObject> {
        let given = self.fields().filter_map(|(name, field)| Some((name.clone(), field.get("default")?.clone())));
        Some(JsonObject::from_iter(given))
            .filter(|given| self.fields().all(|(name, _)| given.contains_key(name) || !self.requires(name)))
    }

    pub fn fields(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.schema["properties"].as_object().into_iter().flatten()
    }

    pub fn requires(&self, name: &str) -> bool {
        self.schema["required"].as_array().is_some_and(|names| names.iter().any(|required| required == name))
    }
}
