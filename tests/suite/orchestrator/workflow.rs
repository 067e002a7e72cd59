//! `workflow.md`.

use super::*;

#[test]
fn a_fault_stops_the_start_and_is_named() {
    let desk = desk_with(&Model::playing([]), "");
    let faults = [
        ("---\nagent:\n  max_turns: many\n---", "agent.max_turns"),
        ("---\nagent: [\n---", "line"),
        ("---\ntracker: { kind: jira }\n---", "tracker.kind must be"),
        ("---\ntracker: { kind: github, api_key: hunter2 }\n---", "give a variable"),
        ("---\ntracker: { kind: github, api_key: $UNSET }\n---", "$UNSET is not set"),
        ("---\ntracker: { kind: github }\n---", "no forge that kitty knows"),
        ("---\ntracker: { kind: gitea }\n---", "tracker.endpoint"),
        ("---\nagent: { model: $UNSET }\n---", "$UNSET is not set"),
        ("---\nsandbox: { allow: ['port:x'] }\n---", "sandbox.allow"),
        ("---\n---\n{{ issue.titel }}", "issue.titel"),
        ("---\n---\n{% for %}", "the prompt"),
        ("---\nqueue: { nats_url: 'nats://me:hunter2@127.0.0.1' }\n---", "as a $VARIABLE"),
        ("Only a prompt", "must start with its settings"),
    ];
    for (text, saying) in faults {
        desk.write("workflow.md", text);
        assert_lacks(desk.line("kitty orchestrator server start").fails(1, saying).err, "hunter2");
    }
    desk.line("rm workflow.md; kitty orchestrator server start").fails(1, "kitty orchestrator init");
    desk.line("kitty orchestrator init; KITTY_SANDBOX=none kitty orchestrator server start")
        .fails(1, "need the sandbox");
    desk.line("kitty worker").fails(1, "no work queue");
    assert_eq!(desk.server("status")["running"], false);
}

#[test]
fn it_is_reloaded_when_saved_keeps_the_last_good_one_and_cannot_widen_the_sandbox_so() {
    let model = Model::answering(diligent);
    let desk = desk_with(&model, "agent: { max_concurrent_agents: 0 }");
    desk.line("kitty orchestrator issue add One; kitty orchestrator server start").ok();
    desk.write("workflow.md", "\u{feff}\r\n---\r\nAgent:\r\n  Model: other\r\nhooks:\r\nsandbox: { allow: registries }\r\n---\r\nResolve issue {{ issue.id }}. Second {{ issue.title | upper }}\r\n");
    desk.until_state("1", "pending_review");
    assert_has(model.last().brief(), "Second ONE");
    assert_has(desk.server("status")["problems"].to_string(), "only at a restart");
    desk.write_workflow("agent: { max_turns: -1 }");
    until("the fault is reported", || desk.server("status")["problems"].to_string().contains("last good workflow"));
    desk.write(".kitty/issues/2.md", "Two");
    desk.until_state("2", "pending_review");
    assert_eq!(model.last().body["model"], "other");
}
