use super::*;
use crate::support::key::*;

#[test]
fn an_agent_is_opened_paused_messaged_and_stopped() {
    let desk = Desk::new();
    let start = spawn_with("dig", json!({ "worktree": false, "background": true }));
    let model = Model::casting([
        (LEAD, vec![start, say("It digs."), say("So it was stopped.")]),
        ("dig", vec![Reply { text: "Digging in.".into(), ..bash(GATE) }, bash("sleep 1000")]),
    ]);
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.submit(LEAD);
    ["It digs.", "Jobs 1"].into_iter().for_each(|text| terminal.wait_for(text));
    terminal.press(F5);
    terminal.wait_for("worker-1 running bash until");
    terminal.press(ENTER);
    terminal.wait_for("Digging in.");
    terminal.press("pm");
    terminal.submit("mind the pipes");
    terminal.wait_for("worker-1 paused");
    desk.write("go", "");
    until("its command has ended", || desk.count_of("sleep") == 0);
    assert_eq!(model.requests_of("dig").len(), 1);
    terminal.press("p");
    ["mind the pipes", "sleep 1000"].into_iter().for_each(|text| terminal.wait_for(text));
    assert_eq!(letters(&model.last_of("dig")), ["\"the user\">\nmind the pipes"]);
    terminal.press(&["X", ENTER].concat());
    terminal.wait_for("worker-1 stopped");
    until("its command has been stopped", || desk.count_of("sleep") == 0);
    terminal.press(F2);
    terminal.wait_for("So it was stopped.");
}

#[test]
fn a_jobs_log_is_followed_and_it_is_given_input_and_stopped() {
    let desk = Desk::new();
    let echo = json!({ "command": "echo up; while read -r line; do echo \"got $line\"; done", "background": true, "stdin": true });
    let model = Model::playing([call("bash", echo)]);
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.submit(LEAD);
    ["ALL-DONE", "Jobs 1"].into_iter().for_each(|text| terminal.wait_for(text));
    terminal.press(&[F5, ENTER].concat());
    terminal.wait_for("Esc close");
    terminal.press("m");
    terminal.submit("hello");
    terminal.wait_for("got hello");
    terminal.press(&["X", ENTER].concat());
    terminal.wait_for("job 1 stopped");
    assert_eq!(model.count(), 2);
}
