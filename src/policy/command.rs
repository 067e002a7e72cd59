//! Judging a command line, part by part.

use std::path::{Path, PathBuf};

use super::pattern::{self, Bias};
use super::shell::{self, Part, Script, UNKNOWN};
use super::{
    CommandLine, Decision, Finding, GitAccess, Permit, Placement, Policy, Standing, Zone, git, grant_for_url,
    grants_for_urls, resolve_loosely,
};
use crate::config::{Need, REDACTED, Rule};
use crate::protocol::{Grant, Mode, Protection};
use crate::util::{fs, text};

/// These only print their words, or use a key without showing it.
const DO_NOT_READ_ARGUMENTS: &str = "echo|printf|ssh|ssh-add";
const DEVICES: [&str; 6] = ["/dev/null", "/dev/stdout", "/dev/stderr", "/dev/tty", "/dev/fd", "/dev/shm"];
/// More than this in one command is data, not paths.
const MOST_PATHS: usize = 200;

/// One command line under judgement.
struct Case<'a> {
    policy: &'a Policy,
    standing: Standing<'a>,
    script: &'a Script,
    questions: Vec<Finding>,
    permit: Permit,
    /// The rules and grants that answered what would have been a question.
    grounds: Vec<String>,
    /// The parts that cannot work in the sandbox, each with the rule that says so.
    need_outside: Vec<(&'a Part, &'a Rule)>,
}

impl Policy {
    pub(super) fn judge_command(&self, command: &CommandLine, standing: Standing) -> Result<Decision, Finding> {
        let script = &shell::parse(&command.line, &command.cwd);
        let permit = self.standing_permit(standing);
        let mut case = Case {
            policy: self,
            standing,
            script,
            questions: Vec::new(),
            permit,
            grounds: Vec::new(),
            need_outside: Vec::new(),
        };
        case.check_denials()?;
        if command.line.contains(REDACTED)
            && (case.writes_files() || !script.parts.iter().all(|part| case.is_harmless(part)))
        {
            let instead = Some("use edit on the lines around it".into());
            return Err(Finding {
                instead,
                ..Finding::new(
                    "hidden-secret",
                    format!("{REDACTED} only stands in for a secret, and must not be saved"),
                )
            });
        }
        case.check_redirects()?;
        if standing.mode == Mode::Full {
            return Ok(Decision::allow("full-mode", "the mode is full, and no rule denies it", case.permit));
        }
        case.check_understood();
        script.parts.iter().for_each(|part| case.check_rules(part));
        case.check_access(command)?;
        case.check_outside(command);
        case.open_git();
        case.note_deletions();
        case.conclude(command)
    }
}

impl<'a> Case<'a> {
    fn check_denials(&self) -> Result<(), Finding> {
        for part in &self.script.parts {
            if let Some(rule) =
                self.policy.own.deny.iter().chain(&self.policy.built_in.deny).find(|rule| self.applies(rule, part))
            {
                return Err(Finding::of(rule, &part.text()));
            }
            if !pattern::is_any_of(DO_NOT_READ_ARGUMENTS, &part.program)
                && let Some(secret) = self.paths_in(part).find(|path| self.policy.places.zone(path) == Zone::Secret)
            {
                return Err(Finding::secret(&secret));
            }
        }
        Ok(())
    }

    /// A redirect is judged as the file tools would be.
    fn check_redirects(&mut self) -> Result<(), Finding> {
        for redirect in &self.script.redirects {
            let Some(path) =
                self.locate(&redirect.target, redirect.cwd.as_deref()).filter(|_| !is_device(&redirect.target))
            else {
                continue;
            };
            if !redirect.writes {
                if self.policy.places.zone(&path) == Zone::Secret {
                    return Err(Finding::secret(&path));
                }
            } else if ["/dev/sd", "/dev/vd", "/dev/xvd", "/dev/nvme", "/dev/disk"]
                .iter()
                .any(|disk| redirect.target.starts_with(disk))
            {
                return Err(Finding::new("disk-writes", format!("it writes straight to the disk {}", redirect.target)));
            } else {
                self.questions.extend(self.policy.judge_write(&path, self.standing)?);
                self.permit.new_files.push(path);
            }
        }
        Ok(())
    }

    fn check_understood(&mut self) {
        let hidden = self.script.parts.iter().find(|part| pattern::hides_subcommand(part));
        let hidden = hidden.map(|part| format!("what {} is to do is only known once it runs", part.program));
        // A read-only sandbox holds whatever the line turns out to mean.
        if let Some(why) =
            self.script.unclear.clone().or(hidden).filter(|_| self.permit.placement != Placement::ReadOnlySandbox)
        {
            let instead = Some("write the command out plainly".into());
            self.questions.push(Finding {
                instead,
                ..Finding::new("not-understood", format!("the rules cannot check it: {why}"))
            });
        }
    }

    /// The person's answers outrank their `ask` rules, which outrank their `allow` rules, which outrank the built-in ones.
    fn check_rules(&mut self, part: &'a Part) {
        let Policy { own, built_in, allowed, .. } = self.policy;
        let granted: Vec<_> = self.standing.grants.iter().filter(|grant| covers(grant, part)).collect();
        let permitted: Vec<_> =
            granted.iter().copied().chain(allowed.iter().filter(|grant| covers(grant, part))).collect();
        self.grounds.extend(permitted.iter().map(|grant| format!("allowed: {grant}")));
        let mut is_answered = !permitted.is_empty() || part.is_wrapper || self.is_harmless(part);
        for (rule, answers) in
            own.ask.iter().map(|rule| (rule, &granted)).chain(built_in.ask.iter().map(|rule| (rule, &permitted)))
        {
            let wants_help = part.arguments.len() <= 2 && part.arguments.last().is_some_and(|last| last == "--help");
            // The sandbox would let any program change a scratch repository's config.
            let is_scratch = || {
                rule.needs == Some(Need::GitConfig)
                    && self.standing.protection == Protection::Full
                    && part.cwd.is_some()
                    && !self.is_in_own_repository(part)
            };
            if !self.applies(rule, part) || wants_help || is_scratch() {
                continue;
            }
            is_answered = true;
            // Leave for `git reset` is none for `git reset --hard`: a grant must name what the rule is about.
            let is_lifted = answers.iter().any(|grant| self.names(grant, rule));
            let finding = Finding::of(rule, &part.text());
            match rule.needs {
                Some(Need::Outside) => self.need_outside.push((part, rule)),
                Some(need) => {
                    let grant = if need == Need::Registries { Grant::Registries } else { Grant::GitSettings };
                    if is_lifted {
                        self.permit.grants.push(grant)
                    } else {
                        self.require(grant, finding)
                    }
                    if need == Need::Registries {
                        self.require_named_registries(part);
                    }
                }
                None if is_lifted => {}
                None => self.questions.push(finding.granting(exact_pattern(part, rule, self).map(Grant::Command))),
            }
        }
        let (rule, reason) = match (self.standing.mode, self.standing.protection) {
            _ if is_answered => return,
            (Mode::Ask, _) => ("ask-mode", "the mode is ask"),
            (_, Protection::None) => ("no-sandbox", "there is no sandbox here, and it is not known to be read-only"),
            _ => return,
        };
        let reason = format!("`{}`: {reason}", text::headline(&part.text(), 80));
        self.questions.push(Finding::new(rule, reason).granting(pattern::suggest(part).map(Grant::Command)));
    }

    /// A registry that the command or the project names is asked for by name, in the same question.
    fn require_named_registries(&mut self, part: &Part) {
        let npmrc = fs::read_text(&self.policy.places.workspace.join(".npmrc")).ok().flatten();
        let npmrc = npmrc.filter(|_| pattern::is_any_of("npm|pnpm|yarn|bun", &part.program)).unwrap_or_default();
        let urls = part.arguments.iter().filter_map(|word| grant_for_url(word.rsplit('=').next()?));
        for grant in urls.chain(grants_for_urls(&npmrc)) {
            self.require(grant.clone(), Finding::new("package-installs", format!("it installs from {grant}")));
        }
    }

    fn check_access(&mut self, command: &CommandLine) -> Result<(), Finding> {
        for grant in &command.access {
            let reach = match grant {
                Grant::Read(path) | Grant::Socket(path) | Grant::Write(path)
                    if self.policy.places.zone(path) == Zone::Secret =>
                {
                    return Err(Finding::secret(path));
                }
                Grant::Write(path) => {
                    self.questions.extend(self.policy.judge_write(path, self.standing)?);
                    continue;
                }
                Grant::Loopback if self.standing.protection == Protection::Full => continue,
                Grant::Loopback => "loopback, which this sandbox cannot tell from other hosts, so all of TCP".into(),
                Grant::Registries => "the package registries".into(),
                other => other.to_string(),
            };
            self.require(grant.clone(), Finding::new("more-access", format!("it asks for access to {reach}")));
        }
        Ok(())
    }

    /// The whole line leaves the sandbox, so an earlier answer counts only if it covers every part.
    fn check_outside(&mut self, command: &CommandLine) {
        let is_granted = |part: &Part| {
            let needs_it = self.need_outside.iter().any(|(needy, _)| std::ptr::eq(*needy, part));
            let lets_out = |grant: &&Grant| matches!(grant, Grant::Outside(_)) || needs_it;
            self.is_plain(part) && self.policy.grants(self.standing).filter(lets_out).any(|grant| covers(grant, part))
        };
        let acting: Vec<_> = self
            .script
            .parts
            .iter()
            .filter(|part| !(part.is_wrapper || (self.is_harmless(part) && self.is_plain(part))))
            .collect();
        let is_settled = !acting.is_empty() && acting.iter().all(|part| is_granted(part)) && !self.writes_files();
        if !(is_settled || command.outside || !self.need_outside.is_empty()) {
            return;
        }
        let ungranted: Vec<_> = acting.into_iter().filter(|part| !is_granted(part)).collect();
        if self.permit.placement == Placement::Sandbox {
            self.permit.placement = Placement::Outside;
        }
        if is_settled && self.standing.mode != Mode::ReadOnly {
            return;
        }
        let (before, can_remember) = (self.questions.len(), !self.writes_files());
        for part in ungranted {
            let finding = match self.need_outside.iter().find(|(needy, _)| std::ptr::eq(*needy, part)) {
                Some((_, rule)) => Finding::of(rule, &part.text()),
                None => Finding::new("outside-sandbox", format!("`{}`", text::headline(&part.text(), 80))),
            };
            let grant = pattern::suggest(part).filter(|_| can_remember && self.is_plain(part)).map(Grant::Outside);
            self.questions.push(Finding {
                reason: format!("{}; it would run outside the sandbox", finding.reason),
                grant,
                ..finding
            });
        }
        if self.questions.len() == before {
            self.questions.push(Finding::new("outside-sandbox", "it would run outside the sandbox"));
        }
    }

    /// `.git` opens only to a line in which nothing but Git could write there.
    fn open_git(&mut self) {
        if self.script.parts.iter().all(|part| part.program != "git") {
            return;
        }
        let names_git = |part: &Part| {
            let mut paths = part
                .arguments
                .iter()
                .filter(|word| word.len() < 1024)
                .filter_map(|word| self.locate(word.rsplit('=').next()?, part.cwd.as_deref()));
            paths.any(|path| self.policy.places.zone(&path) == Zone::Git)
        };
        let access_of = |part: &Part| match git::access_for(part) {
            _ if part.is_wrapper || self.is_harmless(part) => Some(GitAccess::ReadOnly),
            _ if names_git(part) => None,
            None if git::is_companion(part) => Some(GitAccess::ReadOnly),
            access => access,
        };
        let has_unknown_target =
            self.script.redirects.iter().any(|to| to.writes && self.locate(&to.target, to.cwd.as_deref()).is_none());
        let needed = self
            .script
            .parts
            .iter()
            .map(access_of)
            .try_fold(GitAccess::ReadOnly, |most, access| Some(most.max(access?)));
        let needed = needed.filter(|_| !self.script.is_altered && self.script.unclear.is_none() && !has_unknown_target);
        self.permit.git = self.permit.git.max(needed.unwrap_or_default());
    }

    /// Whether a checkpoint covers these is not for policy to know.
    fn note_deletions(&mut self) {
        let is_ungranted = |part: &&Part| !self.policy.grants(self.standing).any(|grant| covers(grant, part));
        let deletions =
            self.script.parts.iter().filter(|part| deleted_by(part).next().is_some()).filter(is_ungranted).flat_map(
                |part| {
                    let grant = pattern::suggest(part).map(Grant::Command);
                    deleted_by(part)
                        .take(MOST_PATHS)
                        .filter_map(|word| self.removed_by(word, part))
                        .map(move |path| (path, grant.clone()))
                },
            );
        self.permit.deletions = deletions.collect();
    }

    /// Removing a link leaves its target alone, unless a slash follows it.
    fn removed_by(&self, word: &str, part: &Part) -> Option<PathBuf> {
        let (folder, name) = word
            .rsplit_once('/')
            .map_or((".", word), |(folder, name)| (if folder.is_empty() { "/" } else { folder }, name));
        match name {
            "" | "." | ".." => self.locate(word, part.cwd.as_deref()),
            _ if name.contains(UNKNOWN) => None,
            _ => self.locate(folder, part.cwd.as_deref()).map(|folder| folder.join(name)),
        }
    }

    fn conclude(mut self, command: &CommandLine) -> Result<Decision, Finding> {
        let is_unconfined = self.standing.protection == Protection::None;
        let needs_leave = self.standing.mode == Mode::Ask || is_unconfined;
        let unknown_target = |to: &shell::Redirect| {
            to.writes && !is_device(&to.target) && self.locate(&to.target, to.cwd.as_deref()).is_none()
        };
        if needs_leave && self.questions.is_empty() && self.script.redirects.iter().any(unknown_target) {
            self.questions
                .push(Finding::new("not-understood", "it writes to a file whose name is only known once it runs"));
        }
        if self.standing.mode == Mode::ReadOnly && !self.questions.is_empty() {
            return Err(Finding::read_only());
        }
        self.permit.grants.extend(self.questions.iter().filter_map(|question| question.grant.clone()));
        self.permit.git = self.permit.git.max(GitAccess::granted(&self.permit.grants));
        self.check_git_can_work()?;
        if self.questions.is_empty() {
            self.grounds.dedup();
            return Ok(match self.grounds.is_empty() {
                false => Decision::allow(&self.grounds.join(", "), "the user has allowed it", self.permit),
                true if needs_leave => Decision::allow("harmless", "it is known to be read-only", self.permit),
                true => Decision::allow("sandbox", "the sandbox contains it", self.permit),
            });
        }
        self.questions.dedup();
        if let (Some(reason), Some(first)) = (&command.reason, self.questions.first_mut()) {
            first.reason = format!("{}. The model says: \"{}\"", first.reason, text::headline(reason, 300));
        }
        Ok(Decision::ask(self.questions, self.permit))
    }

    /// In `git stash; make test; git stash pop`, a stash that failed would make the test's result a lie.
    fn check_git_can_work(&self) -> Result<(), Finding> {
        let must_write = |part: &&Part| {
            pattern::matches(&format!("git {} !list|show|--help", git::ALWAYS_WRITE), part, Bias::Suspicious)
                && self.is_in_own_repository(part)
        };
        let is_closed = self.permit.placement == Placement::Sandbox
            && self.permit.git == GitAccess::ReadOnly
            && self.standing.protection == Protection::Full;
        match self.script.parts.iter().filter(|_| is_closed).find(must_write) {
            Some(part) => {
                let reason = format!(
                    "nothing was run, since `{}` could not write to .git beside other programs or with those options",
                    text::headline(&part.text(), 60)
                );
                Err(Finding {
                    instead: Some("put the Git commands in a call of their own".into()),
                    ..Finding::new("git-by-itself", reason)
                })
            }
            None => Ok(()),
        }
    }

    fn require(&mut self, grant: Grant, finding: Finding) {
        match self.policy.holds(&grant, self.standing) && self.standing.mode != Mode::ReadOnly {
            true => self.grounds.push(format!("allowed: {grant}")),
            false => self.questions.push(finding.granting(grant)),
        }
    }

    fn applies(&self, rule: &Rule, part: &Part) -> bool {
        let is_fed = |programs: &String| {
            self.script.parts.iter().any(|other| pattern::is_any_of(programs, &other.program) && part.feeds(other))
        };
        rule.patterns.get_ref().iter().any(|pattern| pattern::matches(pattern, part, Bias::Suspicious))
            && !(part.is_wrapper && rule.feeds.is_some())
            && rule.feeds.as_ref().is_none_or(is_fed)
            && (!rule.beyond_workspace || self.reaches_beyond(part))
    }

    /// Whether the grant's own pattern is one that the rule would stop, or is for the whole program.
    fn names(&self, grant: &Grant, rule: &Rule) -> bool {
        let (Grant::Command(pattern) | Grant::Outside(pattern)) = grant else { return false };
        let example = shell::parse(&pattern.replace('|', " "), Path::new("/"));
        example.parts.iter().any(|part| {
            part.arguments.iter().all(|word| word == "*")
                || rule.patterns.get_ref().iter().any(|pattern| pattern::matches(pattern, part, Bias::Suspicious))
        })
    }

    fn reaches_beyond(&self, part: &Part) -> bool {
        let places = &self.policy.places;
        let is_find = part.program == "find";
        let operands = part
            .arguments
            .iter()
            .take_while(|word| !is_find || !word.starts_with('-'))
            .filter(|word| !word.starts_with('-'));
        operands.filter(|word| !word.is_empty()).any(|word| {
            // If the variable is empty, this is the root folder.
            if word.strip_prefix(UNKNOWN).is_some_and(|rest| rest == "/*") {
                return true;
            }
            let path = self.removed_by(word, part);
            path.is_some_and(|path| match places.zone(&path) {
                Zone::Workspace => {
                    (path == places.workspace && !is_find)
                        || places.home.as_ref().is_some_and(|home| home.starts_with(&path))
                }
                Zone::Git => [".git", ".git/*", ".git/objects", ".git/refs"]
                    .iter()
                    .any(|vital| path == places.workspace.join(vital)),
                Zone::Temporary => false,
                _ => {
                    let is_inside = |root: &Path| path.starts_with(root) && path != root;
                    let is_ours = |root: &PathBuf| root.starts_with(&path) || path.starts_with(root);
                    let is_scratch = is_inside(Path::new("/tmp"))
                        && !places.workspace.starts_with(&path)
                        && !places.home.as_ref().is_some_and(is_ours);
                    !is_scratch && !self.policy.holds(&Grant::Write(path.clone()), self.standing)
                }
            })
        })
    }

    fn is_harmless(&self, part: &Part) -> bool {
        !part.is_altered
            && !self.script.is_altered
            && self.policy.built_in.harmless.iter().any(|pattern| pattern::matches(pattern, part, Bias::Strict))
    }

    /// Whether the part is what its words say, with nothing that an agent could have planted standing behind it.
    fn is_plain(&self, part: &Part) -> bool {
        // A repository that an agent made has whatever config it chose.
        !part.is_altered && !self.script.is_altered && (part.program != "git" || self.is_in_own_repository(part))
    }

    fn is_in_own_repository(&self, part: &Part) -> bool {
        let is_repository = |folder: &&Path| folder.join(".git").exists() || folder.join("HEAD").exists();
        part.cwd
            .as_deref()
            .map(resolve_loosely)
            .is_some_and(|cwd| cwd.ancestors().find(is_repository) == Some(&self.policy.places.workspace))
    }

    fn writes_files(&self) -> bool {
        self.script.redirects.iter().any(|redirect| redirect.writes && !is_device(&redirect.target))
    }

    /// The arguments that could be paths, also after `=` or `@`.
    fn paths_in(&self, part: &'a Part) -> impl Iterator<Item = PathBuf> {
        let is_search = pattern::is_any_of("grep|egrep|fgrep|rg", &part.program)
            && !part.arguments.iter().any(|word| word == "-f" || word == "--files");
        let sought = part.arguments.iter().position(|word| is_search && !word.starts_with('-'));
        let words = part.arguments.iter().enumerate().filter(move |(at, _)| Some(*at) != sought).take(MOST_PATHS);
        let candidates = words.filter_map(|(_, word)| word.rsplit(['=', '@']).next());
        let could_be_path =
            |word: &&str| word.len() < 1024 && !word.contains('\n') && (word.contains('/') || word.starts_with('.'));
        candidates
            .filter(could_be_path)
            .filter_map(|word| self.locate(word.split(UNKNOWN).next()?, part.cwd.as_deref()))
    }

    fn locate(&self, word: &str, cwd: Option<&Path>) -> Option<PathBuf> {
        let base = if word.starts_with('/') { Path::new("/") } else { cwd? };
        let path = Some(base.join(word)).filter(|_| !word.is_empty() && !word.contains(UNKNOWN))?;
        let has_private_tmp = self.standing.protection == Protection::Full && self.standing.mode != Mode::Full;
        let private = self.policy.places.behind_private_tmp(&path).filter(|_| has_private_tmp);
        // A file of the same name in the host's `/tmp` is not the one that the command would write.
        let beside = || {
            path.strip_prefix("/tmp")
                .ok()
                .filter(|_| has_private_tmp && path.parent() == Some(Path::new("/tmp")) && path.is_file())
        };
        Some(resolve_loosely(
            &private.or_else(|| Some(self.policy.places.temporary.join(beside()?))).unwrap_or(path.clone()),
        ))
    }
}

fn covers(grant: &Grant, part: &Part) -> bool {
    matches!(grant, Grant::Command(pattern) | Grant::Outside(pattern) if pattern::matches(pattern, part, Bias::Strict))
}

fn is_device(target: &str) -> bool {
    DEVICES.iter().any(|device| Path::new(target).starts_with(device)) && !target.contains("..")
}

/// The shortest start of the command, with its options, that still names what the rule is about.
fn exact_pattern(part: &Part, rule: &Rule, case: &Case) -> Option<String> {
    let (start, mut operands) =
        (pattern::suggest(part)?, part.arguments.iter().filter(|word| !word.starts_with('-')).skip(1));
    let options =
        part.arguments.iter().filter(|word| word.starts_with('-') && *word != "--" && !start.contains(word.as_str()));
    let mut words: Vec<_> = options.map(|option| option.split('=').next().unwrap_or_default()).collect();
    loop {
        let pattern = format!("{start} {}", shlex::try_join(words.iter().copied()).ok()?).trim_end().to_owned();
        if case.names(&Grant::Command(pattern.clone()), rule) {
            return Some(pattern).filter(|pattern| !pattern.contains([UNKNOWN, '|', '*', '?', '!']));
        }
        words.push(operands.next()?);
    }
}

/// The operands that a command plainly deletes.
fn deleted_by(part: &Part) -> impl Iterator<Item = &String> {
    let has = |words| part.arguments.iter().any(|word| pattern::is_any_of(words, word));
    let count = match &*part.program {
        "rm" | "unlink" | "shred" => part.arguments.len(),
        // With a test on names, it is a clean-up of what matches, and seldom of a whole folder.
        "find" if has("-delete|rm") && !has("-name|-iname|-path|-regex|-empty") => {
            part.arguments.iter().take_while(|word| !word.starts_with('-')).count()
        }
        _ => 0,
    };
    part.arguments[..count].iter().filter(|word| !word.starts_with('-'))
}
