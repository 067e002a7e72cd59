//! `kitty acp`.

use super::*;

impl Talker {
    /// Returns its id.
    fn call(&self, method: &str, params: Value) -> Value {
        let id = json!(fastrand::u32(..));
        self.send(json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }));
        id
    }

    #[track_caller]
    fn answer_to(&self, id: Value) -> Value {
        self.wait_for(|message| message["id"] == id && message["method"].is_null())
    }

    fn editor(desk: &Desk) -> Self {
        let editor = Self::start(desk.command(&["acp"]));
        assert_eq!(
            editor.answer_to(editor.call("initialize", json!({ "protocolVersion": 1 })))["result"]["agentCapabilities"]
                ["loadSession"],
            true
        );
        editor
    }

    fn updates(&self, kind: &str) -> Vec<Value> {
        self.said()
            .into_iter()
            .map(|message| message["params"]["update"].clone())
            .filter(|update| update["sessionUpdate"] == kind)
            .collect()
    }
}

#[test]
fn an_editor_gets_text_diffs_and_the_board_and_the_same_again_when_it_loads_the_session() {
    let create = task(json!({ "action": "create", "id": "T", "subject": "Retitle", "check": "grep new README.md" }));
    let model = Model::playing([
        say("Looking.").and(create),
        bash("echo new > README.md"),
        task(json!({ "action": "complete", "id": "T" })),
        say("Done."),
        Reply::error(400, "No luck"),
    ]);
    let desk = desk_for(&model);
    let mut editor = Talker::editor(&desk);
    let place = json!({ "cwd": desk.repo, "mcpServers": [{ "name": "own", "command": "false", "args": [], "env": [{ "name": "A", "value": "b" }] }] });
    let session = editor.answer_to(editor.call("session/new", place))["result"]["sessionId"].clone();
    let link = json!({ "type": "resource_link", "name": "README", "uri": format!("file://{}", desk.path("README.md").display()) });
    let prompt = json!({ "sessionId": session, "prompt": [{ "type": "text", "text": "Retitle" }, link] });
    assert_eq!(editor.answer_to(editor.call("session/prompt", prompt.clone()))["result"]["stopReason"], "end_turn");
    ["# sample", "own"].into_iter().for_each(|part| assert_has(&model.requests()[0].text, part));
    let check = |editor: &Talker| {
        assert_eq!(
            String::from_iter(
                editor.updates("agent_message_chunk").iter().map(|chunk| chunk["content"]["text"].as_str().unwrap())
            ),
            "Looking.Done."
        );
        let diff =
            json!({ "type": "diff", "path": desk.path("README.md"), "oldText": "# sample\n", "newText": "new\n" });
        assert!(editor.updates("tool_call_update").iter().any(|update| update["content"][0] == diff));
        assert_eq!(
            editor.updates("plan").pop().unwrap()["entries"],
            json!([{ "content": "Retitle (verified)", "priority": "medium", "status": "completed" }])
        );
    };
    check(&editor);
    assert_has(editor.answer_to(editor.call("session/prompt", prompt))["error"].to_string(), "No luck");
    assert_has(
        editor.answer_to(editor.call("session/prompt", json!({ "sessionId": "x", "prompt": [] })))["error"].to_string(),
        "not open",
    );
    assert_eq!(editor.answer_to(editor.call("session/fly", json!({})))["error"]["code"], -32601);
    drop(editor.process.stdin.take());
    assert!(editor.process.wait().unwrap().success());

    let editor = Talker::editor(&desk);
    assert_eq!(
        editor.answer_to(editor.call("session/list", json!({ "cwd": desk.repo })))["result"]["sessions"][0]["sessionId"],
        session
    );
    editor.answer_to(editor.call("session/load", json!({ "sessionId": session, "cwd": desk.repo, "mcpServers": [] })));
    check(&editor);
    assert_eq!(editor.updates("user_message_chunk").len(), 2);
}

#[test]
fn a_file_that_a_secret_path_comes_to_lead_to_is_kept_out_of_later_diffs() {
    let write = call("write", json!({ "path": "pins.txt", "content": "correct-horse\n" }));
    let model = Model::playing([bash("echo new > README.md"), say("Done."), write]);
    let desk = desk_for(&model);
    desk.write("../home/.kitty/rules.toml", "secret = ['current']");
    let editor = Talker::editor(&desk);
    let opened = editor.answer_to(editor.call("session/new", json!({ "cwd": desk.repo, "mcpServers": [] })));
    let prompt = json!({ "sessionId": opened["result"]["sessionId"], "prompt": [{ "type": "text", "text": "Go" }] });
    editor.answer_to(editor.call("session/prompt", prompt.clone()));
    desk.sh("ln -s pins.txt current");
    editor.answer_to(editor.call("session/prompt", prompt));
    let updates = json!(editor.updates("tool_call_update")).to_string();
    assert_eq!(desk.read("pins.txt"), "correct-horse\n");
    assert_has(&updates, "# sample");
    assert_lacks(updates, "correct-horse");
}

#[test]
#[ignore = "needs Node 26 and npm"]
fn the_official_client_completes_a_task_with_an_approval_a_refusal_and_a_cancel() {
    let (modules, model) = (npm_install("acp", &["@agentclientprotocol/sdk@2.16"]), obliging());
    let desk = desk_for(&model).with("PATH", std::env::var("PATH").unwrap());
    desk.sh(&format!("cp {FIXTURES}/acp_client.mjs {modules}/.."));
    let said =
        Run::from(desk.program("node").args([&format!("{modules}/../acp_client.mjs"), KITTY]).output().unwrap()).json();
    assert_eq!(said["stops"], json!(["end_turn", "end_turn", "cancelled", "cancelled"]));
    assert_eq!((&said["asked"], desk.sh("ls")), (&json!(3), "README.md\napproved\n".into()));
    assert_has(said["diffs"].to_string(), "approved");
}
