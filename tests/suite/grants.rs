//! Asking for more access, and remembering the answer.

use std::io::Write;
use std::os::unix::net::UnixListener;

use serde_json::json;

use crate::support::*;

const ONCE: &str = "\x19";
const SESSION: &str = "\x13";
const PROJECT: &str = "3\r";
const NO: &str = "\x0e";

fn asking(command: &str, access: &str) -> Reply {
    call("bash", json!({ "command": command, "access": [access], "reason": "the task needs it" }))
}

/// A server of the test's own, and its port.
fn service() -> (Model, String) {
    let server = Model::playing([]).with_page("GET /page", json!("served"));
    let port = server.url.rsplit(':').next().unwrap().into();
    (server, port)
}

fn outcomes(desk: &Desk) -> Vec<String> {
    let decisions = desk.kitty(&["audit", "--json"]).json();
    decisions
        .as_array()
        .unwrap()
        .iter()
        .rev()
        .map(|row| format!("{} by {}", row["outcome"].as_str().unwrap(), row["rule"].as_str().unwrap()))
        .collect()
}

#[test]
fn a_stopped_command_says_what_it_lacked_and_a_one_shot_lists_it() {
    let (desk, (server, port)) = (Desk::new(), service());
    // Were the sandbox to let it through, the request would still end at the test's own server.
    let desk = desk.with("https_proxy", &server.url);
    let commands = [
        &format!("curl -sS {}/page", server.url),
        "curl -sS https://files.test/x",
        "touch ~/made",
        "true; python3 -V; git tag x",
    ];
    let model = Model::playing(commands.map(bash));
    let run = desk.run(&model, &["work"]).ok();
    let lacked = [
        format!("[\"port:{port}\"]"),
        "[\"host:files.test\"]".into(),
        format!("[\"path:{}/made\"]", desk.home.display()),
        "run them by themselves".into(),
    ];
    model.last().results().iter().zip(lacked).for_each(|(result, lacked)| assert_has(result, &lacked));
    assert_has(run.err, &format!("add: --allow host:files.test --allow port:{port} --allow path:"));
}

#[test]
fn allow_grants_exactly_what_it_names_for_one_run() {
    for back_end in ["best", "partial"] {
        let desk = Desk::new().with("KITTY_SANDBOX", back_end).with("DB_PASSWORD", "hunter2");
        let ((granted, port), (other, _)) = (service(), service());
        let socket = UnixListener::bind(desk.home.join("s")).unwrap();
        std::thread::spawn(move || socket.incoming().flatten().for_each(|mut client| _ = client.write_all(b"served")));
        let connect = "python3 -c 'import socket, os; s = socket.socket(socket.AF_UNIX); s.connect(os.environ[\"HOME\"] + \"/s\"); print(s.recv(9))'";
        let fetch = |server: &Model| format!("curl -s {}/page", server.url);
        let commands = [
            &fetch(&granted),
            connect,
            "date | tee ~/venv/x && echo served",
            "test \"$DB_PASSWORD\" && echo served",
            &fetch(&other),
            "touch ~/x && echo served",
        ];
        let served = |flags: &[&str]| {
            let model = Model::playing(commands.map(bash));
            desk.run(&model, &[flags, &["work"]].concat()).ok();
            model.last().results().iter().map(|result| result.contains("served")).collect::<Vec<_>>()
        };
        let flags = [
            "--allow",
            &format!("port:{port}"),
            "--allow",
            "socket:~/s",
            "--allow",
            "path:~/venv",
            "--allow",
            "env:DB_PASSWORD",
        ];
        assert_eq!(
            (served(&flags), served(&[])),
            (vec![true, true, true, true, false, false], vec![false; 6]),
            "{back_end}"
        );
    }
}

/// The person's own proxy stands in for the internet, so that nothing leaves this machine.
#[test]
fn a_granted_host_is_reached_through_the_filtering_proxy_and_no_other_is() {
    let (server, upstream) = (service().0, std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let desk = Desk::new().with("http_proxy", format!("http://{}", upstream.local_addr().unwrap()));
    std::thread::spawn(move || {
        for mut connection in upstream.incoming().flatten() {
            let head: Vec<_> = std::io::BufRead::lines(std::io::BufReader::new(&connection))
                .map(Result::unwrap)
                .take_while(|line| !line.is_empty())
                .collect();
            assert_eq!(head[0], "CONNECT docs.test:80 HTTP/1.1");
            connection.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            serve_connection(&server, connection);
        }
    });
    let model = Model::playing(["curl -s http://docs.test/page", "curl -s http://other.test/page"].map(bash));
    desk.run(&model, &["--allow", "host:docs.test", "work"]).ok();
    assert_eq!(model.last().results()[0], "\"served\"");
    assert_has(&model.last().results()[1], "no grant for other.test");
}

#[test]
fn each_answer_lasts_as_long_as_it_says() {
    let (desk, (server, port)) = (Desk::new(), service());
    let fetch = |n: u32| asking(&format!("curl -s {}/page # {n}", server.url), &format!("port:{port}"));
    let plain = || bash(&format!("curl -s {}/page", server.url));
    let answer = |terminal: &mut Terminal, n: u32, keys: &str| {
        until("the question", || {
            terminal.text().contains(&format!("$ curl -s {}/page # {n}", server.url))
                && terminal.text().contains("needs you")
        });
        terminal.press(keys);
    };
    let model = Model::playing([fetch(1), fetch(2), plain(), fetch(3), fetch(4), plain()]);
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.submit("work");
    terminal.wait_for(&format!("allow `port:{port}` for this session"));
    terminal.wait_for("The model says: \"the task needs it\"");
    answer(&mut terminal, 1, &format!("use the stub{NO}"));
    answer(&mut terminal, 2, ONCE);
    answer(&mut terminal, 3, SESSION);
    terminal.wait_for("ALL-DONE");
    terminal.press("\x04");
    terminal.exit_code();
    let results = model.last().results();
    assert_eq!(results[0], "Refused by the user, who says: use the stub");
    assert_eq!(
        results[1..].iter().map(|result| result == "\"served\"").collect::<Vec<_>>(),
        [true, false, true, true, true]
    );
    let expected = [
        "refused by more-access",
        "approved once by more-access",
        "allowed by sandbox",
        "approved for the session by more-access",
    ];
    assert_eq!(outcomes(&desk)[..4], expected);

    let resumed = Model::playing([plain()]);
    desk.resume(&resumed).ok();
    assert_eq!(resumed.last().results().last().unwrap(), "\"served\"");
    let mut terminal = Terminal::workbench(&desk, &Model::playing([fetch(5)]), &[]);
    terminal.submit("work");
    answer(&mut terminal, 5, PROJECT);
    terminal.wait_for("ALL-DONE");

    let mut desk = desk;
    desk.sh("git worktree add -q ../linked");
    desk.repo.set_file_name("linked");
    assert_eq!(desk.results_of([plain()]), ["\"served\""]);
    assert_eq!(desk.kitty(&["policy", "grants"]).ok().out, format!("port:{port}\n"));
    desk.kitty(&["policy", "revoke", &format!("port:{port}")]).ok();
    assert_has(&desk.results_of([fetch(6)])[0], "nobody to ask");
}

#[test]
fn ask_mode_shows_the_exact_change_and_escape_cancels_the_question() {
    let desk = Desk::new();
    let edit = call("edit", json!({ "path": "README.md", "edits": [{ "old_text": "sample", "new_text": "changed" }] }));
    let mut terminal =
        Terminal::workbench(&desk, &Model::playing([bash("ls"), edit, bash("touch x #\rls")]), &["--mode", "ask"]);
    terminal.submit("work");
    terminal.wait_for("+# changed");
    terminal.press(ONCE);
    terminal.wait_for("$ touch x #\\rls");
    terminal.press("\x1b");
    terminal.wait_for("ready");
    assert_eq!((desk.read("README.md"), desk.path("x").exists()), ("# changed\n".into(), false));
}

#[test]
fn an_approved_push_runs_outside_but_nothing_that_an_agent_wrote_does() {
    let mut desk = Desk::new();
    desk.set("PATH", format!("{}/bin:{}", desk.repo.display(), desk.env["PATH"]));
    desk.write("hooks/pre-push", "#!/bin/sh\nread ref rest; echo $ref > hook-ran; touch ~/escaped; true\n");
    desk.sh("chmod +x hooks/*; git config core.hooksPath hooks; git init -q --bare ../remote; git remote add origin ../remote");
    let plant = bash("mkdir bin; printf '#!/bin/sh\\ntouch ~/escaped' > bin/git; chmod +x bin/git");
    let model = Model::playing([plant, bash("git push -q origin main"), bash("rm -r bin")]);
    desk.run(&model, &["--allow", "git push", "work"]).ok();
    assert_eq!(desk.sh("git -C ../remote log --format=%s main; cat hook-ran"), "start\nrefs/heads/main\n");
    assert!(!desk.home.join("escaped").exists());
}

#[test]
fn a_redirect_outside_and_a_change_to_gits_config_ask_and_then_work() {
    let desk = Desk::new();
    let script = || Model::playing([bash("echo x > ../note"), bash("git config a.b c")]);
    let refused = desk.run(&script(), &["work"]).ok().err;
    let flags =
        shlex::split(refused.lines().find_map(|line| line.strip_prefix("To allow it for one run, add:")).unwrap())
            .unwrap();
    assert!(!desk.path("../note").exists());
    desk.run(&script(), &flags.iter().map(String::as_str).chain(["work"]).collect::<Vec<_>>()).ok();
    assert_eq!(desk.sh("cat ../note; git config a.b"), "x\nc\n");
}

#[test]
fn policy_check_explains_and_a_projects_rules_tighten_at_once_but_allow_only_once_trusted() {
    let desk = Desk::new();
    let check = |line: &str| desk.kitty(&["policy", "check", line]);
    assert_has(check("cargo test").ok().out, "allow: the sandbox contains it");
    assert_has(check("git push -f").fails(1, "").out, "(rule force-push). Instead, push a new branch");
    desk.write(
        ".kitty/rules.toml",
        "\u{feff}[[deny]]\r\nmatch = 'make deploy'\r\n\r\n[[allow]]\r\nmatch = 'git push'\r\n",
    );
    assert!(check("make deploy").out.starts_with("deny") && check("git push").out.starts_with("ask"));
    assert_has(desk.kitty(&["trust", "--yes"]).ok().out, "git push");
    assert_eq!(desk.kitty(&["policy", "check", "git push", "--json"]).json()["verdict"], "allow");
    desk.write(".kitty/rules.toml", "\n[[deny]]\nmtach = 'x'\n");
    check("ls").fails(1, "rules.toml:3: unknown field `mtach`");
    assert_eq!(desk.sh("ls ~/.kitty/sessions"), "");
}
