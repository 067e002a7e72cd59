//! `kitty finish`.

use std::fmt::Write;
use std::fs::File;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use crate::commands::{Input, Invocation, LongModel, NeedsChoice, table, transcript};
use crate::git::Layout;
use crate::ship::{self, Branch, Delivery, Onlooker, Options, Plan, Shipped};
use crate::step::Steps;
use crate::util::text;

const LONGEST_DIFF: usize = 100_000;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Run the gate and show the plan, but contact nobody and commit nothing
    #[arg(long, short = 'n')]
    dry_run: bool,
    /// Do not ask; every check still applies
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    model: LongModel,
}

pub async fn run(
    Args { dry_run, yes, options, .. }: Args,
    steps: &Steps,
    onlooker: Onlooker<'_>,
    call: &mut Invocation<'_>,
) -> Result<()> {
    let _turn = take_turn(steps)?;
    let (mut branch, plan, delivery) = ship::prepare(steps, &options, dry_run, onlooker).await?;
    let (secrets, is_agreed) = (&steps.scope.secrets, options.agreed.is_some());
    let as_json = |shipped: Option<&Shipped>| {
        let mut data = json!({ "plan": plan, "shipped": shipped });
        secrets.redact_json(&mut data);
        data
    };
    let is_shown_already = is_agreed && plan.blockers.is_empty();
    if !call.json && !is_shown_already {
        let diff = if plan.blockers.is_empty() {
            branch.diff(&plan.tree, &["--stat", "--patch", "--find-renames"]).await?
        } else {
            String::new()
        };
        let shown = format!(
            "{}\n\n{}",
            text::both_ends(&secrets.redact(&diff), LONGEST_DIFF),
            secrets.redact(&summary(&plan, &branch, delivery.as_ref())?)
        );
        // Nothing may be hidden from someone who is to judge it.
        call.say(text::escaped(&shown.replace("\r\n", "\n")).trim_start_matches('\n'))?;
    }
    let Some(delivery) = delivery.filter(|_| plan.blockers.is_empty()) else {
        if call.json {
            call.report(&as_json(None), String::new)?;
        }
        let blockers = String::from_iter(
            plan.blockers
                .iter()
                .map(|blocker| format!("\n- [{}] {}", blocker.code, blocker.message.replace('\n', "\n  "))),
        );
        ensure!(
            blockers.is_empty(),
            "nothing was committed or pushed, because of {}:{blockers}{}",
            text::count(plan.blockers.len(), "blocker"),
            transcript::how_to_allow(&plan.lacked)
        );
        return if call.json {
            Ok(())
        } else {
            call.say("The gate is passed. This was a dry run, so nothing was committed or pushed.")
        };
    };
    if !yes && !is_agreed {
        let question = if branch.remote.is_some() { "Ship it?" } else { "Commit it?" };
        if call.input == Input::None {
            branch.save()?;
            bail!(NeedsChoice {
                question: question.into(),
                choices: vec![("Yes".into(), vec![format!("--agreed={}", plan.digest)])]
            });
        }
        call.confirm(question)?;
    }
    let shipped = onlooker.cancel.run_until_cancelled(branch.deliver(&plan, delivery, &options)).await;
    let shipped = shipped.context("it was interrupted; finish it again to carry on")??;
    call.report(&as_json(Some(&shipped)), || {
        let outcome = match (&shipped.url, &branch.upstream) {
            (Some(url), _) => format!("{} {url}", if shipped.is_new { "Opened" } else { "Updated" }),
            (None, Some(remote)) => {
                format!("Pushed {}. There is no pull request, since {}.", plan.branch, remote.why_no_forge())
            }
            (None, None) => format!("Committed on {}. There is no remote to push to.", plan.branch),
        };
        format!("{outcome}\nThe report is in {}", shipped.report.display())
    })
}

/// Two at once could both open a pull request.
fn take_turn(steps: &Steps) -> Result<Option<File>> {
    let Some(layout) = Layout::of(&steps.scope.paths.workspace) else { return Ok(None) };
    let folder = File::open(layout.own)?;
    ensure!(
        !matches!(folder.try_lock(), Err(std::fs::TryLockError::WouldBlock)),
        "this work is being finished already, by another kitty"
    );
    Ok(Some(folder))
}

fn summary(plan: &Plan, branch: &Branch, delivery: Option<&Delivery>) -> Result<String> {
    let mut rows = vec![[
        "Branch".into(),
        format!("{}, for {}, changes {}", plan.branch, plan.target, text::count(plan.paths.len(), "file")),
    ]];
    let mut add = |label: &str, words: String| rows.push([label.into(), words]);
    if plan.validations.is_empty() {
        add("Checks", format!("none: {} has no contract with validations", plan.base));
    }
    for one in &plan.validations {
        let result =
            [["failed, but is not required", "FAILED"][usize::from(one.required)], "passed"][usize::from(one.passed)];
        add("Check", format!("{} {result} ({:.1} s)", text::headline(&one.command, 100), one.millis as f64 / 1000.0));
    }
    if !plan.tasks.is_empty() {
        let unfinished = Vec::from_iter(
            plan.tasks
                .iter()
                .filter(|task| !task.status.is_good())
                .map(|task| format!("{} is {}", task.id, task.status.name())),
        );
        let rest = if unfinished.is_empty() { "all finished".into() } else { text::some_of(&unfinished, 5) };
        add("Board", format!("{}: {rest}", text::count(plan.tasks.len(), "task")));
    }
    if plan.blockers.is_empty() {
        plan.protected.iter().take(20).for_each(|path| add("Allowed", format!("a change to {path}")));
        plan.secrets.iter().take(20).for_each(|finding| add("Allowed", finding.describe()));
        plan.message.iter().for_each(|message| add("Commit", text::headline(message, 100)));
        branch.remote.iter().for_each(|remote| add("Push", format!("to {}", remote.name)));
        match (
            delivery.and_then(|delivery| delivery.pull.as_ref()),
            branch.upstream.as_ref().and_then(|remote| remote.place.as_ref()),
        ) {
            (Some(pull), _) => add("Update", pull.url.clone()),
            (None, _) if let Some(url) = branch.record.url.as_ref().filter(|_| delivery.is_none()) => {
                add("Update", url.clone())
            }
            (None, Some(place)) => add("Open", format!("\"{}\" on {}/{}", plan.title, place.site.url, place.project)),
            (None, None) => {}
        }
    }
    let mut summary = table(rows);
    if branch.base.contract.file.is_none()
        && ship::Contract::in_folder(branch.workspace()).is_ok_and(|own| own.file.is_some())
    {
        writeln!(summary, "The contract here applies once it is on {}.", plan.base)?;
    }
    Ok(summary)
}
