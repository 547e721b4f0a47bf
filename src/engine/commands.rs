//! Routes each command of a `Client`.

use super::{Engine, locked};
use crate::agent::Kind;
use crate::memory::{knowledge::Library, persona};
use crate::protocol::{ChoreState, Command, Event, Options, Overview, Reply, Result, SlashCommand, TaskId, Tidings};
use crate::workspace::{LARGEST_SHOWN, Location, Objects};
use crate::{process, provider, tools};
use std::path::Path;
use std::sync::Arc;

impl Engine {
    pub(super) async fn execute(self: &Arc<Self>, command: Command) -> Result<Reply> {
        Ok(match command {
            Command::Start { folder, prompt, options } => Reply::Start(self.start(&folder, prompt, options)?),
            Command::StartWithLine { folder, line, options } => {
                let live = self.create_root(&folder, line.clone(), options)?;
                live.update(|task| (task.queued, task.attached) = Default::default())?;
                Reply::StartWithLine(live.run_command(line).map(|()| live.task())?)
            }
            Command::Race { folder, prompt, entrants } => Reply::Race(self.race(&folder, prompt, entrants)?),
            Command::Pick { task } => Reply::Pick(self.own(task).await?.pick().await?),
            Command::Send { task, text } if self.take_as_answer(task, &text)? => Reply::Send(()),
            Command::Send { task, text } => Reply::Send(self.own(task).await?.hear_from_user(text)?),
            Command::RunLine { task, line } => Reply::RunLine(self.own(task).await?.run_command(line)?),
            Command::Resume { task } => Reply::Resume(self.own(task).await?.resume()?),
            Command::Configure { task, options } => Reply::Configure(self.own(task).await?.configure(options).await?),
            Command::StopLanding { task } => {
                self.own(task).await?.stop_landing();
                Reply::StopLanding(())
            }
            Command::Observe { project } => {
                self.observed.send_if_modified(|projects| projects.insert(project));
                Reply::Observe(())
            }
            Command::Stop { task } => {
                let live = self.own(task).await?;
                live.stop().await;
                // An idle external agent may have commands running.
                if !live.is_in_turn() {
                    live.guest.dismiss(&live.bench).await;
                }
                Reply::Stop(())
            }
            Command::Wait { task } => Reply::Wait(self.own(task).await?.wait().await),
            Command::Check { task } => Reply::Check(self.own(task).await?.check_on_request().await?),
            Command::Mend { task } => Reply::Mend(self.own(task).await?.mend()?),
            Command::Resolve { task } => Reply::Resolve(self.own(task).await?.resolve().await?),
            Command::Sync { task } => Reply::Sync(self.own(task).await?.sync_on_request().await?),
            Command::Accept { task, selection, gate } => {
                Reply::Accept(self.own(task).await?.accept(selection, gate).await?)
            }
            Command::Deliver { task, selection, delivery, gate } => {
                Reply::Deliver(self.own(task).await?.deliver(selection, delivery, gate).await?)
            }
            Command::TryOut { task, selection } => Reply::TryOut(self.own(task).await?.try_out(selection).await?),
            Command::Install { task } => Reply::Install(self.own(task).await?.install().await?),
            Command::Reject { task, selection } => Reply::Reject(self.own(task).await?.reject(selection).await?),
            Command::Undo { task } => Reply::Undo(self.own(task).await?.undo().await?),
            Command::Rewind { task, turn } => Reply::Rewind(self.own(task).await?.rewind(turn).await?),
            Command::Fork { task, turn } => Reply::Fork(self.own(task).await?.fork(turn).await?),
            Command::Mark { task, path, marks } => Reply::Mark(self.store.set_marks(task, &path, &marks)?),
            Command::Comment { task, comment } => {
                self.store.set_comment(task, &comment)?;
                self.bus.publish(Event::Reviewed { task });
                Reply::Comment(())
            }
            Command::FeedBack { task, rejected } => Reply::FeedBack(self.own(task).await?.feed_back(rejected).await?),
            Command::AskReviewer { task, entrant } => {
                Reply::AskReviewer(self.own(task).await?.ask_reviewer(entrant).await?)
            }
            Command::Visit { task } => Reply::Visit(self.own(task).await?.visit().await?),
            Command::Leave { task } => Reply::Leave(self.own(task).await?.leave().await?),
            Command::CopyOut { task, paths, folder } => {
                Reply::CopyOut(self.own(task).await?.copy_out(paths, folder).await?)
            }
            Command::SaveCard { folder, needs } => Reply::SaveCard(self.save_card(&folder, needs)?),
            Command::Tidy { folder, frees_all } => {
                Reply::Tidy(self.tidy(if frees_all { 0 } else { self.disk_limit(&self.locate(&folder)?.root)? }).await?)
            }
            Command::Close { task } => Reply::Close(self.close(task).await?),
            Command::Answer { approval, answer } => Reply::Answer(self.answer(approval, answer)?),
            Command::OpenClient { task } => Reply::OpenClient(self.own(task).await?.open_client().await?),
            Command::Console { input } => {
                self.console.feed(input);
                Reply::Console(())
            }
            Command::LetGo { task } => Reply::LetGo(self.let_go(task).await?),
            Command::Recover { ended } => Reply::Recover(self.recover_after(ended).await?),
            Command::Announce {} => {
                self.announce();
                Reply::Announce(())
            }
            Command::Attach { screen, variables } => {
                self.attach(screen, variables);
                Reply::Attach(())
            }
            Command::SaveDesk { folder, desk } => {
                desk.iter().try_for_each(|desk| self.keep_personas_drafts(desk))?;
                Reply::SaveDesk(self.store.save_desk(self.setup.process, &self.locate(&folder)?.root, desk.as_ref())?)
            }
            Command::TakeDesk { folder } => Reply::TakeDesk(self.take_desk(&folder)?),
            Command::Rest {} => {
                self.rest().await;
                Reply::Rest(())
            }
            Command::Shutdown {} => {
                self.wake();
                locked(&self.embedding).take();
                locked(&self.idling).cancel();
                self.issue_runs.close().await;
                // Idle work first notes where it has got to, so that it goes on from there.
                drop(self.idle_turn.write().await);
                let roots: Vec<_> =
                    locked(&self.tasks).values().filter(|live| live.parent.is_none()).cloned().collect();
                let released = futures_util::future::join_all(roots.iter().map(|root| self.release(root))).await;
                provider::local::unload_all().await;
                if let Some(task) = roots.iter().map(|root| root.task()).find(|task| task.change.is_some()) {
                    self.tidy_if_due(&task.root).await;
                }
                self.store.shorten_log();
                Reply::Shutdown(released.into_iter().collect::<Result<()>>()?)
            }

            Command::Remember { view, text, kind, reach } => {
                Reply::Remember(self.remember(view, text, kind, reach).await?)
            }
            Command::Correct { memory, text } => Reply::Correct(self.correct(memory, text).await?),
            Command::Forget { memory } => Reply::Forget(self.forget(memory).await?),
            Command::Sleep { view, is_asked } => Reply::Sleep(self.sleep(view, is_asked).await?),
            Command::Wake {} => {
                std::mem::take(&mut *locked(&self.idling)).cancel();
                self.wake();
                Reply::Wake(())
            }
            Command::Embed { folder } => Reply::Embed(self.embed(&self.settings(&folder)?).await?),
            Command::Warm { folder } => {
                self.embed_in_background(&self.settings(&folder)?);
                Reply::Warm(())
            }
            Command::OfferEmbedder { folder } => Reply::OfferEmbedder(self.offer_embedder(&folder)?),
            Command::CorrectSummary { task, node, text } => {
                Reply::CorrectSummary(self.correct_summary(task, node, &text)?)
            }
            Command::Memories { view, query, limit } => Reply::Memories(self.memories(view, &query, limit).await?),
            Command::Versions { memory } => {
                Reply::Versions(self.with_memories(move |memories| memories.versions(memory)).await?)
            }
            Command::Outline { task, below } => Reply::Outline(self.store.outline(self.task(task)?.id, below)?),

            Command::AddDocuments { folder, path, filing } => {
                let filing = self.checked(filing)?;
                Reply::AddDocuments(self.with_library(&folder, move |library| library.add(&path, &filing)).await?)
            }
            Command::FileDocuments { folder, which, filing } => {
                let filing = self.checked(filing)?;
                Reply::FileDocuments(self.with_library(&folder, move |library| library.refile(&which, &filing)).await?)
            }
            Command::RemoveDocuments { folder, which } => {
                let remove = move |library: Library| {
                    library.select(&which).and_then(|all| library.documents.remove(&all).map(|()| all))
                };
                Reply::RemoveDocuments(self.with_library(&folder, remove).await?)
            }
            Command::AskDocuments { view, question, model } => {
                Reply::AskDocuments(self.ask_documents(view, &question, model.as_deref()).await?)
            }
            Command::Documents { folder } => {
                Reply::Documents(self.with_library(&folder, |library| library.documents.of(&library.root)).await?)
            }
            Command::Passages { view, query, within } => Reply::Passages(
                self.passages(
                    &view.folder,
                    super::knowledge::audiences(&self.named(view.clone())?),
                    &query,
                    within,
                    10,
                )
                .await?,
            ),

            Command::CreatePersona { character, template } => {
                Reply::CreatePersona(persona::create(&self.setup.paths.personas(), character, template.as_deref())?)
            }
            Command::Meet { folder, persona } => Reply::Meet(self.meet(&folder, &persona).await?),
            Command::Introduce { persona, answers, consent } => {
                Reply::Introduce(self.introduce(persona, answers, consent).await?)
            }
            Command::Assign { task, persona } => Reply::Assign(self.assign(task, persona).await?),
            Command::Personas {} => Reply::Personas(self.personas()?),

            Command::FurtherTools { folder } => Reply::FurtherTools(self.kit_in(&folder)?.all()),
            Command::DescribeTool { folder, name } => Reply::DescribeTool(self.describe_tool(&folder, &name).await?),
            Command::AcceptTool { folder, name, reach } => {
                Reply::AcceptTool(self.accept_tool(&folder, &name, reach).await?)
            }
            Command::RemoveTool { folder, name } => {
                Reply::RemoveTool(tools::further::made::remove(&self.kit_in(&folder)?, &name)?)
            }

            Command::AddSchedule { folder, assignment, timing } => {
                Reply::AddSchedule(self.add_schedule(&folder, assignment, timing).await?)
            }
            Command::CancelSchedule { schedule } => Reply::CancelSchedule(self.cancel_schedule(schedule)?),
            Command::Schedules { folder } => {
                let root = folder.map(|folder| self.locate(&folder)).transpose()?.map(|location| location.root);
                Reply::Schedules(self.store.schedules(root.as_deref())?)
            }
            Command::AwaitDue { folder } => Reply::AwaitDue(self.await_due(folder).await?),
            Command::Reschedule {} => {
                self.rescheduled.notify_waiters();
                Reply::Reschedule(())
            }
            Command::Fire { schedule } => Reply::Fire(self.fire(schedule).await?),
            Command::Backlog { folder } => Reply::Backlog(self.backlog(&folder)?),
            Command::AddToBacklog { folder, text } => Reply::AddToBacklog(self.add_to_backlog(&folder, &text)?),
            Command::DropFromBacklog { folder, chore } => {
                Reply::DropFromBacklog(self.drop_from_backlog(&folder, chore)?)
            }
            Command::Idle { folder } => Reply::Idle(self.idle(&folder).await?),
            Command::Digest { folder, is_read } => {
                let all = self.digest(&folder)?;
                for Tidings { chore, .. } in all.iter().filter(|_| is_read) {
                    // One that was taken and has no task fell to a crash.
                    let over = if chore.task.is_none() { chore.state } else { ChoreState::Done };
                    self.store.move_chore(chore.id, over, ChoreState::Seen)?;
                }
                Reply::Digest(all)
            }

            Command::SetCeilings { purse, changes } => Reply::SetCeilings(self.set_ceilings(purse, changes).await?),
            Command::Balance { folder, purse } => Reply::Balance(self.balance(&folder, purse)?),
            Command::Spending { grouping, days } => Reply::Spending(self.store.spending(grouping, days)?),
            Command::Receipts { purse, only_reserved, limit } => {
                Reply::Receipts(self.store.receipts(purse, only_reserved, limit)?)
            }
            Command::Audit { signed_from, head } => Reply::Audit(self.store.audit(signed_from, head.as_deref())?),

            Command::OpenLoop { file } => Reply::OpenLoop(self.open_loop(file)?),
            Command::AddIssue { looped, request, ceilings } => {
                Reply::AddIssue(self.add_issue(looped, request, ceilings)?)
            }
            Command::AnswerIssue { issue, question, text } => {
                Reply::AnswerIssue(self.answer_issue(issue, question, text)?)
            }
            Command::CancelIssue { issue } => Reply::CancelIssue(self.cancel_issue(issue).await?),
            Command::RetryIssue { issue } => Reply::RetryIssue(self.retry_issue(issue)?),
            Command::Pump { looped, shift } => Reply::Pump(self.pump(looped, shift).await?),
            Command::Issue { issue } => Reply::Issue(self.requeue_orphans().and_then(|()| self.store.issue(issue))?),
            Command::Issues { looped, folder } => Reply::Issues(self.issues(looped, folder)?),

            Command::OpenTask { folder, options } => Reply::OpenTask(self.open_task(&folder, options)?),
            Command::Host { task, hosting } => Reply::Host(self.own(task).await?.host(hosting)?),
            Command::Unhost { task } => {
                self.owned(task).iter().for_each(|live| *locked(&live.hosting) = None);
                Reply::Unhost(())
            }
            Command::Retell { task, entries } => Reply::Retell(self.own(task).await?.retell(entries).await?),
            Command::AttachNote { task, text } => Reply::AttachNote(self.own(task).await?.tell_agent(text)?),
            Command::AttachImage { task, name, bytes } => {
                let image = self.store.add_image(&name, &bytes)?;
                Reply::AttachImage(self.own(task).await?.update(|task| task.attached.push(image))?)
            }
            Command::LendKey { folder, provider, key } => Reply::LendKey(self.lend_key(&folder, &provider, key)?),
            Command::Bookmark { bookmark } => Reply::Bookmark(self.store.save_bookmark(&bookmark)?),
            Command::Bookmarks { which } => Reply::Bookmarks(self.bookmarks(which)?),
            Command::ToolSpecs { folder } => Reply::ToolSpecs(self.tool_specs(&folder)?),
            Command::RefreshDocuments { folder } => {
                let own = folder.join("knowledge");
                let refresh = move |it: Library| Ok((it.refresh(&own)?, it.documents.count_passages(&it.root)?));
                Reply::RefreshDocuments(self.with_library(&folder, refresh).await?)
            }

            Command::Overview { folder } => Reply::Overview(self.overview(&folder)?),
            Command::Agents { folder } => Reply::Agents(Kind::installed(&self.settings(&folder)?)),
            Command::Models { folder } => Reply::Models(provider::list(&self.settings(&folder)?).await),
            Command::Starts { folder } => {
                let settings = self.settings(&folder)?;
                Reply::Starts(provider::starts(&settings, Kind::installed(&settings)).await)
            }
            Command::Downloads { folder } => Reply::Downloads(provider::downloads(&self.settings(&folder)?)),
            Command::Pull { folder, source } => Reply::Pull(self.pull(&folder, &source).await?),
            Command::StopPull {} => {
                self.pulls_stopped.notify_waiters();
                Reply::StopPull(())
            }
            Command::RemoveModel { folder, name } => {
                Reply::RemoveModel(provider::local::library::remove(&self.settings(&folder)?, &name)?)
            }
            Command::Prefer { what, value } => Reply::Prefer(crate::config::set(
                &self.setup.paths.config,
                &format!("{what:?}").to_lowercase(),
                &value,
            )?),
            Command::Unsend { task } => Reply::Unsend(self.own(task).await?.unsend()?),
            Command::Export { task, file } => Reply::Export(self.export(task, &file)?),
            Command::Said { folder } => Reply::Said(self.store.said(&self.locate(&folder)?.root)?),
            Command::Search { folder, task, query } => {
                // On a connection of its own, a long search holds up no task.
                let (root, database) = (self.locate(&folder)?.root, self.setup.paths.database());
                Reply::Search(
                    crate::workspace::blocking(move || {
                        crate::store::Store::open(&database)?.search(&root, task, &query)
                    })
                    .await?,
                )
            }
            Command::Files { folder } => Reply::Files(self.files(folder).await?),
            Command::Retitle { task, title } => Reply::Retitle(self.own(task).await?.retitle(title).await?),
            Command::TestModel { folder, model } => Reply::TestModel(self.test_model(&folder, model).await?),
            Command::UpdateCatalogue { folder } => Reply::UpdateCatalogue(self.update_catalogue(&folder).await?),
            Command::Sandbox { folder } => {
                let limit = self.settings(&folder)?.sandbox.level;
                Reply::Sandbox(process::level(limit).await)
            }
            Command::Tasks { folder, before, limit } => {
                let root = folder.map(|folder| self.locate(&folder)).transpose()?.map(|location| location.root);
                Reply::Tasks(self.store.tasks(root.as_deref(), before, limit)?)
            }
            Command::Family { task } => Reply::Family(self.store.family(task)?),
            Command::Items { task, before, limit } => {
                self.owned(task).map(|live| live.journal.flush()).transpose()?;
                Reply::Items(self.store.items(task, before, limit)?)
            }
            Command::Diff { task, change, detail } => {
                Reply::Diff(self.with_objects(task, move |objects| objects.diff(&change, detail)).await?)
            }
            Command::Patch { task, change } => {
                Reply::Patch(self.with_objects(task, move |objects| objects.patch(&change)).await?)
            }
            Command::Text { task, tree, path } => {
                let read = move |objects: &Objects| {
                    Ok(objects.text(&tree, path.as_ref()).filter(|it| it.len() <= LARGEST_SHOWN))
                };
                Reply::Text(self.with_objects(task, read).await?)
            }
            Command::Review { task } => Reply::Review(self.store.review(task)?),
            Command::Turns { task } => Reply::Turns(self.store.turns(task)?),
            Command::Card { folder } => Reply::Card(self.card(&folder).await?),
            Command::Snapshots { task } => Reply::Snapshots(self.store.snapshots(task)?),
            Command::Landed { task } => Reply::Landed(self.store.landings(task)?.pop().map(|landing| landing.accepted)),
        })
    }

    pub(super) async fn close(self: &Arc<Self>, id: TaskId) -> Result<()> {
        let live = self.own(id).await?;
        live.stop().await;
        // A landing that was stopped may still be winding up.
        drop(live.landing.lock().await);
        if live.task().trial.is_some() {
            live.undo().await?;
        }
        live.update(|task| task.closed = true)?;
        live.look_for_clashes().await?;
        if live.parent.is_none() { self.release(&live).await } else { Ok(()) }
    }

    fn overview(&self, folder: &Path) -> Result<Overview> {
        let root = self.locate(folder)?.root;
        let (project, rules) = (self.project(&root), self.rules(&root)?);
        let model = project.check_is_workable().and_then(|()| match rules.kind(&Options::default())? {
            Kind::Own => rules.model(None).map(|model| model.name),
            other => Ok(other.name().into()),
        });
        let found = self.kit(&root, &rules).extensions;
        let skills =
            found.skills.into_iter().map(|(name, skill)| SlashCommand { name, about: skill.description }).collect();
        Ok(Overview {
            skills,
            ceilings: rules.config.settings.budget.task.ceilings(),
            idle_after: rules.config.settings.idle.after,
            branch: project.branch(),
            model,
            appearance: rules.config.settings.appearance(),
            sleep_after: rules.config.settings.memory.sleep_after,
            has_chosen: rules.config.settings.model.is_some() || rules.config.settings.agent != "muster",
            warnings: [rules.config.warnings, found.warnings].concat(),
            has_seen_card: self.setup.paths.card(&root).exists(),
        })
    }

    pub(super) fn locate(&self, folder: &Path) -> Result<Location> {
        Location::of(folder, &self.setup.paths)
    }

    async fn with_objects<T: Send + 'static>(
        &self,
        task: TaskId,
        read: impl FnOnce(&Objects) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.project(&self.task(task)?.root).with_objects(read).await
    }
}
