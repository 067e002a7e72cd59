//! The operator's commands, and a worker's questions.

use super::*;

/// Its agent waits in a command until there is a file `go` in its workspace.
fn waiting_desk(settings: &str) -> (Desk, Model) {
    let model = Model::answering(|request| match request.replies_so_far() {
        0 => bash("until test -e go; do sleep 0.02; done"),
        _ => diligent(request),
    });
    let desk = desk_with(&model, settings);
    desk.line("kitty orchestrator issue add Slow; kitty orchestrator server start").ok();
    desk.until_ticket("1", |ticket| ticket["log"].to_string().contains("until test"));
    (desk, model)
}

pub fn asks_once(request: &Request) -> Reply {
    match request.replies_so_far() {
        0 if request.brief().contains("Unclear") => call("ask", json!({ "question": "Red or blue, @all?" })),
        _ => diligent(request),
    }
}

#[test]
fn a_hint_reaches_the_running_agent_once() {
    let (desk, model) = waiting_desk("");
    desk.line("for _ in 1 2; do kitty orchestrator issue inject 1 Mind the gap; done").ok();
    desk.issue("inject 1 ' '").fails(1, "no words");
    desk.line("touch $(kitty orchestrator issue workspace 1)/go").ok();
    desk.until_state("1", "pending_review");
    assert_eq!(model.last().text.matches("Mind the gap").count(), 1);
    desk.issue("inject 1 Late").fails(1, "retry --mode followup");
}

#[test]
fn a_pause_really_stops_the_agent_frees_its_slot_and_outlasts_a_restart() {
    let (desk, model) = waiting_desk("agent: { max_concurrent_agents: 1 }");
    desk.issue("add Next").ok();
    desk.issue("resume 1").fails(1, "is running");
    desk.issue("pause 1").ok();
    desk.until_state("2", "running");
    desk.issue("stop 2").ok();
    until("no command is left", || desk.count_of("sleep") + desk.count_of("bash") == 0);
    desk.kill_daemon();
    desk.server("start");
    assert_eq!(desk.states(), "1 paused, 2 failed");
    desk.issue("resume 1").ok();
    assert_eq!(desk.until_state("1", "pending_review")["attempts"], 1);
    assert_has(last_prompt(&model, "1"), "You were stopped");
}

#[test]
fn stopping_the_daemon_sets_its_runs_down_and_they_go_on_at_the_next_start() {
    let (desk, _model) = waiting_desk("");
    let session = desk.ticket("1")["session"].clone();
    desk.server("stop");
    assert_eq!(desk.states(), "1 queued");
    desk.server("start");
    assert_eq!(desk.until_state("1", "pending_review")["session"], session);
}

#[test]
fn a_rejection_goes_on_in_the_same_session_and_a_reset_starts_afresh_from_the_issue_as_it_is_now() {
    let model = Model::answering(diligent);
    let desk = desk_with(&model, "");
    desk.line("kitty orchestrator issue add Work; kitty orchestrator server start").ok();
    let first = desk.until_state("1", "pending_review");
    desk.issue("review 1 --reject 'Too short'").ok();
    assert_eq!(desk.until_state("1", "pending_review")["session"], first["session"]);
    assert_has(last_prompt(&model, "1"), "Too short");
    desk.write(".kitty/issues/1.md", "---\ntitle: Work\n---\nRewritten");
    desk.issue("retry 1 --mode reset").ok();
    assert_eq!(desk.until_state("1", "pending_review")["attempts"], 3);
    assert_has(last_prompt(&model, "1"), "Rewritten");
    assert_eq!(desk.sh("git show kitty/issue-1-work:1.txt kitty/issue-1_2-work:1.txt"), "work\nwork\nwork\n");
}

#[test]
fn a_worker_that_asks_holds_no_slot_and_the_first_answer_wins() {
    let model = Model::answering(asks_once);
    let desk = desk_with(&model, "agent: { max_concurrent_agents: 1 }");
    desk.line(
        "kitty orchestrator issue add Unclear; kitty orchestrator issue add Clear; kitty orchestrator server start",
    )
    .ok();
    desk.until_state("2", "pending_review");
    desk.kill_daemon();
    assert_has(desk.issue("clarify").ok().out, "Red or blue");
    desk.issue("clarify 1 --forward-to-author").fails(1, "no author");
    desk.issue("clarify 1 --answer Blue").ok();
    desk.issue("clarify 1 Red").fails(1, "no open question");
    desk.server("start");
    desk.until_state("1", "pending_review");
    assert_has(last_prompt(&model, "1"), "answers your question:\nBlue");
}

#[test]
fn a_question_that_nobody_answers_ends_as_the_workflow_says() {
    for (settings, state, told) in [
        ("operator_timeout_ms: 1", "pending_review", "Nobody has answered"),
        ("operator_timeout_ms: 1, on_timeout: Mark_Failed", "failed", ""),
        ("max_questions: 0", "verification_failed", "You can ask no more"),
    ] {
        let model = Model::answering(asks_once);
        let desk = desk_with(&model, &format!("clarification: {{ {settings} }}\nagent: {{ max_gate_retries: 0 }}"));
        desk.line("kitty orchestrator issue add Unclear; kitty orchestrator server start").ok();
        desk.until_state("1", state);
        assert_has(model.last().text, told);
    }
}

#[test]
fn a_takeover_pauses_the_worker_opens_its_session_and_hands_it_back() {
    let (desk, model) = waiting_desk("");
    desk.issue("takeover 1").fails(2, "needs a terminal");
    let mut terminal = Terminal::workbench(&desk, &model, &["orchestrator", "issue", "takeover", "1"]);
    terminal.wait_for("until test -e go");
    assert_eq!(desk.states(), "1 paused");
    terminal.submit("By hand");
    terminal.wait_for("Done with 1.");
    terminal.submit("/quit -y");
    terminal.wait_for("handed back");
    desk.until_state("1", "pending_review");
    assert_eq!(
        (last_prompt(&model, "1"), desk.sh("git show kitty/issue-1-slow:1.txt")),
        ("By hand".into(), "work\n".into())
    );
}

#[test]
fn files_that_go_and_come_back_or_another_workflow_change_nothing_that_a_person_has_decided() {
    let model = Model::answering(asks_once);
    let desk = desk_with(&model, "");
    desk.line("for title in Done Stopped Unclear; do kitty orchestrator issue add $title; done; kitty orchestrator issue stop 2").ok();
    desk.server("start");
    [("1", "pending_review"), ("3", "waiting")].into_iter().for_each(|(id, state)| drop(desk.until_state(id, state)));
    let before = desk.states();
    desk.sh("mv .kitty/issues ../away");
    until("that is a fault", || desk.server("status")["problems"].to_string().contains("has gone"));
    assert_eq!(desk.states(), before);
    desk.sh("mkdir .kitty/issues");
    desk.until_state("3", "abandoned");
    desk.sh("mv ../away/* .kitty/issues");
    until("all is as it was", || desk.states() == before);
    desk.server("stop");
    desk.line("mkdir sub; cp workflow.md sub; cd sub; kitty orchestrator issue list; kitty orchestrator issue list --workflow workflow.md").ok();
    assert_eq!(desk.states(), before);
}

#[test]
fn a_retry_waits_for_a_removal_hears_of_an_edit_and_leaves_a_branch_that_someone_has_checked_out() {
    let model = Model::answering(diligent);
    let desk = desk_with(&model, "hooks: { before_remove: 'until test -e $SIGNAL; do sleep 0.02; done' }");
    let desk = {
        let signal = desk.path("go");
        desk.with("SIGNAL", signal.display())
    };
    desk.line(&format!("kitty orchestrator issue add 'Work {KEY}'; kitty orchestrator server start")).ok();
    let branch = desk.until_state("1", "pending_review")["branch"].clone();
    assert_lacks(words(&branch), &KEY.to_lowercase()[..12]);
    desk.issue("review 1 --approve").ok();
    until("the hook runs", || desk.count_of("sleep") > 0);
    desk.write(".kitty/issues/1.md", "Work\n\nRewritten");
    desk.issue("retry 1").ok();
    desk.sh(&format!("git checkout -q --ignore-other-worktrees {branch}"));
    assert_eq!(desk.states(), "1 queued");
    desk.write("go", "");
    assert_has(words(&desk.until_state("1", "failed")["reason"]), "is checked out in");
    desk.line("git checkout -q main; kitty orchestrator issue retry 1").ok();
    desk.until_state("1", "pending_review");
    assert_has(last_prompt(&model, "1"), "Rewritten");
}
