//! Telegram's Bot API, by long polling. Nothing is sent with a parse mode, so no text can become markup.

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use reqwest::multipart::{Form, Part};
use reqwest::{RequestBuilder, StatusCode};
use serde_json::{Value, json};

use super::wire::{self, BREATH, Wire, word};
use super::{Channel, Content, Inbox, Incoming, Outgoing, Peer, Progress, Refusal, Service, Settings, Upload, words};

pub struct Telegram {
    wire: Wire,
    token: String,
}

impl Telegram {
    pub fn new(settings: &Settings) -> Result<Self> {
        let token = settings.secret(Service::Telegram);
        ensure!(
            token.chars().all(|c| c.is_ascii_alphanumeric() || ":_-".contains(c)),
            "its token has a stray character in it"
        );
        Ok(Self { wire: Wire::new("https://api.telegram.org", &settings.telegram, settings)?, token: token.into() })
    }

    async fn call(&self, method: &str, fields: Value) -> Result<Value> {
        outcome_of(self.wire.post(&format!("/bot{}/{method}", self.token), &fields)).await
    }
}

async fn outcome_of(request: RequestBuilder) -> Result<Value> {
    let (status, mut said) = wire::ask(request).await?;
    let why = word(&said["description"]);
    match status {
        _ if said["ok"] == true => Ok(said["result"].take()),
        StatusCode::BAD_REQUEST | StatusCode::FORBIDDEN | StatusCode::PAYLOAD_TOO_LARGE => bail!(Refusal::Final(why)),
        StatusCode::UNAUTHORIZED | StatusCode::NOT_FOUND => {
            bail!("Telegram does not know the token; run `kitty gateway setup telegram`")
        }
        StatusCode::CONFLICT => bail!("another program is reading this bot's messages, or it has a webhook: {why}"),
        _ => bail!("Telegram answered {status}: {why}"),
    }
}

fn incoming(update: &Value, bot: &str) -> Incoming {
    let (press, own) = (&update["callback_query"], &update["message"]);
    let (message, sender) = if press.is_object() { (&press["message"], &press["from"]) } else { (own, &own["from"]) };
    let photo = own["photo"].as_array().and_then(|sizes| sizes.last()).map(|largest| (largest, "photo.jpg".into()));
    let file = photo.or(own["document"].is_object().then(|| (&own["document"], word(&own["document"]["file_name"]))));
    Incoming {
        from: Peer { service: Service::Telegram, user: word(&sender["id"]), thread: word(&message["chat"]["id"]) },
        key: format!("{bot} {} {}", update["update_id"], own["date"]),
        is_private: message["chat"]["type"] == "private" && sender["is_bot"] != true,
        text: [&press["data"], &own["text"], &own["caption"]].map(word).concat(),
        message: own["message_id"].is_number().then(|| word(&own["message_id"])),
        file: file.map(|(file, name)| Upload { id: word(&file["file_id"]), name }),
    }
}

#[async_trait(?Send)]
impl Channel for Telegram {
    async fn listen(&self, inbox: &Inbox<'_>) -> Result<()> {
        let bot = self.token.split(':').next().unwrap_or_default();
        // The first poll is answered at once, which shows that all is well.
        for seconds in [0].into_iter().chain(std::iter::repeat(30)) {
            let offset = inbox.cursor(bot)?.and_then(|offset| offset.parse::<i64>().ok());
            let fields = json!({ "offset": offset.unwrap_or_default(), "timeout": seconds, "allowed_updates": ["message", "callback_query"] });
            let updates = self.call("getUpdates", fields).await?;
            let updates = updates.as_array().map(Vec::as_slice).unwrap_or_default();
            let next = updates.last().and_then(|last| last["update_id"].as_i64()).map(|last| (last + 1).to_string());
            // An offset that has been confirmed is dropped, since after a quiet week Telegram counts from a random number.
            let next = next.or(offset.map(|_| String::new()));
            inbox.take(
                updates.iter().map(|update| incoming(update, bot)).collect(),
                next.as_deref().map(|next| (bot, next)),
            )?;
            for press in updates.iter().map(|update| &update["callback_query"]["id"]).filter(|id| !id.is_null()) {
                self.call("answerCallbackQuery", json!({ "callback_query_id": press })).await.ok();
            }
            if updates.is_empty() {
                tokio::time::sleep(BREATH).await;
            }
        }
        Ok(())
    }

    async fn send(&self, Outgoing { to, content, .. }: &Outgoing) -> Result<()> {
        // A private chat has its user's id.
        let chat = if to.thread.is_empty() { &to.user } else { &to.thread };
        let id = chat.parse::<i64>().map_or(json!(chat), Value::from);
        match content {
            Content::Text { text, buttons } => {
                let (mut plain, mut entities) = (String::new(), Vec::new());
                for (is_code, block) in words::blocks(text) {
                    plain += if plain.is_empty() { "" } else { "\n" };
                    entities.extend(is_code.then(
                        || json!({ "type": "pre", "offset": words::length(&plain), "length": words::length(&block) }),
                    ));
                    plain += &if is_code { block } else { words::without_mentions(&block) };
                }
                let mut fields = json!({ "chat_id": id, "text": plain, "entities": entities, "link_preview_options": { "is_disabled": true } });
                if !buttons.is_empty() {
                    let rows =
                        buttons.iter().map(|button| json!([{ "text": button.label, "callback_data": button.command }]));
                    fields["reply_markup"] = json!({ "inline_keyboard": Vec::from_iter(rows) });
                }
                self.call("sendMessage", fields).await.map(drop)
            }
            Content::File { name, text } => {
                let form = Form::new()
                    .text("chat_id", chat.clone())
                    .part("document", Part::text(text.clone()).file_name(name.clone()));
                outcome_of(
                    self.wire.client.post(format!("{}/bot{}/sendDocument", self.wire.root, self.token)).multipart(form),
                )
                .await
                .map(drop)
            }
            Content::Mark { progress: Progress::Working, .. } => {
                self.call("sendChatAction", json!({ "chat_id": id, "action": "typing" })).await.map(drop)
            }
            Content::Mark { .. } => Ok(()),
        }
    }

    async fn download(&self, file: &Upload) -> Result<Vec<u8>> {
        let path = word(&self.call("getFile", json!({ "file_id": file.id })).await?["file_path"]);
        let (status, _, body) = wire::fetch(self.wire.get(&format!("/file/bot{}/{path}", self.token))).await?;
        ensure!(status.is_success(), "Telegram answered {status}");
        Ok(body)
    }
}
