//! One gate for each model of each server, as vendors count their limits, shared by all of a process's agents, so that a rate limit slows them together.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// Between those that have waited, so that they do not all return at once.
const SPACING: Duration = Duration::from_millis(40);

struct Gate {
    opens_at: Instant,
    next_turn: Instant,
}

fn gates() -> MutexGuard<'static, BTreeMap<String, Gate>> {
    static GATES: Mutex<BTreeMap<String, Gate>> = Mutex::new(BTreeMap::new());
    GATES.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn close(address: &str, wait: Duration) {
    let (until, mut gates) = (Instant::now() + wait, gates());
    let gate = gates.entry(address.into()).or_insert(Gate { opens_at: until, next_turn: until });
    gate.opens_at = gate.opens_at.max(until);
    gate.next_turn = gate.opens_at;
}

pub fn wait_left(address: &str) -> Duration {
    gates().get(address).map(|gate| gate.opens_at.saturating_duration_since(Instant::now())).unwrap_or_default()
}

/// `tell` hears of each wait before it begins.
pub async fn wait_turn(address: &str, mut tell: impl FnMut(Duration)) {
    let take_turn = || {
        let mut gates = gates();
        let gate = gates.get_mut(address).filter(|gate| gate.opens_at > Instant::now())?;
        gate.next_turn += SPACING;
        Some(gate.next_turn)
    };
    // It may have been closed again meanwhile.
    while let Some(turn) = take_turn() {
        tell(turn - Instant::now());
        sleep_until(turn).await;
    }
}
