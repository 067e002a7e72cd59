//! A session's agents and jobs as a tree, in the words that the Jobs pane and `kitty status` share.

use jiff::Timestamp;

use super::transcript::{describe_cost, describe_millis, describe_tokens};
use crate::protocol::{AgentLine, JobLine, Roster, SessionId, Standing, Target};
use crate::util::text;

#[derive(Clone, Debug)]
pub struct Line {
    pub target: Target,
    /// An agent's log.
    pub session: Option<SessionId>,
    /// The lead's own are at 0.
    pub depth: usize,
    pub name: String,
    pub state: Standing,
    pub doing: String,
    pub links: Vec<String>,
    pub takes_messages: bool,
    /// Empty for a job.
    pub spent: String,
    pub ended: Option<Timestamp>,
    started: Timestamp,
}

/// Each agent is followed by what it started. One whose parent is no longer listed stands at the top.
pub fn tree(roster: &Roster) -> Vec<Line> {
    let mut lines = Vec::new();
    add_branch(roster, &|parent| roster.agents.iter().all(|agent| agent.id != *parent), 0, &mut lines);
    lines
}

fn add_branch(roster: &Roster, is_parent: &dyn Fn(&SessionId) -> bool, depth: usize, lines: &mut Vec<Line>) {
    lines.extend(roster.jobs.iter().filter(|job| is_parent(&job.owner)).map(|job| Line::of_job(job, depth)));
    for agent in roster.agents.iter().filter(|agent| is_parent(&agent.parent)) {
        lines.push(Line::of_agent(agent, depth));
        add_branch(roster, &|parent| *parent == agent.id, depth + 1, lines);
    }
}

/// Such as `2 agents at work, 1 job running`. Empty if nothing is going on.
pub fn tally(roster: &Roster) -> String {
    let (agents, jobs) = (roster.live_agents(), roster.live_jobs());
    let parts = [
        (agents > 0).then(|| format!("{} at work", text::count(agents, "agent"))),
        (agents == 0 && roster.is_dispatching).then(|| "a plan being run".into()),
        (jobs > 0).then(|| format!("{} running", text::count(jobs, "job"))),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}

impl Line {
    fn of_agent(agent: &AgentLine, depth: usize) -> Self {
        let task = agent.task.map(|task| format!("{task} ")).unwrap_or_default();
        let cost = agent.usage.cost.map(|dollars| format!(" {}", describe_cost(dollars))).unwrap_or_default();
        Self {
            target: Target::Agent(agent.name.clone()),
            session: Some(agent.id.clone()),
            name: agent.name.clone(),
            state: agent.state,
            doing: task + &agent.doing,
            links: Vec::new(),
            takes_messages: true,
            spent: format!("{} tok{cost}", describe_tokens(agent.usage.input + agent.usage.output)),
            started: agent.started,
            ended: agent.ended,
            depth,
        }
    }

    fn of_job(job: &JobLine, depth: usize) -> Self {
        let ending = job.ending.as_ref().filter(|_| job.state == Standing::Failed);
        Self {
            target: Target::Job(job.id),
            session: None,
            name: format!("job {}", job.id),
            state: job.state,
            doing: ending.map(|ending| format!("{ending}: ")).unwrap_or_default() + &text::headline(&job.command, 200),
            links: job.links.clone(),
            takes_messages: job.takes_input && job.state.is_live(),
            spent: String::new(),
            started: job.started,
            ended: job.ended,
            depth,
        }
    }

    pub fn indented_name(&self) -> String {
        "  ".repeat(self.depth) + &self.name
    }

    /// In whole seconds, and so far if it has not ended.
    pub fn time(&self) -> String {
        match self.started.duration_until(self.ended.unwrap_or_else(Timestamp::now)).as_secs() {
            ..1 => "0s".into(),
            seconds => describe_millis(seconds.unsigned_abs() * 1000),
        }
    }

    /// For a table.
    pub fn cells(&self) -> [String; 5] {
        let doing = self.links.iter().fold(self.doing.clone(), |doing, link| format!("{link} {doing}"));
        [self.indented_name(), self.state.name().into(), self.time(), self.spent.clone(), doing]
    }
}
