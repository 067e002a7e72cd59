//! `AGENTS.md` and `CLAUDE.md`.

use serde_json::json;

use crate::support::*;

#[test]
fn they_load_from_home_and_from_the_root_down_to_the_launch_folder() {
    let (desk, model) = (Desk::new(), Model::playing([]));
    desk.write("../home/.kitty/AGENTS.md", "RULE-home");
    desk.write("../AGENTS.md", "RULE-above");
    desk.write("AGENTS.md", "\u{feff}RULE-root\r\nsecond line\r\n");
    desk.write("CLAUDE.md", "RULE-shadowed");
    desk.write("a/CLAUDE.md", "RULE-a");
    desk.write("a/b/AGENTS.md", "RULE-untouched");
    Run::from(desk.command_for(&model, &["work"]).current_dir(desk.path("a")).output().unwrap()).ok();
    let system = model.last().messages()[0]["content"].as_str().unwrap().to_owned();
    assert_eq!(
        system.lines().filter(|line| line.contains("RULE-")).collect::<Vec<_>>(),
        ["RULE-home", "RULE-root", "RULE-a"]
    );
    assert_has(system, "\nRULE-root\nsecond line\n");
}

#[test]
fn a_subfolders_load_once_when_it_is_first_touched() {
    let desk = Desk::new();
    for name in ["a/AGENTS.md", "a/deep/CLAUDE.md", "b/AGENTS.md"] {
        desk.write(name, format!("RULE-{name}"));
    }
    let write = |path| call("write", json!({ "path": path, "content": "x" }));
    let model = Model::playing([write("a/deep/x"), write("a/y"), bash("cd b && ls"), say("done"), write("a/z")]);
    desk.run(&model, &["work"]).ok();
    desk.resume(&model).ok();
    let rules: Vec<_> = model.requests().iter().map(|request| request.text.matches("RULE-").count()).collect();
    assert_eq!(rules, [0, 2, 2, 3, 3, 3]);
}

#[test]
fn a_link_cannot_pull_in_a_file_from_outside() {
    let (desk, model) = (Desk::new(), Model::playing([]));
    desk.write("../home/private.txt", "PRIVATE");
    desk.sh("ln -s ~/private.txt AGENTS.md");
    assert_has(desk.run(&model, &["work"]).ok().err, "outside the workspace");
    assert_lacks(model.last().text, "PRIVATE");
}
