//! Full disks, read-only homes and damaged stores: each names its cause and the next step, and destroys nothing.

use serde_json::json;

use crate::support::*;

/// Small disks of a test's own over the desk's home and workspace. They need no privilege, and last while this does.
struct SmallDisks {
    holder: std::process::Child,
    desk: Desk,
}

impl SmallDisks {
    fn new() -> Self {
        let desk = Desk::new();
        desk.sh("seq 30000 > long");
        let script = r#"for folder in "$HOME" "$PWD"; do
                mv "$folder" "$folder.seed"; mkdir "$folder"
                mount -t tmpfs -o size=8m none "$folder"; cp -R "$folder.seed/." "$folder"
            done
            touch "$HOME.ready"; exec sleep infinity"#;
        let holder = desk.program("unshare").args(["-rm", "bash", "-ec", script]).spawn().unwrap();
        until("the disks are mounted", || desk.home.with_extension("ready").exists());
        Self { holder, desk }
    }

    fn argv(&self, line: &str) -> Vec<String> {
        let script = format!("cd {}; kitty() {{ {KITTY} \"$@\"; }}; {line}", self.desk.repo.display());
        let holder = self.holder.id().to_string();
        ["nsenter", "--preserve-credentials", "-U", "-m", "-t", &holder, "bash", "-ec", &script]
            .map(String::from)
            .into()
    }

    fn run(&self, model: &Model, line: &str) -> Run {
        let mut command = self.desk.program("env");
        command.args(self.argv(line)).envs(self.desk.variables_for(model)).output().unwrap().into()
    }

    #[track_caller]
    fn sh(&self, line: &str) -> String {
        self.run(&Model::playing([]), line).ok().out
    }

    fn workbench(&self, model: &Model) -> Terminal {
        let terminal =
            Terminal::start(&self.desk, model, &Vec::from_iter(self.argv("kitty").iter().map(String::as_str)));
        terminal.wait_for("ready");
        terminal
    }

    /// All but so many bytes.
    fn fill(&self, folder: &str, left: usize) {
        self.sh(&format!("head -c 9M /dev/zero >> {folder}/.filler || truncate -s -{left} {folder}/.filler"));
    }

    fn files(&self) -> String {
        self.sh("find . -name .git -prune -o -type f ! -name .filler -exec cksum {} + | sort")
    }
}

impl Drop for SmallDisks {
    fn drop(&mut self) {
        self.holder.kill().and_then(|()| self.holder.wait()).ok();
    }
}

/// Each way in must fail so, and leave the workspace alone.
#[track_caller]
fn assert_all_fail(disks: &SmallDisks, wrapper: &str, saying: &str) {
    let (before, model) = (disks.files(), Model::playing([bash("rm long")]));
    for words in ["'do the task'", "resume 'go on'", "undo", "lkb add task", "sessions"] {
        disks.run(&model, &format!("{wrapper} {KITTY} {words}")).fails(1, saying);
    }
    assert_has(disks.run(&model, &format!("{wrapper} {KITTY} doctor --offline")).fails(1, "failed").out, saying);
    let argv = disks.argv(&format!("{wrapper} {KITTY} 2> ../repo.said || echo ended"));
    let mut terminal = Terminal::start(&disks.desk, &model, &Vec::from_iter(argv.iter().map(String::as_str)));
    terminal.wait_for("ended");
    terminal.exit_code();
    assert_has(disks.desk.read("../repo.said"), saying);
    assert_eq!((disks.files(), model.count()), (before, 0));
}

#[test]
fn an_undo_that_cannot_part_a_hard_link_changes_nothing() {
    let desk = Desk::new();
    desk.sh("mkdir a; echo old | tee a/first last; ln a/first ../one; ln last ../two");
    desk.results_of([bash("echo new | tee a/first last")]);
    let undo = format!("unshare -r unshare --map-user=1000 --map-group=1000 {KITTY} undo");
    desk.line(&format!("chmod 555 .; {undo}")).fails(1, "nothing was changed");
    assert_eq!(desk.sh("cat a/first last"), "new\nnew\n");
    assert_has(desk.line(&format!("chmod 755 .; {undo}; cat a/first last")).ok().out, "old\nold\n");
}

#[test]
fn a_home_that_is_full_or_read_only_stops_everything_until_it_is_mended() {
    let disks = SmallDisks::new();
    disks.fill("~", 0);
    assert_all_fail(&disks, "", "its disk is full. Free some space");
    disks.sh("rm ~/.filler; kitty config set model mine --global");
    disks.run(&Model::playing([bash("echo new > new")]), "kitty 'do the task'").ok();

    // As root there, permissions would not hold.
    let as_user = "unshare --map-user=1000 --map-group=1000";
    for (harm, cure, wrapper, about_store, about_file) in [
        ("head -c 9M /dev/zero > ~/.filler || true", "rm ~/.filler", "", "its disk is full. Free", "Free some space"),
        ("mount -o remount,bind,ro ~", "mount -o remount,bind,rw ~", "", "is read-only. Mount it", "Mount it"),
        ("chmod -R a-w ~", "chmod -R u+w ~", as_user, "no permission to write there. Mend", "Check its owner"),
    ] {
        disks.sh(harm);
        assert_all_fail(&disks, wrapper, about_store);
        disks
            .run(&Model::playing([]), &format!("{wrapper} {KITTY} config set model other --global"))
            .fails(1, about_file);
        // A kitty that ends well takes its log away. With one there, SQLite can still read.
        disks.sh(&format!("{cure}; kitty sessions"));
        assert_eq!(disks.sh("cat ~/.kitty/config.toml"), "model = \"mine\"\n");
    }
    assert_has(disks.sh("kitty undo"), "deleted new");
}

#[test]
fn no_step_runs_once_the_home_has_filled_and_the_session_goes_on_afterwards() {
    let disks = SmallDisks::new();
    let (removal, release) = bash("rm long").held();
    let model = Model::playing([bash("echo new > new"), removal]);
    let mut terminal = disks.workbench(&model);
    terminal.submit("do the task");
    until("the second request", || model.count() == 2);
    disks.fill("~", 0);
    drop(release);
    terminal.wait_for("its disk is full");
    disks.sh("test -f long; rm ~/.filler");
    terminal.submit("go on");
    until("the next request", || model.count() == 3);
    assert_eq!(model.last().results()[0], "(no output)");
}

#[test]
fn a_step_whose_checkpoint_does_not_fit_is_not_run() {
    let disks = SmallDisks::new();
    disks.run(&Model::playing([bash("echo new > new")]), "kitty 'do the task'").ok();
    disks.sh("head -c 3000000 /dev/urandom > only-copy");
    disks.fill("~", 1_500_000);
    let run = disks.run(&Model::playing([bash("rm only-copy")]), "kitty 'do the task'; test -f only-copy").ok();
    ["A step was not run", "No space left on device", "Free some space"]
        .into_iter()
        .for_each(|part| assert_has(&run.err, part));
}

#[test]
fn a_full_workspace_keeps_its_files_through_edits_undo_and_exports() {
    let disks = SmallDisks::new();
    disks.sh("seq 40000 > linked; ln linked twin; seq 50000 > cut");
    let original = disks.files();
    disks.run(&Model::playing([bash("echo short > cut; rm long; echo new > new")]), "kitty 'do the task'").ok();
    let before = disks.files();
    // Room for part of each.
    disks.fill(".", 200_000);
    let writes = ["cut", "linked"].into_iter().flat_map(|path| {
        [call("read", json!({ "path": path })), call("write", json!({ "path": path, "content": "x".repeat(500_000) }))]
    });
    let model = Model::playing(writes);
    disks.run(&model, "KITTY_CONTEXT_WINDOW=2000000 kitty 'do the task'").ok();
    assert_eq!(model.last().results().iter().filter(|result| result.contains("No space left")).count(), 2);
    for (words, saying) in [("undo", "nothing was changed"), ("sessions export --json -o log", "cannot write")] {
        assert_has(disks.run(&model, &format!("kitty {words}")).fails(1, saying).err, "Free some space");
    }
    let mut terminal = disks.workbench(&model);
    terminal.submit("/undo");
    ["nothing was changed", "Free"].into_iter().for_each(|part| terminal.wait_for(part));
    assert_eq!(disks.files(), before);
    disks.sh("rm .filler; kitty undo");
    assert_eq!(disks.files(), original);
}

#[test]
fn a_damaged_database_is_refused_and_left_as_it_is() {
    let garbage = |file: &str, bytes: &str| format!("yes junk | dd of={file} iflag=fullblock conv=notrunc {bytes}");
    let afresh = ("move kitty.db* and checkpoints out of", "mv kitty.db* checkpoints ..");
    for (harm, (saying, cure)) in [
        (garbage("kitty.db", "bs=100 count=1"), afresh),
        (garbage("kitty.db", "bs=4096 seek=1 count=60"), afresh),
        ("truncate -s 100000 kitty.db".into(), afresh),
        ("truncate -s 1 kitty.db".into(), afresh),
        ("truncate -s 0 kitty.db".into(), afresh),
        (garbage("kitty.db-wal", "bs=4096 count=9"), ("kitty.db-wal is damaged", "mv kitty.db-wal ..")),
    ] {
        let desk = Desk::new();
        desk.results_of([bash("echo new > new")]);
        desk.sh(&format!("cd ~/.kitty; {harm}"));
        let stored = || desk.sh("cd ~/.kitty; cat kitty.db* | cksum");
        let (before, model) = ((desk.tree(), stored()), Model::playing([bash("rm README.md")]));
        for words in [&["do the task"][..], &["resume", "go on"], &["undo"], &["gc"]] {
            desk.run(&model, words).fails(1, saying);
        }
        assert_has(desk.run(&model, &["doctor", "--offline"]).fails(1, "failed").out, saying);
        assert_eq!(Terminal::start(&desk, &model, &[KITTY]).exit_code(), 1);
        assert_eq!((desk.tree(), stored()), before, "{harm}");
        desk.sh(&format!("cd ~/.kitty; {cure}"));
        desk.run(&model, &["do the task"]).ok();
    }
}

#[test]
fn a_damaged_saved_copy_is_never_written_over_a_file() {
    for harm in ["echo junk >", "truncate -s 0", "truncate -s -9", "rm"] {
        let desk = Desk::new();
        desk.sh("seq 5000 > mine");
        let id = desk.sh("git hash-object mine");
        desk.results_of([bash("echo short > mine; echo new > new")]);
        let copy = format!("~/.kitty/checkpoints/1/objects/{}/{}", &id[..2], id[2..].trim());
        desk.sh(&format!("chmod u+w {copy}; {harm} {copy}"));
        let before = desk.tree();
        assert_has(desk.kitty(&["undo"]).fails(1, "the saved copy of mine").err, "--file");
        assert_eq!(desk.tree(), before, "{harm}");
    }
}

#[test]
fn doctor_finds_checkpoints_that_cannot_be_written() {
    let desk = Desk::new();
    desk.results_of([bash("echo new > new")]);
    let line =
        format!("chmod a-w ~/.kitty/checkpoints; unshare --map-user=1000 --map-group=1000 {KITTY} doctor --offline");
    assert_has(desk.line(&line).fails(1, "failed").out, "checkpoints: you have no permission to write there");
    desk.sh("chmod u+w ~/.kitty/checkpoints");
}
