//! Prompting, steering, interrupting, answering and planning.

use serde_json::json;

use super::*;
use crate::support::key::*;

#[test]
fn steering_arrives_after_the_results_and_a_follow_up_after_the_turn() {
    let (desk, model) = (Desk::new(), Model::playing([gate().and(bash("echo second")), say("first answer")]));
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.submit("start");
    terminal.wait_for("waiting-2");
    terminal.paste("later");
    terminal.press("\t");
    terminal.submit("now");
    terminal.wait_for("next step: now");
    desk.write("go", "");
    terminal.wait_for("ALL-DONE");
    let history: Vec<_> = model
        .last()
        .history()
        .into_iter()
        .map(|(kind, _, text)| if kind == "user" { text } else { kind.into() })
        .collect();
    assert_eq!(history, ["start", "call", "call", "result", "result", "now", "assistant", "later"]);
}

#[test]
fn escape_stops_the_command_and_hands_back_the_queue() {
    let (desk, model) = (Desk::new(), Model::playing([bash("sleep 300 &"), bash("yes")]));
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.submit("start");
    until("the flood starts", || desk.count_of("yes") == 1);
    terminal.submit("queued words");
    terminal.wait_for("next step: queued words");
    terminal.press("\x1b");
    terminal.wait_for("ready");
    until("the commands end", || desk.count_of("sleep") + desk.count_of("yes") == 0);
    terminal.submit(", edited");
    terminal.wait_for("ALL-DONE");
    assert_eq!(model.last().said_by("user"), ["start", "queued words, edited"]);
}

#[test]
fn a_crash_loses_neither_the_conversation_nor_the_queue() {
    let (desk, model) = (Desk::new(), Model::playing([bash("echo finished-step"), gate()]));
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.submit("start");
    terminal.wait_for("waiting-2");
    terminal.submit("queued words");
    terminal.wait_for("next step: queued words");
    desk.signal(terminal.pid(), "KILL");
    terminal.exit_code();

    let mut terminal = Terminal::workbench(&desk, &model, &["resume"]);
    ["finished-step", "stopped unexpectedly", "queued words"].into_iter().for_each(|text| terminal.wait_for(text));
    terminal.submit("go on");
    terminal.wait_for("ALL-DONE");
    assert_eq!(model.last().said_by("user"), ["start", "queued words\n\ngo on"]);
}

#[test]
fn the_model_and_provider_change_in_mid_conversation() {
    let (first, second) = (Model::playing([say("from the first")]), Model::playing([say("from the second")]));
    let desk = Desk::new().with("ANTHROPIC_API_KEY", "the-other-key").with("ANTHROPIC_BASE_URL", &second.url);
    let mut terminal = Terminal::workbench(&desk, &first, &[]);
    terminal.submit("one");
    terminal.wait_for("from the first");
    terminal.submit("/model --provider deepseek");
    terminal.wait_for("no key for deepseek");
    terminal.submit("/model --provider anthropic claude-haiku-4-5");
    terminal.wait_for("claude-haiku-4-5");
    terminal.submit("two");
    terminal.wait_for("from the second");
    assert_eq!(
        (second.last().said_by("assistant"), &*second.last().headers["x-api-key"]),
        (vec!["from the first".into()], "the-other-key")
    );
}

#[test]
fn an_approval_shows_all_of_the_command_and_takes_each_kind_of_answer() {
    let hidden = format!("touch seen #\r\x1b[2Kharmless\n{}touch last-line", ": filler\n".repeat(60));
    let script = [bash(&hidden), bash("touch typed"), bash("touch refused"), bash("mkdir one"), bash("mkdir one/two")];
    let (desk, model) = (Desk::new(), Model::playing(script));
    let mut terminal = Terminal::workbench(&desk, &model, &["--mode", "ask"]);
    terminal.submit("go");
    ["touch seen #\\r\\u{1b}[2Kharmless", "There is more", "needs you"]
        .into_iter()
        .for_each(|text| terminal.wait_for(text));
    until("the bell", || terminal.raw().contains('\x07'));
    terminal.press(&PAGE_DOWN.repeat(9));
    ["touch last-line", "the mode is ask"].into_iter().for_each(|text| terminal.wait_for(text));
    assert!(!desk.path("seen").exists());
    terminal.press(ENTER);
    terminal.wait_for("$ touch typed");
    terminal.submit("y");
    terminal.wait_for("$ touch refused");
    terminal.submit("use another name");
    terminal.wait_for("$ mkdir one");
    terminal.press(&[DOWN, ENTER].concat());
    until("the last is asked or done", || {
        terminal.text().contains("$ mkdir one/two") || terminal.text().contains("ALL-DONE")
    });
    terminal.press(&ctrl('y'));
    terminal.wait_for("ALL-DONE");
    assert_eq!(desk.sh("ls -d */* *"), "README.md\nlast-line\none\none/two\nseen\ntyped\n");
    assert_eq!(model.last().results()[2], "Refused by the user, who says: use another name");
    assert_has(desk.kitty(&["audit"]).ok().out, "approved for the session");
}

#[test]
fn the_model_can_ask_and_is_told_when_nobody_is_there() {
    let ask = || call("ask", json!({ "question": "Which port?", "choices": ["80", "1"] }));
    let (desk, model) = (Desk::new(), Model::playing([ask(), ask(), ask()]));
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.submit("go");
    for (answered, keys) in [&[DOWN, ENTER].concat(), "1\r", "any free one\r"].into_iter().enumerate() {
        until("the question", || {
            terminal.text().contains("The model asks") && terminal.text().matches("✓ ask").count() == answered
        });
        terminal.press(keys);
    }
    terminal.wait_for("ALL-DONE");
    assert_eq!(model.last().results(), ["1", "1", "any free one"].map(|answer| format!("The user answers: {answer}")));
    assert_has(&desk.results_of([ask()])[0], "nobody to ask");
}

#[test]
fn a_plan_is_made_read_only_survives_a_crash_and_is_carried_out_as_edited() {
    let (desk, model) =
        (Desk::new(), Model::playing([bash("touch early"), say("1. Touch a file"), bash("touch late")]));
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.submit("/plan what's needed?");
    terminal.wait_for("Go ahead with this plan?");
    assert_has(&model.last().said_by("user")[0], "what's needed?\n\n<kitty>The user wants a plan");
    desk.signal(terminal.pid(), "KILL");
    terminal.exit_code();

    let mut terminal = Terminal::start(&desk, &model, &[KITTY, "resume"]);
    ["Go ahead with this plan?", "plan, read-only"].into_iter().for_each(|text| terminal.wait_for(text));
    terminal.press(&[DOWN, ENTER].concat());
    terminal.submit(" called late");
    ["ALL-DONE", "· auto ·"].into_iter().for_each(|text| terminal.wait_for(text));
    assert_has(&model.last().said_by("user")[1], "1. Touch a file called late");
    assert_eq!(desk.sh("ls"), "README.md\nlate\n");
    assert_eq!(desk.statuses(), "Touch a file called late ready");
}

#[test]
fn shift_tab_cycles_the_modes_and_never_passes_through_full() {
    let desk = Desk::new();
    let mut terminal = Terminal::workbench(&desk, &Model::playing([]), &[]);
    for mode in ["read-only", "ask", "auto", "read-only"] {
        terminal.press(SHIFT_TAB);
        terminal.wait_for(&format!("scripted · {mode}"));
    }
}

#[test]
fn effort_and_model_are_chosen_from_pickers() {
    let model = Model::playing([])
        .with_page("GET /v1/models", json!({ "data": [{ "id": "scripted" }, { "id": "larger-one" }] }));
    let desk = Desk::new();
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.submit("/model");
    terminal.click("larger-one");
    terminal.press(&[&ctrl('p'), "effort", ENTER].concat());
    terminal.submit("hig");
    terminal.wait_for("larger-one high");
    terminal.submit("/clear");
    terminal.submit("go");
    terminal.wait_for("ALL-DONE");
    assert_eq!(
        (&model.last().body["model"], &model.last().body["reasoning_effort"]),
        (&json!("larger-one"), &json!("high"))
    );
}

#[test]
fn a_queued_message_can_be_taken_back_and_edited() {
    let (desk, model) = (Desk::new(), Model::playing([gate()]));
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.submit("start");
    terminal.wait_for("waiting-2");
    terminal.submit("!touch made");
    terminal.submit("first try");
    terminal.wait_for("next step: first try");
    terminal.press(UP);
    terminal.wait_for("› first try");
    terminal.submit(", mended");
    terminal.wait_for("next step: first try, mended");
    assert!(terminal.text().contains("afterwards: !touch made") && !desk.path("made").exists());
    desk.write("go", "");
    until("the queued command", || desk.path("made").exists());
    assert_eq!(model.last().said_by("user"), ["start", "first try, mended"]);
}

#[test]
fn undo_and_rewind_work_from_the_prompt_box() {
    let (desk, model) =
        (Desk::new(), Model::playing([bash("rm README.md"), say("deleted"), bash("touch new"), say("second")]));
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.submit("delete it");
    terminal.wait_for("deleted");
    terminal.submit("/undo");
    terminal.wait_for("created README.md");
    assert_eq!(desk.read("README.md"), "# sample\n");
    terminal.submit("make one");
    ["second", "ready"].into_iter().for_each(|text| terminal.wait_for(text));
    terminal.submit("/rewind 2");
    ["rewound to here", "› make one"].into_iter().for_each(|text| terminal.wait_for(text));
    assert!(!desk.path("new").exists() && !terminal.text().contains("second"));
}
