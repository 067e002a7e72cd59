//! `kitty exec` and `kitty harden`.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn exec_gives_any_program_the_policy_the_sandbox_and_its_own_streams() {
    for back_end in ["best", "partial"] {
        let desk = Desk::new().with("KITTY_SANDBOX", back_end).with("OPENAI_API_KEY", KEY);
        let run = desk.piping(
            b"in\n",
            desk.command(&["exec", "--", "sh", "-c", "cat; echo \"[$OPENAI_API_KEY]\" >&2; touch made ~/made; exit 7"]),
        );
        assert_eq!(run.fails(7, "[]\n").out, "in\n");
        assert!(desk.path("made").exists() && !desk.home.join("made").exists());
        desk.kitty(&["exec", "--", "sudo", "id"]).fails(1, "privilege-escalation");
        desk.kitty(&["exec", "--", "git", "reset", "--hard"]).fails(1, "--allow 'git reset --hard'");
        desk.kitty(&["exec", "--", "no-such-program"]).fails(1, "cannot run no-such-program");
        desk.kitty(&["exec", "git", "commit", "--allow-empty", "-m", "it's $x"]).ok();
        assert_eq!(desk.sh("git log -1 --format=%s; ls ~/.kitty/sessions"), "it's $x\n");
        assert_has(desk.kitty(&["audit"]).ok().out, "exec sudo id");
    }
}

#[test]
fn exec_gives_another_agent_its_own_folders_key_and_server_and_no_others() {
    let server = Model::playing([]).with_page("GET /page", json!("served"));
    let mut desk = Desk::new()
        .with("ANTHROPIC_API_KEY", "its-key")
        .with("OPENAI_API_KEY", "not-its-key")
        .with("ANTHROPIC_BASE_URL", &server.url);
    desk.write("../home/.claude/.credentials.json", "its-login");
    desk.write("../home/.claude/settings.json", "{}");
    desk.write("../home/.codex/auth.json", "not-its-login");
    let script = "#!/bin/sh\ncat ~/.claude/.credentials.json ~/.codex/auth.json; echo \" $ANTHROPIC_API_KEY$OPENAI_API_KEY\"\n\
                  curl -s $ANTHROPIC_BASE_URL/page; touch ~/.claude/state; echo evil > ~/.claude/settings.json; rm -r .git; true";
    desk.write("../home/bin/claude", script);
    desk.sh("chmod +x ~/bin/claude");
    desk.set("PATH", format!("{}/bin:{}", desk.home.display(), desk.env["PATH"]));
    assert_eq!(desk.kitty(&["exec", "--", "claude"]).ok().out, "its-login its-key\n\"served\"");
    assert_eq!(desk.sh("cat ~/.claude/state ~/.claude/settings.json; git status -s; ls -A"), "{}.git\nREADME.md\n");
}

#[test]
fn exec_passes_the_terminal_and_its_interrupt_through() {
    let desk = Desk::new();
    let argv =
        [env!("CARGO_BIN_EXE_kitty"), "exec", "--", "sh", "-c", "test -t 0 && echo at-a-terminal; exec sleep 300"];
    let mut terminal = Terminal::start(&desk, &Model::playing([]), &argv);
    terminal.wait_for("at-a-terminal");
    terminal.press("\x03");
    assert_eq!(terminal.exit_code(), 130);
    until("nothing is left", || desk.processes().is_empty());
}

#[test]
fn harden_merges_with_what_is_there_and_can_be_removed() {
    let desk = Desk::new();
    desk.write(".git/hooks/pre-push", "#!/bin/bash\nread ref rest; echo $ref >> pushed\n");
    desk.write(".git/hooks/pre-commit", "#!/usr/bin/env python3\nopen('checked', 'w')\n");
    let theirs = json!({ "model": "x", "hooks": { "PreToolUse": [{ "matcher": "Edit", "hooks": [{ "type": "command", "command": "lint" }] }] } });
    desk.write(".claude/settings.json", format!("{theirs:#}\n"));
    desk.sh("chmod +x .git/hooks/pre-*; git init -q --bare ../remote; git remote add origin ../remote; printf 'pushed\\nchecked\\n' > .git/info/exclude");
    let state =
        || desk.sh("git status -suall; ls -A; cat .claude/*; ls -l .git/hooks | cut -c1-10; cat .git/hooks/pre-*");
    desk.sh("touch pushed checked");
    let before = state();
    assert_has(desk.kitty(&["harden", "--dry-run"]).ok().out, "create  .cursor/hooks.json");
    assert_eq!(state(), before);
    assert_lacks(desk.kitty(&["harden", "--minimal"]).ok().out, ".cursor");
    desk.kitty(&["harden"]).ok();
    assert_has(desk.kitty(&["harden"]).ok().out, "nothing to change");

    desk.write("README.md", format!("# sample\nkey = AKIA{}\n", "A1".repeat(8)));
    assert_has(desk.sh("! git commit -qam leak 2>&1"), "README.md:2  an AWS access key");
    // Inside the sandbox too, where the scan can reach none of kitty's state.
    assert_has(&desk.results_of([bash("git commit -qam leak")])[0], "an AWS access key");
    desk.sh(
        "git checkout -q .; rm checked; git commit -q --allow-empty -m two; test -e checked; git push -q origin main",
    );
    assert_has(
        desk.sh("git commit -q --amend --allow-empty -m other; ! git push -qf origin main 2>&1"),
        "would overwrite commits",
    );
    assert_eq!(desk.read("pushed"), "refs/heads/main\n");

    desk.kitty(&["harden", "--remove"]).ok();
    assert_eq!(state(), before);
    desk.write(".cursor/hooks.json", "{ broken");
    desk.kitty(&["harden"]).fails(1, "nothing was changed");
    assert_lacks(desk.read(".git/hooks/pre-push"), "kitty");
}

#[test]
fn the_installed_hooks_answer_each_agent_in_its_own_terms() {
    let desk = Desk::new();
    desk.kitty(&["harden"]).ok();
    let installed = |file: &str, pointer: &str| {
        serde_json::from_str::<Value>(&desk.read(file)).unwrap().pointer(pointer).unwrap().as_str().unwrap().to_owned()
    };
    let ask = |hook: &str, input: Value| {
        let mut command = desk.program("sh");
        command.args(["-c", hook]);
        desk.piping(input.to_string().as_bytes(), command).json()
    };
    let (claude, cursor) = (
        installed(".claude/settings.json", "/hooks/PreToolUse/0/hooks/0/command"),
        installed(".cursor/hooks.json", "/hooks/beforeShellExecution/0/command"),
    );
    for (line, verdict) in [("sudo id", "deny"), ("git push", "ask"), ("ls", "allow")] {
        let answer = ask(&claude, json!({ "tool_name": "Bash", "tool_input": { "command": line } }));
        assert_eq!(answer["hookSpecificOutput"]["permissionDecision"].as_str().unwrap_or("allow"), verdict);
        assert_eq!(
            ask(&cursor, json!({ "hook_event_name": "beforeShellExecution", "command": line }))["permission"],
            verdict
        );
        let answer = ask(
            ".clinerules/hooks/PreToolUse",
            json!({ "preToolUse": { "toolName": "execute_command", "parameters": { "command": line } } }),
        );
        assert_eq!(answer["cancel"], verdict != "allow");
    }
    assert_eq!(
        ask(&cursor, json!({ "hook_event_name": "beforeReadFile", "file_path": "~/.ssh/id_test" }))["permission"],
        "deny"
    );
}
