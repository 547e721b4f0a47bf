//! The gRPC service of `muster serve`.

mod admission;
mod chat;
mod jobs;
mod listener;

pub use listener::{Listener, Place};

#[allow(clippy::all, reason = "it is generated")]
mod wire {
    tonic::include_proto!("naia.agent.v1");
}

use crate::config;
use crate::protocol::{self, Answer, Client, Error, ErrorKind, HostTool, Level, Outcome, Result, TaskId, text};
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};
use wire::naia_agent_server::{NaiaAgent, NaiaAgentServer};
use wire::*;

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors"));
const LARGEST_MESSAGE: usize = 32 << 20;
const MOST_HOST_TOOLS: usize = 100;

type Reply<T> = std::result::Result<Response<T>, Status>;

struct Service {
    client: Client,
    folder: Mutex<PathBuf>,
    panels: Mutex<BTreeMap<String, Vec<HostTool>>>,
    /// By the id of their request.
    chats: Mutex<HashMap<String, Arc<chat::Chat>>>,
    /// The chats' tasks that this process still has open, the latest last.
    warm: Mutex<Vec<TaskId>>,
    /// Those that are at work here, each with what cancels it.
    jobs: Mutex<HashMap<TaskId, CancellationToken>>,
    started: Instant,
    ending: CancellationToken,
}

/// Returns once `ending` is cancelled, which a client can do too, and the open chats have been told.
pub async fn serve(listener: Listener, client: Client, folder: PathBuf, ending: CancellationToken) -> Result<()> {
    let (panels, chats, warm, jobs) = Default::default();
    let (folder, started) = (Mutex::new(folder), Instant::now());
    let service = Arc::new(Service { client, folder, panels, chats, warm, jobs, started, ending: ending.clone() });
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<NaiaAgentServer<Arc<Service>>>().await;
    let reflection = || {
        let own = tonic_reflection::server::Builder::configure().register_encoded_file_descriptor_set(DESCRIPTORS);
        own.register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let routes = tonic::service::Routes::new(NaiaAgentServer::new(service).max_decoding_message_size(LARGEST_MESSAGE));
    let routes =
        routes.add_service(health).add_service(reflection().build_v1()?).add_service(reflection().build_v1alpha()?);
    listener.serve(routes, ending).await
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}

fn status(error: Error) -> Status {
    match error.kind {
        ErrorKind::Usage => Status::invalid_argument(error.to_string()),
        ErrorKind::NoSuchTask => Status::not_found(error.to_string()),
        _ => Status::failed_precondition(error.to_string()),
    }
}

fn reply<T>(result: Result<T>) -> Reply<T> {
    result.map(Response::new).map_err(status)
}

fn ack(ok: bool) -> Reply<Ack> {
    Ok(Response::new(Ack { ok }))
}

impl Service {
    fn folder(&self) -> PathBuf {
        locked(&self.folder).clone()
    }

    /// An empty path stands for the selected project.
    fn folder_at(&self, path: &str) -> Result<PathBuf> {
        let folder = config::resolve(path, &self.folder()).canonicalize().ok().filter(|folder| folder.is_dir());
        folder.ok_or_else(|| Error::usage(format!("{path} is no folder")))
    }

    async fn select(&self, folder: PathBuf) -> Result<SetWorkspaceResult> {
        let model = self.client.overview(folder.clone()).await?.model;
        *locked(&self.folder) = folder;
        let Ok(name) = model else { return Ok(SetWorkspaceResult::default()) };
        let (provider, model) = name.split_once('/').unwrap_or((&name, ""));
        Ok(SetWorkspaceResult { loaded: true, provider: provider.into(), model: model.into() })
    }

    async fn register(&self, PanelSkills { panel_id, tools }: PanelSkills) -> Result<Ack> {
        let own = self.client.tool_specs(self.folder()).await?;
        let mut panels = locked(&self.panels);
        let others = panels.iter().filter(|(id, _)| **id != panel_id).flat_map(|(_, tools)| tools);
        let (mut taken, mut added) = (Vec::from_iter(others.map(|tool| tool.spec.name.clone())), Vec::new());
        for ToolSpec { name, description, parameters_json, tier } in tools {
            let is_direct =
                own.iter().take_while(|tool| tool.name != "use").any(|tool| tool.name == name) || name == "use";
            let schema = if parameters_json.trim().is_empty() { r#"{"type":"object"}"# } else { &parameters_json };
            let schema: serde_json::Value = serde_json::from_str(schema).unwrap_or_default();
            let fault = match () {
                _ if !pattern!(r"\A[A-Za-z_][A-Za-z0-9_-]{0,63}\z").is_match(&name) => {
                    "is not 1 to 64 letters, digits, _ or -"
                }
                _ if is_direct || name == super::conversation::ACCEPT || taken.contains(&name) => "is taken",
                _ if !schema.is_object() => "has a parameters_json that is no JSON object",
                _ if taken.len() >= MOST_HOST_TOOLS => "is one more than the 100 that a host may have",
                _ => {
                    taken.push(name.clone());
                    added.push(HostTool {
                        spec: protocol::ToolSpec { name, description, schema },
                        tier: tier.unwrap_or(0),
                    });
                    continue;
                }
            };
            return Err(Error::usage(format!("the tool `{}` {fault}", text::headline(&name, 80))));
        }
        panels.insert(panel_id, added);
        Ok(Ack { ok: true })
    }

    fn host_tools(&self) -> Vec<HostTool> {
        locked(&self.panels).values().flatten().cloned().collect()
    }

    fn answer(&self, request: &str, waiter: chat::Waiter, answer: Answer) -> Reply<Ack> {
        ack(locked(&self.chats).get(request).is_some_and(|chat| chat.answer(&waiter, answer)))
    }
}

#[tonic::async_trait]
impl NaiaAgent for Arc<Service> {
    type ChatStream = chat::Stream;

    async fn set_workspace(&self, request: Request<SetWorkspaceRequest>) -> Reply<SetWorkspaceResult> {
        reply(self.select(self.folder_at(&request.get_ref().adk_path).map_err(status)?).await)
    }

    // Each turn reads the settings anyway.
    async fn reload_settings(&self, _: Request<ReloadSettingsRequest>) -> Reply<SetWorkspaceResult> {
        reply(self.select(self.folder()).await)
    }

    async fn chat(&self, request: Request<ChatRequest>) -> Reply<Self::ChatStream> {
        Ok(Response::new(chat::begin(self, request.into_inner())))
    }

    async fn cancel(&self, request: Request<CancelRequest>) -> Reply<Ack> {
        ack(locked(&self.chats).get(&request.get_ref().request_id).map(|chat| chat.cancel.cancel()).is_some())
    }

    async fn approval_response(&self, request: Request<ApprovalResponseRequest>) -> Reply<Ack> {
        let request = request.into_inner();
        let is_yes = request.decision() == approval_response_request::Decision::Approve;
        let answer = if is_yes { Answer::Once } else { Answer::Deny { reason: String::new() } };
        self.answer(&request.request_id, chat::Waiter::Approval(request.tool_call_id), answer)
    }

    async fn panel_tool_result(&self, request: Request<PanelToolResultMsg>) -> Reply<Ack> {
        let PanelToolResultMsg { request_id, tool_call_id, output, success } = request.into_inner();
        let outcome = Outcome {
            failed: !success,
            ..Outcome::ok(if success { "" } else { "failed" }, text::abridge(&output, 30_000))
        };
        self.answer(&request_id, chat::Waiter::Result(tool_call_id), Answer::Outcome(outcome.into()))
    }

    async fn update_creds(&self, request: Request<CredsUpdate>) -> Reply<Ack> {
        let CredsUpdate { provider, api_key } = request.into_inner();
        reply(self.client.lend_key(self.folder(), provider, api_key).await.map(|()| Ack { ok: true }))
    }

    async fn diagnostics(&self, _: Request<DiagnosticsRequest>) -> Reply<DiagnosticsResult> {
        let (client, folder) = (&self.client, self.folder());
        let overview = client.overview(folder.clone()).await;
        let found = [
            ("store", client.tasks(None, None, 1).await.is_ok()),
            ("settings", overview.is_ok()),
            ("model", overview.is_ok_and(|overview| overview.model.is_ok())),
            ("sandbox", client.sandbox(folder).await.is_ok_and(|level| level != Level::None)),
        ];
        Ok(Response::new(DiagnosticsResult {
            version: env!("CARGO_PKG_VERSION").into(),
            uptime_ms: self.started.elapsed().as_millis() as i64,
            healthy: found.iter().all(|(_, healthy)| *healthy),
            components: found.map(|(name, healthy)| DiagComponent { name: name.into(), healthy }).into(),
        }))
    }

    async fn list_skills(&self, _: Request<ListSkillsRequest>) -> Reply<SkillList> {
        let own = self.client.tool_specs(self.folder()).await.map_err(status)?.into_iter().map(|spec| (spec, None));
        let all = own.chain(self.host_tools().into_iter().map(|tool| (tool.spec, Some(tool.tier))));
        let tools = all.filter(|(spec, _)| spec.name != chat::UNANSWERABLE).map(|(spec, tier)| ToolSpec {
            name: spec.name,
            description: spec.description,
            parameters_json: spec.schema.to_string(),
            tier,
        });
        Ok(Response::new(SkillList { tools: tools.collect() }))
    }

    async fn register_panel_skills(&self, request: Request<PanelSkills>) -> Reply<Ack> {
        reply(self.register(request.into_inner()).await)
    }

    async fn clear_panel_skills(&self, request: Request<PanelId>) -> Reply<Ack> {
        ack(locked(&self.panels).remove(&request.get_ref().panel_id).is_some())
    }

    async fn start_coding_job(&self, request: Request<StartCodingJobRequest>) -> Reply<CodingJob> {
        reply(self.start_job(request.into_inner()).await)
    }

    async fn get_coding_job(&self, request: Request<CodingJobId>) -> Reply<CodingJob> {
        reply(self.job(&request.get_ref().job_id).await)
    }

    async fn cancel_coding_job(&self, request: Request<CodingJobId>) -> Reply<CodingJob> {
        reply(self.cancel_job(&request.get_ref().job_id).await)
    }

    async fn resume_coding_job(&self, request: Request<CodingJobId>) -> Reply<CodingJob> {
        reply(self.resume_job(&request.get_ref().job_id).await)
    }

    async fn list_coding_jobs(&self, request: Request<ListCodingJobsRequest>) -> Reply<CodingJobList> {
        reply(self.list_jobs(request.into_inner().workspace_path).await.map(|jobs| CodingJobList { jobs }))
    }

    async fn compile_knowledge(&self, request: Request<CompileKnowledgeRequest>) -> Reply<CompileKnowledgeResult> {
        let compile = async {
            let folder = self.folder_at(&request.get_ref().adk_path)?;
            let (filed, passages) = self.client.refresh_documents(folder.clone()).await?;
            drop(self.client.warm(folder.clone()));
            let failed = filed.iter().filter(|it| it.document.is_none());
            let failed = Vec::from_iter(
                failed.map(|it| format!("{} ({})", it.source.display(), it.remark.as_deref().unwrap_or_default())),
            );
            Ok(CompileKnowledgeResult {
                ok: failed.is_empty(),
                scope: folder.display().to_string(),
                source_count: filed.iter().filter(|it| it.document.as_ref().is_some_and(|it| it.is_indexed)).count()
                    as i32,
                card_count: passages as i32,
                error: (!failed.is_empty()).then(|| format!("not read: {}", text::some_of(&failed))),
            })
        };
        let failure = |error: Error| CompileKnowledgeResult { error: Some(error.to_string()), ..Default::default() };
        Ok(Response::new(compile.await.unwrap_or_else(failure)))
    }

    async fn shutdown(&self, request: Request<ShutdownRequest>) -> Reply<Ack> {
        let is_right = config::variable("MUSTER_SHUTDOWN_NONCE")
            .is_none_or(|nonce| admission::is_same(&nonce, &request.get_ref().nonce));
        ack(is_right.then(|| self.ending.cancel()).is_some())
    }
}
