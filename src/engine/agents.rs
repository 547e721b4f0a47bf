//! Which agent works on a task: making it, and changing it.

use super::{Live, Rules};
use crate::agent::{Agent, External, Kind, Own, Rank, Shell};
use crate::process;
use crate::protocol::{Error, Level, Options, Result, Tone};
use crate::provider::{Model, catalogue};
use crate::tools;
use std::sync::Arc;
use std::sync::atomic::Ordering;

pub const PLANNING: &str =
    "Plan mode is on.\nRead and search, change nothing, and end with a plan for the user to approve.";

impl Rules {
    /// The agent that `options` name, if it could start with them.
    pub(super) fn kind(&self, options: &Options) -> Result<Kind> {
        let settings = &self.config.settings;
        let kind = Kind::named(options.agent.as_ref().unwrap_or(&settings.agent), settings)?;
        match &kind {
            Kind::Own => drop(self.model(options.model.as_deref())?),
            _ if options.plans => {
                return Err(Error::new(format!("plan mode is for Muster's own agent, not {}", kind.name()))
                    .hint("Switch it off with /plan."));
            }
            Kind::Shell => {}
            Kind::External(profile) => profile.check(options)?,
        }
        Ok(kind)
    }

    /// Someone with a subscription and no key learns that they need none.
    pub(super) fn model(&self, chosen: Option<&str>) -> Result<Model> {
        let settings = &self.config.settings;
        Model::resolve(settings, chosen).map_err(|error| match Kind::installed(settings).first() {
            Some(agent) if chosen.or(settings.model.as_deref()).is_none() => {
                let hint = error.hint.clone().unwrap_or_default();
                error.hint(format!("{hint} Or use the {agent} that you have: `muster config set agent {agent}`."))
            }
            _ => error,
        })
    }
}

impl Live {
    /// From here on the task keeps its agent and model, whatever becomes of the defaults.
    pub(super) async fn agent(&self, rules: &Rules) -> Result<Box<dyn Agent>> {
        let (settings, options) = (&rules.config.settings, self.task().options);
        let kind = rules.kind(&options)?;
        self.update(|task| task.options.agent = Some(kind.name().into()))?;
        match kind {
            Kind::Own => {}
            Kind::Shell => return Ok(Box::new(Shell { policy: rules.policy.clone() })),
            Kind::External(_) => {
                // Its own record holds a memory that has been taken out of Muster's.
                if self.engine.store.epoch(self.id)?.is_over {
                    self.end_conversation().await.and(self.engine.store.prolong_epoch(self.id))?;
                }
                return Ok(Box::new(self.external(rules).await?));
            }
        }
        let model = rules.model(options.model.as_deref())?.with_effort(options.effort);
        // Whoever pays a listed provider gets its current prices. Nothing waits for them.
        if self.engine.is_attended()
            && model.is_at_its_vendor()
            && catalogue::is_stale(settings)
            && !self.engine.has_sought_prices.swap(true, Ordering::Relaxed)
        {
            let settings = settings.clone();
            tokio::spawn(async move { catalogue::update(&settings).await });
        }
        let door = self.engine.door(&self.task(), model).await?;
        self.update(|task| task.options.model = Some(door.model.name.clone()))?;
        let may_delegate = self.lineage().count() <= settings.delegation.depth;
        let mut kit = self.engine.kit(&self.workspace().project.root, rules);
        self.equip(&mut kit);
        let is_offered = |name: &String| {
            options.offers(name) && !kit.withheld.contains(name) && (may_delegate || name != "delegate")
        };
        let tools = Vec::from_iter(tools::names().map(String::from).filter(is_offered));
        kit.is_sub_agents = self.parent.is_some();
        kit.runs_commands = tools.iter().any(|name| name == "bash");
        Ok(Box::new(Own { door, tools, rank: self.rank(), kit: kit.into() }))
    }

    fn rank(&self) -> Rank {
        if self.parent.is_some() { Rank::Sub } else { Rank::Root }
    }

    pub(super) async fn external(&self, rules: &Rules) -> Result<External> {
        let options = self.task().options;
        let Kind::External(profile) = rules.kind(&options)? else {
            return Err(Error::new(format!("task {} has no external agent", self.id)));
        };
        let is_bare = !self.engine.setup.no_sandbox && !process::can_confine(rules.config.settings.sandbox.level).await;
        if is_bare && !profile.asks_before_commands() {
            let level = Level::None.name();
            return Err(Error::new(format!(
                "{} cannot be made to ask before a command, and the sandbox level is `{level}`",
                profile.name
            ))
            .hint("Install bubblewrap, or pass --no-sandbox to run it unconfined."));
        }
        let granted = self.engine.store.rules(&self.workspace().project.root)?;
        let standing =
            granted.iter().filter_map(|rule| Some(rule.strip_prefix(&standing_mark(&profile.name))?.into())).collect();
        let has_knowledge = self.engine.shares_documents(&self.workspace().project.root).await;
        Ok(External {
            profile: *profile,
            options,
            rank: self.rank(),
            standing,
            guest: self.guest.clone(),
            has_knowledge,
        })
    }

    /// With another agent, this hands the task over.
    pub(super) async fn configure(&self, options: Options) -> Result<()> {
        tools::check_names(options.tools.as_deref().unwrap_or_default())?;
        let (rules, before) = (self.engine.rules(&self.workspace().project.root)?, self.task().options);
        let name = |options: &Options| {
            Some(Kind::named(options.agent.as_ref()?, &rules.config.settings).ok()?.name().to_owned())
        };
        let mut options = Options {
            in_place: before.in_place,
            persona: before.persona.clone(),
            agent: name(&options).or(options.agent.clone()),
            ..options
        };
        let is_handed_over = options.agent != before.agent;
        if is_handed_over {
            self.check_is_at_rest("hand it over")?;
            // One agent's name for a model means nothing to another.
            options.effort.take_if(|effort| before.effort == Some(*effort));
            options.model.take_if(|model| before.model.as_ref() == Some(model) && before.agent.is_some());
        }
        if is_handed_over
            || (&options.model, options.effort, options.plans) != (&before.model, before.effort, before.plans)
        {
            rules.kind(&options)?;
        }
        self.update(|task| {
            (task.options, task.pace) = (options.clone(), task.pace.filter(|_| options.model == before.model))
        })?;
        if options.plans != before.plans {
            self.tell_agent(
                if options.plans { PLANNING } else { "Plan mode is off. You may change files again." }.into(),
            )?;
        }
        if let (true, Some(from), Some(to)) = (is_handed_over, before.agent, options.agent) {
            self.end_conversation().await?;
            self.notify(Tone::Info, format!("Handed from {from} to {to}, with the workspace and what has been said."))?;
        }
        Ok(())
    }

    /// An external agent's next turn then begins a new one, from a brief.
    pub(super) async fn end_conversation(&self) -> Result<()> {
        self.guest.dismiss(&self.bench).await;
        self.update(|task| {
            (task.conversation, task.agents_model, task.agents_commands, task.context, task.persona_told) =
                Default::default()
        })
    }

    /// Call it as a turn ends.
    pub(super) fn watch_guest(self: &Arc<Self>) {
        let (stirs, live) = (self.guest.stirs(), Arc::downgrade(self));
        tokio::spawn(async move {
            if stirs.await
                && let Some(live) = live.upgrade().filter(|live| !live.gone.is_cancelled())
            {
                live.begin_turn();
            }
        });
    }
}

/// What an agent's own "always" rules begin with, among those that the user granted.
pub fn standing_mark(agent: &str) -> String {
    format!("{agent}: ")
}
