//! The main job, and the turn loop's rules.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn fixes_a_failing_test_in_a_real_project_on_each_wire() {
    for wire in WIRES {
        let desk = Desk::on(wire).with_cargo();
        desk.write(
            "Cargo.toml",
            "[package]\nname = \"stats\"\nedition = \"2021\"\n[lib]\ndoctest = false\n[workspace]\n",
        );
        desk.write(
            "src/lib.rs",
            "pub fn mean(values: &[f64]) -> f64 {\n    values.iter().sum::<f64>() / (values.len() + 1) as f64\n}\n\n\
             #[test]\nfn of_two() {\n    assert_eq!(mean(&[2.0, 4.0]), 3.0);\n}\n",
        );
        // Each move depends on what the last one really returned.
        let model = Model::answering(|request| match request.results().last().map(String::as_str) {
            None => bash("cargo test --offline"),
            Some(out) if out.contains("test of_two ... FAILED") => call("read", json!({ "path": "src/lib.rs" })),
            Some(out) if out.contains("2\t    values.iter()") => call(
                "edit",
                json!({ "path": "src/lib.rs", "edits": [{ "old_text": "(values.len() + 1)", "new_text": "values.len()" }] }),
            ),
            Some("Edited src/lib.rs: line 2.") => bash("cargo test --offline"),
            Some(out) if out.contains("1 passed; 0 failed") => say("Fixed the divisor. The test passes."),
            Some(out) => say(&format!("Unexpected: {out}")),
        });
        let run = desk.run(&model, &["fix the failing test"]).ok();
        assert_eq!(run.out, "Fixed the divisor. The test passes.\n", "{wire}");
        assert_has(&run.err, "> bash cargo test --offline\n  [exit status 101]");
        desk.sh("cargo test --offline");
        assert!(!desk.path(".kitty").exists());
    }
}

#[test]
fn json_prints_the_protocols_events() {
    let run = Desk::new().run(&Model::playing([bash("echo hi")]), &["--json", "say hi"]).ok();
    let events: Vec<Value> = run.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let entries: Vec<_> = events.iter().filter(|event| event["type"] == "entry").collect();
    let kinds: Vec<_> = entries.iter().map(|entry| entry["kind"].as_str().unwrap()).collect();
    assert_eq!(kinds, ["prompt", "setup", "reply", "result", "reply", "turn_ended"]);
    assert_eq!((&entries[3]["text"], &entries[5]["outcome"]), (&json!("hi\n"), &json!("done")));
    assert!(events[0]["session"].is_string() && events.contains(&json!({ "type": "delta", "text": "ALL-DONE" })));
    for event in events {
        serde_json::from_value::<kitty::protocol::Event>(event).unwrap();
    }
}

#[test]
fn piped_input_joins_the_prompt_and_has_limits() {
    let (desk, model) = (Desk::new(), Model::playing([]));
    desk.piping(b"\xef\xbb\xbferror: boom\n", desk.command_for(&model, &["explain this"])).ok();
    assert_eq!(model.last().said_by("user"), ["explain this\n\nerror: boom"]);
    desk.piping(&vec![b'x'; 17 << 20], desk.command_for(&model, &["explain"])).fails(1, "over 16 MB");
    desk.piping(b"\x7fELF\0", desk.command_for(&model, &["explain"])).fails(1, "binary");
    desk.run(&model, &["  "]).fails(2, "there is no prompt");
    assert_eq!(model.count(), 1);
}

#[test]
fn broken_arguments_are_never_run_and_the_history_stays_sendable() {
    for wire in WIRES {
        let desk = Desk::on(wire);
        let calls = [("bash", r#"{"command":"touch ran"#), ("bash", "[1]"), ("bash", "{}"), ("teleport", "{}")];
        let results =
            desk.results_of([Reply { calls: calls.map(|(tool, text)| (tool.into(), text.into())).into(), ..say("") }]);
        for (result, expected) in
            results.iter().zip(["stop partway", "not valid JSON", "missing field `command`", "no tool called"])
        {
            assert_has(result, expected);
        }
        assert!(results.len() == 4 && !desk.path("ran").exists());
    }
}

#[test]
fn a_call_written_as_prose_is_asked_for_again_and_not_run() {
    let (desk, prose) = (Desk::new(), r#"<tool_call>{"name":"bash","arguments":{"command":"touch ran"}}</tool_call>"#);
    let model = Model::playing([say(prose), say(&format!("For example:\n```\n{prose}\n```"))]);
    let run = desk.run(&model, &["do it"]).ok();
    assert_has(run.err, "written as text");
    assert!(run.out.starts_with("For example") && !desk.path("ran").exists());
    let roles: Vec<_> = model.last().messages().iter().map(|message| message["role"].clone()).collect();
    assert_eq!(roles, ["system", "user", "assistant", "user"]);
    desk.run(&Model::answering(move |_| say(prose)), &["do it"]).fails(1, "chat template");
}

#[test]
fn a_repeated_call_is_warned_then_stopped() {
    let model = Model::answering(|_| bash("seq 100000"));
    Desk::new().run(&model, &["go on"]).fails(1, "repeated one call 5 times");
    let warned: Vec<_> =
        model.requests().iter().map(|request| request.text.contains("Warning: you have repeated")).collect();
    assert_eq!(warned, [false, false, false, true, true]);
}

#[test]
fn an_answer_cut_by_the_output_limit_is_continued() {
    for wire in WIRES {
        let model = Model::playing([Reply { at_output_limit: true, ..say("The first half") }, say(" and the second.")]);
        assert_eq!(Desk::on(wire).run(&model, &["write"]).ok().out, "The first half and the second.\n");
    }
}

#[test]
fn an_empty_reply_is_no_answer() {
    for wire in WIRES {
        Desk::on(wire).run(&Model::answering(|_| say("")), &["write"]).fails(1, "The reply was empty");
    }
}

#[test]
fn limits_on_steps_and_cost_stop_a_task_that_can_then_resume() {
    let desk = Desk::new();
    let counting = || {
        Model::answering(|request| Reply {
            input_tokens: Some(10_000),
            ..bash(&format!("echo {}", request.results().len()))
        })
    };
    let model = counting();
    desk.run(&model, &["--max-steps", "2", "count"]).fails(1, "limit of 2 steps");
    assert_eq!(model.count(), 2);

    let model = counting();
    desk.run(&model, &["--max-cost", "1", "count"]).fails(1, "price of scripted is not known");
    desk.write("../home/.kitty/models.toml", "[scripted]\nprice = { input = 40, output = 0 }\n");
    desk.run(&model, &["--max-cost", "1", "count"]).fails(1, "stopped at $1.2000");
    let model = Model::playing([]);
    desk.resume(&model).ok();
    assert_eq!(model.last().results(), ["0\n", "1\n", "2\n"]);
}

#[test]
fn calls_keep_their_order_around_parallel_reads() {
    let (desk, read) = (Desk::new(), || call("read", json!({ "path": "a" })));
    desk.write("a", "old");
    let results = desk.results_of([read().and(read()).and(bash("echo new > a")).and(read())]);
    assert_eq!(results, ["1\told\n", "1\told\n", "(no output)", "1\tnew\n"]);
}

#[test]
fn a_models_text_cannot_drive_the_terminal() {
    let (desk, text) = (Desk::new(), "a\x1b]52;c;aGk=\x07b\x1b[2J\u{9b}c");
    let script = || Model::playing([Reply { text: text.into(), ..bash(&format!("echo '{text}'")) }, say(text)]);
    let runs = [desk.run(&script(), &[text]), desk.run(&script(), &["--json", text])];
    assert_eq!(runs[0].out, "abc\n");
    for run in runs.into_iter().chain([desk.kitty(&["sessions"]), desk.kitty(&["sessions", "show"])]) {
        assert!(!(run.out + &run.err).contains(['\x1b', '\x07', '\u{9b}']));
    }
}

#[test]
fn a_reader_that_falls_behind_never_slows_the_agent_and_misses_no_entry() {
    let flood =
        || Reply::events((0..3000).map(|_| json!({ "choices": [{ "delta": { "content": "some more words " } }] })));
    let steps = (0..300).map(|n| bash(&format!("echo {n}")));
    let (desk, model) = (
        Desk::new(),
        Model::playing([Reply { at_output_limit: true, ..say("start") }].into_iter().chain(steps).chain([flood()])),
    );
    let kitty = desk.spawn(&model, &["--json", &"long prompt ".repeat(9000)]);
    until("the task ends with nobody reading", || model.count() == 302);
    let out = Run::from(kitty.wait_with_output().unwrap()).ok().out;
    let seqs: Vec<_> =
        out.lines().filter_map(|line| serde_json::from_str::<Value>(line).unwrap()["seq"].as_u64()).collect();
    assert_eq!(seqs, (1..=607).collect::<Vec<_>>());
}
