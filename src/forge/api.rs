//! Requests to a forge: tokens, pages, rate limits, conditional requests and errors.

use std::collections::HashMap;
use std::io::Write;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::StreamExt;
use jiff::Timestamp;
use reqwest::header::{self, HeaderMap, HeaderValue};
use reqwest::{Client, Method, Proxy, Response, StatusCode, Url};
use serde_json::Value;

use super::Place;
use crate::config::forges::{Kind, Token};
use crate::config::{Config, Key, Secrets};
use crate::provider::http;
use crate::util::text;

const LARGEST_REPLY: usize = 32 << 20;
const LOG_TAIL: usize = 1 << 20;
/// For the replies that are kept to be asked for again conditionally.
const CACHE_BYTES: usize = 8 << 20;
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const LONGEST_REQUEST: Duration = Duration::from_secs(120);
const MOST_TRIES: u32 = 4;
const MOST_REDIRECTS: u32 = 5;

pub struct Api {
    pub place: Place,
    client: Client,
    secrets: Arc<Secrets>,
    cache: Mutex<HashMap<Url, Arc<Reply>>>,
}

struct Reply {
    headers: HeaderMap,
    body: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Refusal {
    status: StatusCode,
    message: String,
}

impl Api {
    pub async fn new(config: &Config, mut place: Place) -> Result<Self> {
        let site = &mut place.site;
        let ca_file = site.ca_file.clone().or(config.path(Key::CaFile));
        let mut builder = http::builder(&site.api_url.parse()?, ca_file.as_deref())?.timeout(LONGEST_REQUEST);
        if let Some(proxy) = &site.proxy {
            let proxy = (!proxy.is_empty()).then(|| Proxy::all(proxy)).transpose();
            let proxy = proxy.map_err(|_| anyhow!("the proxy of [forges.{}] is not an address", site.name))?;
            builder = proxy.into_iter().fold(builder.no_proxy(), reqwest::ClientBuilder::proxy);
        }
        if site.kind == Kind::GitHub && site.read_token.value.is_none() {
            site.read_token.value = token_of_gh(&site.url).await;
            if site.write_token.variable == site.read_token.variable {
                site.write_token.value = site.read_token.value.clone();
            }
        }
        let secrets = Secrets::clone(&config.secrets).hiding(Vec::from_iter(site.read_token.value.clone())).into();
        Ok(Self { client: http::finish(builder)?, cache: Mutex::default(), secrets, place })
    }

    pub fn kind(&self) -> Kind {
        self.place.site.kind
    }

    pub fn ensure_can_write(&self) -> Result<()> {
        let Place { site, project } = &self.place;
        site.ensure_writable(project)?;
        ensure!(
            site.write_token.value.is_some(),
            "there is no token for {}; {}",
            site.url,
            how_to_set(&site.write_token)
        );
        Ok(())
    }

    /// It writes nothing. A token that is known passes, even if it may not say whose it is.
    pub async fn try_write_token(&self) -> Result<()> {
        let site = &self.place.site;
        if site.write_token.value.is_some() && site.write_token.value != site.read_token.value {
            self.ensure_token_is_known().await?;
        }
        Ok(())
    }

    pub async fn ensure_token_is_known(&self) -> Result<()> {
        let token = &self.place.site.write_token;
        let request = self.client.get(self.url("/user")?).headers(self.headers(token, None)?);
        let response = request.send().await.map_err(|error| self.unreachable(&error))?;
        ensure!(response.status() != StatusCode::UNAUTHORIZED, self.refusal(response, token).await);
        Ok(())
    }

    pub(super) async fn get(&self, path: &str) -> Result<Value> {
        self.json(&self.read(self.url(path)?).await?.body)
    }

    pub(super) async fn find(&self, path: &str) -> Result<Option<Value>> {
        unless_missing(self.get(path).await)
    }

    pub(super) async fn bytes(&self, path: &str) -> Result<Vec<u8>> {
        Ok(self.read(self.url(path)?).await?.body.clone())
    }

    /// The items of every page, up to `most`.
    pub(super) async fn list(&self, path: &str, most: usize) -> Result<Vec<Value>> {
        let (mut url, mut items, size) = (self.url(path)?, Vec::new(), most.min(100));
        let is_giteas = matches!(self.kind(), Kind::Gitea | Kind::Forgejo) && !path.contains("/git/trees/");
        url.query_pairs_mut().append_pair(if is_giteas { "limit" } else { "per_page" }, &size.to_string());
        let first = url.query().unwrap_or_default().to_owned();
        for page in 1.. {
            let reply = self.read(url.clone()).await?;
            let (more, is_cut) = items_of(self.json(&reply.body)?);
            let header = |name: &str| reply.headers.get(name)?.to_str().ok();
            let has_next = match self.kind() {
                Kind::GitHub => false,
                Kind::GitLab => header("x-next-page").is_some_and(|next| !next.is_empty()),
                Kind::Gitea | Kind::Forgejo => {
                    is_cut
                        || header("x-total-count").and_then(|total| total.parse().ok()) > Some(items.len() + more.len())
                }
                Kind::Gitee | Kind::GitCode => match header("total_page").and_then(|pages| pages.parse::<u32>().ok()) {
                    Some(pages) => page < pages,
                    None => more.len() == size && items.last() != more.last(),
                },
            };
            // Only a link's query is taken, so that the token goes to no address but the person's.
            let next = header("link").and_then(next_query).or(has_next.then(|| format!("{first}&page={}", page + 1)));
            let is_last = more.is_empty() || next.is_none();
            items.extend(more);
            if is_last || items.len() >= most {
                break;
            }
            url.set_query(next.as_deref());
        }
        items.truncate(most);
        Ok(items)
    }

    /// For what a project may have switched off, or an older server may lack.
    pub(super) async fn list_if_there(&self, path: &str, most: usize) -> Result<Vec<Value>> {
        Ok(unless_missing(self.list(path, most).await)?.unwrap_or_default())
    }

    pub(super) async fn write(&self, method: Method, path: &str, body: Value) -> Result<Value> {
        self.ensure_can_write()?;
        let body = self.body_of(self.send(method, self.url(path)?, &body, None).await?).await?;
        if body.is_empty() { Ok(Value::Null) } else { self.json(&body) }
    }

    /// The end of something that may be of any length.
    pub(super) async fn tail(&self, path: &str) -> Result<String> {
        let (mut chunks, mut tail) =
            (self.send(Method::GET, self.url(path)?, &Value::Null, None).await?.bytes_stream(), Tail::default());
        while let Some(chunk) = chunks.next().await {
            tail.write_all(&chunk.map_err(|error| self.unreachable(&error))?)?;
        }
        Ok(tail.into_text())
    }

    /// A path that starts with `/api/` is from the server's root.
    fn url(&self, path: &str) -> Result<Url> {
        let climbs = path.split('?').next().is_some_and(|path| path.split('/').any(|part| matches!(part, "." | "..")));
        ensure!(!climbs, "a name cannot be . or ..");
        let api = &self.place.site.api_url;
        let root =
            api.rsplit_once("/api/").filter(|_| path.starts_with("/api/")).map_or(api.as_str(), |(root, _)| root);
        Ok(format!("{root}{path}").parse()?)
    }

    async fn read(&self, url: Url) -> Result<Arc<Reply>> {
        let cache = || self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        let known = cache().get(&url).cloned();
        let tag = known.as_ref().and_then(|known| known.headers.get(header::ETAG));
        let response = self.send(Method::GET, url.clone(), &Value::Null, tag).await?;
        if let Some(known) = known.filter(|_| response.status() == StatusCode::NOT_MODIFIED) {
            return Ok(known);
        }
        let reply = Arc::new(Reply { headers: response.headers().clone(), body: self.body_of(response).await? });
        if reply.headers.contains_key(header::ETAG) && reply.body.len() < CACHE_BYTES {
            let mut cache = cache();
            if cache.values().chain([&reply]).map(|kept| kept.body.len() + 1000).sum::<usize>() > CACHE_BYTES {
                cache.clear();
            }
            cache.insert(url, reply.clone());
        }
        Ok(reply)
    }

    /// A write is tried again only after a rate limit, which says that it was not made.
    async fn send(&self, method: Method, mut url: Url, body: &Value, tag: Option<&HeaderValue>) -> Result<Response> {
        let (site, origin, is_read) = (&self.place.site, url.origin(), method == Method::GET);
        let token = if is_read && site.read_token.value.is_some() { &site.read_token } else { &site.write_token };
        let (mut tries, mut redirects) = (1, 0);
        loop {
            let mut request = self.client.request(method.clone(), url.clone());
            if url.origin() == origin {
                request = request.headers(self.headers(token, tag)?);
            }
            if !body.is_null() {
                request = request.header(header::CONTENT_TYPE, "application/json").body(body.to_string());
            }
            let response = request.send().await.map_err(|error| self.unreachable(&error))?;
            let (status, location) = (response.status(), response.headers().get(header::LOCATION));
            if let Some(location) =
                location.filter(|_| is_read && status.is_redirection() && redirects < MOST_REDIRECTS)
            {
                (url, redirects) = (url.join(location.to_str()?)?, redirects + 1);
                continue;
            } else if status.is_success() || status == StatusCode::NOT_MODIFIED {
                return Ok(response);
            }
            let backoff = Duration::from_millis(250 << tries);
            let wait = match rate_limit(&response) {
                Some(wait) if wait > LONGEST_WAIT => {
                    bail!("{} limits how fast it is asked; try again in {} min", site.url, wait.as_secs().div_ceil(60))
                }
                Some(wait) => Some(wait.max(backoff)),
                None => (is_read && status.is_server_error()).then_some(backoff),
            };
            match wait.filter(|_| tries < MOST_TRIES) {
                Some(wait) => tokio::time::sleep(wait).await,
                None => bail!(self.refusal(response, token).await),
            }
            tries += 1;
        }
    }

    fn headers(&self, token: &Token, tag: Option<&HeaderValue>) -> Result<HeaderMap> {
        let mut headers = HeaderMap::from_iter(tag.map(|tag| (header::IF_NONE_MATCH, tag.clone())));
        if self.kind() == Kind::GitHub {
            // The second part makes a search give its excerpts.
            headers.insert(
                header::ACCEPT,
                HeaderValue::from_static("application/vnd.github+json, application/vnd.github.text-match+json"),
            );
            headers.insert("x-github-api-version", HeaderValue::from_static("2022-11-28"));
        }
        if let Some(value) = &token.value {
            let value = HeaderValue::try_from(format!("Bearer {value}"));
            let mut value = value.with_context(|| format!("{} has a stray character in it", token.variable))?;
            value.set_sensitive(true);
            headers.insert(header::AUTHORIZATION, value);
        }
        Ok(headers)
    }

    async fn refusal(&self, response: Response, token: &Token) -> Refusal {
        let (status, path, site) = (response.status(), response.url().path().to_owned(), &self.place.site);
        let body = http::body(response, 64 << 10).await;
        let said: Value = serde_json::from_slice(&body).unwrap_or_default();
        let parts =
            ["message", "error_message", "error_description", "error", "errors"].iter().filter_map(|field| match &said
                [field]
            {
                Value::Null => None,
                Value::String(words) => Some(words.clone()),
                other => Some(other.to_string()),
            });
        let advice = match (status.as_u16(), &token.value) {
            (403 | 429, _) if text::of_json(&said["message"]).contains("rate limit") => {
                ". Try again in a minute".into()
            }
            (401 | 403 | 404, None) => format!(". If it needs a token, {}", how_to_set(token)),
            (401, _) => format!(". Check the token in {}", token.variable),
            (403 | 404, _) => format!(". Check the name, and what the token in {} may do", token.variable),
            (300..=308, _) => format!(". If it has moved, change the remote or the url of [forges.{}]", site.name),
            _ => String::new(),
        };
        let words = text::headline(&self.secrets.redact(&Vec::from_iter(parts).join("; ")), 400);
        let words = if words.is_empty() { words } else { format!(": {}", words.trim_end_matches('.')) };
        Refusal { status, message: format!("{} answered {status} to {path}{words}{advice}", site.url) }
    }

    async fn body_of(&self, response: Response) -> Result<Vec<u8>> {
        let (mut chunks, mut body) = (response.bytes_stream(), Vec::new());
        while let Some(chunk) = chunks.next().await {
            body.extend_from_slice(&chunk.map_err(|error| self.unreachable(&error))?);
            ensure!(body.len() <= LARGEST_REPLY, "the forge's reply is over the limit of {} MB", LARGEST_REPLY >> 20);
        }
        Ok(body)
    }

    fn json(&self, body: &[u8]) -> Result<Value> {
        let site = &self.place.site;
        serde_json::from_slice(body)
            .with_context(|| format!("{} did not answer with JSON; check [forges.{}]", site.api_url, site.name))
    }

    fn unreachable(&self, error: &reqwest::Error) -> anyhow::Error {
        let site = &self.place.site;
        anyhow!(
            "cannot reach {}: {}. Its url, proxy and ca_file are set under [forges.{}]",
            site.url,
            http::cause(error),
            site.name
        )
    }
}

fn how_to_set(token: &Token) -> String {
    format!("set {} in the environment, or in .env in KITTY_HOME", token.variable)
}

/// The one that GitHub's own command has signed in with.
async fn token_of_gh(url: &str) -> Option<String> {
    let mut command = tokio::process::Command::new("gh");
    let output =
        command.args(["auth", "token", "--hostname", url.split('/').nth(2)?]).current_dir("/").output().await.ok()?;
    String::from_utf8(output.stdout).ok().filter(|_| output.status.success()).map(|token| token.trim().into())
}

fn unless_missing<T>(outcome: Result<T>) -> Result<Option<T>> {
    unless_refused(outcome, StatusCode::NOT_FOUND)
}

pub(super) fn unless_refused<T>(outcome: Result<T>, status: StatusCode) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.downcast_ref().is_some_and(|refusal: &Refusal| refusal.status == status) => Ok(None),
        other => other.map(Some),
    }
}

/// Keeps the end of all that is written to it.
#[derive(Default)]
pub(super) struct Tail(Vec<u8>);

impl Tail {
    pub fn into_text(self) -> String {
        String::from_utf8_lossy_owned(self.0)
    }
}

impl Write for Tail {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.extend_from_slice(bytes);
        if self.0.len() > 2 * LOG_TAIL {
            self.0.drain(..self.0.len() - LOG_TAIL);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// A page is a list, or an object with one list in it. The second part says whether it admits to being cut short.
fn items_of(mut page: Value) -> (Vec<Value>, bool) {
    let is_cut = page["truncated"] == true;
    let list = match &mut page {
        Value::Object(fields) => fields.values_mut().find_map(Value::as_array_mut),
        other => other.as_array_mut(),
    };
    (list.map(std::mem::take).unwrap_or_default(), is_cut)
}

fn next_query(links: &str) -> Option<String> {
    let (address, _) =
        links.split('<').filter_map(|link| link.split_once('>')).find(|(_, about)| about.contains("next"))?;
    Some(address.split_once('?')?.1.into())
}

/// How long the forge wants to be left alone, if that is why it has refused.
fn rate_limit(response: &Response) -> Option<Duration> {
    let number = |names: &[&str]| {
        names.iter().find_map(|name| response.headers().get(*name)?.to_str().ok()?.parse::<u64>().ok())
    };
    let (asked, is_spent) =
        (number(&["retry-after"]), number(&["x-ratelimit-remaining", "ratelimit-remaining"]) == Some(0));
    let is_limited = response.status() == StatusCode::TOO_MANY_REQUESTS
        || response.status() == StatusCode::FORBIDDEN && (is_spent || asked.is_some());
    let reset = number(&["x-ratelimit-reset", "ratelimit-reset"]).filter(|_| is_spent);
    let until_reset = reset.map(|reset| reset.saturating_sub(Timestamp::now().as_second().cast_unsigned()));
    is_limited.then(|| Duration::from_secs(asked.or(until_reset).unwrap_or(LONGEST_WAIT.as_secs())))
}
