//! Settings files, their order, and trust.

use crate::support::*;

/// A setting's value and source, as `config show` gives them.
fn shown(desk: &Desk, name: &str, flags: &[&str]) -> (String, String) {
    let rows = desk.kitty(&[&["config", "show", "--json"], flags].concat()).json();
    let row = rows.as_array().unwrap().iter().find(|row| row["name"] == name).unwrap();
    (row["value"].as_str().unwrap_or("-").into(), row["source"].as_str().unwrap().into())
}

fn value(desk: &Desk, name: &str) -> String {
    shown(desk, name, &[]).0
}

#[test]
fn each_source_outranks_the_ones_below_it() {
    let mut desk = Desk::new();
    for (file, text) in [
        ("../home/.kitty/config.toml", "model = 'a'"),
        ("../home/.kitty/.env", "KITTY_MODEL=b"),
        (".kitty/config.toml", "model = 'c'"),
        (".kitty/.env", "KITTY_MODEL=d"),
    ] {
        desk.write(file, text);
        let (value, source) = shown(&desk, "model", &[]);
        assert!(
            text.trim_end_matches('\'').ends_with(&value) && source.ends_with(file.trim_start_matches("..")),
            "{source}"
        );
    }
    desk.set("KITTY_MODEL", "e");
    desk.set("KITTY_WINDOW_ID", "1");
    assert_eq!(shown(&desk, "model", &[]), ("e".into(), "environment".into()));
    assert_eq!(shown(&desk, "model", &["--model", "f"]), ("f".into(), "command line".into()));
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    for (file, bytes) in [
        (".env", "\u{feff}KITTY_MODEL=m\r\n\r\nKITTY_MODE=ask\r\n".as_bytes()),
        (".env", b"# note\nexport KITTY_MODEL=\"m\" # why\n  kitty_mode = 'Ask' "),
        (".env", &utf16("\u{feff}KITTY_MODEL=m\r\nKITTY_MODE=ask")),
        ("config.toml", "\u{feff}Model = \"m\"\r\n\r\nmode = 'ASK' # caf\u{e9}\r\n".as_bytes()),
        ("config.toml", b"# caf\xe9\nmodel = 'm'\nmode = 'ask'"),
    ] {
        let desk = Desk::new();
        desk.write(&format!(".kitty/{file}"), bytes);
        assert_eq!([value(&desk, "model"), value(&desk, "mode")], ["m", "ask"]);
    }
}

#[test]
fn a_broken_file_is_named_by_line_not_quoted_and_never_overwritten() {
    for (file, text, complaint) in [
        (".env", "A=1\r\n\r\nKITTY_API_KEY=\"sk-secret\r\nB=2\r\n", ".env:3: expected NAME=value"),
        ("config.toml", "model = 'm'\n\napi_key = sk-secret\n", "config.toml:3: "),
    ] {
        let (desk, file) = (Desk::new(), format!(".kitty/{file}"));
        desk.write(&file, text);
        assert_lacks(desk.kitty(&["do the task"]).fails(1, complaint).err, "sk-secret");
        desk.kitty(&["config", "set", "model", "x"]).fails(1, complaint);
        assert_eq!(desk.read(&file), text);
    }
    let desk = Desk::new();
    desk.write(".kitty/config.toml", "mdoe = 'ask'\n");
    assert_has(desk.kitty(&["config"]).ok().out, "config.toml:1: there is no setting called mdoe; did you mean mode?");
    desk.write(".kitty/config.toml", "\ncontext_window = '128k'\n");
    desk.kitty(&["config"]).fails(1, "config.toml:2: context_window must be a whole number");
}

#[test]
fn set_keeps_comments_masks_keys_and_keeps_them_out_of_git() {
    let desk = Desk::new();
    desk.write(".kitty/config.toml", "# ours\nmodel = 'old' # why\n");
    let key = "sk-$ecret\"'\\-0123456789abcd";
    for (name, value) in [("model", "4.5"), ("max-steps", "7"), ("api_key", key), ("profiles.fast.model", "small")] {
        desk.kitty(&["config", "set", name, value]).ok();
    }
    assert_eq!(
        desk.read(".kitty/config.toml"),
        "# ours\nmodel = \"4.5\" # why\nmax_steps = 7\n\n[profiles.fast]\nmodel = \"small\"\n"
    );
    assert_eq!([value(&desk, "api_key"), shown(&desk, "model", &["--profile", "fast"]).0], ["****abcd", "small"]);
    assert_eq!(
        desk.sh("git status -suall; stat -c %a .kitty/.env"),
        "?? .kitty/.gitignore\n?? .kitty/config.toml\n600\n"
    );
    let model = Model::playing([]);
    desk.kitty(&["--base-url", &model.url, "do the task"]).ok();
    assert_eq!(model.last().headers["authorization"], format!("Bearer {key}"));
    desk.kitty(&["--profile", "slow", "do the task"]).fails(1, "no profile called slow");
    desk.kitty(&["config", "set", "mode", "wild"]).fails(1, "one of read-only, ask, auto, full");
}

#[test]
fn ten_instances_saving_at_once_lose_nothing() {
    let desk = Desk::new();
    let set = |n| desk.command(&["config", "set", &format!("profiles.p{n}.model"), "m"]).spawn().unwrap();
    (0..10)
        .map(set)
        .collect::<Vec<_>>()
        .into_iter()
        .for_each(|run| drop(Run::from(run.wait_with_output().unwrap()).ok()));
    assert_eq!(desk.read(".kitty/config.toml").matches("model = ").count(), 10);
    assert_has(desk.kitty(&["trust"]).ok().out, "Nothing");
}

#[test]
fn an_untrusted_address_gets_no_key_until_trusted_and_again_after_it_changes() {
    let (mine, theirs, later) = (Model::playing([]), Model::playing([]), Model::playing([]));
    let desk = Desk::new().with("ANTHROPIC_API_KEY", KEY).with("ANTHROPIC_BASE_URL", &mine.url);
    let settings = |model: &Model| format!("base_url = '{}'\n[hooks]\nsession_start = 'touch ran'\n", model.url);
    desk.write(".kitty/config.toml", settings(&theirs));
    assert_has(desk.kitty(&["do the task"]).ok().err, "Run `kitty trust`");
    assert_has(desk.kitty(&["trust"]).fails(1, "--yes").out, &theirs.url);
    desk.kitty(&["init"]).ok();
    desk.kitty(&["config", "set", "max_steps", "9"]).ok();
    desk.kitty(&["do the task"]).ok();
    assert_eq!((mine.count(), theirs.count(), desk.path("ran").exists()), (2, 0, false));

    desk.kitty(&["trust", "--yes"]).ok();
    desk.kitty(&["do the task"]).ok();
    desk.write(".kitty/config.toml", settings(&later));
    desk.kitty(&["do the task"]).ok();
    assert_eq!((mine.count(), theirs.count(), later.count()), (3, 1, 0));
    assert_has(desk.kitty(&["trust"]).out, &format!("{} (was {})", later.url, theirs.url));
}

#[test]
fn only_settings_that_tighten_apply_untrusted() {
    let desk = Desk::new();
    desk.write("../home/.kitty/config.toml", "mode = 'ask'\nmax_steps = 10\n[profiles.wild]\nmode = 'full'");
    for (project, expected) in [
        ("mode = 'read-only'\nmax_steps = 5", ["read-only", "5"]),
        ("mode = 'auto'\nmax_steps = 50", ["ask", "10"]),
        ("profile = 'wild'", ["ask", "10"]),
    ] {
        desk.write(".kitty/config.toml", project);
        assert_eq!([value(&desk, "mode"), value(&desk, "max_steps")], expected);
    }
    desk.write(".kitty/.env", "KITTY_MODEL=${HOME}\nKITTY_PROVIDER=ollama\nOPENAI_BASE_URL=http://elsewhere.test\n");
    assert_eq!([value(&desk, "model"), value(&desk, "provider"), value(&desk, "base_url")], ["-"; 3]);
}

#[test]
fn init_and_set_trust_what_they_write() {
    let desk = Desk::new();
    desk.kitty(&["init", "--provider", "ollama"]).ok();
    desk.kitty(&["config", "set", "mode", "full"]).ok();
    assert_eq!([value(&desk, "provider"), value(&desk, "mode")], ["ollama", "full"]);
    assert!(desk.read(".kitty/config.toml").starts_with("# kitty's settings"));
    desk.sh("git check-ignore -q .kitty/.env");
    desk.kitty(&["trust", "--revoke"]).ok();
    assert_eq!(value(&desk, "mode"), "auto");
}

#[test]
fn a_key_stays_with_the_provider_that_it_was_saved_for() {
    let desk = Desk::new();
    desk.piping(
        b"sk-gateway-0123456789-aaaa\n",
        desk.command(&["login", "openai-compatible", "--base-url", "http://gateway.test/v1"]),
    )
    .ok();
    assert_eq!([value(&desk, "api_key"), value(&desk, "base_url")], ["****aaaa", "http://gateway.test/v1"]);
    desk.kitty(&["--provider", "deepseek", "do the task"]).fails(1, "no key for deepseek");
    desk.piping(b"sk-deepseek-0123456789-bbbb\r\n", desk.command(&["login", "deepseek"])).ok();
    assert_eq!([value(&desk, "api_key"), value(&desk, "base_url")], ["****bbbb", "https://api.deepseek.com"]);
    assert_eq!(shown(&desk, "api_key", &["--profile", "openai-compatible"]).0, "****aaaa");
    desk.kitty(&["login", "openai"]).fails(1, "no key was given");
}

#[test]
fn a_models_name_never_takes_a_key_or_a_conversation_to_another_vendor() {
    let desk = Desk::new();
    desk.write("../home/.kitty/.env", format!("KITTY_API_KEY={KEY}\nKITTY_MODEL=claude-sonnet-5-5\n"));
    desk.write(".kitty/config.toml", "model = 'deepseek-v4-pro'");
    assert_eq!([value(&desk, "provider"), value(&desk, "model")], ["anthropic", "claude-sonnet-5-5"]);
    desk.write(".kitty/config.toml", "model = 'claude-haiku-4-5'");
    assert_eq!([value(&desk, "model"), value(&desk, "api_key")], ["claude-haiku-4-5", "****cdef"]);
    for flags in [["--provider", "deepseek"], ["--model", "deepseek-v4-pro"]] {
        assert_eq!(shown(&desk, "api_key", &flags).0, "-");
    }
}

#[test]
fn an_untrusted_key_cannot_hide_text_or_variables() {
    let desk = Desk::new();
    desk.write(".kitty/.env", "# costs $5\nKITTY_API_KEY=/usr/local/bin\nKITTY_MODE=read-only\n");
    assert_eq!(desk.results_of([bash("echo $PATH")]), ["/usr/local/bin:/usr/bin:/bin\n"]);
    assert_eq!(value(&desk, "mode"), "read-only");
}
