//! The gateway, with each service that can write to it.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::bot::{Bot, OWNER};
use crate::support::chats::{feishu_message, feishu_servers, wechat_message};
use crate::support::*;
use crate::trial::{Trial, wait};

/// `write` sends a message from a stranger of that number, or else from the owner.
fn converse(trial: &mut Trial, count: usize, site: &Site, write: impl Fn(u64, Option<usize>, &str)) {
    let model = Model::answering(move |request| match request.said_by("user").pop().unwrap_or_default() {
        prompt if prompt.ends_with("at length") => say(&"A line of a long answer\n".repeat(count * 40)),
        prompt => say(&format!("Heard {}", prompt.lines().last().unwrap_or_default())),
    });
    trial.run("`kitty gateway start`", &model.for_any_agent(), &["gateway", "start"]);
    let ids = AtomicU64::new(1);
    let write = |stranger, text: &str| write(ids.fetch_add(1, Ordering::Relaxed), stranger, text);
    let hear = |text: &str| {
        wait(Duration::from_millis(1), || site.take_requests().iter().any(|request| request.contains(text)));
    };
    wait(Duration::from_millis(10), || trial.desk.line("kitty gateway status").out.contains(" connected"));
    trial.measure("All from strangers, then one of yours", |_| {
        (0..count).for_each(|stranger| write(Some(stranger), "Let me in"));
        write(None, "Mine");
        hear("Heard Mine");
    });
    trial.measure("All yours, at once", |_| {
        (1..=count).for_each(|number| write(None, &format!("Message {number} of all")));
        hear(&format!("Message {count} of all"));
    });
    trial.measure("An answer of 1 MB", |_| {
        write(None, "Answer at length");
        hear("a long answer");
    });
}

fn set_up(desk: &Desk, service: &str, site: &Site) {
    desk.write("../home/.kitty/gateway.toml", format!("[{service}]\napi_base_url = '{}'", site.url));
    desk.kitty(&["gateway", "setup", service]).ok();
}

pub fn telegram(trial: &mut Trial, count: usize) {
    let bot = Bot::for_desk(&mut trial.desk);
    converse(trial, count, &bot.site, |_, stranger, text| {
        bot.write_as(stranger.map_or(OWNER, |number| 100 + number as i64), "private", text);
    });
}

pub fn wechat(trial: &mut Trial, count: usize) {
    let waiting = Arc::<Mutex<VecDeque<Value>>>::default();
    let unread = waiting.clone();
    let site = Site::new(move |request| {
        let said = match path_of(request).trim_start_matches("/ilink/bot/").split('?').next().unwrap_or_default() {
            "get_bot_qrcode" => json!({ "qrcode": "a", "qrcode_img_content": "https://scan.example/code" }),
            "get_qrcode_status" => {
                json!({ "status": "confirmed", "bot_token": "token-0123456789", "ilink_user_id": "me" })
            }
            "getupdates" => json!({ "msgs": std::mem::take(&mut *unread.lock().expect("nobody has panicked")) }),
            _ => json!({ "ret": 0 }),
        };
        format!("200 OK\n\n{said}")
    });
    set_up(&trial.desk, "wechat", &site);
    converse(trial, count, &site, |id, stranger, text| {
        let user = stranger.map_or("me".into(), |number| format!("stranger-{number}"));
        waiting.lock().expect("nobody has panicked").push_back(wechat_message(id, &user, text));
    });
}

pub fn feishu(trial: &mut Trial, count: usize) {
    let (socket, site) = feishu_servers();
    set_up(&trial.desk, "feishu", &site);
    converse(trial, count, &site, |id, stranger, text| {
        let (id, user) = (format!("om_{id}"), stranger.map_or("ou_me".into(), |number| format!("ou_{number}")));
        socket.send(json!({ "id": id, "event": feishu_message(&id, &user, "p2p", text) }));
    });
}
