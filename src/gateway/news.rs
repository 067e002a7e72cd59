//! What chats are told unasked: that work has finished, has failed, or needs them.

use anyhow::Result;

use super::Gateway;
use crate::messaging::{Batch, Button, Content, Conversation, Peer, Progress, Service, Switches, Watch};
use crate::orchestrator::{Docket, State, Summary};
use crate::protocol::{Question, QuestionKind};
use crate::runtime::transcript;
use crate::util::text;

impl Gateway {
    /// People get `words`. A webhook is a whole team's, so it gets only the `headline`.
    pub(super) fn announce(
        &self,
        batch: &Batch,
        listener: Option<&Peer>,
        headline: &str,
        words: &str,
        buttons: &[Button],
    ) -> Result<()> {
        let (settings, Switches(on)) = (self.settings(), batch.tie()?);
        for service in on.into_keys().filter(|service| settings.has(*service)) {
            match service.is_two_way() {
                false => batch.say(&Peer { service, ..Peer::default() }, headline, &[])?,
                // WeChat takes nothing for someone who has not written yet.
                true if listener.is_none() => {
                    let mut peers = batch
                        .peers(service, &settings)?
                        .into_iter()
                        .filter(|peer| service != Service::Wechat || !peer.thread.is_empty());
                    peers.try_for_each(|peer| batch.say(&peer, words, buttons))?;
                }
                true => {}
            }
        }
        listener.map_or(Ok(()), |peer| batch.say(peer, words, buttons))
    }

    pub(super) fn pass_on_issues(&self, docket: &Docket) -> Result<()> {
        let watch: Watch = self.postbox.tie()?;
        let (changes, last) = docket.arrivals_after(watch.told)?;
        if last == watch.told {
            return Ok(());
        }
        self.postbox.write(|batch| {
            for (headline, words) in changes.iter().filter_map(news_of) {
                self.announce(batch, None, &headline, &format!("{headline}\n{words}"), &[])?;
            }
            batch.change(|now: &mut Watch| now.told = if now.folder == watch.folder { last } else { now.told })
        })?;
        self.stir();
        Ok(())
    }
}

fn news_of(issue: &Summary) -> Option<(String, String)> {
    let (id, result) = (&issue.id, issue.pull_request.as_ref().unwrap_or(&issue.branch));
    let (what, more) = match issue.state {
        State::Waiting => {
            ("has a question", format!("{}\nAnswer with /issue clarify {id} YOUR ANSWER", issue.question.as_ref()?))
        }
        State::PendingReview => ("waits for review", format!("{result}\nSee it with /issue review {id}")),
        State::Completed => ("is completed", result.clone()),
        State::Failed | State::VerificationFailed | State::Abandoned if issue.needs_person => {
            ("has failed", text::both_ends(&issue.reason, 1000).into())
        }
        _ => return None,
    };
    Some((format!("Issue {id} {what}: {}", text::headline(&issue.title, 100)), more))
}

/// Each button names the question, so it can answer no other.
pub fn pose(question: &Question) -> (String, Vec<Button>) {
    let (id, asker) = (question.id, question.asker.as_deref().unwrap_or("The agent"));
    let button = |label: &str, command: String| Button { label: text::headline(label, 60), command };
    if question.kind == QuestionKind::Choice {
        let listed =
            String::from_iter(question.choices.iter().zip(1..).map(|(choice, number)| format!("\n{number}. {choice}")));
        let buttons =
            question.choices.iter().zip(1..).map(|(choice, number)| button(choice, format!("/choose {id} {number}")));
        return (
            format!("{asker} asks: {}{listed}\nYour next message answers it.", question.action),
            buttons.collect(),
        );
    }
    let words = format!(
        "{asker} needs your approval:\n{}\n{}",
        transcript::fenced(&text::escaped(&question.action)),
        question.reasons.join("\n")
    );
    (words, vec![button("Approve", format!("/approve {id}")), button("Deny", format!("/deny {id}"))])
}

impl Conversation {
    pub(super) fn end_marks(&mut self, batch: &Batch, progress: Progress) -> Result<()> {
        self.marked.drain(..).try_for_each(|(peer, message)| batch.put(&peer, Content::Mark { message, progress }))
    }
}
