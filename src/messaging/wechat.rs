//! WeChat's iLink bots, by long polling. Its errors come inside replies that say 200.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use base64::Engine;
use reqwest::RequestBuilder;
use serde_json::{Value, json};

use super::wire::{self, BREATH, Wire, word};
use super::{Channel, Content, Inbox, Incoming, Outgoing, Peer, Refusal, Service, Settings, words};
use crate::util::text;

const USUAL_ROOT: &str = "https://ilinkai.weixin.qq.com";
/// The version of the vendor's own client whose requests these follow, and the same as three bytes.
const PROTOCOL: (&str, u32) = ("2.4.9", 0x02_04_09);
const MOST_CODES: usize = 3;

pub struct Wechat {
    wire: Wire,
    token: String,
}

pub struct Login {
    pub token: String,
    pub root: String,
    /// Whoever scanned the code.
    pub user: String,
}

impl Wechat {
    pub fn new(settings: &Settings) -> Result<Self> {
        Ok(Self {
            wire: Wire::new(USUAL_ROOT, &settings.wechat, settings)?,
            token: settings.secret(Service::Wechat).into(),
        })
    }

    async fn call(&self, method: &str, mut fields: Value) -> Result<Value> {
        fields["base_info"] =
            json!({ "channel_version": PROTOCOL.0, "bot_agent": concat!("kitty/", env!("CARGO_PKG_VERSION")) });
        outcome_of(self.wire.post(&format!("/ilink/bot/{method}"), &fields).bearer_auth(&self.token)).await
    }
}

async fn outcome_of(request: RequestBuilder) -> Result<Value> {
    let caller = base64::engine::general_purpose::STANDARD.encode(fastrand::u32(..).to_string());
    let request = request.header("AuthorizationType", "ilink_bot_token").header("X-WECHAT-UIN", caller);
    let (status, said) =
        wire::ask(request.header("iLink-App-Id", "bot").header("iLink-App-ClientVersion", PROTOCOL.1)).await?;
    match ["errcode", "ret"].iter().find_map(|field| said[field].as_i64().filter(|code| *code != 0)) {
        None if status.is_success() && said.is_object() => Ok(said),
        None => bail!("WeChat answered {status}"),
        Some(-14) => bail!("the WeChat login has expired; run `kitty gateway setup wechat`"),
        Some(-2) => bail!("WeChat limits how much is sent, or wants a message from you first"),
        Some(code) => bail!(Refusal::Final(format!("WeChat says {code}: {}", word(&said["errmsg"])))),
    }
}

/// `show` is given what the QR code is to hold. `ask` gets the digits that the phone may show.
pub async fn log_in(
    settings: &Settings,
    mut show: impl FnMut(&str) -> Result<()>,
    ask: impl Fn() -> Result<String>,
) -> Result<Login> {
    let mut wire = Wire::new(USUAL_ROOT, &settings.wechat, settings)?;
    for _ in 0..MOST_CODES {
        let made =
            outcome_of(wire.post("/ilink/bot/get_bot_qrcode?bot_type=3", &json!({ "local_token_list": [] }))).await?;
        show(&word(&made["qrcode_img_content"]))?;
        let (code, mut digits) = (text::percent_encoded(&word(&made["qrcode"])), String::new());
        loop {
            let said = outcome_of(wire.get(&format!("/ilink/bot/get_qrcode_status?qrcode={code}{digits}"))).await?;
            match word(&said["status"]).as_str() {
                "confirmed" => {
                    ensure!(said["bot_token"].is_string(), "WeChat has given no token");
                    let root = said["baseurl"].as_str().filter(|root| !root.is_empty()).unwrap_or(&wire.root).into();
                    return Ok(Login { token: word(&said["bot_token"]), root, user: word(&said["ilink_user_id"]) });
                }
                "expired" | "verify_code_blocked" => break,
                "binded_redirect" => bail!("that account is connected to a bot already"),
                "need_verifycode" => digits = format!("&verify_code={}", text::percent_encoded(&ask()?)),
                "scaned_but_redirect" if said["redirect_host"].is_string() => {
                    wire.root = format!("https://{}", word(&said["redirect_host"]))
                }
                "scaned" => digits.clear(),
                _ => {}
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
    bail!("no code was scanned in time; run it again")
}

fn incoming(message: &Value) -> Incoming {
    let items = message["item_list"].as_array().into_iter().flatten();
    let said = items.map(|item| word(&item["text_item"]["text"]) + &word(&item["voice_item"]["text"]));
    Incoming {
        from: Peer {
            service: Service::Wechat,
            user: word(&message["from_user_id"]),
            thread: word(&message["context_token"]),
        },
        key: ["message_id", "client_id", "create_time_ms"].map(|field| word(&message[field])).join(" "),
        is_private: word(&message["group_id"]).is_empty() && message["message_type"] != 2,
        text: Vec::from_iter(said).join("\n"),
        ..Incoming::default()
    }
}

#[async_trait(?Send)]
impl Channel for Wechat {
    async fn listen(&self, inbox: &Inbox<'_>) -> Result<()> {
        loop {
            let cursor = inbox.cursor(&self.token)?.unwrap_or_default();
            let said = self.call("getupdates", json!({ "get_updates_buf": cursor })).await?;
            let (messages, next) = (
                Vec::from_iter(said["msgs"].as_array().into_iter().flatten().map(incoming)),
                word(&said["get_updates_buf"]),
            );
            let is_quiet = messages.is_empty();
            inbox.take(messages, (!next.is_empty() && next != cursor).then_some((&*self.token, &*next)))?;
            if is_quiet {
                tokio::time::sleep(BREATH).await;
            }
        }
    }

    /// It has no buttons, so their commands are given to be typed.
    async fn send(&self, Outgoing { to, key, content }: &Outgoing) -> Result<()> {
        let Content::Text { text, buttons } = content else { return Ok(()) };
        // Its clients show Markdown.
        let block = |(is_code, block): (bool, String)| match is_code {
            true => format!("```\n{}\n```", block.replace("```", "`\u{200b}``")),
            false => words::without_mentions(&block).replace("](", "]\u{200b}(").replace('<', "<\u{200b}"),
        };
        let lines = words::blocks(text)
            .into_iter()
            .map(block)
            .chain(buttons.iter().map(|button| format!("{}  {}", button.command, button.label)));
        let message = json!({
            "from_user_id": "", "to_user_id": to.user, "client_id": key, "message_type": 2, "message_state": 2, "context_token": to.thread,
            "item_list": [{ "type": 1, "text_item": { "text": Vec::from_iter(lines).join("\n") } }],
        });
        self.call("sendmessage", json!({ "msg": message })).await.map(drop)
    }
}
