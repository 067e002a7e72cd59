//! Telegram's API for bots.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::{Desk, Site, body_of, path_of, until};

pub const TOKEN: &str = "123456:token-0123456789abcdef";
pub const OWNER: i64 = 7;

/// A stand-in that keeps each update until a later offset confirms it.
pub struct Bot {
    pub site: Site,
    updates: Arc<Mutex<Vec<Value>>>,
    pub sent: Arc<Mutex<Vec<Value>>>,
    /// How many messages are yet to be refused, by turns for a fault and for a rate limit.
    pub refusals: Arc<AtomicUsize>,
}

impl Bot {
    pub fn for_desk(desk: &mut Desk) -> Self {
        let (updates, sent, refusals) =
            (Arc::<Mutex<Vec<Value>>>::default(), Arc::<Mutex<Vec<Value>>>::default(), Arc::<AtomicUsize>::default());
        let (waiting, kept, left, confirmed) = (updates.clone(), sent.clone(), refusals.clone(), AtomicUsize::new(0));
        let site = Site::new(move |request| {
            let result = match path_of(request).rsplit('/').next().unwrap() {
                "getUpdates" => {
                    confirmed.fetch_max(body_of(request)["offset"].as_u64().unwrap() as usize, Ordering::SeqCst);
                    json!(waiting.lock().unwrap()[confirmed.load(Ordering::SeqCst)..])
                }
                "sendMessage" => {
                    match left.try_update(Ordering::SeqCst, Ordering::SeqCst, |left| left.checked_sub(1)) {
                        Ok(left) if left % 2 == 0 => return "502 Bad Gateway\n\n".into(),
                        Ok(_) => return "429 Too Many\n\n{\"ok\":false,\"parameters\":{\"retry_after\":0.2}}".into(),
                        Err(_) => json!(kept.lock().unwrap().push(body_of(request))),
                    }
                }
                "getFile" => json!({ "file_path": "documents/contents" }),
                "contents" => return "200 OK\n\nWhat the file says".into(),
                _ => json!(true),
            };
            format!("200 OK\n\n{}", json!({ "ok": true, "result": result }))
        });
        [("TOKEN", TOKEN), ("API_BASE_URL", &site.url), ("ALLOWED_USER_IDS", "7, 8")]
            .into_iter()
            .for_each(|(name, value)| desk.set(&format!("KITTY_TELEGRAM_{name}"), value));
        Self { site, updates, sent, refusals }
    }

    pub fn update(&self, kind: &str, fields: Value) {
        let mut updates = self.updates.lock().unwrap();
        let update = json!({ "update_id": updates.len(), kind: fields });
        updates.push(update);
    }

    pub fn write_as(&self, user: i64, chat: &str, text: &str) {
        self.update(
            "message",
            json!({ "message_id": 1, "from": { "id": user }, "chat": { "id": user, "type": chat }, "text": text }),
        );
    }

    pub fn write(&self, text: &str) {
        self.write_as(OWNER, "private", text);
    }

    pub fn press(&self, user: i64, button: &Value) {
        self.update("callback_query", json!({ "id": "1", "from": { "id": user }, "message": { "chat": { "id": user, "type": "private" } }, "data": button["callback_data"] }));
    }

    /// The first message with this text. It is taken, with all before it.
    #[track_caller]
    pub fn hear(&self, text: &str) -> Value {
        let place =
            || self.sent.lock().unwrap().iter().position(|message| message["text"].as_str().unwrap().contains(text));
        let has_come = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| until(text, || place().is_some())));
        assert!(has_come.is_ok(), "{:?}", self.sent.lock().unwrap());
        let place = place().unwrap();
        self.sent.lock().unwrap().drain(..=place).next_back().unwrap()
    }

    #[track_caller]
    pub fn exchange(&self, text: &str, reply: &str) -> Value {
        self.write(text);
        self.hear(reply)
    }
}
