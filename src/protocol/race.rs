//! One task given to several agents or models, and the order of their results.

use super::{Options, State, Task};

/// Best first: by verdict, flags, size and cost. Of equal verdicts, one that changed nothing comes last.
pub fn rank(tasks: &mut [&Task]) {
    tasks.sort_by_key(|task| {
        let flags = task.current_verification().map_or(0, |run| run.all_flags().count());
        let cost = task.usage.and_then(|usage| usage.cost);
        let verdict = (task.verdict().is_none(), task.verdict());
        let size = (task.stat.files == 0, task.stat.additions + task.stat.deletions);
        (task.state != State::Idle, verdict, flags, size, (cost.is_none() && !task.is_shell(), cost), task.id)
    });
}

impl Options {
    /// `entrant` is an agent's name, or `PROVIDER/MODEL` for Muster's own agent.
    pub fn for_entrant(&self, entrant: &str) -> Self {
        match entrant.contains('/') {
            true => Self { agent: Some("muster".into()), model: Some(entrant.into()), ..self.clone() },
            // One agent's name for a model means nothing to another.
            false => {
                let model = self.model.clone().filter(|_| self.agent.as_deref().unwrap_or("muster") == entrant);
                Self {
                    agent: Some(entrant.into()),
                    effort: self.effort.filter(|_| entrant == "muster"),
                    model,
                    ..self.clone()
                }
            }
        }
    }

    /// The other way round.
    pub fn entrant(&self) -> Option<&str> {
        self.agent.as_deref().filter(|agent| *agent != "muster").or(self.model.as_deref())
    }
}
