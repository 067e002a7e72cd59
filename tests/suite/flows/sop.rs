use super::*;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/examples/order-processing.md");
const PLAIN: &str = "# Refunds\n\n## Roles\n\n- Clerk: Answers.\n- Manager: Decides.\n\n## Steps\n\n1. Clerk: Read it.\n   - Hand-off: Manager\n2. Manager: Decide.\n   - Check: `test -e decision`\n   - On failure: go back to step 1, 3 times\n3. Clerk: Pay.\n   - After: 1, 2\n   - Approval: yes\n";

fn convert(desk: &Desk, text: &str) -> Run {
    desk.write("sop.md", text);
    desk.line("rm -rf out; kitty sop convert sop.md --out out")
}

#[test]
fn the_example_converts_with_no_model_and_runs_from_its_skill_through_a_failure_and_kills() {
    let desk = Desk::new();
    desk.kitty(&["sop", "convert", EXAMPLE]).ok();
    assert_eq!(
        desk.sh("cd .kitty; echo */*.* skills/*/*"),
        "flows/order-processing.toml roles/accountant.md roles/clerk.md roles/packer.md skills/order-processing/SKILL.md\n"
    );
    let parts = || {
        vec![
            (
                "Record",
                vec![
                    write("order/items.csv", "tea,2"),
                    say("For Ada"),
                    write("order/items.csv", "item,quantity\ntea,2"),
                    say("For Ada"),
                ],
            ),
            ("invoice", vec![write("order/invoice.txt", "Total: 20.00")]),
            ("confirmation", vec![write("order/confirmation.txt", "Thank you")]),
            (
                "An order",
                vec![
                    using("skill", json!({ "name": "order-processing" })),
                    using("flow", json!({ "name": "order-processing", "goal": "Two teas" })),
                ],
            ),
        ]
    };
    let model = cast(parts());
    desk.run(&model, &["An order has come"]).ok();
    assert_has(model.last_of("An order has come").text, "The plan is done");
    ["For Ada", "Two teas", "Prices orders"]
        .into_iter()
        .for_each(|part| assert_has(&model.last_of("invoice.txt`, with").text, part));

    let desk = Desk::new();
    desk.kitty(&["sop", "convert", EXAMPLE, "--out", "../elsewhere"]).ok();
    through_kills(
        &desk,
        parts(),
        &["flow", "run", "../elsewhere/flows/order-processing.toml", "Two teas"],
        &["resume"],
    )
    .0
    .ok();
    assert_eq!(desk.read("order/confirmation.txt"), "Thank you");
}

#[test]
fn other_bullets_line_ends_and_chinese_headings_convert_alike() {
    let desk = Desk::new();
    let outcome = |text: &str| {
        convert(&desk, text).ok();
        desk.sh("cd out; cat flows/* roles/* skills/*/*")
    };
    let numbered =
        |marks: [&str; 3]| PLAIN.replace("\n1. ", marks[0]).replace("\n2. ", marks[1]).replace("\n3. ", marks[2]);
    let chinese = [
        ("## Roles", "## 一、角色"),
        ("## Steps", "## 操作步骤"),
        ("Check:", "检查："),
        ("After: 1, 2", "依赖：一、二"),
        ("Clerk: ", "Clerk："),
        ("On failure: go back to step 1, 3 times", "失败：返回第1步，最多3次"),
    ];
    let variants = [
        format!("\u{feff}{}", PLAIN.replace('\n', "\r\n")),
        PLAIN.replace("- ", "* ").replace("Clerk:", "**Clerk**:").replace("Manager:", "**Manager:**"),
        PLAIN.replace("- ", "• ").replace("## Steps", "## STEPS").replace('\n', "\n\n"),
        PLAIN.replace("   - ", "- "),
        PLAIN.replace(
            "- Clerk: Answers.\n- Manager: Decides.",
            "| Role | Duties |\n|---|---|\n| Clerk | Answers. |\n| Manager | Decides. |",
        ),
        PLAIN.replace("- Clerk: Answers.\n- Manager: Decides.", "### Clerk\nAnswers.\n### Manager\nDecides."),
        numbered(["\n1) ", "\n1) ", "\n1) "]),
        numbered(["\n- Have the ledger open.\n### Intake\n5.1 ", "\n### Deciding\n5.2 ", "\n5.3 "]),
        numbered(["\n**Step 1:** ", "\n２．", "\n| 3 | "]).replace("3 times", "three times"),
        numbered(["\n## Step 1: ", "\n## Step 2: ", "\n## Step 3: "]).replace("## Steps\n", ""),
        PLAIN.replace("\n   - Check", " Check")
            + "## Risk factors\n- Fraud: rare\n## Rollback procedure\n1. Clerk: Delete it.",
        numbered(["\n- ", "\n- ", "\n- "]),
        numbered(["\n### Step 1: ", "\n### Step 2: ", "\n### Step 3: "]),
        chinese
            .iter()
            .fold(numbered(["\n1、", "\n（2）", "\n第三步："]), |text, (from, to)| text.replace(from, to)),
    ];
    let expected = outcome(PLAIN);
    assert_has(&expected, "back_to = \"step-1\"\ntimes = 3");
    variants.iter().for_each(|text| assert_eq!(outcome(text), expected, "{text}"));
    let clash = convert(&desk, "# Review\n## Roles\n- Worker: Packs.\n- Worker Lead: Signs.\n## Steps\n1. The worker lead signs.\n2. Worker: Pack.\n   - Approval: not required").ok().out;
    assert!(
        clash.starts_with("step-1 (worker-lead): The worker lead signs\nstep-2 (review-procedure-worker): Pack\n"),
        "{clash}"
    );
    convert(&desk, "# 退款\n## 角色\n- 客服：接待。\n## 步骤\n1. 客服：登记。\n").ok();
    desk.line("kitty flow check out/flows/退款.toml").ok();
}

#[test]
fn a_mistake_is_refused_with_its_file_its_line_and_the_remedy() {
    let desk = Desk::new();
    let mistakes = [
        (
            PLAIN.replace("2. Manager", "2. Boss"),
            "sop.md:12: there is no role \"Boss\"; add it under `## Roles`, or use one of Clerk, Manager",
        ),
        (PLAIN.replace("off: Manager", "off: Boss"), "sop.md:11: there is no role"),
        (PLAIN.replace("Hand-off: Manager", "After: 3"), "sop.md:10: the step \"step-1\": it is in a cycle"),
        (PLAIN.split("1. ").next().unwrap().into(), "sop.md:8: there are no steps; list them"),
        (PLAIN.replace("step 1,", "step 7,"), "sop.md:14: there is no step 7"),
        (PLAIN.replace("`test -e decision`", "it is fair"), "sop.md:13: a check is one command in backquotes"),
        (
            "Just be nice to people.".into(),
            "sop.md:1: there are no steps under a `## Steps` heading; list them there, or set up a model",
        ),
    ];
    for (text, mistake) in mistakes {
        convert(&desk, &text).fails(1, mistake);
        assert!(!desk.path("out").exists());
    }
    convert(&desk, PLAIN).ok();
    desk.line("echo mine >> out/roles/clerk.md; kitty sop convert sop.md --out out").fails(1, "--force");
}

#[test]
fn free_prose_goes_through_a_model_and_an_api_becomes_a_skill_for_each_tag() {
    let (desk, model) = (
        Desk::new(),
        Model::playing([say(&PLAIN.replace("2. Manager", "2. Boss")), say(&format!("```markdown\n{PLAIN}```"))]),
    );
    desk.write("prose.md", "A clerk reads each request, and the manager decides.");
    desk.run(&model, &["sop", "convert", "prose.md"]).ok();
    assert_has(model.last().text, "there is no role");
    desk.line("kitty flow check refunds").ok();
    let operation = |tag: &str| json!({ "tags": [tag], "summary": "Lists them", "parameters": [{ "name": "limit", "in": "query" }] });
    let paths = json!({ "/pets": { "get": operation("Pets"), "post": operation("Pets") }, "/orders": { "get": operation("../Store") }, "/health": { "get": {} } });
    desk.write("api.json", json!({ "openapi": "3.0.0", "info": { "title": "Shop" }, "paths": paths }).to_string());
    let skills =
        desk.line("kitty sop convert api.json >&2; kitty skills; cat .kitty/skills/shop-pets/operations/2-*").ok().out;
    ["shop-pets", "shop-store", "shop-health", "POST /pets", "limit"]
        .into_iter()
        .for_each(|part| assert_has(&skills, part));
}
