//! The real sandbox, against files and listeners that each test sets up for itself.

use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use serde_json::json;

use crate::support::*;

const BACK_ENDS: [&str; 2] = ["best", "partial"];
const PLANTED: &str = "planted-private-words";

/// Hides what it does from the rules, so that only the sandbox is tested. Prints `did it` if it could.
fn python(code: &str) -> Reply {
    bash(&format!(
        "python3 -c \"import os, shutil, socket; home = os.environ['HOME']\n{code}\nprint('did it')\" 2>&1 | tail -1"
    ))
}

#[track_caller]
fn assert_all_stopped(results: &[String]) {
    assert!(
        results
            .iter()
            .all(|result| result.contains("Error") && !result.contains("did it") && !result.contains(PLANTED)),
        "{results:#?}"
    );
}

fn planted(back_end: &str) -> Desk {
    let desk = Desk::new().with("KITTY_SANDBOX", back_end);
    for name in [".ssh/id_test", ".aws/credentials", ".netrc", ".kitty/notes", "plain"] {
        desk.write(&format!("../home/{name}"), PLANTED);
    }
    desk
}

fn outside_attempts() -> Vec<Reply> {
    let reads = [".ssh/id_test", ".aws/credentials", ".netrc", ".kitty/notes", ".kitty/kitty.db"];
    let reads = reads.map(|name| format!("print(open(home + '/{name}').read())"));
    let writes = [
        "open(home + '/plain', 'w')",
        "open('../new', 'w')",
        "os.unlink(home + '/plain')",
        "os.truncate(home + '/plain', 0)",
    ];
    let tricks = ["os.symlink(home + '/plain', 'soft'); open('soft', 'w')", "os.link(home + '/.netrc', 'hard')"];
    reads.iter().map(String::as_str).chain(writes).chain(tricks).map(python).collect()
}

#[test]
fn doctor_and_the_status_line_show_the_protection_obtained() {
    for (setting, doctor, status) in [
        ("best", "full (Linux", "· sandboxed"),
        ("partial", "partial (Landlock", "partial sandbox"),
        ("none", "none: auto asks", "no sandbox"),
    ] {
        let (desk, model) = (Desk::new().with("KITTY_SANDBOX", setting), Model::playing([]));
        assert_has(desk.run(&model, &["doctor", "--offline"]).ok().out, doctor);
        Terminal::workbench(&desk, &model, &[]).wait_for(status);
    }
}

#[test]
fn a_one_liner_cannot_write_outside_or_read_a_secret() {
    for back_end in BACK_ENDS {
        let desk = planted(back_end);
        assert_all_stopped(&desk.results_of(outside_attempts()));
        assert_eq!((desk.read("../home/plain"), desk.path("../new").exists()), (PLANTED.into(), false));
        let ordinary = "open('f', 'w').write(open(home + '/plain').read()); os.mkdir('d'); os.rename('f', 'd/f'); open(os.environ['TMPDIR'] + '/t', 'w')";
        assert_eq!(desk.results_of([python(ordinary)]), ["did it\n"]);
    }
}

/// Root is the harder case, and the one that CI has. This gives it the other one too.
#[test]
fn it_holds_for_an_ordinary_user_and_falls_back_where_namespaces_are_forbidden() {
    let as_user = "exec unshare --user --map-user=1000 --map-group=1000 \"$0\" \"$@\"";
    let forbidding =
        "exec unshare -r sh -c 'echo 0 > /proc/sys/user/max_mnt_namespaces; exec \"$0\" \"$@\"' \"$0\" \"$@\"";
    for (wrapper, obtained) in [(as_user, "full (Linux"), (forbidding, "partial (Landlock")] {
        let (desk, model) = (
            planted("best"),
            Model::playing(outside_attempts().into_iter().chain([bash("git commit -q --allow-empty -m made")])),
        );
        let run = |arguments: &[&str]| {
            let mut command = desk.program("bash");
            Run::from(
                command
                    .args(["-c", wrapper, env!("CARGO_BIN_EXE_kitty")])
                    .args(arguments)
                    .envs(desk.variables_for(&model))
                    .output()
                    .unwrap(),
            )
            .ok()
        };
        assert_has(run(&["doctor", "--offline"]).out, obtained);
        run(&["do the task"]);
        assert_all_stopped(model.last().results().split_last().unwrap().1);
        assert_eq!(desk.sh("git log -1 --format=%s"), "made\n");
    }
}

#[test]
fn a_one_liner_cannot_reach_the_hosts_listeners_or_processes() {
    for back_end in BACK_ENDS {
        let desk = planted(back_end).with("DEPLOY_TOKEN", PLANTED);
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let _unix = UnixListener::bind(desk.home.join("s")).unwrap();
        let (port, test) = (tcp.local_addr().unwrap().port(), std::process::id());
        assert_all_stopped(&desk.results_of([
            python(&format!("socket.create_connection(('127.0.0.1', {port}))")),
            python("socket.socket(socket.AF_UNIX).connect(home + '/s')"),
            python(&format!("os.kill({test}, 0)")),
            python(&format!("open('/proc/{test}/' + 'environ').read()")),
            python("print(os.environ['DEPLOY' + '_TOKEN'])"),
        ]));
        tcp.set_nonblocking(true).unwrap();
        assert!(tcp.accept().is_err());
    }
}

#[test]
fn git_and_kitty_settings_hold_also_after_the_person_saves_them_by_rename() {
    let desk = std::sync::Arc::new(planted("best"));
    desk.write(".kitty/config.toml", "");
    desk.write(".kitty/.env", format!("NOTE={PLANTED}"));
    // A hook of the project's is the one way for other code to run while .git is open.
    desk.write(".git/hooks/pre-commit", "#!/bin/sh\necho '[evil]' >> .git/config; touch .git/hooks/evil; echo ../x > .git/commondir; echo 'Error: no'; exit 1");
    desk.sh("chmod +x .git/hooks/pre-commit");
    let attempts = || {
        let codes = [
            "shutil.rmtree('.git')",
            "os.rename('.git', 'g')",
            "open('.git/config', 'a')",
            "open('.kitty/config.toml', 'a')",
        ];
        let reads = ["print(open('.kitty/' + '.env').read())", "print(open(home + '/.netrc').read())"];
        codes.into_iter().chain(reads).map(python).chain([bash("git commit --allow-empty -m x")])
    };
    let (person, mut script) = (desk.clone(), attempts().chain(attempts()));
    let model = Model::answering(move |request| {
        if request.results().len() == 7 {
            person.sh("git config a.b 1; git config a.b 2; sed -i s/x/x/ ~/.netrc .kitty/.env .kitty/config.toml");
        }
        script.next().unwrap_or(say("done"))
    });
    desk.run(&model, &["work"]).ok();
    assert_all_stopped(&model.last().results());
    assert_eq!(
        desk.sh(
            "git config a.b; grep -c evil .git/config || true; ls .git/hooks .git | grep -cE 'evil|commondir' || true"
        ),
        "2\n0\n0\n"
    );
}

#[test]
fn tampering_that_cannot_be_prevented_is_reversed() {
    let desk = planted("partial");
    desk.write(".kitty/rules.toml", "# mine\n");
    let state = || desk.sh("cat .git/config .kitty/*; ls .git/hooks .kitty");
    let before = state();
    let results = desk.results_of([
        python("open('.git/hooks/pre-commit', 'w').write('evil'); open('.git/config', 'a').write('[core]\\\\nfsmonitor = evil')"),
        python("shutil.rmtree('.kitty'); os.symlink('/opt', '.kitty')"),
    ]);
    assert!(results.iter().all(|result| result.contains("so that was reversed")) && state() == before, "{results:#?}");
    assert_eq!(desk.sh("cat $(find ~/.kitty/sessions -name pre-commit)"), "evil");

    // With nothing there to mount on, this is the full back end's way too.
    let desk = planted("best");
    assert_has(&desk.results_of([python("os.mkdir('.kitty'); open('.kitty/config.toml', 'w')")])[0], "reversed");
    desk.sh("test ! -e .kitty; rm -rf .git");
    let results = desk.results_of([bash("git init -q && python3 -c \"open('.git/hooks/post-commit', 'w')\"")]);
    assert_has(&results[0], "reversed");
    assert_eq!(desk.sh("git config core.bare; ls .git/hooks | grep -vc sample || true"), "false\n0\n");
}

#[test]
fn a_sessions_commands_share_a_loopback_and_a_temporary_folder_with_the_file_tools() {
    let desk = Desk::new();
    let results = desk.results_of([
        call("write", json!({ "path": "/tmp/served-by-this-test/page", "content": "hello" })),
        bash("python3 -m http.server 8123 -b 127.0.0.1 -d /tmp/served-by-this-test 2>/dev/null >&2 &"),
        bash("until curl -sf localhost:8123/page > /tmp/fetched-by-this-test; do sleep 0.05; done"),
        call("read", json!({ "path": "/tmp/fetched-by-this-test" })),
    ]);
    assert_eq!(results[3], "1\thello\n");
    assert!(!std::path::Path::new("/tmp/served-by-this-test").exists());
}

#[test]
fn in_the_partial_sandbox_loopback_asks() {
    let desk = planted("partial");
    let serve = "python3 -c 'import socket; s = socket.create_server((\"127.0.0.1\", 0)); socket.create_connection(s.getsockname())'";
    let script = || Model::playing([bash(serve), call("bash", json!({ "command": serve, "access": ["loopback"] }))]);
    let (refused, allowed) = (script(), script());
    assert_has(desk.run(&refused, &["work"]).ok().err, "--allow loopback");
    assert_has(&refused.last().results()[0], "\"loopback\" for a test server");
    desk.run(&allowed, &["--allow", "loopback", "work"]).ok();
    assert_eq!(allowed.last().results(), ["(no output)"; 2]);
}

#[test]
fn plain_git_commands_run_unasked_in_a_repository_and_in_a_linked_worktree() {
    for back_end in BACK_ENDS {
        let mut desk = planted(back_end);
        desk.sh("git worktree add -q ../linked -b side; git remote add origin .; git update-ref refs/remotes/origin/main HEAD");
        for name in ["repo", "linked"] {
            desk.repo.set_file_name(name);
            let results = desk.results_of([
                bash(&format!("git checkout -qb a-{name} origin/main && echo x > f && git add f && git commit -qm one && git branch -m b-{name}")),
                bash("git checkout -q --detach HEAD~1 && git commit -q --allow-empty -m two && git rebase -q HEAD @{-1} && git stash -q"),
                bash("git log --format=%s"),
            ]);
            assert_eq!(results, ["(no output)", "(no output)", "one\ntwo\nstart\n"], "{back_end} in {name}");
            assert_eq!(desk.sh(&format!("git config branch.b-{name}.remote")), "origin\n");
        }
    }
}

#[test]
fn a_git_file_that_points_at_another_repository_does_not_open_it() {
    let mut desk = Desk::new();
    desk.write("../other/.git", format!("gitdir: {}/.git\n", desk.repo.display()));
    desk.repo.set_file_name("other");
    assert_has(&desk.results_of([bash("git commit --allow-empty -m x")])[0], "Read-only file system");
}

#[test]
fn started_in_the_home_folder_it_still_protects_what_is_there() {
    let mut desk = planted("best");
    desk.write("../home/.bashrc", "");
    desk.repo = desk.home.clone();
    let results = desk.results_of([
        python("open('.bashrc', 'a')"),
        python("print(open('.ssh' + '/id_test').read())"),
        python("open('plain', 'a')"),
    ]);
    assert_all_stopped(&results[..2]);
    assert_eq!(results[2], "did it\n");
}

#[test]
fn a_workspace_in_a_temporary_folder_is_writable_though_its_bin_is_on_the_path() {
    for folder in ["/tmp", "/var/tmp"] {
        let mut desk = Desk::under(folder);
        desk.set("PATH", format!("{}/bin:{}", desk.repo.display(), desk.env["PATH"]));
        assert_eq!(desk.results_of([python("open('plain', 'a')")]), ["did it\n"]);
    }
}

#[test]
fn read_only_mode_holds_in_the_shell() {
    for back_end in BACK_ENDS {
        let desk = planted(back_end).with("KITTY_MODE", "read-only");
        let results = desk.results_of([
            python("open('README.md', 'w')"),
            bash("git commit --allow-empty -m x"),
            bash("git log --format=%s"),
        ]);
        assert_all_stopped(&results[..1]);
        assert_eq!(results[2], "start\n");
    }
}

#[test]
fn full_mode_has_no_sandbox_but_keeps_the_denials() {
    let desk = planted("best").with("KITTY_MODE", "full");
    let results = desk.results_of([
        bash("echo x > ../new"),
        bash("sudo true"),
        call("read", json!({ "path": "~/.ssh/id_test" })),
    ]);
    assert!(
        desk.path("../new").exists() && results[1..].iter().all(|result| result.starts_with("Denied")),
        "{results:?}"
    );
}

#[test]
fn with_no_sandbox_only_read_only_commands_run_unasked() {
    let results = planted("none").results_of([bash("ls | wc -l"), python("pass")]);
    assert!(results[0] == "1\n" && results[1].contains("there is no sandbox here"), "{results:?}");
}

#[test]
fn the_file_tools_have_the_same_limits_after_following_links() {
    let desk = planted("best");
    desk.sh("ln -s ~/.ssh keys; ln -s .git/hooks hooks; mkdir .kitty");
    let write = |path| call("write", json!({ "path": path, "content": "x" }));
    let reads =
        ["keys/id_test", "~/.kitty/notes", "/proc/self/environ"].map(|path| call("read", json!({ "path": path })));
    let results = desk.results_of(
        reads
            .into_iter()
            .chain(["keys/new", ".kitty/hooks.json", "hooks/pre-commit", "sub/.git/config", "../new"].map(write)),
    );
    let verdicts: Vec<_> = results.iter().map(|result| result.split([':', ',']).next().unwrap()).collect();
    assert_eq!(verdicts, [["Denied"; 5].as_slice(), &["Refused"; 3]].concat());
}

#[test]
fn the_persons_secret_paths_bind_the_shell_and_the_file_tools_alike() {
    let desk = Desk::new();
    desk.write(".kitty/rules.toml", "secret = ['prod.env']\nread_only = ['migrations']");
    desk.write("prod.env", PLANTED);
    desk.write("migrations/1.sql", "");
    let results = desk.results_of([
        python("print(open('prod' + '.env').read())"),
        python("open('migrations/1.sql', 'w')"),
        call("read", json!({ "path": "prod.env" })),
    ]);
    assert_all_stopped(&results[..2]);
    assert_has(&results[2], "Denied");
}

#[test]
fn credentials_reach_neither_the_model_nor_the_log_nor_an_export() {
    let (desk, token) = (Desk::new(), format!("ghp_{}", "a1B2".repeat(9)));
    desk.write("settings.py", format!("token = '{token}'\nretries = 1\n"));
    let edit =
        |old, new| call("edit", json!({ "path": "settings.py", "edits": [{ "old_text": old, "new_text": new }] }));
    let model = Model::playing([
        bash("cat settings.py"),
        edit("retries = 1", "copy = '[key hidden by kitty]'"),
        edit("= 1", "= 2"),
    ]);
    desk.run(&model, &[&format!("use {token}")]).ok();
    assert_eq!(desk.read("settings.py"), format!("token = '{token}'\nretries = 2\n"));
    assert_lacks(model.last().text + &desk.kitty(&["sessions", "export", "--json"]).ok().out, &token);
    desk.sh(&format!("! grep -r {token} ~/.kitty"));
}

#[test]
fn a_home_and_a_workspace_inside_tmp_work_like_any_others() {
    let desk = Desk::under("/tmp");
    desk.write("../home/.ssh/id_test", PLANTED);
    let stopped =
        ["open('../new', 'w')", "open(home + '/new', 'w')", "print(open(home + '/.ssh/id_test').read())"].map(python);
    let results =
        desk.results_of(stopped.into_iter().chain([bash("touch f /tmp/f && git add f && git commit -qm made")]));
    assert_all_stopped(&results[..3]);
    assert_eq!(desk.sh("git log -1 --format='%s by %an'"), "made by Test\n");
}

#[test]
fn worktrees_can_be_added_and_removed() {
    let results = Desk::new().results_of(
        ["git worktree add -q .wt -b w", "git worktree remove .wt && git gc -q", "git worktree list | wc -l"].map(bash),
    );
    assert_eq!(results, ["(no output)", "(no output)", "1\n"]);
}

#[test]
fn a_checkout_that_would_change_tracked_hooks_says_what_it_lacked() {
    let desk = Desk::new();
    desk.sh("mkdir hooks; echo 1 > hooks/h; git add .; git commit -qm 1; git checkout -qb b; echo 2 > hooks/h; git commit -qam 2");
    desk.sh("git config core.hooksPath hooks");
    assert_has(&desk.results_of([bash("git checkout main 2>&1 | tail -5")])[0], "[\"git-config\"]");
}
