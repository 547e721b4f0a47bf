//! Serves the shared documents to an external agent, over MCP.
//!
//! Its sandbox reaches no socket of Muster's. So the server that it starts is this binary as a relay to a loopback port,
//! which admits whoever knows its secret and answers nothing but these tools.

use crate::protocol::{Error, Permission, Result, TaskHandle};
use crate::tools::further::BuiltIn;
use crate::tools::further::consulting::{KNOWLEDGE_READ, KNOWLEDGE_SEARCH};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ListToolsResult, PaginatedRequestParams,
};
use rmcp::model::{ServerCapabilities, ServerConfig, Tool, ToolAnnotations};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Value, json};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use tokio::io::AsyncReadExt;
use tokio_util::task::AbortOnDropHandle;

/// The first argument that makes the binary the relay.
pub const ARGUMENT: &str = "--knowledge-relay";
/// Holds the port and the secret, which other users could read in a command line.
pub const VARIABLE: &str = "MUSTER_KNOWLEDGE";
pub const NAME: &str = "muster";

static TOOLS: [&BuiltIn; 2] = [&KNOWLEDGE_SEARCH, &KNOWLEDGE_READ];

/// How an agent starts the relay.
#[derive(Clone)]
pub struct Relay {
    pub program: std::path::PathBuf,
    pub key: String,
}

impl Relay {
    /// As most agents' settings have a server.
    pub fn entry(&self, key: &str) -> Value {
        json!({"command": self.program, "args": [ARGUMENT], "env": {VARIABLE: key}})
    }
}

/// It serves until the handle is dropped.
pub async fn serve(task: &TaskHandle) -> Result<(Relay, AbortOnDropHandle<()>)> {
    let (listener, mut secret, task) =
        (tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?, [0; 16], task.clone());
    std::fs::File::open("/dev/urandom")?.read_exact(&mut secret)?;
    let relay = Relay {
        program: crate::process::own_program()?,
        key: format!("{} {}", listener.local_addr()?.port(), hex::encode(secret)),
    };
    let serving = tokio::spawn(async move {
        let mut connections = tokio::task::JoinSet::new();
        while let Ok((mut stream, _)) = listener.accept().await {
            let (mut given, server) = ([0; 16], Server(task.clone()));
            connections.spawn(async move {
                tokio::time::timeout(std::time::Duration::from_secs(5), stream.read_exact(&mut given))
                    .await
                    .ok()?
                    .ok()?;
                (given == secret).then(|| server.serve(stream))?.await.ok()?.waiting().await.ok()
            });
            while connections.try_join_next().is_some() {}
        }
    });
    Ok((relay, AbortOnDropHandle::new(serving)))
}

pub fn relay() -> Result<()> {
    let key = std::env::var(VARIABLE)?;
    let (port, secret) = key.split_once(' ').ok_or_else(|| Error::new(format!("{VARIABLE} is malformed")))?;
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port.parse()?))?;
    stream.write_all(&hex::decode(secret)?)?;
    let inward = stream.try_clone()?;
    std::thread::spawn(move || {
        std::io::copy(&mut std::io::stdin(), &mut &inward).and_then(|_| inward.shutdown(Shutdown::Write))
    });
    Ok(std::io::copy(&mut stream, &mut std::io::stdout()).map(drop)?)
}

struct Server(TaskHandle);

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tool = |tool: &&BuiltIn| {
            let spec = tool.spec();
            Tool::new(spec.name, spec.description, spec.schema.as_object().cloned().unwrap_or_default())
                .annotate(ToolAnnotations::new().read_only(true).open_world(false))
        };
        Ok(ListToolsResult::with_all_items(TOOLS.iter().map(tool).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let tool = TOOLS
            .iter()
            .find(|tool| tool.spec().name == request.name)
            .ok_or(ErrorData::invalid_params("there is no such tool", None))?;
        let call = async {
            self.0.approve(Permission::Confined { tool: "use".into(), subject: request.name.to_string() }).await?;
            self.0.approve(Permission::Confined { tool: request.name.to_string(), subject: String::new() }).await?;
            tool.consult(request.arguments.clone().unwrap_or_default().into(), &self.0).await
        };
        Ok(match call.await {
            Ok(outcome) => CallToolResult::success(vec![ContentBlock::text(outcome.text)]),
            Err(error) => CallToolResult::error(vec![ContentBlock::text(error.to_string())]),
        }
        .into())
    }
}
