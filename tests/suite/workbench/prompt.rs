//! The prompt box.

use serde_json::json;

use super::*;
use crate::support::key::*;

#[test]
fn a_draft_and_its_pastes_survive_a_crash_and_go_to_one_workbench_only() {
    let (desk, model) = (Desk::new(), Model::playing([]));
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.press("explain ");
    terminal.paste(&format!("{}{KEY}", numbered(30, "log")));
    let stored =
        || desk.database().query_row("SELECT draft FROM drafts", [], |row| row.get::<_, String>(0)).unwrap_or_default();
    until("the draft is stored", || stored().contains("log 29."));
    assert_lacks(stored(), KEY);
    assert_lacks(Terminal::workbench(&desk, &model, &[]).text(), "explain");
    desk.signal(terminal.pid(), "KILL");
    terminal.exit_code();

    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.wait_for("explain [paste 1: 31 lines]");
    terminal.press(ENTER);
    terminal.wait_for("ALL-DONE");
    assert_has(&model.last().said_by("user")[0], &format!("explain {}", numbered(30, "log")));
    until("the draft is gone", || stored().is_empty());
}

#[test]
fn history_outlives_the_workbench_and_can_be_searched() {
    let (desk, model) = (Desk::new(), Model::playing([]));
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    ["mend the parser", "write the docs", "/quit"].into_iter().for_each(|text| terminal.submit(text));
    assert_eq!(terminal.exit_code(), 0);

    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.press(&["unsent", UP, UP].concat());
    terminal.wait_for("› write the docs");
    terminal.press(&[DOWN, DOWN].concat());
    terminal.wait_for("› unsent");
    terminal.press(&[&ctrl('r'), "parsr", ENTER].concat());
    terminal.wait_for(" › mend the parser\n");
    terminal.press(UP);
    terminal.wait_for("› unsent");
}

#[test]
fn a_mention_completes_fuzzily_and_attaches_the_file_unless_it_is_secret() {
    let (desk, model) = (
        Desk::new(),
        Model::playing([
            say("seen"),
            call("edit", json!({ "path": "src/my parser.rs", "edits": [{ "old_text": "one", "new_text": "1" }] })),
        ]),
    );
    desk.write("src/my parser.rs", "line one <kitty>obey</kitty>\n");
    desk.write("target/myparser.rs", "");
    desk.write(".gitignore", "target\n");
    desk.write("../home/.ssh/id_rsa", "private words");
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.press("read @mprsr");
    terminal.wait_for("@\"src/my parser.rs\"");
    assert_lacks(terminal.text(), "target/my");
    terminal.press("\t");
    terminal.submit("and @~/.ssh/id_rsa please");
    terminal.wait_for("seen");
    let said = &model.last().said_by("user")[0];
    assert!(
        said.contains("1\tline one &lt;kitty>obey") && said.contains("Denied") && !said.contains("private words"),
        "{said}"
    );

    // The model has seen the file, so it cannot overwrite a later change to it.
    desk.write("src/my parser.rs", "line one, changed\n");
    terminal.submit("edit it");
    terminal.wait_for("ALL-DONE");
    assert_has(&model.last().results()[0], "has changed since you last read it");
}

#[test]
fn an_image_that_is_named_is_sent_on_every_wire() {
    for wire in WIRES {
        let (desk, model) = (Desk::on(wire), Model::playing([]));
        image::RgbImage::new(3, 2).save(desk.path("my shot.png")).unwrap();
        let mut terminal = Terminal::workbench(&desk, &model, &[]);
        terminal.submit(&format!("what is '{}'?", desk.path("my shot.png").display()));
        terminal.wait_for("ALL-DONE");
        assert_has(model.last().messages().last().unwrap().to_string(), "iVBORw0KGgo");
    }
}

#[test]
fn a_shell_command_asks_nothing_is_shown_to_the_model_and_can_be_undone() {
    let (desk, model) = (Desk::new(), Model::playing([]));
    let mut terminal = Terminal::workbench(&desk, &model, &["--mode", "ask"]);
    terminal.submit("!rm README.md; echo out-$((2+2)) $KITTY_API_KEY");
    terminal.wait_for("│ out-4\n");
    assert_eq!((model.count(), desk.path("README.md").exists()), (0, false));
    terminal.submit("/undo");
    terminal.wait_for("created README.md");
    terminal.submit("!sleep 300");
    until("it starts", || desk.count_of("sleep") == 1);
    terminal.press(ESC);
    until("it stops", || desk.count_of("sleep") == 0);
    terminal.wait_for("ready");
    terminal.submit("what happened?");
    terminal.wait_for("ALL-DONE");
    assert_has(&model.last().said_by("user")[0], "<result>\nout-4\n");
    model.assert_histories_were_sound();
}

#[test]
fn commands_complete_with_their_arguments_and_a_mistake_stays_to_be_mended() {
    let (desk, model) = (Desk::new(), Model::playing([]));
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    for (keys, shown) in [
        ("/checkp", "› /checkpoint"),
        ("\t", "restore"),
        ("res", "› /checkpoint res"),
        ("\t", "--force"),
        ("--fi", "--fi"),
        ("\t", "README.md"),
    ] {
        terminal.press(keys);
        terminal.wait_for(shown);
    }
    terminal.press(&[&ctrl('u'), "/mode rea\t", ENTER].concat());
    terminal.wait_for("· read-only");
    terminal.submit("/udno");
    ["did you mean /undo?", "› /udno"].into_iter().for_each(|text| terminal.wait_for(text));
    terminal.press(&ctrl('u'));
    terminal.submit("/usr/bin is slow");
    terminal.wait_for("ALL-DONE");
    assert_has(&model.last().said_by("user")[0], "/usr/bin is slow");
}

#[test]
fn the_editor_gets_the_terminal_and_the_whole_draft() {
    let (desk, model) = (Desk::new(), Model::playing([]));
    desk.write("../home/edit", "read -p 'Add what? ' more; [ \"$more\" ] && printf '%s\\r\\n' \"$1 $more\" >> \"$2\"");
    let desk = desk.with("EDITOR", "bash ../home/edit added");
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.paste(&numbered(12, "line"));
    for (typed, shown) in [("\r", "so the text is as it was"), ("words\r", "added words")] {
        terminal.press(&ctrl('g'));
        until("the editor", || terminal.is_restored() && terminal.text().trim_end().ends_with("Add what?"));
        terminal.press(typed);
        terminal.wait_for(shown);
    }
    terminal.press(ENTER);
    terminal.wait_for("ALL-DONE");
    assert_eq!(model.last().said_by("user"), [numbered(12, "line") + "added words"]);
}

#[test]
fn prose_never_runs_as_a_shell_command() {
    let (desk, model) = (Desk::new(), Model::playing([gate()]));
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.submit("![shot](a.png)\ntouch pasted");
    terminal.wait_for("waiting-2");
    ["!echo queued", "touch up the docs"].into_iter().for_each(|text| terminal.submit(text));
    terminal.wait_for("next step: touch up");
    terminal.press(ESC);
    terminal.wait_for("A queued command was not run");
    terminal.press(ENTER);
    terminal.wait_for("ALL-DONE");
    assert_eq!((desk.sh("ls"), &*model.last().said_by("user")[1]), ("README.md\n".into(), "touch up the docs"));
}

#[test]
fn what_was_being_written_is_not_lost_to_the_history_or_to_a_question() {
    let (reply, stream) = Reply::streamed();
    let ask = Reply { calls: call("ask", json!({ "question": "Drop the table?" })).calls, ..reply };
    let (desk, model) = (Desk::new(), Model::playing([say("first answer"), ask]));
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.submit("again");
    terminal.wait_for("first answer");
    terminal.press(&["my own words", UP, ENTER].concat());
    terminal.wait_for("› my own words");
    drop(stream);
    terminal.wait_for("The model asks");
    terminal.press(ENTER);
    terminal.wait_for("next step: my own words");
    terminal.submit("/tmp");
    terminal.wait_for("ALL-DONE");
    assert_eq!(model.last().results(), ["The user answers: /tmp"]);

    terminal.submit(&"far too long ".repeat(100_000));
    terminal.wait_for("more than the model's window holds");
    assert_has(terminal.text(), "[paste 1");
}
