//! Prompts on a schedule.

use super::*;

fn runs(desk: &Desk) -> Vec<Value> {
    desk.line("kitty cron runs --json").ok().out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn statuses(desk: &Desk) -> String {
    Vec::from_iter(runs(desk).iter().map(|run| words(&run["status"]).to_owned())).join(" ")
}

/// As if the machine had been off since then.
fn make_overdue(desk: &Desk, since: &str) {
    desk.database().execute("UPDATE cron_jobs SET body = json_set(body, '$.next', ?)", [since]).unwrap();
}

#[test]
fn a_one_shot_runs_once_with_the_mode_that_it_was_given_and_its_scheduler_then_leaves() {
    let model = Model::playing([bash("touch made"), say("Could not.")]);
    let desk = desk_with(&model, "");
    desk.line("kitty cron add 'in 1s' Make a file --mode read-only").ok();
    until("it has run", || statuses(&desk) == "completed");
    assert_eq!((words(&runs(&desk)[0]["result"]), model.last().brief().contains("Make a file")), ("Could not.", true));
    until("nothing is left running", || desk.processes().is_empty());
    assert_eq!((desk.line("kitty cron list --json").json(), desk.path("made").exists()), (json!([]), false));
}

#[test]
fn missed_runs_come_to_one_however_many_schedulers_start_and_runs_never_overlap() {
    let model = Model::answering(|request| {
        if request.replies_so_far() == 0 { bash("until test -e go; do sleep 0.02; done") } else { say("Done.") }
    });
    let desk = desk_with(&model, "");
    let job = desk.line("kitty cron add '0 3 29 2 *' Tidy --tz asia/tokyo --json").json();
    assert_eq!(job["schedule"]["every"]["zone"], "Asia/Tokyo");
    desk.line("kitty cron stop").ok();
    make_overdue(&desk, "2016-02-29T00:00:00Z");
    desk.line("for _ in 1 2 3 4; do kitty cron start & done; wait").ok();
    until("it runs", || model.count() == 1);
    assert_eq!(desk.line("kitty cron list --json").json()[0]["next"], job["next"]);
    desk.line("kitty cron run 1").fails(1, "skipped");
    make_overdue(&desk, "2020-02-29T00:00:00Z");
    desk.line("kitty cron start").ok();
    until("it is skipped again", || statuses(&desk) == "running skipped skipped");

    desk.signal(&desk.line("kitty cron status --json").json()["pid"], "KILL");
    until("the run is known to be dead", || statuses(&desk) == "failed skipped skipped");
    assert_eq!(desk.line("touch go; kitty cron run 1").ok().out, "Done.\n");
    desk.line("kitty cron remove 1; kitty cron remove 1").fails(1, "no job 1");
    assert_eq!((statuses(&desk), model.count()), ("failed skipped skipped completed".into(), 3));

    desk.line("rm go; kitty cron add 'in 1s' Wait").ok();
    until("it runs", || model.count() == 4);
    desk.line("kitty cron remove 2").ok();
    until("nothing is left running", || desk.processes().is_empty());
    assert_has(statuses(&desk), "completed cancelled");
}

#[test]
fn a_wrong_schedule_or_zone_is_named_and_saves_nothing() {
    let desk = Desk::new();
    for (words, saying) in [
        ("daily x", "five fields"),
        ("'61 * * * *' x", "no schedule"),
        ("2001-01-01 x", "has passed"),
        ("@daily x --tz Mars", "no time zone"),
        ("@daily ' '", "needs a prompt"),
    ] {
        desk.line(&format!("kitty cron add {words}")).fails(1, saying);
    }
    assert_eq!(desk.line("kitty cron status --json").json()["jobs"], 0);
}

#[test]
fn the_model_can_schedule_only_with_approval_and_the_workbench_starts_the_scheduler_again() {
    let add = || using("cron", json!({ "action": "add", "schedule": "0 3 29 2 *", "prompt": "Look at the logs" }));
    let desk = Desk::new();
    assert_has(&desk.results_of([add()])[0], "outlasts this session");
    let model = Model::playing([add(), using("cron", json!({ "action": "list" }))]);
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.submit("Remind me");
    terminal.wait_for("it outlasts this session");
    terminal.press(&key::ctrl('y'));
    terminal.wait_for("ALL-DONE");
    assert_has(&model.last().results()[1], "1: 0 3 29 2 *");
    terminal.submit("/cron stop");
    terminal.wait_for("has stopped");
    let _again = Terminal::workbench(&desk, &model, &[]);
    until("the scheduler runs", || desk.line("kitty cron status --json").json()["running"] == true);
}
