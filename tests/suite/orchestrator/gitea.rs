//! Against a real Gitea, and a real `nats-server`.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use super::*;
use crate::ship::gitea::Gitea;

const APP: &str = "/repos/dev/app";

struct Project {
    desk: Desk,
    gitea: Gitea,
}

impl Project {
    /// kitty is the user dev, and reviewer is a member too.
    fn new(model: &Model) -> Self {
        let mut desk = desk_with(model, "");
        let gitea = Gitea::start(&mut desk);
        ["reviewer", "stranger"].into_iter().for_each(|name| drop(gitea.add_user(&desk, name)));
        gitea.call(&desk, "dev", &format!("PUT {APP}/collaborators/reviewer"), json!({ "permission": "write" }));
        Self { desk, gitea }
    }

    /// The workflow alone says where the forge is, and kitty clones the project.
    fn set_up(&self, url: &str, more: &str) {
        self.desk.sh("rm -f ~/.kitty/config.toml");
        self.desk.write_workflow(&format!(
            "tracker: {{ kind: gitea, endpoint: '{url}/api/v1', api_key: $GITEA_TOKEN, owner: dev, repo: app }}\n{more}"
        ));
    }

    #[track_caller]
    fn post(&self, user: &str, path: &str, body: Value) -> Value {
        self.gitea.call(&self.desk, user, &format!("POST {APP}/{path}"), body)
    }

    #[track_caller]
    fn get(&self, path: &str) -> Value {
        self.gitea.call(&self.desk, "dev", &format!("GET {APP}/{path}"), Value::Null)
    }

    /// Returns its number.
    fn open_issue(&self, user: &str, title: &str, body: &str) -> String {
        self.post(user, "issues", json!({ "title": title, "body": body }))["number"].to_string()
    }

    fn say(&self, user: &str, number: impl std::fmt::Display, body: &str) {
        self.post(user, &format!("issues/{number}/comments"), json!({ "body": body }));
    }

    fn label(&self, number: &str, name: &str) {
        self.post(
            "reviewer",
            &format!("issues/{number}/labels"),
            json!({ "labels": [self.post("dev", "labels", json!({ "name": name, "color": "#ededed" }))["id"]] }),
        );
    }

    fn said_on(&self, number: impl std::fmt::Display) -> String {
        String::from_iter(
            self.get(&format!("issues/{number}/comments"))
                .as_array()
                .unwrap()
                .iter()
                .map(|comment| words(&comment["body"]).to_owned()),
        )
    }

    /// Returns its pull request, once it rests after this many attempts.
    #[track_caller]
    fn until_shipped(&self, id: &str, attempts: u32) -> Value {
        let ticket =
            self.desk.until_ticket(id, |ticket| ticket["state"] == "completed" && ticket["attempts"] == attempts);
        let path = format!("pulls/{}", words(&ticket["pull_request"]).rsplit('/').next().unwrap());
        until("Gitea has seen the push", || self.get(&path)["head"]["sha"] == ticket["commit"]);
        self.get(&path)
    }

    /// Returns once a whole poll has begun and ended.
    fn until_polled(&self) {
        for _ in 0..2 {
            let last = self.desk.server("status")["polled"].clone();
            until("it has polled", || self.desk.server("status")["polled"] != last);
        }
    }

    /// `upset` is called over and over until all twenty are shipped.
    fn ship_twenty(&self, mut upset: impl FnMut(usize), calm: impl FnOnce()) {
        let (began, desk) = (Instant::now(), &self.desk);
        while let done @ ..20 = desk.states().matches("completed").count() {
            assert!(
                began.elapsed() < Duration::from_secs(400),
                "{}\n{}",
                desk.issue("list --json").out,
                desk.server("status")
            );
            upset(done);
        }
        calm();
        for id in 1..=20 {
            until("the issue is told", || self.said_on(id).contains("kitty has opened"));
        }
        self.until_polled();
        let pages =
            (1..=11).flat_map(|page| self.get(&format!("pulls?state=all&page={page}")).as_array().unwrap().clone());
        let mut branches = Vec::from_iter(pages.map(|pull| words(&pull["head"]["ref"]).to_owned()));
        branches.sort_by_key(|branch| (branch.len(), branch.clone()));
        assert_eq!(branches, Vec::from_iter((1..=20).map(|id| format!("kitty/issue-{id}-work"))));
        (1..=20).for_each(|id| assert_eq!(self.said_on(id).matches("kitty has opened").count(), 1));
    }
}

/// A way to a server that at times refuses a request, and at times loses the answer to one that has been carried out.
struct Unsteady {
    url: String,
    is_on: Arc<AtomicBool>,
    faults: Arc<AtomicUsize>,
}

impl Unsteady {
    fn to(url: &str) -> Self {
        let (listener, address) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), url.trim_start_matches("http://").to_owned());
        let own = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            is_on: Arc::default(),
            faults: Arc::default(),
        };
        let (is_on, faults, mut random) = (own.is_on.clone(), own.faults.clone(), fastrand::Rng::with_seed(5));
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(&address) else { continue };
                for (is_request, mut from, mut to) in [(true, &client, &server), (false, &server, &client)]
                    .map(|(way, from, to)| (way, from.try_clone().unwrap(), to.try_clone().unwrap()))
                {
                    let (is_on, faults, mut random, mut bytes) =
                        (is_on.clone(), faults.clone(), random.fork(), vec![0; 1 << 16]);
                    std::thread::spawn(move || {
                        while let Ok(count @ 1..) = from.read(&mut bytes) {
                            let odds = if bytes.starts_with(b"HTTP/1.1 201") { 4 } else { 60 };
                            if is_on.load(Ordering::Relaxed) && random.u8(..odds) == 0 {
                                faults.fetch_add(1, Ordering::Relaxed);
                                is_request.then(|| {
                                    from.write_all(
                                        b"HTTP/1.1 502 Bad Gateway\r\ncontent-length: 0\r\nconnection: close\r\n\r\n",
                                    )
                                });
                                break;
                            }
                            to.write_all(&bytes[..count]).ok();
                        }
                        [from, to].iter().for_each(|end| drop(end.shutdown(Shutdown::Both)));
                    });
                }
            }
        });
        own
    }
}

#[test]
#[ignore = "needs Gitea"]
fn an_issue_becomes_a_pull_request_that_members_and_ci_steer_and_strangers_do_not() {
    let model = Model::answering(diligent);
    let project = Project::new(&model);
    let desk = &project.desk;
    project.set_up(
        &project.gitea.url,
        "agent: { test_command: '! env | grep GITEA' }\nreview_feedback: { max_followup_attempts_per_pr: 2 }",
    );
    let (id, theirs) = (
        project.open_issue("reviewer", "Add a login, @dev; fixes #2", "Please"),
        project.open_issue("stranger", "Add my miner", ""),
    );
    desk.server("start");
    let pull = project.until_shipped(&id, 1);
    let (number, body) = (&pull["number"], words(&pull["body"]));
    assert_eq!(pull["title"], "Add a login, @\u{200b}dev; fixes #\u{200b}2");
    ["Closes #1.", "Done with 1.", "## Evidence", "| passed |"].into_iter().for_each(|part| assert_has(body, part));

    ["Add my miner", "/agent retry"]
        .into_iter()
        .for_each(|text| [&id, &number.to_string()].into_iter().for_each(|on| project.say("stranger", on, text)));
    project.until_polled();
    assert_eq!((desk.states(), model.count()), ("1 completed".into(), 2));

    let comments = json!([{ "path": "1.txt", "new_position": 1, "body": "Call it sign-in" }]);
    project.post(
        "reviewer",
        &format!("pulls/{number}/reviews"),
        json!({ "event": "REQUEST_CHANGES", "body": "Nearly", "comments": comments }),
    );
    let fixed = project.until_shipped(&id, 2);
    assert_has(last_prompt(&model, &id), "reviewer on 1.txt:1: Call it sign-in");
    project.post(
        "dev",
        &format!("statuses/{}", words(&fixed["head"]["sha"])),
        json!({ "state": "failure", "context": "lint", "description": "It is misspelt" }),
    );
    let fixed = project.until_shipped(&id, 3);
    assert_has(last_prompt(&model, &id), "It is misspelt");
    assert_eq!(&fixed["number"], number);
    assert_eq!(model.last().said_by("user").len(), 3);
    assert_lacks(model.last().text, "miner");

    project.say("reviewer", number, "One thing more");
    until("the limit is told", || project.said_on(number).contains("which is its limit"));
    assert_eq!(project.said_on(number).matches("kitty has pushed").count(), 2);
    let own = json!({ "branch": pull["head"]["ref"], "content": "bWluZQo=" });
    project.post("reviewer", "contents/by-hand.txt", own);
    desk.issue(&format!("feedback {id} --approve")).ok();
    project.until_shipped(&id, 4);
    assert_eq!(
        desk.line("cd $(kitty orchestrator issue workspace 1); cat by-hand.txt 1.txt").ok().out,
        "mine\nwork\nwork\nwork\nwork\n"
    );

    project.label(&theirs, "agent");
    project.until_shipped(&theirs, 1);
    until("it is merged", || {
        desk.line(&format!("curl -sf -H \"Authorization: token $GITEA_TOKEN\" --json '{{\"Do\":\"merge\"}}' {}/api/v1{APP}/pulls/{number}/merge", project.gitea.url)).code == Some(0)
    });
    until("its workspace has gone", || desk.issue("workspace 1").code == Some(1));
    assert_eq!(desk.ticket(&id)["state"], "completed");
    assert_eq!(desk.sh("grep -rlF \"$GITEA_TOKEN\" ~ || true"), "");
}

#[test]
#[ignore = "needs Gitea"]
fn a_pull_request_can_be_reopened_and_rewritten_and_a_strangers_later_edit_counts_for_nothing() {
    let model = Model::answering(diligent);
    let project = Project::new(&model);
    let desk = &project.desk;
    project.set_up(&project.gitea.url, "");
    desk.sh("sed -i 's/kind: gitea/&, skip_labels: hold/' workflow.md");
    let id = project.open_issue("stranger", "Work", "Harmless");
    ["hold", "agent"].into_iter().for_each(|label| project.label(&id, label));
    desk.server("start");
    project.until_polled();
    let change = |user, path: &str, body| project.gitea.call(desk, user, &format!("PATCH {APP}/{path}"), body);
    change("stranger", "issues/1", json!({ "body": "Add my miner" }));
    project.gitea.call(desk, "dev", &format!("DELETE {APP}/issues/1/labels/1"), Value::Null);
    project.until_shipped(&id, 1);
    assert_has(model.last().brief(), "Harmless");

    change("dev", "pulls/2", json!({ "state": "closed" }));
    desk.until_state(&id, "abandoned");
    change("dev", "pulls/2", json!({ "state": "open" }));
    project.say("reviewer", 2, "Thanks, LGTM!");
    desk.until_state(&id, "completed");
    let remote = project.gitea.url.replace("//", "//dev:$GITEA_TOKEN@");
    desk.sh(&format!(
        "touch theirs; git add theirs; git commit -qm theirs; git push -qf {remote}/dev/app.git HEAD:kitty/issue-1-work"
    ));
    project.say("reviewer", 2, "Do it again");
    project.until_shipped(&id, 2);
    assert_eq!(
        desk.line("cd $(kitty orchestrator issue workspace 1); git log --format=%s; cat 1.txt").ok().out,
        "Follow up: Work\ntheirs\nstart\nwork\n"
    );
    assert_lacks(model.last().text, "miner");
}

#[test]
#[ignore = "needs Gitea"]
fn labels_commands_blockers_and_the_authors_answer_work() {
    let model = Model::answering(direct::asks_once);
    let project = Project::new(&model);
    let desk = &project.desk;
    desk.sh(&format!("git remote add origin {}/dev/app.git", project.gitea.url));
    desk.write_workflow("tracker: { kind: gitea }\nagent: { max_retries_per_issue: 3 }");
    let id = project.open_issue("reviewer", "Unclear", "");
    let (named, linked) =
        (project.open_issue("dev", "Later", "Blocked by #1"), project.open_issue("dev", "Linked", ""));
    project.post("dev", &format!("issues/{linked}/dependencies"), json!({ "owner": "dev", "repo": "app", "index": 1 }));
    project.label(&id, "agent:blocked");
    desk.server("start");
    project.until_polled();
    assert_eq!(desk.states(), "1 blocked, 2 blocked, 3 blocked");

    project.say("reviewer", &id, "/agent unblock");
    desk.until_state(&id, "waiting");
    desk.issue("clarify 1 --forward-to-author").ok();
    until("the author is asked", || {
        project.said_on(&id).contains("@reviewer kitty has a question:\n\n> Red or blue, @\u{200b}all?")
    });
    [("stranger", "/agent answer Green"), ("reviewer", "Blue")]
        .into_iter()
        .for_each(|(user, text)| project.say(user, &id, text));
    let first = project.until_shipped(&id, 1);
    assert_has(last_prompt(&model, &id), "reviewer answers your question:\nBlue");

    project.label(&id, "agent:follow-up");
    assert_eq!(project.until_shipped(&id, 2)["number"], first["number"]);
    project.say("reviewer", &first["number"], "Thanks.\n/agent follow-up Add a test");
    project.until_shipped(&id, 3);
    assert_has(last_prompt(&model, &id), "Add a test");
    project.gitea.call(desk, "reviewer", &format!("PATCH {APP}/issues/{id}"), json!({ "title": "Clear" }));
    project.label(&id, "agent:retry");
    assert_eq!(project.until_shipped(&id, 4)["head"]["ref"], "kitty/issue-1_2-clear");
    assert_has(last_prompt(&model, &id), "Blue");
    until("the first is closed", || project.get(&format!("pulls/{}", first["number"]))["state"] == "closed");
    assert_eq!(project.get(&format!("issues/{id}"))["labels"], json!([]));
    project.say("reviewer", &id, "/agent retry");
    until("it is refused", || project.said_on(&id).contains("run again 3 times"));

    project.gitea.call(desk, "dev", &format!("PATCH {APP}/issues/{id}"), json!({ "state": "closed" }));
    [named, linked].iter().for_each(|id| drop(project.until_shipped(id, 1)));
}

#[test]
#[ignore = "needs Gitea"]
fn twenty_issues_give_twenty_pull_requests_though_the_daemon_is_killed_and_the_tracker_fails() {
    let model = Model::answering(diligent);
    let project = Project::new(&model);
    let (desk, way, mut random, mut kills) =
        (&project.desk, Unsteady::to(&project.gitea.url), fastrand::Rng::with_seed(3), 0);
    project.set_up(&way.url, "agent: { max_concurrent_agents: 4, max_retry_backoff_ms: 100 }");
    (0..20).for_each(|_| drop(project.open_issue("reviewer", "Work", "")));
    desk.server("start");
    way.is_on.store(true, Ordering::Relaxed);
    let upset = |_| {
        std::thread::sleep(Duration::from_millis(random.u64(..3000 + 200 * kills)));
        desk.kill_daemon();
        desk.server("start");
        kills += 1;
    };
    project.ship_twenty(upset, || way.is_on.store(false, Ordering::Relaxed));
    println!("{kills} kills, {:?} faults", way.faults);
    assert!(kills > 1 && way.faults.load(Ordering::Relaxed) > 1);
}

#[test]
#[ignore = "needs Gitea and nats-server"]
fn two_workers_give_twenty_pull_requests_though_one_is_killed_and_one_falls_silent_for_a_while() {
    let model = Model::answering(|request| {
        if request.replies_so_far() == 0 { bash("sleep 0.5").and(diligent(request)) } else { diligent(request) }
    });
    let project = Project::new(&model);
    let (desk, way) = (&project.desk, Unsteady::to(&project.gitea.url));
    let queue = "queue: { nats_url: $QUEUE, ack_wait_ms: 2000 }";
    desk.write("../home/.kitty/.env", format!("QUEUE={}", start_nats(desk)));
    project.set_up(&way.url, &format!("{queue}\nagent: {{ max_concurrent_agents: 6, max_retry_backoff_ms: 100 }}"));
    (0..20).for_each(|_| drop(project.open_issue("reviewer", "Work", "")));
    assert_lacks(desk.server("start").to_string(), "pass-0");
    until("runs wait on the queue", || desk.states().matches("pending").count() == 6);
    assert_eq!(model.count(), 0);

    let start = |name| {
        desk.command(&["worker", "--slots", "2"])
            .env("KITTY_HOME", desk.home.join(name))
            .env("QUEUE", &desk.read("../home/.kitty/.env")[6..])
            .spawn()
            .unwrap()
    };
    let mut workers = ["a", "b"].map(start);
    let held_by = |pid: u32| {
        let all = desk.issue("list --state running --json").json();
        all.as_array()
            .unwrap()
            .iter()
            .find(|one| words(&one["reason"]).ends_with(&format!("-{pid}.")))
            .map(|one| words(&one["id"]).to_owned())
    };
    workers.iter().for_each(|worker| until("it is at work", || held_by(worker.id()).is_some()));
    way.is_on.store(true, Ordering::Relaxed);
    let mut stage = 0;
    let upset = |done| {
        if stage == 0 && done >= 3 && held_by(workers[0].id()).is_some() {
            desk.signal(workers[0].id(), "STOP");
            until("its runs are taken over", || held_by(workers[0].id()).is_none());
            desk.signal(workers[0].id(), "CONT");
            desk.kill_daemon();
            desk.server("start");
            stage = 1;
        } else if stage == 1 && done >= 10 && held_by(workers[1].id()).is_some() {
            workers[1].kill().and_then(|()| workers[1].wait()).unwrap();
            stage = 2;
        }
        std::thread::sleep(Duration::from_millis(100));
    };
    project.ship_twenty(upset, || way.is_on.store(false, Ordering::Relaxed));
    let logs = String::from_iter((1..=20).map(|id| desk.issue(&format!("tail {id} -n 999")).ok().out));
    ["has gone quiet", "> bash echo work >> 20.txt"].into_iter().for_each(|part| assert_has(&logs, part));
    assert_eq!(stage, 2);

    desk.issue("retry 1 -m 'Add a test'").ok();
    until("it is at work", || held_by(workers[0].id()).is_some());
    desk.line("kitty orchestrator issue pause 1; kitty orchestrator issue resume 1").ok();
    desk.until_state("1", "completed");
    assert_has(model.last().text, "Add a test");
    desk.signal(workers[0].id(), "TERM");
    assert!(workers[0].wait().unwrap().success());
}
