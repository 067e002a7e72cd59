//! Reading the conversation.

use super::*;
use crate::support::key::*;

#[test]
fn a_resumed_session_is_scrolled_and_searched_back_to_its_start() {
    let desk = Desk::new();
    let steps = (0..300).map(|step| bash(&format!("echo mark-$(({step}+1000)); echo second line")));
    desk.results_of(steps);
    let mut terminal = Terminal::workbench(&desk, &Model::playing([]), &["resume"]);
    terminal.wait_for("ALL-DONE");
    assert_lacks(terminal.text(), " 0% of");
    terminal.press(&PAGE_UP.repeat(16));
    terminal.wait_for("▌ do the task");

    let mut terminal = {
        terminal.submit("/quit");
        terminal.exit_code();
        Terminal::workbench(&desk, &Model::playing([]), &["resume"])
    };
    terminal.press(&[&ctrl('f'), "MARK"].concat());
    terminal.wait_for("no match");
    terminal.press(&[&ctrl('u'), "mark-100"].concat());
    ["│ mark-1009", "1 of 10"].into_iter().for_each(|text| terminal.wait_for(text));
    terminal.press(&UP.repeat(9));
    ["│ mark-1000", "10 of 10"].into_iter().for_each(|text| terminal.wait_for(text));
}

#[test]
fn reasoning_and_calls_are_one_line_until_they_are_opened() {
    let thinking = Reply {
        reasoning: "First thought.\n\nSecond thought.".into(),
        ..bash("echo out-$((1+1)); echo more; echo new >> README.md")
    };
    let (desk, model) = (Desk::new(), Model::playing([thinking]));
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.submit("go");
    ["ALL-DONE", "2 lines"].into_iter().for_each(|text| terminal.wait_for(text));
    ["Second thought", "out-2"].into_iter().for_each(|text| assert_lacks(terminal.text(), text));
    terminal.click("∴ thinking");
    terminal.wait_for("Second thought");
    terminal.click("✓ bash");
    ["│ out-2", "│ +new"].into_iter().for_each(|text| terminal.wait_for(text));
    terminal.click("✓ bash");
    terminal.wait_until_gone("+new");
}

#[test]
fn code_is_highlighted_as_it_streams() {
    let (reply, stream) = Reply::streamed();
    let (desk, model) = (Desk::new(), Model::playing([reply]));
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.submit("go");
    for (code, keyword) in [
        ("```ts\ninterface A {}\n", "interface"),
        ("export const b = 1\n", "export"),
        ("```\n```Dockerfile\nFROM debian\n", "FROM"),
    ] {
        stream.send(code.into()).unwrap();
        let colour = |text| {
            let (column, row) = terminal.find(text);
            terminal.screen().cell(row as u16, column as u16).unwrap().fgcolor()
        };
        until(&format!("{keyword} in colour"), || colour(keyword) != colour("scripted"));
    }
}

#[test]
fn reports_say_what_fills_the_window_and_the_session_is_exported() {
    let (desk, model) = (Desk::new(), Model::playing([bash("seq 4000")]));
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.submit("count");
    terminal.wait_for("ALL-DONE");
    for (command, shown) in [
        ("/context", "tool results"),
        ("/tools", "Replace text in"),
        ("/export talk.md", "Saved to talk.md"),
        ("/doctor", "answered in"),
    ] {
        terminal.submit(command);
        terminal.wait_for(shown);
    }
    assert_has(desk.read("talk.md"), "## You\n\ncount");
}

#[test]
fn the_split_can_be_dragged_and_zoomed() {
    let desk = Desk::new();
    let mut terminal = Terminal::open(&desk, &desk.variables_for(&Model::playing([])), &[KITTY], (160, 30));
    let divider = terminal.find("│ Turn");
    terminal.drag(divider, (48, divider.1));
    until("the divider moves", || terminal.find("│ Turn").0 == 48);
    terminal.press(&[&ctrl('x'), "z"].concat());
    terminal.wait_until_gone("Turn");
    terminal.click("Diff");
    terminal.wait_until_gone("Describe a task");
    assert_eq!(terminal.find("Turn").0, 1);
}
