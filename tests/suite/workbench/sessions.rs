//! Several sessions in one workbench, and the first run.

use serde_json::json;

use super::*;
use crate::support::key::*;

#[test]
fn a_session_goes_on_behind_another_and_says_when_it_needs_the_person() {
    let (reply, stream) = Reply::streamed();
    let (desk, model) = (
        Desk::new().with("KITTY_NOTIFY", "desktop"),
        Model::playing([Reply { calls: bash("git push").calls, ..reply }, say("quick answer")]),
    );
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.submit("slow task");
    until("it starts", || model.count() == 1);
    terminal.submit("/new");
    terminal.submit("quick task");
    ["quick answer", "1…"].into_iter().for_each(|text| terminal.wait_for(text));
    assert_eq!(model.last().said_by("user"), ["quick task"]);
    drop(stream);
    terminal.wait_for("1●");
    assert_has(terminal.raw(), "\x1b]9;kitty needs you");
    terminal.press(&ctrl('q'));
    terminal.wait_for("slow task: a turn under way");
    terminal.press(&[ENTER, &ctrl('x'), "\t"].concat());
    terminal.wait_for("$ git push");
    terminal.press(&ctrl('q'));
    assert_eq!(terminal.exit_code(), 0);
    until("both are named", || terminal.text().matches("Continue with: kitty resume").count() == 2);
}

#[test]
fn an_earlier_session_is_previewed_and_resumed_and_clear_starts_afresh() {
    let desk = Desk::new();
    for (prompt, answer) in [("about parsers", "Parsers are fine."), ("about caches", "Caches are hard.")] {
        desk.run(&Model::playing([say(answer)]), &[prompt]).ok();
    }
    let model = Model::playing([say("resumed"), say("a clean slate")]);
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.press(&ctrl('t'));
    terminal.wait_for("Caches are hard.");
    terminal.press("pars");
    terminal.wait_for("Parsers are fine.");
    terminal.press(ENTER);
    terminal.submit("and more?");
    terminal.wait_for("resumed");
    assert_eq!(model.last().said_by("user"), ["about parsers", "and more?"]);
    terminal.submit("/clear");
    terminal.submit("new subject");
    terminal.wait_for("a clean slate");
    assert_eq!(model.last().said_by("user"), ["new subject"]);
    assert_eq!(desk.kitty(&["sessions", "--json"]).json().as_array().unwrap().len(), 3);
}

#[test]
fn the_first_run_tests_a_key_and_saves_it_only_once_it_works() {
    let model = Model::answering(|request| match request.headers["authorization"] == format!("Bearer {KEY}") {
        true => say("it works"),
        false => Reply::error(401, "wrong-key-0123456789 is not valid"),
    });
    let (desk, model) =
        (Desk::new(), model.with_page("GET /v1/models", json!({ "data": [{ "id": "small" }, { "id": "large" }] })));
    let mut terminal = Terminal::open(&desk, &desk.env, &[KITTY], (100, 30));
    terminal.wait_for("Set up kitty");
    terminal.submit("compatible");
    terminal.submit("localhost");
    terminal.wait_for("starts with http://");
    terminal.press(&ctrl('u'));
    terminal.submit(&format!("{}/v1", model.url));
    terminal.submit("wrong-key-0123456789");
    terminal.click("large");
    terminal.wait_for("is not valid");
    assert!(!desk.home.join(".kitty/.env").exists());
    terminal.press(&[ESC, ESC, &ctrl('u')].concat());
    terminal.submit(KEY);
    terminal.click("large");
    terminal.wait_for("ready · large");
    terminal.submit("go");
    terminal.wait_for("it works");
    assert!(!terminal.raw().contains(KEY) && !terminal.raw().contains("wrong-key"));
    assert_eq!(desk.kitty(&["one more"]).ok().out, "it works\n");
}

#[test]
fn logging_in_to_another_server_neither_sends_it_the_old_key_nor_loses_that() {
    for is_saved in [true, false] {
        let (desk, old, new) = (Desk::new(), Model::playing([]), Model::playing([]));
        let variables = if is_saved { desk.env.clone() } else { desk.variables_for(&old) };
        desk.write(
            "../home/.kitty/.env",
            format!("KITTY_PROVIDER=openai-compatible\nKITTY_BASE_URL={}/v1\nKITTY_API_KEY={KEY}\n", old.url),
        );
        let mut terminal = Terminal::open(&desk, &variables, &[KITTY], (100, 30));
        terminal.wait_for("ready");
        ["/login openai-compatible", &format!("{}/v1", new.url), ""].into_iter().for_each(|text| terminal.submit(text));
        terminal.wait_for("Choose a model");
        terminal.submit("typed-name");
        terminal.wait_for("Saved. typed-name");
        terminal.submit("go");
        until("the prompt", || new.count() == 2);
        assert!(new.requests().iter().all(|request| !request.headers["authorization"].contains(KEY)));
        assert_has(desk.read("../home/.kitty/config.toml"), KEY);
    }
}
