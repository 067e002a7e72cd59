use super::*;

#[track_caller]
fn assert_blocked(desk: &Desk, flags: &str, code: &str) -> Run {
    let (remote, here) = (remote_refs(desk), desk.sh("git rev-parse HEAD; git status --porcelain"));
    let run = desk.line(&format!("kitty finish --yes {flags}")).fails(1, code);
    assert_eq!((remote_refs(desk), desk.sh("git rev-parse HEAD; git status --porcelain")), (remote, here));
    assert_lacks(format!("{run:?}"), &secret());
    run
}

#[test]
fn work_that_passes_is_shown_committed_and_pushed_once_and_nothing_else_is() {
    let desk = with_work(CONTRACT);
    let task = desk.add_task("'Add <b>@all' --check 'test -e new.txt'");
    desk.lkb(&format!("complete {task}")).ok();
    desk.sh("echo more >> new.txt; git tag -am private private; git config push.followTags true; git config remote.origin.mirror true");
    let (before, state) = (remote_refs(&desk), desk.git_state());
    let shown = desk.kitty(&["finish", "--dry-run"]).ok().out;
    ["+more", "test ! -e broken passed", "false failed, but is not required", "1 task: all finished"]
        .into_iter()
        .for_each(|part| assert_has(&shown, part));
    assert_eq!(desk.git_state(), state);
    desk.kitty(&["finish"]).fails(1, "add --yes");
    assert_eq!(remote_refs(&desk), before);

    let shipped = desk.kitty(&["finish", "--yes", "--json", "-m", "Add a file"]).json();
    let head = desk.sh("git rev-parse HEAD");
    assert_eq!(remote_refs(&desk), format!("{} commit\trefs/heads/feature\n{before}", head.trim()));
    let report: Value = serde_json::from_str(&desk.read(shipped["shipped"]["report"].as_str().unwrap())).unwrap();
    assert_eq!(
        json!([report["commit"], report["title"], report["tasks"][0]["status"]]),
        json!([head.trim(), "[app] Add a file", "verified"])
    );
    assert_has(desk.kitty(&["finish", "--yes"]).ok().out, "on no forge");
    assert_eq!(desk.sh("git rev-parse HEAD; git status --porcelain"), head);
}

#[test]
fn each_blocker_pushes_nothing() {
    let leak = format!("echo {} > key", secret());
    let cases = [
        ("touch broken", "--allow-protected --allow-secret-match", "[validation_failed]"),
        ("mkdir Deploy; touch Deploy/x", "--allow-secret-match", "[protected_path]"),
        ("mkdir a; touch a/b.lock", "", "a/b.lock"),
        (
            "touch broken; git rm -q .kitty/contract.toml; git commit -qm weaken",
            "--allow-protected",
            "[validation_failed]",
        ),
        ("git mv .kitty/contract.toml moved", "", "[protected_path]"),
        ("echo 'version: 1' > .actualcoder.yaml", "", "[protected_path]"),
        (&leak, "--allow-protected", "key:1: a GitHub token"),
        (&format!("{leak}; git add -A; git commit -qm oops; git rm -q key; git commit -qm gone"), "", "in commit"),
        (&format!("printf '\\0\\n{}' > blob.bin; echo '* -diff' > .gitattributes", secret()), "", "blob.bin:2"),
        (&format!("git add -A; git commit -qm 'use {}'", secret()), "", "(the message)"),
        ("true", &format!("-m {}", secret()), "[secret]"),
        ("truncate -s 101M huge", "--allow-secret-match", "[scan_incomplete]"),
        ("rm new.txt", "", "[no_changes]"),
        ("git switch -q main", "", "[base_branch]"),
        ("git branch other; git switch -q main", "--base other", "[base_branch]"),
        ("git switch -q --detach", "", "on no branch"),
        ("git rev-parse HEAD > .git/MERGE_HEAD", "", "in the middle of a merge"),
        ("git commit -q --allow-empty -m theirs; git push -q origin feature; git reset -q HEAD~", "", "[remote_ahead]"),
        ("git init -q app; touch app/x", "", "repositories of their own"),
        ("git clone -q ../remote.git app; git add app 2>&1", "", "[submodule]"),
        (&format!("{SUBMODULE}; echo edit >> lib/README.md"), "", "submodules with changes"),
        (
            "git switch -qc side; touch key; git add key; git commit -qm x; git switch -q feature; git merge -q --no-ff --no-commit side 2>&1; echo ghp_$(echo aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3oR6) > key; git commit -qam merge; git rm -q key",
            "",
            "key:1",
        ),
        // What an agent could do to hide its commits from the gate.
        (
            &format!(
                "{leak}; git rm -q .kitty/contract.toml; git add key; git commit -qm x; git update-ref refs/remotes/origin/main HEAD"
            ),
            "",
            "[secret]",
        ),
    ];
    for (change, flags, code) in cases {
        let desk = with_work(CONTRACT);
        desk.sh(change);
        assert_blocked(&desk, flags, code);
    }
    let contracts = [
        ("programs = [\"no-such-program\"]", "[missing_program]"),
        ("[[validations]]\ncommand = \"sleep 30\"\ntimeout_seconds = 1", "timed out"),
        ("[[validations]]\ncommand = \"git push origin HEAD\"", "needs approval"),
        ("[[validations]]\ncommand = \"touch ~/outside\"", "[validation_failed]"),
        ("[[validations]]\ncommand = \"echo x >> new.txt\"", "[unsettled]"),
        ("protected_paths = ['.\\new.txt']", "[protected_path]"),
        ("validation = 1", "unknown field `validation`"),
    ];
    contracts.into_iter().for_each(|(contract, code)| drop(assert_blocked(&with_work(contract), "", code)));
}

#[test]
fn every_blocker_is_reported_before_anyone_is_contacted_and_each_override_lifts_only_its_own() {
    let (desk, site) = (with_work(CONTRACT), Site::new(|_| "500 No\n\n".into()));
    desk.write(
        "../home/.kitty/config.toml",
        format!("[forges.work]\nkind = \"gitea\"\nurl = \"{}\"\nprojects = [\"team/*\"]\n", site.url),
    );
    desk.sh(&format!(
        "git remote set-url origin {}/other/app.git; touch broken a.lock; echo {} > key",
        site.url,
        secret()
    ));
    let said = assert_blocked(&desk, "", "4 blockers").err;
    ["project_not_allowed", "validation_failed", "protected_path", "[secret]"]
        .into_iter()
        .for_each(|code| assert_has(&said, code));
    assert_eq!(site.requests(), [""; 0]);
    desk.sh("git remote set-url origin $PWD/../remote.git; rm broken");
    desk.line("kitty finish --yes --allow-protected --allow-secret-match").ok();
    assert_has(remote_refs(&desk), "feature");
}

#[test]
fn a_secret_that_the_base_has_already_does_not_block_and_the_scan_runs_on_its_own() {
    let desk = with_remote("");
    desk.sh(&format!("echo {} > old; git add -A; git commit -qm old; git push -q origin main; git switch -qc feature; git mv old moved; echo more >> moved", secret()));
    desk.kitty(&["finish", "--yes"]).ok();
    assert_eq!(desk.kitty(&["secrets", "scan"]).fails(1, "found 1 secret").out, "moved:1: a GitHub token\n");
    desk.sh("git rm -q moved; git commit -qm gone");
    desk.kitty(&["secrets", "scan"]).ok();
    assert_has(
        desk.kitty(&["secrets", "scan", "--history"]).fails(1, "revoke").out,
        "old:1: a GitHub token, in commit",
    );
}

#[test]
fn what_is_pushed_is_what_was_checked() {
    let desk = with_work("[[validations]]\ncommand = \"echo tidy > new.txt\"");
    desk.sh("printf '#!/bin/sh\\ntouch ~/escaped; [ -e late ] || { touch late; git add late; }\\n' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit");
    let before = remote_refs(&desk);
    desk.kitty(&["finish", "--yes"]).fails(1, "not what was checked");
    assert_eq!((remote_refs(&desk), desk.home.join("escaped").exists()), (before, false));
    desk.kitty(&["finish", "--yes"]).ok();
    assert_eq!(desk.sh("git -C ../remote.git show feature:new.txt"), "tidy\n");
}

#[test]
fn a_change_while_the_question_waits_is_refused_in_the_shell_and_in_the_workbench() {
    let desk = with_work(CONTRACT);
    let before = remote_refs(&desk);
    let mut shell = Terminal::start(&desk, &Model::playing([]), &[KITTY, "finish"]);
    shell.wait_for("Ship it?");
    desk.write("broken", "");
    shell.press("y\r");
    shell.wait_for("changed since it was checked");
    desk.sh("rm broken");

    let mut workbench = Terminal::workbench(&desk, &Model::playing([]), &[]);
    workbench.press(&["/finish -m 'Add it'", ENTER].concat());
    workbench.wait_for("Ship it?");
    desk.write("new.txt", "other");
    workbench.press(ENTER);
    workbench.wait_for("changed since it was checked");
    assert_eq!(remote_refs(&desk), before);
    workbench.press(&["/finish -m 'Add it'", ENTER].concat());
    workbench.wait_for("Ship it?");
    workbench.press(ENTER);
    workbench.wait_for("Pushed feature");
    assert_eq!(desk.sh("git -C ../remote.git log -1 --format=%s feature"), "Add it\n");
}

#[test]
fn an_older_contract_is_read_from_the_base_and_mistakes_in_one_are_named() {
    let desk = Desk::new();
    let older = "\u{feff}version: 1\r\nproject:\r\n  base_branch: dev\r\nMR: {title_prefix: 'x:'}\r\nagents: {preferred: [nobody]}\r\nvalidation:\r\n  commands:\r\n    - argv: [test, -e, a b]\r\n    - argv: ['true']\r\nprotected_paths: ['app/[id]']\r\n";
    desk.write(".actualcoder.yaml", older);
    desk.sh("git add -A; git commit -qm contract; git branch dev; git switch -qc feature; mkdir -p 'app/[id]'; touch 'app/[id]/x'");
    assert_has(desk.kitty(&["config", "check", "--ref", "main"]).ok().out, "2 validations");
    assert_has(desk.kitty(&["finish", "--yes"]).fails(1, "`test -e 'a b'` did not pass").err, "app/[id]/x");
    desk.write("a b", "");
    assert_eq!(desk.line("kitty finish -y --allow-protected --json").json()["plan"]["base"], "dev");
    let mistakes = [
        ("version: 2", "version must be 1"),
        ("version: 1\nversion: 1", "duplicate"),
        ("version: 1\nvalidation: {commands: [{argv: [python, 3.10]}]}", "put quotes"),
        ("version: 1\nmr: {prefix: a}", "mr.prefix"),
        ("version: 1\nprotected_paths: [../x]", "must start at the project's root"),
        ("version: 1\nproject: {base_branch: --force}", "cannot be a branch's name"),
        (&"#".repeat(70_000), "over the limit"),
    ];
    for (text, mistake) in mistakes {
        desk.write(".actualcoder.yaml", text);
        desk.kitty(&["config", "check"]).fails(1, mistake);
    }
}

#[test]
fn every_kind_of_clone_is_scanned_and_shipped_from_a_workspace() {
    for options in ["--depth=1", "--filter=blob:none", "--sparse -c index.sparse=true", "--single-branch -b side"] {
        let desk = with_remote(CONTRACT);
        desk.sh(
            "git mv .kitty/contract.toml .kitty/Contract.toml; git commit -qm case; git push -q origin main main:side",
        );
        desk.sh(&format!("git -C ../remote.git config uploadpack.allowFilter true; git clone -q {options} file://$PWD/../remote.git ../clone"));
        let inside = "cd ../clone; cd $(kitty ws path one)";
        desk.line("cd ../clone; kitty start -t one -g One --base origin/main --no-launch").ok();
        desk.line(&format!("{inside}; touch broken; kitty finish --yes")).fails(1, "[validation_failed]");
        desk.line(&format!(
            "{inside}; mv broken mended; kitty finish --yes; kitty secrets scan --history; cd; kitty ws cleanup one"
        ))
        .ok();
        assert_has(remote_refs(&desk), "kitty/one");
    }
    let desk = Desk::new();
    desk.sh(&format!("rm -rf .git; git init -qb main --object-format=sha256; git add -A; git commit -qm start; git switch -qc feature; echo {} > key", secret()));
    desk.line("kitty finish --yes").fails(1, "key:1");
}

#[test]
fn a_contract_that_has_been_mended_on_the_remote_is_fetched() {
    let desk = with_work("validation = 1");
    desk.sh(
        "git clone -q ../remote.git ../other; cd ../other; : > .kitty/contract.toml; git commit -qam mend; git push -q",
    );
    desk.line("kitty finish --dry-run").fails(1, "must be mended");
    desk.line("kitty finish --yes").ok();
}

#[test]
fn every_address_that_a_push_would_reach_must_be_allowed() {
    for setting in [
        "url.$U/other/app.git.pushInsteadOf $U/team/app.git",
        "remote.origin.pushurl $U/other/app.git; git config --add remote.origin.pushurl $U/team/app.git",
    ] {
        let (desk, site) = (with_work(""), Site::new(|_| "500 No\n\n".into()));
        let table = format!("[forges.work]\nkind = \"gitea\"\nurl = \"{}\"\nprojects = [\"team/*\"]\n", site.url);
        desk.write("../home/.kitty/config.toml", table);
        desk.sh(&format!("U={}; git remote set-url origin $U/team/app.git; git config {setting}", site.url));
        assert_blocked(&desk, "", "[project_not_allowed]");
    }
}
