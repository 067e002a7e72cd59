//! Variants of a flow's models and prompts, and how each has fared. A variant has no field for anything else.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::Flow;
use super::file::Step;
use crate::board::{Board, Ending, VariantId};
use crate::config::{Key, asset};
use crate::step::Scope;
use crate::store::{Store, bodies};
use crate::util::text;

/// The share of cycles that try something new.
const EXPLORATION: f64 = 0.3;
const NEIGHBOURS: usize = 3;
const LONGEST_PROMPT: usize = 8000;

/// This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variant {
    pub id: VariantId,
    /// `None` is the flow as it is written.
    pub parent: Option<VariantId>,
    pub generation: u32,
    /// How it differs from its parent.
    pub note: String,
    pub changes: Changes,
    pub is_promoted: bool,
}

/// By step.
pub type Changes = BTreeMap<String, Change>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Change {
    pub model: Option<String>,
    pub prompt: Option<String>,
}

#[derive(Serialize)]
pub struct Score {
    /// `None` is the flow as it is written.
    pub variant: Option<Variant>,
    pub runs: usize,
    pub failures: usize,
    /// The share of its checks that passed. This and the next three are `None` with no run.
    pub quality: Option<f64>,
    pub dollars: Option<f64>,
    pub seconds: Option<f64>,
    pub fitness: Option<f64>,
    pub novelty: f64,
}

/// A reviewer is part of a gate, and so is not for a variant to change.
fn is_open(step: &Step) -> bool {
    step.prompt.is_some()
}

impl Variant {
    pub(super) fn apply(&self, steps: &mut [Step]) {
        for step in steps.iter_mut().filter(|step| is_open(step)) {
            let Change { model, prompt } = self.changes.get(&step.id).cloned().unwrap_or_default();
            (step.model, step.prompt) = (model.or(step.model.take()), prompt.or(step.prompt.take()));
        }
    }
}

/// Oldest first.
fn variants(store: &Store, board: &Board, flow: &str) -> Result<Vec<Variant>> {
    let sql = "SELECT json_set(body, '$.id', id) FROM variants WHERE project = ? AND flow = ? ORDER BY id";
    store.read(|db| bodies(db, sql, params![board.project.0, flow]))
}

pub fn find(scope: &Scope, flow: &str, id: VariantId) -> Result<Variant> {
    let found = variants(&scope.store, &scope.board, flow)?.into_iter().find(|variant| variant.id == id);
    found.with_context(|| format!("{flow} has no variant {}; `kitty evolve list` shows them", id.0))
}

pub fn promoted(store: &Store, board: &Board, flow: &str) -> Result<Option<Variant>> {
    Ok(variants(store, board, flow)?.into_iter().find(|variant| variant.is_promoted))
}

/// `None` goes back to the flow as it is written.
pub fn promote(scope: &Scope, flow: &str, id: Option<VariantId>) -> Result<()> {
    id.map(|id| find(scope, flow, id)).transpose()?;
    let sql = "UPDATE variants SET body = json_set(body, '$.is_promoted', json(iif(id IS ?, 'true', 'false'))) WHERE project = ? AND flow = ?";
    scope.store.write(|db| Ok(_ = db.execute(sql, params![id.map(|id| id.0), scope.board.project.0, flow])?))
}

pub fn scores(scope: &Scope, flow: &str) -> Result<Vec<Score>> {
    let (courses, all) = (
        scope.board.courses()?,
        Vec::from_iter([None].into_iter().chain(variants(&scope.store, &scope.board, flow)?.into_iter().map(Some))),
    );
    let score = |(place, variant): (usize, &Option<Variant>)| {
        let own = courses
            .iter()
            .filter(|(_, course)| course.flow == flow && course.variant == variant.as_ref().map(|variant| variant.id));
        let runs = Vec::from_iter(own.filter_map(|(_, course)| course.ending));
        let mean =
            |of: fn(&Ending) -> f64| (!runs.is_empty()).then(|| runs.iter().map(of).sum::<f64>() / runs.len() as f64);
        let others = all.iter().enumerate().filter(|(other, _)| *other != place);
        let mut distances = Vec::from_iter(others.map(|(_, other)| distance(variant.as_ref(), other.as_ref())));
        distances.sort_by(f64::total_cmp);
        distances.truncate(NEIGHBOURS);
        Score {
            variant: variant.clone(),
            runs: runs.len(),
            failures: runs.iter().filter(|run| !run.is_complete).count(),
            quality: mean(quality),
            dollars: mean(|run| run.dollars),
            seconds: mean(|run| run.seconds),
            fitness: mean(|run| {
                0.5 * quality(run) - 0.3 * run.dollars - 0.0002 * run.seconds - if run.is_complete { 0.0 } else { 0.4 }
            }),
            novelty: distances.iter().sum::<f64>() / distances.len().max(1) as f64,
        }
    };
    Ok(all.iter().enumerate().map(score).collect())
}

/// For a cycle: one that has not been tried, or else one that is drawn, or now and then a new child of that.
pub(super) fn choose(scope: &Scope, flow: &Flow) -> Result<Option<Variant>> {
    let scores = scores(scope, &flow.name)?;
    match scores.iter().find(|score| score.runs == 0) {
        Some(untried) => Ok(untried.variant.clone()),
        None if scores.len() == 1 || fastrand::f64() < EXPLORATION => {
            let models = Vec::from_iter(scope.config.list(Key::EvolveModels).map(String::from));
            mutate(scope, flow, draw(&scores), &models).map(Some)
        }
        None => Ok(draw(&scores)),
    }
}

/// The fitter and the less like the others, the likelier.
pub fn draw(scores: &[Score]) -> Option<Variant> {
    let weight = |score: &Score| (5.0 * (0.7 * score.fitness.unwrap_or_default() + 0.3 * score.novelty)).exp();
    let mut left = fastrand::f64() * scores.iter().map(weight).sum::<f64>();
    let is_reached = |score: &&Score| {
        left -= weight(score);
        left <= 0.0
    };
    scores.iter().find(is_reached)?.variant.clone()
}

/// One step gets another of `models`, or a further piece of advice.
pub fn mutate(scope: &Scope, flow: &Flow, parent: Option<Variant>, models: &[String]) -> Result<Variant> {
    let (advice, mut options) = (asset!("prompts/advice.md").text(&scope.paths.home)?, Vec::new());
    for step in open_steps(flow, parent.as_ref()) {
        let prompt = step.prompt.unwrap_or_default();
        let (other_model, further_line) = (
            fastrand::choice(Vec::from_iter(models.iter().filter(|model| step.model.as_ref() != Some(model)))),
            fastrand::choice(Vec::from_iter(advice.lines().filter(|line| !prompt.contains(line)))),
        );
        options.extend(other_model.map(|model| {
            (step.id.clone(), Change { model: Some(model.clone()), prompt: None }, format!("uses {model}"))
        }));
        options.extend(further_line.map(|line| {
            (
                step.id,
                Change { model: None, prompt: Some(format!("{}\n\n{line}", prompt.trim())) },
                format!("adds \"{line}\""),
            )
        }));
    }
    let (step, change, words) = fastrand::choice(options).context("nothing is left to vary; name further models")?;
    add(scope, flow, parent, format!("random: {step} {words}"), [(step, change)].into())
}

/// What a model needs in order to propose a child of `parent`.
pub fn question(scope: &Scope, flow: &Flow, parent: Option<&Variant>, models: &[String]) -> Result<String> {
    let steps = Changes::from_iter(
        open_steps(flow, parent).map(|step| (step.id, Change { model: step.model, prompt: step.prompt })),
    );
    let record = Vec::from_iter(
        scores(scope, &flow.name)?
            .into_iter()
            .map(|score| (score.variant.map(|variant| variant.note), score.runs, score.fitness)),
    );
    Ok(text::pretty_json(
        &serde_json::json!({ "flow": flow.body.description, "steps": steps, "models": models, "note_runs_and_fitness_so_far": record }),
    )?)
}

/// From a model's answer to that.
pub fn accept(scope: &Scope, flow: &Flow, parent: Option<Variant>, models: &[String], answer: &str) -> Result<Variant> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Proposal {
        note: String,
        steps: Changes,
    }
    let Proposal { note, steps } = serde_json::from_value(text::closing_json(answer).context("it is not JSON")?)?;
    ensure!(steps.values().any(|change| *change != Change::default()), "it changes nothing");
    for (id, Change { model, prompt }) in &steps {
        let step = open_steps(flow, parent.as_ref()).find(|step| step.id == *id);
        let step = step.with_context(|| format!("{} is no step with a prompt", text::headline(id, 40)))?;
        ensure!(
            model.iter().all(|model| models.contains(model) || step.model.as_ref() == Some(model)),
            "it names a model that was not offered"
        );
        let keeps_goal = |new: &String| new.contains("{goal}") || !step.prompt.iter().any(|old| old.contains("{goal}"));
        ensure!(
            prompt.iter().all(|new| keeps_goal(new) && new.len() <= LONGEST_PROMPT),
            "the prompt of {id} has lost {{goal}}, or is too long"
        );
    }
    add(scope, flow, parent, format!("proposed: {}", text::headline(&note, 200)), steps)
}

fn open_steps(flow: &Flow, variant: Option<&Variant>) -> impl Iterator<Item = Step> {
    let mut steps = flow.steps();
    variant.iter().for_each(|variant| variant.apply(&mut steps));
    steps.into_iter().filter(is_open)
}

fn add(scope: &Scope, flow: &Flow, parent: Option<Variant>, note: String, further: Changes) -> Result<Variant> {
    let (parent, generation, mut changes) =
        parent.map_or((None, 0, Changes::new()), |parent| (Some(parent.id), parent.generation, parent.changes));
    for (step, Change { model, prompt }) in further {
        let own = changes.entry(step).or_default();
        (own.model, own.prompt) = (model.or(own.model.take()), prompt.or(own.prompt.take()));
    }
    let variant = Variant { id: VariantId(0), parent, generation: generation + 1, note, changes, is_promoted: false };
    let values = params![scope.board.project.0, flow.name, serde_json::to_string(&variant)?];
    let id = scope.store.write(|db| {
        Ok(db.query_row("INSERT INTO variants VALUES (NULL, ?, ?, ?) RETURNING id", values, |row| row.get(0))?)
    })?;
    Ok(Variant { id: VariantId(id), ..variant })
}

/// A run with no check is judged by whether it finished.
fn quality(run: &Ending) -> f64 {
    match run.passed + run.failed {
        0 => u8::from(run.is_complete).into(),
        all => f64::from(run.passed) / f64::from(all),
    }
}

/// The share that they differ in, of the settings that either has changed.
fn distance(one: Option<&Variant>, other: Option<&Variant>) -> f64 {
    let [one, other] = [one, other].map(|variant| {
        let changes = variant.into_iter().flat_map(|variant| &variant.changes);
        let settings = changes.flat_map(|(step, change)| [((step, 0), &change.model), ((step, 1), &change.prompt)]);
        BTreeMap::from_iter(settings.filter(|(_, value)| value.is_some()))
    });
    let keys = Vec::from_iter(one.keys().chain(other.keys().filter(|key| !one.contains_key(key))));
    keys.iter().filter(|key| one.get(key) != other.get(key)).count() as f64 / keys.len().max(1) as f64
}
