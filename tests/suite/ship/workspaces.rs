use super::*;

#[test]
fn a_task_starts_from_the_remotes_base_with_the_projects_instructions_and_keeps_its_workspace_across_agents() {
    let mut desk = with_remote(&format!("agents = [\"copilot\", \"codex\"]\n{CONTRACT}"));
    desk.sh("git commit -q --allow-empty -m newer; git push -q origin main; git reset -q HEAD~; git update-ref refs/remotes/origin/main HEAD; touch mine");
    let model = Model::playing([bash("echo done > work.txt; git log -1 --format=%s; ls")]);
    desk.run(&model, &["start", "--task", "Fix login", "--goal", "Mend the login"]).ok();
    ["Mend the login", "Keep it short.", "test ! -e broken", "deploy/"]
        .into_iter()
        .for_each(|part| assert_has(model.last().brief(), part));
    assert_eq!(model.last().results(), ["newer\nREADME.md\nwork.txt\n"]);
    let status = desk.line("kitty ws status fix-login --json").json();
    assert_eq!(json!([status["branch"], status["uncommitted"]]), json!(["kitty/Fix-login", ["work.txt"]]));
    assert_has(desk.line("kitty ws diff fix-login").ok().out, "+done");
    desk.line("kitty start -t fix-login -g again --no-launch").fails(1, "already");

    desk.write("../home/bin/codex", "#!/bin/sh\nprintf '%s\\n' \"$@\" >> seen.txt");
    desk.sh("chmod +x ~/bin/codex");
    desk.set("PATH", format!("{}/bin:{}", desk.home.display(), desk.env["PATH"]));
    desk.line("kitty ws resume fix-login --agent auto").ok();
    assert!(desk.line("kitty ws run fix-login -- cat seen.txt").ok().out.starts_with("exec\nTask: Mend the login"));
    desk.run(&model, &["ws", "resume", "fix-login", "--agent", "kitty", "and test it"]).ok();
    assert_eq!(model.last().said_by("user").len(), 2);
    desk.line("kitty ws resume fix-login --agent claude").fails(1, "not installed");
    desk.line("KITTY_RUN_PROGRAMS=ls,git kitty ws run fix-login -- ./ls").fails(1, "not among run_programs");
}

#[test]
fn cleanup_drops_no_work_that_is_uncommitted_or_unpushed_without_force() {
    let desk = with_remote(CONTRACT);
    let folder = desk.line("kitty start -t one -g 'Do one' --no-launch").ok().out.trim().to_owned();
    desk.write(&format!("{folder}/one.txt"), secret());
    desk.line("kitty ws cleanup one").fails(1, "not merged or committed");
    desk.line("kitty ws commit one -m One").fails(1, "one.txt:1");
    desk.write(&format!("{folder}/one.txt"), "one");
    desk.line("kitty ws commit one -m One; kitty ws cleanup one").fails(1, "1 commit that no other");
    assert_has(desk.line("kitty ws cleanup").ok().out, "was not removed");
    desk.line("(cd $(kitty ws path one); kitty finish --yes); kitty ws cleanup").ok();
    assert_eq!(desk.line("kitty ws list --json").json(), json!([]));

    // The branch here is ahead of the remote's, and must outlive even a forced cleanup.
    desk.sh("git switch -q kitty/one; git commit -q --allow-empty -m ahead");
    desk.line("kitty checkout kitty/one").fails(1, "checked out already");
    desk.line("git switch -q main; kitty checkout origin/kitty/one; kitty ws cleanup one")
        .fails(1, "1 commit that no other");
    assert_eq!(desk.line("kitty ws cleanup one --force >&2; git log -1 --format=%s kitty/one").ok().out, "ahead\n");
}

#[test]
fn a_project_is_cloned_once_and_its_workspaces_are_reached_from_anywhere() {
    let desk = with_remote(CONTRACT);
    let model = Model::playing([bash(
        "echo x > x.txt && git add -A && git commit -qm 'By the agent' && git log -1 --format=%s",
    )]);
    let mut start = desk.command_for(&model, &["start", "../remote.git", "--task", "far", "--goal", "Do it"]);
    assert_has(Run::from(start.current_dir(&desk.home).output().unwrap()).ok().err, "> clone");
    assert_eq!(model.last().results(), ["By the agent\n"]);
    assert_lacks(desk.line("cd; kitty start ../remote.git -t near -g Other --no-launch").ok().err, "> clone");
    assert_eq!(desk.line("cd; kitty ws list --json").json().as_array().unwrap().len(), 2);
    desk.line("cd $(kitty ws path far); kitty finish --yes; cd; kitty ws cleanup far").ok();
    assert_has(remote_refs(&desk), "refs/heads/kitty/far");
    desk.line("kitty start https://me:hunter2@forge.example/a/b.git -t x -g y").fails(1, "holds a user or a token");
}

#[test]
fn cleanup_sees_work_that_git_status_passes_over() {
    let desk = with_remote("");
    desk.sh(&format!(
        "{SUBMODULE}; echo '*.db' > .gitignore; git add -A; git commit -qm more; touch -d 2020-01-01 ../old.db"
    ));
    let cases = [
        ("git -c protocol.file.allow=always submodule -q update --init; touch lib/new.c", "committed: lib"),
        ("touch lib/stray", "committed: lib"),
        ("echo staged > README.md; git add README.md; git show HEAD:README.md > README.md", "README.md"),
        ("git update-index --assume-unchanged README.md; echo unseen > README.md", "README.md"),
        ("mv ~/../old.db .", "old.db"),
    ];
    for (number, (change, named)) in cases.into_iter().enumerate() {
        desk.line(&format!("(cd $(kitty ws create w{number}); {change})")).ok();
        desk.line(&format!("kitty ws cleanup w{number}")).fails(1, named);
    }
    let busy = desk.line("kitty ws create busy").ok().out;
    let mut program = desk
        .command(&["ws", "run", "busy", "--", "sh", "-c", "mkdir here; until ! test -e here; do sleep 0.02; done"])
        .spawn()
        .unwrap();
    let sign = std::path::Path::new(busy.trim()).join("here");
    until("it starts", || sign.exists());
    desk.line("kitty ws cleanup busy").fails(1, "a program is running");
    std::fs::remove_dir(sign).and_then(|()| program.wait()).unwrap();
    desk.line("kitty ws cleanup busy").ok();
}

#[test]
fn a_commit_takes_no_conflict_and_no_secret_in_its_message_and_a_new_branch_has_no_old_goal() {
    let desk = with_remote("");
    desk.line("kitty start -t a -g 'Add login' --no-launch; kitty ws cleanup a; kitty ws create a").ok();
    assert_eq!(desk.line("kitty ws status a --json").json()["goal"], Value::Null);
    desk.line(&format!("echo ours > $(kitty ws path a)/README.md; kitty ws commit a -m {}", secret()))
        .fails(1, "(the message)");
    desk.line("kitty ws commit a -m ours; echo theirs > README.md; git commit -qam theirs").ok();
    desk.line("cd $(kitty ws path a); git merge main || kitty ws commit -m wip").fails(1, "have conflicts: README.md");
}
