use super::*;

#[test]
fn a_task_that_breaks_its_prerequisite_is_refused_until_both_pass() {
    let desk = desk();
    desk.write("a.sh", "source ./shared.sh; [ $(greet) = hello ] || { echo greet is broken; exit 3; }");
    desk.write("shared.sh", "greet() { echo hello; }");
    let a = desk.add_task("A --check 'bash a.sh'");
    let between = desk.add_task(&format!("Between --after {}", &a[..5]));
    let b = desk.add_task(&format!("B --after {between} --check 'grep -q bye shared.sh'"));
    desk.lkb("complete B").denied("blocked");
    run_all(&desk, &["complete A", "complete Between"]);
    assert_eq!(desk.statuses(), "A verified, Between done, B ready");

    desk.write("shared.sh", "greet() { echo bye; }");
    assert_eq!(desk.statuses(), "A needs_recheck, Between done, B ready");
    assert_has(desk.lkb("explain A").ok().out, "Changed since its check last ran: shared.sh.");
    desk.lkb("claim B").ok();
    assert_has(desk.lkb(&format!("complete {b}")).denied("prerequisite_failed").out, "greet is broken");
    assert_eq!(desk.statuses(), "A failed, Between done, B running");
    let evidence = &desk.tasks()[0]["evidence"];
    assert_eq!((&evidence["command"], &evidence["exit_status"]), (&"bash a.sh".into(), &3.into()));

    desk.write("shared.sh", "greet() { echo hello; }; part() { echo bye; }");
    desk.lkb("complete B").ok();
    assert_eq!(desk.statuses(), "A verified, Between done, B verified");
    desk.lkb("complete B").denied("already_resolved");
}

#[test]
fn evidence_binds_to_what_is_not_ignored_and_holds_again_when_that_returns() {
    let desk = desk();
    desk.write("../home/.config/git/ignore", ".idea/\n");
    desk.sh("mkdir src; echo 1 > src/kept.log; git add -f src/kept.log; echo '*.tmp' > src/.gitignore; truncate -s 40M huge");
    desk.add_task("A --check true");
    desk.lkb("complete A").ok();
    let harmless = "touch README.md x.log src/x.tmp runs/more; mkdir -p empty .idea __pycache__; touch .idea/x __pycache__/x; \
                    chmod g+w README.md; git add -A README.md src; git commit -qm more";
    desk.sh(harmless);
    assert_eq!(desk.statuses(), "A verified");
    for (change, back) in [
        ("echo x >> README.md", "git checkout -q README.md"),
        ("touch x.tmp", "rm x.tmp"),
        ("chmod +x README.md", "chmod -x README.md"),
        ("mv README.md 'é 中.md'", "mv é* README.md"),
        ("ln -s README.md link", "rm link"),
        ("echo 2 > src/kept.log", "echo 1 > src/kept.log"),
        ("touch -r README.md ../t; echo '# simple' > README.md; touch -r ../t README.md", "git checkout -q README.md"),
        ("touch -r huge ../t; echo x >> huge", "truncate -s 40M huge; touch -r ../t huge"),
    ] {
        desk.sh(change);
        assert_eq!(desk.statuses(), "A needs_recheck", "{change}");
        desk.sh(back);
        assert_eq!(desk.statuses(), "A verified", "{back}");
    }
}

#[test]
fn paths_narrow_it_and_are_taken_from_where_they_were_typed() {
    let desk = desk();
    desk.sh("mkdir -p src/deep 'app/[id]'; touch src/a.rs src/deep/b.rs src/c.txt 'app/[id]/page.ts' src2");
    let add = "add Here --check 'test -e a.rs' --path '*.rs' --path ../README.md";
    Run::from(desk.command(&["lkb"]).args(shlex::split(add).unwrap()).current_dir(desk.path("src")).output().unwrap())
        .ok();
    for line in ["Folder --path ./src/", "Level --path 'src/*.rs'", "Odd --path 'app/[id]/page.ts'"] {
        desk.add_task(&format!("{line} --check true"));
    }
    desk.add_task("Unchecked --path src");
    for name in ["Here", "Folder", "Level", "Odd", "Unchecked"] {
        desk.lkb(&format!("complete {name}")).ok();
    }
    for (file, stale) in [
        ("src2", ""),
        ("top.rs", ""),
        ("README.md", "Here"),
        ("src/c.txt", "Folder"),
        ("src/deep/b.rs", "Here Folder"),
        ("src/new.rs", "Here Folder Level"),
        ("app/[id]/page.ts", "Odd"),
    ] {
        desk.write(file, "changed");
        let statuses = desk.statuses();
        assert_eq!(
            Vec::from_iter(statuses.split(", ").filter_map(|task| task.strip_suffix(" needs_recheck"))).join(" "),
            stale,
            "{file}"
        );
        desk.lkb("revalidate --all").ok();
    }
    for path in ["'a[b'", "../outside", "'!src'"] {
        desk.lkb(&format!("add X --path {path}")).denied("invalid_task");
    }
    desk.add_task("Typo --check true --path scr");
    assert_has(desk.lkb("complete Typo").ok().out, "no file fits scr");
}

#[test]
fn each_worktree_has_its_own_statuses_on_the_one_board() {
    let desk = desk();
    desk.sh("git add -A; git commit -qm ignore; git worktree add -q ../other");
    let there = |line: &str| {
        Run::from(desk.command(&["lkb"]).args(line.split(' ')).current_dir(desk.path("../other")).output().unwrap())
    };
    there("add A --check true").ok();
    desk.lkb("complete A").ok();
    assert_has(there("board").ok().out, "1 verified");
    desk.write("../other/README.md", "differs");
    assert_has(there("board").ok().out, "1 needs_recheck");
    assert_eq!(desk.statuses(), "A verified");
    there("revalidate A").ok();
    assert_eq!((desk.statuses().as_str(), there("board").out.contains("1 verified")), ("A verified", true));
}

#[test]
fn a_formatter_runs_once_more_and_a_check_that_never_settles_verifies_nothing() {
    let desk = desk();
    desk.write("code", "untidy");
    desk.add_task(&format!("Tidy --check '{}'", counted('f', "grep -qx tidy code || { echo tidy > code; false; }")));
    desk.add_task(&format!("Restless --check '{}' --path noise", counted('r', "echo x >> noise")));
    desk.lkb("complete Tidy").ok();
    assert_eq!((desk.statuses().as_str(), take_count(&desk).as_str()), ("Tidy verified, Restless ready", "ff"));
    desk.kitty(&["undo"]).ok();
    assert_eq!(
        (desk.read("code").as_str(), desk.statuses().as_str()),
        ("untidy", "Tidy needs_recheck, Restless ready")
    );
    assert_has(desk.lkb("complete Restless").denied("check_unsettled").out, "noise");
    assert_eq!(
        (desk.statuses().as_str(), take_count(&desk).as_str()),
        ("Tidy needs_recheck, Restless needs_recheck", "rr")
    );
}

#[test]
fn changes_of_meaning_flag_finished_dependents_until_they_are_revalidated_in_order() {
    let desk = desk();
    let (same, other) = (counted('s', "true"), counted('o', "test ! -e broken"));
    for line in [
        format!("A --check '{other}'"),
        format!("B --after A --check '{same}'"),
        "C --after B".into(),
        format!("D --after C --check '{same}'"),
        "Aside".into(),
    ] {
        desk.lkb(&format!("complete {}", desk.add_task(&line))).ok();
    }
    desk.add_task("Open --after D");
    let all_well = "A verified, B verified, C done, D verified, Aside done, Open ready";
    run_all(&desk, &["edit B --subject B", "edit B --priority high", "edit B --after A"]);
    assert_eq!(desk.statuses(), all_well);
    for line in ["edit B --description more", "edit B --not-after A", "edit B --after A"] {
        desk.lkb(line).ok();
        assert_eq!(
            desk.statuses(),
            "A verified, B needs_recheck, C needs_recheck, D needs_recheck, Aside done, Open blocked",
            "{line}"
        );
        deny_all(&desk, "needs_recheck", &["revalidate D", "claim D"]);
        take_count(&desk);
        desk.lkb("revalidate --all").ok();
        assert_eq!((desk.statuses().as_str(), take_count(&desk).as_str()), (all_well, "os"));
    }
    desk.lkb("edit B --description again").ok();
    desk.write("broken", "");
    desk.lkb("revalidate --all").denied("check_failed");
    assert_has(desk.statuses(), "A failed, B needs_recheck, C needs_recheck");
    desk.lkb("reopen A").ok();
    desk.lkb("revalidate A").denied("invalid_transition");
    assert_has(desk.lkb("audit C").ok().out, "was reworded");
}

#[test]
fn a_check_is_a_sandboxed_command_and_one_that_did_not_run_is_no_evidence() {
    let desk = desk().with("KITTY_CHECK_TIMEOUT", 1);
    desk.write("../home/.kitty/rules.toml", "[[deny]]\nname = \"no-deploy\"\nmatch = [\"deploy\"]\n");
    let checks = [
        ("Outside", "echo touch ~/escaped > s.log; bash s.log && false"),
        ("Denied", "deploy"),
        ("Slow", "sleep 60"),
        ("Writes", "touch x.log"),
        ("Loud", "seq 100000; false"),
    ];
    for (name, check) in checks {
        desk.add_task(&format!("{name} --check '{check}'"));
    }
    desk.lkb("complete Outside").denied("check_failed");
    assert!(!desk.home.join("escaped").exists());
    desk.lkb("complete Denied").denied("check_not_run").fails(1, "no-deploy");
    assert_has(desk.lkb("complete Slow").denied("check_failed").out, "timed out");
    desk.lkb("complete Writes --mode read-only").denied("check_not_run");
    desk.lkb("complete Loud").denied("check_failed");
    assert_eq!(desk.statuses(), "Outside failed, Denied ready, Slow failed, Writes ready, Loud failed");
    let tail = desk.tasks()[4]["evidence"]["output"].as_str().unwrap().to_owned();
    assert!(tail.len() <= 4000 && tail.contains("\n100000\n"), "{tail}");
    desk.lkb("complete Writes --mode ask").ok();
}

#[test]
fn an_interrupted_or_outdated_check_records_nothing() {
    let desk = desk();
    desk.add_task("A --check 'touch runs/began; until [ -e runs/go ]; do sleep 0.02; done'");
    let start = || {
        let child = desk.command(&["lkb", "complete", "A"]).spawn().unwrap();
        until("the check began", || std::fs::remove_file(desk.path("runs/began")).is_ok());
        child
    };
    let child = start();
    assert_eq!(desk.statuses(), "A running");
    desk.lkb("complete A").denied("not_owner");
    desk.signal(child.id(), "INT");
    Run::from(child.wait_with_output().unwrap()).fails(130, "interrupted");
    assert_eq!(desk.statuses(), "A ready");

    let child = start();
    desk.lkb("edit A --check false").ok();
    desk.write("runs/go", "");
    Run::from(child.wait_with_output().unwrap()).denied("stale_revision");
    assert_eq!(desk.statuses(), "A ready");
}

#[test]
fn a_check_that_breaks_an_earlier_one_is_found_out() {
    let desk = desk();
    desk.write("code", "good");
    run_all(
        &desk,
        &[
            "add A --check 'grep good code'",
            "add B --after A --check 'echo bad > code'",
            "add C --check 'echo bad > code'",
            "complete A",
        ],
    );
    desk.lkb("complete B").denied("prerequisite_failed");
    desk.lkb("complete C").ok();
    desk.write("code", "good");
    assert_has(desk.lkb("revalidate --all").denied("check_failed").out, "failed: A");
}

#[test]
fn a_submodule_is_not_under_its_parents_ignore_rules() {
    let desk = desk();
    desk.sh("git init -q inner; mkdir inner/runs; touch inner/a.log inner/runs/b");
    run_all(&desk, &["add A --check true", "complete A"]);
    for file in ["inner/a.log", "inner/runs/b"] {
        desk.write(file, "changed");
        assert_has(desk.lkb("explain A").ok().out, &format!("last ran: {file}."));
        desk.lkb("revalidate A").ok();
    }
}

#[test]
fn worktrees_of_a_bare_repository_share_a_board_and_a_new_one_is_not_an_old_one() {
    let desk = desk();
    desk.sh("git clone -q --bare . ../bare; cd ../bare; git worktree add -q ../one; git worktree add -q ../two");
    let at = |folder: &str, line: &str| {
        Run::from(desk.command(&["lkb"]).args(line.split(' ')).current_dir(desk.path(folder)).output().unwrap())
            .ok()
            .out
    };
    at("../one", "add Shared");
    assert_has(at("../two", "board"), "Shared");
    desk.add_task("Main");
    desk.sh("git worktree add -q ../old");
    at("../old", "plan new Side");
    desk.sh("git worktree remove ../old; git worktree add -q ../new");
    assert_has(at("../new", "board"), "Main");
}
