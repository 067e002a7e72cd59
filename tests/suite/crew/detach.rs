use std::io::Write;
use std::os::unix::fs::MetadataExt;

use super::*;
use crate::support::key::*;

fn attach(desk: &Desk, model: &Model) -> Terminal {
    let terminal = Terminal::start(desk, model, &[KITTY, "attach"]);
    terminal.wait_for("· auto ·");
    terminal
}

/// What is between the tabs and the prompt box.
fn transcript(terminal: &Terminal) -> String {
    terminal.text().lines().skip(1).take_while(|line| !line.starts_with("───")).collect::<Vec<_>>().join("\n")
}

#[test]
fn a_turn_goes_on_after_detaching_and_two_terminals_end_with_the_same_transcript() {
    let (desk, (thinking, hold)) = (Desk::new(), bash("echo two >> ran").held());
    let model = Model::casting([(LEAD, vec![bash("echo one >> ran"), thinking, bash("git push"), say("All told.")])]);
    let mut first = Terminal::workbench(&desk, &model, &[]);
    first.submit(LEAD);
    until("it is in mid-turn", || model.count() == 2);
    first.submit("/detach");
    assert_eq!(first.exit_code(), 0);
    first.wait_for("kitty attach");
    drop(hold);
    until("it goes on alone", || desk.read("ran") == "one\ntwo\n");

    let mut terminals = [attach(&desk, &model), attach(&desk, &model)];
    terminals.iter().for_each(|terminal| terminal.wait_for("$ git push"));
    terminals[1].press(&ctrl('n'));
    terminals.iter().for_each(|terminal| terminal.wait_for("All told."));
    terminals[0].submit("one more");
    terminals.iter().for_each(|terminal| terminal.wait_for("ALL-DONE"));
    until("they agree", || transcript(&terminals[0]) == transcript(&terminals[1]));
    assert_has(transcript(&terminals[1]), "echo one >> ran");
    assert_eq!((desk.read("ran").as_str(), model.last().results().len()), ("one\ntwo\n", 3));
    for terminal in &mut terminals {
        terminal.press(&ctrl('q'));
        assert_eq!(terminal.exit_code(), 0);
    }
    until("the daemon has gone", || desk.processes().is_empty());
    model.assert_histories_were_sound();
}

#[test]
fn a_command_that_is_running_at_a_detach_is_not_lost_or_repeated() {
    let desk = Desk::new();
    let model =
        Model::playing([bash(&format!("echo once >> ran; {GATE}; echo finished")), say("Waiting."), say("Heard.")]);
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.submit(LEAD);
    until("it runs", || desk.path("ran").exists());
    terminal.submit("/detach");
    assert_eq!(terminal.exit_code(), 0);
    until("the turn goes on", || model.count() == 2);
    desk.write("go", "");
    until("the daemon has gone", || desk.processes().is_empty());
    assert!(letters(&model.last())[0].ends_with("finished"));
    assert_eq!(desk.read("ran"), "once\n");
    attach(&desk, &model).wait_for("Heard.");
}

#[test]
fn a_client_that_stops_reading_holds_up_nobody() {
    let (desk, (first, hold)) = (Desk::new().with("KITTY_CONTEXT_WINDOW", 10_000_000), bash("true").held());
    let long = |step| Reply { text: "word ".repeat(20_000), ..bash(&format!("echo {step}")) };
    let model = Model::playing([first].into_iter().chain((0..30).map(long)));
    let kitty = desk.spawn(&model, &[LEAD]);
    until("it has begun", || model.count() == 1);
    let socket = std::path::PathBuf::from(desk.sh("find ~/.kitty -type s -name '*session*'").trim_end());
    assert_eq!(socket.parent().unwrap().metadata().unwrap().mode() & 0o77, 0);
    let folder = std::fs::File::open(socket.parent().unwrap()).unwrap();
    let short =
        format!("/proc/self/fd/{}/{}", std::os::fd::AsRawFd::as_raw_fd(&folder), socket.file_name().unwrap().display());
    let mut stalled = std::os::unix::net::UnixStream::connect(short).unwrap();
    stalled.write_all(b"0\n").unwrap();
    drop(hold);
    assert_eq!(Run::from(kitty.wait_with_output().unwrap()).ok().out, "ALL-DONE\n");
}

#[test]
fn a_hang_up_leaves_a_run_going_and_attaching_starts_with_what_finished_and_what_waits() {
    let (desk, (slow, hold)) = (Desk::new(), write("b", "b").held());
    let slow_task = desk.add_task("slow --check 'test -e b'");
    desk.add_task(&format!("publish --after {slow_task}"));
    let model = Model::casting([(": slow", vec![slow]), ("publish", vec![bash("git push")])]);
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.submit("/lkb run");
    until("it has begun", || model.count() == 1);
    desk.signal(terminal.pid(), "HUP");
    terminal.exit_code();
    drop(hold);
    until_standings(&desk, "worker-1 done, worker-2 waiting");
    assert_has(desk.kitty(&["status"]).ok().out, "It waits for you: $ git push");
    let mut back = attach(&desk, &model);
    ["1 finished:  ✓ worker-1", "1 waiting for you:  ● worker-2", "$ git push"]
        .into_iter()
        .for_each(|text| back.wait_for(text));
    back.press(&ctrl('n'));
    back.wait_for("The plan is done.");
    assert_eq!(desk.statuses(), "slow verified, publish done");
}

#[test]
fn a_hang_up_leaves_a_goal_going_and_ends_a_plain_task() {
    for (arguments, goes_on) in [(&["--check", "test -e made", LEAD][..], true), (&[LEAD], false)] {
        let (desk, (held, hold)) = (Desk::new(), write("made", "").held());
        let model = Model::casting([(LEAD, vec![held])]);
        let kitty = desk.spawn(&model, arguments);
        until("it has begun", || model.count() == 1);
        desk.signal(kitty.id(), "HUP");
        Run::from(kitty.wait_with_output().unwrap()).fails(130, if goes_on { "kitty attach" } else { "kitty resume" });
        drop(hold);
        until("nothing is left", || desk.processes().is_empty());
        assert_eq!(desk.path("made").exists(), goes_on);
    }
}

#[test]
fn a_session_goes_on_for_those_attached_when_its_own_terminal_quits() {
    let (desk, model) = (Desk::new(), Model::playing([say("First."), say("Second.")]));
    let mut owner = Terminal::workbench(&desk, &model, &[]);
    owner.submit(LEAD);
    owner.wait_for("First.");
    let mut guest = attach(&desk, &model);
    guest.wait_for("First.");
    owner.press(&ctrl('q'));
    assert_eq!(owner.exit_code(), 0);
    guest.submit("more");
    guest.wait_for("Second.");
}

#[test]
fn detached_work_is_seen_and_stopped_from_the_shell_or_by_quitting() {
    for is_from_shell in [true, false] {
        let (desk, model) = (Desk::new(), Model::playing([background("sleep 1000"), bash("git push")]));
        let mut terminal = Terminal::workbench(&desk, &model, &[]);
        terminal.submit(LEAD);
        terminal.wait_for("$ git push");
        terminal.press(&(ctrl('x') + "d"));
        assert_eq!(terminal.exit_code(), 0);
        until("it asks again", || desk.kitty(&["status"]).out.contains("It waits for you: $ git push"));
        desk.sh("git init -q ../other");
        let mut elsewhere = Terminal::start(&desk, &model, &["env", "-C", "../other", KITTY, "attach"]);
        assert_eq!(elsewhere.exit_code(), 1);
        if is_from_shell {
            desk.kitty(&["sessions", "stop"]).ok();
        } else {
            let mut back = attach(&desk, &model);
            back.wait_for("1 job running");
            back.press(&ctrl('q'));
            back.click("Stop it");
            assert_eq!(back.exit_code(), 0);
        }
        until("nothing is left", || desk.processes().is_empty());
    }
}
