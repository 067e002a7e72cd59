//! HTTP clients.

use std::collections::btree_map::{BTreeMap, Entry};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, ClientBuilder, Response, Url};

use super::Endpoint;

const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"];

/// All of a process's agents share one for each server, with its connections and its certificates.
pub fn client(endpoint: &Endpoint) -> Result<Client> {
    type Key = (String, Option<PathBuf>);
    static KNOWN: Mutex<BTreeMap<Key, Client>> = Mutex::new(BTreeMap::new());
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    Ok(match known.entry((endpoint.address(), endpoint.ca_file.clone())) {
        Entry::Occupied(client) => client.get().clone(),
        Entry::Vacant(unknown) => unknown.insert(build(endpoint)?).clone(),
    })
}

fn build(endpoint: &Endpoint) -> Result<Client> {
    finish(builder(&endpoint.base_url, endpoint.ca_file.as_deref())?)
}

/// For requests to this address. It honours the proxy variables, `SSL_CERT_FILE`, `SSL_CERT_DIR` and the system's
/// trust store.
pub fn builder(url: &Url, ca_file: Option<&Path>) -> Result<ClientBuilder> {
    let mut builder = Client::builder()
        .user_agent(concat!("kitty/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(20))
        // Following one would hand the key and the conversation to an address that the person did not set.
        .redirect(Policy::none());
    if is_loopback(url) {
        // A proxy's own loopback is not the one that the person meant.
        builder = builder.no_proxy();
    }
    let has_tls_proxy =
        || PROXY_VARIABLES.iter().any(|name| std::env::var(name).is_ok_and(|url| url.starts_with("https:")));
    if url.scheme() == "http" && !has_tls_proxy() {
        // Reading the system's certificates takes longer than all the rest of start-up.
        builder = builder.tls_certs_only([]);
    } else if let Some(path) = ca_file {
        let problem = || format!("cannot use {} as ca_file", path.display());
        let certificates =
            Certificate::from_pem_bundle(&std::fs::read(path).with_context(problem)?).with_context(problem)?;
        ensure!(!certificates.is_empty(), "{}: it holds no PEM certificate", problem());
        builder = builder.tls_certs_merge(certificates);
    }
    Ok(builder)
}

pub fn finish(builder: ClientBuilder) -> Result<Client> {
    builder.build().context("cannot set up HTTPS; check SSL_CERT_FILE, SSL_CERT_DIR and the proxy variables")
}

/// The host, if it is given as a number.
pub fn ip_of(url: &Url) -> Option<IpAddr> {
    url.host_str()?.trim_matches(['[', ']']).parse().ok()
}

pub fn is_loopback(url: &Url) -> bool {
    ip_of(url).map_or(url.host_str() == Some("localhost"), |ip| ip.is_loopback())
}

/// Why a request failed, without its address, which may hold a key.
pub fn cause(error: &reqwest::Error) -> String {
    let causes = std::iter::successors(std::error::Error::source(error), |error| error.source());
    let cause = causes.last().map_or("the request failed".into(), ToString::to_string);
    match cause.contains("CaUsedAsEndEntity") {
        true => "its certificate is an authority's; make it again with `-addext basicConstraints=CA:FALSE`".into(),
        false => cause,
    }
}

/// As much of a body as arrives within ten seconds and `limit` bytes.
pub async fn body(response: Response, limit: usize) -> Vec<u8> {
    let mut body = Vec::new();
    let mut chunks = response.bytes_stream();
    let read = async {
        while body.len() < limit
            && let Some(Ok(chunk)) = chunks.next().await
        {
            body.extend_from_slice(&chunk);
        }
    };
    tokio::time::timeout(Duration::from_secs(10), read).await.ok();
    body
}
