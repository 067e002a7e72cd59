//! The rarer tools.

use serde_json::json;

use crate::support::*;
use crate::trial::Trial;

/// A task of one call, whose result must have this text.
fn one_call(trial: &mut Trial, label: &str, call: Reply, options: &[&str], expected: &str) {
    let model = Model::playing([call]);
    trial.run(label, &model, &[options, &["do the task"]].concat());
    assert_has(model.last().text, expected);
}

pub fn pages(trial: &mut Trial, bytes: usize) {
    let site = Site::new(move |request| {
        let (start, part) = match path_of(request) {
            "/prose" => ("<main>", "<h2>A part</h2><p>Words, <a href=\"/more\">a link</a> and <code>code</code>.</p>"),
            _ => ("<table><tr><th>Name<th>Size", "<tr><td>A part<td><a href=\"/more\">12</a>"),
        };
        format!("200 OK\ncontent-type: text/html\n\n{start}{}", part.repeat(bytes / part.len()))
    });
    for (label, path) in [("Fetch it, as prose", "/prose"), ("Fetch it, as one table", "/table")] {
        one_call(trial, label, using("fetch", json!({ "url": site.at(path) })), &[&site.grant], "A part");
    }
}

pub fn http(trial: &mut Trial, bytes: usize) {
    let list = json!(vec![json!({ "name": "A part", "size": 1 }); bytes / 40 / 27]).to_string();
    let file = "a line of a log, 25 long\n".repeat(bytes / 25);
    let site = Site::new(move |request| match path_of(request) {
        "/list" => format!("200 OK\ncontent-type: application/json\n\n{list}"),
        "/file" => format!("200 OK\n\n{file}"),
        _ => "200 OK\n\n{}".into(),
    });
    let list = site.at("/list");
    let step = json!({ "url": list, "expect": { "json": { "/0/size": 1 } } });
    for (label, arguments, expected) in [
        ("Get 5 MB of JSON", json!({ "url": list }), "A part"),
        ("Post 5 MB", json!({ "url": site.at("/new"), "body": "words".repeat(bytes / 200) }), "200 OK"),
        (
            "A suite of 100 steps, each of that JSON",
            json!({ "action": "suite", "steps": vec![step; 100] }),
            "100 of 100 passed",
        ),
        ("Download 200 MB", json!({ "action": "download", "url": site.at("/file"), "path": "file.log" }), "file.log"),
    ] {
        one_call(trial, label, using("http", arguments), &[&site.grant], expected);
    }
    assert_eq!(trial.desk.path("file.log").metadata().map(|file| file.len()).ok(), Some(bytes as u64));
}

pub fn picture(trial: &mut Trial, pixels: usize) {
    let side = pixels.isqrt() as u32;
    let picture = image::RgbImage::from_fn(side, side, |x, y| [x as u8, y as u8, (x ^ y) as u8].into());
    picture.save(trial.desk.path("screen.png")).expect("it can be written");
    one_call(trial, "Read it", call("read", json!({ "path": "screen.png" })), &[], ";base64,");
}

pub fn job(trial: &mut Trial, bytes: usize) {
    let flood = format!("yes 'a line of a log, 25 long' | head -c {bytes}; echo Ω; touch ended; sleep 1000");
    let search = call("job", json!({ "action": "read", "id": 1, "pattern": "^Ω" }));
    let model =
        Model::playing([call("bash", json!({ "command": flood, "background": true })), say("§"), search, say("¶")]);
    let mut terminal = trial.workbench(&model, &[], "ready");
    terminal.time_until(&format!("go{}", key::ENTER), "§");
    until("it has printed all", || trial.desk.path("ended").exists());
    trial.keys("Search its log", &mut terminal, &format!("go{}", key::ENTER), "¶");
    assert_has(model.last().results().pop().unwrap_or_default(), "\nΩ");
    terminal.time_until(key::F5, "running");
    trial.keys("Show its log in the Jobs pane", &mut terminal, key::ENTER, "long");
}

pub fn cron(trial: &mut Trial, count: usize) {
    let model = Model::playing([]);
    (1..count).for_each(|number| _ = trial.time(&model, &["cron", "add", "@yearly", &format!("Do chore {number}")]));
    trial.commands(&["cron add @yearly last", "cron list", "cron status", "cron run 1"]);
}
