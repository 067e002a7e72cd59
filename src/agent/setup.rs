//! The system prompt and the tool list, which stay frozen for as long as they can.

use std::fmt::Write;
use std::path::Path;

use anyhow::Result;

use super::Journal;
use super::instructions::{self, Instructions};
use crate::config::{Key, asset};
use crate::crew::{Place, Roles};
use crate::protocol::{Entry, FileVersion, ModelId, Record, Seq, Setup, Withheld};
use crate::skills::{Skills, scores};
use crate::step::{Scope, Steps};
use crate::store::entries::Kind;
use crate::util::text;

const MOST_ROLES: usize = 30;

/// The setup in the log if it still fits, else a new one.
pub fn current(journal: &Journal, steps: &Steps, model: &ModelId) -> Result<(Seq, Setup)> {
    let paths = &steps.scope.paths;
    let Some(Record { seq, entry: Entry::Setup(last), .. }) = journal.last(Kind::Setup)? else {
        return renew(journal, steps, model, Withheld::default(), &[]);
    };
    let prompt = asset!("prompts/system.md").text(&paths.home)?;
    let same_prompt = last.system.strip_prefix(&prompt).is_some_and(|rest| rest.starts_with(FACTS));
    let none_is_gone = last.instructions.iter().all(|file| file.path.exists());
    if last.model != *model {
        journal.notice(format!("The model changes from {} to {model}.", last.model))?;
    } else if none_is_gone && last.folder == paths.folder && last.tools == steps.specs() && same_prompt {
        return Ok((seq, last));
    }
    let withheld = if last.model == *model {
        last.withheld
    } else {
        Withheld { output_through: last.withheld.output_through, ..Withheld::default() }
    };
    renew(journal, steps, model, withheld, &last.instructions)
}

const FACTS: &str = "\n\nWorking folder: ";

/// Records a setup with every instruction file as it is now: the opening ones, and those in `loaded`.
pub fn renew(
    journal: &Journal,
    steps: &Steps,
    model: &ModelId,
    withheld: Withheld,
    loaded: &[FileVersion],
) -> Result<(Seq, Setup)> {
    let paths = &steps.scope.paths;
    let mut system = asset!("prompts/system.md").text(&paths.home)?;
    write!(system, "{FACTS}{}", paths.folder.display())?;
    if paths.workspace.join(".git").exists() {
        write!(system, "\nGit root: {}", paths.workspace.display())?;
    }
    let today = jiff::Timestamp::now().strftime("%F");
    write!(system, "\nPlatform: {}\nDate: {today}", std::env::consts::OS)?;

    write!(system, "{}{}", extensions(&steps.scope)?, standing(&steps.scope)?)?;

    let mut folders = instructions::opening_folders(paths);
    for folder in loaded.iter().filter_map(|file| file.path.parent()).map(Path::to_owned) {
        if folder.starts_with(&paths.workspace) && !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    let mut files = Vec::new();
    for folder in folders {
        if let Some(Instructions { file, text }) = Instructions::in_folder(&folder, paths, journal)? {
            write!(system, "\n\n{}", Instructions::render(&file.path, &text))?;
            files.push(file);
        }
    }
    let (model, folder) = (model.clone(), paths.folder.clone());
    let setup = Setup { model, folder, system, instructions: files, tools: steps.specs(), withheld };
    Ok((journal.record(Entry::Setup(setup.clone()))?.seq, setup))
}

/// Names alone, so that no server has to be started and no skill takes room until it is wanted.
fn extensions(scope: &Scope) -> Result<String> {
    let (mut words, has) = (String::new(), |key| scope.offers("use") && scope.config.is_on(key));
    if has(Key::Mcp) && !scope.config.servers.is_empty() {
        let names = Vec::from_iter(scope.config.servers.iter().map(|server| server.name.as_str())).join(", ");
        write!(words, "\n\nMCP servers, which the use tool describes by name: {names}")?;
    }
    let index = if has(Key::Skills) {
        Skills::load(&scope.paths).index(|| scope.store.read(scores::all))?
    } else {
        String::new()
    };
    if !index.is_empty() {
        write!(
            words,
            "\n\nSkills. When one fits the task, load it first: use skill, with {{\"name\": ...}}.\n{index}"
        )?;
    }
    Ok(words)
}

/// Who a child agent is, and which roles there are beyond those that the tool names.
fn standing(scope: &Scope) -> Result<String> {
    let mut words = String::new();
    let roles = if scope.offers("agent") { Roles::load(&scope.paths).all } else { Vec::new() };
    if !roles.is_empty() {
        words.push_str("\n\nFurther roles for agents:");
        roles.iter().take(MOST_ROLES).try_for_each(|role| write!(words, "\n- {}: {}", role.name, role.description))?;
    }
    let Some(member) = &scope.member else { return Ok(words) };
    let place = match member.place {
        Place::Own => {
            "You have a worktree of your own, whose files are merged back when you stop. Use relative paths, and do not commit."
        }
        Place::Lent(_) => "You are in a worktree, where your work stays.",
        Place::Shared => "You share these files with others.",
    };
    let template = asset!("prompts/member.md").text(&scope.paths.home)?;
    write!(
        words,
        "\n\n{}",
        text::fill(&template, &[("name", &member.name), ("place", place), ("role", &member.role.prompt)])
    )?;
    member.boundary.iter().try_for_each(|boundary| write!(words, "\n\nYour boundary: {boundary}"))?;
    if member.is_teammate {
        words.push_str("\n\nYou are a teammate. The agent tool's send reaches lead, all, or another by name, and a message wakes you, so never wait for one.");
    }
    Ok(words)
}
