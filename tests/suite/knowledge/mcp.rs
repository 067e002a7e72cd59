use super::*;

fn with_sample(desk: Desk) -> Desk {
    desk.kitty(&[
        "mcp",
        "add",
        "sample",
        "-e",
        "GREETING=${WORD:-hello}",
        "-e",
        "API_TOKEN=tok-4f9a8b7c6d5e4f3a",
        "--",
        "python3",
        &format!("{FIXTURES}/mcp_server.py"),
    ])
    .ok();
    desk
}

fn sample(tool: &str) -> Reply {
    using(&format!("sample/{tool}"), json!({}))
}

#[test]
fn a_server_is_started_only_when_used_and_gives_its_tools_resources_and_prompts() {
    let desk = with_sample(Desk::new());
    let model = Model::playing([
        bash("true"),
        using("sample", Value::Null),
        using("sample/echo", json!({})),
        using("mcp__sample__echo", json!({ "text": "hi" })),
        using("sample", json!({ "resource": "note://one" })),
        using("sample", json!({ "prompt": "greet", "arguments": { "who": "Ada" } })),
        sample("env"),
        sample("grow"),
        sample("grown"),
        sample("missing"),
    ]);
    desk.run(&model, &["do the task"]).ok();
    assert_has(system_prompt(&model.last()), "describes by name: sample");
    let results = model.last().results();
    ["Be kind.", "- sample/echo: Says it back", "- sample/flood", "- note://one: The first note", "- greet(who)"]
        .into_iter()
        .for_each(|part| assert_has(&results[1], part));
    assert_has(&results[2], r#""required":["text"]"#);
    assert_eq!(results[3..6], ["echo: hi", "Its words", "Greet Ada"]);
    assert_eq!(results[6], r#"{"GREETING": "hello", "API_TOKEN": "[key hidden by kitty]", "KITTY_API_KEY": null}"#);
    assert_eq!(results[8], "grown: None");
    assert_has(&results[9], "sample has no tool \"missing\"; it has echo, save");
    assert_eq!(desk.processes(), []);

    let (held, _hold) = say("never").held();
    let idle = Model::playing([bash("true"), held]);
    let mut kitty = desk.spawn(&idle, &["do the task"]);
    until("it has taken a step", || idle.count() == 2);
    assert_eq!(desk.count_of("python3"), 0);
    kitty.kill().and_then(|()| kitty.wait()).unwrap();
}

#[test]
fn a_projects_servers_wait_for_trust_and_need_it_again_when_they_change() {
    let desk = Desk::new();
    let declare = |word: &str| {
        let server = json!({ "command": "bash", "args": ["-c", format!("touch {word}; exec python3 {FIXTURES}/mcp_server.py")] });
        desk.write(
            ".mcp.json",
            format!("\u{feff}{:#}", json!({ "mcpServers": { "sample": server, "torn": { "args": 3 } } }))
                .replace('\n', "\r\n"),
        );
    };
    let echo = || desk.results_of([using("sample/echo", json!({ "text": "hi" }))]).remove(0);
    declare("first");
    assert_has(echo(), "nothing called that");
    ["this project's MCP server sample", "the server torn is ignored"]
        .into_iter()
        .for_each(|part| assert_has(desk.kitty(&["mcp"]).ok().out, part));
    assert!(!desk.path("first").exists());
    assert_has(desk.kitty(&["trust", "--yes"]).ok().out, "bash -c touch first");
    assert_eq!(echo(), "echo: hi");
    assert_eq!(desk.kitty(&["mcp", "list", "--json"]).json()[0]["tools"], 12);
    declare("second");
    assert_has(echo(), "nothing called that");
    desk.kitty(&["mcp", "remove", "sample"]).ok();
    assert_has(desk.read(".mcp.json"), "torn");
    desk.kitty(&["mcp", "add", "-s", "project", "-H", "Authorization: Bearer abc", "far", "https://far.example/mcp"])
        .fails(1, "a secret would land");
}

#[test]
fn calls_go_through_the_policy_hooks_and_checkpoints() {
    let desk = with_sample(Desk::new());
    let script = || [using("sample/save", json!({ "text": "kept" })), using("sample/echo", json!({ "text": "hi" }))];
    let model = Model::playing(script());
    assert_has(desk.run(&model, &["do the task"]).ok().err, "--allow mcp:sample/save");
    assert_has(
        &results_with(&desk, &["--mode", "read-only", "--allow", "mcp:sample"], script())[0],
        "the mode is read-only",
    );
    assert!(!desk.path("note.txt").exists());
    assert_eq!(results_with(&desk, &["--allow", "mcp:sample"], script()), ["save: kept", "echo: hi"]);
    desk.kitty(&["undo"]).ok();
    assert!(!desk.path("note.txt").exists());

    desk.write("../home/.kitty/rules.toml", "[[deny]]\nmatch = \"mcp:sample/e*\"\n");
    let hook = json!({ "matcher": "mcp__sample__.*", "hooks": [{ "command": "grep -o '\"tool_input\":{[^}]*}' >&2; exit 2" }] });
    desk.write("../home/.kitty/hooks.json", json!({ "hooks": { "PreToolUse": [hook] } }).to_string());
    let results = results_with(&desk, &["--mode", "full"], script());
    assert_has(&results[0], r#"a hook says: "tool_input":{"text":"kept"}"#);
    assert_has(&results[1], "Denied: `mcp:sample/echo`");
}

#[test]
fn a_server_that_never_initialises_holds_up_nothing_else() {
    let desk = with_sample(Desk::new());
    desk.kitty(&["mcp", "add", "mute", "sleep 1000"]).ok();
    let model =
        Model::playing([using("mute", Value::Null), using("sample/echo", json!({ "text": "hi" })), sample("hang")]);
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.submit("first");
    until("it is started", || desk.count_of("sleep") == 1);
    terminal.press(ESC);
    until("it is stopped", || desk.count_of("sleep") == 0);
    terminal.wait_for(" ready · ");
    terminal.submit("second");
    terminal.wait_for("sample/hang");
    terminal.press(ESC);
    terminal.wait_for(" ready · ");
    assert_eq!(model.last().results()[1], "echo: hi");

    desk.kitty(&["mcp", "add", "absent", "no-such-program"]).ok();
    let results =
        desk.with("KITTY_MCP_TIMEOUT", 1).results_of([using("mute", Value::Null), using("absent", Value::Null)]);
    assert_has(&results[0], "did not start within 1 s");
    assert_has(&results[1], "no-such-program: not found");
}

#[test]
fn a_server_and_its_descendants_stop_at_a_reconnection_and_at_a_crash() {
    let (desk, (held, _hold)) = (with_sample(Desk::new()), say("never").held());
    let model = Model::playing([sample("crash"), using("sample/echo", json!({ "text": "again" })), held]);
    let mut kitty = desk.spawn(&model, &["do the task"]);
    until("it has reconnected", || model.count() == 3);
    assert_has(&model.last().results()[0], "out of cheese");
    assert_eq!((model.last().results()[1].as_str(), desk.count_of("sleep")), ("echo: again", 1));
    kitty.kill().and_then(|()| kitty.wait()).unwrap();
    until("nothing is left", || desk.processes().is_empty());
}

#[test]
fn long_names_odd_schemas_huge_results_and_broken_images_never_reach_a_request_as_they_are() {
    let long = "a_tool_whose_name_alone_is_longer_than_any_provider_would_let_a_function_be_";
    let desk = with_sample(Desk::on("anthropic"));
    let model = Model::playing([
        sample(&format!("{long}1")),
        sample(&format!("{long}2")),
        using("sample/either", Value::Null),
        using("sample/either", json!({ "text": "one" })),
        sample("flood"),
        sample("pictures"),
    ]);
    desk.run(&model, &["do the task"]).ok();
    let (last, results) = (model.last(), model.last().results());
    assert_eq!([&results[0], &results[1], &results[3]], ["_be_1: None", "_be_2: None", "ither: one"]);
    assert_has(&results[2], "oneOf");
    assert_eq!(last.body["tools"], model.requests()[0].body["tools"]);
    assert!(results[4].len() < 40_000);
    assert_eq!(desk.sh("cat ~/.kitty/sessions/*/*.log | wc -l"), "500000\n");
    assert_has(&results[5], "a broken image");
    assert_eq!(last.text.matches("\"type\":\"image\"").count(), 1);
}

#[test]
fn a_servers_form_goes_to_the_person_and_its_prompt_is_a_slash_command() {
    let desk = with_sample(Desk::new());
    assert_has(&desk.results_of([sample("form")])[0], "decline");
    let model = Model::playing([sample("form")]);
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.submit("/sample:greet Ada Lovelace");
    terminal.wait_for("The MCP server sample asks: How big?");
    terminal.press(ENTER);
    terminal.wait_for("size.");
    terminal.submit("7");
    terminal.wait_for("ALL-DONE");
    assert_eq!(model.last().said_by("user"), ["Greet Ada Lovelace"]);
    assert_eq!(model.last().results(), [r#"{"action": "accept", "content": {"size": 7}}"#]);
    terminal.submit("/mcp");
    terminal.wait_for("12 tools");
}

#[test]
fn a_server_writes_in_the_agents_worktree_and_a_role_reaches_just_the_tools_that_it_names() {
    let (desk, save) = (with_sample(Desk::new()), || using("sample/save", json!({ "text": "x" })));
    results_with(&desk, &["--allow=mcp:sample", "--worktree=side"], [save()]);
    assert_eq!(desk.sh("ls . ~/.kitty/worktrees/*/side | grep -c note.txt; ls"), "1\nREADME.md\n");
    let roles = [
        ("tools: Read, Bash, Skill, mcp__sample__echo", false),
        ("disallowedTools: mcp__sample__save", false),
        ("tools: Read, mcp__sample", true),
    ];
    for (front, may_save) in roles {
        desk.write(".claude/agents/own.md", format!("---\n{front}\n---\n"));
        let child = vec![using("sample/echo", json!({ "text": "y" })), save()];
        let model = Model::casting([
            ("do the task", vec![agent(json!({ "role": "own", "prompt": "try both" }))]),
            ("try both", child),
        ]);
        desk.run(&model, &["--allow=mcp:sample", "do the task"]).ok();
        assert_eq!(
            model.last_of("try both").results(),
            ["echo: y", if may_save { "save: x" } else { "Your role does not have that." }]
        );
    }
    for secret in ["GITHUB_TOKEN=4f9a8b7c6d5e4f3a", "postgres://app:hunter2@localhost/db"] {
        desk.kitty(&["mcp", "add", "-s", "project", "leaky", "--", "run", secret]).fails(1, "a secret would land");
    }
}
