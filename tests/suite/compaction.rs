//! Tasks that outgrow the window.

use crate::support::*;

const REQUEST: &str = "Task B:  keep {this} *exactly*,\nwith 中文 and \"quotes\".";

/// Makes `steps` calls of about 1,000 tokens each, and refuses requests over `window` tokens.
fn long_task(steps: usize, window: usize, mut summarise: impl FnMut() -> Reply + Send + 'static) -> Model {
    let mut done = 0;
    Model::answering(move |request| {
        if request.text.len() / 4 > window {
            return Reply::error(400, "prompt is too long");
        } else if request.is_summary() {
            return summarise();
        }
        done += 1;
        let listing = |part| bash(&format!("seq -s ' ' {done}{part}0000 {done}{part}0250"));
        if done <= steps { listing(1).and(listing(2)) } else { say("ALL-DONE") }
    })
}

fn summaries(model: &Model) -> Vec<Request> {
    model.requests().into_iter().filter(Request::is_summary).collect()
}

#[test]
fn compacts_in_mid_turn_again_and_again_keeping_the_request_and_the_instructions() {
    for wire in WIRES {
        let desk = Desk::on(wire).with("KITTY_CONTEXT_WINDOW", 10_000);
        desk.write("AGENTS.md", "Root rule.");
        desk.write("sub/AGENTS.md", "Sub rule.");
        let task_a = Model::playing([call("write", serde_json::json!({ "path": "sub/made.txt", "content": "x" }))]);
        desk.run(&task_a, &["Task A: make a file"]).ok();
        let model = long_task(25, 10_000, || say("NOTES"));
        desk.run(&model, &["resume", "--last", REQUEST]).ok();

        assert!(model.requests().iter().all(|request| request.text.len() / 4 <= 10_000));
        assert!(summaries(&model).len() >= 3);
        assert_has(&summaries(&model)[0].text, "That request was finished.");
        assert_has(&summaries(&model).last().unwrap().text, "NOTES");
        for request in model.requests().iter().filter(|request| !request.is_summary()) {
            assert_eq!(request.said_by("user").concat().matches(REQUEST).count(), 1);
            assert_eq!((request.text.matches("Root rule.").count(), request.text.matches("Sub rule.").count()), (1, 1));
        }
        let opening = &model.last().said_by("user")[0];
        assert_has(opening, "already finished. Do not do them again:\n- Task A: make a file");
        assert_has(opening, "you changed:\n- sub/made.txt");
        assert_has(model.last().results().last().unwrap(), "2520250");

        let after = Model::playing([]);
        desk.resume(&after).ok();
        assert!(after.last().history().starts_with(&model.last().history()));
        assert_has(desk.kitty(&["sessions", "show"]).ok().out, "110000 110001");
    }
}

#[test]
fn a_history_of_several_windows_is_summarised_in_pieces() {
    let mut desk = Desk::new();
    desk.run(&long_task(30, usize::MAX, || unreachable!()), &["first task"]).ok();
    desk.set("KITTY_CONTEXT_WINDOW", 8_000);
    let model = long_task(0, 8_000, || say("NOTES"));
    desk.run(&model, &["resume", "--last", REQUEST]).ok();
    assert!(summaries(&model).len() > 3 && model.last().said_by("user").concat().contains(REQUEST));
}

#[test]
fn the_server_is_believed_when_it_says_that_the_window_is_full() {
    for window in [4_000, 12_000] {
        let model = long_task(30, window, || say("NOTES"));
        assert_eq!(Desk::new().run(&model, &[REQUEST]).ok().out, "ALL-DONE\n");
        assert!(model.last().said_by("user")[0].ends_with(REQUEST));
    }
}

#[test]
fn a_failed_or_empty_summary_keeps_the_history() {
    for summary in [say("  "), Reply { at_output_limit: true, ..say("## Fi") }, Reply::error(400, "no summaries today")]
    {
        let mut desk = Desk::new().with("KITTY_CONTEXT_WINDOW", 10_000);
        let run = desk
            .run(&long_task(30, 10_000, move || summary.clone()), &[REQUEST])
            .fails(1, "The conversation is unchanged");
        assert_has(run.err, "The summary failed, so the conversation stays");
        desk.set("KITTY_CONTEXT_WINDOW", 200_000);
        let model = Model::playing([]);
        desk.resume(&model).ok();
        assert!(model.last().results()[0].starts_with("110000 ") && model.last().results().len() >= 16);
    }
}

#[test]
fn when_too_little_can_be_freed_it_says_what_fills_the_window() {
    let desk = Desk::new().with("KITTY_CONTEXT_WINDOW", 10_000);
    desk.write("AGENTS.md", "A long rule. ".repeat(2300));
    let model = long_task(30, 10_000, || say("NOTES"));
    desk.run(&model, &["work"]).fails(1, "system prompt, tools and instructions (AGENTS.md)");
    assert!(model.count() <= 3);
}

#[test]
fn a_prompt_too_large_for_the_window_is_refused_and_does_not_spoil_the_session() {
    let (desk, model) = (Desk::new().with("KITTY_CONTEXT_WINDOW", 10_000), long_task(0, 10_000, || say("NOTES")));
    desk.run(&model, &[&"word ".repeat(20_000)]).fails(1, "25004 the current request");
    assert_eq!(model.count(), 0);
    desk.resume(&model).ok();
}

#[test]
fn compaction_remembers_what_was_seen_and_what_was_left_unfinished() {
    let desk = Desk::new().with("KITTY_CONTEXT_WINDOW", 10_000);
    desk.write("f", "old\n");
    desk.run(&Model::playing([call("read", serde_json::json!({ "path": "f" }))]), &["--max-steps", "1", "Task A"])
        .fails(1, "limit");
    desk.resume(&Model::playing([])).ok();
    desk.resume(&long_task(12, 10_000, || say("NOTES"))).ok();
    desk.write("f", "old\nmine\n");
    let mut script = vec![call("write", serde_json::json!({ "path": "f", "content": "new" }))];
    let model = Model::answering(
        move |request| if request.is_summary() { say("NOTES") } else { script.pop().unwrap_or(say("done")) },
    );
    desk.resume(&model).ok();
    assert_eq!(desk.read("f"), "old\nmine\n");
    assert_has(&model.last().said_by("user")[0], "may have been finished since:\n- Task A");
}

#[test]
fn a_batch_of_large_reads_still_reaches_the_model() {
    let desk = Desk::new().with("KITTY_CONTEXT_WINDOW", 32_000);
    desk.sh("for n in 1 2 3 4 5 6; do seq ${n}0000 ${n}3000 > $n; done");
    let reads = (1..=6).map(|n| call("read", serde_json::json!({ "path": n.to_string() })));
    let results = desk.results_of(reads.reduce(Reply::and));
    assert!(results.len() == 6 && results.iter().all(|result| result.contains("continue with offset")));
}
