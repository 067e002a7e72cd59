//! The full-screen interface, through a real pseudo-terminal.

use crate::support::*;

/// Runs until the test creates the file `go`.
fn gate() -> Reply {
    bash("echo waiting-$((1+1)); until [ -e go ]; do sleep 0.02; done")
}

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
fn the_terminal_is_restored_however_kitty_ends() {
    for signal in ["", "TERM", "INT", "HUP", "QUIT", "ABRT", "KILL"] {
        let desk = Desk::new();
        // A shell stays in charge of the terminal, as it does for a person.
        let argv = ["bash", "-c", "ulimit -c 0; \"$0\"; sleep 300", env!("CARGO_BIN_EXE_kitty")];
        let mut terminal = Terminal::start(&desk, &Model::playing([]), &argv);
        terminal.wait_for("ready");
        assert!(!terminal.is_restored());
        match signal {
            "" => terminal.press("\x03"),
            _ => desk.signal(desk.processes().iter().find(|(_, name)| name == "kitty").unwrap().0, signal),
        }
        until(&format!("restored after {signal:?}"), || {
            terminal.is_restored() && desk.count_of("restorer") + desk.count_of("kitty") == 0
        });
        assert_eq!(desk.home.join(".kitty/crashes").exists(), ["ABRT", "KILL"].contains(&signal));
        assert_eq!(desk.kitty(&["sessions", "--json"]).ok().out, "[]\n");
    }
}

#[test]
fn suspending_restores_the_terminal_and_continuing_redraws() {
    let desk = Desk::new();
    let mut terminal = Terminal::workbench(&desk, &Model::playing([]), &[]);
    terminal.paste("a draft");
    terminal.press("\x1a");
    until("it stops", || {
        terminal.is_restored() && desk.sh(&format!("cat /proc/{}/stat", terminal.pid())).contains(") T ")
    });
    desk.signal(terminal.pid(), "CONT");
    terminal.wait_for("a draft");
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
fn the_window_can_shrink_to_one_cell_and_grow_again() {
    let desk = Desk::new();
    let mut terminal = Terminal::workbench(&desk, &Model::playing([say("中文 answer")]), &[]);
    terminal.submit("ask");
    terminal.wait_for("中文 answer");
    for (columns, rows) in [(1, 1), (2, 9), (60, 2), (80, 24)] {
        terminal.resize(columns, rows);
        let drawn = terminal.raw().len();
        terminal.press("x");
        until("a frame", || terminal.raw().len() > drawn);
    }
    terminal.wait_for("xxxx");
    assert_eq!(terminal.text().matches("中文 answer").count(), 1);
}
