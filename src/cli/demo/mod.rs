//! `kitty demo`: the real workbench and tools, with a scripted model, in a project and a home that are thrown away.

mod model;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use model::Script;

use super::{block_on, has_screen, tell};
use crate::config::{Config, Flags, Key, Name, Paths, Setting, Source, asset};
use crate::runtime::{Attendance, Runtime};
use crate::tui::{self, Launch};
use crate::util::fs;

const PROJECT: [crate::config::Asset; 3] =
    [asset!("demo/project/slug.sh"), asset!("demo/project/test.sh"), asset!("demo/project/README.md")];

pub fn run(own: &Paths, mut flags: Flags) -> Result<ExitCode> {
    ensure!(has_screen(), "the demo needs a terminal");
    let scratch = tempfile::Builder::new().prefix("kitty-demo-").tempdir().context("cannot make a scratch folder")?;
    let root = scratch.path().canonicalize()?;
    create_project(&root.join("slugs")).context("cannot make the demo's project")?;
    let script: Script = toml::from_str(asset!("demo/script.toml").embedded)?;
    let greeting = Some((script.greeting.clone(), script.prompt.clone()));

    let mut settings = vec![
        (Key::Provider, "openai-compatible".to_owned()),
        (Key::BaseUrl, model::serve(script)?),
        (Key::Model, "scripted demo".into()),
        (Key::ApiKey, "no-key-is-needed".into()),
        (Key::ContextWindow, "200000".into()),
    ];
    // The person's own theme and keys.
    fs::create_private_dir(&root.join("home"))?;
    for folder in ["themes", "keymaps"].into_iter().filter(|folder| own.home.join(folder).is_dir()) {
        std::os::unix::fs::symlink(own.home.join(folder), root.join("home").join(folder))?;
    }
    let chosen = Config::load(own.clone(), &flags).ok();
    settings.extend(
        [Key::Theme, Key::Keymap, Key::Mouse, Key::Notify]
            .into_iter()
            .filter_map(|key| Some((key, chosen.as_ref()?.value(key)?))),
    );
    flags.settings.extend(settings.into_iter().map(|(key, value)| Setting {
        name: Name::Own(key),
        value,
        source: Source::Flag,
    }));
    let config = Config::load(Paths::new(root.join("home"), root.join("slugs")), &flags)?;
    let ended = block_on(async {
        let session = Some(Runtime::open(config.clone())?.start(Attendance::Attended)?);
        tui::run(Launch { config, flags, session, greeting, remote: None, opening: Vec::new() }).await
    })?;
    tell("That was a script. Run `kitty` in a project of yours to work with a real model.");
    Ok(ended.code)
}

fn create_project(folder: &Path) -> Result<()> {
    let repo = git2::Repository::init_opts(
        folder,
        git2::RepositoryInitOptions::new().initial_head("main")?.external_template(false),
    )?;
    let mut index = repo.index()?;
    for file in PROJECT {
        let name = Path::new(file.name).strip_prefix("demo/project")?;
        std::fs::write(folder.join(name), file.embedded)?;
        index.add_path(name)?;
    }
    index.write()?;
    let (tree, author) =
        (repo.find_tree(index.write_tree()?)?, git2::Signature::now("kitty demo", "demo@example.com")?);
    repo.commit(Some("HEAD"), &author, &author, "Add slug and its tests", &tree, &[])?;
    Ok(())
}
