//! `bash` and the keeper.

use serde_json::json;

use crate::support::*;

#[test]
fn output_status_and_folder() {
    let desk = Desk::new();
    let in_folder = |cwd| call("bash", json!({ "command": "basename $PWD", "cwd": cwd }));
    desk.write("sub/x", "");
    let results = desk.results_of([
        bash("echo out; echo err >&2; printf end; exit 3"),
        in_folder("sub"),
        in_folder("none"),
        bash("kill -9 $$"),
    ]);
    assert_eq!(results[..3], ["out\nerr\nend\n[exit status 3]", "sub\n", "cwd none is not a folder."]);
    assert_eq!(results[3], "[killed by signal 9]");
}

#[test]
fn a_child_that_keeps_the_pipe_holds_nothing_up_and_ends_with_kitty() {
    let desk = Desk::new();
    let script =
        [bash("sleep 300 & echo $! > pid; (setsid sleep 301 &); echo ok"), bash("kill -0 $(cat pid) && echo alive")];
    assert_eq!(desk.results_of(script), ["ok\n", "alive\n"]);
    assert_eq!(desk.processes(), []);
}

#[test]
fn a_timeout_kills_the_whole_tree_and_keeps_the_output() {
    let stubborn = "trap '' TERM; echo partial; (setsid sleep 302 &); sleep 300 | sleep 301";
    let script = [call("bash", json!({ "command": stubborn, "timeout_ms": 500 })), bash("echo next")];
    let (desk, mut script) = (std::sync::Arc::new(Desk::new()), script.into_iter());
    let watcher = desk.clone();
    let model = Model::answering(move |_| {
        script.next().unwrap_or_else(|| say(&format!("{} sleepers", watcher.count_of("sleep"))))
    });
    assert_eq!(desk.run(&model, &["work"]).ok().out, "0 sleepers\n");
    assert!(model.last().results()[0].starts_with("partial\n[timed out after 500 ms"));
}

#[test]
fn commands_get_no_input_and_no_terminal() {
    let desk = Desk::new().with("GIT_PAGER", "sleep 300").with("EDITOR", "sleep 300");
    let probes =
        ["cat; cat & wait; echo eof", "echo LEAKED$((1+1)) > /dev/tty", "git --paginate log --format=%s", "$EDITOR x"];
    let model = Model::playing(probes.map(bash));
    let mut terminal = Terminal::start(&desk, &model, &[env!("CARGO_BIN_EXE_kitty"), "do the task"]);
    assert_eq!(terminal.exit_code(), 0);
    let results = model.last().results();
    assert_eq!([&results[0], &results[2], &results[3]], ["eof\n", "start\n", "[exit status 1]"]);
    assert_has(&results[1], "/dev/tty: No such device");
    assert_lacks(terminal.raw(), "LEAKED2");
}

#[test]
fn a_flood_is_bounded_and_the_rest_can_be_read() {
    let desk = Desk::new();
    let model = Model::answering(|request| match &request.results()[..] {
        [] => bash("seq 100000"),
        [listing] => {
            let log = listing.split("Full output: ").nth(1).unwrap().split(']').next().unwrap();
            call("read", json!({ "path": log, "offset": 50_000, "limit": 1 }))
                .and(call("bash", json!({ "command": "yes", "timeout_ms": 500 })))
        }
        _ => say("done"),
    });
    desk.run(&model, &["work"]).ok();
    let results = model.last().results();
    assert!(
        results[0].starts_with("1\n2\n")
            && results[0].contains("\n100000\n")
            && results[1].starts_with("50000\t50000\n")
    );
    assert!(results.iter().all(|result| result.len() < 31_000));
    assert!(desk.sh("du -sm ~/.kitty/sessions | cut -f1").trim().parse::<u32>().unwrap() <= 19);
}

#[test]
fn output_is_made_printable() {
    assert_eq!(
        Desk::new().results_of([bash(r"printf '\e[31ma\xff\e]0;title\ab\n1%%\r100%%\n'")]),
        ["a\u{fffd}b\n100%\n"]
    );
}

#[test]
fn no_command_can_see_a_key() {
    let desk = Desk::new()
        .with("ANTHROPIC_API_KEY", "sk-other-vendor")
        .with("A_COPY_KEY", format!("Bearer {KEY}"))
        .with("PLAIN", "kept")
        .with("KITTY_MODE", "full");
    let seen = &desk.results_of([bash(
        "{ env; cat /proc/[0-9]*/env?ron | tr '\\0' '\\n' | grep -A99 -B99 ^PLAIN=kept; } > seen 2>&1; echo $PLAIN",
    )]);
    let dump = String::from_utf8_lossy(&desk.bytes("seen")).into_owned();
    assert!(seen == &["kept\n"] && !dump.contains("sk-other-vendor") && !dump.contains(KEY), "{dump}");
}

#[test]
fn a_killed_keeper_fails_one_call_and_is_replaced() {
    let (desk, model) = (Desk::new(), Model::playing([bash("sleep 300"), bash("echo again")]));
    let kitty = desk.spawn(&model, &["work"]);
    until("the command starts", || desk.count_of("sleep") == 1);
    desk.signal(desk.processes().iter().find(|(_, name)| name == "keeper").unwrap().0, "KILL");
    Run::from(kitty.wait_with_output().unwrap()).ok();
    assert!(model.last().results()[0].contains("keeper was killed") && model.last().results()[1] == "again\n");
    until("nothing is left", || desk.processes().is_empty());
}

/// From the third command on, a shell that was started ahead of time may be the one that runs it.
#[test]
fn a_command_runs_the_same_however_many_came_before_it() {
    let probe = "cat; echo \"$0 $# $- ${left-unset} $(ls /proc/$$/fd | xargs)\"; left=1; cd /\nno-such-program; printf 'a\\\\b'; exit 3";
    let remake = bash("rm -r sub; mkdir sub; touch sub/new");
    let in_sub = |command: &str| call("bash", json!({ "command": command, "cwd": "sub" }));
    let desk = Desk::new();
    desk.write("sub/old", "");
    let script = [
        bash(probe),
        bash(":"),
        bash(probe),
        in_sub("ls"),
        remake,
        in_sub("ls"),
        in_sub("cd ..; rm -r sub; mkdir sub; touch sub/newer"),
        in_sub("ls"),
    ];
    let results = desk.results_of(script);
    assert_eq!(results[2], results[0]);
    assert_eq!([&results[3], &results[5], &results[7]], ["old\n", "new\n", "newer\n"]);
}
