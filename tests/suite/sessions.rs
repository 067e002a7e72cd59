//! Stored sessions.

use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::support::*;

fn titles(desk: &Desk, arguments: &[&str]) -> Vec<String> {
    let listing = desk.kitty(&[&["sessions", "--json"], arguments].concat()).json();
    listing.as_array().unwrap().iter().map(|session| session["title"].as_str().unwrap().into()).collect()
}

#[test]
fn list_search_show_export_fork_and_delete() {
    let desk = Desk::new();
    assert_eq!(titles(&desk, &[]), [""; 0]);
    desk.resume(&Model::playing([])).fails(1, "no session yet");
    desk.run(&Model::playing([bash("echo 'Ünïcode \"订单\" 100%'; echo '```'")]), &["first task"]).ok();
    let first = desk.latest_session();
    desk.run(&Model::playing([]), &["second", "task"]).ok();
    assert_eq!(titles(&desk, &[]), ["second task", "first task"]);
    for phrase in ["üNÏCODE", "\"订单\" 100%", "FIRST"] {
        assert_eq!(titles(&desk, &["search", phrase]), ["first task"]);
    }
    assert_eq!(titles(&desk, &["search", "prompt"]), [""; 0]);

    assert_has(desk.kitty(&["sessions", "show", &first[..5]]).ok().out, "````\nÜnïcode \"订单\" 100%\n```\n````");
    assert_eq!(desk.kitty(&["sessions", "export", &first, "--json"]).json()["entries"][0]["text"], "first task");
    desk.kitty(&["sessions", "export", &first, "-o", "out.md"]).ok();
    desk.kitty(&["sessions", "export", &first, "-o", "README.md"]).fails(1, "exists");
    assert!(desk.read("out.md").starts_with("# first task"));

    let (copy, model) = (desk.kitty(&["sessions", "fork", &first]).ok().out, Model::playing([]));
    desk.run(&model, &["resume", copy.trim(), "another way"]).ok();
    assert_lacks(desk.kitty(&["sessions", "show", &first]).ok().out, "another way");
    desk.kitty(&["sessions", "delete", &first, "nonesuch"]).fails(1, "there is no session");
    desk.kitty(&["sessions", "delete", &first]).ok();
    desk.run(&model, &["resume", &first, "go on"]).fails(1, "there is no session");
    desk.run(&model, &["resume", "continue"]).ok();
    assert_eq!(model.last().said_by("user"), ["first task", "another way", "continue"]);
}

#[test]
fn a_session_has_one_owner_at_a_time() {
    let desk = Desk::new();
    let mut owner = desk.spawn(&Model::playing([bash("sleep 300")]), &["work"]);
    until("the command starts", || desk.count_of("sleep") == 1);
    let (id, model) = (desk.latest_session(), Model::playing([]));
    assert_eq!(desk.kitty(&["status", "--json"]).json()["live_sessions"], json!([id]));
    desk.resume(&model).fails(1, &format!("in use by another kitty (process {})", owner.id()));
    desk.kitty(&["sessions", "delete", &id]).fails(1, "in use");
    desk.run(&model, &["resume", desk.kitty(&["sessions", "fork"]).ok().out.trim(), "go on"]).ok();
    owner.kill().unwrap();
    owner.wait().unwrap();
    desk.run(&model, &["resume", &id, "go on"]).ok();
}

#[test]
fn sessions_follow_a_project_that_moves() {
    for how in ["mv repo moved", "cp -a repo moved && rm -rf repo"] {
        let mut desk = Desk::new();
        desk.results_of([]);
        desk.sh(&format!("cd .. && {how}"));
        desk.repo.set_file_name("moved");
        let model = Model::playing([bash("basename $PWD")]);
        desk.resume(&model).ok();
        assert_eq!(model.last().results(), ["moved\n"]);
        assert_has(model.last().text, &format!("Working folder: {}", desk.repo.display()));
    }
}

#[test]
fn a_copy_has_its_own_sessions_and_an_id_resumes_in_its_own_folder() {
    let mut desk = Desk::new();
    desk.results_of([]);
    let (id, model) = (desk.latest_session(), Model::playing([bash("basename $PWD")]));
    desk.sh("cp -a . ../copy");
    desk.repo.set_file_name("copy");
    assert_eq!((titles(&desk, &[]).len(), titles(&desk, &["--all"]).len()), (0, 1));
    desk.run(&model, &["resume", &id, "go on"]).ok();
    assert_eq!(model.last().results(), ["repo\n"]);
}

#[test]
fn ten_first_runs_at_once_share_one_private_home() {
    let (desk, model) = (Desk::new(), Model::playing([]));
    let runs: Vec<_> = (0..10).map(|_| desk.spawn(&model, &["work"])).collect();
    runs.into_iter().for_each(|run| drop(Run::from(run.wait_with_output().unwrap()).ok()));
    assert_eq!(titles(&desk, &[]).len(), 10);
    assert_eq!(desk.sh("stat -c %a ~/.kitty ~/.kitty/kitty.db"), "700\n600\n");
}

#[test]
fn memory_descriptors_and_children_level_off_over_five_thousand_calls() {
    let desk = Arc::new(Desk::new().with("KITTY_CONTEXT_WINDOW", 12_000));
    let samples = Arc::new(Mutex::new(Vec::new()));
    let (watched, taken, mut calls) = (desk.clone(), samples.clone(), 0);
    let model = Model::answering(move |request| {
        if request.is_summary() {
            return say("NOTES");
        }
        if calls == 1000 || calls == 5000 {
            let processes = watched.processes();
            let descriptors: usize =
                processes.iter().map(|(pid, _)| std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count()).sum();
            let status: String = processes
                .iter()
                .map(|(pid, _)| std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap())
                .collect();
            let sizes = status
                .lines()
                .filter_map(|line| line.strip_prefix("RssAnon:")?.trim_end_matches("kB").trim().parse::<usize>().ok());
            taken.lock().unwrap().push((processes.len(), descriptors, sizes.sum::<usize>()));
        }
        let batch = (calls..calls + 25).map(|n| {
            if n % 2 == 0 {
                bash(&format!("echo {n}"))
            } else {
                call("read", json!({ "path": "README.md", "limit": n }))
            }
        });
        calls += 25;
        if calls <= 5000 { batch.reduce(Reply::and).unwrap() } else { say("ALL-DONE") }
    });
    desk.run(&model, &["work"]).ok();
    let (early, late) = <[_; 2]>::try_from(samples.lock().unwrap().clone()).unwrap().into();
    assert!(late.0 == early.0 && late.1 <= early.1 + 2 && late.2 < early.2 + 2048, "{early:?} grew to {late:?}");
}

#[test]
fn resume_keeps_the_sessions_provider_and_a_tighter_mode() {
    let write = || call("write", json!({ "path": "made", "content": "" }));
    let (local, vendor) = (Model::playing([say("ok"), write()]), Model::playing([write()]));
    let desk = Desk::new().with("ANTHROPIC_API_KEY", KEY).with("ANTHROPIC_BASE_URL", &vendor.url);
    desk.kitty(&[
        "--provider",
        "llamacpp",
        "--base-url",
        &local.url,
        "-m",
        "tiny",
        "--mode",
        "read-only",
        "a private matter",
    ])
    .ok();
    desk.kitty(&["resume", "go on"]).ok();
    assert_eq!((local.count(), vendor.count(), desk.path("made").exists()), (3, 0, false));
    let moved = desk.kitty(&["resume", "--provider", "anthropic", "--mode", "auto", "go on"]).ok();
    assert!(moved.err.contains("changes from tiny (llamacpp)") && desk.path("made").exists());

    desk.run(&local, &["by variables alone"]).ok();
    desk.kitty(&["resume", "go on"]).fails(1, "add --provider anthropic");
}
