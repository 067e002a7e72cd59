//! Copying a person's set-up from Claude Code and Codex. It only adds, so running it again changes nothing.

mod claude;
mod codex;
mod deed;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::Value;

use self::deed::{Deed, Inventory};
use super::{Invocation, table};
use crate::config::mcp::{self, Scope, Spec};
use crate::config::{Config, Paths, expand};
use crate::protocol::Grant;
use crate::util::{fs, text};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// [default: both]
    #[arg(value_parser = ["claude", "codex"], ignore_case = true)]
    from: Option<String>,
    /// Only show what would be copied
    #[arg(long)]
    dry_run: bool,
    /// Copy without asking
    #[arg(long, short, conflicts_with = "dry_run")]
    yes: bool,
}

#[derive(Serialize)]
struct Item {
    from: String,
    kind: &'static str,
    what: String,
    /// Why it is not copied, if it is not.
    skipped: Option<String>,
    #[serde(skip)]
    deed: Option<Deed>,
}

struct Plan<'a> {
    paths: &'a Paths,
    items: Vec<Item>,
    inventory: Inventory,
    /// The agent that is being read has not had them switched off.
    has_hooks: bool,
}

pub fn run(Args { from, dry_run, yes }: Args, call: &mut Invocation) -> Result<()> {
    let (paths, home) = (call.paths.clone(), std::env::home_dir().context("there is no home folder")?);
    let mut plan = Plan { paths: &paths, items: Vec::new(), inventory: Inventory::default(), has_hooks: true };
    let wants = |name| from.as_ref().is_none_or(|from| from.eq_ignore_ascii_case(name));
    let folder = |variable| std::env::var_os(variable).filter(|folder| !folder.is_empty()).map(PathBuf::from);
    if wants("claude") {
        claude::plan(&mut plan, &home, folder("CLAUDE_CONFIG_DIR"))?;
    }
    if wants("codex") {
        plan.has_hooks = true;
        codex::plan(&mut plan, &folder("CODEX_HOME").unwrap_or(home.join(".codex")))?;
    }
    let secrets = Config::of_home(&paths)?.secrets;
    plan.items.iter_mut().for_each(|item| item.what = text::headline(&secrets.redact(&item.what), 100));
    let row = |item: &Item| {
        [
            item.kind.into(),
            item.what.clone(),
            item.skipped.as_ref().map_or(format!("from {}", item.from), |why| format!("not copied: {why}")),
        ]
    };
    let count = plan.items.iter().filter(|item| item.deed.is_some()).count();
    call.report(&plan.items, || {
        table(plan.items.iter().map(row)) + if count == 0 { "There is nothing new to copy." } else { "" }
    })?;
    if dry_run || count == 0 {
        return Ok(());
    } else if !yes {
        call.confirm(&format!("Copy {}?", text::count(count, "item")))?;
    }
    paths.create_home()?;
    deed::carry_out(plan.items.into_iter().filter_map(|item| item.deed), &paths)?;
    let warnings = call.config()?.warnings().join("\n");
    if call.json {
        Ok(())
    } else {
        call.say(&format!("Copied {}. Hooks run in the sandbox here.\n{warnings}", text::count(count, "item")))
    }
}

impl Plan<'_> {
    /// The error says why it cannot be copied.
    fn add(&mut self, from: &Path, kind: &'static str, what: impl Into<String>, deed: Result<Deed>) {
        let deed = deed.and_then(|deed| {
            ensure!(
                !deed.shares_a_secret(self.paths),
                "it holds a secret, which would land in a file that is meant for Git"
            );
            ensure!(self.inventory.admit(&deed, self.paths)?, "kitty has it already");
            Ok(deed)
        });
        let skipped = deed.as_ref().err().map(|why| format!("{why:#}"));
        self.items.push(Item { from: from.display().to_string(), kind, what: what.into(), skipped, deed: deed.ok() });
    }

    fn instructions(&mut self, file: &Path) -> Result<()> {
        // The one that is read, so that adding another does not hide it.
        let own = ["AGENTS.md", "CLAUDE.md"].map(|name| self.paths.home.join(name));
        let own = own.iter().find(|file| file.exists()).unwrap_or(&own[0]);
        // Claude Code puts a file in place of a line that names it.
        let included = |line: &str| {
            let named = line.trim().strip_prefix('@').map(|name| expand(name.as_ref(), file.parent().unwrap_or(file)));
            named.filter(|named| named.is_file()).map_or(Ok(line.into()), |named| read(&named))
        };
        let words = read(file)?.lines().map(included).collect::<Result<Vec<_>>>()?.join("\n");
        if let Some(words) = Some(words).filter(|words| !words.trim().is_empty()) {
            self.add(
                file,
                "instructions",
                text::count(words.lines().count(), "line"),
                Ok(Deed::Append(own.clone(), words.trim().into())),
            );
        }
        Ok(())
    }

    fn leave_out(&mut self, from: &Path, kind: &'static str, what: &str, why: &'static str) {
        self.add(from, kind, what, Err(anyhow::anyhow!(why)));
    }

    /// `kind` is `skill` or `command`.
    fn folder(&mut self, kind: &'static str, folder: &Path) {
        let mut names =
            Vec::from_iter(folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name()));
        names.sort();
        for name in names.iter().filter(|name| !name.as_encoded_bytes().starts_with(b".")) {
            let deed = Deed::Copy(folder.join(name), self.paths.home.join(format!("{kind}s")));
            let deed = folder.join(name).exists().then_some(deed).context("it is a link to nothing");
            self.add(folder, kind, name.to_string_lossy(), deed);
        }
    }

    fn server(&mut self, from: &Path, scope: Scope, name: &str, spec: Result<Spec>) {
        let masked =
            |spec: &Spec| spec.credentials().fold(spec.shown(), |shown, secret| shown.replace(&secret, "****"));
        let what = format!("{name}: {}", spec.as_ref().map(masked).unwrap_or_default());
        let deed = mcp::check_name(name)
            .and(spec)
            .and_then(|spec| spec.check_transport().map(|()| Deed::Server(scope, name.into(), spec.into())));
        self.add(from, "MCP server", what, deed);
    }

    fn hooks(&mut self, from: &Path, settings: &Value, to: &Path) {
        for (event, groups) in settings["hooks"].as_object().into_iter().flatten() {
            for group in groups.as_array().into_iter().flatten() {
                let commands = Vec::from_iter(
                    group["hooks"].as_array().into_iter().flatten().filter_map(|hook| hook["command"].as_str()),
                );
                let deed = (crate::config::HookEvent::named(event).context("kitty has no such event"))
                    .and_then(|_| self.has_hooks.then_some(()).context("disableAllHooks is set"))
                    .and_then(|_| commands.first().context("it is not a command"))
                    .map(|_| Deed::Hook(to.join("hooks.json"), event.clone(), group.clone()));
                self.add(from, "hook", format!("{event}: {}", commands.join("; ")), deed);
            }
        }
    }

    /// `rule` is a list's name, and the pattern or path for it.
    fn rule(&mut self, from: &Path, source: &str, rule: Result<(&'static str, String)>, to: &Path) {
        let checked = rule.and_then(|(list, pattern)| {
            let is_path = matches!(list, "secret" | "read_only");
            ensure!(
                is_path || pattern.parse::<Grant>().is_ok() && shlex::split(&pattern).is_some(),
                "kitty's patterns cannot say that"
            );
            Ok((list, pattern))
        });
        let what = checked.as_ref().map_or(source.into(), |(list, pattern)| format!("{list} {pattern}"));
        self.add(from, "rule", what, checked.map(|(list, pattern)| Deed::Rule(to.join("rules.toml"), list, pattern)));
    }
}

/// A missing file reads as an empty one. Claude Code's own can be many megabytes.
fn read(path: &Path) -> Result<String> {
    let text = path.is_file().then(|| fs::decode(std::fs::File::open(path)?, 256 << 20)).transpose();
    Ok(text.with_context(|| format!("cannot read {}", path.display()))?.unwrap_or_default())
}

fn read_json(path: &Path) -> Result<Value> {
    let text = Some(read(path)?).filter(|text| !text.trim().is_empty()).unwrap_or("{}".into());
    serde_json::from_str(&text).map(Value::Object).with_context(|| format!("cannot read {}", path.display()))
}
