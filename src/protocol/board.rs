//! Naming tasks on the board.

use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::PlanId;

/// Six hexadecimal digits, unique in a plan. The first is a letter, so that nothing takes an id for a number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId(pub u32);

impl TaskId {
    pub const ALL: RangeInclusive<u32> = 0xa0_0000..=0xff_ffff;
    const DIGITS: usize = 6;

    /// The ids that start with `prefix`.
    pub fn starting_with(prefix: &str) -> Option<RangeInclusive<u32>> {
        let free_bits = 4 * Self::DIGITS.checked_sub(prefix.len())?;
        let first = u32::from_str_radix(prefix, 16).ok()? << free_bits;
        Self::ALL.contains(&first).then(|| first..=first + ((1 << free_bits) - 1))
    }

    pub fn parse(text: &str) -> Option<Self> {
        Self::starting_with(text).filter(|ids| ids.start() == ids.end()).map(|ids| Self(*ids.start()))
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:06x}", self.0)
    }
}

impl Serialize for TaskId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for TaskId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?).ok_or_else(|| serde::de::Error::custom("not a task's id"))
    }
}

/// A task, in whichever plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskRef {
    pub plan: PlanId,
    pub task: TaskId,
}
