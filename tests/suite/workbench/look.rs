//! Themes and keymaps.

use vt100::Color;

use super::*;
use crate::support::key::*;

fn background(terminal: &Terminal) -> Color {
    terminal.screen().cell(2, 0).unwrap().bgcolor()
}

#[test]
fn a_theme_inherits_reloads_when_saved_and_outlasts_a_mistake() {
    let desk = Desk::new().with("COLORTERM", "truecolor");
    let theme = |text: &str| desk.write("../home/.kitty/themes/Mine.toml", text);
    theme("\u{feff}Inherits = \"Light\"\r\n\r\n[Palette]\r\nBackground = \"#010203\"\r\n");
    let mut terminal = Terminal::workbench(&desk, &Model::playing([]), &[]);
    terminal.submit("/theme");
    terminal.press(DOWN);
    until("the preview", || background(&terminal) == Color::Rgb(255, 255, 255));
    terminal.press(ESC);
    until("the theme is as it was", || background(&terminal) == Color::Rgb(0x14, 0x16, 0x1b));
    terminal.submit("/theme mine");
    until("the chosen theme", || background(&terminal) == Color::Rgb(1, 2, 3));
    assert_eq!(terminal.screen().cell(2, 0).unwrap().fgcolor(), Color::Rgb(0x1f, 0x24, 0x30));
    assert_has(desk.read("../home/.kitty/config.toml"), "theme = \"mine\"");

    theme("[palette]\nbackground = \"#040506\"\n");
    until("the saved theme", || background(&terminal) == Color::Rgb(4, 5, 6));
    for (text, said) in [
        ("[styles]\n\nheadng = \"red\"", "toml:3: there is no style headng; did you mean heading?"),
        ("[styles]\ntext = \"red on nothing\"", "toml:2: nothing is not in the palette"),
        ("\n\n\ninherits = \"mine\"", "toml:4: mine inherit"),
        ("[palette\n", "toml:1:"),
    ] {
        theme(text);
        until(said, || terminal.text().split_whitespace().collect::<String>().contains(&said.replace(' ', "")));
        assert_eq!(background(&terminal), Color::Rgb(4, 5, 6));
    }
}

#[test]
fn colours_are_only_those_that_the_terminal_has() {
    let colours = regex::Regex::new(r"\x1b\[(?:[0-9];)*((?:38|48);[25]|[349][0-7])(?:;[0-9]+)*m").unwrap();
    for (name, value, kinds) in [
        ("NO_COLOR", "1", ""),
        ("TERM", "linux", "named"),
        ("TERM", "xterm-256color", "5"),
        ("COLORTERM", "truecolor", "2"),
    ] {
        let desk = Desk::new().with(name, value);
        let mut terminal = Terminal::workbench(&desk, &Model::playing([bash("echo 'fn a() {}' > a.rs")]), &[]);
        terminal.submit("go");
        terminal.wait_for("Diff 1");
        terminal.press(F4);
        terminal.wait_for("+ fn a()");
        let raw = terminal.raw();
        let used = colours
            .captures_iter(&raw)
            .map(|found| found[1].split_once(';').map_or("named", |(_, kind)| kind).to_owned());
        assert_eq!(String::from_iter(used.collect::<std::collections::BTreeSet<_>>()), kinds, "{name}");
    }
}

#[test]
fn a_keymap_has_chords_reloads_when_saved_and_outlasts_a_mistake() {
    let desk = Desk::new();
    let keymap = |text: &str| desk.write("../home/.kitty/keymaps/default.toml", text);
    keymap("[global]\nf5 = \"zom\"\n");
    let mut terminal = Terminal::workbench(&desk, &Model::playing([]), &[]);
    terminal.wait_for("did you mean zoom?");
    keymap("[global]\n\"Ctrl+K a\" = \"/mode ask\"\nctrl-p = \"none\"\nF9 = \"palette\"\n[edit]\nctrl-k = \"none\"\n");
    terminal.wait_for("F9 commands");
    keymap("[global]\n\nctl-k = \"palette\"\n");
    until("the mistake", || terminal.text().split_whitespace().collect::<String>().contains("toml:3:ctl-kisnotakey"));
    terminal.press(&ctrl('k'));
    terminal.wait_for("a mode ask");
    terminal.press("a");
    terminal.wait_for("· ask ·");
}

#[test]
fn vim_and_emacs_keys_edit_the_prompt() {
    let emacs = ["two three", &ctrl('w'), &ctrl('a'), &ctrl('y'), &ctrl('f'), &ctrl('b'), " "].concat();
    for (keymap, keys, sent) in
        [("vim", "one two three\x1b0dwA four\x1bbiand ", "two three and four"), ("emacs", &emacs, "three two")]
    {
        let (desk, model) = (Desk::new().with("KITTY_KEYMAP", keymap), Model::playing([]));
        let mut terminal = Terminal::workbench(&desk, &model, &[]);
        terminal.press(&[keys, ENTER].concat());
        terminal.wait_for("ALL-DONE");
        assert_eq!(model.last().said_by("user"), [sent]);
    }
}
