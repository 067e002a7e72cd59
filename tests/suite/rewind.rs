//! Going back to an earlier prompt.

use crate::support::{Desk, Model, Terminal, assert_has, assert_lacks, bash, say};

/// Three prompts, each of which made a file.
fn after_three_prompts() -> Desk {
    let desk = Desk::new();
    desk.run(&Model::playing([bash("touch 1")]), &["make the first"]).ok();
    desk.run(&Model::playing([bash("touch 2")]), &["resume", "--last", "make the second"]).ok();
    desk.run(&Model::playing([bash("touch 3")]), &["resume", "--last", "make the third"]).ok();
    desk.sh("mv README.md mine");
    desk
}

#[test]
fn a_rewind_takes_the_files_the_conversation_or_both() {
    for (only, files, remembers) in [
        (&[][..], "1\nmine\n", false),
        (&["--files"], "1\nmine\n", true),
        (&["--conversation"], "1\n2\n3\nmine\n", false),
    ] {
        let (desk, model) = (after_three_prompts(), Model::playing([]));
        desk.kitty(&[&["rewind", "2"], only].concat()).ok();
        assert_eq!(desk.sh("ls"), files);
        desk.resume(&model).ok();
        assert_has(model.last().text, "make the first");
        assert_eq!(model.last().text.contains("make the second"), remembers);
    }
}

#[test]
fn prompts_are_listed_and_a_conflict_leaves_the_conversation_too() {
    let (desk, model) = (after_three_prompts(), Model::playing([]));
    assert_has(desk.kitty(&["rewind"]).ok().out, "make the third");
    desk.kitty(&["rewind", "4"]).fails(1, "there is no prompt 4");
    desk.write("3", "edited since");
    desk.kitty(&["rewind", "2"]).fails(1, "conflict in: 3");
    desk.resume(&model).ok();
    assert_has(model.last().text, "make the third");
    assert_eq!(desk.sh("ls"), "1\n2\n3\nmine\n");
}

#[test]
fn a_fork_branches_from_a_prompt_and_leaves_the_original() {
    let (desk, model) = (after_three_prompts(), Model::playing([]));
    let original = desk.latest_session();
    desk.kitty(&["sessions", "fork", &original, "--before", "3"]).ok();
    desk.resume(&model).ok();
    assert_has(model.last().text, "make the second");
    assert_lacks(model.last().text, "make the third");
    assert_has(desk.kitty(&["sessions", "export", &original]).ok().out, "make the third");
}

#[test]
fn the_workbench_rewinds_the_session_that_it_holds() {
    let (desk, model) = (after_three_prompts(), Model::playing([say("Carrying on.")]));
    let mut terminal = Terminal::workbench(&desk, &model, &["resume", "--last"]);
    terminal.wait_for("make the third");
    terminal.submit("/rewind 2");
    terminal.wait_for("The conversation is back before");
    assert_eq!(desk.sh("ls"), "1\nmine\n");
    terminal.submit(", but differently");
    terminal.wait_for("Carrying on.");
    assert_lacks(terminal.text(), "make the third");
    assert_has(model.last().text, "make the second, but differently");
    assert_lacks(model.last().text, "touch 2");
}

#[test]
fn the_latest_turn_does_not_take_in_those_that_were_rewound() {
    let desk = after_three_prompts();
    desk.kitty(&["rewind", "3", "--conversation"]).ok();
    desk.kitty(&["undo", "--turn"]).ok();
    assert_eq!(desk.sh("ls"), "1\n3\nmine\n");
}
