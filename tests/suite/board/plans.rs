use serde_json::json;

use super::*;

#[test]
fn an_update_is_whole_or_nothing_and_each_denial_has_its_code() {
    let desk = desk();
    desk.lkb("complete abc").denied("task_not_found");
    let [a, b, c] = ["A", "B --after A", "C --after B"].map(|line| desk.add_task(line));
    let before = desk.tasks();
    desk.lkb("edit A --subject renamed --after C")
        .denied("dependency_cycle")
        .fails(1, &format!("{a} → {c} → {b} → {a}"));
    for (line, code) in [
        ("edit A --after A", "self_dependency"),
        ("edit A --subject renamed --after nothing", "unknown_task_reference"),
        ("add D --after A --after nothing", "unknown_task_reference"),
        ("edit A --subject renamed --revision 2", "stale_revision"),
        ("complete A --revision 2", "stale_revision"),
        ("add ' '", "invalid_task"),
        ("add D --priority soon", "invalid_task"),
        (&format!("add {}", "x".repeat(501)), "invalid_task"),
        ("delete A", "dangling_dependency"),
        ("claim 000000", "task_not_found"),
        ("plan use nothing", "plan_not_found"),
        ("plan new 'PLAN 1'", "duplicate_plan"),
        ("plan complete", "open_tasks"),
    ] {
        desk.lkb(line).denied(code);
    }
    assert_eq!(desk.tasks(), before);
    desk.lkb(&format!("edit {} --subject renamed --priority -2 --revision 1", a.to_uppercase())).ok();
    desk.lkb("delete B --cascade").ok();
    assert_eq!((desk.statuses().as_str(), &desk.tasks()[0]["revision"]), ("renamed ready, C ready", &json!(2)));
    desk.add_task("C");
    desk.lkb("claim C").denied("ambiguous_task");
    assert_has(desk.lkb(&format!("audit {b}")).ok().out, "deleted");
}

#[test]
fn plans_keep_their_tasks_apart_and_only_an_active_one_changes() {
    let desk = desk();
    desk.add_task("A --check true");
    run_all(&desk, &["claim A", "--as 2 plan suspend"]);
    assert_eq!(desk.statuses(), "A ready");
    deny_all(&desk, "plan_not_active", &["add B", "claim A", "complete A", "edit A --subject B"]);
    desk.lkb("plan new Second try").ok();
    desk.add_task("B");
    assert_eq!(desk.statuses(), "B ready");
    run_all(&desk, &["plan abandon", "plan use 1", "complete A"]);
    desk.lkb("plan use 'second try'").denied("plan_not_active");
    desk.write("new", "");
    desk.lkb("plan complete").denied("open_tasks");
    run_all(&desk, &["revalidate A", "plan complete"]);
    desk.add_task("C");
    run_all(&desk, &["plan archive", "plan reopen 2"]);
    let listed = desk.lkb("plan list --json").json();
    let states = Vec::from_iter(
        listed.as_array().unwrap().iter().map(|plan| (plan["state"].as_str().unwrap(), plan["current"] == true)),
    );
    assert_eq!(
        (states, desk.statuses()),
        (vec![("completed", false), ("active", true), ("archived", false)], "B ready".into())
    );
}

#[test]
fn an_export_comes_back_whole_but_for_its_evidence() {
    let (desk, other) = (desk(), desk());
    for line in [
        "A --check true --path '*.md' -d 'Two\nlines' -p high",
        "B --after A",
        "C --after B --check false",
        "D --after C",
    ] {
        desk.lkb(&format!("complete {}", desk.add_task(line)));
    }
    let exported = desk.lkb("export").ok().out;
    other.write("plan.json", format!("\u{feff}{}\r\n", exported.replace('\n', "\r\n")));
    other.lkb("import plan.json").ok();
    assert_eq!(other.statuses(), "A needs_recheck, B done, C ready, D blocked");
    for (ours, theirs) in desk.tasks().iter().zip(other.tasks()) {
        for field in ["id", "subject", "description", "priority", "after", "check", "check_author", "paths"] {
            assert_eq!(ours[field], theirs[field]);
        }
    }
    other.lkb("import plan.json").denied("duplicate_task");
    for (json, complaint) in [
        ("{\"tasks\": [", "line 1"),
        ("{}", "no list of tasks"),
        ("{\"format\": 2, \"tasks\": []}", "newer kitty"),
        ("[{\"subject\": \"x\"}, {\"subject\": \"y\", \"chek\": \"true\"}]", "task 2: unknown field `chek`"),
        ("[{\"subject\": \"x\", \"check\": \"true\", \"check_folder\": \"../..\"}]", "inside the workspace"),
        ("[{\"subject\": \"x\", \"after\": [\"y\"]}, {\"subject\": \"y\", \"after\": [\"x\"]}]", "x → y → x"),
    ] {
        other.piping(json.as_bytes(), other.command(&["lkb", "import", "-"])).fails(1, complaint);
    }
    assert_eq!(other.tasks().len(), 4);
}

#[test]
fn a_subject_stays_text_in_a_terminal_and_in_a_diagram() {
    let desk = desk().with("KITTY_API_KEY", KEY);
    let a = desk.add_task(&format!("'say \"hi\"] <b>\\ \x1b[2J\nnow {KEY}'"));
    let b = desk.add_task(&format!("B --after {a} --check 'echo \x1b[2J'"));
    for line in ["board", "board --json", "status", "audit", "export", &format!("explain {b}")] {
        for text in ["\x1b", KEY] {
            assert_lacks(desk.lkb(line).ok().out, text);
        }
    }
    let (mermaid, dot) = (desk.lkb("graph").ok().out, desk.lkb("graph --format dot").ok().out);
    for text in [&format!("{a} --> {b}"), "say #34;hi#34;] #60;b#62;#92; now"] {
        assert_has(&mermaid, text);
    }
    for text in [&format!("\"{a}\" -> \"{b}\""), r#"say \"hi\"] <b>\\ now"#] {
        assert_has(&dot, text);
    }
    desk.lkb(&format!("add C --check 'curl -H {KEY}'")).denied("invalid_task");
}
