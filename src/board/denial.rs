//! Refusals. Programs can rely on their codes, and each message says what to do next.

use serde::Serialize;

use crate::protocol::TaskId;

#[derive(Clone, Debug, Serialize, thiserror::Error)]
#[error("{}: {message}", code.name())]
pub struct Denial {
    pub code: Code,
    pub task: Option<TaskId>,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    AlreadyClaimed,
    AlreadyResolved,
    AmbiguousTask,
    Blocked,
    CheckFailed,
    CheckLocked,
    CheckNotRun,
    CheckUnsettled,
    DanglingDependency,
    DependencyCycle,
    DuplicatePlan,
    DuplicateTask,
    InvalidTask,
    InvalidTransition,
    NeedsApproval,
    NeedsRecheck,
    NeedsReview,
    NoReadyTask,
    NotOwner,
    OpenTasks,
    PlanNotActive,
    PlanNotFound,
    PrerequisiteFailed,
    SelfDependency,
    StaleRevision,
    TaskNotFound,
    UnknownTaskReference,
}

impl Code {
    pub fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().into()
    }

    pub fn deny(self, task: impl Into<Option<TaskId>>, message: impl Into<String>) -> anyhow::Error {
        Denial { code: self, task: task.into(), message: message.into() }.into()
    }

    /// Whether whoever was denied can get past it by working on.
    pub fn calls_for_work(self) -> bool {
        use Code::*;
        matches!(self, Blocked | CheckFailed | CheckUnsettled | NeedsRecheck | PrerequisiteFailed | StaleRevision)
    }

    pub fn of(error: &anyhow::Error) -> Option<Self> {
        error.downcast_ref::<Denial>().map(|denial| denial.code)
    }
}
