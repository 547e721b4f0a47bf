//! The running MCP servers. Each starts at its first use, and serves all tasks of its project.

use crate::config::{McpTable, extensions::expand};
use crate::process::{Job, Plan, Sandbox, Wiring};
use crate::protocol::{Error, Result, text};
use futures_util::future::{BoxFuture, FutureExt, Shared};
use rmcp::model::{ClientConfig, Implementation, ProtocolVersion};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RunningService};
use rmcp::{RoleClient, ServiceError};
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio_util::task::AbortOnDropHandle;

pub const BROWSER: &str = "browser";
const TIMEOUT: u32 = 60;

pub type Connection = RunningService<RoleClient, ClientConfig>;
type Slot = Arc<tokio::sync::Mutex<Option<Arc<Server>>>>;

/// By project and name.
#[derive(Default)]
pub struct Servers(Mutex<HashMap<(PathBuf, String), Slot>>);

/// Dropping it ends its process, with all that that has started.
struct Server {
    table: McpTable,
    connection: Arc<Connection>,
    /// Gives its last words.
    ended: Shared<BoxFuture<'static, Error>>,
    _scratch: Option<tempfile::TempDir>,
}

/// Playwright's server, if it is installed. Its profile is its own, so it has none of the user's logins.
pub fn browser() -> Option<McpTable> {
    let program = which::which("playwright-mcp").ok()?;
    let chromium = ["chromium", "chromium-browser", "google-chrome"].iter().find_map(|name| which::which(name).ok());
    let mut command = vec![program.display().to_string(), "--headless".into(), "--isolated".into()];
    command.extend(chromium.map(|program| format!("--executable-path={}", program.display())));
    // Chromium's own sandbox does not start for root.
    command.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".into()));
    Some(McpTable { command, description: Some("A web browser: navigate, click, fill".into()), ..McpTable::default() })
}

impl Servers {
    /// One that has died, or does not answer in time, costs this request. The next starts it afresh.
    pub async fn request<T, F: Future<Output = Result<T, ServiceError>>>(
        &self,
        (root, name): (&Path, &str),
        table: &McpTable,
        work: impl FnOnce(Arc<Connection>) -> F,
    ) -> Result<T> {
        let slot =
            self.0.lock().expect("a panic ends the process").entry((root.into(), name.into())).or_default().clone();
        let seconds = table.timeout.map_or(TIMEOUT, Into::into);
        let patience = Duration::from_secs(seconds.into());
        let late = |what| {
            Error::new(format!("it did not {what} in {seconds} s")).hint(format!("The limit is mcp.{name}.timeout."))
        };
        let server = {
            let mut slot = slot.lock().await;
            slot.take_if(|it| {
                it.table != *table || it.connection.is_transport_closed() || it.ended.clone().now_or_never().is_some()
            });
            match &*slot {
                Some(server) => server.clone(),
                None => {
                    let started = tokio::time::timeout(patience, Server::start(root, name, table)).await;
                    slot.insert(Arc::new(started.map_err(|_| late("start"))??)).clone()
                }
            }
        };
        let fault = tokio::select! {
            biased;
            answer = work(server.connection.clone()) => match answer {
                Ok(value) => return Ok(value),
                Err(ServiceError::McpError(refusal)) => return Err(Error::new(refusal.message)),
                Err(error) => without_address(&error, table),
            },
            words = server.ended.clone() => words,
            () = tokio::time::sleep(patience) => late("answer"),
        };
        slot.lock().await.take_if(|known| Arc::ptr_eq(known, &server));
        Err(fault)
    }
}

impl Server {
    async fn start(root: &Path, name: &str, table: &McpTable) -> Result<Self> {
        let filled = |pairs: &BTreeMap<String, String>| {
            pairs.iter().map(|(name, value)| Ok((name.clone(), expand(value)?))).collect::<Result<_>>()
        };
        let mut client = ClientConfig::default();
        client.client_info = Implementation::new("muster", env!("CARGO_PKG_VERSION"));
        let lifecycle =
            ClientLifecycleMode::Auto { preferred_versions: vec![ProtocolVersion::LATEST], legacy_version: None };
        // Playwright writes its files where it runs, which must not be the checkout.
        let scratch =
            (name == BROWSER || table.command.concat().contains("playwright")).then(tempfile::tempdir).transpose()?;
        let (connection, ended) = match (&table.url, &table.command[..]) {
            (Some(url), []) => {
                let transport = crate::web::mcp::transport(&expand(url)?, filled(&table.headers)?)?;
                (client.serve_with_lifecycle(transport, lifecycle).await, std::future::pending().boxed().shared())
            }
            (None, [_, ..]) => {
                let words = table.command.iter().map(|word| expand(word)).collect::<Result<Vec<_>>>()?;
                let job = Job {
                    wiring: Wiring::Channel,
                    ..Job::new(shlex::try_join(words.iter().map(String::as_str))?, "", None, 2000)
                };
                let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
                let plan = Plan::unconfined(scratch.as_ref().map_or(root, |it| it.path()), filled(&table.env)?);
                let sandbox = Sandbox::host(&plan, theirs.into()).await?;
                let running = AbortOnDropHandle::new(tokio::spawn(async move { sandbox.run(job, drop).await }));
                let words = running.map(|exit| match exit.map_err(Error::from).flatten() {
                    Ok(exit) => Error::new(
                        format!("it has ended ({}) {}", exit.ending, text::abridge(exit.output.trim(), 1000)).trim(),
                    ),
                    Err(error) => error,
                });
                let ended = words.boxed().shared();
                ours.set_nonblocking(true)?;
                tokio::select! {
                    biased;
                    words = ended.clone() => return Err(words),
                    connection = client.serve_with_lifecycle(tokio::net::UnixStream::from_std(ours)?, lifecycle) => (connection, ended),
                }
            }
            _ => return Err(Error::new("it needs either a command or a url")),
        };
        let connection = connection.map_err(|error| without_address(&error, table))?;
        Ok(Self { table: table.clone(), connection: connection.into(), ended, _scratch: scratch })
    }
}

/// The library's errors quote the address, in which many servers take their key.
fn without_address(error: &dyn std::error::Error, table: &McpTable) -> Error {
    let said = text::headline(&error.to_string(), 1000);
    let said = pattern!(r"Transport \[.*\] error: ").replace_all(&said, "");
    Error::new(if table.url.is_some() {
        pattern!(r"https?://[^\s)]+").replace_all(&said, "its address")
    } else {
        said.clone()
    })
}
