//! One session, as an editor drives it.

use agent_client_protocol::Client;
use agent_client_protocol::v1::schema::{
    LoadSessionResponse, PromptResponse, RequestPermissionRequest, SessionNotification,
};
use agent_client_protocol::v1::{ConnectionTo, Responder};
use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use futures_util::future::{BoxFuture, OptionFuture};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::updates::{self, Updates};
use super::{modes, respond, typed};
use crate::protocol::{
    Answer, Command, Delivery, Entry, Event, Mode, Outcome, Question, QuestionId, QuestionKind, Status,
};
use crate::runtime::{Session, transcript};
use crate::util::text;

const NO_FREE_ANSWER: &str = "They cannot answer here. Put the question in your reply, and end your turn.";

pub enum Order {
    Replay(Responder<LoadSessionResponse>),
    /// With its blocks of content.
    Prompt(Value, Responder<PromptResponse>),
    UseMode(Mode),
    Cancel,
}

pub struct Seat {
    session: Session,
    editor: ConnectionTo<Client>,
    updates: Updates,
    /// It is answered when the turn ends.
    prompt: Option<Responder<PromptResponse>>,
    /// Until then, a turn that ends is someone else's.
    has_begun: bool,
    /// The editor must then be told so, however the turn has ended.
    is_cancelled: bool,
    asked: Option<QuestionId>,
    /// Dropping it withdraws the request.
    answer: Option<BoxFuture<'static, Command>>,
    mode: Mode,
}

impl Seat {
    pub fn new(session: Session, editor: ConnectionTo<Client>) -> Self {
        Self {
            updates: Updates::new(&session),
            mode: session.status().mode,
            session,
            editor,
            prompt: None,
            has_begun: false,
            is_cancelled: false,
            asked: None,
            answer: None,
        }
    }

    pub async fn serve(mut self, mut orders: mpsc::UnboundedReceiver<Order>) {
        let mut events = self.session.subscribe(self.session.opened_at);
        loop {
            let command = tokio::select! {
                biased;
                order = orders.recv() => match order {
                    Some(order) => self.obey(order),
                    None => break,
                },
                Some(command) = OptionFuture::from(self.answer.as_mut()) => {
                    self.answer = None;
                    Some(command)
                }
                event = events.next() => self.observe(&event),
            };
            if let Some(Err(error)) = OptionFuture::from(command.map(|command| self.session.send(command))).await {
                self.end_prompt(Err(error));
            }
        }
        self.session.close().await.ok();
    }

    fn obey(&mut self, order: Order) -> Option<Command> {
        match order {
            Order::Replay(responder) => {
                let (mut earlier, runtime) = (Updates::new(&self.session), &self.session.runtime);
                let replayed = runtime.replay(self.session.id(), |record| {
                    self.tell(earlier.of_past(record));
                    Ok(())
                });
                self.tell(earlier.of_board());
                // It knows the calls that are still open.
                self.updates = earlier;
                respond(responder, replayed.map(|()| json!({ "modes": modes(&self.session) }))).ok();
                None
            }
            Order::Prompt(blocks, responder) => match self.prompt_of(&blocks) {
                Ok(command) => {
                    (self.prompt, self.has_begun, self.is_cancelled) = (Some(responder), false, false);
                    Some(command)
                }
                Err(error) => respond(responder, Err(error)).ok().and(None),
            },
            Order::UseMode(mode) => Some(Command::UseMode { mode }),
            Order::Cancel => {
                self.is_cancelled = true;
                Some(Command::Interrupt)
            }
        }
    }

    fn prompt_of(&self, blocks: &Value) -> Result<Command> {
        ensure!(self.prompt.is_none(), "a prompt is running in this session; cancel it first");
        let (mut words, mut attachments) = (String::new(), Vec::new());
        for block in blocks.as_array().into_iter().flatten() {
            let field = |place: &str| block.pointer(place).and_then(Value::as_str);
            match field("/type") {
                Some("text") => words += field("/text").unwrap_or_default(),
                Some("resource_link") => {
                    let address = field("/uri").unwrap_or_default();
                    let file = reqwest::Url::parse(address)
                        .ok()
                        .and_then(|url| url.to_file_path().ok())
                        .map(|path| self.session.runtime.config.paths.show(&path));
                    words += &format!(" {} ", file.as_deref().unwrap_or(address));
                    attachments.extend(file);
                }
                Some("resource") => {
                    let contents = field("/resource/text").context("only text can be embedded in a prompt")?;
                    words += &format!(
                        "\n\n{}:\n{}\n\n",
                        field("/resource/uri").unwrap_or_default(),
                        transcript::fenced(contents)
                    );
                }
                Some("image") => {
                    let bytes = base64::engine::general_purpose::STANDARD.decode(field("/data").unwrap_or_default())?;
                    attachments.push(
                        self.session
                            .keep_attachment(&field("/mimeType").unwrap_or_default().replace('/', "."), &bytes)?,
                    );
                }
                other => bail!("a prompt cannot hold {}", other.unwrap_or("that")),
            }
        }
        ensure!(!words.trim().is_empty() || !attachments.is_empty(), "the prompt is empty");
        let text = if words.trim().is_empty() { "See the attachment.".into() } else { words.trim().into() };
        Ok(Command::Prompt { text, delivery: Delivery::FollowUp, attachments })
    }

    fn observe(&mut self, event: &Event) -> Option<Command> {
        let updates = self.updates.of(event);
        self.tell(updates);
        match event {
            Event::Status(status) => return self.follow(status),
            Event::Returned { .. } => self.has_begun = true,
            Event::Fault { message } => self.end_prompt(Err(anyhow!(message.clone()))),
            Event::Entry(record) => match &record.entry {
                Entry::Prompt { .. } => self.has_begun = true,
                Entry::TurnEnded(Outcome::Done) if self.has_begun => self.end_prompt(Ok("end_turn")),
                Entry::TurnEnded(Outcome::Interrupted) => self.end_prompt(Ok("cancelled")),
                Entry::TurnEnded(Outcome::Failed { reason }) => self.end_prompt(Err(anyhow!(reason.clone()))),
                _ => {}
            },
            _ => {}
        }
        None
    }

    fn follow(&mut self, status: &Status) -> Option<Command> {
        if std::mem::replace(&mut self.mode, status.mode) != status.mode {
            self.tell([json!({ "sessionUpdate": "current_mode_update", "currentModeId": status.mode.name() })]);
        }
        let now = status.question.as_ref().map(|question| question.id);
        if std::mem::replace(&mut self.asked, now) == now {
            return None;
        }
        self.answer = None;
        let question = status.question.as_ref()?;
        if question.kind == QuestionKind::Choice && question.choices.is_empty() {
            return Some(Command::Answer { question: question.id, answer: Answer::Words(NO_FREE_ANSWER.into()) });
        }
        self.answer = Some(self.ask(question));
        None
    }

    /// Anything but one of the options is a no.
    fn ask(&self, question: &Question) -> BoxFuture<'static, Command> {
        let mut options = Vec::from_iter(
            question.choices.iter().map(|choice| (choice.clone(), "allow_once", Answer::Words(choice.clone()))),
        );
        if question.kind != QuestionKind::Choice {
            options.push(("Yes".into(), "allow_once", Answer::Once));
            let lasting = format!("Yes, and allow {} for this session", transcript::describe_grants(&question.grants));
            options.extend((!question.grants.is_empty()).then_some((lasting, "allow_always", Answer::Session)));
        }
        options.push(("No".into(), "reject_once", Answer::No));
        let listed = Vec::from_iter(
            options
                .iter()
                .enumerate()
                .map(|(at, (name, kind, _))| json!({ "optionId": at.to_string(), "name": name, "kind": kind })),
        );
        let (id, asker) = (question.id, question.asker.as_ref().map(|name| format!("{name}: ")).unwrap_or_default());
        let call = json!({
            "toolCallId": self.updates.next_call().filter(|_| asker.is_empty()).unwrap_or(format!("question-{id}")),
            "title": format!("{asker}{}", text::headline(question.action.lines().next().unwrap_or_default(), 200)),
            "content": [updates::content(&format!("{}\n{}", transcript::fenced(&text::escaped(&question.action)), question.reasons.join("\n")))],
        });
        let request = typed::<RequestPermissionRequest>(
            json!({ "sessionId": self.session.id(), "toolCall": call, "options": listed }),
        );
        let sent = request.ok().map(|request| self.editor.send_request(request).block_task());
        Box::pin(async move {
            let reply = json!(OptionFuture::from(sent).await.and_then(Result::ok));
            let chosen = reply["outcome"]["optionId"].as_str().and_then(|at| options.into_iter().nth(at.parse().ok()?));
            match reply["outcome"]["outcome"] == "cancelled" {
                true => Command::Interrupt,
                false => Command::Answer { question: id, answer: chosen.map_or(Answer::No, |(.., answer)| answer) },
            }
        })
    }

    fn end_prompt(&mut self, reason: Result<&str>) {
        match (self.prompt.take(), if self.is_cancelled { Ok("cancelled") } else { reason }) {
            (Some(responder), reason) => _ = respond(responder, reason.map(|reason| json!({ "stopReason": reason }))),
            (None, Err(error)) => self.tell([updates::remark(&format!("{error:#}"))]),
            (None, Ok(_)) => {}
        }
    }

    fn tell(&self, updates: impl IntoIterator<Item = Value>) {
        for update in updates {
            let notification =
                typed::<SessionNotification>(json!({ "sessionId": self.session.id(), "update": update }));
            debug_assert!(notification.is_ok(), "{update}");
            notification.and_then(|notification| self.editor.send_notification(notification)).ok();
        }
    }
}
