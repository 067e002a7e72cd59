//! macOS: a Seatbelt profile for `sandbox-exec`. The text is tested, but has not been run on a Mac.

use std::ffi::OsString;
use std::fmt::Write;
use std::process::Command;

use super::{Access, Area, Walls};

const BASE: &str = r#"(version 1)
(deny default)
(allow process-exec process-fork file-read* sysctl-read ipc-posix-sem ipc-posix-shm pseudo-tty)
(allow signal process-info* (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo") (global-name "com.apple.trustd.agent"))
(allow file-write* file-ioctl (literal "/dev/null" "/dev/zero" "/dev/tty" "/dev/ptmx") (subpath "/dev/fd"))
"#;

/// `sandbox-exec`, ready for a program and its arguments.
pub fn command(walls: &Walls, ports: &[u16]) -> Command {
    let (text, parameters) = profile(walls, ports);
    let mut command = Command::new("/usr/bin/sandbox-exec");
    command.arg("-p").arg(text).args(parameters).arg("--");
    command
}

/// Later rules win, as later areas do. Paths are parameters, so that no name can be read as a rule.
fn profile(walls: &Walls, ports: &[u16]) -> (String, Vec<OsString>) {
    let (mut text, mut parameters) = (BASE.to_owned(), Vec::new());
    for (number, Area(path, access)) in walls.areas.iter().enumerate() {
        let rules: &[_] = match access {
            Access::Hidden => &["deny file-read-data file-write*"],
            Access::Shown => &["allow file-read*"],
            Access::ReadOnly => &["allow file-read*", "deny file-write*"],
            Access::Writable => &["allow file-read* file-write* network-bind network-outbound"],
            Access::Socket => &["allow network-outbound"],
        };
        rules.iter().for_each(|rule| _ = writeln!(text, "({rule} (subpath (param \"P{number}\")))"));
        parameters.push([format!("-DP{number}=").as_ref(), path.as_os_str()].into_iter().collect());
    }
    if walls.any_port {
        text.push_str("(allow network-bind network-inbound (local ip \"localhost:*\"))\n");
    }
    for port in ports.iter().map(u16::to_string).chain(walls.any_port.then(|| "*".into())) {
        writeln!(text, "(allow network-outbound (remote ip \"localhost:{port}\"))").ok();
    }
    (text, parameters)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn areas_keep_their_order_and_paths_stay_out_of_the_text() {
        let areas = vec![Area("/w \")".into(), Access::Writable), Area("/w \")/.git".into(), Access::ReadOnly)];
        let (text, parameters) = profile(&Walls { areas, ..Walls::default() }, &[5432]);
        assert_eq!(parameters, ["-DP0=/w \")", "-DP1=/w \")/.git"]);
        assert!(text.ends_with(
            "(deny file-write* (subpath (param \"P1\")))\n(allow network-outbound (remote ip \"localhost:5432\"))\n"
        ));
    }
}
