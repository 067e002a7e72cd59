//! What requests to every chat service share.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Client, Proxy, RequestBuilder, StatusCode, Url};
use serde_json::Value;

use super::settings::Account;
use super::{Refusal, Settings};
use crate::provider::http;
use crate::util::text;

/// A long poll takes up to 35 s.
const LONGEST_REQUEST: Duration = Duration::from_secs(60);
pub const LARGEST_BODY: usize = 20 << 20;
/// Between polls that found nothing, for a server that answers them at once.
pub const BREATH: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Wire {
    pub client: Client,
    /// With no slash at the end.
    pub root: String,
}

impl Wire {
    pub fn new(usual_root: &str, account: &Account, settings: &Settings) -> Result<Self> {
        let root = account.api_base_url.as_deref().unwrap_or(usual_root).trim().trim_end_matches('/');
        let url = Url::parse(root)
            .ok()
            .filter(|url| url.scheme().starts_with("http"))
            .context("its address must start with https://")?;
        // A WebSocket starts as HTTP/1.
        let mut builder = http::builder(&url, settings.ca_file.as_deref())?.http1_only().read_timeout(LONGEST_REQUEST);
        if let Some(proxy) = &account.proxy_url {
            builder =
                builder.no_proxy().proxy(Proxy::all(proxy).map_err(|_| anyhow!("its proxy_url is not an address"))?);
        }
        Ok(Self { client: http::finish(builder)?, root: root.into() })
    }

    pub fn post(&self, path: &str, body: &Value) -> RequestBuilder {
        self.client.post(format!("{}{path}", self.root)).header(CONTENT_TYPE, "application/json").body(body.to_string())
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        self.client.get(format!("{}{path}", self.root))
    }
}

/// Its status and its JSON. A rate limit and a fault of the server's are errors here.
pub async fn ask(request: RequestBuilder) -> Result<(StatusCode, Value)> {
    let (status, headers, body) = fetch(request).await?;
    let said: Value =
        serde_json::from_slice(&body).unwrap_or_else(|_| text::headline(&String::from_utf8_lossy(&body), 200).into());
    if status == StatusCode::TOO_MANY_REQUESTS || said["code"] == 99_991_400 {
        let in_header = [RETRY_AFTER.as_str(), "x-ogw-ratelimit-reset"]
            .iter()
            .find_map(|name| headers.get(*name)?.to_str().ok()?.parse().ok());
        let seconds =
            said["parameters"]["retry_after"].as_f64().or(said["retry_after"].as_f64()).or(in_header).unwrap_or(5.0);
        bail!(Refusal::Wait(Duration::try_from_secs_f64(seconds.clamp(0.1, 86_400.0)).unwrap_or(BREATH)));
    } else if status.is_server_error() || status.is_redirection() {
        bail!("the service answered {status}");
    }
    Ok((status, said))
}

/// An error never has the address, which can hold a token.
pub async fn fetch(request: RequestBuilder) -> Result<(StatusCode, reqwest::header::HeaderMap, Vec<u8>)> {
    let unreachable =
        |error: reqwest::Error| anyhow!("cannot reach the service: {}", http::cause(&error.without_url()));
    let (mut response, mut body) = (request.send().await.map_err(unreachable)?, Vec::new());
    while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
        body.extend_from_slice(&chunk);
        anyhow::ensure!(body.len() <= LARGEST_BODY, "the service has sent more than {} MB", LARGEST_BODY >> 20);
    }
    Ok((response.status(), response.headers().clone(), body))
}

/// A string or a number, and else nothing.
pub fn word(value: &Value) -> String {
    if value.is_string() || value.is_number() { text::of_json(value) } else { String::new() }
}
