use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::*;

fn import(desk: &Desk, tasks: impl Iterator<Item = Value>) {
    desk.piping(Value::from_iter(tasks).to_string().as_bytes(), desk.command(&["lkb", "import"])).ok();
}

/// Who each task's history says did this to it, oldest first.
fn doers(desk: &Desk, action: &str) -> BTreeMap<String, Vec<String>> {
    let mut doers = BTreeMap::<_, Vec<_>>::new();
    for happening in desk
        .lkb("audit --json")
        .json()
        .as_array()
        .unwrap()
        .iter()
        .rev()
        .filter(|happening| happening["action"] == action)
    {
        doers
            .entry(happening["task"].as_str().unwrap().into())
            .or_default()
            .push(happening["actor"].as_str().unwrap().into());
    }
    doers
}

#[test]
fn a_claim_from_the_shell_stays_until_it_is_released() {
    let desk = desk();
    let ids = ["Low --priority low", "First", "Second", "Urgent --priority urgent --after First"]
        .map(|line| desk.add_task(line));
    assert_eq!(desk.lkb("claim --as ana").ok().out.trim(), ids[1]);
    assert_eq!((&desk.tasks()[1]["owner"], &desk.tasks()[1]["status"]), (&json!("ana"), &json!("running")));
    desk.lkb("claim First --as ana").ok();
    desk.lkb("claim First --as bo").denied("already_claimed");
    deny_all(
        &desk,
        "not_owner",
        &["complete First --as bo", "complete First", "release First", "reopen First", "delete First --cascade"],
    );
    run_all(&desk, &["release First --force", "claim First"]);
    desk.lkb("claim First").denied("already_claimed");
    desk.lkb("complete First").ok();
    assert_eq!([3, 2, 0].map(|_| desk.lkb("claim").ok().out.trim().to_owned()), [3, 2, 0].map(|at| ids[at].clone()));
    let denial: Value = serde_json::from_str(&desk.lkb("claim --json").denied("no_ready_task").out).unwrap();
    assert_eq!(denial["denial"]["code"], "no_ready_task");
}

#[test]
fn eight_shells_claim_each_of_200_tasks_once_though_some_are_killed() {
    let desk = desk();
    import(&desk, (0..200).map(|number| json!({ "subject": format!("task {number}") })));
    let work = |worker: u64| {
        let (mut dice, mut told) = (fastrand::Rng::with_seed(worker), Vec::new());
        loop {
            let mut child = desk.command(&["lkb", "claim", "--as", &worker.to_string()]).spawn().unwrap();
            if dice.u8(..4) == 0 {
                std::thread::sleep(std::time::Duration::from_micros(dice.u64(..40_000)));
                child.kill().unwrap();
            }
            match Run::from(child.wait_with_output().unwrap()) {
                Run { code: Some(0), out, .. } => told.push((out.trim().to_owned(), worker.to_string())),
                Run { code: None, .. } => {}
                run => return (run.denied("no_ready_task"), told).1,
            }
        }
    };
    let told: Vec<_> = std::thread::scope(|scope| {
        Vec::from_iter((0..8).map(|worker| scope.spawn(move || work(worker))))
            .into_iter()
            .flat_map(|thread| thread.join().unwrap())
            .collect()
    });
    let claimed = doers(&desk, "claimed");
    assert!(claimed.len() == 200 && claimed.values().all(|owners| owners.len() == 1), "{claimed:?}");
    assert!(told.iter().all(|(id, worker)| claimed[id] == [worker.clone()]));
    assert_eq!(BTreeMap::from_iter(told.clone()).len(), told.len());
    assert!(desk.tasks().iter().all(|task| task["owner"] == claimed[task["id"].as_str().unwrap()][0]));
}

#[test]
fn eight_agents_finish_each_of_200_tasks_once_and_take_over_only_from_the_dead() {
    let desk = desk();
    import(&desk, (0..200).map(|number| json!({ "subject": format!("task {number}") })));
    static STALLED: AtomicUsize = AtomicUsize::new(0);
    // An agent that is told to stall does so while it holds its fifth task.
    let model = || {
        Model::answering(|request| {
            let (results, stalls) = (request.results(), request.said_by("user")[0] == "stall");
            match results.last().and_then(|result| result.strip_prefix("Claimed ")) {
                Some(_) if stalls && results.len() == 9 => {
                    STALLED.fetch_add(1, Ordering::SeqCst);
                    Reply { stall_after: Some(0), ..say("") }
                }
                Some(claimed) => task(json!({ "action": "complete", "id": &claimed[..6] })),
                None if results.last().is_some_and(|result| result.starts_with("no_ready_task")) => say("none left"),
                None => task(json!({ "action": "claim" })),
            }
        })
    };
    let models = [(); 8].map(|()| model());
    let mut doomed = [0, 1, 2].map(|at| desk.spawn(&models[at], &["agent", "stall"]));
    until("three have stalled", || STALLED.load(Ordering::SeqCst) == 3);
    let quiet =
        |model| desk.command_for(model, &["agent", "work"]).stderr(std::process::Stdio::null()).spawn().unwrap();
    let workers = Vec::from_iter(models[3..].iter().map(quiet));
    doomed[0].kill().unwrap();
    doomed[1].kill().unwrap();
    workers.into_iter().for_each(|worker| _ = Run::from(worker.wait_with_output().unwrap()).ok());
    assert_eq!(desk.statuses().matches("running").count(), 1);
    for child in &mut doomed {
        child.kill().and_then(|()| child.wait()).unwrap();
    }
    until("its task comes free", || !desk.statuses().contains("running"));
    desk.run(&models[3], &["agent", "work"]).ok();

    let (claimed, done) = (doers(&desk, "claimed"), doers(&desk, "done"));
    assert!(done.len() == 200 && done.iter().all(|(id, doers)| doers[..] == claimed[id][claimed[id].len() - 1..]));
    assert_eq!(claimed.values().map(Vec::len).sum::<usize>(), 203);
}

#[test]
fn a_chain_10000_deep_is_walked_both_ways() {
    let desk = desk();
    let link = |number: u32| {
        let after = Vec::from_iter(number.checked_sub(1));
        json!({ "id": number, "subject": format!("link {number}"), "after": after, "status": "done", "check": if number == 0 { "true" } else { "" } })
    };
    import(&desk, (0..10_000).rev().map(link));
    desk.add_task("Last --after 9999");
    desk.lkb("edit 0 --after Last").denied("dependency_cycle").fails(1, "(9962 more)");
    assert_has(desk.lkb("complete Last").ok().out, "verified: link 0");
    desk.lkb("reopen 0").ok();
    let status = desk.lkb("status --json").json();
    assert_eq!(
        (&status["counts"]["needs_recheck"], status["critical_path"].as_array().unwrap().len()),
        (&json!(10_000), 10_001)
    );
    desk.add_task("Before");
    desk.lkb("edit 0 --after Before").ok();
    assert_has(desk.lkb("graph").ok().out.lines().nth(1).unwrap(), "Before");
}
