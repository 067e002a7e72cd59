//! Forges and trackers.

use std::io::{Cursor, Write};
use std::time::Duration;

use base64::Engine;
use serde_json::json;

use crate::support::*;
use crate::trial::{Trial, commit, wait};

const WORDS: &str = "What is wrong, at length. ";

fn zipped(log: &str) -> String {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file("1_unit.log", zip::write::SimpleFileOptions::default()).expect("it is in memory");
    archive.write_all(log.as_bytes()).expect("it is in memory");
    let bytes = archive.finish().expect("it is in memory").into_inner();
    format!("base64:{}", base64::engine::general_purpose::STANDARD.encode(bytes))
}

/// As much of a forge's API as the cases read. Each answer has the fields and the headers of every kind of forge.
fn stand_in(kind: &'static str, count: usize, commit: String) -> Site {
    let user = json!({ "id": 2, "login": "dev", "username": "dev" });
    let item = move |number: usize| json!({ "id": number, "iid": number, "number": number, "title": "A bug", "body": WORDS.repeat(40), "state": "open", "user": user, "created_at": "2026-01-02T08:00:00Z" });
    let pages = Vec::from_iter(Vec::from_iter((1..=count).map(&item)).chunks(100).map(|page| json!(page).to_string()));
    let log = "2026-01-02T08:00:00Z Compiling a part of the app\n".repeat(count * 400) + "The last line\n";
    let log = if kind == "gitcode" { zipped(&log) } else { log };
    Site::new(move |request| {
        let (path, query) = path_of(request).split_once('?').unwrap_or((path_of(request), ""));
        let page = query.split('&').find_map(|pair| pair.strip_prefix("page=")?.parse().ok()).unwrap_or(1_usize);
        let failed = match kind {
            "gitlab" | "gitcode" => json!({ "id": 7, "name": "unit", "sha": commit, "status": "failed" }),
            _ => json!({ "id": 7, "name": "unit", "head_sha": commit, "status": "completed", "conclusion": "failure" }),
        };
        let body = match path.rsplit('/').next().unwrap_or_default() {
            "issues" | "comments" | "notes" => {
                let next = format!("\nlink: <{path}?per_page=100&page={}>; rel=\"next\"", page + 1);
                let next = if page < pages.len() { &next } else { "" };
                return format!("200 OK\ntotal_page: {}{next}\n\n{}", pages.len(), pages[page - 1]);
            }
            "logs" | "trace" | "download_log" => return format!("200 OK\n\n{log}"),
            "1" => item(1),
            "runs" | "pipelines" | "jobs" => json!([failed]),
            "app" | "team%2Fapp" => json!({ "id": 1, "full_name": "team/app", "default_branch": "main" }),
            _ => json!([]),
        };
        format!("200 OK\n\n{body}")
    })
}

/// Git follows the remote's address to a bare repository.
fn add_remote(desk: &mut Desk, kind: &str, url: &str) {
    let settings = format!("[forges.work]\nkind = '{kind}'\nurl = '{url}'\ntoken_env = 'FORGE_TOKEN'\n");
    desk.write("../home/.kitty/config.toml", settings);
    desk.set("FORGE_TOKEN", "token-0123456789abcdef");
    desk.sh(&format!(
        "test -d ../remote.git || git clone -q --bare . ../remote.git
         git config --global --add url.$PWD/../remote.git.insteadOf {url}/team/app.git
         git config remote.origin.url {url}/team/app.git; git fetch -q origin '+refs/heads/*:refs/remotes/origin/*'"
    ));
}

pub fn forges(trial: &mut Trial, count: usize) {
    let server =
        json!({ "mcpServers": { "forge": { "command": trial.desk.binary, "args": ["mcp", "serve", "forge"] } } });
    trial.desk.write("../home/.kitty/mcp.json", server.to_string());
    for kind in ["github", "gitlab", "gitea", "gitee", "gitcode"] {
        let site = stand_in(kind, count, trial.desk.sh("git rev-parse HEAD").trim().into());
        add_remote(&mut trial.desk, kind, &site.url);
        let mut said = |label: &str, arguments: &[&str]| {
            trial.measure(&format!("{label}, on {kind}"), |desk| desk.kitty(arguments)).out
        };
        assert_eq!(said("`kitty forge issues`", &["forge", "issues"]).lines().count(), count);
        assert!(said("`kitty forge issue 1`", &["forge", "issue", "1"]).matches(WORDS).count() > count);
        // Gitee's API has no logs.
        if kind != "gitee" {
            assert_has(said("`kitty ci`", &["ci"]), "The last line");
        }
        if kind == "github" {
            assert_has(
                said("The log over MCP", &["mcp", "call", "forge", "get_job_log", r#"{"job_id": 7}"#]),
                "The last line",
            );
        }
    }
}

pub fn branch(trial: &mut Trial, count: usize) {
    let site = stand_in("github", 0, String::new());
    add_remote(&mut trial.desk, "github", &site.url);
    trial.desk.sh("git switch -qc feature");
    trial.import((0..count).map(|number| {
        let text = format!("item_{number} = lookup({number})\n").repeat(100);
        commit("feature", (number == 0).then_some("main^0"), [(format!("src/{}/{number}.py", number % 100), text)])
    }));
    trial.commands(&["finish --dry-run", "worktree status", "worktree diff", "secrets scan"]);
}

pub fn linear(trial: &mut Trial, count: usize) {
    let person = json!({ "displayName": "dev", "guest": false, "app": false });
    // All but the last wait for an issue elsewhere, so that reading them is what is timed.
    let issue = |number: usize| {
        let blocker = json!({ "type": "blocks", "issue": { "identifier": "OPS-1", "state": { "type": "started" } } });
        json!({
            "identifier": format!("ENG-{number}"), "title": "A bug", "description": WORDS.repeat(40), "updatedAt": "2026-01-02T08:00:00Z",
            "state": { "name": "Todo" }, "creator": person, "inverseRelations": { "nodes": Vec::from_iter((number < count).then_some(blocker)) },
        })
    };
    let issues = Vec::from_iter((1..=count).map(issue));
    let pages = Vec::from_iter(issues.chunks(50).zip(1..).map(|(nodes, next)| {
        let more = json!({ "hasNextPage": next * 50 < count, "endCursor": next.to_string() });
        json!({ "issues": { "nodes": nodes, "pageInfo": more } }).to_string()
    }));
    let tracker = Site::new(move |request| {
        let asked = body_of(request);
        let page = asked["variables"]["after"].as_str().and_then(|cursor| cursor.parse().ok()).unwrap_or(0_usize);
        let other = r#"{ "issue": { "id": "uuid", "comments": { "nodes": [] } } }"#;
        format!("200 OK\n\n{{\"data\": {}}}", if asked["operationName"] == "Issues" { &pages[page] } else { other })
    });
    let (site, model) = (stand_in("github", 0, String::new()), Model::playing([]));
    let desk = &mut trial.desk;
    desk.env = desk.variables_for(&model);
    add_remote(desk, "github", &site.url);
    desk.set("TRACKER", "lin_api_0123456789abcdefghij");
    let settings =
        format!("{{ kind: linear, endpoint: '{}', api_key: $TRACKER, project_slug: app-4f2a }}", tracker.url);
    desk.write("workflow.md", format!("---\ntracker: {settings}\n---"));
    trial.measure("Until work begins on the last", |desk| {
        desk.line("kitty orchestrator server start").ok();
        wait(Duration::from_millis(1), || model.count() > 0);
    });
    trial.commands(&["orchestrator issue list"]);
    assert_eq!(trial.desk.line("kitty orchestrator issue list").out.matches("ENG-").count(), count);
}
