//! What people say on issues and pull requests. Only members steer.

use anyhow::Result;

use super::{Round, chores};
use crate::forge::{Comment, PullNumber};
use crate::orchestrator::ticket::{Direction, Retry, State, Ticket};
use crate::ship::ci;
use crate::util::text;

const LONGEST_COMMENT: usize = 8000;
const MOST_EARLIER: usize = 20;
const COURTESIES: &str = "thanks thank you thx lgtm looks good great nice work to me ok approved 1";
const COMMANDS: &str = "kitty knows `/agent retry`, `follow-up`, `unblock`, `stop` and `answer`.";

/// A comment that has not been dealt with.
#[derive(Clone)]
pub struct Heard {
    pub key: String,
    pub author: String,
    pub body: String,
    /// With where it is, for an agent.
    pub described: String,
    pub is_members: bool,
    pub is_approval: bool,
    /// The keys of kitty's own comments before it.
    follows: Vec<String>,
}

impl Heard {
    /// Such as `Thanks, LGTM!`, which is not worth a run.
    pub fn asks_for_nothing(&self) -> bool {
        let words = self.body.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        words.into_iter().all(|word| COURTESIES.split(' ').any(|own| own.eq_ignore_ascii_case(word)))
    }
}

impl Round<'_> {
    pub(super) async fn heard_on_issue(&self, ticket: &Ticket) -> Result<Vec<Heard>> {
        self.sift(self.poller.tracker.comments(&ticket.issue.id).await?, ticket, false).await
    }

    /// Leaves out kitty's own, and those that are known, resolved, or from an author who is ignored.
    pub(super) async fn sift(&self, comments: Vec<Comment>, ticket: &Ticket, on_forge: bool) -> Result<Vec<Heard>> {
        let (settings, mut heard, mut own) = (&self.workflow.review_feedback, Vec::new(), Vec::new());
        for comment in comments {
            // A review and a comment can have the same number.
            let key = format!("{}@{}", comment.id, comment.at.unwrap_or_default().as_second());
            let is_ignored = settings.ignore_authors.has(&comment.author)
                || settings.bot_login.iter().any(|bot| bot.eq_ignore_ascii_case(&comment.author));
            if let Some(key) = chores::key_in(&comment.body) {
                own.push(key.to_owned());
            } else if !ticket.seen.contains(&key) && !is_ignored && !comment.is_resolved {
                heard.push(Heard {
                    is_members: self.poller.is_member(&comment.author, on_forge).await?,
                    is_approval: comment.verdict == Some(crate::forge::Verdict::Approved),
                    described: text::both_ends(&ci::describe(&comment), LONGEST_COMMENT).into(),
                    body: text::both_ends(comment.body.trim(), LONGEST_COMMENT).into(),
                    follows: own.clone(),
                    author: comment.author,
                    key,
                });
            }
        }
        Ok(heard)
    }

    /// What members had said before it was taken on is part of the issue.
    pub(super) async fn read_earlier_comments(&self, ticket: &mut Ticket) -> Result<()> {
        let mut heard = self.heard_on_issue(ticket).await?;
        ticket.seen.extend(heard.iter().map(|comment| comment.key.clone()));
        heard.retain(|comment| comment.is_members);
        if let latest @ [_, ..] = &heard[heard.len().saturating_sub(MOST_EARLIER)..] {
            let said = String::from_iter(latest.iter().map(|comment| ci::untrusted(&comment.described)));
            ticket.tell_for_good(format!("Members have said this about the issue:\n{said}"));
        }
        Ok(())
    }

    pub(super) fn hear_on_issue(&self, ticket: &mut Ticket, comment: &Heard) {
        if !ticket.seen.insert(comment.key.clone()) || self.take_command(ticket, comment, None) {
            return;
        }
        let asked = ticket.question.as_ref().and_then(|question| question.comment.as_ref());
        let is_answer = comment.author == ticket.issue.author && asked.is_some_and(|key| comment.follows.contains(key));
        let text = comment.body.clone();
        match (comment.is_members, is_answer) {
            (true, true) => self.obey(ticket, Direction::Answer { text }, &comment.author, None),
            (true, false) if ticket.state().is_under_way() => {
                self.obey(ticket, Direction::Inject { text }, &comment.author, None)
            }
            // It starts no work, but is there for the next.
            (true, false) => ticket.tell_for_good(format!(
                "A member has said this about the issue:\n{}",
                ci::untrusted(&comment.described)
            )),
            (false, true) => ticket.note(&format!(
                "Its author is no member, so this counts only if one passes it on: {}",
                comment.described
            )),
            _ => {}
        }
    }

    /// Says whether it was one. It must start a line, outside any block of code.
    pub(super) fn take_command(&self, ticket: &mut Ticket, comment: &Heard, pull: Option<PullNumber>) -> bool {
        let (mut is_code, mut lines) = (false, comment.body.lines());
        let found = lines.by_ref().find_map(|line| {
            is_code ^= line.starts_with("```") || line.starts_with("~~~");
            let (first, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
            (!is_code && first.eq_ignore_ascii_case("/agent")).then_some(rest.trim())
        });
        let Some(line) = found else { return false };
        let (verb, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let text = Vec::from_iter([rest].into_iter().chain(lines)).join("\n").trim().to_owned();
        let direction = match verb.to_lowercase().as_str() {
            _ if !comment.is_members => return true,
            "retry" | "reset" => Direction::Retry { mode: Retry::Reset, text: Some(text) },
            "follow-up" | "followup" => Direction::Retry { mode: Retry::Followup, text: Some(text) },
            "unblock" => Direction::Retry { mode: Retry::Unblock, text: Some(text) },
            "answer" => Direction::Answer { text },
            "stop" => Direction::Stop,
            _ => {
                ticket.comment(pull, COMMANDS.into());
                return true;
            }
        };
        self.obey(ticket, direction, &comment.author, pull);
        true
    }

    /// A refusal is answered where it was asked.
    pub(super) fn obey(&self, ticket: &mut Ticket, direction: Direction, who: &str, pull: Option<PullNumber>) {
        let is_rerun = matches!(direction, Direction::Retry { mode, .. } if mode != Retry::Unblock || ticket.state() != State::Blocked);
        let (most, mut changed) = (self.workflow.agent.max_retries_per_issue, ticket.clone());
        changed.counts.reruns += u32::from(is_rerun);
        let outcome = match is_rerun && changed.counts.reruns > most {
            true => Err(anyhow::anyhow!(
                "it has been run again {}, which is the limit; the operator can still retry it",
                text::count(most, "time")
            )),
            false => changed.obey(direction, who),
        };
        match outcome {
            Ok(()) => *ticket = changed,
            Err(refusal) => {
                ticket.note(&format!("Refused to {who}: {refusal:#}"));
                ticket.comment(pull, format!("kitty has not done that: {refusal:#}."));
            }
        }
    }
}
