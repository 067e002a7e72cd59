//! `kitty exec -- COMMAND`.

use std::ffi::OsString;
use std::io::{self, BufRead, IsTerminal};
use std::process::ExitCode;

use anyhow::{Result, bail};

use super::tell;
use crate::policy::{CommandLine, Decision, Effect, GitAccess, Permit, Verdict};
use crate::protocol::{Answer, Mode};
use crate::runtime::Runtime;
use crate::runtime::exec::Booth;
use crate::runtime::transcript;
use crate::step::Outcome;
use crate::util::text;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The program is a Git hook that an approved command has set off
    #[arg(long, hide = true)]
    pub git_hook: bool,
    /// A program and its arguments; for a shell line, use: bash -c 'LINE'
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    pub command: Vec<OsString>,
}

pub async fn run(args: Args, runtime: Runtime) -> Result<ExitCode> {
    let booth = runtime.booth()?;
    let outcome = async { booth.run(&args.command, permit(&args, &booth, &runtime).await?).await }.await;
    booth.close().await;
    let (code, reversed) = outcome?;
    reversed.iter().for_each(|note| tell(note));
    Ok(code.into())
}

async fn permit(args: &Args, booth: &Booth, runtime: &Runtime) -> Result<Permit> {
    let (config, protection) = (&runtime.config, booth.protection().await?);
    if args.git_hook {
        return Ok(Permit { git: GitAccess::Commits, ..booth.gate.standing_permit(Mode::Auto, protection)? });
    }
    config.warnings().iter().for_each(|warning| tell(warning));
    let words: Vec<_> = args.command.iter().map(|word| word.to_string_lossy()).collect();
    let line = shlex::try_join(words.iter().map(AsRef::as_ref))?;
    let effect = Effect::Command(CommandLine { line, cwd: config.paths.folder.clone(), ..CommandLine::default() });
    let decision = booth.gate.decide(&effect, config.mode(), protection)?;
    let answer = (decision.verdict == Verdict::Ask && io::stdin().is_terminal()).then(|| ask(&decision)).transpose()?;
    let outcome = match (decision.verdict, &answer) {
        (Verdict::Allow, _) => Outcome::Allowed,
        (Verdict::Deny, _) => Outcome::Denied,
        (Verdict::Ask, Some(answer)) => Outcome::Answered(answer),
        (Verdict::Ask, None) => Outcome::Unattended,
    };
    booth.gate.settle("exec", &effect, &decision, outcome)?;
    match outcome {
        Outcome::Denied => bail!("denied: {}", decision.explain()),
        Outcome::Answered(Answer::No) => bail!("nothing was run"),
        Outcome::Unattended => {
            bail!("it needs approval: {}{}", decision.explain(), transcript::how_to_allow(&decision.grants()))
        }
        _ => Ok(decision.permit),
    }
}

fn ask(decision: &Decision) -> Result<Answer> {
    decision.findings.iter().for_each(|finding| tell(&text::escaped(&finding.reason)));
    let grants = transcript::describe_grants(&decision.grants());
    let lasting = if grants.is_empty() { String::new() } else { format!(", p to allow {grants} in this project") };
    tell(&format!("Run it? y for yes{lasting}, anything else for no"));
    let mut line = String::new();
    io::stdin().lock().read_line(&mut line)?;
    Ok(match line.trim().to_lowercase().as_str() {
        "y" | "yes" => Answer::Once,
        "p" => Answer::Project,
        _ => Answer::No,
    })
}
