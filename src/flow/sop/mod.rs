//! Compiling a written procedure into roles, a flow and a skill, and an API's description into skills.

mod parse;

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
pub use parse::is_structured;
use parse::{Procedure, WrittenRole};
use serde_json::json;
use toml::Spanned;

use super::file::{self, Body, Fault};
use crate::crew::Role;
use crate::net::openapi::{Description, Group};
use crate::util::text;

/// Each with its path under the output folder.
pub type Files = Vec<(PathBuf, String)>;

/// `source` is only for errors, and for a name if the procedure has no title.
pub fn compile(source: &Path, markdown: &str) -> Result<(String, Files)> {
    let located = |line: usize, why: &str| anyhow!("{}:{line}: {why}", source.display());
    let Procedure { title, purpose, roles, steps, lines } =
        parse::procedure(markdown).map_err(|(line, why)| located(line, &why))?;
    file::check_steps(&steps, |_| Ok(Role::default())).map_err(|Fault(place, why)| located(lines[place], &why))?;
    let title = title.unwrap_or_else(|| source.file_stem().unwrap_or_default().to_string_lossy().into());
    let (name, description) =
        (name_of(&title), text::headline(if purpose.is_empty() { &title } else { &purpose }, 300));
    let mut skill = format!(
        "{}\n# {title}\n\nDo not carry out the steps yourself. Begin the flow with the use tool, giving all the details of the case as its goal:\n\n\
         {}\n\nThen end your turn, and report its result when that comes. Its steps are:\n",
        front_matter(&name, &format!("Carry out the procedure \"{title}\". {purpose}")),
        json!({ "name": "flow", "arguments": { "name": name, "goal": "..." } })
    );
    steps.iter().try_for_each(|step| write!(skill, "\n- {}", step.title.as_deref().unwrap_or_default()))?;
    let role_file = |WrittenRole { name, title: own, duties }: &WrittenRole| {
        let text =
            format!("{}\nYour role in the procedure \"{title}\" is: {own}.\n\n{duties}", front_matter(name, duties));
        (format!("roles/{name}.md").into(), text.trim_end().to_owned() + "\n")
    };
    let body = Body {
        description,
        steps: steps.into_iter().map(|step| Spanned::new(0..0, step)).collect(),
        ..Body::default()
    };
    let own = [
        (format!("flows/{name}.toml").into(), toml::to_string(&body)?),
        (format!("skills/{name}/SKILL.md").into(), skill + "\n"),
    ];
    Ok((name, roles.iter().map(role_file).chain(own).collect()))
}

/// A skill for each tag, with a page for each of its operations.
pub fn compile_api(api: &Description) -> Result<Files> {
    let mut files = Files::new();
    for Group { tag, about, operations } in api.by_tag()? {
        let name = name_of(&format!("{:.24} {tag}", api.title()));
        let mut skill = format!(
            "{}\n# {}: {tag}\n\n{}\nRead an operation's page, and then call it with the http tool, through use.\n",
            front_matter(&name, &format!("Call the {tag} operations of the {} API. {about}", api.title())),
            api.title(),
            api.access()?
        );
        for ((line, whole), number) in operations.into_iter().zip(1..) {
            let page = format!("operations/{number}-{}.md", name_of(&line));
            write!(skill, "\n- {line} ({page})")?;
            files.push((format!("skills/{name}/{page}").into(), whole + "\n"));
        }
        let path = PathBuf::from(format!("skills/{name}/SKILL.md"));
        anyhow::ensure!(
            files.iter().all(|(other, _)| *other != path),
            "two tags would both be called {name}; rename one"
        );
        files.push((path, skill + "\n"));
    }
    anyhow::ensure!(!files.is_empty(), "it describes no operations; put some under paths");
    Ok(files)
}

fn front_matter(name: &str, description: &str) -> String {
    format!("---\nname: {}\ndescription: {}\n---\n", json!(name), json!(text::headline(description, 400)))
}

fn name_of(title: &str) -> String {
    let name = String::from_iter(text::slug(title).to_lowercase().chars().take(40));
    Some(name.trim_matches('-')).filter(|name| !name.is_empty()).unwrap_or("procedure").into()
}
