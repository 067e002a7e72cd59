//! Real build tools in the default sandbox. These need Node, npm and pytest, so `cargo test` leaves them out.

use crate::support::*;

/// With this machine's tools, wherever they are installed.
fn desk() -> Desk {
    let desk = Desk::new();
    let path = format!("{}:{}", desk.env["PATH"], std::env::var("PATH").unwrap());
    desk.with("PATH", path).with_cargo()
}

fn left_pad(desk: &Desk, folder: &str) {
    desk.write(&format!("{folder}/package.json"), r#"{ "name": "left-pad", "version": "1.0.0" }"#);
    desk.write(&format!("{folder}/index.js"), "module.exports = (text, width) => text.padStart(width);");
}

fn node_project(desk: &Desk) {
    desk.write("package.json", r#"{ "name": "app", "scripts": { "test": "node --test" } }"#);
    desk.write("app.test.js", "require('node:assert').equal(require('left-pad')('a', 2), ' a');");
}

#[test]
#[ignore = "needs Node, npm and pytest"]
fn test_suites_with_dependencies_run_with_no_question() {
    let desk = desk();
    desk.write(
        "Cargo.toml",
        "[package]\nname = \"app\"\nedition = \"2021\"\n[dependencies]\nfastrand = \"2\"\n[workspace]\n",
    );
    desk.write("src/lib.rs", "#[test]\nfn rolls() { assert!(fastrand::u8(..6) < 6); }\n");
    let cargo_home =
        std::env::var("CARGO_HOME").unwrap_or_else(|_| format!("{}/.cargo", std::env::var("HOME").unwrap()));
    let desk = desk.with("CARGO_HOME", cargo_home);
    node_project(&desk);
    left_pad(&desk, "node_modules/left-pad");
    desk.write("test_app.py", "import socket\ndef test_serves(tmp_path):\n    (tmp_path / 'f').touch()\n    server = socket.create_server(('127.0.0.1', 0))\n    assert socket.create_connection(server.getsockname())\n");
    desk.sh("cargo generate-lockfile --offline -q");
    let results = desk.results_of(["cargo test", "pytest -q test_app.py", "npm test"].map(bash));
    for (result, passed) in results.iter().zip(["1 passed; 0 failed", "1 passed", "pass 1"]) {
        assert!(result.contains(passed) && !result.contains("[sandbox") && !result.contains("[exit"), "{result}");
    }
}

#[test]
#[ignore = "needs Node, npm and pytest"]
fn installing_from_the_persons_mirror_asks_once() {
    let desk = desk();
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    node_project(&desk);
    left_pad(&desk, "../mirror/package");
    let release = format!(
        r#"{{ "name": "left-pad", "version": "1.0.0", "dist": {{ "tarball": "http://127.0.0.1:{port}/left-pad.tgz" }} }}"#
    );
    desk.write(
        "../mirror/left-pad",
        format!(
            r#"{{ "name": "left-pad", "dist-tags": {{ "latest": "1.0.0" }}, "versions": {{ "1.0.0": {release} }} }}"#
        ),
    );
    desk.write("../home/.npmrc", format!("registry=http://127.0.0.1:{port}/\naudit=false\nupdate-notifier=false\n"));
    desk.sh(&format!(
        "cd ../mirror; tar czf left-pad.tgz package; python3 -m http.server {port} -b 127.0.0.1 >/dev/null 2>&1 &"
    ));
    until("the mirror is up", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());

    let model =
        Model::playing(["npm install left-pad", "rm -r node_modules && npm ci --prefer-online", "npm test"].map(bash));
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.submit("work");
    terminal.wait_for("allow `registries` for this session");
    terminal.press("\x13");
    terminal.wait_for("ALL-DONE");
    assert!(model.last().results().iter().all(|result| !result.contains("[exit")), "{:#?}", model.last().results());
    assert_eq!(desk.kitty(&["audit"]).ok().out.matches("approved").count(), 1);
}
