//! The Issues pane.

use super::*;
use crate::support::key::*;

#[test]
fn issues_are_added_answered_reviewed_and_taken_over_by_key() {
    let model = Model::answering(direct::asks_once);
    let desk = desk_with(&model, "");
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.press(F6);
    terminal.wait_for("No issues");
    for title in ["--plain \x07", "Unclear"] {
        terminal.press("n");
        terminal.wait_for("A new issue");
        terminal.paste(title);
        terminal.press(ENTER);
        terminal.wait_for(&format!("queued   {}", title.trim_end_matches([' ', '\x07'])));
    }
    terminal.press("S");
    terminal.wait_for("1 waiting · 1 pending review");
    assert!(terminal.find("asks").1 < terminal.find("review   --plain").1);

    terminal.press(UP);
    terminal.wait_for("Red or blue");
    terminal.press(ENTER);
    terminal.wait_for("> ask");
    terminal.press("m");
    terminal.wait_for("Answer issue 2");
    terminal.submit("-blue");
    terminal.wait_for("Done with 2.");
    assert_has(last_prompt(&model, "2"), "-blue");
    terminal.wait_for("review   Unclear");

    terminal.press("t");
    terminal.wait_for("/close hands it back");
    terminal.submit("One more line");
    until("that is done", || model.last().said_by("user").len() == 3 && model.last().results().len() == 3);
    terminal.wait_for("ready");
    assert_eq!(desk.ticket("2")["state"], "paused");
    terminal.submit("/close -y");
    desk.until_state("2", "pending_review");
    assert_eq!(desk.sh("git show kitty/issue-2-unclear:2.txt"), "work\nwork\n");
}

#[test]
fn views_of_the_issues_pane() {
    let model = Model::answering(direct::asks_once);
    let desk = desk_with(&model, "agent: { max_concurrent_agents: 1 }");
    let drafts = [
        "'Add a dark theme'",
        "'Unclear colour of the banner'",
        "'Document the theme' --blocked-by 1",
        "'Fix the typo in the README'",
    ];
    drafts.iter().for_each(|draft| drop(desk.issue(&format!("add {draft}")).ok()));
    desk.server("start");
    desk.until_state("4", "pending_review");
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.press(F6);
    terminal.wait_for("2 pending review");
    terminal.press(DOWN);
    terminal.press("v");
    terminal.wait_for("Approve it");
    terminal.press(ENTER);
    terminal.wait_for("1 completed");
    terminal.press("g");
    terminal.wait_for("Red or blue");
    terminal.assert_view("issues");
}
