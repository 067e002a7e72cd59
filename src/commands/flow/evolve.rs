//! `kitty evolve`.

use anyhow::{Context, Result};
use clap::Subcommand;
use serde_json::json;

use crate::board::VariantId;
use crate::commands::{Invocation, table};
use crate::config::{Key, asset};
use crate::flow::Flow;
use crate::flow::evolve::{self, Score, Variant};
use crate::step::Scope;
use crate::util::text;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[arg(long, global = true, default_value = "loop")]
    flow: String,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// List the variants, with their scores and the runs behind those
    #[command(alias = "status")]
    List,
    /// Make variants, which `kitty loop --evolve` then tries
    #[command(alias = "mutate")]
    New {
        #[arg(long, short = 'n', default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=50))]
        count: u8,
        /// Have a model propose each, in place of chance
        #[arg(long)]
        propose: bool,
        /// Their parent; 0 is the flow as written [default: drawn by fitness and novelty]
        #[arg(long, value_name = "ID")]
        from: Option<i64>,
        /// Those that steps may be given [default: evolve_models]
        #[arg(long, value_name = "MODELS", value_delimiter = ',')]
        models: Vec<String>,
    },
    /// Show one's lineage, and all that it changes
    Show { id: i64 },
    /// Use this one from now on; 0 is the flow as written
    Promote { id: i64 },
}

pub async fn run(Args { command, flow }: Args, call: &mut Invocation<'_>) -> Result<()> {
    let flow = Flow::load(&call.paths, &flow)?;
    call.at_bench(async |steps, _, call| carry_out(command.unwrap_or(Command::List), &flow, &steps.scope, call).await)
        .await
}

async fn carry_out(command: Command, flow: &Flow, scope: &Scope, call: &mut Invocation<'_>) -> Result<()> {
    let find = |id: i64| (id != 0).then(|| evolve::find(scope, &flow.name, VariantId(id))).transpose();
    match command {
        Command::List => {
            let scores = evolve::scores(scope, &flow.name)?;
            let heading = ["ID", "FROM", "RUNS", "FAILED", "FITNESS", "QUALITY", "COST", "TIME", "NOVELTY", "CHANGE"]
                .map(String::from);
            call.report(&scores, || table([heading].into_iter().chain(scores.iter().map(row))))
        }
        Command::New { count, propose, from, models } => {
            let (mut made, usual) = (Vec::new(), scope.config.list(Key::EvolveModels).map(String::from));
            let models = if models.is_empty() { usual.collect() } else { models };
            for _ in 0..count {
                let parent = from.map_or_else(|| Ok(evolve::draw(&evolve::scores(scope, &flow.name)?)), find)?;
                made.push(if propose {
                    let (system, question) = (
                        asset!("prompts/evolve.md").text(&scope.paths.home)?,
                        evolve::question(scope, flow, parent.as_ref(), &models)?,
                    );
                    let answer = call.runtime()?.consult("evolve", &system, &question).await?;
                    evolve::accept(scope, flow, parent, &models, &answer)
                        .context("the model's proposal was not kept")?
                } else {
                    evolve::mutate(scope, flow, parent, &models)?
                });
            }
            call.report(&made, || table(made.iter().map(|variant| [variant.id.0.to_string(), variant.note.clone()])))
        }
        Command::Show { id } => {
            let variant = find(id)?.context("0 is the flow as it is written, which `kitty flow show` prints")?;
            let lineage =
                Vec::from_iter(std::iter::successors(Some(variant.clone()), |child| find(child.parent?.0).ok()?));
            let steps = toml::to_string(&variant.changes)?;
            call.report(&json!({ "variant": variant, "lineage": lineage }), || {
                format!(
                    "{}\n{steps}",
                    table(lineage.iter().rev().map(|Variant { id, note, .. }| [id.0.to_string(), note.clone()]))
                )
            })
        }
        Command::Promote { id } => {
            let id = find(id)?.map(|variant| variant.id);
            evolve::promote(scope, &flow.name, id)?;
            let scores = evolve::scores(scope, &flow.name)?;
            let runs = scores
                .iter()
                .find(|score| score.variant.as_ref().map(|variant| variant.id) == id)
                .map_or(0, |score| score.runs);
            let which = id.map_or("as it is written".into(), |id| format!("as variant {}", id.0));
            call.report(&json!({ "promoted": id, "runs": runs }), || {
                format!("{} now runs {which}, on the evidence of {}.", flow.name, text::count(runs, "run"))
            })
        }
    }
}

fn row(Score { variant, runs, failures, quality, dollars, seconds, fitness, novelty }: &Score) -> [String; 10] {
    let shown = |value: &Option<f64>, show: fn(f64) -> String| value.map_or("-".into(), show);
    let (id, parent, note) = variant.as_ref().map_or(("0".into(), "-".into(), "as written".into()), |variant| {
        let mark = if variant.is_promoted { " (promoted)" } else { "" };
        (
            format!("{}{mark}", variant.id.0),
            variant.parent.map_or(0, |parent| parent.0).to_string(),
            text::headline(&variant.note, 70),
        )
    });
    [
        id,
        parent,
        runs.to_string(),
        failures.to_string(),
        shown(fitness, |fitness| format!("{fitness:.3}")),
        shown(quality, |share| format!("{:.0}%", 100.0 * share)),
        shown(dollars, |dollars| format!("${dollars:.2}")),
        shown(seconds, |seconds| format!("{seconds:.0} s")),
        format!("{novelty:.2}"),
        note,
    ]
}
