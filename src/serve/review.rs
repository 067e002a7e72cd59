//! Reviews for other agents. Each is a run of the review flow, in which the caller is the author.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use rmcp::model::JsonObject;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::mcp::Toolbox;
use crate::board::{Actor, Judge, Move, Plan, State, Status, Task};
use crate::commands::flow::review::{self, FLOW, OF_A_PLAN, OF_CHANGES};
use crate::config::{Config, asset};
use crate::flow::{Flow, Order};
use crate::protocol::PlanId;
use crate::runtime::Runtime;
use crate::util::{fs, text};

/// The arguments that go to the reviewer, each with its heading.
const PARTS: [(&str, &str); 8] = [
    ("user_request", "What the user asked for"),
    ("qa_context", "What the user has said since"),
    ("context", "Context"),
    ("focus_areas", "Look above all at"),
    ("original_plan", "The plan that it follows"),
    ("file_paths", "The files that have changed"),
    ("plan", "The plan"),
    ("code", "The change"),
];

pub struct Tools(Runtime);

struct Session {
    plan: Plan,
    task: Task,
    most_rounds: usize,
}

impl Tools {
    pub fn new(config: &Config) -> Result<Self> {
        Runtime::open(config.clone()).map(Self)
    }

    async fn start(&self, question: &str, name: &str, given: impl Fn(&str) -> Option<String>) -> Result<Value> {
        let parts = PARTS.iter().filter_map(|(field, heading)| Some(format!("\n\n## {heading}\n\n{}", given(field)?)));
        let rounds = given("max_iterations").map(|count| count.parse().ok().filter(|count| (1..=100).contains(count)));
        let order = Order {
            goal: String::from_iter([question.to_owned()].into_iter().chain(parts)),
            name: Some(name.into()),
            is_from_outside: true,
            rounds: rounds.map(|count| count.context("max_iterations is a number from 1 to 100")).transpose()?,
            ..Order::default()
        };
        let launched =
            self.0.launch(&Flow::load(&self.0.config.paths, FLOW)?, &order, &CancellationToken::new()).await?;
        self.hold_round(self.session(&launched.context("the review flow has nothing to do")?.plan.to_string())?).await
    }

    async fn go_on(&self, session: Session, response: &str) -> Result<Value> {
        let Session { plan, task, most_rounds } = &session;
        let (user, rounds) = (Actor::user(), plan.verdicts(task.id)?.len());
        ensure!(
            matches!(plan.heading.state, State::Active | State::Completed),
            "that review has been ended; start another"
        );
        ensure!(
            rounds < *most_rounds,
            "it has had its {}; tell the user what is still disputed",
            text::count(rounds, "round")
        );
        let (plan, response) =
            (plan.board().move_plan(&user, plan, Move::Reopen, None)?, self.0.config.secrets.redact(response));
        plan.update(&user, |update| {
            let task = update.reopen(update.graph.task(task.id)?, "its author has answered")?;
            update.note_step(task, |step| step.feedback = Some(response.into()))
        })?;
        self.hold_round(session).await
    }

    async fn hold_round(&self, Session { plan, task, .. }: Session) -> Result<Value> {
        let (id, before) = (plan.heading.id, plan.verdicts(task.id)?.len());
        let (_, report) = self.0.work_through(id).await?;
        ensure!(
            plan.verdicts(task.id)?.len() > before,
            "review {id} has no verdict, so nothing is approved; continue_review tries again.\n{report}"
        );
        self.standing(&self.session(&id.to_string())?)
    }

    fn session(&self, id: &str) -> Result<Session> {
        let (board, unknown) =
            (self.0.board(None)?, || format!("there is no review session \"{}\"", text::headline(id, 40)));
        let plan = id.trim().parse().ok().and_then(|id| board.plan(PlanId(id)).ok()).with_context(unknown)?;
        let course = plan.course()?.filter(|course| course.workspace == board.workspace);
        let most_rounds = course.and_then(|course| course.rounds).with_context(unknown)?;
        let task = plan
            .tasks()?
            .into_iter()
            .rfind(|task| task.judge() == Judge::Reviewer)
            .context("the review flow has no review")?;
        Ok(Session { plan, task, most_rounds: most_rounds.into() })
    }

    fn standing(&self, Session { plan, task, most_rounds }: &Session) -> Result<Value> {
        let (rounds, sight) = (plan.verdicts(task.id)?, self.0.sight(Some(plan.clone()))?);
        let (last, status) =
            (rounds.last().and_then(|run| run.review.as_ref()), sight.view.card(task.id).map(|card| card.status));
        let mut answer = json!(last);
        answer["status"] = match status {
            Some(Status::Verified) => "APPROVED",
            // A plan that was handed over cannot have changed.
            Some(Status::NeedsRecheck) if task.description.starts_with(OF_A_PLAN) => "APPROVED",
            Some(Status::NeedsRecheck) => "LAPSED",
            Some(Status::Failed) => "CHANGES_REQUESTED",
            _ => "PENDING",
        }
        .into();
        let is_ended = plan.heading.state == State::Archived;
        let rest = json!({
            "session_id": plan.heading.id.to_string(), "iteration": rounds.len(), "max_iterations": most_rounds,
            "can_continue": rounds.len() < *most_rounds && !is_ended, "ended": is_ended,
        });
        answer.as_object_mut().zip(rest.as_object()).into_iter().for_each(|(fields, rest)| fields.extend(rest.clone()));
        Ok(answer)
    }

    fn history(&self, Session { plan, task, .. }: &Session) -> Result<String> {
        Ok(review::markdown(plan, task, &plan.verdicts(task.id)?))
    }

    /// It never replaces a file that says something else.
    fn save_plan(&self, mut contents: String, name: &str, session: Option<Session>) -> Result<Value> {
        let (config, name) = (&self.0.config, name.trim());
        ensure!(
            Path::new(name).file_name() == Some(name.as_ref()) && !name.starts_with('.'),
            "filename is a plain name, with no folder"
        );
        let folder = crate::policy::resolve_loosely(&review::plans_folder(config));
        ensure!(folder.starts_with(&config.paths.workspace), "plans_folder leads out of the project");
        if let Some(session) = session {
            contents = format!("{}\n\n{}", contents.trim_end(), self.history(&session)?);
        }
        let (stem, contents) = (name.trim_end_matches(".md"), config.secrets.redact(&contents));
        let mut files = (1..)
            .map(|number| folder.join(if number == 1 { format!("{stem}.md") } else { format!("{stem}-{number}.md") }));
        let is_free = |file: &std::path::PathBuf| {
            !file.is_symlink() && fs::read_text(file).is_ok_and(|there| there.is_none_or(|there| there == contents))
        };
        let file = files.by_ref().take(1000).find(is_free).context("that name cannot be used; choose another")?;
        std::fs::create_dir_all(&folder).and_then(|()| fs::replace(&file, contents.as_bytes(), fs::SHARED))?;
        Ok(json!({ "path": file.to_string_lossy() }))
    }
}

#[async_trait]
impl Toolbox for Tools {
    fn specs(&self) -> &'static str {
        asset!("tools/review-server.json").embedded
    }

    async fn call(&self, tool: &str, arguments: JsonObject) -> Result<Value> {
        let given = |name: &str| {
            let words = match arguments.get(name)? {
                Value::Null => return None,
                Value::Array(items) => Vec::from_iter(items.iter().map(text::of_json)).join("\n"),
                other => text::of_json(other),
            };
            Some(words).filter(|words| !words.trim().is_empty())
        };
        let needed = |name: &str| given(name).with_context(|| format!("give {name}"));
        let session = || self.session(&needed("session_id")?);
        match tool {
            "start_plan_review" => {
                self.start(OF_A_PLAN, &needed("plan").map(|plan| text::headline(&plan, 60))?, given).await
            }
            "start_implementation_review" => {
                self.start(
                    OF_CHANGES,
                    &needed("code").and(needed("original_plan")).map(|plan| text::headline(&plan, 60))?,
                    given,
                )
                .await
            }
            "continue_review" => self.go_on(session()?, &needed("claude_response")?).await,
            "save_plan" => self.save_plan(
                needed("plan_content")?,
                &needed("filename")?,
                given("session_id").map(|_| session()).transpose()?,
            ),
            "get_review_status" => self.standing(&session()?),
            "get_review_summary" => self.history(&session()?).map(Value::from),
            "end_review_session" => {
                let Session { plan, .. } = session()?;
                plan.board().move_plan(&Actor::user(), &plan, Move::Archive, None)?;
                self.standing(&session()?)
            }
            _ => bail!("there is no such tool"),
        }
    }
}
