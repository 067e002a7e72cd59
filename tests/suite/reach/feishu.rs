//! Feishu, against servers written from the vendor's `lark-oapi`, whose own code encodes and decodes each frame.

use super::*;
use crate::support::chats::{feishu_message, feishu_servers};

#[test]
#[ignore = "needs pip"]
fn it_is_set_up_by_code_and_works_through_split_frames_repeats_drops_and_expired_tokens() {
    let ((socket, site), model) = (feishu_servers(), obliging());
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

    deliver("a", feishu_message("om_1", "ou_stranger", "p2p", "Hello"));
    deliver("b", feishu_message("om_2", "ou_me", "group", "Hello"));
    deliver("c", feishu_message("om_3", "ou_me", "p2p", "run echo '<at user_id=\"all\"></at>' | tee made"));
    let card: Value = serde_json::from_str(body_of(&hear("interactive"))["content"].as_str().unwrap()).unwrap();
    socket.send(json!({}));
    until("it has connected again", || socket.said().iter().filter(|frame| frame["type"] == "ping").count() == 2);
    deliver("d", feishu_message("om_3", "ou_me", "p2p", "run touch repeated"));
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
    deliver("e", feishu_message("om_4", "ou_me", "p2p", "fail"));
    assert_has(hear("CrossMark"), "/om_4/");
    assert_eq!(model.count(), 3);
    assert_lacks(site.requests().concat(), "stranger");
}
