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
    remove().fails(1, "marked to be kept. `kitty worktree keep fix --off`");
    desk.kitty(&["worktree", "keep", "fix", "--off"]).ok();
    remove().ok();
    assert_eq!((worktrees(&desk), desk.kitty(&["worktree", "list", "--json"]).json()), (0, json!([])));
}

#[test]
fn the_list_counts_the_commits_that_each_alone_has() {
    let desk = Desk::new();
    let [_, one, two, loose, tagged, _] =
        ["none", "one", "two", "loose", "tagged", "gone"].map(|name| create(&desk, name));
    desk.sh(&format!(
        "add() {{ for word; do git commit -q --allow-empty -m $word; done; }}
         cd {one}; add a b; cd {two}; git merge -q kitty/one; add c d e; cd {one}; add f
         cd {loose}; git switch -q --detach kitty/two; add g h; cd {tagged}; add i; git tag v1; rm -r ../gone"
    ));
    let counts = |listed: Value| {
        Vec::from_iter(
            listed.as_array().unwrap().iter().map(|one| one["holds"].as_str().map(|why| why[7..8].to_owned())),
        )
    };
    let expected = [None, Some("1"), Some("3"), Some("2"), None, None].map(|count| count.map(String::from));
    assert_eq!(counts(desk.kitty(&["worktree", "list", "--json"]).json()), expected);
    for (name, count) in [("one", "1 commit"), ("two", "3 commits"), ("loose", "2 commits")] {
        desk.kitty(&["worktree", "remove", name]).fails(1, count);
    }
    desk.sh(&format!("rm {one}/.git"));
    let listed = desk.kitty(&["worktree", "list"]).ok().out;
    ["its .git is gone", "3 commits"].into_iter().for_each(|part| assert_has(&listed, part));
}

#[test]
fn commits_that_only_a_worktrees_own_records_lead_to_keep_it() {
    for (then, why) in [
        ("git bisect start HEAD main", "commit"),
        ("git bisect start HEAD main; git checkout -q --detach main", "in the middle of"),
        ("git update-ref refs/worktree/mine HEAD", "3 commits"),
        ("GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi main", "in the middle of"),
        ("rm -r $PWD", "its folder is gone, but it has 3 commits"),
    ] {
        let desk = Desk::new();
        let path = create(&desk, "fix");
        desk.sh(&format!("cd {path}; git switch -q --detach; for n in 1 2 3; do echo $n > $n; git add .; git commit -qm $n; done; {then}"));
        assert_has(desk.kitty(&["worktree", "list"]).ok().out, why);
        desk.kitty(&["worktree", "remove", "fix"]).fails(1, why);
        desk.kitty(&["worktree", "remove", "fix", "--force"]).ok();
    }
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

/// A worker does `work`, the person then does `meanwhile`, and the worker plays `later` if it is sent back.
fn merge_after(desk: &Desk, work: Reply, meanwhile: &str, later: Vec<Reply>) -> Model {
    let (answer, hold) = say("Done.").held();
    let model = Model::casting([
        (LEAD, vec![spawn_with("change", json!({ "worktree": true }))]),
        ("change", [vec![work, answer], later].concat()),
    ]);
    let kitty = desk.spawn(&model, &[LEAD]);
    until("it has worked", || model.count() == 3);
    desk.sh(meanwhile);
    drop(hold);
    Run::from(kitty.wait_with_output().unwrap()).ok();
    model
}

#[test]
fn a_conflict_that_cannot_be_marked_stays_until_somebody_chooses() {
    for chooses in [false, true] {
        let desk = Desk::new();
        desk.sh("mkdir art; printf 'old\\0' > art/logo; git add -A; git commit -qm logo");
        let choose = vec![bash("mv kitty-theirs.art_logo art/logo; rm kitty-theirs.README.md")];
        let (work, meanwhile) =
            ("printf 'new\\0' > art/logo; rm README.md", "printf 'mine\\0' > art/logo; echo mine > README.md");
        merge_after(&desk, bash(work), meanwhile, if chooses { choose } else { Vec::new() });
        let expected = if chooses { "art\nmine\0" } else { "README.md art\nmine\0" };
        assert_eq!(desk.sh("echo *; cat art/logo"), expected);
    }
}

#[test]
fn only_a_workers_own_files_are_merged_and_its_lead_is_told_what_was_not() {
    let desk = Desk::new().with("KITTY_WORKTREE_SETUP", "pwd > made-by-set-up");
    desk.sh("echo dist > .gitignore; echo unsaved >> README.md; echo notes > notes; truncate -s 150M huge");
    let work = bash("git status --short; git stash -uq; git checkout -q .")
        .and(write("dist/report", "r"))
        .and(write("new", "n"));
    let model = merge_after(&desk, work.and(bash("git add new && git commit -qm new")), "true", Vec::new());
    assert_eq!(
        desk.sh("echo *; cat README.md; git log --all --oneline -- README.md | wc -l"),
        "README.md huge new notes\n# sample\nunsaved\n2\n"
    );
    assert_lacks(&model.last_of("change").results()[0], "README");
    let told = &model.last().results()[0];
    ["not its 1 commit", "were not merged: dist/report", "kept in the worktree"]
        .into_iter()
        .for_each(|part| assert_has(told, part));
}

#[test]
fn a_worktree_is_merged_again_and_again() {
    let desk = Desk::new();
    let path = create(&desk, "fix");
    for text in ["two", "three", "# sample"] {
        desk.sh(&format!("echo '{text}' > {path}/README.md"));
        desk.kitty(&["worktree", "merge", "fix"]).ok();
        assert_eq!(desk.read("README.md").trim(), text);
    }
    desk.kitty(&["undo"]).ok();
    desk.kitty(&["worktree", "merge", "fix"]).ok();
    assert_eq!(desk.read("README.md"), "# sample\n");
}

#[test]
fn ignored_files_and_submodules_commits_keep_a_worktree() {
    let desk = Desk::new();
    let git = "git -c protocol.file.allow=always";
    desk.sh(&format!("git clone -q . ../inner; {git} submodule add -q ../inner inner; echo '*.db' > .gitignore; git add -A; git commit -qm more"));
    let path = create(&desk, "fix");
    desk.sh(&format!("sleep 0.03; echo data > {path}/x.db"));
    desk.kitty(&["worktree", "remove", "fix"]).fails(1, "ignored files of its own: x.db");
    desk.sh(&format!("cd {path}; rm x.db; {git} submodule update -q --init; git -C inner commit -q --allow-empty -m own; git commit -qam bump"));
    desk.sh("git merge -q kitty/fix");
    desk.kitty(&["worktree", "remove", "fix"]).fails(1, "1 commit");
    desk.kitty(&["worktree", "remove", "fix", "--force"]).ok();
    desk.kitty(&["worktree", "create", "fix"]).fails(1, "left from an earlier worktree");
}

#[test]
fn a_folder_that_another_database_made_is_never_taken_over() {
    let desk = Desk::new();
    let path = create(&desk, "one");
    desk.sh(&format!(
        "echo work > {path}/new; rm -r .git ~/.kitty/kitty.db*; git init -q; git commit -qm a --allow-empty"
    ));
    desk.kitty(&["worktree", "create", "one"]).fails(1, "is in the way");
    assert_eq!(desk.read(&format!("{path}/new")), "work\n");
}
