use anyhow::Result;
use jiff::{SignedDuration, Timestamp};

use super::transcript::{describe_cost, describe_millis, describe_tokens};
use super::{Invocation, table};
use crate::config::Key;
use crate::runtime::Total;
use crate::util::text;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// How far back to look
    #[arg(long, default_value_t = 30)]
    days: u16,
}

pub fn run(Args { days }: &Args, call: &mut Invocation) -> Result<()> {
    let runtime = call.runtime()?;
    let (totals, today) =
        (runtime.totals(Timestamp::now() - SignedDuration::from_hours(24 * i64::from(*days)))?, runtime.cost_today()?);
    let time = |millis: Option<f64>| millis.map_or("-".into(), |millis| describe_millis(millis as u64));
    let row = |total: &Total| {
        [
            text::headline(&total.model, 60),
            total.role.clone(),
            total.requests.to_string(),
            total.failures.to_string(),
            describe_tokens(total.input),
            format!("{}%", total.cache_read * 100 / total.input.max(1)),
            describe_tokens(total.output),
            total.cost.map_or("-".into(), describe_cost),
            time(total.first_millis),
            time(total.millis),
        ]
    };
    call.report(&totals, || {
        let period = text::count(*days, "day");
        if totals.is_empty() {
            return format!("No model has been asked anything in the last {period}.");
        }
        let heading = ["model", "role", "requests", "failed", "in", "cached", "out", "cost", "first word", "reply"]
            .map(String::from);
        let cap = runtime
            .config
            .value(Key::MaxDailyCost)
            .map(|cap| format!(" of {}", describe_cost(cap)))
            .unwrap_or_default();
        let all = describe_cost(totals.iter().filter_map(|total| total.cost).fold(0.0, |sum, cost| sum + cost));
        format!(
            "{}\n{all} in the last {period}, and {}{cap} today. Times are means.",
            table([heading].into_iter().chain(totals.iter().map(row))),
            describe_cost(today)
        )
    })
}
