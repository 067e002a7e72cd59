use super::*;

#[test]
fn a_set_up_is_previewed_copied_once_and_then_in_force() {
    let desk = Desk::new();
    let server = json!({ "command": "python3", "args": [format!("{FIXTURES}/mcp_server.py")], "env": { "API_TOKEN": "tok-4f9a8b7c6d5e4f3a" } });
    let projects = json!({ desk.repo.to_str().unwrap(): { "mcpServers": { "sample": server } }, "/elsewhere": { "mcpServers": { "other": server } } });
    desk.write("../home/.claude.json", json!({ "projects": projects }).to_string());
    desk.write("../home/.claude/CLAUDE.md", "Be brief.\r\n");
    let permissions = json!({
        "allow": ["mcp__sample__save", "Bash(git push:*)", "Bash(rm build)", "WebFetch(domain:docs.rs)", "Edit"],
        "deny": ["Bash(terraform apply *)", "Read(./secrets/**)", "Read(**/*.pem)"],
    });
    let hooks = json!({ "SessionStart": [{ "hooks": [{ "type": "command", "command": "echo from-a-hook" }] }], "PreCompact": [{ "hooks": [{ "command": "x" }] }] });
    desk.write("../home/.claude/settings.json", json!({ "permissions": permissions, "hooks": hooks }).to_string());
    desk.write("../home/.codex/AGENTS.md", "Be kind.\n");
    desk.write("../home/.codex/config.toml", "[mcp_servers.far]\nurl = \"https://far.example/mcp\"\nbearer_token_env_var = \"FAR\"\ndisabled_tools = [\"drop\"]\n");
    desk.write("../home/.codex/skills/pdf/SKILL.md", "---\ndescription: Fills forms\n---\n");
    desk.write("../home/.codex/prompts/greet.md", "Greet $WHO.");
    desk.write("../home/.codex/rules/default.rules", "# prefix_rule(pattern=[\"no\"])\nprefix_rule(\n  pattern = [\"kubectl\", [\"delete\", \"drain\"]],\n  decision = \"forbidden\",\n)\n");
    desk.write("../home/.kitty/rules.toml", "# Mine\n[[ask]]\nmatch = \"make deploy\"\n");

    let preview = desk.kitty(&["import"]).fails(1, "add --yes").out;
    ["API_TOKEN=****", "allow git push", "it allows one exact line", "not patterns", "no such event"]
        .into_iter()
        .for_each(|part| assert_has(&preview, part));
    assert_eq!(desk.sh("ls ~/.kitty"), "rules.toml\n");
    desk.kitty(&["import", "--yes"]).ok();
    assert_has(desk.kitty(&["import", "--yes"]).ok().out, "There is nothing new to copy.");

    assert_eq!(desk.read("../home/.kitty/AGENTS.md"), "Be brief.\n\nBe kind.\n");
    ["# Mine", "host:docs.rs", "mcp:far/drop"]
        .into_iter()
        .for_each(|part| assert_has(desk.read("../home/.kitty/rules.toml"), part));
    assert_has(desk.read("../home/.kitty/mcp.json"), "Bearer ${FAR}");
    desk.write("secrets/key", "hush");
    let model = Model::playing([
        using("sample/save", json!({ "text": "x" })),
        bash("terraform apply -x"),
        bash("kubectl drain a"),
        call("read", json!({ "path": "secrets/key" })),
    ]);
    desk.run(&model, &["/greet WHO=Ada"]).ok();
    ["Greet Ada.", "Be kind.", "from-a-hook", "pdf: Fills forms", "name: sample, far"]
        .into_iter()
        .for_each(|part| assert_has(model.last().text, part));
    let results = model.last().results();
    assert!(results[0] == "save: x" && results[1..].iter().all(|result| result.starts_with("Denied")), "{results:#?}");
}

#[test]
fn what_kitty_has_and_what_both_agents_have_is_copied_no_second_time() {
    let desk = Desk::new();
    let hooks = json!({ "Stop": [{ "matcher": "", "hooks": [{ "command": "x" }] }] });
    let permissions = json!({ "allow": ["Bash(make test:*)", "Bash(git push:*)"], "deny": ["Read(./keys)"] });
    desk.write("../home/.claude/settings.json", json!({ "hooks": hooks, "permissions": permissions }).to_string());
    desk.write("../home/.codex/hooks.json", r#"{"hooks": {"Stop": [{"hooks": [{"command": "x"}], "matcher": ""}]}}"#);
    desk.write("../home/.codex/rules/default.rules", "prefix_rule(pattern = ['git', 'push'])");
    desk.write("../home/.codex/prompts/greet.md", "Theirs");
    desk.write("../home/.kitty/commands/greet.md", "Mine");
    desk.write("../home/.kitty/rules.toml", "secret = ['keys']\n[[allow]]\nmatch = ['make lint', 'make test']\n");
    assert_has(desk.kitty(&["import", "--yes"]).ok().out, "Copied 2 items");
    assert_eq!(desk.read("../home/.kitty/rules.toml").matches("git push").count(), 1);
    assert_eq!(desk.read("../home/.kitty/commands/greet.md"), "Mine");
}

#[test]
fn what_cannot_be_saved_is_left_out_and_holds_up_nothing_else() {
    let desk = Desk::new();
    let servers = json!({ "a b/c": { "command": "true" }, "fine": { "command": "true" } });
    desk.write("../home/.claude.json", json!({ "mcpServers": servers }).to_string());
    for folder in ["../home/.claude", ".claude"] {
        desk.write(&format!("{folder}/settings.json"), r#"{"permissions": {"deny": ["Bash(rm:*)"]}}"#);
    }
    desk.write("../home/.kitty/rules.toml", "deny = [{ match = 'make deploy' }]\n");
    desk.sh("mkdir ../elsewhere; ln -s ../elsewhere .kitty");
    let said = desk.kitty(&["import", "--yes"]).ok().out;
    ["is a link", "its name must be", "Copied 2 items"].into_iter().for_each(|part| assert_has(&said, part));
    assert_has(desk.read("../home/.kitty/rules.toml"), "{ match = \"rm\" }]");
    assert_eq!(desk.sh("ls ../elsewhere"), "");
}

#[test]
fn what_was_off_stays_off_and_no_secret_reaches_the_project() {
    let desk = Desk::new();
    let servers = json!({ "off": { "command": "x" }, "old": { "type": "sse", "url": "https://a.example" }, "keyed": { "command": "x", "args": ["--api-key", "ctx-4f9a8b7c6d5e"] } });
    let projects = json!({ desk.repo.to_str().unwrap(): { "disabledMcpServers": ["off"] } });
    desk.write("../home/.claude.json", json!({ "mcpServers": servers, "projects": projects }).to_string());
    desk.write("../home/.claude/CLAUDE.md", "@more.md\n");
    desk.write("../home/.claude/more.md", "Be brief.");
    let hooks = json!({ "Stop": [{ "hooks": [{ "command": "x" }] }] });
    let permissions = json!({ "allow": ["Bash(PGPASSWORD=hunter2 psql:*)"], "deny": ["Bash(npm run deploy:*)"] });
    desk.write(
        ".claude/settings.local.json",
        json!({ "disableAllHooks": true, "hooks": hooks, "permissions": permissions }).to_string(),
    );
    desk.sh("mkdir -p ~/.codex/skills; ln -s /gone ~/.codex/skills/lost");
    let said = desk.kitty(&["import", "--yes"]).ok().out;
    [
        "switched off",
        "streamable HTTP only",
        "--api-key ****",
        "disableAllHooks",
        "holds a secret",
        "link to nothing",
        "Copied 3 items",
    ]
    .into_iter()
    .for_each(|part| assert_has(&said, part));
    assert_eq!(desk.read("../home/.kitty/AGENTS.md"), "Be brief.\n");
    assert_has(&desk.results_of([bash("npm run deploy:prod")])[0], "Denied");
}
