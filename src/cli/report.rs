//! What `muster run` reports. Scripts rely on the JSON's names. What was not measured is `null`.

use super::{Printed, VERIFICATION_FAILED, complain, exit_code, say};
use crate::protocol::{
    Age, Check, CheckState, Client, Detail, Error, Failure, FileDiff, Level, Result, Stat, Task, Verdict, Verification,
    final_answer, text,
};
use serde_json::{Value, json};

pub struct Report {
    task: Option<Task>,
    files: Option<Vec<FileDiff>>,
    answer: Option<String>,
    pub verdict: Verdict,
    pub sandbox: Option<Level>,
    pub error: Option<Error>,
    pub is_session_ok: bool,
    /// `--accept` names the verdict.
    pub is_acceptable: bool,
    pub is_applied: bool,
    /// The other results of a race, best first.
    pub candidates: Vec<Report>,
}

impl Report {
    pub fn of_error(error: Error) -> Self {
        let (verdict, error) = (Verdict::Failed, Some(error));
        Self {
            task: None,
            files: None,
            answer: None,
            verdict,
            sandbox: None,
            error,
            is_session_ok: false,
            is_acceptable: false,
            is_applied: false,
            candidates: Vec::new(),
        }
    }

    /// `earlier` is how many landings the task had before this run. One more is a commit that the agent asked for.
    pub async fn of_task(client: &Client, task: Task, earlier: u32, failure: Option<Error>) -> Result<Self> {
        let is_applied = task.landings > earlier && !task.has_pending_change();
        let files = match if is_applied { client.landed(task.id).await? } else { None } {
            Some(landed) => Some(client.diff(task.id, landed, Detail::Counts).await?),
            None => files(client, &task).await?,
        };
        // A turn that failed has the verdict of its checks only if they gave one.
        let verdict = task.verdict().filter(|verdict| failure.is_none() || *verdict != Verdict::Unverified);
        Ok(Self {
            files,
            answer: final_answer(&client.items(task.id, None, 50).await?.items).map(Into::into),
            verdict: verdict.unwrap_or(Verdict::Failed),
            is_session_ok: failure.is_none(),
            error: failure,
            task: Some(task),
            sandbox: None,
            is_acceptable: false,
            is_applied,
            candidates: Vec::new(),
        })
    }

    /// The checkout had moved, and this is how the checks went on what would have landed.
    pub fn hold(&mut self, run: Verification) {
        self.verdict = run.verdict().filter(|_| run.is_complete()).unwrap_or(Verdict::Failed);
        self.task.iter_mut().for_each(|task| task.landing_checks = Some(run.clone()));
    }

    pub fn print(self) -> Printed {
        self.error.iter().for_each(complain);
        for (rival, task) in self.candidates.iter().filter_map(|rival| Some((rival, rival.task.as_ref()?))) {
            let (entrant, outcome) = (
                task.options.entrant().unwrap_or("muster"),
                rival.error.as_ref().map_or(rival.verdict.name(), |error| &error.message),
            );
            say(format!("Task {} ({entrant}) ranks lower: {outcome}, {}.", task.id, task.stat));
        }
        self.task.iter().for_each(|task| self.advise(task));
        let code = match &self.error {
            Some(error) => exit_code(error),
            None if self.verdict.is_adverse() && !self.is_acceptable => VERIFICATION_FAILED,
            None => 0,
        };
        Printed { code, ..Printed::new(self.answer.as_deref().unwrap_or_default(), self.json()) }
    }

    fn advise(&self, task: &Task) {
        let run = shown_run(task).filter(|run| run.verdict() == Some(self.verdict));
        let (id, stat) = (task.id, self.files.as_ref().map(Stat::of).unwrap_or_default());
        let verdict = run.map_or(self.verdict.name().into(), Verification::headline);
        if !task.outputs.is_empty() {
            say(format!(
                "It made ignored files: {}. To copy them out: muster task outputs {id}",
                text::some_of(&task.outputs)
            ));
        }
        if self.is_applied {
            say(format!("Task {id}: {verdict}. Applied {stat}. To take it back: muster task undo {id}"));
        } else if task.has_pending_change() {
            let next = if self.verdict == Verdict::Failed {
                String::new()
            } else {
                format!(", then `muster task accept {id}`")
            };
            say(format!("Task {id}: {verdict}. Not applied: {stat}. Review with `muster task diff {id}`{next}."));
        } else if self.is_session_ok {
            say(format!("Task {id}: {verdict}. No file changed."));
        }
        if !self.is_session_ok && !task.is_shell() {
            say(format!(
                "The task and its prompt are kept. To go on: muster task resume {id} [--model NAME] [--agent NAME]"
            ));
        }
    }

    fn json(&self) -> Value {
        let (task, stat) = (self.task.as_ref(), self.files.as_ref().map(Stat::of));
        let mut fields = json!({
            "task": task.map(|task| task.id.to_string()),
            "sessionOk": self.is_session_ok,
            "verdict": self.verdict,
            "applied": self.is_applied,
            "tree": task.and_then(|task| task.change.as_ref()).map(|change| &change.head),
            "filesChanged": stat.map(|stat| stat.files),
            "additions": stat.map(|stat| stat.additions),
            "deletions": stat.map(|stat| stat.deletions),
            "files": files_json(self.files.as_deref().unwrap_or_default()),
            "verification": verification_json(task.and_then(shown_run)),
            "flags": flags_json(task.and_then(shown_run)),
            "outputs": task.map_or(&[][..], |task| &task.outputs),
            "agent": task.map(|task| &task.options.agent),
            "denials": task.map_or(&[][..], |task| &task.denials),
            "sandbox": self.sandbox,
            "modelEvidence": task.and_then(model_json),
            "answer": self.answer,
            "error": self.error.as_ref().map(Error::to_string),
        });
        if !self.candidates.is_empty() {
            fields["candidates"] = self.candidates.iter().map(Self::json).collect();
        }
        fields
    }
}

fn shown_run(task: &Task) -> Option<&Verification> {
    task.latest_checks()
}

pub fn flags_json(verification: Option<&Verification>) -> Value {
    json!(Vec::from_iter(verification.into_iter().flat_map(Verification::all_flags)))
}

/// Absent if no snapshot was ever taken.
pub async fn files(client: &Client, task: &Task) -> Result<Option<Vec<FileDiff>>> {
    match &task.change {
        Some(change) if task.has_pending_change() => {
            client.diff(task.id, change.clone(), Detail::Counts).await.map(Some)
        }
        change => Ok(change.as_ref().map(|_| Vec::new())),
    }
}

pub fn files_json(files: &[FileDiff]) -> Value {
    let file = |file: &FileDiff| {
        let mut fields =
            json!({"path": file.path, "status": file.status, "additions": file.additions, "deletions": file.deletions});
        if let Some(old) = &file.renamed_from {
            fields["from"] = old.as_str().into();
        }
        fields
    };
    files.iter().map(file).collect()
}

pub fn verification_json(verification: Option<&Verification>) -> Value {
    let failure = |failure: &Failure| {
        let (path, line) = failure.spot.as_ref().map(|spot| (&spot.path, spot.line)).unzip();
        json!({"name": failure.name, "path": path, "line": line, "status": failure.age.map(Age::name)})
    };
    let check = |check: &Check| {
        let passed = check.state == CheckState::Passed;
        json!({
            "name": check.spec.name,
            "command": check.spec.command,
            "status": check.state.name(),
            "pass": (passed || check.has_failed()).then_some(passed),
            "exitCode": check.exit_code,
            "durationMs": check.duration_ms,
            "base": check.base.as_ref().map(|base| if base.passed { "pass" } else { "fail" }),
            "tests": check.tests.as_ref().map(|tests| json!({"passed": tests.passed, "failed": tests.failed, "skipped": tests.skipped})),
            "failures": Vec::from_iter(check.tests.iter().flat_map(|tests| &tests.failures).map(failure)),
            "flaky": check.is_flaky,
            "details": check.details(),
        })
    };
    let verdict = verification.and_then(Verification::verdict).filter(|verdict| *verdict != Verdict::Unverified);
    let checks: Value = verification.iter().flat_map(|run| &run.checks).map(check).collect();
    let mut fields = json!({"ok": verdict.map(|verdict| verdict == Verdict::Verified), "checks": checks});
    if let Some(bite) = verification.and_then(|run| run.bite.as_ref()) {
        fields["newTests"] = json!({"failOnBase": bite.failing, "passOnBase": bite.passing, "doNotBuildOnBase": bite.not_building, "timeOutOnBase": bite.hanging});
    }
    if let Some(claim) = verification.and_then(|run| run.claim.as_ref()) {
        fields["contradictedClaim"] = json!(claim);
    }
    fields
}

pub fn model_json(task: &Task) -> Option<Value> {
    let (provider, model) = match task.options.external() {
        Some(agent) => (agent, task.agents_model.as_deref()),
        None => task
            .options
            .model
            .as_ref()
            .filter(|_| !task.is_shell())?
            .split_once('/')
            .map(|(provider, model)| (provider, Some(model)))?,
    };
    let (usage, cost) =
        (task.usage.filter(|usage| usage.input + usage.output > 0), task.usage.and_then(|usage| usage.cost));
    Some(json!({
        "provider": provider,
        "selectedModel": model,
        "inputTokens": usage.map(|usage| usage.input),
        "outputTokens": usage.map(|usage| usage.output),
        "totalTokens": usage.map(|usage| usage.input + usage.output),
        "cachedTokens": usage.map(|usage| usage.cache_read),
        "costUsd": cost.map(|cost| cost.usd()),
        "costBasis": cost.map(|_| task.basis),
    }))
}
