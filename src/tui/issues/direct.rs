//! What can be done with an issue. Each action runs the command that the shell has for it.

use super::Issues;
use crate::orchestrator::{Docket, State};
use crate::tui::component::{Cx, Effect};
use crate::tui::dialog::{Ask, Entry, Picker};
use crate::tui::look::{Offers, actions};

actions! {
    /// The Issues pane
    Triage in "issues" {
        /// Follow this issue's log
        Open,
        /// Show all that is known of it
        Show,
        /// Show what its branch changes
        Changes,
        /// Show its workspace's folder
        Workspace,
        /// Answer its question, or give its agent a hint
        Message,
        /// Put its question to the issue's author
        Forward,
        /// Pause it, or let it go on
        Pause,
        /// Stop it
        Stop,
        /// Pause it, and open its session
        Takeover,
        /// Approve its work, or send that back
        Review,
        /// Pass on or dismiss the feedback that waits
        Feedback,
        /// Run it again
        Retry,
        /// Open its pull request, or the issue, in the browser
        Visit,
        /// Add a local issue
        New,
        /// Start or stop the daemon
        Daemon,
    }
}

impl Issues {
    pub(super) fn offer_actions(&self, offers: &mut Offers) {
        if let Some(issue) = self.issue() {
            let (state, has_begun) = (issue.state, issue.session.is_some());
            let is_live = state.is_under_way() || issue.retry_at.is_some();
            let hints = [
                (is_live, Triage::Message, if issue.question.is_some() { "answer" } else { "hint" }),
                (state == State::PendingReview, Triage::Review, "review"),
                (issue.feedback > 0, Triage::Feedback, "feedback"),
                (!is_live || state == State::Blocked, Triage::Retry, "retry"),
                (is_live, Triage::Pause, if state == State::Paused { "go on" } else { "pause" }),
                (has_begun, Triage::Takeover, "take over"),
                (is_live, Triage::Stop, "stop"),
                (state == State::Waiting && !issue.url.is_empty(), Triage::Forward, "ask the author"),
                (has_begun, Triage::Changes, "diff"),
                (!issue.url.is_empty(), Triage::Visit, "browser"),
                (true, Triage::Show, "details"),
            ];
            hints
                .into_iter()
                .filter(|(applies, ..)| *applies)
                .for_each(|(_, action, label)| offers.hint(action, label));
            offers.add(&[Triage::Workspace, Triage::Retry]);
        }
        offers.hint(Triage::New, "new");
        offers.hint(Triage::Daemon, if self.feed.seen.health.is_running { "stop daemon" } else { "start daemon" });
    }

    pub(super) fn take_over(&mut self, name: &str, cx: &mut Cx) {
        let (runtime, name) = (self.runtime.clone(), name.to_owned());
        self.takeover = Some(cx.tasks.drive(async move || Docket::of(&runtime)?.take_over(&name, &runtime).await));
    }

    pub(super) fn triage(&mut self, action: Triage, cx: &mut Cx) {
        let issue = self.issue().cloned();
        let id = issue.as_ref().map(|issue| issue.id.0.clone()).unwrap_or_default();
        let choice = |label: &str, verb, options: &[&str]| {
            let words = command(verb, options, &[&id]);
            Entry::new(label, move |cx| cx.emit(Effect::Run(words.clone())))
        };
        // The text is the last word, or the value of `option`.
        let asking = |title: String, note: String, verb: &'static str, option: &'static str| {
            let id = id.clone();
            move |cx: &mut Cx| {
                let id = id.clone();
                cx.open(Ask::new(title.clone(), note.clone(), move |text, cx| {
                    cx.emit(Effect::Close);
                    cx.emit(Effect::Run(match (verb, option) {
                        ("add", _) => command(verb, &[], &[text]),
                        (_, "") => command(verb, &[], &[&id, text]),
                        _ => command(verb, &[&format!("{option}={text}")], &[&id]),
                    }));
                    Ok(())
                }));
            }
        };
        let leave = || Entry::new("Leave it", |_| {});
        match (action, issue) {
            (Triage::New, _) => asking("A new issue".into(), "What is to be done?".into(), "add", "")(cx),
            (Triage::Daemon, _) if self.feed.seen.health.is_running => {
                let entries = [Entry::running("Stop it", &["orchestrator", "server", "stop"]), leave()];
                cx.open(Picker::new("Stop the daemon?", entries).note("What is running goes on at the next start."));
            }
            (Triage::Daemon, _) => cx.run(&["orchestrator", "server", "start"]),
            (_, None) => {}
            (Triage::Open, Some(issue)) => self.open(issue.id, cx),
            (Triage::Takeover, _) => self.take_over(&id, cx),
            (Triage::Show | Triage::Changes | Triage::Workspace, _) => {
                let verb =
                    [(Triage::Show, "show"), (Triage::Changes, "diff")].into_iter().find(|(own, _)| *own == action);
                choice("", verb.map_or("workspace", |(_, verb)| verb), &[]).choose(cx);
                cx.emit(Effect::Focus(crate::tui::chat::TITLE));
            }
            (Triage::Message, Some(issue)) => match issue.question {
                Some(question) => asking(format!("Answer issue {id}"), question, "clarify", "")(cx),
                None => asking(
                    format!("A hint for issue {id}"),
                    "Its agent reads this before its next step.".into(),
                    "inject",
                    "",
                )(cx),
            },
            (Triage::Forward, _) => choice("", "clarify", &["--forward-to-author"]).choose(cx),
            (Triage::Pause, Some(issue)) => {
                choice("", if issue.state == State::Paused { "resume" } else { "pause" }, &[]).choose(cx)
            }
            (Triage::Stop, Some(issue)) => cx.open(
                Picker::new(format!("Stop issue {id}?"), [choice("Stop it", "stop", &[]), leave()]).note(issue.title),
            ),
            (Triage::Review, Some(issue)) => {
                let send_back = Entry::new(
                    "Send it back",
                    asking(format!("Send back issue {id}"), "What is to change?".into(), "review", "--reject"),
                );
                cx.open(
                    Picker::new(
                        format!("Review issue {id}"),
                        [choice("Approve it", "review", &["--approve"]), send_back, leave()],
                    )
                    .note(issue.title),
                );
            }
            (Triage::Feedback, _) => {
                let entries = [
                    choice("Have its agent deal with it", "feedback", &["--approve"]),
                    choice("Dismiss it", "feedback", &["--dismiss"]),
                    leave(),
                ];
                cx.open(Picker::new(format!("The feedback on issue {id}"), entries));
            }
            (Triage::Retry, Some(issue)) => {
                let unblock =
                    (issue.state == State::Blocked).then(|| choice("Unblock it", "retry", &["--mode=unblock"]));
                let entries = [
                    choice("Go on where it was", "retry", &[]),
                    Entry::new(
                        "Go on, with instructions",
                        asking(format!("Follow up on issue {id}"), "What is to be done?".into(), "retry", "--message"),
                    ),
                    choice("Start afresh on a new branch, and close any pull request", "retry", &["--mode=reset"]),
                ];
                cx.open(
                    Picker::new(format!("Run issue {id} again"), unblock.into_iter().chain(entries)).note(issue.title),
                );
            }
            (Triage::Visit, Some(issue)) => cx.visit(&issue.pull_request.unwrap_or(issue.url)),
        }
    }
}

/// An id or a text can start with a dash.
fn command(verb: &str, options: &[&str], operands: &[&str]) -> Vec<String> {
    [&["orchestrator", "issue", verb], options, &["--"], operands].concat().into_iter().map(String::from).collect()
}
