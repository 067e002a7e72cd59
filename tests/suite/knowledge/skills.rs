use super::*;

fn add_skill(desk: &Desk, folder: &str, front: &str) {
    desk.write(&format!("{folder}/SKILL.md"), format!("---\n{front}\n---\n\nThe steps of {folder}.\n"));
}

fn skill(arguments: Value) -> Reply {
    using("skill", arguments)
}

#[test]
fn skills_are_found_everywhere_and_only_their_names_and_descriptions_are_sent() {
    let desk = Desk::new();
    let folders = [
        "skills/a",
        ".skills/b",
        ".claude/skills/c",
        ".agents/skills/d",
        "../home/.kitty/skills/e",
        "../home/.claude/skills/a",
    ];
    folders.iter().for_each(|folder| add_skill(&desk, folder, &format!("description: Use when: {folder}")));
    desk.write(
        "SKILL.md",
        "\u{feff}---\r\nName: Whole Project\r\ndescription: >\r\n  Folded\r\n  text\r\n---\r\nAt the root.\r\n",
    );
    add_skill(&desk, "skills/manual", "description: Deploys\ndisable-model-invocation: true");
    add_skill(&desk, "skills/torn", "requires: [");
    add_skill(&desk, "../elsewhere", "description: A secret");
    desk.sh("ln -s ../../elsewhere skills/linked");
    let model = Model::playing([
        skill(json!({ "name": "E" })),
        skill(json!({ "name": "manual" })),
        skill(json!({ "name": "torn" })),
    ]);
    desk.run(&model, &["do the task"]).ok();
    let index = system_prompt(&model.last()).split_once("}.\n").unwrap().1.to_owned();
    let expected = "- whole-project: Folded text\n- a: Use when: skills/a\n- b: Use when: .skills/b\n- c: Use when: .claude/skills/c\n\
                    - d: Use when: .agents/skills/d\n- e: Use when: ../home/.kitty/skills/e";
    assert_eq!(index, expected);
    let results = model.last().results();
    assert!(results[0].starts_with("The steps of ../home/.kitty/skills/e."));
    assert_has(&results[1], "only the user");
    assert_has(&results[2], "torn/SKILL.md cannot be used");
}

#[test]
fn resources_are_read_and_declared_scripts_run_in_the_sandbox() {
    let (desk, folder) = (Desk::new(), "../home/.kitty/skills/pdf");
    add_skill(&desk, folder, "requires: [bash]");
    desk.write(&format!("{folder}/notes/forms.md"), "About forms\n");
    desk.write(&format!("{folder}/scripts/fill.sh"), "printf '%s|' \"$@\" > filled; touch ../outside\n");
    add_skill(
        &desk,
        "skills/needy",
        "requires:\n  bins: [no-such-program]\n  env: [NO_SUCH_VARIABLE]\nscripts: [go.sh]",
    );
    desk.write("skills/needy/go.sh", "touch ran");
    let act =
        |action, name, path| skill(json!({ "action": action, "name": name, "path": path, "args": ["a b", "$(id)"] }));
    let results = desk.results_of([
        skill(json!({ "name": "pdf" })),
        act("read", "pdf", "notes/forms.md"),
        act("read", "pdf", "../../kitty.db"),
        act("run", "pdf", "fill.sh"),
        act("run", "pdf", "notes/forms.md"),
        act("run", "needy", "go.sh"),
    ]);
    assert_has(&results[0], "which has notes/forms.md, scripts/fill.sh");
    assert_has(&results[1], "About forms");
    assert_has(&results[2], "has no file");
    assert_eq!((desk.read("filled").as_str(), desk.path("../outside").exists()), ("a b|$(id)|", false));
    assert_has(&results[4], "declares no script");
    assert_has(&results[5], "the program no-such-program, the variable NO_SUCH_VARIABLE");
}

#[test]
fn checks_score_a_skill_and_the_scores_order_an_index_that_is_too_long() {
    let desk = Desk::new();
    (10..40).for_each(|number| {
        add_skill(&desk, &format!("skills/s{number}"), &format!("description: {}", "word ".repeat(60)))
    });
    for (name, check) in [("s39", "true"), ("s10", "false")] {
        let id = desk.add_task(&format!("with-{name} --check {check}"));
        desk.results_of([
            skill(json!({ "name": name })),
            task(json!({ "action": "complete", "id": id })),
            task(json!({ "action": "release", "id": id })),
        ]);
    }
    let listed = desk.kitty(&["skills"]).ok().out;
    ["s10  0/1 passed", "s11  untried", "s39  1/1 passed"].into_iter().for_each(|part| assert_has(&listed, part));
    let model = Model::playing([]);
    desk.run(&model, &["do the task"]).ok();
    let index = system_prompt(&model.last()).split_once("}.\n").unwrap().1.to_owned();
    assert!(index.starts_with("- s39: ") && index.ends_with("s38, s10") && index.len() < 6200, "{index}");
}

#[test]
fn prompt_files_and_skills_are_slash_commands_in_a_task_and_in_the_workbench() {
    let desk = Desk::new();
    desk.write(
        ".claude/commands/git/Fix-2.md",
        "---\r\ndescription: Mend an issue\r\nargument-hint: [number] [why]\r\n---\r\nFix $1 because $2 ($ARGUMENTS; $HOME, $10).\r\nSeen: !`echo $1; ls`\r\n",
    );
    desk.write("../home/.kitty/commands/plain.md", "Tidy up.");
    desk.write(".kitty/commands/push.md", "!`git push`");
    desk.write(".kitty/commands/undo.md", "Not kitty's own.");
    add_skill(&desk, "skills/deploy", "disable-model-invocation: true");
    let sent = |prompt: &str| {
        let model = Model::playing([]);
        desk.run(&model, &[prompt]).ok();
        model.last().brief()
    };
    assert_eq!(
        sent("/git:fix-2 '#7; id' \"it leaks\""),
        "Fix #7; id because it leaks ('#7; id' \"it leaks\"; $HOME, $10).\nSeen: #7; id\nREADME.md\nskills"
    );
    assert_eq!(
        (sent("/plain the docs").as_str(), sent("/etc is full").as_str()),
        ("Tidy up.\n\nthe docs", "/etc is full")
    );
    desk.write(".kitty/commands/quoted.md", "---\ndescription: Use when: x\n  goes on\n---\n$1 costs $5.00 in =$A$1, `awk '{print $0}'` $3: !`echo \"<$ARGUMENTS>\" '$2'`");
    assert_eq!(sent("/quoted don't $(id)"), "don't costs $5.00 in =$A$1, `awk '{print $0}'` $3: <don't $(id)> $(id)");
    assert!(sent("/deploy").starts_with("The steps of skills/deploy."));
    assert_has(sent("/compound the lock"), "docs/solutions");
    desk.run(&Model::playing([]), &["/push"]).fails(1, "`git push` was not run");

    let model = Model::playing([]);
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.press("/git:f");
    terminal.wait_for("[number] [why] Mend an issue");
    terminal.press(&ctrl('u'));
    terminal.submit("/fix-2 8 age");
    terminal.wait_for("ALL-DONE");
    assert!(model.last().brief().starts_with("Fix 8 because age"));
    terminal.submit("/undo");
    terminal.wait_for("to undo");
    assert_eq!(model.count(), 1);
}
