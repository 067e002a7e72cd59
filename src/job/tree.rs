//! Finding and signalling the processes that commands started.
//!
//! A process group covers most of them. On Linux, `/proc` also finds those that left it with `setsid`: they are
//! still descendants of the keeper, which adopts every orphan.

use std::collections::HashMap;

use rustix::process::{Pid, Signal, getpid, kill_process, kill_process_group};

/// Set in every command's environment, and so inherited by orphans that have nothing else to identify them.
pub const JOB_VARIABLE: &str = "KITTY_JOB";

/// One shell's value of [`JOB_VARIABLE`].
#[derive(Clone, Copy)]
pub struct Mark(pub u64);

/// The keeper's live descendants at one moment.
pub struct Tree {
    /// Each parent's children, with their process groups.
    children: HashMap<Pid, Vec<(Pid, Pid)>>,
}

impl Tree {
    /// A sandbox's `init` adopts orphans in the keeper's place. Its children count as the keeper's, and it does not.
    pub fn read(init: Option<Pid>) -> Self {
        let mut children: HashMap<_, Vec<_>> = HashMap::new();
        let names = std::fs::read_dir("/proc").into_iter().flatten().flatten().map(|entry| entry.file_name());
        for pid in names.filter_map(|name| Pid::from_raw(name.to_str()?.parse().ok()?)) {
            if let Some((parent, group)) = parent_and_group(pid).filter(|_| Some(pid) != init) {
                children.entry(if Some(parent) == init { getpid() } else { parent }).or_default().push((pid, group));
            }
        }
        Self { children }
    }

    /// Every process of the job whose shell is, or was, `shell`.
    pub fn of_job(&self, job: Mark, shell: Pid) -> Vec<Pid> {
        let mark = format!("{JOB_VARIABLE}={}", job.0);
        let is_marked = |pid: Pid| {
            let environment = std::fs::read(format!("/proc/{}/environ", pid.as_raw_nonzero())).unwrap_or_default();
            environment.split(|byte| *byte == 0).any(|variable| variable == mark.as_bytes())
        };
        self.below(|pid, group| pid == shell || group == shell || is_marked(pid))
    }

    pub fn all(&self) -> Vec<Pid> {
        self.below(|_, _| true)
    }

    /// The keeper's children that `choose` picks, and all of their descendants.
    fn below(&self, choose: impl Fn(Pid, Pid) -> bool) -> Vec<Pid> {
        let children = |parent: Pid| self.children.get(&parent).into_iter().flatten().copied();
        let mut found: Vec<_> =
            children(getpid()).filter(|(pid, group)| choose(*pid, *group)).map(|(pid, _)| pid).collect();
        let mut next = 0;
        while let Some(parent) = found.get(next).copied() {
            found.extend(children(parent).map(|(pid, _)| pid));
            next += 1;
        }
        found
    }
}

fn parent_and_group(pid: Pid) -> Option<(Pid, Pid)> {
    let stat = std::fs::read(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?;
    // The program's name comes before these fields, and may itself hold spaces and brackets.
    let fields = str::from_utf8(&stat[memchr::memrchr(b')', &stat)? + 1..]).ok()?;
    let mut numbers = fields.split_whitespace().skip(1).map(|field| Pid::from_raw(field.parse().ok()?));
    Some((numbers.next()??, numbers.next()??))
}

/// Errors are ignored: they mean that a process has already gone.
pub fn signal(groups: impl IntoIterator<Item = Pid>, processes: &[Pid], signal: Signal) {
    for group in groups {
        kill_process_group(group, signal).ok();
    }
    for pid in processes {
        kill_process(*pid, signal).ok();
    }
}
