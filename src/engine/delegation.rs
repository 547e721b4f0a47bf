//! Sub-agents: each starts from its parent's head, and merges into it when it has finished.

use super::Live;
use super::starting::briefed;
use crate::agent::Kind;
use crate::protocol::{
    Brief, Change, Error, Options, Outcome, Permission, Result, State, TaskId, Tone, final_answer, text,
};
use crate::tools;
use crate::workspace::OnConflict;
use std::sync::Arc;

/// What a parent is due to hear about a sub-agent.
#[derive(Clone, Copy, PartialEq)]
pub enum News {
    /// Its turn's end. Its change merges only if it ended well.
    Ending,
    /// The user accepted or rejected something of it, which merges however it ended.
    Decision,
}

impl Live {
    pub(super) async fn delegate(self: &Arc<Self>, brief: Brief) -> Result<TaskId> {
        let (rules, parent) = (self.rules()?, self.task());
        let settings = &rules.config.settings;
        let agent = brief.agent.unwrap_or_else(|| "muster".into());
        let parent_model = parent.options.model.clone();
        let inherited = parent_model.clone().filter(|_| agent == "muster");
        let named = brief.model.filter(|name| settings.behind_tier(name).is_some());
        let mut options = Options { agent: Some(agent), model: named.or(inherited), in_place: false, ..parent.options };
        // An agent that cannot be held to a list of tools is then refused.
        if let Some(hosting) = super::locked(&self.root().hosting)
            .as_ref()
            .filter(|it| tools::names().any(|name| name != "ask" && it.withholds(name)))
        {
            options.tools = Some(
                tools::names()
                    .filter(|name| options.offers(name) && !hosting.withholds(name))
                    .map(String::from)
                    .collect(),
            );
        }
        options.effort.take_if(|_| options.model != parent_model);
        let kind = rules.kind(&options)?;
        options.agent = Some(kind.name().into());
        let mut stranger = None;
        match &kind {
            Kind::Own => {
                let model = rules.model(options.model.as_deref())?;
                // The user chose the providers of this chat and of the tiers. A key that happens to be set is no choice.
                let mut chosen =
                    parent_model.iter().chain(settings.tiers.values()).filter_map(|name| name.split('/').next());
                stranger = model
                    .recipient()
                    .filter(|name| !chosen.any(|it| it == *name))
                    .map(|name| (name.into(), name.into()));
                options.model = Some(model.name);
            }
            Kind::Shell if options.offers("bash") => options.model = None,
            Kind::Shell => return Err(Error::new("this task may not run commands")),
            Kind::External(_) if self.is_idle_work() => {
                return Err(Error::new("idle work has a ceiling, which an external agent cannot keep"));
            }
            Kind::External(profile) => stranger = Some((profile.name.clone(), profile.vendor().into())),
        }
        if brief.prompt.trim().is_empty() {
            return Err(Error::new("the task is empty"));
        }
        let (limit, turn) = (settings.delegation.count, self.control().turn.clone());
        if let (Some((agent, vendor)), Some(turn)) = (stranger, &turn) {
            let consent = self.approve(Permission::Delegate { agent, vendor });
            turn.run_until_cancelled(consent).await.ok_or_else(|| Error::new("the turn was stopped"))??;
        }
        if self.root().count_delegation() > limit {
            return Err(Error::new(format!("the limit of {} is reached", text::count(limit, "sub-agent")))
                .hint("Do the rest yourself."));
        }
        // Held until the task has its number, so that sub-agents are numbered as they were asked for.
        let moving = self.moving.lock().await;
        let head = self.refresh_while_moving().await?.head;
        let child = self.add_child(briefed(brief.prompt, options), head)?;
        drop(moving);
        child.begin_turn();
        // The parent may have been stopped before the child was there to be stopped with it.
        if turn.is_none_or(|turn| turn.is_cancelled()) {
            child.stop().await;
        }
        Ok(child.id)
    }

    fn count_delegation(&self) -> usize {
        let mut control = self.control();
        control.delegated += 1;
        control.delegated
    }

    pub(super) async fn child(&self, id: TaskId) -> Result<Arc<Live>> {
        if self.engine.task(id).is_ok_and(|task| task.parent == Some(self.id) && !task.options.reviews) {
            self.engine.own(id).await
        } else {
            Err(Error::new(format!("there is no job {id}")))
        }
    }

    pub(super) async fn await_child(&self, id: TaskId) -> Result<Arc<Live>> {
        let child = self.child(id).await?;
        child.until(|activity| activity.turns == 0).await;
        Ok(child)
    }

    /// A finished sub-agent's answer, and what became of its change.
    pub(super) async fn collect(&self, child: &Live) -> Result<Outcome> {
        let news = self.control().children.remove(&child.id).unwrap_or(News::Ending);
        let outcome = self.take_change(child, news).await?;
        let items = self.engine.store.items(child.id, None, 50)?.items;
        let answer = text::abridge(final_answer(&items).unwrap_or_default(), 20_000);
        Ok(Outcome { text: format!("{answer}\n\n[{}]", outcome.text).trim_start().into(), ..outcome })
    }

    /// Merges the sub-agents that have ended and that no call is waiting for.
    pub(super) async fn hear_from_children(&self) -> Result<()> {
        let awaited: Vec<_> = self.control().children.keys().copied().collect();
        for id in awaited {
            let child = self.engine.own(id).await?;
            let Some(news) = (!child.is_in_turn()).then(|| self.control().children.remove(&id)).flatten() else {
                continue;
            };
            let outcome = self.take_change(&child, news).await?;
            let (id, text) = (child.id, &outcome.text);
            self.tell_agent(match news {
                News::Ending => format!("{text} Collect job {id} for its answer."),
                News::Decision => format!("The user has accepted or rejected changes of task {id}. {text}"),
            })?;
            if outcome.failed && !self.is_in_turn() {
                self.notify(Tone::Warning, text.lines().next().unwrap_or_default())?;
            }
        }
        Ok(())
    }

    async fn take_change(&self, child: &Live, news: News) -> Result<Outcome> {
        let _moving = self.moving.lock().await;
        let (task, id) = (child.task(), child.id);
        if news == News::Ending && task.state != State::Idle {
            let why =
                if let State::Failed(error) = &task.state { format!(": {}", error.message) } else { String::new() };
            let rest = if task.has_pending_change() { " Its changes were not merged." } else { "" };
            return Ok(Outcome::failed(
                format!("task {id} {}", task.state.name()),
                format!("Task {id} {}{why}.{rest}", task.state.name()),
            ));
        }
        let whole = child.change()?;
        let step = Change { base: task.merged.unwrap_or_else(|| whole.base.clone()), head: whole.head.clone() };
        let summary = if task.stat.files == 0 {
            format!("task {id}")
        } else {
            format!("task {id} · +{} −{}", task.stat.additions, task.stat.deletions)
        };
        if step.base == step.head {
            let what = if whole.base == whole.head { "It changed no file" } else { "Its changes are in your files" };
            return Ok(Outcome::ok(summary, format!("Task {id} finished. {what}.")));
        }
        let before = self.catch_up_while_moving().await?;
        self.engine.store.add_snapshot(self.id, &format!("merging task {id}"), &before)?;
        let merged = self.rework(step.clone(), OnConflict::Refuse, before.base, |_| {}).await?;
        if !merged.conflicts.is_empty() {
            let patch = self.with_objects(move |objects| objects.patch(&step)).await?;
            let (files, patch) = (text::some_of(&merged.conflicts), String::from_utf8_lossy(&patch));
            let text = format!(
                "Task {id} finished, but conflicts in {files}, so none of it was merged.\nIts patch:\n{}",
                text::abridge(&patch, 20_000)
            );
            return Ok(Outcome::failed(format!("task {id} · conflict"), text));
        }
        child.update(|task| task.merged = Some(step.head.clone()))?;
        child.look_for_clashes().await?;
        Ok(Outcome::ok(
            summary,
            format!("Task {id} finished. Merged into your files: {}.", self.files_of(&step).await?),
        ))
    }

    pub(super) fn tell_parent(&self, news: News) {
        if let Some(parent) = self.parent.as_ref().filter(|_| !self.task().options.reviews) {
            parent.control().children.insert(self.id, news);
        }
    }

    /// A working parent hears at its next step. An idle one takes the change now, and so on upwards.
    pub(super) async fn report_to_parent(&self) {
        for parent in self.lineage().filter_map(|live| live.parent.as_ref()) {
            if parent.is_in_turn() {
                return parent.news.notify_one();
            }
            let before = parent.task().change;
            if let Err(error) = parent.hear_from_children().await.and(parent.check_after_edit().await) {
                parent.notify(Tone::Error, error.to_string()).ok();
            }
            if parent.task().change == before || parent.task().state != State::Idle {
                return;
            }
            parent.tell_parent(News::Ending);
        }
    }
}
