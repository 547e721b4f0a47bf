//! Where the service listens: a Unix socket for its owner, or a port on loopback.

use super::{admission, locked};
use crate::config::{self, Paths};
use crate::protocol::{Context, Error, Result};
use futures_util::{Stream, StreamExt};
use std::collections::HashSet;
use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::net::{TcpListener, UnixListener};
use tokio_stream::wrappers::{TcpListenerStream, UnixListenerStream};
use tokio_util::sync::CancellationToken;
use tonic::service::{InterceptorLayer, Routes};
use tonic::transport::Server;
use tonic::{Request, Status};

const TOKEN_VARIABLE: &str = "MUSTER_SERVE_TOKEN";
const SHORTEST_TOKEN: usize = 16;
/// A client that watches the health check never hangs up.
const LAST_WORDS: Duration = Duration::from_secs(3);

pub enum Place {
    Usual,
    Socket(PathBuf),
    Tcp(SocketAddr),
}

pub enum Listener {
    /// Dropping the path removes the socket.
    Unix(UnixListener, tempfile::TempPath),
    Tcp(TcpListener, Option<String>),
}

impl Listener {
    pub async fn open(place: Place, paths: &Paths) -> Result<Self> {
        let usage = |message: String, hint: &str| Error::usage(message).hint(hint);
        match place {
            Place::Usual => {
                Paths::create(&paths.state)?;
                // gRPC's C core sends the percent-encoded path as its authority, where HTTP/2's parser allows that only before an @.
                let names = ["grpc@muster.sock".to_owned()]
                    .into_iter()
                    .chain((2..).map(|number| format!("grpc@muster-{number}.sock")));
                names
                    .filter_map(|name| Self::bind(&paths.state.join(name)).transpose())
                    .next()
                    .expect("the names never end")
            }
            Place::Socket(path) => Self::bind(&std::path::absolute(&path)?)?
                .ok_or_else(|| Error::new(format!("{} is in use", path.display()))),
            Place::Tcp(address) if !address.ip().is_loopback() => Err(usage(
                format!("{} is not loopback", address.ip()),
                "Listen on 127.0.0.1, and reach it through an SSH tunnel.",
            )),
            Place::Tcp(address) => match config::variable(TOKEN_VARIABLE).map(|token| token.trim().to_owned()) {
                Some(token) if token.len() < SHORTEST_TOKEN => {
                    Err(usage(format!("{TOKEN_VARIABLE} could be guessed"), "Give it 16 characters or more."))
                }
                token => Ok(Self::Tcp(
                    TcpListener::bind(address).await.context(|| format!("cannot listen on {address}"))?,
                    token,
                )),
            },
        }
    }

    /// Absent if something else is there. A socket that nobody listens on is replaced.
    fn bind(path: &Path) -> Result<Option<Self>> {
        let bind = || -> std::io::Result<_> {
            let turn = std::fs::File::open(path.parent().unwrap_or(path))?;
            turn.lock()?;
            if let Ok(found) = path.symlink_metadata() {
                let refusal = std::os::unix::net::UnixStream::connect(path).err().map(|error| error.kind());
                if !found.file_type().is_socket() || refusal != Some(std::io::ErrorKind::ConnectionRefused) {
                    return Ok(None);
                }
                std::fs::remove_file(path)?;
            }
            let listener = UnixListener::bind(path)?;
            std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o600))?;
            Ok(Some(Self::Unix(listener, tempfile::TempPath::try_from_path(path)?)))
        };
        bind()
            .context(|| format!("cannot listen on {}", path.display()))
            .map_err(|it| it.hint("Choose another path with --socket."))
    }

    /// As a gRPC client takes it.
    pub fn address(&self) -> Result<String> {
        Ok(match self {
            Self::Unix(_, path) => format!("unix:{}", path.display()),
            Self::Tcp(listener, _) => listener.local_addr()?.to_string(),
        })
    }

    pub(super) async fn serve(self, routes: Routes, ending: CancellationToken) -> Result<()> {
        let serving = async {
            match self {
                Self::Unix(listener, _path) => {
                    let admitted = steady(UnixListenerStream::new(listener))
                        .filter(|it| std::future::ready(admission::admits_unix(it)));
                    let incoming = admitted.map(std::io::Result::Ok);
                    Server::builder()
                        .add_routes(routes)
                        .serve_with_incoming_shutdown(incoming, ending.cancelled())
                        .await
                }
                Self::Tcp(listener, token) => {
                    // Each connection rewrites the entry of its address, so one that reuses a port inherits nothing.
                    let known = Arc::new(Mutex::new(HashSet::new()));
                    let incoming = steady(TcpListenerStream::new(listener)).map(async |stream| {
                        let (peer, own) = (stream.peer_addr()?, stream.local_addr()?);
                        let is_user = tokio::task::spawn_blocking(move || admission::admits_tcp(peer, own)).await?;
                        _ = if is_user { locked(&known).insert(peer) } else { locked(&known).remove(&peer) };
                        stream.set_nodelay(true).map(|()| stream)
                    });
                    let incoming = incoming.buffered(4).filter(|it| std::future::ready(it.is_ok()));
                    let users = known.clone();
                    let guard = InterceptorLayer::new(move |request: Request<()>| {
                        let given =
                            request.metadata().get("authorization").and_then(|it| it.to_str().ok()?.split_once(' '));
                        let given =
                            given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, given)| given);
                        let is_admitted = match token.as_deref().zip(given) {
                            Some((token, given)) => admission::is_same(token, given),
                            None => request.remote_addr().is_some_and(|peer| locked(&users).contains(&peer)),
                        };
                        let refusal = || {
                            Status::unauthenticated(
                                "this takes the user who started it, outside any sandbox, or its bearer token",
                            )
                        };
                        is_admitted.then_some(request).ok_or_else(refusal)
                    });
                    Server::builder()
                        .layer(guard)
                        .add_routes(routes)
                        .serve_with_incoming_shutdown(incoming, ending.cancelled())
                        .await
                }
            }
        };
        let overdue = async {
            ending.cancelled().await;
            tokio::time::sleep(LAST_WORDS).await
        };
        tokio::select! { served = serving => Ok(served?), () = overdue => Ok(()) }
    }
}

/// Running out of descriptors passes, and must not end the service.
fn steady<T>(connections: impl Stream<Item = std::io::Result<T>>) -> impl Stream<Item = T> {
    connections.filter_map(async |accepted| {
        if accepted.is_err() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        accepted.ok()
    })
}
