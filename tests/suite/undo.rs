//! What a step changed, and taking it back.

use serde_json::json;

use crate::support::{Desk, Model, Terminal, assert_has, assert_lacks, bash, call, say, until};

fn project() -> Desk {
    let desk = Desk::new();
    desk.sh("mkdir -p src/deep; seq 30 > src/a.txt; echo b > src/deep/b.txt; printf '.env\\nlocal/\\n' > .gitignore
             git add -A; git commit -qm start
             echo staged >> src/a.txt; git add -A; echo unstaged >> src/a.txt; echo new > src/untracked.txt");
    desk
}

#[test]
fn whatever_a_command_does_to_files_is_undone_whole_and_redone() {
    for command in [
        "rm -r src",
        "git checkout .",
        "sed -i s/1/one/ src/a.txt && rm src/untracked.txt",
        "mv src lib && chmod 700 lib/deep && ln -s lib src",
        "rm -r src/deep && head -c 5000 /dev/urandom > src/deep",
        "echo changed > nested/file && mkdir -p x/y/z",
        "echo lost > data.sqlite",
    ] {
        let desk = project();
        desk.sh("git init -q nested; echo in > nested/file; echo '*.sqlite' >> .gitignore; echo rows > data.sqlite");
        let before = desk.tree();
        desk.results_of([bash(command)]);
        let (after, git) = (desk.tree(), desk.git_state());
        assert_ne!(after, before, "{command}");
        desk.kitty(&["undo"]).ok();
        assert_eq!(desk.tree(), before, "{command}");
        desk.kitty(&["redo"]).ok();
        assert_eq!((desk.tree(), desk.git_state()), (after, git), "{command}");
    }
}

#[test]
fn a_write_through_a_hard_link_is_undone_under_every_name() {
    for (earlier, step) in [
        ("true", "echo more >> twin"),
        ("true", "echo more >> twin; rm twin"),
        ("true", "echo more >> twin; sed -i s/1/one/ twin"),
        ("ln src/deep/b.txt late", "echo more >> late"),
        ("true", "mkdir new; ln src/deep/b.txt new/late; echo more >> new/late"),
    ] {
        let desk = project();
        desk.sh("ln src/a.txt twin");
        desk.results_of([bash(earlier), bash(step)]);
        desk.kitty(&["undo"]).ok();
        assert_eq!(desk.sh("grep -rl more src twin late || true"), "", "{step}");
        assert!(step.contains(';') || desk.sh("find twin -links 2") == "twin\n", "{step}");
    }
}

#[test]
fn a_write_through_a_link_is_a_change_whatever_tool_or_folder_it_came_by() {
    let write = call("write", json!({ "path": "one", "content": "new" }));
    for step in [write, bash("echo new > local/three")] {
        let desk = project();
        desk.sh("mkdir local; echo old > one; ln one two; ln one local/three");
        desk.results_of([call("read", json!({ "path": "one" })), step]);
        assert_eq!(desk.kitty(&["changes", "--json"]).json()[0]["paths"], json!(["one", "two"]));
        desk.kitty(&["undo"]).ok();
        assert_eq!(desk.sh("cat one two"), "old\nold\n");
    }
}

#[test]
fn undo_changes_no_other_name_of_a_file_that_a_step_linked() {
    for step in ["ln -f one two", "ln -f local/kept two", "ln -f one same", "ln -f one two; echo more >> two"] {
        let desk = project();
        desk.sh("mkdir local; echo kept > local/kept; echo 1 > one; echo 2 > two; echo 1 > same; chmod 444 same");
        let before = desk.tree();
        desk.results_of([bash(step)]);
        let after = desk.tree();
        desk.kitty(&["undo"]).ok();
        assert_eq!(desk.tree(), before, "{step}");
        desk.kitty(&["redo"]).ok();
        assert_eq!(desk.tree(), after, "{step}");
    }
}

#[test]
fn it_works_with_no_repository() {
    let desk = project();
    desk.sh("rm -rf .git");
    let desk = desk.with("GIT_CEILING_DIRECTORIES", env!("CARGO_TARGET_TMPDIR"));
    let before = desk.tree();
    desk.results_of([bash("echo more >> src/a.txt"), bash("rm -r src")]);
    assert_has(desk.kitty(&["diff"]).ok().out, "-unstaged");
    assert_has(desk.kitty(&["undo", "--turn"]).ok().out, "created src/deep/b.txt");
    assert_eq!(desk.tree(), before);
    assert!(!desk.path(".git").exists());
}

#[test]
fn changes_are_listed_newest_first_and_a_step_that_changed_nothing_is_not_one() {
    let desk = project();
    desk.kitty(&["undo"]).fails(1, "nothing to undo");
    desk.results_of([
        bash("touch one"),
        bash("ls; touch src/a.txt"),
        call("write", json!({ "path": "d/two", "content": "2" })),
    ]);
    let listed = desk.kitty(&["changes", "--json"]).json();
    let paths: Vec<_> = listed.as_array().unwrap().iter().map(|change| change["paths"].clone()).collect();
    assert_eq!(paths, [json!(["d/two"]), json!(["one"])]);

    desk.resume(&Model::playing([bash("ls")])).ok();
    let before = desk.tree();
    assert_has(desk.kitty(&["undo", "--turn"]).ok().out, "nothing was changed");
    assert_eq!(desk.tree(), before);
    desk.kitty(&["undo", "999"]).fails(1, "there is no change 999");
}

#[test]
fn an_older_step_is_undone_around_later_work_and_the_persons_edits() {
    let desk = project();
    desk.results_of([bash("sed -i 's/^5$/five/' src/a.txt"), bash("sed -i 's/^6$/six/' src/a.txt")]);
    desk.sh("sed -i 's/^4$/four/' src/a.txt; echo mine > src/deep/b.txt");
    assert_has(desk.kitty(&["undo", &desk.changes()[1]]).ok().out, "changed src/a.txt");
    assert_has(desk.read("src/a.txt"), "3\nfour\n5\nsix\n7\n");
    assert_eq!(desk.read("src/deep/b.txt"), "mine\n");
}

#[test]
fn a_conflict_changes_nothing_and_forcing_it_can_be_taken_back() {
    let desk = project();
    desk.results_of([bash("sed -i 's/^5$/five/' src/a.txt; echo c > src/c.txt; echo d > d.txt")]);
    desk.sh("sed -i 's/^five$/FIVE/' src/a.txt; echo mine >> src/c.txt");
    let before = desk.tree();
    let refused = desk.kitty(&["undo"]).fails(1, "conflict in: src/a.txt, src/c.txt");
    assert_has(refused.err, "--force");
    assert_eq!(desk.tree(), before);

    desk.kitty(&["undo", "--force"]).ok();
    assert_lacks(desk.read("src/a.txt"), "FIVE");
    desk.kitty(&["redo"]).ok();
    assert_eq!(desk.tree(), before);
}

#[test]
fn one_file_or_one_hunk_is_undone_alone() {
    let desk = project();
    desk.results_of([bash("sed -i 's/^2$/two/; s/^25$/many/' src/a.txt; echo c > c.txt")]);
    let id = &desk.changes()[0];
    assert_has(desk.kitty(&["diff", "--change", id]).ok().out, "@@ hunk 2\n 22\n 23\n 24\n-25\n+many\n");
    desk.kitty(&["undo", id, "--hunk", "2"]).fails(1, "--file");
    desk.kitty(&["undo", id, "--file", "src/a.txt", "--hunk", "3"]).fails(1, "no hunk 3");
    desk.kitty(&["undo", id, "--file", "src/a.txt", "--hunk", "2"]).ok();
    assert_eq!(desk.sh("grep -c -e two -e many src/a.txt; cat c.txt"), "1\nc\n");
    desk.kitty(&["undo", "--file", "c.txt"]).ok();
    assert_eq!(desk.sh("grep -e two -e many src/a.txt; ls"), "two\nREADME.md\nsrc\n");
}

#[test]
fn a_diff_is_against_head_the_session_a_turn_or_a_change() {
    let desk = project();
    desk.results_of([bash("echo first >> src/a.txt")]);
    desk.resume(&Model::playing([bash("echo second >> src/a.txt"), bash("echo third > c.txt")])).ok();
    let added = |arguments: &[&str]| {
        let patch = desk.kitty(&[&["diff"], arguments].concat()).ok().out;
        let lines = patch.lines().filter(|line| !line.starts_with("+++"));
        lines.filter_map(|line| line.strip_prefix('+')).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(added(&[]), "third staged unstaged first second new");
    assert_eq!(added(&["src/a.txt"]), "staged unstaged first second");
    assert_eq!(added(&["--session"]), "third first second");
    desk.kitty(&["diff", "--turn", "1"]).fails(1, "--turn=ID");
    assert_eq!(added(&["--turn"]), "third second");
    assert_eq!(added(&["--change", &desk.changes()[1]]), "second");
}

#[test]
fn a_secret_file_is_restored_but_never_shown() {
    let desk = project();
    desk.write(".env", "OLD=hunter-two\n");
    desk.write("id_rsa", "hunter-three\n");
    let model = Model::playing([bash("rm id_rsa; echo X=1 > .env")]);
    desk.run(&model, &["--mode", "full", "do the task"]).ok();
    let (id, session) = (&desk.changes()[0], &desk.latest_session());
    assert_has(desk.kitty(&["diff", "--session"]).ok().out, "A secret file changed");
    for command in
        [&["diff"][..], &["diff", "--change", id, "--json"], &["diff", "--turn"], &["sessions", "export", session]]
    {
        assert_lacks(desk.kitty(command).ok().out, "hunter");
    }
    desk.kitty(&["undo"]).ok();
    assert_eq!(desk.sh("cat .env id_rsa"), "OLD=hunter-two\nhunter-three\n");
}

#[test]
fn a_file_in_an_ignored_folder_is_covered_once_edit_or_write_touches_it() {
    let desk = project();
    desk.write("local/notes.txt", "old\n");
    let before = desk.tree();
    desk.results_of([
        call("read", json!({ "path": "local/notes.txt" })),
        call("write", json!({ "path": "local/notes.txt", "content": "new\n" })),
        call("write", json!({ "path": "local/fresh.txt", "content": "fresh\n" })),
        bash("echo again >> local/notes.txt"),
    ]);
    assert_eq!(desk.changes().len(), 3);
    desk.kitty(&["undo", "--turn"]).ok();
    assert_eq!(desk.tree(), before);
}

#[test]
fn the_model_is_told_what_was_undone_and_the_person_that_a_commit_stays() {
    let desk = project();
    desk.results_of([bash("echo c > c.txt")]);
    desk.sh("git add -A; git commit -qm later");
    assert_has(desk.kitty(&["undo"]).ok().out, "the refs and the index stay put");
    let model = Model::playing([]);
    desk.resume(&model).ok();
    assert_has(model.last().text, "which changed these files: c.txt");
}

#[test]
fn a_step_cut_short_by_a_crash_is_undoable_and_the_person_chooses_its_files() {
    let desk = project();
    let model = Model::playing([bash("rm -r src; sleep 60")]);
    let mut kitty = desk.spawn(&model, &["do the task"]);
    until("the command runs", || desk.count_of("sleep") == 1);
    kitty.kill().unwrap();
    kitty.wait().unwrap();
    desk.write("zeal.txt", "saved after the crash\n");

    let refused = desk.kitty(&["undo"]).fails(1, "may hold your own saves");
    assert_has(refused.err, "4  created zeal.txt");
    assert!(!desk.path("src").exists());
    let mut terminal = Terminal::start(&desk, &model, &[env!("CARGO_BIN_EXE_kitty"), "undo"]);
    terminal.wait_for("Undo which?");
    terminal.press("1 2 3\r");
    assert_eq!(terminal.exit_code(), 0);
    assert_eq!(
        desk.sh("tail -qn1 src/a.txt src/deep/b.txt src/untracked.txt zeal.txt"),
        "unstaged\nb\nnew\nsaved after the crash\n"
    );
}

#[test]
fn a_restore_that_is_killed_is_finished_at_the_next_start() {
    let desk = project();
    desk.sh("mkdir many; for n in {1..3000}; do echo $n > many/$n; done");
    let before = desk.tree();
    desk.results_of([bash("rm -r many")]);
    let mut undo = desk.command(&["undo", "--yes"]).spawn().unwrap();
    while !desk.path("many/1").exists() {
        assert!(undo.try_wait().unwrap().is_none() || desk.path("many/1").exists());
    }
    undo.kill().unwrap();
    undo.wait().unwrap();
    desk.results_of([]);
    assert!(desk.tree() == before);
    desk.kitty(&["undo"]).fails(1, "nothing to undo");
}

#[test]
fn a_missing_copy_is_an_error_and_never_a_deletion() {
    let desk = project();
    desk.results_of([bash("echo changed > src/untracked.txt; echo c > c.txt")]);
    let before = desk.tree();
    desk.sh("rm -rf ~/.kitty/checkpoints");
    desk.kitty(&["undo"]).fails(1, "the saved copy of src/untracked.txt is missing");
    assert_eq!(desk.tree(), before);

    desk.results_of([bash("rm -r src")]);
    desk.kitty(&["undo"]).ok();
    assert_eq!(desk.tree(), before);
}

#[test]
fn a_damaged_copy_changes_nothing_and_is_replaced_while_the_file_is_still_there() {
    let desk = Desk::new();
    desk.sh("echo gone > gone; echo kept > kept; sleep 0.05");
    desk.results_of([bash("rm gone; echo new > new")]);
    let before = desk.tree();
    desk.sh("for copy in ~/.kitty/checkpoints/*/objects/??/*; do rm -f $copy; touch $copy; done");
    desk.kitty(&["undo"]).fails(1, "the saved copy of gone is missing or damaged");
    assert_eq!(desk.tree(), before);

    desk.kitty(&["gc"]).ok();
    desk.results_of([bash("rm kept new")]);
    desk.kitty(&["undo"]).ok();
    assert_eq!(desk.tree(), before);
}

#[test]
fn a_named_checkpoint_brings_back_every_file_and_that_can_be_undone() {
    let desk = project();
    let then = desk.tree();
    desk.kitty(&["checkpoint", "save", "green"]).ok();
    desk.kitty(&["checkpoint", "save", "green"]).fails(1, "already");
    desk.results_of([bash("rm -r src/deep; echo c > c.txt")]);
    desk.sh("echo mine >> src/a.txt; echo mine > mine.txt");
    let later = desk.tree();
    assert_has(desk.kitty(&["checkpoint"]).ok().out, "green");
    desk.kitty(&["checkpoint", "restore", "green"]).ok();
    assert_eq!(desk.tree(), then);
    desk.kitty(&["undo"]).ok();
    assert_eq!(desk.tree(), later);
}

#[test]
fn the_commands_work_in_the_workbench() {
    let (desk, model) = (project(), Model::playing([bash("echo fresh > c.txt"), say("Made it.")]));
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.submit("make it");
    terminal.wait_for("Made it.");
    for (command, shown) in
        [("/changes", "just now"), ("/diff c.txt", "+ fresh"), ("/undo", "deleted c.txt"), ("/redo", "created c.txt")]
    {
        terminal.submit(command);
        terminal.wait_for(shown);
    }
    assert_eq!(desk.read("c.txt"), "fresh\n");
}

#[test]
fn a_file_that_was_undone_alone_is_not_undone_again() {
    let desk = project();
    desk.results_of([bash("sed -i 2d src/a.txt; touch 1"), bash("sed -i 2d src/a.txt; touch 2")]);
    for start in ["1\n3\n4\n", "1\n2\n3\n"] {
        desk.kitty(&["undo", "--file", "src/a.txt"]).ok();
        assert!(desk.read("src/a.txt").starts_with(start));
    }
    desk.sh("sed -i s/^4$/four/ src/a.txt");
    desk.kitty(&["undo", "--turn"]).ok();
    assert_eq!(desk.sh("head -5 src/a.txt; ls"), "1\n2\n3\nfour\n5\nREADME.md\nsrc\n");
}

#[test]
fn what_a_program_left_running_does_is_undone_by_its_id_and_never_by_default() {
    for last in [say("done"), bash("true")] {
        let desk = project();
        let (before, repo) = (desk.tree(), desk.repo.clone());
        let mut replies =
            [bash("(until [ -e go ]; do sleep 0.01; done; rm -r src go) > /dev/null 2>&1 &"), last, say("done")]
                .into_iter();
        let model = Model::answering(move |request| {
            if request.results().len() == 1 {
                std::fs::write(repo.join("go"), "").unwrap();
                until("the program has done its work", || !repo.join("go").exists());
            }
            replies.next().unwrap()
        });
        desk.run(&model, &["do the task"]).ok();
        desk.kitty(&["undo", "--yes"]).fails(1, "nothing to undo");
        desk.kitty(&["undo", &desk.changes()[0], "--yes"]).ok();
        assert_eq!(desk.tree(), before);
    }
}

#[test]
fn a_copy_of_a_secret_file_and_a_call_that_names_one_are_withheld_too() {
    let desk = project();
    desk.write(".env", "OLD=hunter-two\n");
    desk.results_of([
        bash("cat .env; mv .env settings.txt"),
        call("write", json!({ "path": ".env.local", "content": "NEW=hunter-three" })),
        bash("echo process.env"),
    ]);
    for command in [&["diff"][..], &["diff", "--session"], &["sessions", "export"], &["sessions", "export", "--json"]] {
        assert_lacks(desk.kitty(command).ok().out, "hunter");
    }
    assert_has(desk.kitty(&["sessions", "export"]).ok().out, "echo process.env");
}

#[test]
fn sessions_in_one_workspace_take_turns_and_say_when_they_wait() {
    let desk = project();
    let holder = Model::playing([bash("touch first local; while [ -e local ]; do sleep 0.01; done")]);
    let mut first = desk.spawn(&holder, &["do the task"]);
    until("the first command runs", || desk.path("local").exists());
    let model = Model::playing([bash("touch second"), say("Made it.")]);
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.submit("make it");
    terminal.wait_for("Waiting for another agent");
    desk.sh("rm local");
    terminal.wait_for("Made it.");
    assert!(first.wait().unwrap().success());
    let listed = desk.kitty(&["changes", "--json"]).json();
    assert_eq!([&listed[0]["paths"], &listed[1]["paths"]], [&json!(["second"]), &json!(["first"])]);
}

#[test]
fn a_read_only_folder_is_opened_for_an_undo_and_closed_again() {
    let desk = project();
    desk.sh("chmod 555 src/deep");
    let before = desk.tree();
    desk.results_of([bash("chmod u+w src/deep; touch src/deep/c; chmod u-w src/deep")]);
    // Without these, root is bound by modes like anyone else.
    let as_anyone = "if [ $UID = 0 ]; then set -- setpriv --bounding-set -dac_override,-dac_read_search; fi";
    desk.sh(&format!("{as_anyone}; \"$@\" {} undo", env!("CARGO_BIN_EXE_kitty")));
    assert_eq!(desk.tree(), before);
    desk.sh("chmod 755 src/deep");
}
