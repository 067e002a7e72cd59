//! Teams: a session whose named agents stay.

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;

use super::{Invocation, table};
use crate::crew::teams::Team;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Make a team, or add to the one of this session
    Create {
        name: String,
        /// A teammate; its role is worker unless one is given
        #[arg(long = "member", short = 'M', value_name = "NAME[:ROLE]", value_delimiter = ',')]
        members: Vec<String>,
    },
    /// List this workspace's teams and their members
    List,
    /// Delete a team's members with their logs and inboxes; the lead's conversation stays
    Delete { name: String },
}

pub async fn run(Args { command }: Args, call: &mut Invocation<'_>) -> Result<()> {
    let (runtime, live) = (call.runtime()?, call.live.clone());
    let own = live.as_ref().map(|live| &live.id);
    let outcome = match command.unwrap_or(Command::List) {
        Command::Create { name, members } => {
            let members = members.iter().map(|member| member.split_once(':').unwrap_or((member, "worker")));
            let members = Vec::from_iter(members.map(|(name, role)| (name.trim().into(), role.into())));
            let team = runtime.create_team(name.trim(), &members, own)?;
            let next = if own.is_some() { String::new() } else { format!(" `kitty resume {}` opens it.", team.name) };
            call.report(&team, || format!("The team {} has {}.{next}", team.name, members_of(&team)))
        }
        Command::List => {
            let teams = runtime.teams()?;
            call.report(&teams, || match teams.is_empty() {
                true => "There is no team here. `kitty team create NAME --member NAME:ROLE` makes one.".into(),
                false => table(teams.iter().map(|team| [team.name.clone(), team.session.0.clone(), members_of(team)])),
            })
        }
        Command::Delete { name } => {
            let team = runtime.team(&name)?;
            runtime.delete_team(&team, own).await?;
            call.report(&json!({ "deleted": team.name }), || format!("Deleted the team {}.", team.name))
        }
    };
    live.iter().for_each(|live| live.stir());
    outcome
}

fn members_of(team: &Team) -> String {
    let members =
        team.members.iter().map(|member| format!("{} ({}, {})", member.name, member.role, member.state.name()));
    if team.members.is_empty() { "no members yet".into() } else { Vec::from_iter(members).join(", ") }
}
