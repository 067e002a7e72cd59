//! WeChat, against a server written from the vendor's client, `@tencent-weixin/openclaw-weixin`.

use std::collections::VecDeque;

use super::*;
use crate::support::chats::wechat_message;

#[test]
fn whoever_scans_the_code_can_work_through_repeats_faults_and_a_login_that_expires() {
    let model = obliging();
    let desk = desk_for(&model);
    let (polls, sends, logins) = (Arc::<Mutex<VecDeque<String>>>::default(), Mutex::new(0), Mutex::new(0));
    let next = polls.clone();
    let site = Site::new(move |request| {
        let said = match path_of(request).trim_start_matches("/ilink/bot/") {
            "get_bot_qrcode?bot_type=3" => {
                json!({ "qrcode": "a b", "qrcode_img_content": "https://scan.example/code" })
            }
            "get_qrcode_status?qrcode=a%20b" => {
                *logins.lock().unwrap() += 1;
                let number = *logins.lock().unwrap();
                json!({ "status": if number == 1 { "expired" } else { "confirmed" }, "bot_token": format!("token-0123456789-{number}"), "ilink_user_id": "me" })
            }
            "getupdates" => return next.lock().unwrap().pop_front().unwrap_or("200 OK\n\n{\"ret\":0}".into()),
            _ => {
                *sends.lock().unwrap() += 1;
                json!({ "ret": if *sends.lock().unwrap() == 1 { -2 } else { 0 } })
            }
        };
        format!("200 OK\n\n{said}")
    });
    let deliver = |cursor: &str, messages: Value| {
        polls.lock().unwrap().push_back(format!("200 OK\n\n{}", json!({ "msgs": messages, "get_updates_buf": cursor })))
    };
    let bodies = |method: &str| {
        Vec::from_iter(
            site.requests().iter().filter(|request| path_of(request).ends_with(method)).map(|request| body_of(request)),
        )
    };
    let hear = |text: &str| until(text, || json!(bodies("sendmessage")).to_string().contains(text));
    desk.write("../home/.kitty/gateway.toml", format!("\u{feff}[wechat]\r\napi_base_url = '{}' # mine\r\n", site.url));
    assert_has(desk.line("kitty gateway setup wechat").ok().err, "█");
    desk.line("kitty gateway start wechat --mode ask").ok();

    let mut in_group = wechat_message(3, "me", "run touch group");
    in_group["group_id"] = "friends".into();
    let first = wechat_message(u64::MAX, "me", "run touch made");
    deliver("one", json!([wechat_message(2, "stranger", "Hello"), in_group, first]));
    polls.lock().unwrap().push_back("200 OK\ntransfer-encoding: chunked\n\nbroken".into());
    deliver("two", json!([first]));
    until("it asks, after a rate limit", || bodies("sendmessage").len() == 2);
    let [refused, asked] = [0, 1].map(|at| bodies("sendmessage")[at]["msg"].clone());
    assert_eq!((&refused, &asked["context_token"]), (&asked, &first["context_token"]));
    let approval = asked["item_list"][0]["text_item"]["text"]
        .as_str()
        .unwrap()
        .lines()
        .find_map(|line| line.strip_suffix("  Approve"))
        .unwrap()
        .to_owned();
    deliver("three", json!([wechat_message(4, "me", &approval)]));
    hear("It said");
    assert_eq!((desk.sh("ls"), model.count()), ("README.md\nmade\n".into(), 2));

    desk.line("kitty gateway restart").ok();
    assert_eq!(
        [0, bodies("getupdates").len() - 1].map(|at| bodies("getupdates")[at]["get_updates_buf"].clone()),
        ["", "three"]
    );
    polls.lock().unwrap().extend(["200 OK\n\n{\"errcode\":-14}"; 4].map(String::from));
    until("that is reported", || desk.line("kitty gateway status").out.contains("kitty gateway setup wechat"));
    desk.line("kitty gateway setup wechat").ok();
    deliver("four", json!([wechat_message(5, "me", "Back")]));
    hear("Heard: Back");
    ["authorization: Bearer token-0123456789-3", "authorizationtype: ilink_bot_token", "x-wechat-uin: "]
        .into_iter()
        .for_each(|header| assert_has(site.requests().pop().unwrap(), header));
    assert_lacks(json!(bodies("sendmessage")).to_string(), "stranger");
}
