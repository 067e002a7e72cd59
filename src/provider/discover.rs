//! Asking a server what it serves.

use std::time::Duration;

use anyhow::Result;
use reqwest::{RequestBuilder, Url};
use serde_json::{Value, json};

use super::{Endpoint, Failure, FailureKind, Lenient, catalogued, http, wire};

pub struct Server<'a> {
    pub http: &'a reqwest::Client,
    pub endpoint: &'a Endpoint,
}

/// The models that the server lists, or else those that the catalogue has of its vendor. It fails if the server
/// cannot be reached, or refuses the key.
pub async fn model_names(endpoint: &Endpoint) -> Result<Vec<String>> {
    let server = Server { http: &http::client(endpoint)?, endpoint };
    let listed = match server.try_fetch(server.http.get(server.models_url()), Duration::from_secs(15)).await {
        Err(failure) if matches!(failure.kind, FailureKind::Unauthorized | FailureKind::Unreachable) => {
            return Err(failure.into());
        }
        listed => listed.unwrap_or_default(),
    };
    let names = listed["data"]
        .items()
        .iter()
        .map(|model| model["id"].text())
        .filter(|id| !id.is_empty() && !id.contains("embed"));
    let names: Vec<_> = names.map(String::from).collect();
    let is_vendors = |name: &String| endpoint.preset.model_prefixes.iter().any(|prefix| name.starts_with(prefix));
    Ok(if names.is_empty() { catalogued(&endpoint.home)?.into_iter().filter(is_vendors).collect() } else { names })
}

impl Server<'_> {
    pub async fn models(&self) -> Vec<Value> {
        self.get(self.models_url()).await["data"].items().to_vec()
    }

    fn models_url(&self) -> Url {
        self.endpoint.url(wire(self.endpoint.preset.wire).models_path())
    }

    /// The window that the server was started with, which is often far less than the model could take.
    pub async fn window(&self) -> Option<u64> {
        let name = self.endpoint.model.name.as_str();
        let (llama, mut ollama, listed) = tokio::join!(
            self.get(self.endpoint.root_url("props")),
            self.get(self.endpoint.root_url("api/ps")),
            self.models()
        );
        let loaded = |ollama: &Value| {
            let is_ours = |model: &&Value| [name, &format!("{name}:latest")].contains(&model["name"].text());
            ollama["models"].items().iter().find(is_ours)?["context_length"].as_u64()
        };
        if self.endpoint.preset.loads_on_demand && loaded(&ollama).is_none() {
            // A request with no prompt only loads the model, which the first real one would have to wait for anyway.
            let load =
                self.http.post(self.endpoint.root_url("api/generate")).body(json!({ "model": name }).to_string());
            self.fetch(load, Duration::from_secs(300)).await;
            ollama = self.get(self.endpoint.root_url("api/ps")).await;
        }
        let from_list = || {
            let model = listed.iter().find(|model| model["id"] == name)?;
            ["max_model_len", "context_length", "max_input_tokens"].iter().find_map(|field| model[field].as_u64())
        };
        let from_llama = llama["default_generation_settings"]["n_ctx"].as_u64();
        [from_llama, loaded(&ollama), from_list()].into_iter().flatten().find(|window| *window > 0)
    }

    async fn get(&self, url: Url) -> Value {
        self.fetch(self.http.get(url), Duration::from_secs(3)).await
    }

    /// Null on any failure: most servers have only some of these routes.
    async fn fetch(&self, request: RequestBuilder, limit: Duration) -> Value {
        self.try_fetch(request, limit).await.unwrap_or_default()
    }

    async fn try_fetch(&self, request: RequestBuilder, limit: Duration) -> Result<Value, Failure> {
        let key = self.endpoint.key.as_ref().map(|key| key.value.as_str());
        let response = wire(self.endpoint.preset.wire).authorize(request, key).timeout(limit).send().await;
        let response =
            response.map_err(|error| Failure::of_transport(&error.without_url(), &self.endpoint.address()))?;
        let (status, headers) = (response.status(), response.headers().clone());
        let body = http::body(response, 8 << 20).await;
        match status.is_success() {
            true => Ok(serde_json::from_slice(&body).unwrap_or_default()),
            false => Err(Failure::of_response(status, &headers, &body)),
        }
    }
}
