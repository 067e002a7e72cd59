//! After the gate: committing, pushing, and opening or updating the pull request.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::{Branch, Options, Plan, Remote, report};
use crate::forge::{Forge, Pull, PullNumber, State};
use crate::util::{fs, text};

/// How the pull request is to be reached.
#[derive(Default)]
pub struct Delivery {
    forge: Option<Arc<dyn Forge>>,
    /// The one that is open already.
    pub pull: Option<Pull>,
    /// The remote has the branch at this commit.
    pushed: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Shipped {
    pub commit: String,
    pub is_pushed: bool,
    pub pull: Option<PullNumber>,
    pub url: Option<String>,
    pub is_new: bool,
    pub report: PathBuf,
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    plan: &'a Plan,
    commit: &'a str,
    url: Option<&'a str>,
}

impl Branch<'_> {
    /// Asks the remote and the forge, and adds the blockers that only they know of.
    pub(super) async fn consult(&self, plan: &mut Plan) -> Result<Delivery> {
        let Some(remote) = &self.remote else { return Ok(Delivery::default()) };
        let own = format!("refs/heads/{}", self.name);
        let listing = remote.git.run(&["ls-remote", &remote.name, &own]).await?;
        let pushed = listing.lines().find_map(|line| Some(line.strip_suffix(&own)?.strip_suffix('\t')?.to_owned()));
        if let Some(pushed) = &pushed
            && !self.git.is_ancestor(pushed, &self.head).await?
        {
            let (remote, branch) = (&remote.name, &self.name);
            plan.block("remote_ahead", format!("{remote} has commits on {branch} that are not here, and kitty never forces; run `git pull --no-rebase {remote} {branch}`"));
        }
        if self.upstream.as_ref().is_none_or(|upstream| upstream.place.is_none()) {
            return Ok(Delivery { pushed, ..Delivery::default() });
        }
        let (forge, mut pull) = (self.forge().await?, None);
        let needs_no_token = forge.push_options(None, None, &plan.target).is_some();
        if !needs_no_token {
            forge.api().ensure_can_write()?;
        }
        if !needs_no_token || forge.api().place.site.tokens().take(2).any(|token| token.value.is_some()) {
            pull = forge.open_pull(&self.as_head()).await?;
            if let (None, Some(number)) = (&pull, self.record.pull) {
                let earlier = forge.pull(number).await?;
                // A branch that is gone from the remote is being used afresh, unless it would bring the same commits again.
                let is_same = pushed.is_some()
                    || self.git.is_ancestor(&earlier.commit, &self.head).await?
                        && !self.git.is_ancestor(&earlier.commit, &self.base.commit).await?;
                let mut block = |advice| {
                    plan.block("pull_closed", format!("this branch's pull request, {}, is {advice}", earlier.url))
                };
                match earlier.state {
                    State::Open => pull = Some(earlier),
                    State::Merged if is_same => block("merged; go on in a new branch"),
                    State::Closed if pushed.is_some() => block("closed; reopen it, or go on in a new branch"),
                    _ => {}
                }
            }
        }
        if let Some(Pull { url, target, .. }) = pull.as_ref().filter(|pull| pull.target != plan.target) {
            plan.block(
                "pull_target",
                format!("{url} is for {target}, and not for {}; add --base {target}, or change it there", plan.target),
            );
        }
        Ok(Delivery { forge: Some(forge), pull, pushed })
    }

    /// The plan must have no blockers.
    pub async fn commit_checked(&mut self, plan: &Plan) -> Result<()> {
        ensure!(plan.blockers.is_empty(), "the gate has not been passed");
        let on_branch =
            self.git.ask(&["symbolic-ref", "--quiet", "HEAD"]).await? == Some(format!("refs/heads/{}", self.name));
        ensure!(
            on_branch
                && self.git.commit_of("HEAD").await?.as_ref() == Some(&self.head)
                && self.present_tree().await? == plan.tree,
            "the work has changed since it was checked, so nothing was committed or pushed; finish it again"
        );
        if let Some(message) = &plan.message {
            let parent = self.head.clone();
            self.commit(message).await.context("nothing was pushed")?;
            let made =
                self.git.run(&["rev-parse", &format!("{}^{{tree}}", self.head), &format!("{}^@", self.head)]).await?;
            ensure!(
                made == format!("{}\n{parent}", plan.tree),
                "the commit is not what was checked, perhaps because of a hook, so nothing was pushed; finish it again"
            );
        }
        Ok(())
    }

    /// The same, and then all that follows.
    pub async fn deliver(&mut self, plan: &Plan, delivery: Delivery, options: &Options) -> Result<Shipped> {
        self.commit_checked(plan).await?;
        let scope = &self.steps.scope;
        let report = scope.paths.home.join(format!("reports/{}-{:.12}.json", scope.board.project.0, self.head));
        let save = |commit: &str, url: Option<&str>| {
            fs::create_private_dir(report.parent().unwrap_or(&report))?;
            let text = text::pretty_json(&scope.secrets.redacted(&Report { plan, commit, url })?)?;
            fs::replace(&report, text.as_bytes(), fs::PRIVATE)
                .with_context(|| format!("cannot save {}", report.display()))
        };
        save(&self.head, None)?;
        let is_new = delivery.pull.is_none() && (self.record.pull.is_none() || delivery.pushed.is_none());
        if let Some(remote) = self.remote.clone() {
            let pull = self.publish(&remote, plan, delivery, options, is_new).await?;
            (self.record.pull, self.record.url) = pull.unzip();
        }
        self.save()?;
        save(&self.head, self.record.url.as_deref())?;
        Ok(Shipped {
            commit: self.head.clone(),
            is_pushed: self.remote.is_some(),
            pull: self.record.pull,
            url: self.record.url.clone(),
            is_new,
            report,
        })
    }

    async fn publish(
        &self,
        remote: &Remote,
        plan: &Plan,
        delivery: Delivery,
        options: &Options,
        is_new: bool,
    ) -> Result<Option<(PullNumber, String)>> {
        let (Delivery { forge, pull, pushed }, secrets) = (delivery, &self.steps.scope.secrets);
        // What people have written in an open one stays, unless they give new words.
        let title = pull.as_ref().filter(|_| options.title.is_none()).map_or(&plan.title, |pull| &pull.title);
        let words = pull.as_ref().filter(|_| options.body.is_none()).map_or(&plan.body, |pull| &pull.body);
        let body = report::put_in(words, &secrets.redact(&report::markdown(plan, &self.head)));
        let is_known = is_new || pull.is_some();
        let target = &plan.target;
        let push_options = forge.as_ref().and_then(|forge| {
            forge.push_options(
                (is_known || options.title.is_some()).then_some(title),
                (is_known || options.body.is_some()).then_some(&body),
                target,
            )
        });
        let has_news = pushed.as_ref() != Some(&self.head);
        let said = if has_news {
            self.push(remote, push_options.as_deref().unwrap_or_default()).await?
        } else {
            String::new()
        };
        self.note_pushed(remote).await?;
        let Some(forge) = forge else { return Ok(None) };
        let known = pull.as_ref().map(|pull| (pull.number, pull.url.clone()));
        let recorded = self.record.pull.zip(self.record.url.clone()).filter(|_| !is_new);
        if push_options.is_some() && (has_news || forge.api().ensure_can_write().is_err()) {
            let place = &forge.api().place;
            let by_hand = format!(
                "{}/{}/-/merge_requests/new?merge_request%5Bsource_branch%5D={}",
                place.site.url,
                place.project,
                text::percent_encoded(&self.name)
            );
            let why = || {
                format!(
                    "the branch is pushed, but that opened no merge request. Push another commit, or open one at {by_hand}\n{said}"
                )
            };
            return known.or(named_in(&said)).or(recorded).with_context(why).map(Some);
        }
        let again = "the branch is pushed, but its pull request is not done; finish it again to carry on";
        match pull {
            Some(pull) if (&pull.title, &pull.body) == (title, &body) => Ok(known),
            Some(ref pull) => forge.update_pull(pull.number, title, &body).await.context(again).map(|()| known),
            None => forge
                .create_pull(&self.as_head(), target, title, &body)
                .await
                .context(again)
                .map(|pull| Some((pull.number, pull.url))),
        }
    }

    /// Just the commit that was checked, to just this branch, whatever the person's settings would add. Returns what the remote said.
    async fn push(&self, remote: &Remote, options: &[String]) -> Result<String> {
        (self.onlooker.tell)(&format!("> push {} to {}", self.name, remote.name));
        let git = self
            .with_hooks(&remote.git)
            .await?
            .with_setting(format!("remote.{}.mirror", remote.name), "false")
            .with_setting("push.pushOption", "");
        let refspec = format!("{}:refs/heads/{}", self.head, self.name);
        let mut words = vec!["push", "--quiet", "--no-follow-tags", "--recurse-submodules=check"];
        words.extend(options.iter().flat_map(|option| ["--push-option", option]).chain([&*remote.name, &refspec]));
        let output =
            git.succeed(&words).await.context("the work is committed but not pushed; finish it again to carry on")?;
        Ok(String::from_utf8_lossy(&output.stderr).trim().into())
    }

    /// So that `git pull` works, and the commits count as safe even in a clone of one branch.
    async fn note_pushed(&self, remote: &Remote) -> Result<()> {
        self.git.run(&["update-ref", &remote.tracking(&self.name), &self.head]).await?;
        let branch = &self.name;
        self.git.run(&["config", &format!("branch.{branch}.remote"), &remote.name]).await?;
        self.git.run(&["config", &format!("branch.{branch}.merge"), &format!("refs/heads/{branch}")]).await.map(drop)
    }
}

/// The merge request that GitLab names in its answer to a push.
fn named_in(said: &str) -> Option<(PullNumber, String)> {
    said.split_whitespace()
        .find_map(|word| Some((PullNumber(word.rsplit_once("/merge_requests/")?.1.parse().ok()?), word.to_owned())))
}
