//! Asking a server what it serves.

use std::time::Duration;

use reqwest::{RequestBuilder, Url};
use serde_json::{Value, json};

use super::{Endpoint, Lenient, http, wire};

pub struct Server<'a> {
    pub http: &'a reqwest::Client,
    pub endpoint: &'a Endpoint,
}

impl Server<'_> {
    pub async fn models(&self) -> Vec<Value> {
        let list = self.get(self.endpoint.url(wire(self.endpoint.preset.wire).models_path())).await;
        list["data"].items().to_vec()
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
        let key = self.endpoint.key.as_ref().map(|key| key.value.as_str());
        match wire(self.endpoint.preset.wire).authorize(request, key).timeout(limit).send().await {
            Ok(response) => serde_json::from_slice(&http::body(response, 8 << 20).await).unwrap_or_default(),
            Err(_) => Value::Null,
        }
    }
}
