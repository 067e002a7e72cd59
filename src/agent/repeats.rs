//! Noticing a model that goes round in circles.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::protocol::{ToolCall, ToolResult};

const WARN_AT: u32 = 3;
pub const STOP_AT: u32 = 5;
/// The longest circle that is noticed, in calls.
const MEMORY: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Fine,
    Warn,
    Stop,
}

/// How often each recent call has had the same result since anything new last happened. Running one test after
/// each of many different edits is progress; alternating between two calls is not.
#[derive(Default)]
pub struct Repeats(VecDeque<(u64, u32)>);

impl Repeats {
    pub fn fingerprint(call: &ToolCall, result: &ToolResult) -> u64 {
        let mut hasher = DefaultHasher::new();
        // As a value, so that neither spacing nor the order of keys makes a call look new.
        match serde_json::from_str::<serde_json::Value>(&call.arguments) {
            Ok(arguments) => arguments.hash(&mut hasher),
            Err(_) => call.arguments.hash(&mut hasher),
        }
        (&call.name, &result.text, result.image.as_ref().map(|image| &image.base64)).hash(&mut hasher);
        hasher.finish()
    }

    /// Takes the fingerprints of one reply's calls.
    pub fn observe(&mut self, mut step: Vec<u64>) -> Verdict {
        step.sort_unstable();
        step.dedup();
        if step.iter().any(|print| self.0.iter().all(|(known, _)| known != print)) {
            self.0.iter_mut().for_each(|(_, count)| *count = 0);
        }
        let mut most = 0;
        for print in &step {
            let known = self.0.iter().position(|(known, _)| known == print).and_then(|at| self.0.remove(at));
            let count = known.map_or(0, |(_, count)| count) + 1;
            self.0.push_back((*print, count));
            most = most.max(count);
        }
        self.0.drain(..self.0.len().saturating_sub(MEMORY.max(step.len())));
        match most {
            WARN_AT => Verdict::Warn,
            STOP_AT.. => Verdict::Stop,
            _ => Verdict::Fine,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;

    fn verdicts(calls: impl IntoIterator<Item = u64>) -> Vec<Verdict> {
        let mut repeats = Repeats::default();
        calls.into_iter().map(|call| repeats.observe(vec![call])).collect()
    }

    #[test]
    fn one_call_is_warned_then_stopped() {
        assert_eq!(verdicts([1; 5]), [Fine, Fine, Warn, Fine, Stop]);
    }

    #[test]
    fn a_circle_of_calls_is_stopped_too() {
        assert_eq!(verdicts([1, 2, 3].repeat(6)).last(), Some(&Stop));
    }

    #[test]
    fn the_same_test_after_each_new_edit_is_progress() {
        assert!(verdicts((1..50).flat_map(|edit| [edit, 0])).iter().all(|verdict| *verdict == Fine));
    }
}
