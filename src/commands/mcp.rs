//! Adding, trying and signing in to MCP servers.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use futures_util::future::join_all;
use serde_json::json;

use super::{Input, Interrupted, Invocation, Reported, table};
use crate::config::mcp::{self, OAuth, Scope, Server, Spec};
use crate::config::{Config, Key};
use crate::mcp::{Form, Hub, Link, NeedsLogin, log_in, log_out};
use crate::util::text;

/// A server that asks for more at each call must not keep the browser busy.
const MOST_SIGN_INS: usize = 2;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Try each server, and say how it stands
    List,
    /// Add one: `add NAME URL`, or `add NAME -- COMMAND...`
    Add(Box<New>),
    /// Remove one, with any tokens that it has
    Remove {
        name: String,
        /// [default: the one that is in force]
        #[arg(long, short)]
        scope: Option<Scope>,
    },
    /// List a server's tools, resources and prompts
    #[command(alias = "get")]
    Show { name: String },
    /// Call one of its tools yourself
    Call {
        name: String,
        tool: String,
        /// A JSON object
        arguments: Option<String>,
        /// Accept any form that it sends, with that form's defaults
        #[arg(long, short)]
        yes: bool,
    },
    /// Sign in to it through the browser
    Login { name: String },
    /// Forget its tokens
    Logout { name: String },
    /// Be a server for other agents
    Serve(Serve),
}

#[derive(Debug, clap::Args)]
pub struct Serve {
    #[command(subcommand)]
    pub service: Service,
    /// Listen here, for clients with the token, in place of standard input
    #[arg(long, global = true, value_name = "ADDRESS", num_args = 0..=1, default_missing_value = "127.0.0.1:8765")]
    pub http: Option<std::net::SocketAddr>,
}

#[derive(Debug, Subcommand)]
pub enum Service {
    /// Reviews of plans and changes, in rounds
    Review,
    /// Read-only tools for a forge's projects
    Forge {
        /// [default: this repository's forge]
        name: Option<String>,
    },
}

#[derive(Debug, clap::Args)]
pub struct New {
    name: String,
    /// An address, or a command with its arguments
    #[arg(required = true)]
    target: Vec<String>,
    #[arg(long, short, default_value = "local")]
    scope: Scope,
    /// It follows from the target, and is accepted for other agents' sake
    #[arg(long, short, value_parser = ["stdio", "http"], hide = true)]
    transport: Option<String>,
    /// A variable for the command
    #[arg(long, short, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// A header for the address; '${NAME}' in it is taken from the environment each time
    #[arg(long, short = 'H', value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// For a server that does not let clients register
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// The port that its redirect address is registered with
    #[arg(long, value_name = "PORT")]
    callback_port: Option<u16>,
}

pub async fn run(Args { command }: Args, call: &mut Invocation<'_>) -> Result<()> {
    let (config, cancel) = (call.config()?, call.cancel.clone());
    let hub = Hub::new(&config);
    let outcome = cancel.run_until_cancelled(carry_out(command.unwrap_or(Command::List), &config, &hub, call)).await;
    hub.close().await;
    outcome.ok_or(Interrupted)?.map_err(|error| {
        if error.is::<Reported>() {
            error
        } else {
            anyhow::anyhow!(config.secrets.redact(&format!("{error:#}")).into_owned())
        }
    })
}

async fn carry_out(command: Command, config: &Config, hub: &Hub, call: &mut Invocation<'_>) -> Result<()> {
    match command {
        Command::List => list(config, hub, call).await,
        Command::Add(new) => {
            let (spec, New { name, scope, .. }) = (new.spec()?, *new);
            let verb = if mcp::save(&call.paths, scope, &name, Some(&spec))? { "Replaced" } else { "Added" };
            let file = scope.file(&call.paths);
            call.report(&json!({ "name": name, "scope": scope }), || {
                format!("{verb} {name} in {}. `kitty mcp show {name}` tries it.", file.display())
            })
        }
        Command::Remove { name, scope } => {
            let known = hub.server(&name).ok().filter(|server| scope.is_none_or(|scope| scope == server.scope));
            let name = known.as_ref().map_or(name, |server| server.name.clone());
            for scope in scope.map_or(vec![Scope::Local, Scope::Project, Scope::User], |scope| vec![scope]) {
                if mcp::save(&call.paths, scope, &name, None)? {
                    let is_shared = |server: &Server| {
                        hub.servers().unwrap_or_default().iter().any(|other| other.spec.url == server.spec.url)
                    };
                    known
                        .iter()
                        .filter(|server| !is_shared(server))
                        .for_each(|server| _ = log_out(&call.paths, server));
                    let file = scope.file(&call.paths);
                    return call
                        .report(&json!({ "removed": name }), || format!("Removed {name} from {}.", file.display()));
                }
            }
            bail!("there is no MCP server \"{}\"; `kitty mcp list` shows them", text::headline(&name, 60))
        }
        Command::Show { name } => {
            let show = |link: Arc<Link>| async move {
                Ok((link.tools().await?, link.prompts().await?, link.contents(usize::MAX).await?))
            };
            let (tools, prompts, contents) = signed_in(hub, &hub.server(&name)?, call.input, config, show).await?;
            call.report(&json!({ "tools": tools, "prompts": prompts }), || contents)
        }
        Command::Call { name, tool, arguments, yes } => {
            let arguments: serde_json::Map<_, _> = serde_json::from_str(arguments.as_deref().unwrap_or("{}"))
                .context("the arguments are not a JSON object")?;
            let (tool, arguments, fill) =
                (&tool, &arguments, move |form: Form| std::future::ready(form.defaults().filter(|_| yes)));
            let make =
                |link: Arc<Link>| async move { link.call(&link.tool(tool).await?.name, arguments.clone(), fill).await };
            let answer = signed_in(hub, &hub.server(&name)?, call.input, config, make).await?;
            let text = config.secrets.redact(&answer.text()).into_owned();
            call.report(&json!({ "text": text, "is_error": answer.is_error }), || text.clone())?;
            if answer.is_error { Err(Reported.into()) } else { Ok(()) }
        }
        Command::Login { name } => {
            let server = hub.server(&name)?;
            // Its refusal says where to sign in.
            hub.link(&server).await.ok();
            log_in(&call.paths, &server, |address| visit(address, call.input)).await?;
            call.report(&json!({ "signed_in": server.name }), || format!("Signed in to {}.", server.name))
        }
        Command::Serve(_) => bail!("a server is started by its client, or from a shell"),
        Command::Logout { name } => {
            let had_any = log_out(&call.paths, &hub.server(&name)?)?;
            call.report(&json!({ "signed_out": name }), || {
                if had_any { "Its tokens are forgotten." } else { "It had no tokens." }.into()
            })
        }
    }
}

async fn list(config: &Config, hub: &Hub, call: &mut Invocation<'_>) -> Result<()> {
    let count = async |server: &Server| anyhow::Ok(hub.link(server).await?.tools().await?.len());
    let counts = join_all(config.servers.iter().map(count)).await;
    let (mut listed, mut rows) = (Vec::new(), Vec::new());
    for (Server { name, scope, spec }, count) in config.servers.iter().zip(counts) {
        let why = |error: anyhow::Error| {
            text::headline(
                &config.secrets.redact(
                    &Vec::from_iter(error.chain().skip(usize::from(error.source().is_some())).map(ToString::to_string))
                        .join(": "),
                ),
                300,
            )
        };
        let (count, target) = (count.map_err(why), config.secrets.redact(&spec.shown()).into_owned());
        listed.push(json!({ "name": name, "scope": scope, "target": target, "tools": count.as_ref().ok(), "error": count.as_ref().err() }));
        let state = count.map_or_else(|why| why, |count| text::count(count, "tool"));
        rows.push([name.clone(), format!("{scope:?}").to_lowercase(), text::headline(&target, 60), state]);
    }
    let mut notes = config.warnings();
    notes.extend((!config.is_on(Key::Mcp)).then(|| "Agents do not have them, because extension_mcp is off.".into()));
    call.report(&listed, || {
        let servers = if rows.is_empty() {
            "There is no MCP server. `kitty mcp add` or `kitty import` gives one.\n".into()
        } else {
            table(rows)
        };
        servers + &notes.join("\n")
    })
}

/// Signs in whenever the server asks for that.
async fn signed_in<T, F: Future<Output = Result<T>>>(
    hub: &Hub,
    server: &Server,
    input: Input,
    config: &Config,
    work: impl Fn(Arc<Link>) -> F,
) -> Result<T> {
    let mut sign_ins = 0..MOST_SIGN_INS;
    loop {
        match async { work(hub.link(server).await?).await }.await {
            Err(error) if error.is::<NeedsLogin>() && sign_ins.next().is_some() => {
                log_in(&config.paths, server, |address| visit(address, input)).await?
            }
            outcome => return outcome,
        }
    }
}

fn visit(address: &str, input: Input) -> Result<()> {
    ensure!(address.starts_with("https://") || address.starts_with("http://"), "its sign-in page is not a web address");
    let own = std::env::var("BROWSER").ok().and_then(|line| shlex::split(&line)).unwrap_or_default();
    let opened = match own.split_first() {
        Some((program, words)) => std::process::Command::new(program)
            .args(words)
            .arg(address)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map(drop),
        None => open::that_detached(address),
    };
    if input == Input::None {
        return opened.context("no browser can be started; run `kitty mcp login` in a shell, which prints the address");
    }
    eprintln!("Sign in at {}", text::printable(address));
    Ok(())
}

impl New {
    fn spec(&self) -> Result<Spec> {
        let pairs = |given: &[String], mark: char| {
            let pair = |pair: &String| {
                pair.split_once(mark).map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned()))
            };
            given
                .iter()
                .map(pair)
                .collect::<Option<BTreeMap<_, _>>>()
                .with_context(|| format!("each --env or --header needs a name, then {mark}, then a value"))
        };
        let (env, headers) = (pairs(&self.env, '=')?, pairs(&self.header, ':')?);
        let oauth =
            Some(OAuth { client_id: self.client_id.clone(), callback_port: self.callback_port, ..OAuth::default() });
        let oauth = oauth.filter(|oauth| *oauth != OAuth::default());
        let spec = match &self.target[..] {
            [url] if url.starts_with("http://") || url.starts_with("https://") => {
                ensure!(env.is_empty(), "--env is for a command; an address takes --header");
                Spec { kind: Some("http".into()), url: Some(url.clone()), headers, oauth, ..Spec::default() }
            }
            words => {
                ensure!(
                    headers.is_empty() && oauth.is_none() && self.transport.as_deref() != Some("http"),
                    "give one address, starting with https://"
                );
                let whole = words
                    .first()
                    .filter(|first| words.len() == 1 && !std::path::Path::new(first).exists())
                    .and_then(|line| shlex::split(line));
                let mut words = whole.unwrap_or(words.to_vec()).into_iter();
                Spec {
                    command: Some(words.next().context("the command is empty")?),
                    args: words.collect(),
                    env,
                    ..Spec::default()
                }
            }
        };
        ensure!(
            self.scope != Scope::Project || spec.credentials().next().is_none(),
            "a secret would land in a file that Git tracks; write '${{NAME}}' in its place, or use another scope"
        );
        Ok(spec)
    }
}
