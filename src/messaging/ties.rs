//! What the gateway is connected to, and how its channels stand. Commands write these, and it follows them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Peer, Service};
use crate::protocol::{Mode, QuestionId, Seq, SessionId, any_path};

/// A kind of row in the gateway's state. These are stored formats.
pub trait Tie: Default + Serialize + serde::de::DeserializeOwned {
    const NAME: &str;
}

/// The conversation that chats join.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Conversation {
    #[serde(with = "any_path")]
    pub folder: PathBuf,
    /// With none, the next prompt starts one.
    pub session: Option<SessionId>,
    /// What is up to here in its log has been passed on.
    pub told: Seq,
    pub asked: Option<QuestionId>,
    /// Whoever wrote last. With nobody, everyone is told.
    pub listener: Option<Peer>,
    /// The messages that are marked as being worked on.
    pub marked: Vec<(Peer, String)>,
    /// It has been given a prompt that it has not answered, and may not have heard of.
    pub has_mail: bool,
    /// The session's. One that a chat starts in its place gets no higher.
    pub mode: Option<Mode>,
}

/// The project whose orchestrator chats can direct.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Watch {
    /// Empty for none.
    #[serde(with = "any_path")]
    pub folder: PathBuf,
    /// The number of the last line of its logs that has been looked at.
    pub told: i64,
}

/// The channels that are to run. One starts afresh when its number changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Switches(pub BTreeMap<Service, u32>);

/// Those that it was last given on the command line. A restart keeps them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Options(pub Vec<String>);

/// What is wrong with each channel, if anything. One that has not been heard from yet is not here.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Faults(pub BTreeMap<Service, Option<String>>);

impl Tie for Conversation {
    const NAME: &str = "conversation";
}

impl Tie for Options {
    const NAME: &str = "options";
}

impl Tie for Watch {
    const NAME: &str = "orchestrator";
}

impl Tie for Switches {
    const NAME: &str = "switches";
}

impl Tie for Faults {
    const NAME: &str = "faults";
}
