//! `kitty serve --stdio`, and the workbench over SSH.

use super::*;
use crate::support::key::*;

impl Talker {
    fn bridge(desk: &Desk) -> Self {
        Self::start(desk.command(&["serve", "--stdio"]))
    }

    #[track_caller]
    fn ask(&self, mut request: Value) -> Value {
        request["id"] = fastrand::u32(..).into();
        self.send(&request);
        self.wait_for(|message| message["id"] == request["id"])
    }

    fn prompt(&self, session: &Value, text: &str) {
        let answer = self.ask(json!({ "type": "send", "session": session, "command": { "type": "prompt", "text": text, "delivery": "follow_up" } }));
        assert_eq!(answer["result"], json!({}));
    }

    fn entries(&self) -> Vec<Value> {
        self.said()
            .into_iter()
            .map(|message| message["event"].clone())
            .filter(|event| event["type"] == "entry")
            .collect()
    }
}

#[test]
fn a_client_that_is_cut_off_in_mid_turn_reconnects_and_misses_no_entry() {
    for signal in [None, Some("HUP")] {
        let model =
            Model::playing([bash("echo one"), bash(&format!("touch begun; {WAIT_FOR_GO}")), bash("echo three")]);
        let desk = desk_for(&model);
        let mut first = Talker::bridge(&desk);
        let session = first.ask(json!({ "type": "new" }))["result"]["session"].clone();
        first.prompt(&session, "Work");
        until("the command runs", || desk.path("begun").exists());
        signal.iter().for_each(|signal| desk.signal(first.process.id(), signal));
        drop(first.process.stdin.take());
        // What was on its way is lost with the connection.
        let mut seen = Vec::from_iter(first.entries().into_iter().take(3));
        let second = Talker::bridge(&desk);
        second.ask(json!({ "type": "open", "session": session, "after": seen.last().unwrap()["seq"] }));
        desk.write("go", "");
        second.wait_for(|message| message["event"]["kind"] == "turn_ended");
        assert!(first.process.wait().unwrap().success());
        seen.extend(second.entries());
        assert_eq!(
            Vec::from_iter(seen.iter().map(|entry| entry["seq"].as_u64().unwrap())),
            Vec::from_iter(1..=seen.len() as u64)
        );
        assert_eq!(seen.last().unwrap()["outcome"], "done");
        assert_has(model.last().results().concat(), "three");
        model.assert_histories_were_sound();
    }
}

#[test]
fn it_drives_sessions_in_several_folders_runs_commands_and_survives_bad_lines() {
    let model = obliging();
    let desk = desk_for(&model);
    desk.write("../other/notes.txt", "Mentioned");
    let mut bridge = Talker::bridge(&desk);
    assert_eq!(bridge.wait_for(|_| true)["protocol"], 1);
    let [here, there] = [".", "../other"]
        .map(|folder| bridge.ask(json!({ "type": "new", "folder": folder }))["result"]["session"].clone());
    bridge.prompt(&here, &format!("run {WAIT_FOR_GO}"));
    bridge.prompt(&there, "Read @notes.txt");
    assert_eq!(bridge.wait_for_text("turn_ended")["session"], there);
    assert_has(model.last_of("notes").text, "Mentioned");

    ["", "nonsense", "[1]", "\u{0}"].into_iter().for_each(|line| bridge.send(line));
    for (request, saying) in [
        (json!({ "type": "fly" }), "unknown variant"),
        (json!({ "type": "close", "session": "x" }), "not open"),
        (json!({ "type": "new", "folder": "/none" }), "no folder"),
    ] {
        assert_has(bridge.ask(request)["error"].as_str().unwrap(), saying);
    }
    let ran = bridge.ask(json!({ "type": "run", "session": there, "words": ["sessions"], "json": true }));
    assert_has(ran["result"]["output"].as_str().unwrap(), "Read @notes.txt");
    assert_eq!(bridge.ask(json!({ "type": "list" }))["result"][0]["id"], here);
    bridge.ask(json!({ "type": "close", "session": here, "stop": true }));
    drop(bridge.process.stdin.take());
    until("nothing is left running", || desk.processes().is_empty());
}

#[test]
fn a_stop_and_a_tighter_mode_hold_though_the_input_ends_right_after_them() {
    let model = obliging();
    let desk = desk_for(&model);
    let mut bridge = Talker::bridge(&desk);
    let session = bridge.ask(json!({ "type": "new" }))["result"]["session"].clone();
    bridge.prompt(&session, "run touch begun; sleep 100");
    until("the command runs", || desk.path("begun").exists());
    for command in [json!({ "type": "interrupt" }), json!({ "type": "use_mode", "mode": "read-only" })] {
        bridge.send(json!({ "type": "send", "session": session, "command": command }));
    }
    drop(bridge.process.stdin.take());
    until("nothing is left running", || desk.processes().is_empty());
    desk.kitty(&["resume", "--last", "run touch made"]).ok();
    assert!(!desk.path("made").exists());
}

#[test]
#[ignore = "needs OpenSSH's server"]
fn the_workbench_works_over_ssh_and_goes_on_after_the_connection_is_cut() {
    let model = obliging();
    let there = desk_for(&model);
    let (here, target) = with_ssh_to(&there);
    let open = |program: &str| {
        Terminal::open(&here, &here.env, &[KITTY, "attach", "--ssh", &target, "--program", program], (100, 30))
    };
    open("absent").wait_for("cannot start kitty on box");

    let mut terminal = open(KITTY);
    terminal.wait_for("scripted");
    terminal.submit(&format!("run echo new > new.txt; {WAIT_FOR_GO}"));
    until("the command runs", || there.path("new.txt").exists());
    here.write("../home/down", "");
    here.signal(here.processes().iter().find(|(_, name)| name == "ssh").unwrap().0, "KILL");
    terminal.wait_for("reconnecting");
    terminal.submit("Meanwhile");
    terminal.press(F3);
    terminal.wait_for("box cannot be reached");
    terminal.press(F2);
    there.write("go", "");
    until("the turn ends there", || model.count() == 2);
    here.sh("rm ~/down");
    terminal.wait_for("It said:");
    terminal.wait_for("› Meanwhile");
    terminal.press(&ctrl('u'));
    terminal.press(F4);
    terminal.wait_for("+new");
    terminal.press(F2);
    terminal.submit("/goal run touch proof --check 'test -e proof'");
    until("the goal is met there", || there.statuses() == "run touch proof verified");
    terminal.press(F3);
    terminal.wait_for("verified");
    terminal.press(F2);
    terminal.submit("/quit -y");
    terminal.wait_for("Come back with");
    open(KITTY).wait_for("run touch proof");
    assert_eq!(here.kitty(&["sessions", "--json"]).json(), json!([]));
}
