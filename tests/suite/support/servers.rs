//! Real servers, which end with their desk.

use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};

use super::{Desk, until};

/// Returns a desk whose `ssh` leads to `there` unless it has a file `~/down`, and the target to attach to.
pub fn with_ssh_to(there: &Desk) -> (Desk, String) {
    let here = Desk::new();
    let folder = here.home.display();
    let variables = Vec::from_iter(there.env.iter().map(|(name, value)| format!("{name}={value}"))).join(" ");
    here.sh(
        "cd ~; ssh-keygen -qt ed25519 -N '' -f host; ssh-keygen -qt ed25519 -N '' -f me; mkdir -p /run/sshd || true",
    );
    here.write(
        "../home/server",
        format!(
            "HostKey {folder}/host\nAuthorizedKeysFile {folder}/me.pub\nStrictModes no\nUsePAM no\nSetEnv {variables}"
        ),
    );
    // The server is started for each connection, and listens on no port.
    let client = format!(
        "IdentityFile {folder}/me\nStrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nProxyCommand /usr/sbin/sshd -i -f {folder}/server"
    );
    here.write("../home/client", client);
    here.write(
        "../home/bin/ssh",
        format!("#!/bin/sh\ntest ! -e {folder}/down && exec /usr/bin/ssh -F {folder}/client \"$@\""),
    );
    here.sh("chmod +x ~/bin/ssh");
    let (path, target) = (format!("{folder}/bin:{}", here.env["PATH"]), format!("box:{}", there.repo.display()));
    (here.with("PATH", path), target)
}

/// Returns its address, with a password in it.
pub fn start_nats(desk: &Desk) -> String {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    desk.sh(&format!("PATH=$PATH:/usr/sbin; command -v nats-server; nats-server -js -a 127.0.0.1 -p {port} -sd ../nats --user kitty --pass pass-0123456789 > /dev/null 2>&1 &"));
    until("NATS listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    format!("nats://kitty:pass-0123456789@127.0.0.1:{port}")
}

/// Returns its address and its token.
pub fn start_dashboard(desk: &Desk) -> (String, String) {
    let (mut server, mut line) =
        (desk.command(&["orchestrator", "dashboard", "--port", "0"]).spawn().unwrap(), String::new());
    BufReader::new(server.stdout.take().unwrap()).read_line(&mut line).unwrap();
    std::thread::spawn(move || server.wait());
    line.trim().split_once("/?token=").map(|(url, token)| (url.into(), token.into())).unwrap()
}
