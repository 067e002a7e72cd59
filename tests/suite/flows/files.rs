use super::*;

const RELEASE: &str = r#"
description = "Make a release"

[[steps]]
id = "draft"
prompt = "Draft the notes for {goal}"
input = "git log -1 --format=%s"

[[steps]]
id = "spell"
check = "! grep -n teh notes.md"
on_failure = { back_to = "draft", times = 2 }

[[steps]]
id = "announce"
role = "explorer"
model = "small"
prompt = "Announce it"

[[steps]]
id = "stamp"
run = "touch stamped"
"#;

fn with_flow(text: &str) -> Desk {
    let desk = Desk::new();
    desk.write(".kitty/flows/Release.toml", text);
    desk
}

fn parts() -> Parts {
    let drafts =
        vec![write("notes.md", "teh notes"), say("Drafted"), write("notes.md", "the notes"), say("Spelt right")];
    vec![("draft", drafts), ("announce", vec![say("Version 2 is out")])]
}

#[test]
fn a_flow_goes_back_after_a_failure_hands_answers_on_and_survives_kills() {
    let desk = with_flow(&format!("\u{feff}{}", RELEASE.replace("prompt", "Prompt").replace('\n', "\r\n")));
    let (run, model) = through_kills(&desk, parts(), &["flow", "run", "release", "version $(2)"], &["resume"]);
    assert_has(run.ok().out, "Version 2 is out");
    assert_eq!(desk.statuses(), "draft done, spell verified, announce done, stamp done");
    let (drafter, announcer) = (model.last_of("Draft the notes for version $(2)"), model.last_of("Announce it"));
    ["--format=%s\\nstart", "1:teh notes"].into_iter().for_each(|part| assert_has(&drafter.text, part));
    assert!(announcer.brief().contains("Spelt right") && announcer.body["model"] == "small");
    desk.line("kitty undo --yes; test ! -e stamped; kitty undo --yes; grep teh notes.md").ok();
}

#[test]
fn going_back_is_bounded_and_an_agent_cannot_change_or_skip_a_step() {
    let desk = with_flow(RELEASE);
    let cheats = [
        json!({ "action": "update", "id": "spell", "check": "true" }),
        json!({ "action": "complete", "id": "stamp" }),
        json!({ "action": "delete", "id": "spell" }),
    ];
    let model = cast(vec![("draft", [write("notes.md", "teh")].into_iter().chain(cheats.map(task)).collect())]);
    assert_has(desk.run(&model, &["flow", "run", "release", "2"]).fails(1, "").out, "1:teh");
    assert_eq!(desk.statuses(), "draft done, spell failed, announce blocked, stamp blocked");
    let last = model.last();
    assert_eq!(last.text.matches("once more").count(), 2);
    last.results()[1..]
        .iter()
        .zip(["step of a flow", "kitty does", "check_locked"])
        .for_each(|(result, part)| assert_has(result, part));
}

#[test]
fn a_dry_run_calls_no_model_and_says_what_is_missing() {
    let (desk, model) = (with_flow(&RELEASE.replace("touch", "no-such-program")), Model::playing([]));
    let shown = desk.run(&model, &["flow", "run", "release", "--dry-run"]).ok().out;
    [
        "explorer on",
        "small",
        "check `! grep -n teh notes.md`",
        "back to draft, up to 2 times",
        "Missing: the program no-such-program",
    ]
    .into_iter()
    .for_each(|part| assert_has(&shown, part));
    let names = Vec::from_iter(
        desk.line("kitty flow list --json").json().as_array().unwrap().iter().map(|flow| flow["name"].clone()),
    );
    assert_eq!(names, ["loop", "release", "review", "spec"]);
    for name in ["spec", "loop", "review"] {
        assert_has(desk.kitty(&["flow", "run", name, "--dry-run"]).ok().out, "Missing: no model provider");
    }
    desk.run(&model, &["flow", "run", "release"]).fails(1, "say what it is for");
    assert_eq!((model.count(), desk.tasks().len()), (0, 0));
}

#[test]
fn a_mistake_is_refused_with_its_file_its_line_and_the_remedy() {
    let mistakes = [
        (RELEASE.replace("explorer", "herald"), ":14: the step \"announce\": there is no role \"herald\"; there are"),
        (
            RELEASE.replace("id = \"draft\"", "id = \"draft\"\nafter = [\"announce\"]"),
            ":4: the step \"draft\": it is in a cycle, draft → spell → announce → draft; drop",
        ),
        ("description = \"Nothing\"".into(), ":1: it has no steps; add"),
        (RELEASE.replace("back_to = \"draft\"", "back_to = \"announce\""), ":9: the step \"spell\": it cannot go back"),
        (RELEASE.replace("touch stamped", "echo {goal}"), ":20: the step \"stamp\": {goal} cannot be in a command"),
        (RELEASE.replace("input", "inptu"), ":7: unknown field `inptu`"),
        (RELEASE.replace("\"stamp\"", "\"Draft\""), ":20: the step \"Draft\": another has that id"),
        (format!("{RELEASE}[[files]]\npath = \"../x\"\ntext = \"\""), ":23: ../x must start at the project's root"),
    ];
    for (text, mistake) in mistakes {
        with_flow(&text).kitty(&["flow", "check"]).fails(1, &format!("Release.toml{mistake}"));
    }
}

#[test]
fn an_approval_is_the_persons_alone_and_lapses_with_its_files() {
    let desk = Desk::new();
    let id = desk.add_task("Agree --approval --path README.md");
    let later = desk.add_task(&format!("Build --after {id}"));
    let tries = [task(json!({ "action": "complete", "id": id })), bash(&format!("kitty lkb approve {id}"))];
    desk.results_of(tries)
        .iter()
        .zip(["needs_approval", "self-approval"])
        .for_each(|(result, part)| assert_has(result, part));
    desk.lkb(&format!("complete {id}")).fails(1, "needs_approval");
    desk.lkb(&format!("approve {later}")).fails(1, "is no approval");
    desk.line(&format!("kitty lkb approve {id}; touch other")).ok();
    assert_eq!(desk.statuses(), "Agree verified, Build ready");
    desk.write("README.md", "changed");
    assert_eq!(desk.statuses(), "Agree needs_recheck, Build ready");
    desk.lkb(&format!("complete {later}")).fails(1, "what the user approved there has changed");
    desk.lkb(&format!("revalidate {id}")).fails(1, "needs_approval");
    assert_has(desk.run(&Model::playing([]), &["lkb", "run"]).fails(1, "").out, "waits for you");
    desk.sh("git checkout -q README.md");
    desk.lkb(&format!("complete {later}")).ok();
}

#[test]
fn each_template_gives_a_contract_and_a_flow_that_are_valid_and_replaces_nothing() {
    for name in ["rust", "Python", "node", "go", "make"] {
        let desk = Desk::new();
        desk.write("AGENTS.md", "Mine");
        desk.line(&format!("kitty init --template {name}; kitty config check; kitty flow check fix")).ok();
        assert_eq!(desk.read("AGENTS.md"), "Mine");
    }
    let desk = Desk::new();
    desk.line("kitty init -t cobol").fails(1, "there are rust");
    assert_has(desk.line("test ! -e .kitty; kitty init -t rust; cat AGENTS.md").ok().out, "- `cargo test`");
}

#[test]
fn a_verdict_on_everything_is_not_asked_for_again_after_the_work_that_it_let_through() {
    let step = |number| format!("[[steps]]\nid = \"s{number}\"\nprompt = \"Write\"\nreview = \"Good?\"\n");
    let desk = with_flow(&String::from_iter((1..=4).map(step)));
    let model = cast(vec![("Review", vec![approve()]), ("Task", vec![bash("echo x >> log")])]);
    desk.run(&model, &["flow", "run", "release"]).ok();
    assert_eq!(model.requests_of("Good?").len(), 4);
}

#[test]
fn a_command_that_a_crash_cut_short_is_run_again_only_when_that_is_asked_for() {
    let (desk, model) = (
        with_flow("[[steps]]\nid = \"send\"\nrun = \"echo sent >> log; test -e quick || sleep 100\""),
        Model::playing([]),
    );
    let mut kitty = desk.spawn(&model, &["flow", "run", "release"]);
    until("it has sent", || desk.path("log").exists());
    kitty.kill().and_then(|()| kitty.wait()).unwrap();
    desk.write("quick", "");
    desk.run(&model, &["resume"]).fails(1, "kitty stopped while");
    assert_eq!(desk.read("log"), "sent\n");
    desk.run(&model, &["lkb", "run"]).ok();
}
