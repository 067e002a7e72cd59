use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::Value;

use crate::policy::Effect;
use crate::protocol::{Answer, Question, QuestionKind, ToolResult};
use crate::step::{Action, Call, Site, ToolError};

const MOST_CHOICES: usize = 8;

#[derive(Deserialize)]
struct Ask {
    question: String,
    #[serde(alias = "options")]
    choices: Option<Vec<String>>,
}

pub fn parse(arguments: Value, _: &Site) -> Result<Box<dyn Action>, ToolError> {
    let ask: Ask = serde_json::from_value(arguments)?;
    if ask.question.trim().is_empty() {
        return Err(ToolError::new("The question is empty."));
    }
    if ask.choices.as_ref().is_some_and(|choices| choices.len() > MOST_CHOICES) {
        return Err(ToolError::new(format!("Give at most {MOST_CHOICES} choices.")));
    }
    Ok(Box::new(ask))
}

impl Action for Ask {
    fn effect(&self) -> Effect {
        Effect::Internal
    }

    fn preview(&self, _: &Call) -> Result<String, ToolError> {
        Ok(format!("ask {}", self.question))
    }

    fn run<'a>(self: Box<Self>, call: &'a Call<'a>) -> BoxFuture<'a, Result<ToolResult, ToolError>> {
        Box::pin(async move {
            let (action, choices) = (self.question, self.choices.unwrap_or_default());
            let question = Question { kind: QuestionKind::Choice, action, choices, ..Question::default() };
            let text = match call.ask(question).await? {
                None => "There is nobody to ask. Choose for yourself, and say in your report what you assumed.".into(),
                Some(Answer::Words(words)) => format!("The user answers: {words}"),
                Some(_) => "The user chose not to answer.".into(),
            };
            Ok(ToolResult { text, ..ToolResult::default() })
        })
    }
}
