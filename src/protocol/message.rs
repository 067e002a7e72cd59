//! What passes between a model and its tools, in no vendor's format.

use std::fmt;
use std::ops::AddAssign;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{CallId, ChangeId, Grant, LetterId};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModelId {
    pub provider: String,
    pub name: String,
}

impl fmt::Display for ModelId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name, self.provider)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub model: ModelId,
    pub parts: Vec<Part>,
    pub stop: Stop,
    pub usage: Usage,
}

impl Reply {
    /// What the model said, without its reasoning.
    pub fn text(&self) -> String {
        let texts = self.parts.iter().filter_map(|part| match part {
            Part::Text { text, .. } => Some(text.as_str()),
            _ => None,
        });
        texts.collect()
    }

    pub fn calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.parts.iter().filter_map(|part| match part {
            Part::Call(call) => Some(call),
            _ => None,
        })
    }
}

/// One piece of a reply. Its `native` data is whatever the vendor wants back with it, such as a signature.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Part {
    Text {
        text: String,
        #[serde(default, skip_serializing_if = "Value::is_null")]
        native: Value,
    },
    Reasoning {
        text: String,
        #[serde(default, skip_serializing_if = "Value::is_null")]
        native: Value,
    },
    Call(ToolCall),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: CallId,
    pub name: String,
    /// Exactly as the model wrote them, so perhaps not valid JSON.
    pub arguments: String,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub native: Value,
}

impl ToolCall {
    /// The argument that says most about the call, or else all of them.
    pub fn subject(&self) -> String {
        let arguments: Value = serde_json::from_str(&self.arguments).unwrap_or_default();
        if let ("use", Some(name)) = (self.name.as_str(), arguments["name"].as_str()) {
            let inner =
                arguments["arguments"].as_object().into_iter().flatten().filter_map(|(_, value)| value.as_str());
            return Vec::from_iter([name].into_iter().chain(inner.take(3))).join(" ");
        } else if let Some(action) = arguments["action"].as_str() {
            let several = arguments["tasks"]
                .as_array()
                .filter(|tasks| !tasks.is_empty())
                .map(|tasks| format!("{} tasks", tasks.len()));
            let fields = ["subject", "id", "to", "name", "prompt"].map(|field| &arguments[field]);
            let named = fields
                .iter()
                .find_map(|value| value.as_str().map(String::from).or(value.as_u64().map(|id| id.to_string())));
            return format!("{action} {}", several.or(named).unwrap_or_default()).trim_end().into();
        }
        ["command", "path", "question", "name"]
            .iter()
            .find_map(|field| arguments[field].as_str())
            .unwrap_or(&self.arguments)
            .into()
    }
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    #[default]
    Finished,
    OutputLimit,
    Refused,
    Interrupted,
}

/// Tokens and what they cost. `input` includes the tokens read from and written to the cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub output: u64,
    /// US dollars, if the price is known.
    pub cost: Option<f64>,
}

impl Usage {
    /// What has been added to it since it was `earlier`.
    pub fn since(self, earlier: Self) -> Self {
        Self {
            input: self.input.saturating_sub(earlier.input),
            cache_read: self.cache_read.saturating_sub(earlier.cache_read),
            cache_write: self.cache_write.saturating_sub(earlier.cache_write),
            output: self.output.saturating_sub(earlier.output),
            cost: self.cost.map(|cost| cost - earlier.cost.unwrap_or_default()),
        }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input += other.input;
        self.cache_read += other.cache_read;
        self.cache_write += other.cache_write;
        self.output += other.output;
        self.cost = self.cost.into_iter().chain(other.cost).reduce(|a, b| a + b);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    /// A JSON Schema.
    pub parameters: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolResult {
    pub call: CallId,
    pub status: CallStatus,
    pub text: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<Image>,
    /// A command's exit status, if it had one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit: Option<i32>,
    /// Where to read what `text` leaves out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub full_output: Option<PathBuf>,
    /// The file that the call read or wrote, as it left it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<FileVersion>,
    /// What the call changed in the workspace, for `undo` and `diff`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<ChangeId>,
    /// The access that would have let the call go ahead.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lacked: Vec<Grant>,
    /// It gives the news of these, which are therefore not delivered.
    #[serde(skip)]
    pub letters: Vec<LetterId>,
    #[serde(default)]
    pub millis: u64,
}

impl ToolResult {
    pub fn saying(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn new(call: CallId, status: CallStatus, text: impl Into<String>) -> Self {
        Self { call, status, text: text.into(), ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallStatus {
    #[default]
    Ok,
    Failed,
    Refused,
    Cancelled,
    /// kitty died while the call may have been running.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    pub media_type: String,
    pub base64: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileVersion {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    /// XXH3 of the contents.
    pub digest: u64,
}

/// A path as a JSON string, or as an array of bytes when its name is not UTF-8.
pub mod any_path {
    use std::ffi::OsString;
    use std::os::unix::ffi::{OsStrExt, OsStringExt};
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        match path.to_str() {
            Some(text) => serializer.serialize_str(text),
            None => serializer.serialize_bytes(path.as_os_str().as_bytes()),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Stored {
            Text(String),
            Bytes(Vec<u8>),
        }
        Ok(match Stored::deserialize(deserializer)? {
            Stored::Text(text) => text.into(),
            Stored::Bytes(bytes) => OsString::from_vec(bytes).into(),
        })
    }
}
