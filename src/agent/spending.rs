//! The person's caps on what is spent.

use anyhow::Result;

use crate::config::{Config, Key};
use crate::provider::Endpoint;
use crate::store::{Store, ledger};

/// Why no more may be asked of this model, in a session that has cost `so_far`.
pub fn objection(config: &Config, store: &Store, endpoint: &Endpoint, so_far: Option<f64>) -> Result<Option<String>> {
    let [for_task, for_session, for_day] =
        [Key::MaxCost, Key::MaxSessionCost, Key::MaxDailyCost].map(|key| config.value::<f64>(key));
    let today = for_day.map(|_| store.read(ledger::cost_today)).transpose()?;
    let passed = |spent: Option<f64>, cap: Option<f64>| spent.zip(cap).filter(|(spent, cap)| spent >= cap);
    Ok(if let Some((spent, cap)) = passed(so_far, for_session) {
        Some(format!("this session has cost ${spent:.2} of ${cap} (max_session_cost); raise that, or start another"))
    } else if let Some((spent, cap)) = passed(today, for_day) {
        Some(format!(
            "today's requests have cost ${spent:.2} of ${cap} (max_daily_cost); raise that, or resume tomorrow"
        ))
    } else if for_task.or(for_session).or(for_day).is_some() && !endpoint.has_price() {
        Some(format!(
            "a limit on cost cannot be kept, because the price of {0} is not known. In {1}, add:\n\
             [\"{0}\"]\nprice = {{ input = 3.0, output = 15.0 }}  # dollars for a million tokens",
            endpoint.model.name,
            config.paths.home.join("models.toml").display()
        ))
    } else {
        None
    })
}
