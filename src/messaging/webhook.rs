//! Slack's, Discord's and Feishu's webhooks, which only take messages.

use anyhow::{Result, bail};
use async_trait::async_trait;
use reqwest::StatusCode;
use serde_json::json;

use super::settings::Account;
use super::wire::{self, Wire};
use super::{Channel, Content, Outgoing, Refusal, Service, Settings, feishu, words};

/// Discord's flag for a message whose links get no previews.
const NO_EMBEDS: u32 = 4;

pub struct Webhook {
    service: Service,
    wire: Wire,
}

impl Webhook {
    pub fn new(service: Service, settings: &Settings) -> Result<Self> {
        Ok(Self { service, wire: Wire::new(settings.secret(service), &Account::default(), settings)? })
    }
}

#[async_trait(?Send)]
impl Channel for Webhook {
    async fn send(&self, Outgoing { content, .. }: &Outgoing) -> Result<()> {
        let Content::Text { text, .. } = content else { return Ok(()) };
        let body = match self.service {
            Service::Slack => {
                let escaped =
                    words::without_mentions(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
                json!({ "text": escaped, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false })
            }
            Service::Discord => {
                let escaped =
                    text.chars().flat_map(|c| "\\*_~`|<>[]#@".contains(c).then_some('\\').into_iter().chain([c]));
                json!({ "content": String::from_iter(escaped), "allowed_mentions": { "parse": [] }, "flags": NO_EMBEDS })
            }
            _ => json!({ "msg_type": "post", "content": { "post": feishu::post(text) } }),
        };
        match wire::ask(self.wire.post("", &body)).await? {
            (_, said) if said["code"] == 11_232 => bail!(Refusal::Wait(std::time::Duration::from_secs(10))),
            (status, said) if status.is_success() && said["code"].as_i64().is_none_or(|code| code == 0) => Ok(()),
            (StatusCode::OK | StatusCode::BAD_REQUEST, said) => bail!(Refusal::Final(said.to_string())),
            (status, _) => bail!("the webhook answered {status}; check its address"),
        }
    }
}
