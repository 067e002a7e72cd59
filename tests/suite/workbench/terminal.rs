//! What terminals, multiplexers and input methods do to a full-screen program.

use serde_json::json;

use super::*;
use crate::support::key::*;

#[test]
fn the_terminal_is_restored_however_kitty_ends() {
    for signal in ["", "TERM", "INT", "HUP", "QUIT", "ABRT", "KILL"] {
        let desk = Desk::new();
        // A shell stays in charge of the terminal, as it does for a person.
        let argv = ["bash", "-c", "ulimit -c 0; \"$0\"; sleep 300", env!("CARGO_BIN_EXE_kitty")];
        let mut terminal = Terminal::start(&desk, &Model::playing([]), &argv);
        terminal.wait_for("ready");
        assert!(!terminal.is_restored());
        match signal {
            "" => terminal.press("\x03"),
            _ => desk.signal(desk.processes().iter().find(|(_, name)| name == "kitty").unwrap().0, signal),
        }
        until(&format!("restored after {signal:?}"), || {
            terminal.is_restored() && desk.count_of("restorer") + desk.count_of("kitty") == 0
        });
        assert_eq!(desk.home.join(".kitty/crashes").exists(), ["ABRT", "KILL"].contains(&signal));
        assert_eq!(desk.kitty(&["sessions", "--json"]).ok().out, "[]\n");
    }
}

#[test]
fn suspending_restores_the_terminal_and_continuing_redraws() {
    let desk = Desk::new();
    let mut terminal = Terminal::workbench(&desk, &Model::playing([]), &[]);
    terminal.paste("a draft");
    terminal.press("\x1a");
    until("it stops", || {
        terminal.is_restored() && desk.sh(&format!("cat /proc/{}/stat", terminal.pid())).contains(") T ")
    });
    desk.signal(terminal.pid(), "CONT");
    terminal.wait_for("a draft");
}

#[test]
fn the_window_can_shrink_to_one_cell_and_grow_again() {
    let desk = Desk::new();
    let mut terminal = Terminal::workbench(&desk, &Model::playing([say("中文 answer")]), &[]);
    terminal.submit("ask");
    terminal.wait_for("中文 answer");
    for (columns, rows) in [(1, 1), (2, 9), (60, 2), (80, 24)] {
        terminal.resize(columns, rows);
        let drawn = terminal.raw().len();
        terminal.press("x");
        until("a frame", || terminal.raw().len() > drawn);
    }
    terminal.wait_for("xxxx");
    assert_eq!(terminal.text().matches("中文 answer").count(), 1);
}

#[test]
fn scrolling_up_holds_its_place_while_text_streams_and_only_changes_are_sent() {
    let (reply, stream) = Reply::streamed();
    let (desk, model) = (Desk::new(), Model::playing([reply, gate()]));
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.submit("go");
    stream.send(numbered(100, "early")).unwrap();
    terminal.wait_for("early 99.");
    terminal.press(PAGE_UP);
    terminal.wait_for("↓ more");
    let conversation = |terminal: &Terminal| terminal.text().lines().take(24).collect::<String>();
    let (held, sent) = (conversation(&terminal), terminal.raw().len());
    (0..50).for_each(|piece| stream.send(format!("\nlater {piece}\n\n```sh\nls\n```\n")).unwrap());
    drop(stream);
    terminal.wait_for("ready");
    assert_eq!(conversation(&terminal), held);
    assert_lacks(&terminal.raw()[sent..], "early");
    terminal.press(&PAGE_DOWN.repeat(20));
    terminal.wait_for("later 49");
}

#[test]
fn fifty_pasted_lines_are_one_block_whether_or_not_the_terminal_marks_them() {
    let lines = numbered(50, "\tpasted with a line long enough to pass a kilobyte");
    for is_marked in [true, false] {
        let (desk, model) = (Desk::new(), Model::playing([]));
        let mut terminal = Terminal::workbench(&desk, &model, &[]);
        let sent = format!("see:\n{lines}").replace('\n', "\r");
        if is_marked {
            terminal.paste(&sent)
        } else {
            terminal.press(&sent)
        }
        terminal.wait_for("[paste 1: 51 lines]");
        assert_eq!(model.count(), 0);
        terminal.press(ENTER);
        terminal.wait_for("ALL-DONE");
        assert_eq!(model.last().said_by("user"), [format!("see:\n{}", lines.trim_end())]);
    }
}

#[test]
fn editing_goes_by_grapheme_and_the_real_cursor_stays_at_the_caret() {
    let (desk, model) = (Desk::new(), Model::playing([]));
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    let row = terminal.find("Describe a task").1 as u16;
    terminal.press("한글👩‍👩‍👧‍👦9\u{202f}AM");
    for (keys, column) in [("", 13), (&LEFT.repeat(4), 9), (LEFT, 7), (LEFT, 5), (RIGHT, 7), ("\x1b[3~\x7f", 5)] {
        terminal.press(keys);
        until(&format!("the cursor at {column}"), || {
            terminal.screen().cursor_position() == (row, column) && !terminal.screen().hide_cursor()
        });
    }
    terminal.press(ENTER);
    terminal.wait_for("ALL-DONE");
    assert_eq!(model.last().said_by("user"), ["한9\u{202f}AM"]);
}

#[test]
fn a_new_line_has_a_key_that_works_in_tmux_and_is_shown() {
    let (desk, model) = (Desk::new(), Model::playing([]));
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.wait_for("Ctrl+J new line");
    terminal.press(&["one", &ctrl('j'), "two\x1b\rthree\x1b[13;2ufour", ENTER].concat());
    terminal.wait_for("ALL-DONE");
    assert_eq!(model.last().said_by("user"), ["one\ntwo\nthree\nfour"]);
}

#[test]
fn a_wrapped_command_is_copied_as_its_source_through_the_terminal() {
    let command = format!("cargo test {}\\\n  --last", "--some-long-flag\t".repeat(12));
    let answer =
        format!("Run **this**:\n\n1. Now:\n   ```sh\n   {}\n   ```\n\nThe end.", command.replace('\n', "\n   "));
    let (desk, model) = (Desk::new().with("SSH_TTY", "/dev/pts/9"), Model::playing([say(&answer)]));
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.submit("go");
    terminal.wait_for("ready");
    let (start, end) = (terminal.find("cargo test"), terminal.find("--last"));
    assert!(end.1 > start.1);
    assert_eq!(terminal.copied_by(|terminal| terminal.drag((1, start.1), (95, end.1))), command);
    let word = terminal.find("this");
    assert_eq!(terminal.copied_by(|terminal| terminal.drag(word, (word.0 + 3, word.1))), "**this**");
    assert_eq!(terminal.copied_by(|terminal| terminal.press(&[&ctrl('o'), "c"].concat())), command);
    assert_eq!(terminal.copied_by(|terminal| terminal.press("y")), answer);

    terminal.press(ESC);
    terminal.submit("/mouse");
    until("the terminal can select", || terminal.screen().mouse_protocol_mode() == vt100::MouseProtocolMode::None);
}

#[test]
fn no_text_from_a_model_a_file_or_a_command_reaches_the_terminal_as_a_sequence() {
    let hostile = "\x1b]0;TITLE\x07 \x1b]52;c;RVZJTA==\x07 \x1bP+q\x1b\\ \x1b[?9001h \u{9b}31m \x0e\x08\u{202e} end";
    let (reply, stream) = Reply::streamed();
    let markdown = format!(
        "{hostile}\n\n&#27;]0;TITLE&#7; [a](<&#27;[?9001h>) `{hostile}`\n\n```{hostile}\n{hostile}\n```\n\n|{hostile}|\n|-|\n|&#155;|"
    );
    let script = [
        Reply { reasoning: hostile.into(), ..call("write", json!({ "path": hostile, "content": hostile })) },
        bash("cat ./*end; ls; git checkout -qb $'b\u{9b}31m'").and(call(hostile, json!({ "path": hostile }))),
        call("ask", json!({ "question": markdown, "choices": [hostile] })),
        reply,
    ];
    let (desk, model) = (Desk::new(), Model::playing(script));
    let mut terminal = Terminal::open(&desk, &desk.variables_for(&model), &[KITTY, "--mode", "full"], (200, 70));
    terminal.wait_for("ready");
    terminal.press(&[ctrl('x'), ctrl('o')].concat());
    terminal.submit(hostile);
    terminal.wait_for("The model asks");
    terminal.press(ENTER);
    markdown.split_inclusive('\x1b').for_each(|piece| stream.send(piece.into()).unwrap());
    drop(stream);
    ["ready", "Diff 1", "\\u{1b}]0;TITLE\\u{7}"].into_iter().for_each(|text| terminal.wait_for(text));
    terminal.press(&[F4, "t"].concat());
    terminal.wait_for("what this did");
    terminal.press(&[F2, "@"].concat());
    terminal.wait_for("@README.md");
    terminal.press(&ctrl('t'));
    terminal.wait_for("this one");

    // All that kitty itself sends: modes, the cursor, colours, erasing and scrolling, and the bell.
    let own = regex::Regex::new(r"\x1b\[(\?(7|25|100[0246]|1049|2004|2026)[hl]|[0-9;]*[HmXr])").unwrap();
    let raw = terminal.raw();
    let rest = own.replace_all(&raw[..raw.rfind("\x1b[?2026l").unwrap()], "");
    let controls: String = rest.chars().filter(|c| (c.is_control() && *c != '\n') || *c == '\u{202e}').collect();
    assert_eq!(controls, "\x07");
}

#[test]
fn idle_it_draws_nothing_and_no_thread_runs() {
    let desk = Desk::new();
    let mut terminal =
        Terminal::open(&desk, &desk.variables_for(&Model::playing([bash("echo a > a.rs")])), &[KITTY], (160, 45));
    terminal.wait_for("ready");
    terminal.submit("go");
    ["ALL-DONE", "ready", "Diff 1"].into_iter().for_each(|text| terminal.wait_for(text));
    let activity =
        || (terminal.raw().len(), desk.sh(&format!("cat /proc/{}/task/*/schedstat || true", terminal.pid())));
    until("a second of nothing", || {
        let before = activity();
        std::thread::sleep(std::time::Duration::from_secs(1));
        activity() == before
    });
}

#[test]
fn any_keys_and_clicks_at_any_size_leave_it_running() {
    let script = || {
        [
            bash("seq 40 > a.txt; echo 中文 > b.txt"),
            say("# A\n\n|a|b|\n|-|-|\n|中|d|\n\n- ```sh\n  ls\n  ```"),
            bash("git push"),
        ]
    };
    let keys = [
        UP, DOWN, LEFT, RIGHT, PAGE_UP, PAGE_DOWN, ESC, ESC, ENTER, F1, F2, F4, F4, "\x1b[9u", "\x0f", "\x06", "\x12",
        "\x14", "\x18z", "\x7f",
    ];
    let mut random = fastrand::Rng::with_seed(11);
    let (desk, model) = (Desk::new(), Model::playing(script().into_iter().chain(script())));
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.submit("go");
    terminal.wait_for("Diff 2");
    for _ in 0..60 {
        let (columns, rows) = ([1, 2, 7, 30, 80, 140][random.usize(..6)], [1, 2, 5, 7, 12, 40][random.usize(..6)]);
        terminal.resize(columns, rows);
        for _ in 0..25 {
            let mut cell = || (random.usize(..usize::from(columns) + 1), random.usize(..usize::from(rows) + 1));
            let (from, to) = (cell(), cell());
            match random.usize(..10) {
                0 => terminal.drag(from, to),
                1 => terminal.press(&format!("\x1b[<{};{};{}M", random.u8(64..66), from.0 + 1, from.1 + 1)),
                2..5 => terminal
                    .press(["n", "p", "w", "t", "v", "c", "s", "y", "x", "G", "g", "@", "中"][random.usize(..13)]),
                _ => terminal.press(keys[random.usize(..keys.len())]),
            }
        }
        let drawn = terminal.raw().len();
        terminal.press(&ctrl('l'));
        until("a frame", || terminal.raw().len() > drawn);
    }
    terminal.resize(80, 24);
    terminal.press(&[ESC, ESC, ESC, F1].concat());
    terminal.wait_for("Anywhere");
    assert!(!desk.home.join(".kitty/crashes").exists());
}

#[test]
fn a_paste_that_is_cut_off_does_not_take_the_keyboard_with_it() {
    let desk = Desk::new();
    let mut terminal = Terminal::workbench(&desk, &Model::playing([]), &[]);
    terminal.press("\x1b[200~half a paste");
    std::thread::sleep(std::time::Duration::from_millis(2500));
    terminal.press(" and more");
    terminal.wait_for("half a paste and more");
}
