//! Landlock and seccomp for the calling thread.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, NetPort, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetStatus, Scope, path_beneath_rules,
};
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use crate::sandbox::{Access, Area, Walls};

const DEVICES: [&str; 7] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/shm"];
/// The kernel's keyrings hold the person's secrets, and io_uring can open sockets unseen by this filter.
const FORBIDDEN: [i64; 4] = [libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key, libc::SYS_io_uring_setup];
/// The part of a socket's type that is not flags.
const TYPE_MASK: u64 = 0xf;

/// Conditions on a call's arguments, all of which must hold for it to be refused.
type Refusal = Vec<(u8, SeccompCmpOp, i32)>;

/// Closes what namespaces leave open.
pub fn beside_namespaces(walls: &Walls) -> io::Result<()> {
    // Where the kernel can, Landlock covers the host's sockets that are made after the mounts. It also gives each cell
    // a domain of its own, so that a command cannot borrow another cell's mounts through `/proc/PID/root`.
    let own = with_access(walls, &[Access::Writable, Access::Socket]).chain(["/tmp", "/dev/shm"].map(Path::new));
    let restrict = || {
        (Ruleset::default().handle_access(AccessFs::ResolveUnix | AccessFs::Refer)?.create()?)
            .add_rules(path_beneath_rules(["/"], AccessFs::Refer))?
            .add_rules(path_beneath_rules(own, AccessFs::ResolveUnix))?
            .restrict_self()
    };
    restrict().map_err(io::Error::other)?;
    // Other families, such as the one that reaches a virtual machine's host, ignore network namespaces.
    let families = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
    seccomp(vec![(libc::SYS_socket, families.map(|family| (0, Ne, family)).into())], &[])
}

/// The `partial` back end.
pub fn alone(walls: &Walls, ports: &[u16]) -> io::Result<()> {
    let writable: Vec<_> = with_access(walls, &[Access::Writable])
        .filter(|path| path.canonicalize().is_ok_and(|real| real == *path))
        .collect();
    let hidden: Vec<_> = with_access(walls, &[Access::Hidden])
        .filter_map(|path| path.canonicalize().ok())
        .chain(["/dev".into()])
        .collect();
    // Landlock's grants only add up, so nothing inside a writable folder can be hidden.
    if let Some(home) = std::env::home_dir().filter(|home| writable.iter().any(|root| home.starts_with(root))) {
        return Err(io::Error::other(format!("Landlock cannot hide secrets inside a writable {}", home.display())));
    }
    let shown =
        with_access(walls, &[Access::Shown, Access::ReadOnly]).filter(|path| !path.is_symlink()).map(Path::to_owned);
    let readable: Vec<_> = shown.chain(["/".into()]).flat_map(|root| all_but(root, &hidden)).collect();
    let everything = AccessFs::from_all(ABI::V9);
    let restrict = || {
        let mut ruleset = Ruleset::default().handle_access(everything)?.scope(Scope::from_all(ABI::V6))?;
        if !walls.any_port {
            ruleset = ruleset.handle_access(AccessNet::BindTcp | AccessNet::ConnectTcp)?;
        }
        let connections = ports
            .iter()
            .filter(|_| !walls.any_port)
            .map(|port| Ok::<_, landlock::RulesetError>(NetPort::new(*port, AccessNet::ConnectTcp)));
        let writing: BitFlags<_> = everything & !(AccessFs::MakeBlock | AccessFs::MakeChar);
        (ruleset.create()?)
            .add_rules(path_beneath_rules(["/"], AccessFs::ReadDir))?
            .add_rules(path_beneath_rules(&readable, AccessFs::ReadFile | AccessFs::Execute))?
            .add_rules(path_beneath_rules(writable.iter().copied().chain(DEVICES.map(Path::new)), writing))?
            .add_rules(path_beneath_rules(with_access(walls, &[Access::Socket]), AccessFs::ResolveUnix))?
            .add_rules(connections)?
            .restrict_self()
    };
    // Before version 3, Landlock lets any file be truncated.
    if !is_supported(|ruleset| ruleset.handle_access(AccessFs::Truncate))
        || restrict().map_err(io::Error::other)?.ruleset == RulesetStatus::NotEnforced
    {
        return Err(io::Error::other("this kernel has no Landlock, or one from before Linux 6.2"));
    }

    let has_tcp =
        walls.any_port || (!ports.is_empty() && is_supported(|ruleset| ruleset.handle_access(AccessNet::ConnectTcp)));
    let has_unix = with_access(walls, &[Access::Socket]).next().is_some()
        || is_supported(|ruleset| ruleset.handle_access(AccessFs::ResolveUnix));
    let internet = [libc::AF_INET, libc::AF_INET6];
    let families =
        internet.into_iter().filter(|_| has_tcp).chain(has_unix.then_some(libc::AF_UNIX)).chain([libc::AF_NETLINK]);
    let mut refusals = vec![(libc::SYS_socket, families.map(|family| (0, Ne, family)).collect())];
    for family in internet {
        let other_types = (0..=TYPE_MASK as i32).filter(|kind| *kind != libc::SOCK_STREAM);
        refusals
            .extend(other_types.map(|kind| (libc::SYS_socket, vec![(0, Eq, family), (1, MaskedEq(TYPE_MASK), kind)])));
        refusals.push((libc::SYS_socket, vec![(0, Eq, family), (2, Ne, 0), (2, Ne, libc::IPPROTO_TCP)]));
    }
    // One end of a pair of datagram sockets can still send to any other by name.
    refusals.extend((!has_unix).then(|| (libc::SYS_socketpair, vec![(1, MaskedEq(TYPE_MASK), libc::SOCK_DGRAM)])));
    seccomp(refusals, &[libc::SYS_ptrace, libc::SYS_process_vm_readv, libc::SYS_process_vm_writev])
}

fn with_access<'a>(walls: &'a Walls, wanted: &'a [Access]) -> impl Iterator<Item = &'a Path> {
    walls.areas.iter().filter(|Area(_, access)| wanted.contains(access)).map(|Area(path, _)| path.as_path())
}

/// `root` if nothing below it is hidden, else whatever lies beside the paths down to what is.
fn all_but(root: PathBuf, hidden: &[PathBuf]) -> Vec<PathBuf> {
    if hidden.contains(&root) {
        return Vec::new();
    } else if !hidden.iter().any(|path| path.starts_with(&root)) {
        return vec![root];
    }
    let entries = root
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()));
    entries.flat_map(|entry| all_but(entry.path(), hidden)).collect()
}

fn is_supported(handle: impl FnOnce(Ruleset) -> Result<Ruleset, landlock::RulesetError>) -> bool {
    handle(Ruleset::default().set_compatibility(CompatLevel::HardRequirement)).is_ok()
}

fn seccomp(mut refusals: Vec<(i64, Refusal)>, also_forbidden: &[i64]) -> io::Result<()> {
    // These type into the terminal that a command shares with the person's shell under `kitty exec`.
    refusals.extend([libc::TIOCSTI, libc::TIOCLINUX].map(|request| (libc::SYS_ioctl, vec![(1, Eq, request as i32)])));
    let build = || -> Result<BpfProgram, seccompiler::BackendError> {
        let mut rules: BTreeMap<_, Vec<_>> =
            FORBIDDEN.iter().chain(also_forbidden).map(|call| (*call, Vec::new())).collect();
        for (call, conditions) in refusals {
            let condition = |(index, test, value): (_, _, i32)| {
                SeccompCondition::new(index, SeccompCmpArgLen::Dword, test, value as u64)
            };
            rules
                .entry(call)
                .or_default()
                .push(SeccompRule::new(conditions.into_iter().map(condition).collect::<Result<_, _>>()?)?);
        }
        if cfg!(target_arch = "x86_64") {
            // The same calls by their x32 numbers.
            let numbers: Vec<_> = rules.keys().copied().chain([514, 521, 539, 540]).collect();
            rules.extend(numbers.into_iter().map(|call| (call | 0x4000_0000, Vec::new())));
        }
        let refuse = SeccompAction::Errno(libc::EPERM as u32);
        SeccompFilter::new(rules, SeccompAction::Allow, refuse, std::env::consts::ARCH.try_into()?)?.try_into()
    };
    seccompiler::apply_filter(&build().map_err(io::Error::other)?).map_err(io::Error::other)
}
