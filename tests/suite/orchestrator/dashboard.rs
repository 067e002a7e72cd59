//! The dashboard: its guards and its API, and its page in a real browser.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use base64::Engine;

use super::*;

const HOSTILE: &str =
    "<img src=x onerror=\"document.title='pwned'\"><script>document.title='pwned'</script> & <b>bold</b>";

#[test]
fn it_wants_its_token_its_host_and_its_origin_and_then_directs_issues_and_streams_changes() {
    let desk = desk_with(&Model::playing([]), "");
    desk.issue("add One").ok();
    let (url, token) = start_dashboard(&desk);
    assert_has(&url, "http://127.0.0.1:");
    let (bearer, pause) = (format!("-H 'Authorization: Bearer {token}'"), r#"-d '{"action":"pause"}'"#);
    let cases = [
        (format!("{url}/"), 401),
        (format!("{url}/api/state?token=wrong"), 401),
        (format!("{url}/api/issue/1?token={token} {pause}"), 401),
        (format!("{url}/api/state {bearer} -H 'Host: rebound.example'"), 403),
        (format!("{url}/api/issue/1 {bearer} {pause} -H 'Origin: http://127.0.0.1:1'"), 403),
        (format!("{url}/api/issue/1 {bearer} {pause} -H 'Origin: null'"), 403),
        (format!("{url}/api/issue/9 {bearer}"), 404),
        (format!("{url}/api/issue/1 {bearer} -d nonsense"), 400),
        (format!(r#"{url}/api/issue/1 {bearer} -d '{{"action":"approve"}}'"#), 409),
        (format!("{url}/api/health {bearer} -H 'Origin: {url}'"), 200),
        (format!("{url}/?token={token}"), 200),
    ];
    for (words, status) in cases {
        assert_eq!(desk.sh(&format!("curl -so /dev/null -w '%{{http_code}}' {words}")), status.to_string(), "{words}");
    }
    desk.sh(&format!("curl -sN {url}/events {bearer} > ../events 2>&1 &"));
    until("the state is sent", || desk.read("../events").contains(r#""counts":{"queued":1}"#));
    assert_has(desk.sh(&format!("curl -s {url}/api/issue/1 {bearer} {pause}")), r#""state":"paused""#);
    until("the change is sent", || desk.read("../events").contains(r#""counts":{"paused":1}"#));
}

/// Driven by the DevTools protocol, over a pipe. It can reach nothing but this machine.
struct Browser {
    process: Child,
    replies: BufReader<ChildStdout>,
    session: Value,
}

impl Browser {
    fn open(desk: &Desk, url: &str) -> Self {
        let line = "exec chromium --headless --no-sandbox --disable-gpu --disable-background-networking --remote-debugging-pipe \
                    --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' --user-data-dir=../browser --window-size=1400,760 3<&0 4>&1 >/dev/null 2>&1";
        let mut process = desk.program("bash").args(["-c", line]).stdin(Stdio::piped()).spawn().unwrap();
        let mut browser =
            Self { replies: BufReader::new(process.stdout.take().unwrap()), process, session: Value::Null };
        let target = browser.ask("Target.createTarget", json!({ "url": url }))["targetId"].clone();
        browser.session =
            browser.ask("Target.attachToTarget", json!({ "targetId": target, "flatten": true }))["sessionId"].clone();
        browser
    }

    fn ask(&mut self, method: &str, params: Value) -> Value {
        let mut request = json!({ "id": 1, "method": method, "params": params, "sessionId": self.session });
        request.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        write!(self.process.stdin.as_ref().unwrap(), "{request}\0").expect("this needs chromium");
        let replies =
            (&mut self.replies).split(0).map(|reply| serde_json::from_slice::<Value>(&reply.unwrap()).unwrap());
        replies.into_iter().find(|reply| reply["id"] == 1).expect("this needs chromium")["result"].take()
    }

    fn evaluate(&mut self, script: &str) -> Value {
        self.ask("Runtime.evaluate", json!({ "expression": script, "returnByValue": true }))["result"]["value"].take()
    }

    fn wait_for(&mut self, text: &str) {
        until(text, || self.evaluate("document.body.innerText").as_str().is_some_and(|shown| shown.contains(text)));
    }
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_shows_html_as_text_updates_by_itself_and_answers_a_question() {
    let model = Model::answering(direct::asks_once);
    let desk = desk_with(&model, "");
    desk.kitty(&["orchestrator", "issue", "add", &format!("Unclear {HOSTILE}"), "--body", HOSTILE]).ok();
    ["'Add a dark theme'", "'Document the theme' --blocked-by 2"]
        .iter()
        .for_each(|draft| drop(desk.issue(&format!("add {draft}")).ok()));
    let (url, token) = start_dashboard(&desk);
    let mut browser = Browser::open(&desk, &format!("{url}/?token={token}"));
    browser.wait_for("the daemon is not running");
    desk.server("start");
    ["1 waiting", "1 pending review"].into_iter().for_each(|text| browser.wait_for(text));
    browser.evaluate("document.querySelector('tbody tr').click()");
    browser.wait_for("Red or blue");
    assert_has(words(&browser.evaluate("document.querySelector('h2').innerText")), HOSTILE);
    assert_eq!(
        browser.evaluate("[document.title, document.querySelectorAll('img, b, main script').length]"),
        json!(["(2) kitty", 0])
    );
    if let Ok(folder) = std::env::var("PICTURES") {
        let picture = base64::engine::general_purpose::STANDARD
            .decode(words(&browser.ask("Page.captureScreenshot", json!({}))["data"]));
        std::fs::write(format!("{folder}/dashboard.png"), picture.unwrap()).unwrap();
    }
    browser.evaluate("document.querySelector('textarea').value = 'Blue'; document.querySelector('button').click()");
    browser.wait_for("2 pending review");
    assert_has(last_prompt(&model, "1"), "Blue");
}
