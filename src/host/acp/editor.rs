//! What the client is told and asked during a prompt.

use super::Connection;
use crate::host::conversation::{self, ACCEPT, Decision, Happening, Offer, Partner};
use crate::protocol::{Answer, Call, Client, ContextUse, Deed, Permission, Request, Task, Todo, TodoStatus, text};
use agent_client_protocol::v1::schema::*;
use serde_json::Value;
use std::path::PathBuf;
use std::sync::Mutex;

const MOST_DIFFS: usize = 50;

pub struct Editor {
    connection: Connection,
    client: Client,
    session: SessionId,
    folder: PathBuf,
    /// As the client last heard of it.
    known: Mutex<Task>,
}

impl Editor {
    pub fn new(connection: Connection, client: Client, task: &Task) -> Self {
        let (session, folder) = (task.id.to_string().into(), task.folder());
        Self { connection, client, session, folder, known: Mutex::new(task.clone()) }
    }

    pub fn update(&self, update: SessionUpdate) {
        self.connection.send_notification(SessionNotification::new(self.session.clone(), update)).ok();
    }

    fn card(&self, call: &Call) -> ToolCall {
        let ((name, subject), arguments) =
            (call.caption(), serde_json::from_str::<Value>(&call.arguments).unwrap_or_default());
        let path = arguments["path"].as_str().map(|path| self.folder.join(path));
        let new = arguments["new_string"].as_str().or(arguments["content"].as_str());
        let diff = path
            .clone()
            .zip(new)
            .map(|(path, new)| Diff::new(path, new).old_text(arguments["old_string"].as_str().map(String::from)));
        let kind = match &*name {
            "read" => ToolKind::Read,
            "write" | "edit" | ACCEPT => ToolKind::Edit,
            "grep" | "glob" => ToolKind::Search,
            "bash" => ToolKind::Execute,
            "todo" => ToolKind::Think,
            "web_fetch" | "web_search" => ToolKind::Fetch,
            _ => ToolKind::Other,
        };
        ToolCall::new(call.id.clone(), format!("{name} {}", text::headline(&subject, 200)).trim_end())
            .kind(kind)
            .status(ToolCallStatus::InProgress)
            .locations(path.into_iter().map(ToolCallLocation::new).collect())
            .content(diff.into_iter().map(Into::into).collect())
            .raw_input(arguments)
    }

    fn tell_of(&self, task: &Task) {
        let known = std::mem::replace(&mut *self.known.lock().expect("a panic ends the process"), task.clone());
        if known.title != task.title {
            self.update(SessionUpdate::SessionInfoUpdate(SessionInfoUpdate::new().title(task.title.clone())));
        }
        if known.plan != task.plan {
            let entry = |todo: &Todo| {
                let status = match todo.status {
                    TodoStatus::Pending => PlanEntryStatus::Pending,
                    TodoStatus::InProgress => PlanEntryStatus::InProgress,
                    TodoStatus::Done => PlanEntryStatus::Completed,
                };
                PlanEntry::new(&todo.text, PlanEntryPriority::Medium, status)
            };
            self.update(SessionUpdate::Plan(Plan::new(task.plan.iter().map(entry).collect())));
        }
        if let Some(ContextUse { used, window: Some(window) }) =
            task.context.filter(|_| (known.context, known.usage) != (task.context, task.usage))
        {
            let cost = task.usage.and_then(|usage| usage.cost).map(|cost| Cost::new(cost.usd(), "USD"));
            self.update(SessionUpdate::UsageUpdate(UsageUpdate::new(used, window).cost(cost)));
        }
    }

    /// The value of the option that the user chose.
    async fn choose<T>(
        &self,
        call: &Call,
        fields: ToolCallUpdateFields,
        options: Vec<(String, PermissionOptionKind, T)>,
    ) -> Option<T> {
        let offered = options
            .iter()
            .enumerate()
            .map(|(index, (name, kind, _))| PermissionOption::new(index.to_string(), name, *kind));
        let request = RequestPermissionRequest::new(
            self.session.clone(),
            ToolCallUpdate::new(call.id.clone(), fields),
            offered.collect(),
        );
        let RequestPermissionOutcome::Selected(chosen) =
            self.connection.send_request(request).block_task().await.ok()?.outcome
        else {
            return None;
        };
        options.into_iter().nth(chosen.option_id.0.parse().ok()?).map(|(.., value)| value)
    }
}

impl Partner for Editor {
    fn tell(&self, happening: Happening) {
        self.update(match happening {
            Happening::Text(text) => SessionUpdate::AgentMessageChunk(ContentChunk::new(text.into())),
            Happening::Thinking(text) => SessionUpdate::AgentThoughtChunk(ContentChunk::new(text.into())),
            Happening::Called(call) => SessionUpdate::ToolCall(self.card(call)),
            Happening::Returned(call, outcome) => {
                let status = if outcome.failed { ToolCallStatus::Failed } else { ToolCallStatus::Completed };
                let said = if call.name == ACCEPT {
                    outcome.text.clone()
                } else {
                    text::fenced(&text::abridge(&outcome.text, 20_000))
                };
                // An edit's card keeps its diff.
                let diff = Some(self.card(call).content).filter(|diff| !diff.is_empty() && !outcome.failed);
                let fields = ToolCallUpdateFields::new().status(status).content(diff.unwrap_or(vec![said.into()]));
                SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(call.id.clone(), fields))
            }
            Happening::Changed(task) => return self.tell_of(task),
            Happening::Compacted(_) => return,
        })
    }

    async fn ask(&self, call: Call, request: Request) -> Answer {
        use PermissionOptionKind::*;
        let (description, no) = (conversation::describe(&request), Answer::Deny { reason: String::new() });
        let mut options = match &request {
            Request::Question { choices, .. } => {
                Vec::from_iter(choices.iter().map(|it| (it.clone(), AllowOnce, Answer::Reply(it.clone()))))
            }
            _ => vec![("Allow".into(), AllowOnce, Answer::Once)],
        };
        if let Request::Permission { always, permission } = &request
            && !always.is_empty()
            && !permission.is_asked_once()
        {
            options.push((format!("Always allow {} in this project", always.join(", ")), AllowAlways, Answer::Always));
        }
        if options.is_empty() {
            return no;
        }
        options.push(("No".into(), RejectOnce, no.clone()));
        // By what is asked, not by the call: a client may let reads and edits pass unseen.
        let (kind, input) = match &request {
            Request::Permission { permission: Permission::Unconfined(command), .. } => {
                (ToolKind::Execute, Some(command.clone()))
            }
            Request::Permission { permission: Permission::Agent(it), .. } if it.deed == Deed::Command => {
                (ToolKind::Execute, Some(it.subject.clone()))
            }
            _ => (ToolKind::Other, None),
        };
        let fields = ToolCallUpdateFields::new()
            .title(text::headline(&description, 300))
            .kind(kind)
            .content(vec![text::fenced(&description).into()]);
        let fields = fields.raw_input(input.map(|command| serde_json::json!({"command": command})));
        self.choose(&call, fields, options).await.unwrap_or(no)
    }

    async fn offer(&self, Offer { call, task, files, question }: Offer<'_>) -> Decision {
        let mut content = vec![ToolCallContent::from(question)];
        for (file, change) in files.iter().take(MOST_DIFFS).zip(task.change.iter().cycle()) {
            let read =
                |tree: &crate::protocol::TreeId, path: &String| self.client.text(task.id, tree.clone(), path.clone());
            let old = read(&change.base, file.renamed_from.as_ref().unwrap_or(&file.path)).await.ok().flatten();
            let new = read(&change.head, &file.path).await.ok().flatten();
            content.extend(file.remark.iter().map(|remark| format!("{}: {remark}", file.path).into()));
            // Without its text, a file that stays would look emptied.
            let is_told = new.is_some() || (old.is_some() && file.status == crate::protocol::FileStatus::Deleted);
            if is_told && !old.iter().chain(&new).any(|text| text.contains('\0')) {
                content.push(Diff::new(task.root.join(&file.path), new.unwrap_or_default()).old_text(old).into());
            }
        }
        content.extend(
            (files.len() > MOST_DIFFS)
                .then(|| format!("`muster task diff {}` shows the other files too.", task.id).into()),
        );
        let locations = Vec::from_iter(files.iter().map(|file| ToolCallLocation::new(task.root.join(&file.path))));
        let fields =
            ToolCallUpdateFields::new().title(question).kind(ToolKind::Edit).content(content).locations(locations);
        let options = vec![
            ("Accept".into(), PermissionOptionKind::AllowOnce, Decision::Accept),
            ("Not yet".into(), PermissionOptionKind::RejectOnce, Decision::Later),
            ("Drop the change".into(), PermissionOptionKind::RejectOnce, Decision::Reject),
        ];
        self.choose(call, fields, options).await.unwrap_or(Decision::Later)
    }
}
