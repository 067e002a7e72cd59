//! Hooks, written as they would be for Claude Code.

use serde_json::{Value, json};

use crate::support::*;

fn with_hooks(hooks: &[(&str, &str, &str)]) -> Desk {
    let (desk, mut events) = (Desk::new(), json!({}));
    for (event, matcher, command) in hooks {
        let group = json!({ "matcher": matcher, "hooks": [{ "type": "command", "command": command, "timeout": 2 }] });
        events[event] = events[event].as_array().into_iter().flatten().cloned().chain([group]).collect();
    }
    desk.write("../home/.kitty/hooks.json", format!("\u{feff}{:#}", json!({ "hooks": events })).replace('\n', "\r\n"));
    desk
}

fn answering(specific: &Value) -> String {
    format!("echo '{}'", json!({ "hookSpecificOutput": specific }))
}

#[test]
fn every_event_gets_claude_codes_fields() {
    let log = "cat >> \"$CLAUDE_PROJECT_DIR/seen\"";
    let events = ["SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "PostToolUseFailure", "Stop"];
    let desk = with_hooks(&events.map(|event| (event, "", log)));
    desk.results_of([
        call("edit", json!({ "path": "README.md", "edits": [{ "old_text": "sample", "new_text": "b" }] })),
        bash("false"),
    ]);
    let seen: Vec<Value> = desk.read("seen").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        seen.iter().map(|input| input["hook_event_name"].as_str().unwrap()).collect::<Vec<_>>(),
        [0, 1, 2, 3, 2, 4, 5].map(|at| events[at])
    );
    assert!(seen.iter().all(|input| input["session_id"] == desk.latest_session() && input["cwd"] == json!(desk.repo)));
    let edit = &seen[2]["tool_input"];
    let found = [
        &seen[0]["source"],
        &seen[1]["prompt"],
        &seen[2]["tool_name"],
        &edit["new_string"],
        &seen[4]["tool_input"]["command"],
    ];
    assert_eq!(found, ["startup", "do the task", "Edit", "b", "false"]);
    assert_eq!((&edit["file_path"], &seen[6]["stop_hook_active"]), (&json!(desk.path("README.md")), &json!(false)));
}

#[test]
fn before_a_tool_a_hook_can_block_ask_or_rewrite_but_not_lift_a_denial() {
    let on = |word: &str, action: &str| format!("grep -q {word} || exit 0; {action}");
    let decision =
        |verdict| answering(&json!({ "permissionDecision": verdict, "permissionDecisionReason": "because" }));
    let rewrite =
        |command| answering(&json!({ "permissionDecision": "allow", "updatedInput": { "command": command } }));
    let hooks = [
        on("one", "echo not that >&2; exit 2"),
        on("two", &decision("deny")),
        on("three", &decision("ask")),
        on("four", &rewrite("echo rewritten")),
        on("five", &rewrite("sudo id")),
        on("six", &decision("allow")),
    ];
    let mut hooks: Vec<_> = hooks.iter().map(|command| ("PreToolUse", "Bash", command.as_str())).collect();
    hooks.push(("PreToolUse", "Edit|Write", "exit 2"));
    let commands = [
        "echo one",
        "echo two",
        "echo three",
        "echo four",
        "echo five",
        "git reset -q --hard # six",
        "git push # six",
        "echo other",
    ];
    let results = with_hooks(&hooks).results_of(commands.map(bash));
    let expected = [
        "says: not that",
        "Denied: a hook says: because",
        "nobody to ask",
        "rewritten",
        "privilege-escalation",
        "(no output)",
        "nobody to ask",
        "other",
    ];
    results.iter().zip(expected).for_each(|(result, expected)| assert_has(result, expected));
}

#[test]
fn hooks_add_context_and_keep_the_model_working() {
    let desk = with_hooks(&[
        ("SessionStart", "startup", "echo FROM-START"),
        ("UserPromptSubmit", "", &answering(&json!({ "additionalContext": "FROM-PROMPT" }))),
        ("PostToolUse", "*", "echo FROM-LINTER >&2; exit 2"),
        ("Stop", "", "grep -q '\"stop_hook_active\":true' || echo '{\"decision\":\"block\",\"reason\":\"FROM-STOP\"}'"),
    ]);
    let model = Model::playing([bash("echo ran"), say("too early")]);
    assert_eq!(desk.run(&model, &["work"]).ok().out, "ALL-DONE\n");
    desk.resume(&model).ok();
    let counts =
        ["FROM-START", "FROM-PROMPT", "FROM-LINTER", "FROM-STOP"].map(|said| model.last().text.matches(said).count());
    assert_eq!(counts, [1, 2, 1, 2]);
}

#[test]
fn a_blocked_prompt_never_reaches_the_model_and_a_hook_can_end_the_turn() {
    let halt = "echo '{\"continue\":false,\"stopReason\":\"enough\"}'";
    let desk = with_hooks(&[
        ("UserPromptSubmit", "", "! grep -q private || { echo no >&2; exit 2; }"),
        ("PostToolUse", "", halt),
    ]);
    let model = Model::playing([bash("true").and(bash("touch second"))]);
    desk.run(&model, &["work"]).fails(1, "stopped by a hook: enough");
    desk.run(&model, &["resume", "something private"]).fails(1, "a hook blocked the prompt: no");
    desk.resume(&model).ok();
    assert!(!model.last().text.contains("private") && !desk.path("second").exists());
    with_hooks(&[("Stop", "", "exit 2")]).run(&Model::playing([]), &["work"]).fails(1, "still not satisfied");
}

#[test]
fn a_hook_that_fails_or_hangs_is_reported_and_blocks_nothing() {
    let desk = with_hooks(&[("PreToolUse", "", "no-such-program"), ("PreToolUse", "", "sleep 300")]);
    let run = desk.run(&Model::playing([bash("touch ran")]), &["work"]).ok();
    assert!(
        run.err.contains("exit status 127") && run.err.contains("timed out") && desk.path("ran").exists(),
        "{run:?}"
    );
}

#[test]
fn a_projects_hooks_need_trust_and_run_in_the_sandbox_unless_they_say_otherwise() {
    let desk = Desk::new();
    let install = |sandbox| {
        let hook = json!({ "type": "command", "command": "touch ran ~/outside", "sandbox": sandbox });
        desk.write(".kitty/hooks.json", json!({ "hooks": { "SessionStart": [{ "hooks": [hook] }] } }).to_string());
    };
    let ran = || (desk.results_of([]), [desk.path("ran").exists(), desk.home.join("outside").exists()]).1;
    install(true);
    assert_eq!(ran(), [false, false]);
    desk.kitty(&["trust", "--yes"]).ok();
    assert_eq!(ran(), [true, false]);
    install(false);
    assert_eq!(ran(), [true, false]);
    assert_has(desk.kitty(&["trust", "--yes"]).ok().out, "outside the sandbox (was \"touch ran ~/outside\")");
    assert_eq!(ran(), [true, true]);
}
