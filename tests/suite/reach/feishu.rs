//! Feishu, against servers written from the vendor's `lark-oapi`, whose own code encodes and decodes each frame.

use std::process::{Command, Stdio};

use super::*;

fn event(id: &str, user: &str, chat: &str, text: &str) -> Value {
    let message = json!({ "message_id": id, "chat_type": chat, "message_type": "text", "content": json!({ "text": text }).to_string() });
    json!({ "header": { "event_type": "im.message.receive_v1" }, "event": { "sender": { "sender_type": "user", "sender_id": { "open_id": user } }, "message": message } })
}

#[test]
#[ignore = "needs pip"]
fn it_is_set_up_by_code_and_works_through_split_frames_repeats_drops_and_expired_tokens() {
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
    let model = obliging();
    let desk = desk_for(&model);
    desk.write("../home/.kitty/gateway.toml", format!("[feishu]\napi_base_url = '{}'", site.url));
    desk.line("kitty gateway setup feishu; kitty gateway start --mode ask").ok();
    assert_eq!(
        socket.wait_for_text("ping"),
        json!({ "type": "ping", "service": 33, "id": null, "payload": "", "is_canonical": true })
    );
    let hear = |text: &str| {
        let find =
            || site.requests().into_iter().find(|request| request.contains(text) && request.contains("Bearer t-2"));
        until(text, || find().is_some());
        find().unwrap()
    };
    let deliver = |frame: &str, event: Value| {
        socket.send(json!({ "id": frame, "event": event }));
        let answer = socket.wait_for(|answer| answer["id"] == frame);
        assert_eq!((&answer["payload"], &answer["is_canonical"]), (&json!(r#"{"code":200}"#), &json!(true)));
    };

    deliver("a", event("om_1", "ou_stranger", "p2p", "Hello"));
    deliver("b", event("om_2", "ou_me", "group", "Hello"));
    deliver("c", event("om_3", "ou_me", "p2p", "run echo '<at user_id=\"all\"></at>' | tee made"));
    let card: Value = serde_json::from_str(body_of(&hear("interactive"))["content"].as_str().unwrap()).unwrap();
    socket.send(json!({}));
    until("it has connected again", || socket.said().iter().filter(|frame| frame["type"] == "ping").count() == 2);
    deliver("d", event("om_3", "ou_me", "p2p", "run touch repeated"));
    let value = &card["elements"].as_array().unwrap().last().unwrap()["actions"][0]["value"];
    for user in ["ou_stranger", "ou_me"] {
        deliver(
            user,
            json!({ "header": { "event_type": "card.action.trigger", "event_id": user }, "event": { "operator": { "open_id": user }, "action": { "value": value } } }),
        );
    }
    assert_eq!(body_of(&hear("It said"))["msg_type"], "post");
    assert_has(hear("Typing\"}"), "/om_3/reactions");
    hear("DELETE /open-apis/im/v1/messages/om_3/reactions/r1");
    deliver("e", event("om_4", "ou_me", "p2p", "fail"));
    assert_has(hear("CrossMark"), "/om_4/");
    assert_eq!(model.count(), 3);
    assert_lacks(site.requests().concat(), "stranger");
}
