//! What each wire sends, and how it meets a server's faults.

use serde_json::{Value, json};

use crate::support::*;

fn chat(deltas: impl IntoIterator<Item = Value>) -> Reply {
    Reply::events(deltas.into_iter().map(|delta| json!({ "choices": [{ "delta": delta }] })))
}

fn chat_call(extra: &Value) -> Value {
    let function = json!({ "name": "bash", "arguments": "{\"command\":\"true\"}" });
    json!({ "tool_calls": [{ "index": 0, "id": "functions.bash:0", "function": function, "extra_content": extra }] })
}

fn signed_thinking() -> Reply {
    let start = |index, block| json!({ "type": "content_block_start", "index": index, "content_block": block });
    let delta = |delta| json!({ "type": "content_block_delta", "index": 0, "delta": delta });
    Reply::events([
        start(0, json!({ "type": "thinking", "thinking": "" })),
        delta(json!({ "type": "thinking_delta", "thinking": "pondering" })),
        delta(json!({ "type": "signature_delta", "signature": "SIGNED" })),
        start(1, json!({ "type": "redacted_thinking", "data": "SEALED" })),
        start(2, json!({ "type": "tool_use", "id": "toolu_1", "name": "bash", "input": { "command": "true" } })),
        json!({ "type": "message_stop" }),
    ])
}

/// Plays one reply, then returns the request that a later process sends.
fn replayed(desk: &Desk, reply: Reply) -> Request {
    desk.results_of([reply]);
    let model = Model::playing([]);
    desk.resume(&model).ok();
    model.last()
}

#[test]
fn deepseek_gets_its_reasoning_back_after_resume() {
    let reply = chat([
        json!({ "reasoning_content": "pond" }),
        json!({ "reasoning_content": "ering" }),
        chat_call(&Value::Null),
    ]);
    let request = replayed(&Desk::on("deepseek"), reply);
    assert_eq!(request.messages()[2]["reasoning_content"], "pondering");
    assert_eq!(request.messages()[4]["reasoning_content"], " ");
}

#[test]
fn gemini_gets_its_signature_back_unchanged() {
    let signature = json!({ "google": { "thought_signature": "c2ln+/==" } });
    let request = replayed(&Desk::on("gemini"), chat([chat_call(&signature)]));
    assert_eq!(request.messages()[2]["tool_calls"][0]["extra_content"], signature);
}

#[test]
fn openrouter_gets_its_reasoning_blocks_back_whole() {
    let piece = |text, signature| json!({ "reasoning_details": [{ "type": "reasoning.text", "index": 0, "text": text, "signature": signature }] });
    let desk = Desk::on("openrouter").with("KITTY_MODEL", "anthropic/claude-sonnet-5.5");
    let request = replayed(&desk, chat([piece("pond", ""), piece("ering", "SIGNED"), chat_call(&Value::Null)]));
    assert_eq!(request.messages()[2]["reasoning_details"], piece("pondering", "SIGNED")["reasoning_details"]);
    assert_eq!(request.body["cache_control"], json!({ "type": "ephemeral" }));
}

#[test]
fn openai_gets_its_encrypted_reasoning_and_phases_back() {
    let reasoning = json!({ "type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "SEALED" });
    let remark = json!({ "type": "message", "id": "msg_9", "phase": "commentary", "content": [{ "type": "output_text", "text": "Looking." }] });
    let call = json!({ "type": "function_call", "id": "fc_1", "call_id": "c1", "name": "bash", "arguments": "{\"command\":\"true\"}" });
    let done = [&reasoning, &remark, &call].map(|item| json!({ "type": "response.output_item.done", "item": item }));
    let reply = Reply::events(done.into_iter().chain([json!({ "type": "response.completed", "response": {} })]));
    let request = replayed(&Desk::on("openai").with("KITTY_REASONING_EFFORT", "High"), reply);
    let input = request.messages();
    assert_eq!((&input[1], &input[2]["phase"], &input[3]), (&reasoning, &remark["phase"], &call));
    assert_eq!((&request.body["store"], &request.body["reasoning"]["effort"]), (&json!(false), &json!("high")));
    assert_eq!(request.headers["authorization"], format!("Bearer {KEY}"));
}

#[test]
fn anthropic_gets_its_thinking_back_and_cache_marks() {
    let request = replayed(&Desk::on("anthropic").with("KITTY_MODEL", "claude-sonnet-5-5"), signed_thinking());
    let blocks = &request.messages()[1]["content"];
    assert_eq!(blocks[0], json!({ "type": "thinking", "thinking": "pondering", "signature": "SIGNED" }));
    assert_eq!(blocks[1], json!({ "type": "redacted_thinking", "data": "SEALED" }));
    let marked: Vec<_> =
        request.messages().iter().map(|message| message["content"][0]["cache_control"].is_object()).collect();
    assert_eq!(marked, [false, false, true, false, true]);
    assert!(request.body["system"][0]["cache_control"].is_object() && request.body["thinking"]["type"] == "adaptive");
    assert_eq!((&*request.headers["x-api-key"], &*request.headers["anthropic-version"]), (KEY, "2023-06-01"));
}

#[test]
fn signed_thinking_is_omitted_once_the_model_or_system_prompt_changes() {
    let changes: [fn(&mut Desk); 2] =
        [|desk| desk.set("KITTY_MODEL", "another"), |desk| desk.write("../home/.kitty/prompts/system.md", "Be brief.")];
    for change in changes {
        let (mut desk, model) = (Desk::on("anthropic"), Model::playing([]));
        desk.results_of([signed_thinking()]);
        change(&mut desk);
        desk.resume(&model).ok();
        assert_eq!(model.last().messages()[1]["content"].as_array().unwrap().len(), 1);
    }
}

#[test]
fn a_rejected_signature_is_retried_once_without_it() {
    let rejection = || Reply::error(400, "Invalid `signature` in `thinking` block");
    let (desk, model) = (Desk::on("anthropic"), Model::playing([signed_thinking(), rejection()]));
    desk.run(&model, &["think"]).ok();
    desk.resume(&model).ok();
    let signed: Vec<_> = model.requests().iter().map(|request| request.text.contains("SIGNED")).collect();
    assert_eq!(signed, [false, true, false, false]);
    desk.run(&Model::playing([signed_thinking(), rejection(), rejection()]), &["think"])
        .fails(1, "Invalid `signature`");
}

#[test]
fn a_conversation_moves_between_every_pair_of_providers() {
    let mut desk = Desk::on("deepseek");
    let thinking = || chat([json!({ "reasoning_content": "private" }), chat_call(&Value::Null)]);
    desk.results_of([thinking(), thinking()]);
    for (wire, step) in
        ["anthropic", "openai", "gemini", "openai", "anthropic", "openai-compatible"].into_iter().zip(3..)
    {
        desk.set("KITTY_PROVIDER", wire);
        let model = Model::playing([bash(&format!("echo {step}"))]);
        desk.resume(&model).ok();
        let calls = model.last().history().into_iter().filter(|item| item.0 == "call");
        let ids: std::collections::BTreeSet<_> =
            calls.map(|item| item.1).filter(|id| !id.contains([':', '.'])).collect();
        assert_eq!(ids.len(), step, "{wire}");
        assert_lacks(model.last().text, "private");
        assert_eq!(model.last().text.contains("skip_thought_signature_validator"), wire == "gemini");
    }
}

#[test]
fn each_request_extends_the_last_byte_for_byte_across_resume_and_mode() {
    for wire in WIRES {
        let (desk, model) = (
            Desk::on(wire),
            Model::playing([bash("echo 1").and(bash("cat sub/x")), say("ok"), Reply::error(400, "no")]),
        );
        desk.write("sub/AGENTS.md", "Rules of sub.");
        desk.write("sub/x", "x");
        desk.run(&model, &["first"]).ok();
        desk.write("AGENTS.md", "New rules.");
        desk.resume(&model).fails(1, "no");
        desk.run(&model, &["resume", "--mode", "read-only", "third time"]).ok();
        let plain = |request: &Request| request.text.replace(r#","cache_control":{"type":"ephemeral"}"#, "");
        let texts: Vec<_> = model.requests().iter().map(plain).collect();
        assert!(texts.windows(2).all(|pair| pair[1].starts_with(pair[0].strip_suffix("]}").unwrap())), "{texts:#?}");
        assert_has(&texts[3], "New rules.");
    }
}

#[test]
fn faults_are_retried_and_half_a_call_is_never_run() {
    for wire in WIRES {
        let desk = Desk::on(wire).with("KITTY_STALL_TIMEOUT", 1);
        let in_stream =
            Reply::events([json!({ "type": "error", "error": { "type": "overloaded_error", "message": "busy" } })]);
        let half = || bash("echo half >> ran # and a long tail");
        let script =
            [Reply { cut_after: Some(3), ..half() }, bash("echo 1 >> ran"), Reply { stall_after: Some(3), ..half() }];
        desk.results_of(script.into_iter().chain([bash("echo 2 >> ran"), in_stream, Reply::error(503, "down")]));
        assert_eq!(desk.read("ran"), "1\n2\n");
    }
}

#[test]
fn retries_are_bounded_and_never_end_in_success() {
    let desk = Desk::new().with("KITTY_RETRIES", 2);
    let model = Model::answering(|_| Reply { cut_after: Some(1), ..say("half an answer") });
    assert_eq!((desk.run(&model, &["ask"]).fails(1, "Gave up after 3 attempts").out.as_str(), model.count()), ("", 3));
    let tomorrow =
        Model::answering(|_| Reply { headers: vec![("retry-after", "86400".into())], ..Reply::error(429, "quota") });
    desk.run(&tomorrow, &["ask"]).fails(1, "a wait of 1440 minutes");
    let revoked = Model::answering(|_| Reply::error(401, &format!("the key {KEY} was revoked")));
    assert_lacks(desk.run(&revoked, &["ask"]).fails(1, "was revoked. Check KITTY_API_KEY (environment)").err, KEY);
    assert_eq!((tomorrow.count(), revoked.count()), (1, 1));
}

#[test]
fn a_server_that_truncates_is_reported_with_the_setting() {
    let (desk, prompt) = (Desk::new(), "some words ".repeat(3400));
    let run = desk.run(&Model::playing([Reply { input_tokens: Some(4096), ..say("ok") }]), &[&prompt]).ok();
    assert!(run.err.contains("counted 4096") && run.err.contains("KITTY_CONTEXT_WINDOW"), "{}", run.err);
    assert_lacks(desk.run(&Model::playing([]), &[&prompt]).ok().err, "truncating");
}

#[test]
fn the_output_limit_is_lowered_to_fit_the_window() {
    for (wire, field) in WIRES.into_iter().zip(["max_tokens", "max_output_tokens", "max_tokens"]) {
        let desk = Desk::on(wire).with("KITTY_CONTEXT_WINDOW", 16_000).with("KITTY_MAX_OUTPUT_TOKENS", 12_000);
        let model = Model::playing([Reply::error(400, "input length and `max_tokens` exceed context limit")]);
        desk.run(&model, &[&"some words ".repeat(2500)]).ok();
        let limits: Vec<_> = model.requests().iter().map(|request| request.body[field].as_u64().unwrap()).collect();
        assert!(limits[0] + model.last().text.len() as u64 / 4 <= 16_000 && limits[1] == limits[0] / 2, "{limits:?}");
    }
}

#[test]
fn a_local_server_is_asked_for_its_model_and_window() {
    let listing = json!({ "data": [{ "id": "tiny" }] });
    for (line, page) in [
        ("GET /props", json!({ "default_generation_settings": { "n_ctx": 12_300 } })),
        ("GET /api/ps", json!({ "models": [{ "name": "tiny:latest", "context_length": 12_300 }] })),
        ("GET /v1/models", json!({ "data": [{ "id": "tiny", "max_model_len": 12_300 }] })),
    ] {
        let model = Model::playing([]).with_page("GET /v1/models", listing.clone()).with_page(line, page);
        let desk = Desk::on("ollama").with("KITTY_MODEL", "").with("KITTY_CONTEXT_WINDOW", "");
        let report = desk.run(&model, &["doctor"]).ok().out;
        assert!(report.contains("tiny answered") && report.contains("window is 12.3k"), "{line}: {report}");
    }
}

#[test]
fn images_reach_each_wire_and_one_that_is_rejected_does_not_end_the_session() {
    for (wire, form) in WIRES.into_iter().zip([
        r#""image_url":{"url":"data:image/png"#,
        r#""image_url":"data:image/png"#,
        r#""media_type":"image/png""#,
    ]) {
        let desk = Desk::on(wire);
        image::RgbImage::new(4000, 100).save(desk.path("wide.png")).unwrap();
        desk.write("broken.png", &desk.bytes("wide.png")[..60]);
        let reads = call("read", json!({ "path": "wide.png" })).and(call("read", json!({ "path": "broken.png" })));
        let model = Model::playing([reads, Reply::error(400, "this model does not support image input")]);
        desk.run(&model, &["look"]).ok();
        let with_image = &model.requests()[1];
        assert_eq!(with_image.text.matches(form).count(), 1);
        assert_eq!(with_image.results()[0], "[image, 4000x100, shown at 2000x50]");
        assert_has(&with_image.results()[1], "cannot be decoded");
        assert_lacks(model.last().text, form);
    }
}

#[test]
fn a_parameter_that_the_server_rejects_is_renamed_or_dropped() {
    let complaints = [
        "'max_tokens' is not supported. Use 'max_completion_tokens' instead.",
        "Extra inputs are not permitted: stream_options",
    ];
    let model = Model::playing(complaints.map(|complaint| Reply::error(422, complaint)));
    Desk::new().with("KITTY_MAX_OUTPUT_TOKENS", 5000).run(&model, &["ask"]).ok();
    assert_eq!(
        (&model.last().body["max_completion_tokens"], &model.last().body["stream_options"]),
        (&json!(5000), &Value::Null)
    );
}

#[test]
fn a_bad_tool_name_is_not_sent_back_and_a_filtered_reply_is_not_run() {
    let (desk, filtered) = (Desk::new(), json!({ "choices": [{ "delta": {}, "finish_reason": "content_filter" }] }));
    let mut last = chat([chat_call(&Value::Null)]);
    last.events.push(filtered);
    let model = Model::playing([call("bash<|channel|>commentary", json!({})), last]);
    assert_lacks(desk.run(&model, &["ask"]).fails(1, "declined").err, "bash true");
    assert_eq!(model.last().messages()[2]["tool_calls"][0]["function"]["name"], "unknown_tool");
}

#[test]
fn the_cost_limit_holds_when_the_server_reports_no_usage() {
    let model = Model::answering(|request| Reply {
        input_tokens: Some(0),
        ..bash(&format!("echo {}", request.results().len()))
    });
    Desk::new()
        .with("KITTY_MODEL", "claude-opus-5-5")
        .run(&model, &["--max-cost", "0.01", "count"])
        .fails(1, "past the cost limit");
}
