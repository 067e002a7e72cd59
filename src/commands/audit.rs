use anyhow::Result;
use jiff::tz::TimeZone;

use super::{Invocation, table};
use crate::util::text;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only this session's
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Only the newest N
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<u32>,
}

pub fn run(args: &Args, call: &mut Invocation) -> Result<()> {
    let runtime = call.runtime()?;
    let session = args.session.as_deref().map(|id| runtime.session(Some(id))).transpose()?;
    let decisions = runtime.gate()?.decisions(session.as_ref().map(|session| &session.id), args.limit)?;
    let zone = TimeZone::system();
    call.report(&decisions, || match decisions.is_empty() {
        true => "Nothing has been decided in this workspace yet.".into(),
        false => table(decisions.iter().map(|decided| {
            let (at, subject) =
                (decided.at.to_zoned_datetime(zone.clone()), text::headline(&text::escaped(&decided.subject), 120));
            [
                at.strftime("%F %T").to_string(),
                decided.outcome.clone(),
                decided.rule.clone(),
                format!("{} {subject}", decided.tool),
            ]
        })),
    })
}
