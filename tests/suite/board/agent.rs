use serde_json::{Value, json};

use super::*;

fn on(action: &str, id: &str) -> Reply {
    task(json!({ "action": action, "id": id }))
}

fn update(id: &str, mut fields: Value) -> Reply {
    (fields["action"], fields["id"]) = ("update".into(), id.into());
    task(fields)
}

/// What kitty said to the model itself.
fn reminders(model: &Model) -> Vec<String> {
    model.last().said_by("user").into_iter().filter(|said| said.contains("<kitty>")).collect()
}

#[test]
fn an_agent_builds_a_graph_in_one_call_and_earns_each_tick() {
    for wire in WIRES {
        let desk = desk().with("KITTY_PROVIDER", wire);
        let tasks = json!([
            { "id": 2, "subject": "B", "after": [1], "check": "test -e b", "paths": null },
            { "id": 1, "subject": "A", "check": "grep -q good shared || { echo not good; false; }" },
            { "subject": "C", "after": "B" },
        ]);
        let model = Model::playing([
            task(json!({ "action": "create", "tasks": tasks })),
            task(json!({ "action": "claim" })).and(on("complete", "1")),
            bash("echo good > shared").and(on("complete", "1")),
            bash("echo bad > shared; touch b").and(task(json!({ "action": "list" }))).and(on("complete", "2")),
            bash("echo good again > shared").and(on("complete", "2")).and(on("complete", "C")),
        ]);
        desk.run(&model, &["do it"]).ok();
        let results = model.last().results();
        let expected = [
            (0, "Created 3 tasks"),
            (1, "check `grep"),
            (2, "check_failed"),
            (2, "not good"),
            (4, "verified: A"),
            (6, "needs_recheck: A"),
            (7, "prerequisite_failed"),
            (7, "not good"),
        ];
        for (at, text) in expected {
            assert_has(&results[at], text);
        }
        assert_eq!((desk.statuses().as_str(), reminders(&model).len()), ("A verified, B verified, C done", 0));
        let diff = desk.lkb("diff B").ok().out;
        assert!(diff.contains("-good\n+good again") && !desk.lkb("diff C").ok().out.contains("good"), "{diff}");
        assert!(model.requests()[0].text.replace(desk.repo.to_str().unwrap(), "").len() < 7850);
    }
}

#[test]
fn an_agent_cannot_weaken_a_persons_check_and_a_change_to_its_own_shows() {
    let desk = desk();
    for line in ["Theirs --check false", "Held"] {
        desk.add_task(line);
    }
    desk.lkb("claim Held").ok();
    let results = desk.results_of([
        update("Theirs", json!({ "check": "true" }))
            .and(update("Theirs", json!({ "check": "" })))
            .and(update("Theirs", json!({ "paths": ["x"] })))
            .and(on("delete", "Theirs")),
        update("Theirs", json!({ "status": "verified" })).and(on("reopen", "Held")),
        task(json!({ "action": "create", "subject": "Own", "check": "exit 2" }))
            .and(update("Own", json!({ "check": "exit 1" }))),
        on("complete", "Own")
            .and(on("delete", "Own"))
            .and(update("Own", json!({ "check": "true" })))
            .and(on("complete", "Own")),
    ]);
    for at in [0, 1, 2, 3, 9] {
        assert_has(&results[at], "check_locked");
    }
    for (at, text) in [(4, "unknown field `status`"), (5, "not_owner")] {
        assert_has(&results[at], text);
    }
    assert_eq!(
        (desk.statuses().as_str(), &desk.tasks()[2]["former_check"]),
        ("Theirs ready, Held running, Own verified", &json!("exit 1"))
    );
    assert_has(desk.lkb("board").ok().out, "check changed after it failed");
}

#[test]
fn an_agents_own_check_needs_the_approval_that_its_commands_do() {
    let desk = desk().with("KITTY_MODE", "ask");
    let results = desk
        .results_of([task(json!({ "action": "create", "subject": "A", "check": "touch made" })), on("complete", "A")]);
    assert_has(&results[1], "check_not_run");
    desk.lkb("complete A").denied("check_not_run");
    assert_eq!((desk.statuses().as_str(), desk.path("made").exists()), ("A ready", false));
}

#[test]
fn a_turn_that_changed_files_reruns_each_stale_command_once_and_tells_the_agent_once() {
    let desk = desk();
    let (passes, fails) = (counted('p', "true"), counted('f', "test ! -e broken || { echo it broke; false; }"));
    for line in [
        format!("A --check '{passes}'"),
        format!("B --check '{fails}'"),
        format!("C --check '{passes}'"),
        format!("Narrow --path README.md --check '{}'", counted('n', "true")),
    ] {
        desk.lkb(&format!("complete {}", desk.add_task(&line))).ok();
    }
    desk.add_task("Left");
    desk.write("by-hand", "");
    take_count(&desk);
    let model = Model::playing([bash("ls")]);
    desk.run(&model, &["only look"]).ok();
    assert_eq!((take_count(&desk).as_str(), model.count()), ("", 2));

    let model = Model::playing([bash("touch broken"), say("done"), bash("touch more"), say("still done")]);
    assert_eq!(desk.run(&model, &["break it"]).ok().out, "still done\n");
    let [told] = &reminders(&model)[..] else { panic!("{:?}", reminders(&model)) };
    for text in ["failed: B", "it broke", "ready: Left"] {
        assert_has(told, text);
    }
    assert_eq!(
        (take_count(&desk).as_str(), desk.statuses().as_str()),
        ("pfpf", "A verified, B failed, C verified, Narrow verified, Left ready")
    );
}

#[test]
fn a_prompt_with_a_check_exits_0_only_when_that_is_verified() {
    let desk = desk();
    let arguments = ["make the file", "--check", "cat wanted"];
    let model = Model::playing([
        say("done"),
        update("make the file", json!({ "check": "true" })),
        say("really"),
        bash("touch wanted"),
    ]);
    assert_eq!(desk.run(&model, &arguments).ok().out, "ALL-DONE\n");
    assert_eq!(reminders(&model).iter().filter(|said| said.contains("No such file")).count(), 2);
    assert_eq!(desk.statuses(), "make the file verified");

    desk.sh("rm wanted");
    let idle = Model::playing([]);
    desk.run(&idle, &arguments).fails(1, "not verified after 3 tries").fails(1, "No such file");
    assert_eq!((idle.count(), desk.statuses().as_str()), (3, "make the file failed"));
    let busy = || {
        Model::answering(|request| {
            if request.messages().last().unwrap()["role"] == "tool" {
                say("now?")
            } else {
                bash(&format!("echo {} > junk", request.text.len()))
            }
        })
    };
    desk.run(&busy(), &arguments).fails(1, "not verified after 20 tries");
    desk.run(&busy(), &[&arguments[..], &["--max-steps", "4"]].concat()).fails(1, "--max-steps");
    desk.resume(&Model::playing([])).fails(1, "not verified");
    desk.run(&Model::playing([bash("touch wanted")]), &["resume", "--last", "go on", "--check", "cat wanted"]).ok();
    assert_eq!(desk.statuses(), "make the file verified");
    desk.kitty(&["x y", "--check", " "]).fails(2, "proves nothing");
}

#[test]
fn a_goal_and_its_claim_come_back_after_a_crash() {
    let desk = desk();
    let model = Model::playing([bash("touch began; sleep 60")]);
    let mut child = desk.spawn(&model, &["make it", "--check", "test -e wanted"]);
    until("the command began", || desk.path("began").exists());
    assert_eq!(desk.statuses(), "make it running");
    child.kill().and_then(|()| child.wait()).unwrap();
    until("the task comes free", || desk.statuses() == "make it ready");
    desk.resume(&Model::playing([say("done?"), bash("touch wanted")])).ok();
    assert_eq!(desk.statuses(), "make it verified");
    desk.kitty(&["undo"]).ok();
    assert!(!desk.path("wanted").exists() && desk.path("began").exists(), "the step after the crash was not recorded");
}

#[test]
fn a_session_keeps_its_plan_and_a_rewind_reopens_what_it_took_back() {
    let desk = desk();
    let make = |name: &str| task(json!({ "action": "create", "subject": name, "check": format!("test -e {name}") }));
    desk.results_of([make("one").and(bash("touch one")).and(on("complete", "one"))]);
    run_all(&desk, &["plan new Other", "add Elsewhere"]);
    desk.resume(&Model::playing([make("two").and(bash("touch two")).and(on("complete", "two"))])).ok();
    assert_eq!(desk.statuses(), "Elsewhere ready");
    run_all(&desk, &["plan use 1", "add Mine --after two", "complete Mine"]);
    assert_has(desk.kitty(&["rewind", "2"]).ok().out, "reopened 1 task");
    assert_eq!(desk.statuses(), "one verified, two ready, Mine needs_recheck");
}

#[test]
fn open_tasks_are_restated_after_compaction() {
    let desk = desk().with("KITTY_CONTEXT_WINDOW", 10_000);
    for line in ["Finished", "Remember --check false"] {
        desk.add_task(line);
    }
    desk.lkb("complete Finished").ok();
    let mut steps = 0;
    let model = Model::answering(move |request| {
        steps += 1;
        if request.is_summary() || request.text.contains("NOTES") {
            say("NOTES")
        } else {
            bash(&format!("seq -s ' ' {steps}0000 {steps}0600"))
        }
    });
    desk.run(&model, &["go on and on"]).ok();
    assert_has(&model.last().text, "ready: Remember (check `false`)");
    assert_lacks(&model.last().text, "Finished");
}

#[test]
fn switched_off_it_is_no_tool_and_runs_no_check() {
    let desk = desk();
    desk.lkb(&format!("complete {}", desk.add_task(&format!("A --check '{}'", counted('a', "true"))))).ok();
    assert_has(desk.lkb("").ok().out, "LKB is on");
    desk.lkb("off").ok();
    assert_has(&desk.results_of([task(json!({ "action": "list" })), bash("touch new")])[0], "no tool called \"task\"");
    assert_eq!(take_count(&desk), "a");
    let desk = desk.with("KITTY_EXTENSION_LKB", 1);
    assert_has(&desk.results_of([task(json!({ "action": "list" }))])[0], "needs_recheck: A");
}

#[test]
fn a_goal_is_checked_at_the_very_end_and_may_have_subtasks() {
    let (desk, arguments) = (desk(), ["build it", "--check", "test -s runs/built"]);
    let subtask =
        task(json!({ "action": "create", "subject": "Part" })).and(update("build it", json!({ "after": ["Part"] })));
    let cheat = bash("date > runs/built")
        .and(on("complete", "Part"))
        .and(on("complete", "build it"))
        .and(bash(": > runs/built"));
    let model = Model::playing([subtask, say("done?"), cheat, say("now?"), bash("date > runs/built")]);
    desk.run(&model, &arguments).ok();
    assert_eq!(model.count(), 6);
    desk.sh("rm runs/built");
    desk.run(&Model::playing([]), &arguments).fails(1, "not verified");
}

#[test]
fn an_agent_cannot_step_round_a_failing_prerequisite_or_lose_a_persons_words() {
    let desk = desk();
    run_all(&desk, &["add A --check 'test ! -e broken'", "add B --after A", "add C -d precious", "complete A"]);
    let results = desk.results_of([
        bash("touch broken")
            .and(update("B", json!({ "not_after": ["A"] })))
            .and(on("delete", "C"))
            .and(update("C", json!({ "description": "other" }))),
        task(json!({ "action": "create", "subject": "Own", "check": "true" }))
            .and(on("complete", "Own"))
            .and(update("Own", json!({ "check": "" }))),
        task(json!({ "action": "complete", "id": "C", "check": "false" })),
    ]);
    for (at, text) in [(1, "check_locked"), (2, "not_owner"), (7, "no meaning here")] {
        assert_has(&results[at], text);
    }
    for (line, text) in
        [("board", "reworded by an agent"), ("board", "check changed after it passed"), ("audit C", "was: precious")]
    {
        assert_has(desk.lkb(line).ok().out, text);
    }
}

#[test]
fn a_regression_is_told_however_late_or_indirectly_it_comes() {
    let desk = desk();
    run_all(&desk, &["add A --check 'test ! -e broken'", "add B", "complete A"]);
    let told = |model: Model, arguments: &[&str]| {
        desk.run(&model, arguments).ok();
        desk.sh("rm broken");
        assert_has(reminders(&model).last().unwrap(), "failed: A");
    };
    told(
        Model::playing([bash("touch fine"), say("done"), bash("touch broken").and(on("complete", "B"))]),
        &["after a reminder"],
    );

    desk.run(&Model::playing([bash("touch broken")]), &["cut short", "--max-steps", "1"]).fails(1, "--max-steps");
    told(Model::playing([]), &["resume", "--last", "go on"]);

    let (mut steps, [go, broken]) = (0, ["runs/go", "broken"].map(|name| desk.path(name)));
    let model = Model::answering(move |_| {
        steps += 1;
        if steps == 1 {
            return bash("(until [ -e runs/go ]; do sleep 0.01; done; touch broken) >/dev/null 2>&1 &");
        }
        std::fs::write(&go, "").unwrap();
        until("it has written", || broken.exists());
        say("done")
    });
    told(model, &["leave it running"]);
}
