//! A reply as it arrives.

use std::collections::HashSet;

use serde_json::Value;

use crate::protocol::{CallId, Delta, ModelId, Part, Reply, Stop, ToolCall, Usage};

const REPORTED_BYTES: usize = 200;

#[derive(Default)]
pub struct Draft {
    pub parts: Vec<Part>,
    pub usage: Usage,
    /// Set once the server has said why the reply ends. Without it, a stream that closes was cut.
    pub stop: Option<Stop>,
    /// Nothing more will come.
    pub ended: bool,
    /// Not yet shown to the person.
    pub deltas: Vec<Delta>,
    /// The server's own index for a part, and that part's place in `parts`.
    slots: Vec<(u64, usize)>,
    /// The count of parts, and the size of the last in steps, when a call was last reported.
    reported: (usize, usize),
}

impl Draft {
    /// Adds a part, which from now on is the one at the server's `index`.
    pub fn open(&mut self, index: Option<u64>, part: Part) {
        self.slots.extend(index.map(|index| (index, self.parts.len())));
        self.parts.push(part);
    }

    pub fn position(&self, index: u64) -> Option<usize> {
        self.slots.iter().rfind(|(slot, _)| *slot == index).map(|(_, position)| *position)
    }

    /// The part at the server's `index`, or the latest one when the server gives none.
    pub fn at(&mut self, index: Option<u64>) -> Option<&mut Part> {
        let position = index.map_or(self.parts.len().checked_sub(1), |index| self.position(index))?;
        self.parts.get_mut(position)
    }

    pub fn add_text(&mut self, more: &str) {
        if more.is_empty() {
            return;
        }
        self.deltas.push(Delta::Text(more.into()));
        match self.parts.last_mut() {
            Some(Part::Text { text, .. }) => text.push_str(more),
            _ => self.parts.push(Part::Text { text: more.into(), native: Value::Null }),
        }
    }

    /// Returns the reasoning part's native data.
    pub fn add_reasoning(&mut self, more: &str) -> &mut Value {
        if !more.is_empty() {
            self.deltas.push(Delta::Reasoning(more.into()));
        }
        if !matches!(self.parts.last(), Some(Part::Reasoning { .. })) {
            self.parts.push(Part::Reasoning { text: String::new(), native: Value::Null });
        }
        let Some(Part::Reasoning { text, native }) = self.parts.last_mut() else { unreachable!("just pushed") };
        text.push_str(more);
        native
    }

    /// A long call would else show nothing until it was whole.
    pub fn report_call(&mut self) {
        if let Some(Part::Call(call)) = self.parts.last()
            && let step @ 1.. = call.arguments.len() / REPORTED_BYTES
            && std::mem::replace(&mut self.reported, (self.parts.len(), step)) != (self.parts.len(), step)
        {
            self.deltas.push(Delta::Call { tool: call.name.clone(), bytes: call.arguments.len() });
        }
    }

    /// Whether the model is past thinking, and so has no reason for a long silence.
    pub fn is_writing(&self) -> bool {
        matches!(self.parts.last(), Some(Part::Text { .. } | Part::Call(_)))
    }

    pub fn finish(mut self, model: ModelId) -> Reply {
        let mut ids = HashSet::new();
        for part in &mut self.parts {
            if let Part::Call(ToolCall { id, .. }) = part
                && (id.0.is_empty() || !ids.insert(id.clone()))
            {
                // Nine letters and digits is the one shape that every vendor accepts.
                *id = CallId(std::iter::repeat_with(fastrand::alphanumeric).take(9).collect());
            }
        }
        Reply { model, parts: self.parts, stop: self.stop.unwrap_or_default(), usage: self.usage }
    }
}

/// Arguments are a string of JSON, though some servers send the object itself.
pub fn arguments_text(arguments: &Value) -> String {
    match arguments {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        object => object.to_string(),
    }
}
