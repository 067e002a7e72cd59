//! From a file to a branch.

use super::*;

#[test]
fn the_workflow_that_init_writes_turns_an_issue_into_a_branch_and_touches_nothing_else() {
    let model = Model::answering(diligent);
    let desk = desk_with(&model, "");
    desk.sh("rm workflow.md ~/.gitconfig; git clone -q --bare . ../remote.git; git remote add origin ../remote.git; git fetch -q");
    desk.sh(
        "echo mine > mine.txt; git add mine.txt; git -c user.name=T -c user.email=t@example.com commit -qm unpushed",
    );
    desk.add_task("'My own' --check false");
    desk.line("kitty orchestrator init; kitty orchestrator issue add 'Fix the café $(menu)' --body 'Use {{ 7 * 7 }}'")
        .ok();
    assert_eq!(desk.states(), "1 queued");
    assert_eq!(desk.server("start")["problems"], json!([]));
    assert_eq!(desk.server("start")["pid"], desk.server("status")["pid"]);

    let ticket = desk.until_state("1", "pending_review");
    assert_eq!(
        json!([ticket["branch"], ticket["attempts"], ticket["report"]]),
        json!(["kitty/issue-1-fix-the-caf-menu", 1, "Done with 1."])
    );
    assert_has(model.last().brief(), "Fix the café $(menu)\n\nUse {{ 7 * 7 }}");
    assert_eq!(desk.sh("git log --format=%s main..kitty/issue-1-fix-the-caf-menu"), "Fix the café $(menu)\n");
    assert_eq!(
        desk.sh("git status --short; git ls-remote -q --heads origin | wc -l"),
        "?? .kitty/\n?? workflow.md\n1\n"
    );
    assert_has(desk.issue("review 1").ok().out, "+++ b/1.txt");
    assert_has(desk.issue("tail 1").ok().out, "> bash echo work >> 1.txt");
    assert_has(desk.issue("transcript '#1'").ok().out, "Done with 1.");

    let folder = desk.issue("workspace 1").ok().out;
    desk.issue("review 1 --approve").ok();
    until("its workspace has gone", || !std::path::Path::new(folder.trim()).exists());
    assert_has(desk.issue("diff 1").ok().out, "1 file changed");
    assert_eq!((desk.states(), desk.statuses()), ("1 completed".into(), "My own ready".into()));
    desk.issue("retry 1 -m 'Once more'").ok();
    desk.until_state("1", "pending_review");
    assert_eq!(desk.sh("git show kitty/issue-1-fix-the-caf-menu:1.txt"), "work\nwork\n");
    desk.server("stop");
    until("nothing is left running", || desk.processes().is_empty());
}

#[test]
fn a_failed_gate_goes_back_to_the_agent_a_bounded_number_of_times() {
    let model = Model::answering(diligent);
    let desk = desk_with(
        &model,
        "agent: { max_gate_retries: 2, test_command: 'echo too-few; test $(cat 1.txt | wc -l) = 2' }",
    );
    desk.line(
        "kitty orchestrator issue add Mendable; kitty orchestrator issue add Hopeless; kitty orchestrator server start",
    )
    .ok();
    desk.until_state("1", "pending_review");
    assert_has(last_prompt(&model, "1"), "too-few");
    let ticket = desk.until_state("2", "verification_failed");
    assert_eq!((model.last_of("issue 2.").said_by("user").len(), &ticket["needs_person"]), (3, &json!(true)));
    assert_eq!(desk.sh("git rev-list --count main..kitty/issue-2-hopeless"), "0\n");
}

#[test]
fn secrets_forbidden_files_and_no_work_at_all_do_not_pass() {
    let leak = format!("echo ghp_{} > src.txt", "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3oR6");
    let model = Model::casting([
        ("issue 1.", vec![bash(&leak)]),
        ("issue 2.", vec![bash("touch other")]),
        ("issue 4.", vec![bash("git switch -qc mine; touch src.txt")]),
    ]);
    let desk = desk_with(&model, "agent: { max_gate_retries: 0, allowed_changed_files: ['src*'] }");
    (1..=4).for_each(|_| drop(desk.issue("add Work").ok()));
    desk.server("start");
    for (id, why) in [("1", "[secret]"), ("2", "[not_allowed]"), ("3", "[no_changes]"), ("4", "must be on the branch")]
    {
        let ticket = desk.until_state(id, "verification_failed");
        assert_has(words(&ticket["reason"]), why);
        assert_lacks(ticket.to_string(), "aB3dE6gH9jK2");
    }
}

#[test]
fn hooks_run_in_order_in_the_sandbox_and_take_the_title_as_data() {
    let model = Model::answering(diligent);
    let stages = ["after_create", "before_run", "after_run", "pre_commit", "pre_push", "post_sync", "before_remove"];
    let hooks = String::from_iter(stages.map(|stage| {
        let more = if stage == "pre_commit" {
            "echo \"$ISSUE_TITLE\" > title; touch ~/escaped || true; env > ~/logs/env"
        } else {
            ""
        };
        format!("  {stage}: |\n    echo {stage} >> ~/logs/stages\n    {more}\n")
    }));
    let desk = desk_with(
        &model,
        &format!("sandbox: {{ allow: ['path:~/logs'] }}\nagent: {{ auto_approve: true }}\nhooks:\n{hooks}"),
    );
    let title = "It's \"$(touch pwned)\" `id`; \\";
    desk.sh("mkdir ~/logs");
    desk.kitty(&["orchestrator", "issue", "add", title]).ok();
    desk.server("start");
    let branch = desk.until_state("1", "completed")["branch"].clone();
    until("every hook has run", || desk.read("../home/logs/stages").lines().eq(stages));
    assert_eq!(
        desk.sh(&format!("git show {branch}:title; git ls-tree --name-only {branch}; ls ~")),
        format!("{title}\n1.txt\nREADME.md\ntitle\nlogs\n")
    );
    assert_lacks(desk.read("../home/logs/env"), KEY);
}

#[test]
fn a_failure_is_retried_in_the_same_session_until_the_limit_and_so_is_a_run_that_takes_too_long() {
    let mut faults = 2;
    let model = Model::answering(move |request| match request.brief() {
        brief if brief.contains("issue 2.") => Reply::error(400, "Never"),
        brief if brief.contains("issue 3.") => bash("sleep 100"),
        _ if faults > 0 => (faults -= 1, Reply::error(400, "Not yet")).1,
        _ => diligent(request),
    });
    let desk = desk_with(&model, "agent: { max_retry_attempts: 2, max_retry_backoff_ms: 1 }");
    desk.line("kitty orchestrator issue add One; kitty orchestrator issue add Two; kitty orchestrator server start")
        .ok();
    assert_eq!(desk.until_state("1", "pending_review")["attempts"], 3);
    let ticket = desk.until_state("2", "abandoned");
    assert_eq!((&ticket["attempts"], model.requests_of("issue 2.").len()), (&json!(3), 3));
    assert_has(words(&ticket["reason"]), "Never");
    desk.server("stop");
    desk.write_workflow("agent: { max_retry_attempts: 0, run_timeout_ms: 1500 }");
    desk.line("kitty orchestrator issue add Slow; kitty orchestrator server start").ok();
    assert_has(words(&desk.until_state("3", "abandoned")["reason"]), "ran out of time");
    assert_eq!(desk.count_of("sleep"), 0);
}

#[test]
fn an_issue_stops_at_its_limit_on_cost_and_is_not_retried() {
    let model =
        Model::answering(|_| Reply { input_tokens: Some(100_000), ..bash(&format!("echo {}", fastrand::u32(..))) });
    let desk = desk_with(&model, "agent: { max_cost: 2.5, max_retry_backoff_ms: 1 }");
    desk.write("../home/.kitty/models.toml", "[scripted]\nprice = { input = 10.0, output = 0.0 }");
    desk.line("kitty orchestrator issue add Dear; kitty orchestrator server start").ok();
    let ticket = desk.until_state("1", "failed");
    assert_eq!(json!([ticket["cost"], ticket["retry_at"], model.count()]), json!([3.0, null, 3]));
}

#[test]
fn issues_go_by_priority_wait_for_their_blockers_and_follow_their_files() {
    let model = Model::answering(diligent);
    let desk = desk_with(&model, "agent: { max_concurrent_agents: 1 }\ntracker: { skip_labels: wontfix }");
    let files = [
        ("1.md", "# Plain\n\nNo front matter."),
        ("Urgent one.MD", "\u{feff}---\r\nTitle: 2048\r\nPriority: URGENT\r\n---\r\n"),
        ("3.md", "---\ntitle: After\nblocked_by: #001\n---"),
        ("4.md", "---\ntitle: Held\nlabels:\n- bug\n- agent:blocked\nstate: Todo\n---\nText"),
        ("5.md", "---\ntitle: Skipped\nlabels: WontFix\n---"),
        ("6.md", "---\ntitle: [broken\n---"),
        ("7.md", "---\ntitle: Old\nstate: done\n---"),
    ];
    files.iter().for_each(|(name, text)| desk.write(&format!(".kitty/issues/{name}"), text));
    assert_has(desk.issue("list").ok().err, "6.md");
    desk.server("start");
    desk.until_state("1", "pending_review");
    assert_has(model.requests()[0].brief(), "2048");
    assert_eq!(desk.states(), "1 pending_review, Urgent one pending_review, 3 blocked, 4 blocked");
    assert_has(desk.server("status")["problems"].to_string(), "6.md");

    desk.line("kitty orchestrator issue review 1 --approve; kitty orchestrator issue retry 4 --mode unblock").ok();
    ["3", "4"].into_iter().for_each(|id| drop(desk.until_state(id, "pending_review")));
    assert_eq!(desk.read(".kitty/issues/4.md"), "---\ntitle: Held\nlabels: [\"bug\"]\nstate: Todo\n---\nText\n");
    desk.write(".kitty/issues/3.md", "---\ntitle: After\nstate: closed\n---");
    desk.until_state("3", "completed");
    desk.sh("rm .kitty/issues/[4-7].md");
    assert_has(desk.issue("add Next").ok().out, "Added issue 5");
}

#[test]
fn a_daemon_that_is_killed_at_random_moments_ships_each_issue_once() {
    let model = Model::answering(|request| match request.history().last().unwrap().0 {
        "result" => say("Done."),
        _ => bash("basename $PWD > done.txt"),
    });
    let desk = desk_with(
        &model,
        "agent: { max_concurrent_agents: 3, max_retry_backoff_ms: 50, test_command: test -s done.txt }",
    );
    (0..8).for_each(|_| drop(desk.issue("add Work").ok()));
    let mut random = fastrand::Rng::with_seed(11);
    for _ in 0..12 {
        desk.server("start");
        std::thread::sleep(std::time::Duration::from_millis(random.u64(..250)));
        desk.kill_daemon();
    }
    desk.server("start");
    for id in 1..=8 {
        desk.until_state(&id.to_string(), "pending_review");
        assert_eq!(
            desk.sh(&format!(
                "git rev-list --count main..kitty/issue-{id}-work; git show kitty/issue-{id}-work:done.txt"
            )),
            format!("1\nissue-{id}\n")
        );
    }
    model.assert_histories_were_sound();
}

#[test]
fn a_workers_tasks_stay_off_the_persons_board_and_what_needs_approval_is_refused() {
    let script = vec![
        task(json!({ "action": "create", "id": "T", "subject": "Theirs" })),
        bash("git push origin main"),
        using("cron", json!({ "action": "list" })),
        bash("touch x"),
    ];
    let model = Model::casting([("issue 1.", script)]);
    let desk = desk_with(&model, "agent: { permission_mode: bypassPermissions }").with("KITTY_MODE", "full");
    desk.line("kitty orchestrator issue add Work; kitty orchestrator server start").ok();
    desk.until_state("1", "pending_review");
    assert_has(&model.last().results()[1], "Nobody can approve");
    assert_has(&model.last().results()[2], "nothing called that");
    assert_lacks(desk.lkb("board").out, "Theirs");
    assert_has(desk.server("status")["problems"].to_string(), "agent.permission_mode is not a setting");
}
