use serde_json::json;

use super::gate;
use crate::support::key::*;
use crate::support::*;

#[test]
fn the_pane_follows_other_processes_the_files_and_the_death_of_an_agent() {
    let desk = Desk::new();
    let mut terminal = Terminal::workbench(&desk, &Model::playing([]), &[]);
    terminal.submit("/lkb board");
    terminal.wait_for("No tasks yet");
    let a = desk.add_task("Alpha --check true");
    terminal.wait_for(&format!("{a} ready"));
    desk.lkb("complete Alpha").ok();
    terminal.wait_for(&format!("{a} verified"));
    desk.sh("mkdir -p new/deep");
    desk.write("new/deep/file", "");
    terminal.wait_for(&format!("{a} needs recheck"));
    terminal.press(ENTER);
    terminal.wait_for("last ran: new/deep/file");
    desk.sh("rm new/deep/file");
    terminal.wait_for("Its check passed on the files as they are now");
    terminal.press(ESC);

    let b = desk.add_task("Beta");
    let model = Model::playing([task(json!({ "action": "claim" })), gate()]);
    let mut other = desk.spawn(&model, &["work on it"]);
    terminal.wait_for(&format!("{b} running"));
    other.kill().and_then(|()| other.wait()).unwrap();
    terminal.wait_for(&format!("{b} ready"));
}

#[test]
fn cards_are_added_edited_linked_filtered_and_handed_over_from_the_keyboard() {
    let (desk, model) = (Desk::new(), Model::playing([say("done?"), bash("echo by-agent > wanted")]));
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.press(&[F3, "aFirst", ENTER].concat());
    terminal.wait_for("To do 1");
    terminal.press(&["aSecond", DOWN, "test -e wanted", DOWN, "../out", ENTER].concat());
    terminal.wait_for("outside the workspace");
    terminal.press(&[&ctrl('u'), ENTER].concat());
    terminal.wait_for("To do 2");
    terminal.press(&["fdone", &ctrl('u'), "seco", ENTER].concat());
    terminal.wait_for("To do 1");
    terminal.press(&["e thing", ENTER].concat());
    terminal.wait_for("○ Second thing");
    terminal.press(&["lFirst", ENTER].concat());
    terminal.wait_for("waits for");
    terminal.press(&[ESC, UP, "D"].concat());
    terminal.wait_for("done, no check");
    terminal.press(&[LEFT, "S"].concat());
    terminal.wait_for("2/2");
    terminal.press(ENTER);
    terminal.wait_for("Evidence");
    terminal.press("G");
    terminal.wait_for("+by-agent");
    assert_has(&model.last().said_by("user")[0], "Second thing");
    terminal.press(&[ESC, "X", DOWN, ENTER].concat());
    terminal.wait_for("1/1");
    assert_eq!(desk.statuses(), "First done");
}

#[test]
fn a_goal_keeps_the_agent_working_and_chat_shows_the_progress() {
    let (desk, model) = (Desk::new(), Model::playing([gate(), say("done?"), bash("echo 'it is' > wanted")]));
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.submit("/goal don't stop --check grep -q 'it is' wanted");
    terminal.wait_for("0/1  ● don't stop");
    desk.write("go", "");
    ["1/1  ✓ 1 verified", "ALL-DONE", "ready"].into_iter().for_each(|text| terminal.wait_for(text));
    terminal.submit("/undo");
    terminal.wait_for("0/1  ✗ 1 failed");
}

#[test]
fn a_check_that_the_person_started_can_be_interrupted() {
    let desk = Desk::new();
    desk.add_task("Slow --check 'sleep 600'");
    let mut terminal = Terminal::workbench(&desk, &Model::playing([]), &[]);
    terminal.submit("/lkb complete Slow");
    until("the check began", || desk.count_of("sleep") == 1);
    terminal.press(ESC);
    terminal.wait_for("interrupted");
    assert_eq!((desk.count_of("sleep"), desk.statuses().as_str()), (0, "Slow ready"));
}

#[test]
fn bare_lkb_shows_the_state_and_switches_it() {
    let (desk, model) = (Desk::new(), Model::playing([say("one"), say("two")]));
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    for (was, is, answer) in [("on", "off", "one"), ("off", "on", "two")] {
        terminal.submit("/lkb ");
        terminal.wait_for(&format!("LKB is {was}. The board"));
        terminal.press(&[DOWN, ENTER].concat());
        terminal.wait_for(&format!("/lkb {is}"));
        terminal.submit("go");
        terminal.wait_for(answer);
        assert_eq!(model.last().text.contains("task board"), is == "on");
    }
}

#[test]
fn an_interrupted_goal_frees_its_card_and_a_queued_one_comes_back_with_its_check() {
    let (desk, model) = (Desk::new(), Model::playing([gate()]));
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.submit("/goal first --check false");
    terminal.wait_for("waiting-2");
    terminal.submit("/goal second --check git diff --check HEAD");
    terminal.wait_for("afterwards: second");
    terminal.press(ESC);
    ["› /goal second --check git diff --check HEAD", "interrupted"]
        .into_iter()
        .for_each(|text| terminal.wait_for(text));
    assert_eq!(desk.statuses(), "first ready, second ready");
    terminal.press(ENTER);
    terminal.wait_for("1/2");
}

#[test]
fn a_dialog_acts_on_the_plan_that_was_shown_and_a_card_with_no_check_is_not_ticked_for_the_agent() {
    let (desk, model) = (Desk::new(), Model::playing([say("Which database?")]));
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    desk.add_task("Migrate");
    terminal.wait_for("0/1  ○ Migrate");
    terminal.press(&[F3, "S"].concat());
    until("the agent has answered", || model.count() == 1 && desk.statuses() == "Migrate ready");
    terminal.press("pAband");
    desk.lkb("plan new Two").ok();
    terminal.press(ENTER);
    until("the first is abandoned", || desk.lkb("plan list --json").json()[0]["state"] == "abandoned");
    assert_eq!(desk.lkb("plan current --json").json()["state"], "active");
}
