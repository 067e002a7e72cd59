//! The gateway's routing, over Telegram, and its webhooks.

use std::sync::atomic::Ordering;

use super::*;
use crate::support::bot::{Bot, OWNER, TOKEN};

fn chatting(model: &Model, arguments: &str) -> (Desk, Bot) {
    let mut desk = desk_for(model);
    let bot = Bot::for_desk(&mut desk);
    assert_has(desk.line(&format!("kitty gateway start {arguments}")).ok().out, "connected");
    (desk, bot)
}

#[test]
fn strangers_and_groups_reach_no_model_and_get_nothing_until_a_code_lets_one_in() {
    let model = obliging();
    let mut desk = desk_for(&model);
    let bot = Bot::for_desk(&mut desk);
    desk.set("KITTY_TELEGRAM_ALLOWED_USER_IDS", "");
    assert_has(desk.line("kitty gateway start").ok().out, "nobody is let in");
    let code = format!("/pair {}", desk.line("kitty gateway pair --json").json()["code"].as_str().unwrap());
    ["Hello", "/help", "/start", "/pair 0000"].into_iter().for_each(|text| bot.write_as(9, "private", text));
    bot.write_as(OWNER, "group", &code);
    bot.exchange(&code, "You are paired");
    bot.write_as(9, "private", &code);
    bot.write_as(OWNER, "supergroup", "In a group");
    bot.exchange("Mine", "Heard: Mine");
    assert_eq!(model.count(), 1);
    assert!(bot.site.requests().iter().all(|request| !request.contains("\"chat_id\":9")));
    assert_has(desk.line("kitty gateway logs").ok().out, "Ignored 9");
    desk.line("kitty gateway unpair telegram 7").ok();
    bot.write("Again");
    until("that is ignored", || desk.line("kitty gateway logs telegram").out.contains("Ignored 7"));
    desk.line("kitty gateway stop").ok();
    until("nothing is left running", || desk.processes().is_empty());
    assert_eq!(desk.sh("grep -rlF token-0123 ~ || true"), "");
}

#[test]
fn a_button_works_once_for_its_own_request_and_no_chat_can_raise_the_mode() {
    let model = obliging();
    let (desk, bot) = chatting(&model, "--mode ask");
    let buttons = |message: Value| [0, 1].map(|row| message["reply_markup"]["inline_keyboard"][row][0].clone());
    let [approve, _] = buttons(bot.exchange("run touch one", "touch one"));
    bot.press(9, &approve);
    [("/new", "/stop that first"), ("yes", "once this is answered")]
        .into_iter()
        .for_each(|(line, reply)| drop(bot.exchange(line, reply)));
    ["/mode full", "/config set mode full", "/trust --yes", "/mcp add x -- sh", "/cron add @daily x", "/undo"]
        .into_iter()
        .for_each(|line| drop(bot.exchange(line, "cannot be used")));
    assert!(!desk.path("one").exists());
    bot.press(OWNER, &approve);
    bot.hear("Heard: yes");
    desk.line("kitty gateway restart").ok();
    bot.exchange("/new", "new session");
    let [_, deny] = buttons(bot.exchange("run touch two", "touch two"));
    bot.press(OWNER, &approve);
    bot.hear("no longer open");
    bot.press(8, &deny);
    bot.hear("It said");
    assert_eq!(desk.sh("ls"), "README.md\none\n");
}

#[test]
fn a_chat_steers_stops_and_uses_only_the_commands_on_its_list() {
    let model = obliging();
    let (desk, bot) = chatting(&model, "");
    bot.write(&format!("run touch begun; {WAIT_FOR_GO}"));
    until("the command runs", || desk.path("begun").exists());
    bot.write("Also this");
    bot.exchange("/idle", "at work");
    desk.write("go", "");
    bot.hear("Heard: Also this");
    bot.write("run touch asleep; sleep 100");
    until("the command runs", || desk.path("asleep").exists());
    bot.exchange("/stop", "It has stopped");
    bot.exchange("fail", "No luck");
    [
        ("/diff", "asleep"),
        ("/cost", "tokens in"),
        ("/history", "Also this"),
        ("/cron", "no jobs"),
        ("/HELP", "/recap"),
        ("/new", "new session"),
    ]
    .into_iter()
    .for_each(|(line, reply)| drop(bot.exchange(line, reply)));
    bot.exchange("/goal run touch proof --check \"test -e proof\"", "It said");
    assert_eq!((model.last().said_by("user").len(), desk.statuses()), (1, "run touch proof verified".into()));
    desk.write("../home/.kitty/gateway.toml", "[commands]\nsession = ['config', 'lkb board']");
    until("the list is read again", || bot.exchange("/idle", "")["text"].as_str().unwrap().contains("cannot be used"));
    [("/lkb board", "verified"), ("/lkb add x", "cannot be used"), ("/config", "cannot be used")]
        .into_iter()
        .for_each(|(line, reply)| drop(bot.exchange(line, reply)));
}

#[test]
fn kills_and_outages_lose_no_message_and_run_no_prompt_twice() {
    let model = obliging();
    let (desk, bot) = chatting(&model, "");
    let mut random = fastrand::Rng::with_seed(2);
    bot.refusals.store(3, Ordering::SeqCst);
    for number in 0..12 {
        bot.write(&format!("Message {number}."));
        std::thread::sleep(std::time::Duration::from_millis(random.u64(100..300)));
        desk.signal(&desk.line("kitty gateway status --json").json()["pid"], "KILL");
        until("it is dead", || desk.line("kitty gateway status --json").json()["running"] == false);
        desk.line("kitty gateway start").ok();
    }
    bot.exchange("The last", "The last");
    (0..12).for_each(|number| {
        assert_eq!(model.last().said_by("user").concat().matches(&format!("Message {number}.")).count(), 1)
    });
    assert_eq!(desk.kitty(&["sessions", "--json"]).json().as_array().unwrap().len(), 1);
}

#[test]
fn long_replies_split_with_code_kept_as_code_and_files_go_both_ways() {
    let code = "let @x = \"<b>\";\n".repeat(400);
    let model =
        Model::playing([say(&format!("@everyone *see*\n```rust\n{code}```\nEnd")), say(&"Long line\n".repeat(9000))]);
    let (_desk, bot) = chatting(&model, "");
    let document = json!({ "file_id": "f", "file_name": "../../notes.txt" });
    bot.update("message", json!({ "from": { "id": OWNER }, "chat": { "id": OWNER, "type": "private" }, "document": document, "caption": "/new" }));
    let parts = [bot.hear("@\u{200b}everyone *see*"), bot.hear("End")];
    assert_has(model.last().text, "What the file says");
    let code_in = |part: &Value| {
        let [offset, length] = ["offset", "length"].map(|field| part["entities"][0][field].as_u64().unwrap() as usize);
        String::from_utf16(&Vec::from_iter(part["text"].as_str().unwrap().encode_utf16().skip(offset).take(length)))
            .unwrap()
            + "\n"
    };
    assert_eq!((String::from_iter(parts.iter().map(code_in)), &parts[0]["parse_mode"]), (code, &Value::Null));
    bot.write("More");
    until("it comes as a file", || {
        bot.site.requests().iter().any(|request| request.contains("sendDocument") && request.len() > 90_000)
    });
}

#[test]
fn a_chat_joins_the_workbenchs_session_and_keeps_it_when_the_terminal_has_gone() {
    let model = obliging();
    let mut desk = desk_for(&model);
    let bot = Bot::for_desk(&mut desk);
    let mut terminal = {
        desk.line("kitty gateway start").ok();
        Terminal::workbench(&desk, &model, &["--gateway", "--mode", "read-only"])
    };
    terminal.wait_for("lets in 7, 8");
    bot.exchange("From the phone", "Heard");
    terminal.wait_for("Heard: From the phone");
    terminal.submit("From the desk");
    bot.hear("Heard: From the desk");
    terminal.submit("/quit");
    terminal.exit_code();
    bot.exchange("Later", "Heard: Later");
    assert_eq!(model.last().said_by("user").len(), 3);
    bot.exchange("/new", "new session");
    bot.exchange("/idle", "read-only");
}

#[test]
fn the_orchestrators_news_reaches_chats_and_webhooks_and_a_chat_answers_a_worker() {
    let model =
        Model::casting([("issue 1.", vec![call("ask", json!({ "question": "Red or blue?" })), bash("touch made")])]);
    let hooks = Site::new(|_| "200 OK\n\nok".into());
    let mut desk = desk_for(&model);
    let bot = Bot::for_desk(&mut desk);
    ["slack", "discord", "feishu-webhook"].into_iter().for_each(|name| {
        drop(desk.line(&format!("echo {} | kitty gateway setup {name}", hooks.at(&format!("/{name}")))).ok())
    });
    desk.line("kitty orchestrator init; kitty orchestrator server connect-gateway; kitty orchestrator server start")
        .ok();
    bot.exchange("/issue add '<!channel> @everyone [x](y)'", "Added issue 1");
    bot.hear("Red or blue?");
    ["/issue takeover 1", "/server stop", "/issue list --workflow /x"]
        .into_iter()
        .for_each(|line| drop(bot.exchange(line, "cannot be used")));
    bot.exchange("/issue clarify 1 Let's say blue", "waits for review");
    assert_has(model.last().text, "Let's say blue");
    until("each webhook has both", || hooks.requests().len() == 6);
    let first = |name: &str| body_of(hooks.requests().iter().find(|request| path_of(request) == name).unwrap());
    assert_eq!(first("/slack")["text"], "Issue 1 has a question: &lt;!channel&gt; @\u{200b}everyone [x](y)");
    assert_eq!(first("/discord")["allowed_mentions"], json!({ "parse": [] }));
    assert_eq!(first("/feishu-webhook")["content"]["post"]["zh_cn"]["content"][0][0]["tag"], "text");
    assert_lacks(hooks.requests().concat(), "Red or blue");
}

#[test]
#[ignore = "needs Node 26 and npm"]
fn it_passes_against_telegram_test_api() {
    let (modules, model) = (npm_install("telegram", &["telegram-test-api@4.2.1"]), obliging());
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut desk = desk_for(&model).with("PATH", std::env::var("PATH").unwrap()).with("NODE_PATH", modules);
    [("TOKEN", TOKEN), ("API_BASE_URL", &format!("http://127.0.0.1:{port}")), ("ALLOWED_USER_IDS", "7")]
        .into_iter()
        .for_each(|(name, value)| desk.set(&format!("KITTY_TELEGRAM_{name}"), value));
    let mut kitty = desk.spawn(&model, &["telegram", "serve", "--mode", "ask"]);
    let said = desk.line(&format!("node {FIXTURES}/telegram_client.cjs {port} {TOKEN}")).json();
    assert_eq!((said, desk.read("made")), (json!({ "toStranger": 0, "answer": "It said: yes" }), "yes\n".into()));
    desk.signal(kitty.id(), "TERM");
    assert!(kitty.wait().unwrap().success());
}
