use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! id {
    ($(#[$attribute:meta])* $name:ident($inner:ty)) => {
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        $(#[$attribute])*
        #[serde(transparent)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

id! {
    /// Twelve hexadecimal digits. People may type any prefix that is unique.
    SessionId(String)
}

id! {
    /// An entry's place in its session's log, from 1. Zero is before the first.
    #[derive(Copy)]
    Seq(i64)
}

id! {
    /// Pairs a tool call with its result. Unique within one reply.
    CallId(String)
}

id! {
    /// A message that waits in a session's queue.
    #[derive(Copy)]
    QueuedId(i64)
}

id! {
    #[derive(Copy)]
    QuestionId(u64)
}

id! {
    /// One change to a workspace's files. They count up, and are never used again.
    #[derive(Copy)]
    ChangeId(i64)
}

id! {
    /// A graph of tasks on a project's board.
    #[derive(Copy)]
    PlanId(i64)
}

id! {
    /// A background job, among those of one session and its agents.
    #[derive(Copy)]
    JobNumber(u32)
}

id! {
    /// Something in an agent's inbox.
    #[derive(Copy)]
    LetterId(i64)
}

impl std::str::FromStr for ChangeId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self).map_err(|_| "a change's id is a number, as `kitty changes` lists them")
    }
}
