use super::*;

const DOCUMENTS: &str = "docs/specs/greet";
const TASKS: &str = "# Tasks\n\n- [ ] Say hello (R1). Check: `grep hello hello.txt`\n- [ ] Say goodbye (R2). Check: `test -e bye.txt`\n";

fn parts() -> Parts {
    let document = |name: &str, text| write(&format!("{DOCUMENTS}/{name}.md"), text);
    let requirements = vec![
        write("main.c", "too early")
            .and(bash("touch early"))
            .and(task(json!({ "action": "complete", "id": "requirements/check" }))),
        call("read", json!({ "path": format!("{DOCUMENTS}/requirements.md") })),
        document("requirements", "- R1: It says hello.\n"),
        say("Written"),
        document("requirements", "- **R1**: It says hello.\n- R2: It says goodbye.\n"),
    ];
    vec![
        ("Requirements", requirements),
        ("Design", vec![document("design", "Two files.")]),
        ("Tasks", vec![document("tasks", TASKS)]),
        ("Say hello", vec![write("hello.txt", "hello").and(bash(&format!("sed -i s/R2// {DOCUMENTS}/tasks.md")))]),
        ("Say goodbye", vec![write("bye.txt", "by")]),
        ("Mend", vec![bash("echo bye > bye.txt")]),
        ("Validate", vec![object("bye.txt", 1, "It is misspelt"), approve(), approve()]),
    ]
}

fn stage(desk: &Desk) -> Value {
    desk.line("kitty spec list --json").json()[0]["stage"].take()
}

fn inside(desk: &Desk, line: &str) -> String {
    desk.line(&format!("cd $(kitty ws path greet); {line}")).ok().out
}

#[test]
fn a_spec_is_approved_document_by_document_before_any_code_and_follows_its_requirements() {
    let (desk, model) = (Desk::new(), cast(parts()));
    let go_on = || desk.run(&model, &["spec", "run", "gre"]);
    assert_has(desk.run(&model, &["spec", "new", "Greet"]).fails(1, "").out, "waits for you");
    let refusals = model.last().results();
    refusals
        .iter()
        .zip(["until the user has approved", "read-only", "needs_approval"])
        .for_each(|(result, part)| assert_has(result.to_lowercase(), part));
    let lead = Model::playing([write("main.c", "by the lead").and(bash("touch early"))]);
    desk.command_for(&lead, &["hurry"]).current_dir(inside(&desk, "pwd").trim()).output().unwrap();
    assert_eq!(
        inside(&desk, &format!("ls . {DOCUMENTS} | xargs")),
        format!(".: README.md docs {DOCUMENTS}: design.md notes.md requirements.md tasks.md\n")
    );

    desk.line("kitty spec reject greet It must say goodbye too").ok();
    go_on().fails(1, "");
    assert_has(model.last().text, "It must say goodbye too");
    for waiting in ["requirements", "design"] {
        assert_eq!(stage(&desk), waiting);
        desk.line("kitty spec approve").ok();
        go_on().fails(1, "");
    }
    desk.line("kitty spec approve").ok();
    let (run, killed) = through_kills(&desk, parts(), &["spec", "run"], &["spec", "run"]);
    assert_has(run.ok().out, "Approved. Sound.");
    assert_has(killed.last_of(": Say goodbye").brief(), "It must meet R2: It says goodbye.");
    assert_eq!(
        (stage(&desk), inside(&desk, "cat bye.txt"), desk.sh("git status --porcelain")),
        (json!("done"), "bye\n".into(), "".into())
    );
    assert_eq!(desk.tasks().len(), 0);

    desk.line("kitty spec checkpoint greet save agreed").ok();
    inside(&desk, &format!("sed -i 's/says goodbye/waves/' {DOCUMENTS}/requirements.md"));
    let board = desk.line("kitty spec show greet").ok().out;
    let is_flagged =
        |subject: &str| board.lines().find(|line| line.contains(subject)).unwrap().contains("was reworded");
    assert_eq!(
        (is_flagged("Say hello"), is_flagged("Say goodbye"), stage(&desk)),
        (false, true, json!("requirements"))
    );
    assert_has(go_on().fails(1, "").out, "waits for you");
    let lead = Model::playing([write("main.c", "by the lead")]);
    desk.command_for(&lead, &["hurry"]).current_dir(inside(&desk, "pwd").trim()).output().unwrap();
    assert_has(&lead.last().results()[0], "until the user has approved");
    assert_has(desk.line("kitty spec approve").ok().out, "requirements, design, tasks");
    go_on().ok();
    assert_has(model.last_of(": Say goodbye").text, "It must meet R2: It waves.");
    assert_has(desk.line("kitty spec search WAVES").ok().out, "requirements.md:2: - R2: It waves.");
    desk.line(
        "kitty spec checkpoint greet restore agreed --yes; kitty memory $(kitty memory add Be polite) --append-to-spec",
    )
    .ok();
    assert_has(
        inside(&desk, &format!("cat {DOCUMENTS}/*")),
        "- Be polite\n- **R1**: It says hello.\n- R2: It says goodbye.",
    );
    assert_eq!(desk.line("kitty spec archive greet >&2; kitty spec list --json").json(), json!([]));
}

#[test]
fn in_the_workbench_the_person_is_shown_each_document_and_answers_there_or_from_a_shell() {
    let (desk, model) = (Desk::new(), cast(parts()));
    let mut workbench = Terminal::start(&desk, &model, &[KITTY, "spec", "Greet"]);
    workbench.wait_for("• R1: It says hello.");
    workbench.submit("Add a goodbye");
    workbench.wait_for("• R2: It says goodbye.");
    workbench.press(ENTER);
    workbench.wait_for("Two files.");
    assert_eq!(stage(&desk), "design");
    desk.line("kitty spec approve greet").ok();
    workbench.wait_for("Say goodbye (R2)");
    workbench.press(ENTER);
    workbench.wait_for("The plan is done");
}
