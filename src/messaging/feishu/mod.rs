//! Feishu and Lark: events come over a WebSocket, and messages go by REST.

mod register;
mod socket;

use std::cell::RefCell;

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
pub use register::register;
use reqwest::RequestBuilder;
use serde_json::{Value, json};

use super::wire::{self, Wire, word};
use super::{Button, Channel, Content, Inbox, Incoming, Outgoing, Peer, Progress, Refusal, Service, Settings, words};
use crate::util::text::percent_encoded;

pub const USUAL_ROOT: &str = "https://open.feishu.cn";
/// The tenant's token is missing, wrong or too old.
const STALE_TOKEN: [i64; 4] = [99_991_661, 99_991_663, 99_991_664, 99_991_668];
/// One chat has been sent too much.
const CHAT_LIMIT: i64 = 230_020;

pub struct Feishu {
    wire: Wire,
    app: String,
    secret: String,
    reacts: bool,
    token: RefCell<Option<String>>,
}

impl Feishu {
    pub fn new(settings: &Settings) -> Result<Self> {
        let account = &settings.feishu;
        ensure!(!account.app_id.is_empty(), "it has no app_id");
        let (wire, secret) = (Wire::new(USUAL_ROOT, account, settings)?, settings.secret(Service::Feishu).into());
        Ok(Self {
            wire,
            app: account.app_id.trim().into(),
            secret,
            reacts: account.reactions != Some(false),
            token: RefCell::default(),
        })
    }

    async fn token(&self) -> Result<String> {
        if let Some(token) = self.token.borrow().clone() {
            return Ok(token);
        }
        let fields = json!({ "app_id": self.app, "app_secret": self.secret });
        let (_, said) = wire::ask(self.wire.post("/open-apis/auth/v3/tenant_access_token/internal", &fields)).await?;
        ensure!(said["code"] == 0, "Feishu refuses the app ({}); run `kitty gateway setup feishu`", word(&said["msg"]));
        Ok(self.token.borrow_mut().insert(word(&said["tenant_access_token"])).clone())
    }

    /// A token is kept until it is refused.
    async fn call(&self, request: impl Fn(&Wire) -> RequestBuilder) -> Result<Value> {
        for _ in 0..2 {
            let (status, mut said) = wire::ask(request(&self.wire).bearer_auth(self.token().await?)).await?;
            match said["code"].as_i64() {
                Some(0) => return Ok(said["data"].take()),
                Some(code) if STALE_TOKEN.contains(&code) => _ = self.token.take(),
                Some(CHAT_LIMIT) => bail!(Refusal::Wait(std::time::Duration::from_secs(2))),
                Some(code) => bail!(Refusal::Final(format!("Feishu says {code}: {}", word(&said["msg"])))),
                None => bail!("Feishu answered {status}"),
            }
        }
        bail!("Feishu refuses the token that it has just given")
    }

    async fn mark(&self, message: &str, progress: Progress) -> Result<()> {
        let path = format!("/open-apis/im/v1/messages/{}/reactions", percent_encoded(message));
        if progress != Progress::Working {
            let typing = self.call(|wire| wire.get(&format!("{path}?reaction_type=Typing"))).await?;
            for own in
                typing["items"].as_array().into_iter().flatten().filter(|one| one["operator"]["operator_type"] == "app")
            {
                self.call(|wire| {
                    wire.client.delete(format!("{}{path}/{}", wire.root, percent_encoded(&word(&own["reaction_id"]))))
                })
                .await?;
            }
        }
        let emoji = match progress {
            Progress::Working => "Typing",
            Progress::Failed => "CrossMark",
            Progress::Done => return Ok(()),
        };
        self.call(|wire| wire.post(&path, &json!({ "reaction_type": { "emoji_type": emoji } }))).await.map(drop)
    }
}

/// Rich text whose every element is plain. A message of the type `text` would take `<at>` and links as markup.
pub(super) fn post(text: &str) -> Value {
    let paragraph = |(is_code, block): (bool, String)| json!([{ "tag": if is_code { "code_block" } else { "text" }, "text": block }]);
    json!({ "zh_cn": { "content": Vec::from_iter(words::blocks(text).into_iter().map(paragraph)) } })
}

fn card(text: &str, buttons: &[Button]) -> Value {
    let plain = |words: &str| json!({ "tag": "plain_text", "content": words });
    let button = |button: &Button| json!({ "tag": "button", "text": plain(&button.label), "value": { "command": button.command } });
    let blocks = words::blocks(text).into_iter().map(|(_, block)| json!({ "tag": "div", "text": plain(&block) }));
    json!({ "elements": Vec::from_iter(blocks.chain([json!({ "tag": "action", "actions": Vec::from_iter(buttons.iter().map(button)) })])) })
}

fn incoming(said: &Value) -> Option<Incoming> {
    let (event, peer) = (&said["event"], |user: &Value| Peer {
        service: Service::Feishu,
        user: word(&user["open_id"]),
        thread: String::new(),
    });
    match said["header"]["event_type"].as_str()? {
        "im.message.receive_v1" => {
            let (message, id) = (&event["message"], word(&event["message"]["message_id"]));
            let content: Value = serde_json::from_str(message["content"].as_str()?).unwrap_or_default();
            let line = |line: &Value| {
                String::from_iter(line.as_array().into_iter().flatten().map(|element| word(&element["text"])))
            };
            Some(Incoming {
                from: peer(&event["sender"]["sender_id"]),
                key: id.clone(),
                is_private: message["chat_type"] == "p2p" && event["sender"]["sender_type"] == "user",
                text: word(&content["text"])
                    + &Vec::from_iter(content["content"].as_array().into_iter().flatten().map(line)).join("\n"),
                message: Some(id),
                file: None,
            })
        }
        // Cards go only to private chats, and it is the presser who must be known.
        "card.action.trigger" => Some(Incoming {
            from: peer(&event["operator"]),
            key: word(&said["header"]["event_id"]),
            is_private: true,
            text: event["action"]["value"]["command"].as_str()?.into(),
            ..Incoming::default()
        }),
        _ => None,
    }
}

#[async_trait(?Send)]
impl Channel for Feishu {
    async fn listen(&self, inbox: &Inbox<'_>) -> Result<()> {
        let socket = socket::connect(&self.wire, &self.app, &self.secret).await?;
        inbox.take(Vec::new(), None)?;
        socket.serve(|event| inbox.take(Vec::from_iter(incoming(event)), None)).await
    }

    async fn send(&self, Outgoing { to, key, content }: &Outgoing) -> Result<()> {
        let (kind, content) = match content {
            Content::Text { text, buttons } if buttons.is_empty() => ("post", post(text)),
            Content::Text { text, buttons } => ("interactive", card(text, buttons)),
            Content::Mark { message, progress } if self.reacts => return self.mark(message, *progress).await,
            Content::Mark { .. } | Content::File { .. } => return Ok(()),
        };
        let fields = json!({ "receive_id": to.user, "msg_type": kind, "content": content.to_string(), "uuid": key });
        self.call(|wire| wire.post("/open-apis/im/v1/messages?receive_id_type=open_id", &fields)).await.map(drop)
    }
}
