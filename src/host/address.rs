//! Where a process can be found: a socket, and beside it a locked file with what a caller must know.

use crate::config::Paths;
use crate::protocol::{Context, Presence, ProcessId, Result};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use tokio::net::{UnixListener, UnixStream};

/// Dropping it withdraws the address.
pub struct Address {
    file: PathBuf,
    _lock: File,
}

impl Address {
    pub fn take(paths: &Paths, process: ProcessId, project: Option<PathBuf>) -> Result<(Self, Presence, UnixListener)> {
        let (folder, mut secret) = (paths.processes(), [0; 16]);
        Paths::create(&folder)?;
        File::open("/dev/urandom")?.read_exact(&mut secret)?;
        let presence = Presence { version: env!("CARGO_PKG_VERSION").into(), secret: hex::encode(secret), project };
        let listener = socket_of(paths, process).and_then(|(_folder, socket)| {
            let listener = UnixListener::bind(&socket)?;
            std::fs::set_permissions(socket, std::fs::Permissions::from_mode(0o600)).map(|()| listener)
        });
        let listener = listener.context(|| format!("cannot open a socket in {}", folder.display()))?;
        // It is locked before it has its name, so that nobody takes it for a dead one's.
        let (mut draft, file) = (tempfile::NamedTempFile::new_in(&folder)?, folder.join(process.to_string()));
        draft.as_file().lock()?;
        draft.write_all(&serde_json::to_vec(&presence)?)?;
        Ok((Self { _lock: draft.persist(&file)?, file }, presence, listener))
    }
}

impl Drop for Address {
    fn drop(&mut self) {
        Paths::clear_presence(&self.file);
    }
}

/// It fails with `WouldBlock` once a process that takes no calls has thousands waiting.
pub async fn connect(paths: &Paths, process: ProcessId) -> std::io::Result<UnixStream> {
    let (_folder, socket) = socket_of(paths, process)?;
    UnixStream::connect(socket).await
}

/// A socket's path may be only about 100 bytes long. On Linux, a folder has a short one while it is open.
fn socket_of(paths: &Paths, process: ProcessId) -> std::io::Result<(File, PathBuf)> {
    let open = File::open(paths.processes())?;
    let folder = if cfg!(target_os = "linux") {
        format!("/proc/self/fd/{}", open.as_raw_fd()).into()
    } else {
        paths.processes()
    };
    Ok((open, folder.join(format!("{process}.sock"))))
}
