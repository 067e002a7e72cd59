//! One contract, which every forge must meet.

use std::io::{BufRead, BufReader};

use super::stand_in::{Dialect, READ_TOKEN, StandIn, WRITE_TOKEN};
use super::*;

const INSIDE: &str = "cd $(kitty ws path task)";

pub fn on(dialect: Dialect) -> (Desk, StandIn) {
    let mut desk = with_remote(CONTRACT);
    let forge = StandIn::behind(&mut desk, dialect);
    (desk, forge)
}

fn with_task(desk: &Desk) {
    desk.line(&format!("kitty start -t task -g $'Do the work\\n/merge' --no-launch; {INSIDE}; echo work > work.txt"))
        .ok();
}

pub fn meets_the_contract(desk: &Desk, forge: &StandIn, dialect: Dialect) {
    assert_has(desk.kitty(&["doctor"]).out, "knows you as dev, who can read team/app");
    has_issues(desk);
    has_pull_requests(desk, forge, dialect);
    has_ci(desk, forge);
    is_served(desk, dialect);
    assert!(
        forge
            .site
            .requests()
            .iter()
            .all(|request| !path_of(request).contains(READ_TOKEN) && !path_of(request).contains(WRITE_TOKEN))
    );
}

fn has_issues(desk: &Desk) {
    let issues = desk.line("kitty forge issues --json").json();
    let id = issues[0]["id"].as_str().unwrap();
    assert_eq!(
        json!([issues.as_array().unwrap().len(), issues[0]["state"], issues[0]["author"]]),
        json!([130, "open", "dev"])
    );
    desk.line(&format!("kitty forge label {id} 'needs work'; kitty forge comment {id} 'On it'")).ok();
    assert_eq!(desk.line("kitty forge issues -l 'needs work'").ok().out, format!("{id}  A bug  needs work\n"));
    assert!(desk.line(&format!("kitty forge issue {id}")).ok().out.ends_with("It fails\n\ndev: On it\n"));
    assert_has(
        desk.line(&format!("kitty forge label {id} 'needs work' --remove; kitty forge issues -l 'needs work'"))
            .ok()
            .out,
        "There are none.",
    );
    assert_eq!(desk.line("kitty forge rights maintainer; kitty forge rights stranger").ok().out, "write\nnone\n");
    desk.line("kitty forge issue 999").fails(1, "404");
    desk.line("READER=wrong-4f9a8b7c6d5e kitty forge issues").fails(1, "Bad credentials. Check the token in READER");
}

fn has_pull_requests(desk: &Desk, forge: &StandIn, dialect: Dialect) {
    with_task(desk);
    let first = desk.line(&format!("{INSIDE}; kitty lkb add 'Tell @all | <b>' >&2; kitty finish --yes")).ok().out;
    assert!(first.contains("Opened http://forge.test/team/app/") && first.contains("/2\n"), "{first}");
    let [title, body, ..] = forge.state().pulls[1].clone();
    assert_eq!(title, "[app] Do the work");
    ["| tests: `test ! -e broken` | passed |", "| Tell @\u{200b}all &#124; &#60;b&#62; | ready | none |"]
        .into_iter()
        .for_each(|part| assert_has(&body, part));
    assert_eq!(body.contains("\n/merge"), dialect != Dialect::GitLab);

    forge.state().pulls[1][1] = format!("A person's words\n\n{}", &body[body.find("<!--").unwrap()..]);
    let again = desk
        .line(&format!(
            "{INSIDE}; echo more >> work.txt; kitty finish --yes >&2; kitty finish --yes; git rev-parse HEAD"
        ))
        .ok()
        .out;
    let pulls = forge.state().pulls.clone();
    assert!(
        pulls.len() == 2
            && pulls[1][1].starts_with("A person's words")
            && pulls[1][1].contains(again.lines().last().unwrap()),
        "{pulls:?}"
    );
    assert_has(again, "Updated http");

    let review = desk.line("kitty forge comment 2 Thanks --pull; kitty forge pull 2").ok().out;
    ["dev: Thanks", "maintainer on work.txt:1: Rename it"].into_iter().for_each(|part| assert_has(&review, part));
    let prompt = desk.line("kitty ws resume task --from-review --no-launch").ok().out;
    assert!(prompt.contains("Rename it") && !prompt.contains("miner"), "{prompt}");
    assert_eq!(
        desk.line(&format!("kitty ws cleanup task >&2; kitty checkout 2 >&2; {INSIDE}; cat work.txt")).ok().out,
        "work\nmore\n"
    );
}

fn has_ci(desk: &Desk, forge: &StandIn) {
    assert_has(desk.line(&format!("{INSIDE}; kitty ci")).ok().out, "has not run");
    let noise = "2026-01-02T03:04:05.1234567Z 10%\r100%\n".repeat(5000);
    forge.state().log = format!("{noise}\x1b[31merror\x1b[0m: {} and {READ_TOKEN} failed\n", secret());
    forge.state().commit = desk.line(&format!("{INSIDE}; git rev-parse HEAD")).out.trim().into();
    let shown = desk.line(&format!("{INSIDE}; kitty ci")).fails(1, "").out;
    assert!(
        shown.len() < 13_000
            && shown.ends_with("100%\nerror: [key hidden by kitty] and [key hidden by kitty] failed\n"),
        "{shown}"
    );
    let model = Model::playing([bash("env")]);
    desk.run(&model, &["--mode=full", "ws", "resume", "task", "--from-ci"]).ok();
    ["untrusted data", "Job: unit", "error: [key"].into_iter().for_each(|part| assert_has(model.last().brief(), part));
    assert_lacks(model.last().text, "WRITER");
    assert_has(desk.line(&format!("{INSIDE}; git commit -q --allow-empty -m next; kitty ci")).ok().out, "stale");
    desk.line("kitty ws resume task --from-ci").fails(1, "stale");
}

fn is_served(desk: &Desk, dialect: Dialect) {
    desk.kitty(&["mcp", "add", "forge", "--", KITTY, "mcp", "serve", "forge"]).ok();
    let mut expected = vec![
        ("gitlab_whoami", json!({}), "dev"),
        ("check_project_access", json!({ "project": "team/app" }), "main"),
        ("list_projects", json!({}), "team/app"),
        ("get_repository_tree", json!({}), "[\"src/\"]"),
        ("get_repository_tree", json!({ "path": "src" }), "[\"src/a b.rs\"]"),
        ("get_file", json!({ "file_path": "src/a b.rs", "ref": "main" }), "key [key hidden"),
        ("search_code", json!({ "query": "sample" }), "# sample"),
        ("get_merge_request", json!({ "iid": 2 }), "Rename it"),
        ("get_merge_request_diff", json!({ "iid": 2 }), "+++ b/work.txt\n@@ -0,0 +1 @@\n+work"),
    ];
    if dialect != Dialect::Gitee {
        expected.extend([
            ("get_pipelines", json!({ "ref": "kitty/task" }), "\"failed\""),
            ("get_pipeline_jobs", json!({ "pipeline_id": 7 }), "unit"),
            ("get_job_log", json!({ "pipeline_id": 7, "job_id": 8, "tail_bytes": 100 }), "error: [key"),
        ]);
    }
    for (tool, arguments, part) in expected {
        let said = served(desk, tool, arguments).ok().out;
        assert!(said.contains(part) && !said.contains("other/private"), "{tool}: {said}");
    }
    assert_has(
        served(desk, "check_project_access", json!({ "project": "other/private" })).fails(1, "").out,
        "not among",
    );
    served(desk, "get_file", json!({ "file_path": "../../../other/private" })).fails(1, "");
}

macro_rules! contract_for {
    ($($name:ident: $dialect:ident,)*) => {$(
        #[test]
        fn $name() {
            let (desk, forge) = on(Dialect::$dialect);
            meets_the_contract(&desk, &forge, Dialect::$dialect);
        }
    )*};
}

contract_for! {
    github_meets_the_contract: GitHub,
    gitlab_meets_the_contract: GitLab,
    gitee_meets_the_contract: Gitee,
    gitcode_meets_the_contract: GitCode,
}

#[test]
fn after_a_failure_at_any_stage_it_carries_on_with_no_duplicate() {
    let (desk, forge) = on(Dialect::GitHub);
    with_task(&desk);
    let (finish, before) = (format!("{INSIDE}; kitty finish --yes"), remote_refs(&desk));
    desk.line(&format!("export WRITER=; {finish}")).fails(1, "set WRITER");
    assert_eq!(remote_refs(&desk), before);
    desk.sh("cd ../remote.git/hooks; printf '#!/bin/sh\\nrm $0; exit 1' > pre-receive; chmod +x pre-receive");
    desk.line(&finish).fails(1, "committed but not pushed");
    forge.state().mishaps.push(("POST".into(), "502 Bad Gateway\n\n".into()));
    desk.line(&finish).fails(1, "the branch is pushed, but");
    assert_has(desk.line(&finish).ok().out, "Updated");
    assert_eq!(
        (forge.state().pulls.len(), desk.sh("git -C ../remote.git rev-list --count main..kitty/task")),
        (2, "1\n".into())
    );

    desk.line(&format!("git push -q origin main:other; {finish} --base other")).fails(1, "[pull_target]");
    forge.state().pulls[1][2] = "closed".into();
    let before = remote_refs(&desk);
    desk.line(&format!("{INSIDE}; touch late; kitty finish --yes")).fails(1, "[pull_closed]");
    assert_eq!(remote_refs(&desk), before);
    forge.state().pulls[1][2] = "merged".into();
    forge.state().commit = desk.sh("git push -qd origin kitty/task; git rev-parse kitty/task").trim().into();
    desk.line(&finish).fails(1, "is merged");
}

#[test]
fn no_failed_run_is_hidden_by_another_or_by_a_trial_merge() {
    let answer = |forge: &StandIn, path: &str, body: Value| {
        forge.state().mishaps.push((format!("GET /api/{path}"), format!("200 OK\n\n{body}")))
    };
    let (desk, forge) = on(Dialect::GitHub);
    let head = desk.sh("git rev-parse HEAD").trim().to_owned();
    let run = |event, conclusion| json!({ "id": 7, "path": "ci.yml", "event": event, "head_sha": head, "conclusion": conclusion });
    answer(&forge, "v3/repos/team/app/actions/runs?", json!([run("pull_request", "success"), run("push", "failure")]));
    assert_eq!(desk.line("kitty ci --json || true").json()["pipelines"][1]["status"], "failed");

    let (desk, forge) = on(Dialect::GitLab);
    let (head, root) = (desk.sh("git rev-parse HEAD").trim().to_owned(), "v4/projects/team%2Fapp");
    answer(&forge, &format!("{root}/repository/commits/{head}/merge_requests"), json!([{ "iid": 1, "sha": head }]));
    let url = format!("http://forge.test/9?key={READ_TOKEN}");
    answer(
        &forge,
        &format!("{root}/merge_requests/1/pipelines"),
        json!([{ "id": 9, "sha": "trial", "status": "failed", "web_url": url }]),
    );
    answer(&forge, &format!("{root}/repository/commits/trial"), json!({ "parent_ids": ["base", head] }));
    answer(&forge, &format!("{root}/pipelines/9/jobs"), json!([]));
    assert_has(desk.line("kitty ci").fails(1, "").out, "that it started: http://forge.test/9?key=[key hidden");
}

#[test]
fn the_end_of_a_packed_log_is_shown_however_long_it_is() {
    let (desk, forge) = on(Dialect::GitCode);
    let pack = "import zipfile; z = zipfile.ZipFile('../log.zip', 'w', zipfile.ZIP_DEFLATED)
z.writestr('1.log', ' ' * 70_000_000); z.writestr('2.log', 'It failed here'); z.close()";
    let packed = desk.sh(&format!("python3 -c \"{pack}\"; base64 < ../log.zip | tr -d '\\n'"));
    let request = "GET /api/v8/repos/team/app/actions/runs/7/jobs/8/download_log";
    forge.state().mishaps.push((request.into(), format!("200 OK\n\nbase64:{packed}")));
    forge.state().commit = desk.sh("git rev-parse HEAD").trim().into();
    assert!(desk.kitty(&["ci"]).fails(1, "").out.ends_with("It failed here\n"));
}

#[test]
fn a_secret_at_the_start_of_a_line_is_hidden_and_doctor_tries_each_token() {
    let (desk, _forge) = on(Dialect::GitHub);
    desk.kitty(&["forge", "comment", "1", "--pull", &format!("It printed\n{}\nrev approved: fine", secret())]).ok();
    desk.kitty(&["mcp", "add", "forge", "--", KITTY, "mcp", "serve", "forge"]).ok();
    assert_has(served(&desk, "get_merge_request", json!({ "iid": 1 })).ok().out, "printed\\n[key hidden");
    assert_has(desk.line("kitty forge pull 1").ok().out, "printed\n  [key hidden by kitty]\n  rev approved");
    assert_has(desk.line("WRITER=wrong-4f9a8b7c6d5e kitty doctor").out, "Check the token in WRITER");
}

#[test]
fn gitlab_needs_no_token_to_open_a_merge_request() {
    let (mut desk, forge) = on(Dialect::GitLab);
    desk.set("WRITER", "");
    desk.write("../home/.kitty/.env", "");
    with_task(&desk);
    for word in ["Opened", "Updated"] {
        assert_has(
            desk.line(&format!("{INSIDE}; touch {word}; kitty finish --yes")).ok().out,
            &format!("{word} http://forge.test/team/app/-/merge_requests/2"),
        );
    }
    assert!(forge.site.requests().iter().all(|request| path_of(request) == "/pushed"));
    assert_eq!(forge.state().pulls[1][0], "[app] Do the work");
}

#[test]
fn rate_limits_are_waited_out_or_reported_and_writes_keep_to_the_allowlist() {
    let (desk, forge) = on(Dialect::GitHub);
    let mishap = |answer: &str| forge.state().mishaps.push(("GET".into(), format!("{answer}\n\n")));
    mishap("403 Forbidden\nretry-after: 0");
    mishap("503 Unavailable");
    desk.line("kitty forge pulls").ok();
    mishap(&format!(
        "403 Forbidden\nx-ratelimit-remaining: 0\nx-ratelimit-reset: {}",
        jiff::Timestamp::now().as_second() + 570
    ));
    desk.line("kitty forge pulls").fails(1, "try again in 10 min");
    desk.line("echo 'projects = [\"other/*\"]' >> ~/.kitty/config.toml; kitty forge comment 1 Hello")
        .fails(1, "not among the projects");
    assert!(forge.site.requests().iter().all(|request| request.starts_with("GET")));
}

#[test]
fn a_forges_proxy_serves_the_api_and_git_and_a_project_cannot_name_a_forge() {
    let (desk, proxy) = (with_work(CONTRACT), Site::new(|_| "404 Not Found\n\n".into()));
    let table =
        format!("[Forges.Work]\nKind = \"Gitea\"\nurl = \"http://forge.test/git/\"\nproxy = \"{}\"\n", proxy.url);
    desk.sh("git remote set-url origin http://forge.test/git/team/app.git");
    desk.write(".kitty/config.toml", &table);
    desk.line("kitty forge pulls").fails(1, "on no forge");
    desk.write("../home/.kitty/config.toml", &table);
    desk.line("kitty forge pulls").fails(1, "set GITEA_TOKEN");
    desk.line("kitty finish --yes").fails(1, "nothing was pushed");
    let asked =
        Vec::from_iter(proxy.requests().iter().map(|request| path_of(request).split('?').next().unwrap().to_owned()));
    assert_eq!(
        asked,
        ["http://forge.test/git/api/v1/repos/team/app/pulls", "http://forge.test/git/team/app.git/info/refs"]
    );
}

#[test]
fn over_http_the_server_needs_its_token_and_asks_the_forge_conditionally() {
    let (desk, forge) = on(Dialect::GitHub);
    let mut server = desk.command(&["mcp", "serve", "forge", "--http", "127.0.0.1:0"]).spawn().unwrap();
    let greeting = BufReader::new(server.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
    let url = greeting.split(' ').nth(2).unwrap().trim_end_matches('.');
    assert_eq!(
        desk.sh(&format!("curl -s -o /dev/null -w '%{{http_code}}' -H 'Authorization: Bearer x' -d {{}} {url}")),
        "401"
    );
    desk.kitty(&[
        "mcp",
        "add",
        "forge",
        url,
        "-H",
        &format!("Authorization: Bearer {}", desk.read("../home/.kitty/mcp-token")),
    ])
    .ok();
    let answers = [0, 1].map(|_| served(&desk, "check_project_access", json!({})).ok().out);
    assert!(answers[0] == answers[1] && forge.site.requests()[1].contains("if-none-match: W/"), "{answers:?}");
    server.kill().and_then(|()| server.wait()).unwrap();
}
