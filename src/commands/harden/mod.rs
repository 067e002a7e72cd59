//! Making Git and other agents consult kitty's policy in this project.

mod script;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};

use super::{Invocation, table};
use crate::config::asset;
use crate::git::Layout;
use crate::util::{fs, text};

const CLAUDE: &str = ".claude/settings.json";
const CURSOR: &str = ".cursor/hooks.json";
const CLINE: &str = ".clinerules/hooks/PreToolUse";
const OPENCODE: &str = ".opencode/plugins/kitty-policy.js";
pub const FILES: [&str; 4] = [CLAUDE, CURSOR, CLINE, OPENCODE];

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only Git's hooks: the secret scan, and no force push
    #[arg(long)]
    minimal: bool,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Take out what this command put in
    #[arg(long)]
    remove: bool,
}

/// One file's new state.
struct Change {
    path: PathBuf,
    /// `None` deletes it.
    contents: Option<Vec<u8>>,
    is_program: bool,
}

pub fn run(args: &Args, call: &mut Invocation) -> Result<()> {
    // Everything is worked out first, so that one unreadable file leaves all of them as they were.
    let mut changes = plan(args, &call.paths.workspace)?;
    changes.retain(|change| std::fs::read(&change.path).ok() != change.contents);
    let verb = |change: &Change| match (&change.contents, change.path.exists()) {
        (None, _) => "delete",
        (Some(_), true) => "update",
        (Some(_), false) => "create",
    };
    let rows: Vec<[String; 2]> =
        changes.iter().map(|change| [verb(change).into(), call.paths.show(&change.path)]).collect();
    for change in changes.iter().filter(|_| !args.dry_run) {
        change.apply(&call.paths.workspace).with_context(|| format!("cannot write {}", change.path.display()))?;
    }
    let data: Vec<_> = rows.iter().map(|[action, path]| json!({ "action": action, "path": path })).collect();
    call.report(&data, || match (rows.is_empty(), args.dry_run) {
        (true, _) => "There is nothing to change.".into(),
        (false, true) => format!("{}This was a dry run, so nothing was changed.", table(rows)),
        (false, false) => table(rows),
    })
}

fn plan(args: &Args, workspace: &Path) -> Result<Vec<Change>> {
    // These files are often shared, so the plain name is best. But the `kitty` on someone's PATH may be the terminal.
    let ours = std::env::current_exe()?;
    let kitty = if super::doctor::kitties_on_path().next().as_ref() == Some(&ours) {
        "kitty".into()
    } else {
        ours.to_string_lossy().into_owned()
    };
    let quoted = shlex::try_quote(&kitty)?;
    let block = |template: &str| (!args.remove).then(|| text::fill(template, &[("kitty", &quoted)]));
    let mut changes = Vec::new();
    let layout = Layout::of(workspace);
    ensure!(layout.is_some() || !args.minimal, "this is not a Git repository, and --minimal installs only Git's hooks");
    if let Some(layout) = &layout {
        let hooks = layout.hooks();
        ensure!(
            hooks.starts_with(workspace) || hooks.starts_with(&layout.common),
            "core.hooksPath is {}, which other repositories may share; unset it for this one first",
            hooks.display()
        );
        changes.extend(script::merge(&hooks.join("pre-commit"), block(asset!("harden/pre-commit.sh").embedded), "")?);
        changes.extend(script::merge(&hooks.join("pre-push"), block(asset!("harden/pre-push.sh").embedded), "")?);
    }
    if !args.minimal {
        let command = |agent: &str| (!args.remove).then(|| format!("{quoted} policy hook {agent}"));
        let claude = command("claude")
            .map(|command| json!({ "matcher": "*", "hooks": [{ "type": "command", "command": command }] }));
        changes.push(merge_json(&workspace.join(CLAUDE), &["PreToolUse"], claude.as_ref(), &json!({}))?);
        let (cursor, events) = (
            command("cursor").map(|command| json!({ "command": command })),
            ["beforeShellExecution", "beforeReadFile"],
        );
        changes.push(merge_json(&workspace.join(CURSOR), &events, cursor.as_ref(), &json!({ "version": 1 }))?);
        // Cline also takes a single file of this name, and then has nowhere for hooks.
        if !workspace.join(".clinerules").is_file() {
            let hook = workspace.join(CLINE);
            changes.extend(script::merge(
                &hook,
                block(asset!("harden/cline.sh").embedded),
                "echo '{\"cancel\":false}'\n",
            )?);
        }
        let plugin = text::fill(asset!("harden/opencode.js").embedded, &[("kitty", &json!(kitty).to_string())]);
        let contents = (!args.remove).then(|| plugin.into());
        changes.push(Change { path: workspace.join(OPENCODE), contents, is_program: false });
    }
    for Change { path, .. } in &changes {
        let target = crate::policy::resolve_loosely(path);
        let is_ours =
            target.starts_with(workspace) || layout.as_ref().is_some_and(|layout| target.starts_with(&layout.common));
        ensure!(is_ours, "{} leads outside the project, so nothing was changed", path.display());
    }
    Ok(changes)
}

/// Replaces kitty's entry under each event of a `hooks` object. `blank` is the file with nothing in it.
fn merge_json(path: &Path, events: &[&str], entry: Option<&Value>, blank: &Value) -> Result<Change> {
    let wrong = |why: String| anyhow!("{}: {why}; nothing was changed", path.display());
    let text = fs::read_text(path).map_err(|error| wrong(error.to_string()))?.filter(|text| !text.trim().is_empty());
    let original =
        text.map_or(Ok(blank.clone()), |text| serde_json::from_str(&text)).map_err(|error| wrong(error.to_string()))?;
    let mut file = original.clone();
    let root = file.as_object_mut().ok_or_else(|| wrong("it is not a JSON object".into()))?;
    let hooks = root
        .entry("hooks")
        .or_insert(json!({}))
        .as_object_mut()
        .ok_or_else(|| wrong("hooks is not an object".into()))?;
    for event in events {
        let entries = hooks
            .entry(*event)
            .or_insert(json!([]))
            .as_array_mut()
            .ok_or_else(|| wrong(format!("{event} is not a list")))?;
        let is_ours =
            |handler: &Value| handler["command"].as_str().is_some_and(|command| command.contains(" policy hook "));
        for handlers in entries.iter_mut().filter_map(|group| group.get_mut("hooks")?.as_array_mut()) {
            handlers.retain(|handler| !is_ours(handler));
        }
        entries.retain(|entry| !is_ours(entry) && entry["hooks"] != json!([]));
        entries.extend(entry.cloned());
        if entries.is_empty() {
            hooks.shift_remove(*event);
        }
    }
    if hooks.is_empty() {
        root.shift_remove("hooks");
    }
    let contents = match file {
        _ if file == original => std::fs::read(path).ok(),
        _ if file == *blank => None,
        _ => Some(format!("{file:#}\n").into()),
    };
    Ok(Change { path: path.into(), contents, is_program: false })
}

impl Change {
    fn apply(&self, workspace: &Path) -> std::io::Result<()> {
        let Some(contents) = &self.contents else {
            std::fs::remove_file(&self.path)?;
            // Only empty folders go.
            let folders = self
                .path
                .ancestors()
                .skip(1)
                .take_while(|folder| *folder != workspace && !folder.ends_with(".git/hooks"));
            return Ok(_ = folders.into_iter().try_for_each(std::fs::remove_dir));
        };
        std::fs::create_dir_all(self.path.parent().unwrap_or(workspace))?;
        fs::replace(&self.path, contents, fs::SHARED)?;
        if self.is_program {
            let mode = self.path.metadata()?.permissions().mode();
            std::fs::set_permissions(&self.path, std::fs::Permissions::from_mode(mode | ((mode & 0o444) >> 2)))?;
        }
        Ok(())
    }
}
