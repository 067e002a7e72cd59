//! Interrupts, kills and damage.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::*;

fn three_calls() -> Model {
    Model::playing([bash("echo one")
        .and(bash("echo two | tee -a ran; (setsid sleep 301 &); sleep 300"))
        .and(bash("echo three >> ran"))])
}

#[test]
fn an_interrupt_in_the_second_of_three_calls_gives_each_a_result() {
    for (wire, signal) in WIRES.into_iter().zip(["INT", "TERM", "HUP"]) {
        let desk = Desk::on(wire);
        let kitty = desk.spawn(&three_calls(), &["work"]);
        until("the command starts", || desk.count_of("sleep") == 2);
        desk.signal(kitty.id(), signal);
        Run::from(kitty.wait_with_output().unwrap()).fails(130, "kitty resume");
        assert_eq!(desk.processes(), []);
        let model = Model::playing([]);
        desk.resume(&model).ok();
        let results = model.last().results();
        assert!(
            results[0] == "one\n" && results[1].starts_with("two\n[cancelled") && results[2].starts_with("Cancelled")
        );
        assert_eq!(desk.read("ran"), "two\n");
    }
}

#[test]
fn a_kill_during_a_call_leaves_an_unknown_outcome_that_is_not_rerun() {
    let desk = Desk::new();
    let mut kitty = desk.spawn(&three_calls(), &["work"]);
    until("the command starts", || desk.count_of("sleep") == 2);
    kitty.kill().unwrap();
    kitty.wait().unwrap();
    until("the keeper cleans up", || desk.processes().is_empty());
    let model = Model::playing([]);
    assert_has(desk.resume(&model).ok().err, "stopped unexpectedly");
    let results = model.last().results();
    assert!(results[0] == "one\n" && results[1].starts_with("Outcome unknown") && results[2].starts_with("Not run"));
    assert_eq!(desk.read("ran"), "two\n");
}

#[test]
fn an_interrupt_keeps_the_words_so_far_but_never_sends_an_empty_reply() {
    for (field, replies) in [("reasoning_content", vec![]), ("content", vec!["so far"])] {
        let desk = Desk::new();
        let model = Model::playing([Reply {
            stall_after: Some(1),
            ..Reply::events([json!({ "choices": [{ "delta": { field: "so far" } }] })])
        }]);
        let mut terminal = Terminal::workbench(&desk, &model, &[]);
        terminal.submit("think");
        terminal.wait_for("so far");
        terminal.press("\x1b");
        terminal.wait_for("interrupted");
        terminal.submit("go on");
        terminal.wait_for("ALL-DONE");
        model.assert_histories_were_sound();
        assert_eq!(model.last().said_by("assistant"), replies);
    }
}

/// Each session is killed five times, at any moment from its launch on, and then finishes.
#[test]
fn a_hundred_random_kills_lose_no_finished_step_and_repeat_none() {
    const STEPS: usize = 40;
    let mut random = fastrand::Rng::with_seed(0x6b69_7474);
    for session in 0..20 {
        let desk = Desk::on(WIRES[session % 3]);
        let mut issued = 0;
        let stepping = Model::answering(move |request| {
            issued += 1;
            match request.said_by("user").last().is_some_and(|said| said.ends_with("finish")) {
                true => say("ALL-DONE"),
                false => bash(&format!("echo {issued} >> ran; echo step {issued}")),
            }
        });
        // How long a launch takes here, so that some kills land inside one on any machine.
        let began = Instant::now();
        desk.kitty(&["--version"]);
        let launch = began.elapsed() * 4;
        for _ in 0..5 {
            let is_stored =
                desk.home.join(".kitty/kitty.db").exists() && desk.kitty(&["sessions", "--json"]).json() != json!([]);
            let (before, steps) = (stepping.count(), random.usize(..STEPS / 5).saturating_sub(2));
            let mut kitty =
                desk.spawn(&stepping, if is_stored { &["resume", "--last", "go on"] } else { &["start work"] });
            until("enough steps", || stepping.count() >= before + steps);
            std::thread::sleep(if steps == 0 { launch } else { Duration::from_millis(6) }.mul_f64(random.f64()));
            kitty.kill().unwrap();
            assert_eq!(kitty.wait().unwrap().code(), None, "it had already exited");
            until("the keeper cleans up", || desk.processes().is_empty());
        }
        desk.run(&stepping, &["resume", "--last", "finish"]).ok();

        let (requests, last) = (stepping.requests(), stepping.last());
        assert!(
            requests.iter().all(|request| last.history().starts_with(&request.history())),
            "a finished step was lost"
        );
        let ran: Vec<_> = desk.read("ran").lines().map(String::from).collect();
        assert!(
            ran.is_sorted_by(|a, b| a.parse::<u32>().unwrap() < b.parse().unwrap()),
            "a command ran twice: {ran:?}"
        );
        let steps: Vec<_> = last.said_by("call").into_iter().zip(last.results()).collect();
        for number in &ran {
            let logged: Vec<_> = steps.iter().filter(|(call, _)| call.contains(&format!("echo {number} "))).collect();
            assert!(
                matches!(&logged[..], [(_, result)] if *result == format!("step {number}\n") || result.starts_with("Outcome unknown"))
            );
        }
        let finished = steps.iter().filter_map(|(_, result)| result.strip_prefix("step "));
        assert!(finished.into_iter().all(|number| ran.contains(&number.trim().into())));
        assert_eq!(
            desk.database().query_row("PRAGMA integrity_check", [], |row| row.get::<_, String>(0)).unwrap(),
            "ok"
        );
    }
}

#[test]
fn damage_to_any_one_entry_is_reported_and_the_rest_loads() {
    let desk = Desk::on("anthropic");
    desk.results_of([bash("echo one"), bash("echo two")]);
    let original = desk.latest_session();
    for seq in 1..=8 {
        let copy = desk.kitty(&["sessions", "fork", &original]).ok().out;
        let tear = "UPDATE entries SET body = substr(body, 1, 20) WHERE seq = ? AND session = (SELECT max(number) FROM sessions)";
        assert_eq!(desk.database().execute(tear, [seq]).unwrap(), 1);
        let model = Model::playing([]);
        assert_has(desk.run(&model, &["resume", copy.trim(), "go on"]).ok().err, &format!("damaged at entry {seq}."));
        let kept = model.last().results().iter().filter(|result| ["one\n", "two\n"].contains(&result.as_str())).count();
        assert_eq!(kept, if (3..=6).contains(&seq) { 1 } else { 2 });
    }
}

/// A limit on file size makes writes fail as a full disk does, without needing a mount.
#[test]
fn a_failed_save_is_reported_stops_the_work_and_keeps_what_was_saved() {
    let desk = Desk::new();
    desk.results_of([bash("echo first")]);
    let model =
        Model::answering(|request| bash(&format!("echo >> ran; seq -s ' ' {0}0000 {0}2000", request.results().len())));
    let mut limited = desk.program("bash");
    limited.args(["-c", "trap '' XFSZ; ulimit -f 400; exec \"$0\" resume --last more", env!("CARGO_BIN_EXE_kitty")]);
    Run::from(limited.envs(desk.variables_for(&model)).output().unwrap()).fails(1, "cannot save to");
    let after = Model::playing([]);
    desk.resume(&after).ok();
    assert!(after.last().history().starts_with(&model.last().history()));
    // The last call may have been saved, and then not run because the record of its approval could not be.
    assert!((1..=2).contains(&(after.last().results().len() - desk.read("ran").len())));
}

#[test]
fn a_database_that_is_damaged_or_newer_is_refused_and_left_as_it_is() {
    let desk = Desk::new();
    desk.results_of([]);
    desk.database().pragma_update(None, "user_version", 999).unwrap();
    desk.kitty(&["sessions"]).fails(1, "written by a newer kitty");
    desk.sh("rm -f ~/.kitty/kitty.db*; seq 1000 > ~/.kitty/kitty.db");
    desk.kitty(&["sessions"]).fails(1, "The file is damaged");
    assert_eq!(desk.sh("cat ~/.kitty/kitty.db"), desk.sh("seq 1000"));
}
