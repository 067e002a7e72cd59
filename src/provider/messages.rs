//! Anthropic's Messages.

use reqwest::RequestBuilder;
use serde_json::{Value, json};

use super::catalogue::Reasoning;
use super::draft::Draft;
use super::{Endpoint, Failure, Lenient, Message, Provenance, Request, Tuning, Wire, result_text, sendable_arguments};
use crate::protocol::{CallId, CallStatus, Image, Part, Stop, ToolCall, ToolResult, Usage};

pub struct Messages;

const SMALLEST_BUDGET: u64 = 1024;

impl Wire for Messages {
    fn path(&self) -> &'static str {
        "v1/messages"
    }

    fn models_path(&self) -> &'static str {
        "v1/models"
    }

    fn authorize(&self, request: RequestBuilder, key: Option<&str>) -> RequestBuilder {
        let request = request.header("anthropic-version", "2023-06-01");
        match key {
            Some(key) => request.header("x-api-key", key),
            None => request,
        }
    }

    fn envelope(&self, request: &Request, tuning: Tuning, endpoint: &Endpoint) -> Value {
        let mut body = json!({ "model": endpoint.model.name, "max_tokens": tuning.output_limit, "stream": true });
        let adaptive = json!({ "type": "adaptive", "display": "summarized" });
        match (endpoint.facts.reasoning, endpoint.effort.as_deref()) {
            (_, Some("none")) | (Reasoning::None | Reasoning::Budget, None) => {}
            (Reasoning::Effort, None) => body["thinking"] = adaptive,
            (Reasoning::Budget, Some(effort)) => {
                let budget = thinking_budget(effort).min(tuning.output_limit * 3 / 4);
                if budget >= SMALLEST_BUDGET {
                    body["thinking"] = json!({ "type": "enabled", "budget_tokens": budget });
                }
            }
            (_, Some(effort)) => {
                body["thinking"] = adaptive;
                body["output_config"] = json!({ "effort": if effort == "minimal" { "low" } else { effort } });
            }
        }
        if !request.tools.is_empty() {
            let tools = request.tools.iter();
            body["tools"] = tools
                .map(|tool| json!({ "name": tool.name, "description": tool.description, "input_schema": tool.parameters }))
                .collect();
        }
        body["system"] = json!([{ "type": "text", "text": request.system, "cache_control": { "type": "ephemeral" } }]);
        body["messages"] = json!([]);
        body
    }

    fn encode(&self, message: Message, _: &Endpoint) -> Vec<Value> {
        let (role, content): (_, Vec<_>) = match message {
            Message::User(text, images) => {
                ("user", images.iter().map(image_block).chain([json!({ "type": "text", "text": text })]).collect())
            }
            Message::Results(results) => ("user", results.iter().map(result_block).collect()),
            Message::Assistant(reply, provenance) => {
                ("assistant", reply.parts.iter().filter_map(|part| reply_block(part, provenance)).collect())
            }
        };
        vec![json!({ "role": role, "content": content })]
    }

    /// Every message ends in `}]}`, the first brace closing its last block.
    fn cache_mark(&self) -> Option<(&'static str, usize)> {
        Some((r#","cache_control":{"type":"ephemeral"}"#, "}]}".len()))
    }

    fn decode(&self, event: &Value, draft: &mut Draft) -> Result<(), Failure> {
        let (index, delta) = (event["index"].as_u64(), &event["delta"]);
        match event["type"].text() {
            "message_start" => add_usage(&mut draft.usage, &event["message"]["usage"]),
            "content_block_start" => open_block(draft, index, &event["content_block"]),
            "content_block_delta" => match (delta["type"].text(), draft.at(index)) {
                ("text_delta", _) => draft.add_text(delta["text"].text()),
                ("thinking_delta", _) => _ = draft.add_reasoning(delta["thinking"].text()),
                ("signature_delta", Some(Part::Reasoning { native, .. })) => {
                    native["signature"] = format!("{}{}", native["signature"].text(), delta["signature"].text()).into();
                }
                ("input_json_delta", Some(Part::Call(call))) => call.arguments.push_str(delta["partial_json"].text()),
                _ => {}
            },
            "message_delta" => {
                add_usage(&mut draft.usage, &event["usage"]);
                draft.stop = match delta["stop_reason"].text() {
                    "" => draft.stop,
                    "max_tokens" | "model_context_window_exceeded" => Some(Stop::OutputLimit),
                    "refusal" => Some(Stop::Refused),
                    _ => Some(Stop::Finished),
                };
            }
            "message_stop" => draft.ended = true,
            kind if kind == "error" || !event["error"].is_null() => return Err(Failure::of_event(event)),
            _ => {}
        }
        Ok(())
    }
}

fn thinking_budget(effort: &str) -> u64 {
    match effort {
        "minimal" => SMALLEST_BUDGET,
        "low" => 4_000,
        "medium" => 10_000,
        _ => 24_000,
    }
}

fn reply_block(part: &Part, provenance: Provenance) -> Option<Value> {
    match part {
        Part::Text { text, .. } => (!text.trim().is_empty()).then(|| json!({ "type": "text", "text": text })),
        Part::Call(call) => Some(
            json!({ "type": "tool_use", "id": call.id, "name": call.name, "input": sendable_arguments(&call.arguments) }),
        ),
        // A signature covers everything before its block, so it is void once any of that changes.
        Part::Reasoning { .. } if provenance != Provenance::Current => None,
        Part::Reasoning { text, native } => Some(match native.get("redacted") {
            Some(data) => json!({ "type": "redacted_thinking", "data": data }),
            None => json!({ "type": "thinking", "thinking": text, "signature": native["signature"].text() }),
        }),
    }
}

fn image_block(image: &Image) -> Value {
    json!({ "type": "image", "source": { "type": "base64", "media_type": image.media_type, "data": image.base64 } })
}

fn result_block(result: &ToolResult) -> Value {
    let content = match &result.image {
        None => result_text(result).into(),
        Some(image) => json!([
            { "type": "text", "text": result_text(result) },
            image_block(image),
        ]),
    };
    let mut block = json!({ "type": "tool_result", "tool_use_id": result.call, "content": content });
    if result.status != CallStatus::Ok {
        block["is_error"] = true.into();
    }
    block
}

fn open_block(draft: &mut Draft, index: Option<u64>, block: &Value) {
    let reasoning = |native| Part::Reasoning { text: String::new(), native };
    match block["type"].text() {
        "text" => draft.add_text(block["text"].text()),
        "thinking" => {
            draft.open(index, reasoning(json!({ "signature": block["signature"].text() })));
            draft.add_reasoning(block["thinking"].text());
        }
        "redacted_thinking" => draft.open(index, reasoning(json!({ "redacted": block["data"] }))),
        "tool_use" => {
            // Anthropic opens with an empty input and streams the rest. Some gateways give it all here.
            let whole = block["input"].as_object().is_some_and(|input| !input.is_empty());
            let arguments = if whole { block["input"].to_string() } else { String::new() };
            let (id, name) = (CallId(block["id"].text().into()), block["name"].text().into());
            draft.open(index, Part::Call(ToolCall { id, name, arguments, native: Value::Null }));
        }
        _ => {}
    }
}

/// Counts are cumulative, and a later report may leave some out. `input_tokens` leaves out the cached ones.
fn add_usage(usage: &mut Usage, report: &Value) {
    let uncached = (usage.input - usage.cache_read - usage.cache_write).max(report["input_tokens"].count());
    usage.cache_read = usage.cache_read.max(report["cache_read_input_tokens"].count());
    usage.cache_write = usage.cache_write.max(report["cache_creation_input_tokens"].count());
    usage.output = usage.output.max(report["output_tokens"].count());
    usage.input = uncached + usage.cache_read + usage.cache_write;
}
