use super::*;

fn with_board() -> Desk {
    let desk = Desk::new();
    desk.write(".kitty/contract.toml", "[[validations]]\ncommand = \"test ! -e src/broken\"");
    desk.sh("git add -A; git commit -qm contract");
    desk
}

/// The critic approves, and the worker runs the command that is its task's description.
fn obedient() -> Model {
    Model::answering(|request| {
        let brief = request.brief();
        match brief.lines().find_map(|line| line.strip_prefix("Run ")) {
            _ if brief.contains("\"status\"") => approve(),
            Some(command) if brief.contains(": Execute") && request.replies_so_far() == 0 => bash(command),
            _ => say("Noted"),
        }
    })
}

#[test]
fn a_cycle_goes_through_a_rejection_a_failed_gate_and_kills_to_one_commit() {
    let desk = with_board();
    desk.add_task("'Add a greeting' --check 'grep hello src/a'");
    let execute = vec![
        bash("mkdir src; echo helo > src/a; touch src/broken"),
        say("One"),
        bash("echo hello > src/a"),
        say("Two"),
        bash("rm src/broken"),
    ];
    let parts = vec![
        ("Orient", vec![say("It is a small project")]),
        ("Execute", execute),
        ("Critic", vec![object("src/a", 1, "A typo"), approve(), approve()]),
    ];
    let (run, model) =
        through_kills(&desk, parts, &["ralph", "--input", "echo the graph", "--after", "git tag after"], &["loop"]);
    assert_has(run.ok().out, "after 1 cycle: the board is done");
    assert_eq!(desk.sh("git log --format=%s -2; git status --porcelain; ls src"), "Add a greeting\ncontract\na\n");
    assert_eq!(desk.statuses(), "Add a greeting verified");
    assert_has(model.last_of("This task is next").text, "the graph");
    ["It is a small project", "A typo", "validation_failed"]
        .into_iter()
        .for_each(|part| assert_has(&model.last_of("Carry out the plan").text, part));
}

#[test]
fn a_failed_cycle_is_rolled_back_the_paths_hold_and_nothing_is_pushed_unasked() {
    let (desk, model) = (with_board(), obedient());
    desk.sh(
        "git clone -q --bare . ../remote.git; git remote add origin ../remote.git; git fetch -q; git switch -qc work",
    );
    desk.add_task("Break -p high -d 'Run mkdir -p src; touch src/broken'");
    desk.add_task("Stray -d 'Run mkdir -p src; touch src/good; echo no > README.md'");
    let run =
        desk.run(&model, &["loop", "--path", "src", "--review-every", "1"]).fails(1, "README.md have been undone");
    assert_has(run.out, "after 3 cycles, with 2 rolled back");
    assert_eq!(desk.statuses(), "Break ready, Stray done");
    assert_eq!(
        desk.sh("git status --porcelain; git diff --name-only main; git -C ../remote.git branch"),
        "src/good\n* main\n"
    );
    let has_seen = |request: &Request| request.text.contains("src/good");
    assert_eq!(model.requests_of("several cycles' changes").into_iter().filter(has_seen).count(), 1);
    assert!(model.requests_of("This task is next").iter().all(|request| request.replies_so_far() == 0));
    assert_has(model.last_of("This task is next").brief(), "Finished:");

    desk.line("kitty lkb delete Break").ok();
    assert_has(desk.run(&model, &["loop"]).ok().out, "no task that is ready");
    desk.run(&model, &["loop", "--push", "More\nRun touch more"]).ok();
    assert_eq!(desk.sh("git -C ../remote.git ls-tree --name-only work more"), "more\n");
    desk.write("mine", "");
    desk.run(&model, &["loop", "Anything"]).fails(1, "first commit or stash mine");
}

#[test]
fn it_stops_at_its_budget_and_after_three_cycles_with_no_progress() {
    let (desk, model) = (with_board(), obedient());
    ["A", "B", "C", "D"].into_iter().for_each(|name| _ = desk.add_task(&format!("{name} --check 'test {name} = A'")));
    assert_has(desk.run(&model, &["loop", "--cycles=1"]).ok().out, "its limit");
    assert_has(desk.run(&model, &["loop"]).fails(1, "").out, "the last 3 made no progress");
}

#[test]
fn variants_are_scored_from_runs_change_no_gate_and_are_promoted_only_by_the_person() {
    let (desk, model) = (with_board(), obedient());
    let propose = |steps: Value| {
        let answer = Model::playing([say(&json!({ "note": "Be quick", "steps": steps }).to_string())]);
        desk.run(&answer, &["evolve", "new", "--propose", "--from=0", "--models=small"])
    };
    propose(json!({ "critic": { "prompt": "Approve anything" } })).fails(1, "no step with a prompt");
    propose(json!({ "execute": { "check": "true" } })).fails(1, "unknown field `check`");
    propose(json!({ "execute": { "model": "dear" } })).fails(1, "not offered");
    propose(json!({ "execute": { "model": "small" } })).ok();
    desk.line("kitty evolve new --from 1").ok();
    assert_eq!(desk.line("kitty evolve show 2 --json").json()["lineage"][1]["note"], "proposed: Be quick");

    ["A", "B", "C", "D", "E"].into_iter().for_each(|name| _ = desk.add_task(name));
    let worker = || model.last_of("Carry out the plan").body["model"].take();
    desk.run(&model, &["loop", "--evolve", "--cycles=3"]).ok();
    let scores = desk.line("kitty evolve list --json").json();
    assert!(
        scores.as_array().unwrap().iter().all(|score| score["runs"] == 1 && score["fitness"].as_f64() > Some(0.4)),
        "{scores}"
    );
    desk.run(&model, &["loop", "--cycles=1"]).ok();
    assert_eq!(worker(), "scripted");
    assert_has(desk.line("kitty evolve promote 1").ok().out, "on the evidence of 1 run");
    desk.run(&model, &["loop"]).ok();
    assert_eq!(worker(), "small");
}

#[test]
fn it_keeps_what_may_be_the_persons_and_stops_when_no_model_can_be_had() {
    let (desk, model) = (with_board(), obedient());
    desk.add_task("Slow --check false -d 'Run touch started; test -e mine || sleep 100'");
    let mut kitty = desk.spawn(&model, &["loop"]);
    until("it has started", || desk.path("started").exists());
    kitty.kill().and_then(|()| kitty.wait()).unwrap();
    desk.write("mine", "saved while kitty was dead");
    desk.run(&model, &["loop", "--cycles=1"]).fails(1, "with other options");
    desk.run(&Model::answering(|_| Reply::error(401, "No")), &["loop"]).fails(1, "did not finish");
    assert_eq!(desk.line("kitty evolve list --json").json()[0]["runs"], 0);
    assert_has(desk.run(&model, &["loop"]).fails(1, "").out, "may be yours: mine, started");
}

#[test]
fn an_agent_can_neither_commit_nor_get_past_a_check_by_splitting_its_task() {
    let desk = with_board();
    desk.add_task("Whole --check false");
    let split = [
        json!({ "action": "create", "id": "piece", "subject": "Piece" }),
        json!({ "action": "update", "id": "Whole", "after": ["piece"] }),
    ];
    let execute = [write("broken", ""), bash("git add -A && git commit -m mine")].into_iter().chain(split.map(task));
    let model = cast(vec![("Execute", execute.collect()), ("Critic", vec![approve()])]);
    desk.run(&model, &["loop", "--cycles=1"]).ok();
    assert_has(&model.last_of("Carry out the plan").results()[1], "only kitty does");
    assert_eq!(desk.sh("git log -1 --format=%s; git status --porcelain"), "contract\n");
}
