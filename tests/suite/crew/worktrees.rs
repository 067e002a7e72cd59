use super::*;

fn create(desk: &Desk, name: &str) -> String {
    desk.kitty(&["worktree", "create", name]).ok().out.trim_end().into()
}

#[test]
fn a_worktree_is_set_up_and_is_not_removed_while_it_holds_work() {
    let desk = Desk::new();
    desk.write(
        "../home/.kitty/config.toml",
        "worktree_setup = \"cat local.cfg > built\"\nworktree_copy = [\"*.cfg\"]\n",
    );
    desk.sh("printf 'built\\n*.cfg\\n' > .gitignore; git add -A; git commit -qm ignore; echo tuned > local.cfg");
    let (path, remove) = (create(&desk, "fix"), || desk.kitty(&["worktree", "remove", "fix"]));
    assert_eq!(desk.sh(&format!("cd {path}; cat built; git branch --show-current")), "tuned\nkitty/fix\n");
    desk.kitty(&["worktree", "create", "fix"]).fails(1, "already");
    desk.kitty(&["worktree", "create", "../up"]).fails(1, "cannot be a worktree's name");

    desk.sh(&format!("echo new > {path}/new.txt"));
    remove().fails(1, "not merged or committed: new.txt");
    desk.kitty(&["worktree", "merge", "fix"]).ok();
    desk.kitty(&["undo"]).ok();
    remove().fails(1, "not merged or committed: new.txt");
    desk.sh(&format!("cd {path}; git add -A; git commit -qm new"));
    remove().fails(1, "1 commit that no other branch or remote has");
    desk.sh("git init -q --bare ../remote; git remote add origin ../remote; git push -q origin kitty/fix");
    desk.kitty(&["worktree", "keep", "fix"]).ok();
    remove().fails(1, "marked to be kept");
    desk.kitty(&["worktree", "keep", "fix", "--off"]).ok();
    remove().ok();
    assert_eq!((worktrees(&desk), desk.kitty(&["worktree", "list", "--json"]).json()), (0, json!([])));
}

#[test]
fn a_conflicting_merge_changes_nothing() {
    let desk = Desk::new();
    let path = create(&desk, "fix");
    desk.sh(&format!("echo theirs > {path}/README.md; echo more > {path}/more; echo mine > README.md"));
    desk.kitty(&["worktree", "merge", "fix"]).fails(1, "the same lines in: README.md");
    assert_eq!(desk.sh("cat *"), "mine\n");
    desk.kitty(&["worktree", "remove", "fix", "--force"]).ok();
}

#[test]
fn a_session_runs_in_a_worktree_and_resumes_there() {
    let desk = Desk::new();
    let ran = desk.run(
        &Model::playing([write("new.txt", "new"), bash("git add -A && git commit -qm new")]),
        &["--worktree", "try", LEAD],
    );
    assert_has(ran.ok().err, "`kitty worktree merge try`");
    assert_eq!((desk.read("new.txt").as_str(), desk.sh("git show kitty/try:new.txt").as_str()), ("", "new"));
    let (id, model) =
        (desk.kitty(&["sessions", "--all", "--json"]).json()[0]["id"].clone(), Model::playing([bash("pwd")]));
    desk.run(&model, &["resume", id.as_str().unwrap(), "go on"]).ok();
    assert!(model.last().results()[2].ends_with("/try\n"));
    desk.kitty(&["worktree", "merge", "try"]).ok();
    assert_eq!(desk.read("new.txt"), "new");
}

#[test]
fn the_model_manages_worktrees_through_use() {
    let desk = Desk::new();
    let manage = |action| call("use", json!({ "name": "worktree", "arguments": { "action": action, "name": "try" } }));
    let model = Model::casting([
        (
            LEAD,
            vec![
                call("use", json!({ "name": "worktree" })),
                manage("create"),
                spawn_with("experiment", json!({ "worktree": "try" })),
                bash("ls"),
                manage("remove"),
                manage("merge"),
                manage("remove"),
            ],
        ),
        ("experiment", vec![write("new.txt", "new")]),
    ]);
    desk.run(&model, &[LEAD]).ok();
    let results = model.last().results();
    assert_has(&results[0], "parameters");
    assert_eq!(results[3], "README.md\n");
    assert_has(&results[4], "was not removed");
    assert_eq!((results[6].as_str(), desk.read("new.txt").as_str(), worktrees(&desk)), ("It is removed.", "new", 0));
}

#[test]
fn a_worker_cannot_write_to_its_leads_files() {
    let desk = Desk::new();
    let leads = desk.path("README.md").display().to_string();
    let model = Model::casting([
        (LEAD, vec![spawn_with("stray", json!({ "worktree": true }))]),
        ("stray", vec![bash(&format!("echo no > {leads}")), write(&leads, "no")]),
    ]);
    desk.run(&model, &[LEAD]).ok();
    assert_eq!(desk.read("README.md"), "# sample\n");
}
