//! The palette and the help. Both are made from the declarations of the actions and of the commands.

use std::fmt::Write;

use super::app::Global;
use super::component::{Cx, Effect, Menu, Move};
use super::dialog::{Ask, Entry, Page, Picker};
use super::look::{Actions, Deed, GROUPS, Offers};
use super::prompt::Edit;
use super::slash;

pub fn open(offers: &Offers, cx: &mut Cx) {
    let keys = |deed: &Deed| cx.look.keymap.keys_for(deed, offers).unwrap_or_default();
    let mut actions: Vec<_> = offers.actions.iter().map(|(action, _)| *action).collect();
    actions.retain(|action| ![Menu::TABLE, Move::TABLE].contains(&action.table) && *action != Global::Palette.into());
    // Those of the pane in use lead, unless that is only the prompt box.
    let leads = |table: &str| {
        ![Global::TABLE, Edit::TABLE, super::prompt::Compose::TABLE, super::chat::Read::TABLE].contains(&table)
    };
    actions.sort_by_key(|action| (!leads(action.table), action.table == Edit::TABLE));
    let own = actions.partition_point(|action| leads(action.table));
    let entry = |action: super::look::Action| {
        Entry::new(action.help(), move |cx| cx.emit(Effect::Do(Deed::Act(action))))
            .id(action.name())
            .aside(keys(&Deed::Act(action)))
    };
    let mut entries: Vec<_> = actions.into_iter().map(entry).collect();
    let commands = slash::all().into_iter().map(|command| {
        let key = keys(&Deed::Run(command.line.clone()));
        Entry::new(command.line.clone(), move |cx| start(&command.line, &command.usage, cx))
            .detail(command.about)
            .aside(key)
    });
    entries.splice(own..own, commands.collect::<Vec<_>>());
    cx.open(Picker::new("Commands", entries));
}

/// Asks for the arguments first, if it needs any.
fn start(line: &str, usage: &str, cx: &mut Cx) {
    if slash::check(line).is_ok() {
        return cx.emit(Effect::Do(Deed::Run(line.into())));
    }
    let ask = Ask::new(line, usage, |line, cx| {
        let words = slash::words(line).map_err(anyhow::Error::msg)?;
        cx.emit(Effect::Close);
        cx.emit(Effect::Run(words));
        Ok(())
    });
    cx.open(ask.starting_with(&format!("{line} ")));
}

pub fn help(cx: &mut Cx) {
    let keys = |deed: Deed| {
        let keys = cx
            .look
            .keymap
            .bindings_of(&deed)
            .take(2)
            .map(|binding| format!("`` {} ``", binding.spelled(0).replace('|', "\\|")));
        keys.collect::<Vec<_>>().join(", ")
    };
    let mut page =
        String::from("In the prompt box, `@` mentions a file, `!` runs a shell command and `/` starts a command.\n");
    let commands = slash::all().into_iter().filter(|command| !command.line.contains(' '));
    let commands: String = commands
        .map(|command| {
            format!("| `{}` | {} | {} |\n", command.line.clone(), command.about, keys(Deed::Run(command.line)))
        })
        .collect();
    for (index, group) in GROUPS.iter().enumerate() {
        write!(page, "\n## {}\n\n| Key | Action |\n|---|---|\n", group.title).ok();
        for action in group.actions() {
            writeln!(page, "| {} | {} |", keys(Deed::Act(action)), action.help()).ok();
        }
        if index == 1 {
            write!(page, "\n## Commands\n\n| Command | What it does | Key |\n|---|---|---|\n{commands}").ok();
        }
    }
    cx.open(Page::new("Help", page, cx));
}
