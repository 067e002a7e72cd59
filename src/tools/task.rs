use anyhow::{Context, Result};
use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::board::{Actor, Author, Board, Denial, Fields, Task, Update, words};
use crate::check::{self, Pass};
use crate::crew::Place;
use crate::policy::Effect;
use crate::protocol::{CallStatus, TaskRef, ToolResult};
use crate::step::{Action, Call, Site, ToolError};

const DEFERRED: &str = "It holds in your worktree. When you stop, your work is merged and the task is completed there.";
/// About what a task's line takes.
const BYTES_A_LINE: usize = 150;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Verb {
    #[serde(alias = "add")]
    Create,
    #[serde(alias = "edit")]
    Update,
    #[serde(alias = "start")]
    Claim,
    Release,
    Complete,
    Reopen,
    Revalidate,
    Delete,
    #[serde(alias = "board")]
    List,
    #[serde(alias = "get", alias = "show")]
    Explain,
}

#[derive(Deserialize)]
struct Request {
    action: Verb,
    tasks: Option<Vec<Fields>>,
    cascade: Option<bool>,
    #[serde(skip)]
    fields: Fields,
}

pub fn parse(arguments: Value, _: &Site) -> Result<Box<dyn Action>, ToolError> {
    let (request, mut fields) = (Request::deserialize(&arguments)?, Map::deserialize(arguments)?);
    fields.retain(|name, _| !["action", "tasks", "cascade"].contains(&name.as_str()));
    let has_batch = request.tasks.as_ref().is_some_and(|tasks| !tasks.is_empty());
    let takes_fields = matches!(request.action, Verb::Update) || matches!(request.action, Verb::Create) && !has_batch;
    // Some models fill in every parameter, with nothing.
    let is_blank =
        |value: &Value| value.is_null() || *value == "" || *value == 0 || value.as_array().is_some_and(Vec::is_empty);
    let unused = ["check", "paths", "after", "not_after"]
        .into_iter()
        .find(|name| !takes_fields && !fields.get(*name).is_none_or(is_blank));
    if let Some(name) = unused {
        return Err(ToolError::new(format!(
            "Nothing was done: {name} has no meaning here. Give it in update, or for each new task."
        )));
    }
    fields.retain(|name, value| name != "revision" || !is_blank(value));
    Ok(Box::new(Request { fields: Fields::deserialize(fields)?, ..request }))
}

impl Action for Request {
    fn effect(&self) -> Effect {
        Effect::Internal
    }

    fn preview(&self, _: &Call) -> Result<String, ToolError> {
        Ok(format!("task {:?} {}", self.action, self.fields.id.as_deref().unwrap_or_default()).to_lowercase())
    }

    fn run<'a>(self: Box<Self>, call: &'a Call<'a>) -> BoxFuture<'a, Result<ToolResult, ToolError>> {
        Box::pin(async move {
            let mut result = ToolResult::default();
            if let Err(error) = self.carry_out(call, &mut result).await {
                let error = if error.is::<Denial>() { error.to_string() } else { format!("{error:#}") };
                result.status =
                    if call.limits.cancel.is_cancelled() { CallStatus::Cancelled } else { CallStatus::Failed };
                result.text = format!("{error}\n{}", result.text).trim_end().into();
            }
            Ok(result)
        })
    }
}

impl Request {
    async fn carry_out(self, call: &Call<'_>, result: &mut ToolResult) -> Result<()> {
        let (board, actor, most) = (&call.scope.board, &call.scope.actor(), call.limits.result_bytes / BYTES_A_LINE);
        let Self { action, tasks, cascade, fields } = self;
        let (id, revision) = (fields.id.clone().filter(|id| !id.trim().is_empty()), fields.revision);
        let name = || id.as_deref().context("Give the task's id.");
        let change = |verb: &str, work: &dyn Fn(&mut Update, Task) -> Result<Task>| {
            let (name, plan) = (name()?, board.current_with_tasks()?);
            let task = plan.update(actor, |update| work(update, update.task_at(name, revision)?))?;
            anyhow::Ok(format!("{verb} {} (revision {}): {}", task.id, task.revision, task.subject))
        };
        result.text = match action {
            Verb::Create => {
                create(board, actor, tasks.filter(|tasks| !tasks.is_empty()).unwrap_or(vec![fields]), most)?
            }
            Verb::Update => {
                let patch = fields.into_patch(board.origin(Author::Agent))?;
                change("Updated", &|update, task| update.edit(task, &patch))?
            }
            Verb::Release => change("Released", &|update, task| update.release(task))?,
            Verb::Reopen => change("Reopened", &|update, task| update.reopen(task, ""))?,
            Verb::Delete => change("Deleted", &|update, task| update.delete(task, cascade.unwrap_or_default()))?,
            Verb::Claim => {
                let task = board.claim(actor, id.as_deref(), revision)?;
                let check = task.command().map(|command| format!(" (check `{command}`)")).unwrap_or_default();
                format!("Claimed {}: {}{check}\n{}", task.id, task.subject, task.description).trim_end().into()
            }
            Verb::Complete | Verb::Revalidate => {
                let plan = board.current_with_tasks()?;
                let mut pass = Pass::new(&plan, actor, call.steps, call.id, call.limits);
                let outcome = match (action, &id) {
                    _ if call.scope.member.as_ref().is_some_and(|member| member.place == Place::Own) => {
                        let task = TaskRef { plan: plan.heading.id, task: plan.task(name()?)?.id };
                        let outcome = pass.trial(task.task).await;
                        result.text = if outcome.is_ok() { DEFERRED.into() } else { pass.report() };
                        return outcome.and_then(|()| {
                            call.scope.crew.change(&call.scope.session, |member| member.put_forward(task)).map(drop)
                        });
                    }
                    (Verb::Complete, _) => pass.complete(name()?, revision).await,
                    (_, Some(name)) => pass.revalidate(name, revision).await,
                    (_, None) => pass.revalidate_all().await,
                };
                (result.change, result.lacked) = (pass.change(), pass.lacked().into());
                result.text = [&[pass.report()], pass.notices()].concat().join("\n");
                return outcome;
            }
            Verb::List => match board.current()? {
                None => words::tally(&Default::default()),
                Some(plan) => {
                    let (view, _) = check::view(&plan, call.scope).await?;
                    let (well, wanting): (Vec<_>, Vec<_>) = view.cards.iter().partition(|card| card.status.is_good());
                    format!("{}\n{}", words::tally(&view), words::lines(wanting.into_iter().chain(well), most))
                }
            },
            Verb::Explain => {
                let plan = board.current_with_tasks()?;
                let (id, (view, files)) = (plan.task(name()?)?.id, check::view(&plan, call.scope).await?);
                let card = view.card(id).context("It has just been deleted.")?;
                words::explanation(&view, card, &plan.detail(card, files.as_ref())?)
            }
        };
        Ok(())
    }
}

fn create(board: &Board, actor: &Actor, batch: Vec<Fields>, most: usize) -> Result<String> {
    let batch = batch.into_iter().map(|fields| fields.into_task(board.origin(Author::Agent)));
    let (_, tasks) = board.add(actor, batch.collect::<Result<_>>()?)?;
    let count = if tasks.len() > 1 { format!("{} tasks:\n", tasks.len()) } else { String::new() };
    Ok(format!("Created {count}{}", words::added(&tasks, most)))
}
