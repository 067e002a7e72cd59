//! What Feishu and WeChat send.

use std::process::{Command, Stdio};
use std::sync::Mutex;

use serde_json::{Value, json};

use super::{FIXTURES, Run, Site, Talker, path_of};

pub fn wechat_message(id: u64, user: &str, text: &str) -> Value {
    json!({ "message_id": id, "from_user_id": user, "message_type": 1, "context_token": format!("context-{id}"), "item_list": [{ "type": 1, "text_item": { "text": text } }] })
}

pub fn feishu_message(id: &str, user: &str, chat: &str, text: &str) -> Value {
    let message = json!({ "message_id": id, "chat_type": chat, "message_type": "text", "content": json!({ "text": text }).to_string() });
    json!({ "header": { "event_type": "im.message.receive_v1" }, "event": { "sender": { "sender_type": "user", "sender_id": { "open_id": user } }, "message": message } })
}

/// Its WebSocket and its API, at which the first token has expired. Whoever sets it up is `ou_me`.
pub fn feishu_servers() -> (Talker, Site) {
    let packages = format!("{}/lark", env!("CARGO_TARGET_TMPDIR"));
    let install = [
        "-m",
        "pip",
        "install",
        "-q",
        "--no-deps",
        "--no-compile",
        "--target",
        &packages,
        "lark-oapi==1.13.0",
        "websockets==17.4",
    ];
    Run::from(Command::new("python3").args(install).output().unwrap()).ok();
    let mut command = Command::new("python3");
    command.args([&format!("{FIXTURES}/feishu_socket.py"), &packages]).stdout(Stdio::piped());
    let socket = Talker::start(command);
    let (port, tokens) = (socket.wait_for(|_| true)["port"].clone(), Mutex::new(0));
    let site = Site::new(move |request| {
        let said = match (path_of(request), request.split_once("\n\n").unwrap().1) {
            (_, "action=init") => json!({ "supported_auth_methods": ["client_secret"] }),
            (_, form) if form.starts_with("action=begin") => {
                json!({ "device_code": "d", "verification_uri_complete": "https://scan.example" })
            }
            (_, "action=poll&device_code=d") => {
                json!({ "client_id": "cli_a", "client_secret": "secret-0123456789", "user_info": { "open_id": "ou_me" } })
            }
            ("/callback/ws/endpoint", _) => {
                json!({ "code": 0, "data": { "URL": format!("ws://127.0.0.1:{port}/ws?device_id=1&service_id=33") } })
            }
            (path, _) if path.contains("tenant_access_token") => {
                *tokens.lock().unwrap() += 1;
                json!({ "code": 0, "tenant_access_token": format!("t-{}", tokens.lock().unwrap()) })
            }
            _ if request.contains("Bearer t-1\n") => return "400 Bad Request\n\n{\"code\":99991663}".into(),
            _ => {
                json!({ "code": 0, "data": { "items": [{ "reaction_id": "r1", "operator": { "operator_type": "app" } }] } })
            }
        };
        format!("200 OK\n\n{said}")
    });
    (socket, site)
}
