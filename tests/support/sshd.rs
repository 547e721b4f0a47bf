//! A real sshd on loopback, whose one user has a world's variables.

use super::{Terminal, World, eventually, installed};
use std::fs;

pub struct Sshd {
    child: std::process::Child,
    options: String,
}

impl Sshd {
    pub fn start(world: &World) -> Self {
        let keys = world.stage().display().to_string();
        let port = super::unused_port();
        world.sh(&format!("cd {keys}; ssh-keygen -qt ed25519 -N '' -f host; ssh-keygen -qt ed25519 -N '' -f user"));
        let variables: std::collections::BTreeMap<_, _> = world.variables.iter().cloned().collect();
        let variables: String = variables.iter().map(|(name, value)| format!(" \"{name}={value}\"")).collect();
        let settings = format!(
            "ListenAddress 127.0.0.1:{port}\nHostKey {keys}/host\nAuthorizedKeysFile {keys}/user.pub\nPidFile none\n\
             StrictModes no\nPermitUserRC no\nPasswordAuthentication no\nSetEnv{variables}\n"
        );
        fs::write(format!("{keys}/sshd_config"), settings).unwrap();
        // As root it would want an account of its own. Under another number it is an ordinary user's, and that user is in this file.
        fs::write(format!("{keys}/passwd"), format!("dev:*:1000:1000::{}:/bin/sh\n", world.home.display())).unwrap();
        let line = format!(
            "mount --bind {keys}/passwd /etc/passwd && mount --bind /dev/null /etc/group && \
             exec unshare --map-user=1000 --map-group=1000 {} -De -f {keys}/sshd_config",
            installed("base/bin/sshd")
        );
        let child = world.command("unshare").args(["--mount", "sh", "-c", &line]).spawn().unwrap();
        eventually(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok(), || "sshd never listened".into());
        let options = format!(
            "-tF none -p {port} -i {keys}/user -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null dev@127.0.0.1"
        );
        Self { child, options }
    }

    pub fn connect(&self, world: &World, command: &str) -> Terminal {
        let arguments = Vec::from_iter(self.options.split(' ').chain([command]));
        world.open_program(&installed("base/bin/ssh"), 160, 45, &arguments)
    }
}

impl Drop for Sshd {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}
