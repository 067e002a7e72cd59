use anyhow::{Context, Result, bail, ensure};
use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::Value;

use crate::crew::{Ending, Member, Place, RUN_TOPIC, Roles, State};
use crate::policy::Effect;
use crate::protocol::{CallStatus, Entry, Mode, Record, SessionId, Standing, ToolResult};
use crate::step::{Action, Call, Scope, Site, ToolError};
use crate::store::entries::{self, Kind};
use crate::worktree;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Verb {
    #[default]
    Spawn,
    #[serde(alias = "message")]
    Send,
    Broadcast,
    Wait,
    List,
    Stop,
    Run,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Request {
    action: Verb,
    #[serde(alias = "message", alias = "text")]
    prompt: Option<String>,
    #[serde(alias = "subagent_type")]
    role: Option<String>,
    name: Option<String>,
    to: Option<String>,
    boundary: Option<String>,
    /// Whether it has one, or the name of one.
    worktree: Value,
    background: Option<bool>,
    wait: Option<bool>,
    timeout_ms: Option<u64>,
    max_cost: Option<f64>,
    workers: Option<usize>,
}

pub fn parse(arguments: Value, _: &Site) -> Result<Box<dyn Action>, ToolError> {
    let mut request: Request = serde_json::from_value(arguments)?;
    if let Some(to) = request.to.take().filter(|to| !to.trim().is_empty()) {
        request.name = Some(to);
        request.action = if request.action == Verb::Spawn { Verb::Send } else { request.action };
    }
    for text in [&mut request.prompt, &mut request.role, &mut request.name, &mut request.boundary] {
        text.take_if(|text| text.trim().is_empty());
    }
    Ok(Box::new(request))
}

impl Action for Request {
    fn effect(&self) -> Effect {
        Effect::Internal
    }

    fn preview(&self, _: &Call) -> Result<String, ToolError> {
        Ok(format!("agent {:?}: {}", self.action, self.prompt.as_deref().unwrap_or_default()))
    }

    fn run<'a>(self: Box<Self>, call: &'a Call<'a>) -> BoxFuture<'a, Result<ToolResult, ToolError>> {
        Box::pin(async move {
            let interrupted = || ToolError {
                message: "Cancelled: the user interrupted, which stops every agent.".into(),
                ..ToolError::cancelled()
            };
            call.limits
                .cancel
                .run_until_cancelled(self.carry_out(call))
                .await
                .ok_or_else(interrupted)?
                .map_err(ToolError::failed)
        })
    }
}

impl Request {
    async fn carry_out(self, call: &Call<'_>) -> Result<ToolResult> {
        let (scope, crew) = (call.scope, &call.scope.crew);
        let name = || self.name.as_deref().context("give the agent's name");
        let words = || self.prompt.as_deref().context("give the words as prompt");
        let is_waited_for = self.wait.unwrap_or(!self.background.unwrap_or_default());
        let text = match self.action {
            Verb::Spawn => match crew.enlist(self.member(call, is_waited_for)?, Some(words()?))? {
                member if is_waited_for => return answers(scope, &[member]).await,
                member => {
                    // Its worktree is to start from the files as they are now, and the lead's next step would hold that up.
                    let is_there = |name| Ok(worktree::find(scope, name)?.is_some_and(|worktree| worktree.is_there()));
                    let name = member.worktree().filter(|_| member.place == Place::Own);
                    let has_begun = || {
                        Ok(crew.member(&member.id)?.standing() != Standing::Running
                            || name.as_deref().map_or(anyhow::Ok(true), is_there)?)
                    };
                    crew.until(|| has_begun().map(|has: bool| has.then_some(()))).await?;
                    format!("Started {}. Its answer will come as a message.", member.name)
                }
            },
            Verb::Send | Verb::Broadcast => {
                let to = if self.action == Verb::Send { name()? } else { crate::crew::EVERYONE };
                format!("Sent to {}.", crew.send(Some(&scope.session), to, words()?)?.join(", "))
            }
            Verb::Wait => {
                let mut members =
                    self.name.as_deref().map_or_else(|| crew.members(), |name| Ok(vec![crew.named(name)?]))?;
                members.retain(|member| member.parent == scope.session);
                ensure!(
                    !members.is_empty() || self.name.is_none(),
                    "you can wait only for agents that you started; to hear from others, end your turn"
                );
                return answers(scope, &members).await;
            }
            Verb::List => crew.restatement(None)?.unwrap_or("There are no agents or jobs.".into()),
            Verb::Stop => {
                let member = crew.named(name()?)?;
                ensure!(
                    scope.member.is_none() || member.parent == scope.session,
                    "you can stop only agents that you started"
                );
                crew.settle(&member.id, Ending::Stopped, "It was stopped.")?;
                return Ok(ToolResult {
                    status: CallStatus::Ok,
                    text: format!("Stopped {}.", member.name),
                    ..answers(scope, &[member]).await?
                });
            }
            Verb::Run => return self.run_plan(scope, is_waited_for).await,
        };
        Ok(ToolResult { text, ..ToolResult::default() })
    }

    fn member(&self, call: &Call, is_waited_for: bool) -> Result<Member> {
        let (scope, crew, parent) = (call.scope, &call.scope.crew, call.scope.member.as_deref());
        let depth = parent.map_or(0, |parent| parent.depth) + 1;
        ensure!(
            depth <= crew.most_depth,
            "agents may be nested only {} deep (max_depth); do this yourself",
            crew.most_depth
        );
        // The lead's can wait their turn. Others could be waiting for the very place that their parent holds.
        let working = crew.working()?;
        ensure!(
            parent.is_none() || working.len() < crew.most_live,
            "{} agents are at work, which is the limit; do this yourself",
            working.len()
        );
        self.name.as_deref().map(Member::check_name).transpose()?;
        let role = Roles::load(&scope.paths).named(self.role.as_deref().unwrap_or("worker"))?;
        let role = parent.iter().fold(role, |role, parent| role.within(&parent.role));

        let Some(Record { seq, entry: Entry::Reply(reply), .. }) =
            scope.store.read(|db| entries::last(db, &scope.session, Kind::Reply))?
        else {
            bail!("only a model can start an agent");
        };
        let is_alone =
            is_waited_for && self.name.is_none() && reply.calls().filter(|call| call.name == "agent").count() == 1;
        let writes = role.can_write() && scope.mode() != Mode::ReadOnly;
        let place = match &self.worktree {
            Value::String(name) if !["", "true", "false"].contains(&name.as_str()) => {
                Place::Lent(worktree::named(scope, name)?.name)
            }
            wanted if writes && (*wanted == true || *wanted == "true") => {
                ensure!(
                    worktree::can_be_made(&scope.paths),
                    "a worktree needs a Git repository with a commit in it; spawn without one"
                );
                Place::Own
            }
            Value::Null if writes && !is_alone && worktree::can_be_made(&scope.paths) => Place::Own,
            _ => Place::Shared,
        };
        Ok(Member {
            name: self.name.clone().unwrap_or_default(),
            is_teammate: self.name.is_some(),
            parent: scope.session.clone(),
            boundary: self.boundary.clone(),
            call: Some(format!("{} {seq} {}", scope.session, call.id)),
            home: parent.and_then(Member::worktree),
            most_millis: self.timeout_ms.filter(|millis| *millis > 0),
            most_cost: self.max_cost.filter(|dollars| *dollars > 0.0),
            depth,
            role,
            place,
            ..Member::default()
        })
    }

    async fn run_plan(&self, scope: &Scope, is_waited_for: bool) -> Result<ToolResult> {
        ensure!(scope.member.is_none(), "only the lead can run the plan");
        if scope.crew.letters_on(&scope.session, RUN_TOPIC)?.is_empty() {
            scope.start_run(None, self.workers, true)?;
        }
        let ended = scope.crew.until(|| Ok(scope.crew.run()?.is_none().then_some(())));
        tokio::select! {
            biased;
            ended = ended => ended?,
            () = async { if is_waited_for { scope.until_steered().await } } => {
                return Ok(ToolResult { text: "The workers are at it. Their report will come as a message.".into(), ..ToolResult::default() });
            }
        }
        let (letters, reports): (_, Vec<_>) =
            scope.crew.letters_on(&scope.session, RUN_TOPIC)?.into_iter().map(|(id, letter)| (id, letter.text)).unzip();
        Ok(ToolResult { text: reports.join("\n"), letters, ..ToolResult::default() })
    }
}

/// Sleeps until they have settled, or the person speaks, and gives what they have said.
async fn answers(scope: &Scope, members: &[Member]) -> Result<ToolResult> {
    let crew = &scope.crew;
    let is_working = |id: &SessionId| Ok(crew.member(id)?.state == State::Working);
    let all_settled = async {
        for member in members {
            crew.until(|| is_working(&member.id).map(|is: bool| (!is).then_some(()))).await?;
        }
        anyhow::Ok(())
    };
    tokio::select! {
        biased;
        settled = all_settled => settled?,
        () = scope.until_steered() => {}
    }
    let (mut result, mut parts) = (ToolResult::default(), Vec::new());
    for member in members {
        for (id, letter) in crew.letters_on(&scope.session, &member.topic())? {
            result.letters.push(id);
            parts.push(if members.len() > 1 { format!("{}: {}", member.name, letter.text) } else { letter.text });
        }
        match crew.member(&member.id)?.state {
            State::Working => {
                parts.push(format!("{} is still at work. Its answer will come as a message.", member.name))
            }
            State::Ended(Ending::Failed | Ending::Stopped) if members.len() == 1 => result.status = CallStatus::Failed,
            _ => {}
        }
    }
    Ok(ToolResult {
        text: if parts.is_empty() {
            "Nobody is at work, and there is no new answer.".into()
        } else {
            parts.join("\n\n")
        },
        ..result
    })
}
