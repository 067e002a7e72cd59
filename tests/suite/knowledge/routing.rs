use super::*;

fn profile(name: &str, model: &Model, more: &str) -> String {
    format!(
        "[profiles.{name}]\nprovider = \"anthropic\"\nbase_url = \"{}\"\nmodel = \"{name}-model\"\n{more}\n",
        model.url
    )
}

#[test]
fn each_role_gets_its_model_and_no_server_gets_anothers_key() {
    let (desk, cheap) = (Desk::new(), Model::playing([]));
    let same_kind = format!("[profiles.near]\nbase_url = \"{}/v1\"\nmodel = \"near-model\"\n", cheap.url);
    let roles = "[roles]\nExplorer = \"cheap\"\nreviewer = \"careful:7b\"\naside = \"near\"\n";
    desk.write(
        "../home/.kitty/config.toml",
        format!("{roles}{}{same_kind}", profile("cheap", &cheap, "api_key = \"its-own\"")),
    );
    let spawn = |role| agent(json!({ "role": role, "prompt": role }));
    let main = Model::casting([("do the task", vec![spawn("explorer"), spawn("reviewer")])]);
    desk.run(&main, &["do the task"]).ok();
    desk.run(&main, &["recap"]).ok();
    assert_eq!(main.last_of("reviewer").body["model"], "careful:7b");
    let [explorer, aside] = &cheap.requests()[..] else { panic!("{:?}", cheap.requests()) };
    assert_eq!(
        (explorer.body["model"].as_str(), explorer.headers["x-api-key"].as_str()),
        (Some("cheap-model"), "its-own")
    );
    assert_eq!((aside.body["model"].as_str(), aside.headers.get("authorization")), (Some("near-model"), None));

    let stats = desk.kitty(&["stats", "--json"]).json();
    let mut rows = Vec::from_iter(
        stats
            .as_array()
            .unwrap()
            .iter()
            .map(|row| format!("{} {} {}", row["role"], row["model"], row["requests"]).replace('"', "")),
    );
    rows.sort();
    let expected = [
        "aside near-model (openai-compatible) 1",
        "explorer cheap-model (anthropic) 1",
        "lead scripted (openai-compatible) 3",
        "reviewer careful:7b (openai-compatible) 1",
    ];
    assert_eq!(rows, expected);
}

#[test]
fn an_outage_or_a_rate_limit_goes_down_the_chain_and_a_mistake_does_not() {
    let limited = Reply { headers: vec![("retry-after", "3600".into())], ..Reply::error(429, "slow down") };
    let (first, second) =
        (Model::answering(move |_| limited.clone()), Model::playing([bash("echo two"), say("Saved.")]));
    let desk = Desk::new();
    let profiles = profile("first", &first, "") + &profile("second", &second, "");
    desk.write("../home/.kitty/config.toml", format!("fallback = [\"deepseek\", \"first\", \"second\"]\n{profiles}"));
    let main = Model::playing([bash("echo one"), Reply::error(503, "down"), Reply::error(503, "down")]);
    let ran = desk.run(&main, &["do the task"]).ok();
    assert_eq!((ran.out.as_str(), main.count(), first.count()), ("Saved.\n", 3, 1));
    ["deepseek cannot be used: there is no key", "Falling back to second, because the server answered 429"]
        .into_iter()
        .for_each(|part| assert_has(&ran.err, part));
    assert_eq!(second.last().results(), ["one\n", "two\n"]);
    assert!(second.requests().iter().all(|request| !format!("{:?}", request.headers).contains(KEY)));
    let failures: u64 = desk
        .kitty(&["stats", "--json"])
        .json()
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row["failures"].as_u64().unwrap())
        .sum();
    assert_eq!(failures, 3);

    desk.resume(&Model::playing([Reply::error(401, "wrong key")])).fails(1, "wrong key");
    assert_eq!(second.count(), 2);
}

#[test]
fn spending_is_capped_for_a_session_and_for_a_day() {
    let desk = Desk::new();
    desk.write("../home/.kitty/models.toml", "[scripted]\nprice = { input = 1.0, output = 0.0 }\n");
    desk.write("../home/.kitty/config.toml", "max_session_cost = 0.25\nmax_daily_cost = 0.45\n");
    desk.write(".kitty/config.toml", "max_daily_cost = 99\n");
    let model = Model::answering(|request| Reply {
        input_tokens: Some(100_000),
        ..bash(&format!("echo {}", request.results().len()))
    });
    desk.run(&model, &["do the task"]).fails(1, "max_session_cost");
    desk.resume(&model).fails(1, "max_session_cost");
    assert_eq!(model.count(), 3);
    desk.kitty(&["sessions", "delete", &desk.latest_session()]).ok();
    desk.run(&model, &["do the task"]).fails(1, "max_daily_cost");
    assert_eq!(model.count(), 5);
    assert_has(desk.kitty(&["stats"]).ok().out, "$0.50 of $0.45 today");
}

#[test]
fn a_side_question_falls_back_with_no_key_of_the_vendors() {
    let (main, spare) = (
        Model::answering(|request| {
            if request.text.contains("<transcript>") { Reply::error(503, "down") } else { say("ALL-DONE") }
        }),
        Model::playing([]),
    );
    let desk = Desk::on("deepseek").with("KITTY_API_KEY", "").with("DEEPSEEK_API_KEY", KEY).with("KITTY_RETRIES", 0);
    desk.write(
        "../home/.kitty/config.toml",
        format!("fallback = [\"near\"]\n[profiles.near]\nbase_url = \"{}/v1\"\nmodel = \"m\"\n", spare.url),
    );
    desk.run(&main, &["do the task"]).ok();
    desk.run(&main, &["btw", "why?"]).ok();
    desk.run(&main, &["--profile", "near", "do the task"]).ok();
    assert_has(&main.last().headers["authorization"], KEY);
    assert_eq!(
        Vec::from_iter(spare.requests().iter().map(|request| request.headers.get("authorization"))),
        [None, None]
    );
}
