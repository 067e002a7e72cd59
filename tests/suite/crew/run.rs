//! The dispatcher.

use std::time::Duration;

use super::*;
use crate::support::key::ctrl;

/// Three chains of four. `a2` and `b2` both rewrite one line of `shared.txt`, and `c3` gets its file wrong at first.
fn twelve_tasks(desk: &Desk) {
    desk.write("shared.txt", "owners:\n");
    desk.sh("git add -A && git commit -qm shared");
    desk.write("uncommitted.txt", "seed\n");
    let mut last = [const { String::new() }; 3];
    for (stage, (chain, letter)) in (1..=4).flat_map(|stage| "abc".chars().enumerate().map(move |chain| (stage, chain)))
    {
        let name = format!("{letter}{stage}");
        let shared = if ["a2", "b2"].contains(&name.as_str()) {
            format!(" && grep -q {name} shared.txt")
        } else {
            String::new()
        };
        last[chain] = format!(
            "--after {}",
            desk.add_task(&format!("make-{name} --check 'grep -qx good {name}.txt{shared}' {}", last[chain]))
        );
    }
}

/// It goes by its history alone, and does a step again if a crash left that in doubt.
fn workers() -> Model {
    let mut have_begun = std::collections::HashSet::new();
    Model::answering(move |request| {
        let brief = request.brief();
        let name = &brief.split_once("make-").unwrap().1[..2];
        let before = match &name[1..] {
            "1" => "uncommitted.txt".into(),
            stage => format!("{}{}.txt", &name[..1], stage.parse::<u8>().unwrap() - 1),
        };
        have_begun.insert(name.to_owned());
        let (history, mut work) = (request.history(), format!("test -s {before} && echo good > {name}.txt"));
        if ["a2", "b2"].contains(&name) {
            if !have_begun.contains("a2") || !have_begun.contains("b2") {
                return bash(&format!("sleep 0.05 # {}", history.len()));
            }
            work += &format!(" && echo 'owners: {name}' > shared.txt");
        }
        let is_complaint = |text: &str| text.contains("conflicts with") || text.contains("failed\n");
        let complaint = history.iter().rposition(|(kind, _, text)| *kind == "user" && is_complaint(text));
        match complaint {
            Some(at) if history[at].2.contains("conflicts with") => {
                work = "grep -c -e '^<<<<<<<' -e 'a2 b2' shared.txt && echo 'owners: a2 b2' > shared.txt".into()
            }
            None if name == "c3" => work = "echo bad > c3.txt".into(),
            _ => {}
        }
        let is_done = history[complaint.unwrap_or_default()..]
            .iter()
            .any(|(kind, _, text)| *kind == "result" && text.contains("worked"));
        if is_done {
            say(&format!("Made {name}."))
        } else {
            bash(&format!("{work} && echo worked # {}", history.len()))
        }
    })
}

/// Returns how often work was sent back for a conflict.
fn assert_finished(desk: &Desk, model: &Model) -> usize {
    assert_eq!(desk.statuses().matches(" verified").count(), 12, "{}", desk.statuses());
    let files = "README.md a1.txt a2.txt a3.txt a4.txt b1.txt b2.txt b3.txt b4.txt c1.txt c2.txt c3.txt c4.txt shared.txt uncommitted.txt\n";
    assert_eq!(desk.sh("echo *; cat [abc]?.txt | uniq; cat shared.txt"), format!("{files}good\nowners: a2 b2\n"));
    until("nothing is left running", || desk.processes().is_empty());
    assert_eq!((worktrees(desk), desk.sh("git branch").as_str()), (0, "* main\n"));
    let agents = standings(desk);
    assert_eq!((agents.matches(" done").count(), agents.split(',').count()), (12, 12), "{agents}");

    // Each task had one agent, whose history only grew, and who heard of each fault once.
    let mut complaints = Vec::new();
    for task in desk.tasks() {
        let requests = model.requests_of(task["subject"].as_str().unwrap());
        let last = requests.last().unwrap();
        assert!(requests.iter().all(|request| last.history().starts_with(&request.history())));
        complaints.extend(letters(last).into_iter().filter(|letter| !letter.contains("You were stopped")));
    }
    let count = |words| complaints.iter().filter(|complaint| complaint.contains(words)).count();
    let conflicts = count("conflicts with");
    assert_eq!((count("failed\n"), complaints.len() - conflicts), (1, 1), "{complaints:#?}");
    model.assert_histories_were_sound();
    conflicts
}

#[test]
fn three_workers_finish_twelve_tasks_through_a_conflict_and_a_failing_check() {
    let (desk, model) = (Desk::new(), workers());
    twelve_tasks(&desk);
    let ran = desk.run(&model, &["lkb", "run", "--workers", "3"]).ok();
    assert_has(&ran.out, "The plan is done.");
    let mut at_work = 0;
    for line in ran.err.lines() {
        at_work += i32::from(line.contains(" takes ")) - i32::from(line.contains(" has finished "));
        assert!(at_work <= 3, "{}", ran.err);
    }
    assert_eq!((assert_finished(&desk, &model), desk.changes().len()), (1, 12));
}

#[test]
fn the_same_run_killed_at_random_moments_ends_the_same() {
    let seeds = std::env::var("KILLED_RUNS").map_or(2, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let (desk, model, mut random) = (Desk::new(), workers(), fastrand::Rng::with_seed(seed));
        twelve_tasks(&desk);
        let mut kills = 0;
        loop {
            let again: &[&str] =
                if kills > 0 && random.bool() { &["resume", "--last"] } else { &["lkb", "run", "--workers", "3"] };
            let (wanted, mut kitty) = (model.count() + random.usize(1..3), desk.spawn(&model, again));
            until("it gets on", || model.count() >= wanted || kitty.try_wait().unwrap().is_some());
            std::thread::sleep(Duration::from_millis(120).mul_f64(random.f64().powi(2)));
            kitty.kill().unwrap();
            let ran = Run::from(kitty.wait_with_output().unwrap());
            let has_ended = "SELECT count(*) FROM sessions WHERE run ->> 'has_ended'";
            if desk.database().query_row(has_ended, [], |row| row.get(0)).unwrap() {
                break;
            }
            assert_eq!(ran.code, None, "{ran:#?}");
            kills += 1;
        }
        assert!(kills >= 3, "seed {seed}");
        // A crash while the conflict is written into a worktree leaves the old base, so it is met once more.
        assert!((1..=2).contains(&assert_finished(&desk, &model)));
    }
}

#[test]
fn work_that_passes_alone_and_fails_once_merged_is_taken_back_and_mended() {
    let desk = Desk::new();
    desk.add_task("count --check 'test $(cat total) = $(ls *.item | wc -l)'");
    let (answer, hold) = say("Counted.").held();
    let count = || bash("ls *.item | wc -l > total");
    let model = Model::casting([("count", vec![count(), answer, count()])]);
    desk.write("1.item", "");
    let kitty = desk.spawn(&model, &["lkb", "run"]);
    until("it has counted", || model.count() == 2);
    desk.write("2.item", "");
    drop(hold);
    Run::from(kitty.wait_with_output().unwrap()).ok();
    assert_has(&letters(&model.last())[0], "merged with everyone else's");
    assert_eq!((desk.read("total").as_str(), desk.statuses().as_str()), ("2\n", "count verified"));
}

#[test]
fn retries_are_bounded_and_the_run_says_what_cannot_move() {
    let desk = Desk::new();
    let hopeless = desk.add_task("hopeless --check false");
    desk.add_task(&format!("later --after {hopeless}"));
    desk.add_task("easy --check true");
    desk.add_task("odd --role nobody");
    let model = Model::playing([]);
    let ran = desk.run(&model, &["lkb", "run"]).fails(1, "there is no role \"nobody\"");
    assert_has(&ran.out, "Nothing more can move.");
    assert_eq!(desk.statuses(), "hopeless failed, later blocked, easy verified, odd ready");
    assert_eq!(model.requests_of("hopeless").len(), 10);
    assert_eq!(worktrees(&desk), 0);
}

#[test]
fn an_unanswered_approval_parks_only_its_own_task() {
    let desk = Desk::new();
    desk.add_task("publish --priority 9");
    desk.add_task("tidy --role reviewer");
    let model = Model::casting([("publish", vec![bash("git push")])]);
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.submit("/lkb run --workers 1");
    until_standings(&desk, "worker-1 waiting, reviewer-2 done");
    terminal.wait_for("$ git push");
    terminal.press(&ctrl('n'));
    terminal.wait_for("The plan is done.");
}

#[test]
fn the_lead_can_run_its_own_plan() {
    let desk = Desk::new();
    let plan = task(
        json!({ "action": "create", "tasks": [{ "subject": "first", "check": "test -e one" }, { "subject": "second" }] }),
    );
    let model =
        Model::casting([(LEAD, vec![plan, agent(json!({ "action": "run" }))]), ("first", vec![write("one", "")])]);
    desk.run(&model, &[LEAD]).ok();
    assert_has(&model.last().results()[1], "The plan is done.");
    assert_eq!((desk.statuses().as_str(), letters(&model.last()).len()), ("first verified, second done", 0));
}
