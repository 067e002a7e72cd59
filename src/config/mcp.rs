//! Which MCP servers there are. The files have the shape of Claude Code's `.mcp.json`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::layer::read;
use super::secrets::{could_be_secret, credentials_in};
use super::syntax::json_error;
use super::trust::{self, Claim, Trust};
use super::{Paths, is_credential_name};
use crate::util::{fs, text};

/// Highest rank first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// For you, in this project
    #[default]
    Local,
    /// For everyone, in this project's .mcp.json
    Project,
    /// For you, everywhere
    User,
}

#[derive(Clone, Debug)]
pub struct Server {
    pub name: String,
    pub scope: Scope,
    pub spec: Spec,
}

const SPEC_KEYS: [&str; 10] =
    ["type", "command", "args", "env", "cwd", "url", "headers", "oauth", "disabled", "enabledTools"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spec {
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oauth: Option<OAuth>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub disabled: bool,
    /// `None` is all.
    #[serde(rename = "enabledTools", skip_serializing_if = "Option::is_none")]
    pub enabled_tools: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OAuth {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_secret: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_metadata_url: Option<String>,
    /// A PEM key, in place of the secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub private_key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub callback_port: Option<u16>,
    /// With spaces between.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scopes: Option<String>,
    /// It acts as itself, with no person and no browser.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub client_credentials: bool,
}

impl Spec {
    /// All that decides what is run or reached, with any secret masked.
    pub fn shown(&self) -> String {
        let masked = |(name, value): (&String, &String)| {
            if is_secret(name, value) { format!("{name}=****") } else { format!("{name}={value}") }
        };
        let oauth = self.oauth.iter().flat_map(|oauth| [&oauth.client_id, &oauth.client_secret, &oauth.private_key]);
        let words = (self.env.iter().map(masked))
            .chain(self.command.iter().chain(&self.args).chain(&self.url).cloned())
            .chain(self.headers.iter().map(masked))
            .chain(oauth.flatten().filter(|value| value.contains("${")).map(|value| format!("(signs in with {value})")))
            .chain(self.cwd.iter().map(|folder| format!("(in {folder})")));
        Vec::from_iter(words).join(" ")
    }

    pub fn check_transport(&self) -> Result<()> {
        ensure!(
            self.kind.as_deref().is_none_or(|kind| !["sse", "ws"].contains(&kind.to_lowercase().as_str())),
            "kitty speaks stdio and streamable HTTP only; most servers have the latter at /mcp, with the type http"
        );
        Ok(())
    }

    /// Those that are written out in it.
    pub fn credentials(&self) -> impl Iterator<Item = String> {
        let named = self.env.iter().chain(&self.headers).filter(|(name, value)| is_secret(name, value));
        let own =
            self.oauth.iter().filter_map(|oauth| oauth.client_secret.as_ref()).filter(|secret| !secret.contains("${"));
        let in_words = self.args.iter().chain(&self.url).enumerate().flat_map(|(at, word)| {
            let option = at
                .checked_sub(1)
                .map(|before| &*self.args[before])
                .filter(|before| before.starts_with("--") && !before.contains('='));
            let pairs = word
                .split(['?', '&'])
                .filter_map(|pair| pair.split_once('='))
                .chain(option.map(|name| (name, &**word)));
            let password = reqwest::Url::parse(word).ok().and_then(|url| url.password().map(String::from));
            let named = pairs
                .filter(|(name, value)| is_secret(name, value) && could_be_secret(value))
                .map(|(_, value)| value.to_owned());
            let shaped = credentials_in(word).map(|(_, place)| word[place].to_owned());
            Vec::from_iter(named.chain(shaped).chain(password.filter(|password| !password.starts_with('$'))))
        });
        let values = named.map(|(_, value)| value).chain(own).filter_map(|value| value.split(' ').next_back());
        values.map(String::from).chain(in_words)
    }

    /// With `${NAME}` and `${NAME:-default}` filled in from the environment.
    pub fn expanded(&self) -> Result<Self> {
        fn expand(value: &mut Value) -> Result<()> {
            match value {
                Value::String(text) => with_variables(text).map(|filled| *text = filled),
                Value::Array(items) => items.iter_mut().try_for_each(expand),
                Value::Object(fields) => fields.values_mut().try_for_each(expand),
                _ => Ok(()),
            }
        }
        let mut value = serde_json::to_value(self)?;
        expand(&mut value)?;
        Ok(serde_json::from_value(value)?)
    }
}

fn is_secret(name: &str, value: &str) -> bool {
    !value.contains("${") && (name.eq_ignore_ascii_case("authorization") || is_credential_name(&name.replace('-', "_")))
}

fn with_variables(mut text: &str) -> Result<String> {
    let mut filled = String::new();
    while let Some((before, (slot, after))) =
        text.split_once("${").and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
    {
        let (name, default) = slot.split_once(":-").map_or((slot, None), |(name, default)| (name, Some(default)));
        let value = std::env::var(name)
            .ok()
            .filter(|value| !value.is_empty() || default.is_none())
            .or(default.map(String::from));
        filled.extend([before, &value.with_context(|| format!("it needs the variable {name}, which is not set"))?]);
        text = after;
    }
    Ok(filled + text)
}

impl Server {
    /// The rest of `name`, if that is this server's or starts with it. Claude Code's `mcp__SERVER__TOOL` is understood too.
    pub fn within<'a>(&self, name: &'a str) -> Option<&'a str> {
        let (start, rest) = name
            .strip_prefix("mcp__")
            .or(name.strip_prefix("mcp:"))
            .unwrap_or(name)
            .split_at_checked(self.name.len())?;
        let inner =
            ["/", "__", ".", ":"].iter().find_map(|mark| rest.strip_prefix(mark)).or(rest.is_empty().then_some(""));
        inner.filter(|_| start.eq_ignore_ascii_case(&self.name))
    }
}

impl Scope {
    pub fn file(self, paths: &Paths) -> PathBuf {
        if self == Self::Project { paths.origin.join(".mcp.json") } else { paths.home.join("mcp.json") }
    }

    /// The keys that lead to its servers, in kitty's file and in Claude Code's `~/.claude.json`.
    pub fn keys(self, paths: &Paths) -> Vec<String> {
        let project = ["projects".into(), paths.origin.to_string_lossy().into_owned()];
        project.into_iter().filter(|_| self == Self::Local).chain(["mcpServers".into()]).collect()
    }
}

/// As the files are now.
pub fn servers(paths: &Paths) -> Result<Vec<Server>> {
    load(paths, &mut Trust::new(paths), &mut Vec::new())
}

/// Each name once, and of the project's only those that are trusted. Other programs share these files, so a mistake
/// in one is only a warning.
pub(super) fn load(paths: &Paths, trust: &mut Trust, warnings: &mut Vec<String>) -> Result<Vec<Server>> {
    let mut read = |scope: Scope| {
        parse(&scope.file(paths)).inspect_err(|error| warnings.push(format!("{error:#}"))).unwrap_or_default()
    };
    let (own, project) = (read(Scope::User), read(Scope::Project));
    for (scope, file) in [(Scope::User, &own), (Scope::Project, &project)] {
        let other_name = ["servers", "mcp_servers"].into_iter().find(|name| file.get(name).is_some());
        if let Some(name) = other_name.filter(|_| file.get("mcpServers").is_none()) {
            warnings.push(format!("{}: {name} is ignored; call it mcpServers", scope.file(paths).display()));
        }
    }
    let mut servers: Vec<Server> = Vec::new();
    for (scope, file) in [(Scope::Local, &own), (Scope::Project, &project), (Scope::User, &own)] {
        let listed = scope.keys(paths).iter().fold(file, |value, key| &value[key]);
        for (name, spec) in listed.as_object().into_iter().flatten() {
            let spec = check_name(name).and_then(|()| Ok(Spec::deserialize(respelled(spec, &SPEC_KEYS))?));
            match spec.map(|spec| Server { name: name.clone(), scope, spec }) {
                Err(error) => warnings.push(format!(
                    "{}: the server {} is ignored: {error}",
                    scope.file(paths).display(),
                    text::headline(name, 40)
                )),
                Ok(_) if servers.iter().any(|known| known.name.eq_ignore_ascii_case(name)) => {}
                Ok(server)
                    if scope == Scope::Project && !server.spec.disabled && !trust.admits(claim(paths, &server)?)? => {}
                Ok(server) => servers.push(server),
            }
        }
    }
    servers.retain(|server| !server.spec.disabled);
    Ok(servers)
}

pub fn check_name(name: &str) -> Result<()> {
    let is_plain = !name.trim().is_empty() && !name.contains(|c: char| c.is_control() || "/*?|".contains(c));
    ensure!(is_plain && name.len() <= 100, "its name must be short, with no / * ? or |");
    Ok(())
}

fn claim(paths: &Paths, Server { name, scope, spec }: &Server) -> Result<Claim> {
    let claim = Claim::new(&scope.file(paths), format!("MCP server {name}"), serde_json::to_string(spec)?);
    Ok(Claim { shown: spec.shown(), ..claim })
}

fn parse(path: &Path) -> Result<Value> {
    let text = read(path)?;
    let parsed = if text.trim().is_empty() { Ok(Map::new()) } else { serde_json::from_str(&text) };
    let file = parsed.map_err(|error| json_error(path, &text, &error))?;
    Ok(respelled(&Value::Object(file), &["mcpServers"]))
}

/// With these keys in their proper letter case. The others are the person's own names, and stay as they are.
fn respelled(value: &Value, keys: &[&str]) -> Value {
    let Some(fields) = value.as_object() else { return value.clone() };
    let proper = |key: &str| keys.iter().find(|known| known.eq_ignore_ascii_case(key) && !fields.contains_key(**known));
    fields.iter().map(|(key, value)| (proper(key).map_or(key.clone(), |key| (*key).into()), value.clone())).collect()
}

/// Sets a server, or removes it, and leaves the rest of the file as it is. Says whether it was there.
pub fn save(paths: &Paths, scope: Scope, name: &str, spec: Option<&Spec>) -> Result<bool> {
    check_name(name)?;
    paths.create_home()?;
    let path = scope.file(paths);
    ensure!(scope != Scope::Project || !path.is_symlink(), "{} is a link; edit its target yourself", path.display());
    let was_there = {
        let _turn = fs::lock_folder(&paths.home)?;
        let (mut file, not_an_object) = (parse(&path)?, || format!("{}: mcpServers must be an object", path.display()));
        let mut servers = file.as_object_mut().with_context(not_an_object)?;
        for key in scope.keys(paths) {
            servers = servers.entry(key).or_insert(json!({})).as_object_mut().with_context(not_an_object)?;
        }
        let before = if let Some(spec) = spec {
            servers.insert(name.into(), serde_json::to_value(spec)?)
        } else {
            servers.shift_remove(name)
        };
        if spec.is_some() || before.is_some() {
            let mode = if scope == Scope::Project { fs::SHARED } else { fs::PRIVATE };
            fs::replace(&path, format!("{file:#}\n").as_bytes(), mode)
                .with_context(|| format!("cannot save {}", path.display()))?;
        }
        before.is_some()
    };
    if let Some(spec) = spec.filter(|_| scope == Scope::Project) {
        trust::accept(paths, [&claim(paths, &Server { name: name.into(), scope, spec: spec.clone() })?])?;
    }
    Ok(was_there)
}
