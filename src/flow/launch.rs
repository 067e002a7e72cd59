//! Turning a flow and a goal into a plan.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::evolve::Variant;
use super::file::{self, Flow, OnFailure};
use super::{cycle, evolve};
use crate::board::{Act, Author, Back, Board, Check, Course, Cycle, Fence, Fields, Judge, NewTask, State, Step, Terms};
use crate::config::{Config, Key};
use crate::git::{Git, Layout};
use crate::protocol::PlanId;
use crate::step::{Scope, Steps};
use crate::util::{fs, text};
use crate::worktree::{self, Start};

const USUAL_RETURNS: u8 = 2;
const USUAL_ROUNDS: u8 = 5;
/// A person knows when to stop.
const RETURNS_FOR_A_PERSON: u8 = 100;
const LONGEST_NAME: usize = 40;
const LONGEST_GOAL: usize = 400_000;

/// What is asked of a flow.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Order {
    pub goal: String,
    pub name: Option<String>,
    /// For its reviews: the documents, or else the commit that the files are compared with, in place of HEAD.
    pub documents: Vec<String>,
    pub base: Option<String>,
    /// The goal holds all that is to be reviewed, and whoever gave it answers the reviewer.
    pub is_from_outside: bool,
    pub rounds: Option<u8>,
    /// For the steps that name none.
    pub role: Option<String>,
    pub terms: Terms,
}

pub struct Launched {
    pub plan: PlanId,
    pub folder: PathBuf,
    pub notes: Vec<String>,
}

/// Everything that its cards depend on besides its file.
pub(super) struct Occasion<'a> {
    pub order: &'a Order,
    pub head: Option<String>,
    pub variant: Option<Variant>,
    pub cycle: Option<Cycle>,
    pub digest: String,
}

impl Order {
    pub(super) fn digest(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(format!("{self:?}").as_bytes()) >> 12
    }

    pub fn name(&self) -> String {
        let whole =
            text::slug(self.name.as_deref().unwrap_or(self.goal.lines().next().unwrap_or_default())).to_lowercase();
        let name = String::from_iter(whole.chars().take(LONGEST_NAME)).trim_matches(['-', '_']).to_owned();
        if name.is_empty() { "untitled".into() } else { name }
    }

    pub fn rounds(&self, config: &Config) -> u8 {
        self.rounds
            .or(config.value::<u32>(Key::ReviewRounds).map(|rounds| rounds.min(100) as u8))
            .unwrap_or(USUAL_ROUNDS)
    }
}

impl Flow {
    /// The same order again takes up a run that has not ended. `None` is a loop with nothing to do.
    pub async fn launch(&self, steps: &Steps, order: &Order, cancel: &CancellationToken) -> Result<Option<Launched>> {
        let (scope, mut notes) = (&*steps.scope, Vec::new());
        let order = &Order { goal: scope.secrets.redact(text::printable(&order.goal).trim()).into(), ..order.clone() };
        ensure!(
            order.goal.len() <= LONGEST_GOAL,
            "that is over {} kB; put it in a file, and name that",
            LONGEST_GOAL / 1000
        );
        if let Some((plan, course)) = self.unfinished(scope, order)? {
            ensure!(
                *order == Order::default() || course.order == order.digest(),
                "a loop with other options is under way here. `kitty loop` alone goes on with it, and `kitty lkb plan abandon {plan}` drops it"
            );
            notes.extend(course.cycle.filter(|cycle| cycle.terms.push).map(|_| "This loop pushes each commit.".into()));
            notes
                .push(format!("Going on with plan {plan}, as it was begun. `kitty lkb plan abandon {plan}` drops it."));
            return Ok(Some(Launched { plan, folder: course.folder, notes }));
        }
        ensure!(
            !self.needs_goal() || !order.goal.is_empty(),
            "say what it is for, as in `kitty flow run {} \"GOAL\"`",
            self.name
        );
        let inside;
        let scope = if self.body.worktree {
            let (made, failure) = worktree::create_ready(steps, Some(&order.name()), Start::Branch, cancel).await?;
            notes.extend(
                [format!("It has the worktree {}, at {}.", made.name, made.path.display())].into_iter().chain(failure),
            );
            let within = made.scope(scope).await?;
            inside = Scope { board: within.board.clone().in_workspace(made.workspace), ..within };
            &inside
        } else {
            scope
        };
        let plan = if self.body.repeats {
            cycle::begin(scope, self, order).await?
        } else {
            let (head, variant) = (head_of(scope).await?, evolve::promoted(&scope.store, &scope.board, &self.name)?);
            Some(self.put_on_board(
                scope,
                Occasion { order, head, variant, cycle: None, digest: cycle::digest(scope.board.current()?.as_ref())? },
            )?)
        };
        Ok(plan.map(|plan| Launched { plan, folder: scope.paths.workspace.clone(), notes }))
    }

    /// The cards that it would make.
    pub fn preview(
        &self,
        config: &Config,
        board: &Board,
        order: &Order,
        variant: Option<Variant>,
    ) -> Result<Vec<NewTask>> {
        let order =
            &Order { goal: if order.goal.is_empty() { "GOAL".into() } else { order.goal.clone() }, ..order.clone() };
        let cycle = self.body.repeats.then(|| Cycle { terms: order.terms.clone(), ..Cycle::default() });
        self.cards(config, board, &Occasion { order, head: Some("HEAD".into()), variant, cycle, digest: String::new() })
    }

    fn unfinished(&self, scope: &Scope, order: &Order) -> Result<Option<(PlanId, Course)>> {
        if order.is_from_outside {
            return Ok(None);
        }
        let digest = order.digest();
        let is_same = |(plan, course): &(PlanId, Course)| {
            let is_here =
                if course.is_lasting { course.folder.is_dir() } else { course.workspace == scope.board.workspace };
            let is_meant = *order == Order::default() || course.order == digest || course.cycle.is_some();
            course.flow == self.name
                && is_here
                && is_meant
                && course.ending.is_none()
                && scope.board.plan(*plan).is_ok_and(|plan| plan.heading.state == State::Active)
        };
        Ok(scope.board.courses()?.into_iter().rfind(is_same))
    }

    pub(super) fn put_on_board(&self, scope: &Scope, occasion: Occasion) -> Result<PlanId> {
        let (cards, order) = (self.cards(&scope.config, &scope.board, &occasion)?, occasion.order);
        for document in &self.body.files {
            let path =
                crate::policy::resolve_loosely(&scope.paths.workspace.join(occasion.fill(&document.get_ref().path)));
            ensure!(path.starts_with(&scope.paths.workspace), "{} leads out of the workspace", document.get_ref().path);
            if !path.exists() {
                let made = std::fs::create_dir_all(path.parent().unwrap_or(&path));
                made.and_then(|()| fs::replace(&path, occasion.fill(&document.get_ref().text).as_bytes(), fs::SHARED))
                    .with_context(|| format!("cannot create {}", path.display()))?;
            }
        }
        let (steps, board) = (self.steps(), scope.board.at_root());
        let own = self.body.writable.as_ref().map(|fence| {
            let Fence { paths, until, .. } = fence.get_ref();
            let paths =
                board.origin(Author::Person).patterns(&Vec::from_iter(paths.iter().map(|path| occasion.fill(path))))?;
            let until = until.as_ref().and_then(|id| steps.iter().find(|step| step.is_called(id)));
            anyhow::Ok(Fence { paths, until: until.map(|step| last_label(step, &cards)), ..Fence::default() })
        });
        let given =
            (!order.terms.paths.is_empty()).then(|| Fence { paths: order.terms.paths.clone(), ..Fence::default() });
        let (kind, title) = match &occasion.cycle {
            Some(cycle) => (format!("Cycle {}", cycle.number), occasion.order.goal.lines().next()),
            None => (
                self.name.clone(),
                Some(order.name.as_deref().unwrap_or(&order.goal)).and_then(|goal| goal.lines().next()),
            ),
        };
        let title = title.map_or(kind.clone(), |title| format!("{kind}: {title}"));
        let course = Course {
            flow: self.name.clone(),
            name: order.name(),
            goal: text::both_ends(&order.goal, 4000).into(),
            workspace: scope.board.workspace,
            folder: scope.paths.workspace.clone(),
            is_lasting: self.body.worktree && !self.body.repeats,
            workers: self.body.workers.unwrap_or(1),
            rounds: order.is_from_outside.then(|| order.rounds(&scope.config)),
            roles: self.roles.clone(),
            order: occasion.cycle.as_ref().map_or(order.digest(), |cycle| cycle.order),
            fence: given.or(own.transpose()?).or(occasion.cycle.as_ref().map(|_| Fence::default())),
            variant: occasion.variant.map(|variant| variant.id),
            cycle: occasion.cycle,
            began: Timestamp::now(),
            ending: None,
        };
        Ok(scope.board.launch(&title, &course, cards)?.heading.id)
    }

    /// A step is one card, or two if its check is for someone else to give or can send work back.
    fn cards(&self, config: &Config, board: &Board, occasion: &Occasion) -> Result<Vec<NewTask>> {
        let (steps, roles, board) = (occasion.adjust(self.steps()), self.roles(&config.paths), board.at_root());
        let (order, origin) = (occasion.order, board.origin(Author::Person));
        let fill = |text: &Option<String>| text.as_deref().map(|text| occasion.fill(text.trim()));
        let mut groups = Vec::new();
        for step in &steps {
            let (title, judge) = (fill(&step.title).unwrap_or(step.id.clone()), step.judge());
            let card = |label: String, subject: String, act| {
                let mut card =
                    Fields { id: Some(label), subject: Some(text::headline(&subject, 200)), ..Fields::default() }
                        .into_task(origin)?;
                card.task.step = Some(Step { act, ..Step::default() }.into());
                anyhow::Ok(card)
            };
            let mut group = vec![card(step.id.clone(), title.clone(), step.act(occasion))?];
            if let (Some(role), NewTask { task, .. }) = (step.role(), &mut group[0]) {
                (task.role, task.description) = (Some(role.to_lowercase()), fill(&step.prompt).unwrap_or_default());
                if let Some(own) = &mut task.step {
                    (own.model, own.input, own.is_on_demand) = (step.model.clone(), fill(&step.input), step.on_demand);
                }
            }
            let can_mend = step.on_failure.is_none() && roles.named(step.role().unwrap_or("worker"))?.can_write();
            if step.prompt.is_some() && judge.is_some_and(|judge| judge != Judge::Shell || !can_mend) {
                let verb = ["Check", "Approve", "Review"][judge.unwrap_or_default() as usize];
                group.push(NewTask {
                    after: vec![step.id.clone()],
                    ..card(check_label(step), format!("{verb}: {title}"), Act::Check)?
                });
            }
            let is_split = group.len() > 1;
            let task = &mut group[usize::from(is_split)].task;
            let is_review = judge == Some(Judge::Reviewer);
            task.paths = match is_review && !order.documents.is_empty() {
                true => order.documents.clone(),
                false => origin.patterns(&Vec::from_iter(step.paths.iter().map(|path| occasion.fill(path))))?,
            };
            task.check = match judge {
                Some(Judge::Shell) => {
                    Fields { check: fill(&step.check), ..Fields::default() }.into_patch(origin)?.check.flatten()
                }
                other => other.map(Check::by),
            };
            task.description = fill(&step.review).unwrap_or(std::mem::take(&mut task.description));
            let (to_itself, usual) = match judge {
                Some(Judge::Person) => (is_split, RETURNS_FOR_A_PERSON),
                Some(Judge::Reviewer) => (is_split, order.rounds(config).saturating_sub(1)),
                _ => (false, USUAL_RETURNS),
            };
            let on_failure =
                step.on_failure.clone().or(to_itself.then(|| OnFailure { back_to: step.id.clone(), times: None }));
            let Some(own) = &mut task.step else { continue };
            own.back = on_failure.filter(|_| !order.is_from_outside).and_then(|OnFailure { back_to, times }| {
                Some(Back {
                    to: steps.iter().find(|step| step.is_called(&back_to))?.id.clone(),
                    times_left: times.unwrap_or(usual),
                })
            });
            let is_of_a_diff = is_review && task.paths.is_empty() && !order.is_from_outside;
            own.against = fill(&step.against).or(order.base.clone().or(occasion.head.clone()).filter(|_| is_of_a_diff));
            groups.push(group);
        }
        let before = file::prerequisites(&steps).map_err(|file::Fault(_, why)| anyhow::anyhow!(why))?;
        let labels = Vec::from_iter(steps.iter().zip(&groups).map(|(step, group)| last_label(step, group)));
        for (group, before) in groups.iter_mut().zip(before) {
            group[0].after = before.iter().map(|place| labels[*place].clone()).collect();
        }
        Ok(groups.into_iter().flatten().collect())
    }
}

impl file::Step {
    fn act(&self, occasion: &Occasion) -> Act {
        match self {
            Self { prompt: Some(_), .. } => Act::Work,
            Self { run: Some(command), .. } => Act::Run(occasion.fill(command)),
            Self { cards: Some(folder), .. } => Act::Cards(occasion.fill(folder)),
            Self { gate: true, .. } => Act::Gate,
            Self { commit: true, .. } => Act::Commit,
            _ => Act::Check,
        }
    }
}

impl Occasion<'_> {
    fn fill(&self, template: &str) -> String {
        let (name, head) = (self.order.name(), self.head.as_deref().unwrap_or("HEAD"));
        let (number, reviewed) = self.cycle.as_ref().map_or((1, head), |cycle| (cycle.number, &cycle.reviewed));
        let slots = [
            ("goal", &*self.order.goal),
            ("board", &self.digest),
            ("name", &name),
            ("head", head),
            ("reviewed", reviewed),
            ("cycle", &number.to_string()),
        ];
        text::fill(template, &slots)
    }

    /// With a variant's changes, and what a loop adds or leaves out this time.
    fn adjust(&self, mut steps: Vec<file::Step>) -> Vec<file::Step> {
        self.variant.iter().for_each(|variant| variant.apply(&mut steps));
        for step in steps.iter_mut().filter(|step| step.prompt.is_some() && step.role.is_none()) {
            step.role.clone_from(&self.order.role);
        }
        let Some(cycle @ Cycle { terms, .. }) = &self.cycle else { return steps };
        for place in (1..steps.len()).rev() {
            steps[place].after = steps[place].after.take().or(Some(vec![steps[place - 1].id.clone()]));
        }
        while let Some(place) =
            steps.iter().position(|step| step.every.is_some_and(|every| !cycle::is_due(cycle, every)))
        {
            let gone = steps.remove(place);
            for after in steps.iter_mut().filter_map(|step| step.after.as_mut()) {
                if after.extract_if(.., |id| gone.is_called(id)).count() > 0 {
                    after.extend(gone.after.iter().flatten().cloned());
                }
            }
        }
        if let Some(first) = steps.iter_mut().find(|step| step.prompt.is_some()).filter(|_| terms.input.is_some()) {
            first.input.clone_from(&terms.input);
        }
        let afterwards = terms.after.iter().zip(1..);
        steps.extend(afterwards.map(|(command, number)| file::Step {
            id: format!("after-{number}"),
            run: Some(command.clone()),
            ..file::Step::default()
        }));
        steps
    }
}

fn check_label(step: &file::Step) -> String {
    format!("{}/check", step.id)
}

/// Of the card that ends the step.
fn last_label(step: &file::Step, cards: &[NewTask]) -> String {
    Some(check_label(step))
        .filter(|label| cards.iter().any(|card| card.name.as_ref() == Some(label)))
        .unwrap_or(step.id.clone())
}

pub(super) async fn head_of(scope: &Scope) -> Result<Option<String>> {
    let workspace = &scope.paths.workspace;
    if Layout::of(workspace).is_some() { Git::at(workspace).commit_of("HEAD").await } else { Ok(None) }
}
