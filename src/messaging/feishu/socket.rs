//! Feishu's long connection: protobuf frames, each event in one or more, and each acknowledged.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::{SinkExt, StreamExt};
use prost::Message as _;
use reqwest::{StatusCode, Upgraded, Url};
use serde_json::{Value, json};
use tokio::time::Instant;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::Role;

use crate::messaging::wire::{self, LARGEST_BODY, Wire, word};

const CONTROL: i32 = 0;
const DATA: i32 = 1;
const USUAL_PING_SECONDS: u64 = 120;

/// `pbbp2.Frame`.
#[derive(Clone, PartialEq, prost::Message)]
struct Frame {
    #[prost(uint64, required, tag = "1")]
    sequence: u64,
    #[prost(uint64, required, tag = "2")]
    log: u64,
    #[prost(int32, required, tag = "3")]
    service: i32,
    #[prost(int32, required, tag = "4")]
    method: i32,
    #[prost(message, repeated, tag = "5")]
    headers: Vec<Header>,
    #[prost(string, optional, tag = "6")]
    payload_encoding: Option<String>,
    #[prost(string, optional, tag = "7")]
    payload_type: Option<String>,
    #[prost(bytes = "vec", optional, tag = "8")]
    payload: Option<Vec<u8>>,
    #[prost(string, optional, tag = "9")]
    new_log: Option<String>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Header {
    #[prost(string, required, tag = "1")]
    key: String,
    #[prost(string, required, tag = "2")]
    value: String,
}

pub struct Socket {
    stream: WebSocketStream<Upgraded>,
    service: i32,
    between_pings: Duration,
    /// Of events that are not yet whole, by their ids.
    parts: HashMap<String, BTreeMap<usize, Vec<u8>>>,
}

impl Frame {
    fn header(&self, key: &str) -> &str {
        self.headers.iter().find(|header| header.key == key).map_or("", |header| &header.value)
    }
}

/// The upgrade goes through the same client as all else, with its proxy and its certificates.
pub async fn connect(wire: &Wire, app: &str, secret: &str) -> Result<Socket> {
    let (_, said) = wire::ask(
        wire.post("/callback/ws/endpoint", &json!({ "AppID": app, "AppSecret": secret })).header("locale", "zh"),
    )
    .await?;
    ensure!(said["code"] == 0, "Feishu gives no connection ({}); check the app's id and secret", word(&said["msg"]));
    let address =
        Url::parse(&word(&said["data"]["URL"]).replacen("ws", "http", 1)).context("Feishu has given no address")?;
    let service = address
        .query_pairs()
        .find(|(name, _)| name == "service_id")
        .and_then(|(_, id)| id.parse().ok())
        .unwrap_or_default();
    let headers = [
        ("connection", "Upgrade"),
        ("upgrade", "websocket"),
        ("sec-websocket-version", "13"),
        ("sec-websocket-key", &generate_key()),
    ];
    let request =
        headers.into_iter().fold(wire.client.get(address), |request, (name, value)| request.header(name, value));
    let response = request.send().await.map_err(|error| anyhow!("cannot reach Feishu: {}", error.without_url()))?;
    let why = response.headers().get("handshake-msg").and_then(|why| why.to_str().ok()).unwrap_or_default();
    ensure!(
        response.status() == StatusCode::SWITCHING_PROTOCOLS,
        "Feishu refuses the connection: {} {why}",
        response.status()
    );
    let stream = WebSocketStream::from_raw_socket(response.upgrade().await?, Role::Client, None).await;
    Ok(Socket { stream, service, between_pings: interval_in(&said["data"]["ClientConfig"]), parts: HashMap::new() })
}

fn interval_in(settings: &Value) -> Duration {
    Duration::from_secs(settings["PingInterval"].as_u64().unwrap_or(USUAL_PING_SECONDS).clamp(1, 3600))
}

impl Socket {
    /// An event is acknowledged only once `take` has it. It returns when the connection is lost.
    pub async fn serve(mut self, take: impl Fn(&Value) -> Result<()>) -> Result<()> {
        let (mut next_ping, mut unanswered) = (Instant::now(), 0);
        loop {
            let Ok(message) = tokio::time::timeout_at(next_ping, self.stream.next()).await else {
                ensure!(unanswered < 2, "Feishu has stopped answering");
                let headers = vec![Header { key: "type".into(), value: "ping".into() }];
                self.send(&Frame { service: self.service, method: CONTROL, headers, ..Frame::default() }).await?;
                (next_ping, unanswered) = (Instant::now() + self.between_pings, unanswered + 1);
                continue;
            };
            unanswered = 0;
            let mut frame = match message.transpose().context("the connection to Feishu is lost")? {
                Some(Message::Binary(bytes)) => {
                    Frame::decode(bytes).context("Feishu has sent something that is no frame")?
                }
                Some(Message::Close(_)) | None => bail!("Feishu has closed the connection"),
                Some(_) => continue,
            };
            let payload = frame.payload.take().unwrap_or_default();
            if frame.method == CONTROL
                && let Ok(settings) = serde_json::from_slice(&payload)
            {
                self.between_pings = interval_in(&settings);
            } else if frame.method == DATA
                && let Some(whole) = self.joined(&frame, payload)
            {
                take(&serde_json::from_slice(&whole).unwrap_or_default())?;
                frame.headers.push(Header { key: "biz_rt".into(), value: "0".into() });
                self.send(&Frame { payload: Some(br#"{"code":200}"#.into()), ..frame }).await?;
            }
        }
    }

    fn joined(&mut self, frame: &Frame, payload: Vec<u8>) -> Option<Vec<u8>> {
        let [count, place] = ["sum", "seq"].map(|key| frame.header(key).parse::<usize>().unwrap_or_default());
        // What never became whole is sent again.
        if self.parts.values().flat_map(BTreeMap::values).map(|part| part.len() + 100).sum::<usize>() > LARGEST_BODY {
            self.parts.clear();
        }
        let parts = self.parts.entry(frame.header("message_id").into()).or_default();
        parts.insert(place, payload);
        (parts.len() >= count).then_some(())?;
        Some(self.parts.remove(frame.header("message_id"))?.into_values().flatten().collect())
    }

    async fn send(&mut self, frame: &Frame) -> Result<()> {
        self.stream.send(Message::binary(frame.encode_to_vec())).await.context("the connection to Feishu is lost")
    }
}
