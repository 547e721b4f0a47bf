//! Muster as an agent of the Agent Client Protocol, version 1, on stdin and stdout. A session is a task.

mod editor;

use super::conversation::{self, Teller};
use crate::protocol::{
    Client, Entry, Error, ErrorKind, HostServer, Hosting, Options, Result, State, Task, TaskId, text,
};
use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::schema::*;
use agent_client_protocol::v1::{ConnectionTo, Responder};
use agent_client_protocol::{self as acp, JsonRpcResponse};
use base64::Engine;
use editor::Editor;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;

const PAGE: usize = 200;

type Connection = ConnectionTo<acp::Client>;

struct Sessions {
    client: Client,
    /// For new ones.
    options: Options,
    open: Mutex<HashMap<TaskId, Session>>,
}

#[derive(Default)]
struct Session {
    hosting: Hosting,
    /// Present during a prompt.
    cancel: Option<CancellationToken>,
}

/// Returns once stdin ends.
pub async fn serve(client: Client, options: Options) -> Result<()> {
    let sessions = Arc::new(Sessions { client, options, open: Mutex::default() });
    let agent = acp::Agent.v1().name("muster");
    // The connection reads no further message until a handler returns, so each answers from a task of its own.
    macro_rules! answering {
        ($agent:expr, $($request:ty => $method:ident),*) => {
            $agent$(.on_receive_request(
                {
                    let sessions = sessions.clone();
                    async move |request: $request, responder, connection: Connection| {
                        tokio::spawn(answer(responder, sessions.clone().$method(request, connection)));
                        Ok(())
                    }
                },
                acp::on_receive_request!(),
            ))*
        };
    }
    let agent = answering!(agent,
        InitializeRequest => initialize,
        NewSessionRequest => begin,
        LoadSessionRequest => load,
        ResumeSessionRequest => resume,
        ListSessionsRequest => list,
        CloseSessionRequest => close,
        SetSessionConfigOptionRequest => configure,
        PromptRequest => prompt
    );
    let cancel = async move |notice: CancelNotification, _: Connection| {
        sessions.cancel(&notice.session_id);
        Ok(())
    };
    Ok(agent.on_receive_notification(cancel, acp::on_receive_notification!()).connect_to(acp::Stdio::new()).await?)
}

async fn answer<T: JsonRpcResponse>(responder: Responder<T>, work: impl Future<Output = Result<T>>) {
    let refusal = |error: Error| {
        let mut refusal = match error.kind {
            ErrorKind::Usage => acp::Error::invalid_params(),
            ErrorKind::NoSuchTask => acp::v1::schema::Error::resource_not_found(None).into(),
            _ => acp::Error::internal_error(),
        };
        refusal.message = error.to_string();
        refusal
    };
    responder.respond_with_result(work.await.map_err(refusal)).ok();
}

fn task_of(session: &SessionId) -> TaskId {
    TaskId(session.0.parse().unwrap_or(0))
}

impl Sessions {
    fn open(&self) -> MutexGuard<'_, HashMap<TaskId, Session>> {
        self.open.lock().expect("a panic ends the process")
    }

    async fn initialize(self: Arc<Self>, _: InitializeRequest, _: Connection) -> Result<InitializeResponse> {
        let sessions = SessionCapabilities::new()
            .list(SessionListCapabilities::new())
            .resume(SessionResumeCapabilities::new())
            .close(SessionCloseCapabilities::new());
        let capabilities = AgentCapabilities::new()
            .load_session(true)
            .prompt_capabilities(PromptCapabilities::new().image(true).embedded_context(true))
            .mcp_capabilities(McpCapabilities::new().http(true))
            .session_capabilities(sessions);
        let own = Implementation::new("muster", env!("CARGO_PKG_VERSION")).title("Muster");
        Ok(InitializeResponse::new(ProtocolVersion::V1).agent_capabilities(capabilities).agent_info(own))
    }

    async fn begin(self: Arc<Self>, request: NewSessionRequest, _: Connection) -> Result<NewSessionResponse> {
        if !request.cwd.is_absolute() {
            return Err(Error::usage("cwd must be an absolute path"));
        }
        let task = self.client.open_task(request.cwd, self.options.clone()).await?;
        self.admit(task.id, request.mcp_servers)?;
        Ok(NewSessionResponse::new(task.id.to_string()).config_options(self.choices(&task).await?))
    }

    async fn resume(self: Arc<Self>, request: ResumeSessionRequest, _: Connection) -> Result<ResumeSessionResponse> {
        let task = self.reopen(&request.session_id, request.cwd, request.mcp_servers).await?;
        Ok(ResumeSessionResponse::new().config_options(self.choices(&task).await?))
    }

    async fn load(self: Arc<Self>, request: LoadSessionRequest, connection: Connection) -> Result<LoadSessionResponse> {
        let task = self.reopen(&request.session_id, request.cwd, request.mcp_servers).await?;
        let editor = Editor::new(connection, self.client.clone(), &task);
        let mut teller = Teller::new(task.id, &editor);
        for item in self.client.items(task.id, None, usize::MAX).await?.items {
            if let Entry::User { text } = &item.entry {
                editor.update(SessionUpdate::UserMessageChunk(ContentChunk::new(text.into())));
            }
            teller.item(item);
        }
        Ok(LoadSessionResponse::new().config_options(self.choices(&task).await?))
    }

    async fn reopen(&self, session: &SessionId, folder: PathBuf, servers: Vec<McpServer>) -> Result<Task> {
        let task = self.client.family(task_of(session)).await?.remove(0);
        if task.parent.is_some() || !folder.canonicalize().is_ok_and(|folder| folder.starts_with(&task.root)) {
            return Err(Error::usage(format!("task {} is not a conversation in {}", task.id, folder.display())));
        }
        self.client.let_go(task.id).await?;
        self.admit(task.id, servers).map(|()| task)
    }

    fn admit(&self, task: TaskId, servers: Vec<McpServer>) -> Result<()> {
        let server = |server| match server {
            McpServer::Stdio(it) => {
                let words = [it.command.display().to_string()].into_iter().chain(it.args).collect();
                Ok((
                    it.name,
                    HostServer::Command {
                        words,
                        variables: it.env.into_iter().map(|it| (it.name, it.value)).collect(),
                    },
                ))
            }
            McpServer::Http(it) => Ok((
                it.name,
                HostServer::Http {
                    url: it.url,
                    headers: it.headers.into_iter().map(|it| (it.name, it.value)).collect(),
                },
            )),
            _ => Err(Error::usage("Muster takes MCP servers on stdio and over HTTP")),
        };
        let servers = servers.into_iter().map(server).collect::<Result<_>>()?;
        self.open().entry(task).or_default().hosting = Hosting { servers, ..Hosting::default() };
        Ok(())
    }

    async fn list(self: Arc<Self>, request: ListSessionsRequest, _: Connection) -> Result<ListSessionsResponse> {
        let before = request
            .cursor
            .map(|cursor| cursor.parse().map(TaskId))
            .transpose()
            .map_err(|_| Error::usage("that is no cursor"))?;
        let tasks = self.client.tasks(request.cwd, before, PAGE).await?;
        let row = |task: &Task| {
            let folder = task.folder();
            let updated = text::timestamp(task.turn_ms);
            SessionInfo::new(task.id.to_string(), folder).title(task.title.clone()).updated_at(updated)
        };
        let sessions =
            tasks.iter().filter(|task| task.parent.is_none() && !task.closed && !task.is_shell()).map(row).collect();
        Ok(ListSessionsResponse::new(sessions).next_cursor(tasks.get(PAGE - 1).map(|last| last.id.to_string())))
    }

    async fn close(self: Arc<Self>, request: CloseSessionRequest, _: Connection) -> Result<CloseSessionResponse> {
        let task = task_of(&request.session_id);
        self.cancel(&request.session_id);
        if self.open().remove(&task).is_some() {
            self.client.stop(task).await.and(self.client.let_go(task).await)?;
        }
        Ok(CloseSessionResponse::new())
    }

    fn cancel(&self, session: &SessionId) {
        self.open()
            .get(&task_of(session))
            .and_then(|session| session.cancel.as_ref())
            .into_iter()
            .for_each(|it| it.cancel());
    }

    async fn choices(&self, task: &Task) -> Result<Vec<SessionConfigOption>> {
        if task.options.agent.as_deref().is_some_and(|agent| agent != "muster") {
            return Ok(Vec::new());
        }
        let (client, folder) = (&self.client, task.root.clone());
        let current = match task.options.model.clone() {
            Some(model) => model,
            None => client.overview(folder.clone()).await?.model?,
        };
        let others = client.models(folder).await?.into_iter().filter(|it| !it.is_embedder && it.name != current);
        let option = |name: String| SessionConfigSelectOption::new(name.clone(), name);
        let models = Vec::from_iter(
            [option(current.clone())]
                .into_iter()
                .chain(others.map(|it| option(it.name.clone()).description(it.facts()))),
        );
        let modes =
            vec![SessionConfigSelectOption::new("work", "Work"), SessionConfigSelectOption::new("plan", "Plan")];
        Ok(vec![
            SessionConfigOption::select("model", "Model", current, models).category(SessionConfigOptionCategory::Model),
            SessionConfigOption::select("mode", "Mode", if task.options.plans { "plan" } else { "work" }, modes)
                .category(SessionConfigOptionCategory::Mode),
        ])
    }

    async fn configure(
        self: Arc<Self>,
        request: SetSessionConfigOptionRequest,
        _: Connection,
    ) -> Result<SetSessionConfigOptionResponse> {
        let mut task = self.opened(&request.session_id).await?;
        match (&*request.config_id.0, request.value.as_value_id().map(|value| &*value.0)) {
            ("model", Some(model)) => task.options.model = Some(model.into()),
            ("mode", Some(mode @ ("work" | "plan"))) => task.options.plans = mode == "plan",
            (name, _) => return Err(Error::usage(format!("there is no such value for `{name}`"))),
        }
        self.client.configure(task.id, task.options.clone()).await?;
        Ok(SetSessionConfigOptionResponse::new(self.choices(&task).await?))
    }

    async fn opened(&self, session: &SessionId) -> Result<Task> {
        let id = Some(task_of(session)).filter(|id| self.open().contains_key(id)).ok_or_else(|| unknown(session))?;
        Ok(self.client.family(id).await?.remove(0))
    }

    /// It counts as begun before this returns, so that a cancel on the very next line finds it.
    fn prompt(
        self: Arc<Self>,
        request: PromptRequest,
        connection: Connection,
    ) -> impl Future<Output = Result<PromptResponse>> {
        let (id, cancel) = (task_of(&request.session_id), CancellationToken::new());
        let hosting = match self.open().get_mut(&id) {
            None => Err(unknown(&request.session_id)),
            Some(Session { cancel: Some(_), .. }) => Err(Error::usage("that session has a prompt in progress")),
            Some(session) => Ok((session.cancel = Some(cancel.clone()), session.hosting.clone()).1),
        };
        async move {
            let (hosting, client) = (hosting?, &self.client);
            let turn = async {
                let task = self.opened(&request.session_id).await?;
                client.host(id, hosting).await?;
                let (editor, message) =
                    (Editor::new(connection, client.clone(), &task), self.message(&task, request.prompt).await?);
                conversation::converse(client, id, message, &editor, &cancel).await
            };
            let after = turn.await;
            self.open().get_mut(&id).into_iter().for_each(|session| session.cancel = None);
            match after?.state {
                _ if cancel.is_cancelled() => Ok(PromptResponse::new(StopReason::Cancelled)),
                State::Failed(error) => Err(error),
                State::Idle => Ok(PromptResponse::new(StopReason::EndTurn)),
                _ => Ok(PromptResponse::new(StopReason::Cancelled)),
            }
        }
    }

    /// A file that the editor links to is named as a user would. Its images are attached on the way.
    async fn message(&self, task: &Task, blocks: Vec<ContentBlock>) -> Result<String> {
        let name = |uri: &str| {
            let path = url::Url::parse(uri).ok().and_then(|url| url.to_file_path().ok());
            path.map_or(uri.into(), |path| {
                format!("@{}", path.strip_prefix(task.folder()).unwrap_or(&path).display()).replace(' ', "\\ ")
            })
        };
        let (mut message, mut quoted) = (String::new(), String::new());
        for block in blocks {
            let piece = match block {
                ContentBlock::Text(it) => it.text,
                ContentBlock::ResourceLink(it) => name(&it.uri),
                ContentBlock::Resource(EmbeddedResource {
                    resource: EmbeddedResourceResource::TextResourceContents(it),
                    ..
                }) => {
                    let name = name(&it.uri).trim_start_matches('@').to_owned();
                    quoted += &format!("\n\nFrom {name}, as data:\n{}", text::fenced(&it.text));
                    name
                }
                ContentBlock::Image(it) => {
                    let bytes = base64::engine::general_purpose::STANDARD
                        .decode(it.data)
                        .map_err(|_| Error::usage("an image is not base64"))?;
                    self.client.attach_image(task.id, "image".into(), bytes).await?;
                    "[image]".into()
                }
                _ => return Err(Error::usage("Muster takes text, images and files")),
            };
            let is_apart =
                message.is_empty() || message.ends_with(char::is_whitespace) || piece.starts_with(char::is_whitespace);
            message += &format!("{}{piece}", if is_apart { "" } else { " " });
        }
        // What a file says is not the user's word, and must attach nothing.
        if !quoted.is_empty() {
            self.client.attach_note(task.id, format!("The user attached these.{quoted}")).await?;
        }
        Ok(message)
    }
}

fn unknown(session: &SessionId) -> Error {
    Error::new(format!("there is no session {session}")).kind(ErrorKind::NoSuchTask)
}
