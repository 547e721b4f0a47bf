//! What `muster run` reports. Scripts rely on the JSON's names. What was not measured is `null`.

use super::{Printed, VERIFICATION_FAILED, complain, exit_code, say};
use crate::protocol::{
    Check, CheckState, Client, Detail, Error, FileDiff, Level, Result, Stat, Task, Verdict, Verification, final_answer,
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
        }
    }

    pub async fn of_task(client: &Client, task: Task, failure: Option<Error>) -> Result<Self> {
        // A turn that failed has the verdict of its checks only if they gave one.
        let verdict = task.verdict().filter(|verdict| failure.is_none() || *verdict != Verdict::Unverified);
        Ok(Self {
            files: files(client, &task).await?,
            answer: final_answer(&client.items(task.id, None, 50).await?.items).map(Into::into),
            verdict: verdict.unwrap_or(Verdict::Failed),
            is_session_ok: failure.is_none(),
            error: failure,
            task: Some(task),
            sandbox: None,
            is_acceptable: false,
            is_applied: false,
        })
    }

    pub fn print(self) -> Printed {
        self.error.iter().for_each(complain);
        self.task.iter().for_each(|task| self.advise(task));
        let code = match &self.error {
            Some(error) => exit_code(error),
            None if self.verdict == Verdict::Failed && !self.is_acceptable => VERIFICATION_FAILED,
            None => 0,
        };
        Printed { code, ..Printed::new(self.answer.as_deref().unwrap_or_default(), self.json()) }
    }

    fn advise(&self, task: &Task) {
        let (id, verdict, stat) = (task.id, self.verdict.name(), task.stat);
        if self.is_applied {
            say(format!("Task {id}: {verdict}. Applied {stat}. To take it back: muster task undo {id}"));
        } else if task.has_pending_change() {
            say(format!(
                "Task {id}: {verdict}. Not applied: {stat}. Review with `muster task diff {id}`, then `muster task accept {id}`."
            ));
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
        json!({
            "task": task.map(|task| task.id.to_string()),
            "sessionOk": self.is_session_ok,
            "verdict": self.verdict,
            "applied": self.is_applied,
            "tree": task.and_then(|task| task.change.as_ref()).map(|change| &change.head),
            "filesChanged": stat.map(|stat| stat.files),
            "additions": stat.map(|stat| stat.additions),
            "deletions": stat.map(|stat| stat.deletions),
            "files": files_json(self.files.as_deref().unwrap_or_default()),
            "verification": verification_json(task.and_then(Task::current_verification)),
            "flags": [],
            "denials": task.map_or(&[][..], |task| &task.denials),
            "sandbox": self.sandbox,
            "modelEvidence": task.and_then(model_json),
            "answer": self.answer,
            "error": self.error.as_ref().map(Error::to_string),
        })
    }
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
    let check = |check: &Check| {
        let passed = check.state == CheckState::Passed;
        json!({
            "name": check.spec.name,
            "command": check.spec.command,
            "status": check.state.name(),
            "pass": (passed || check.has_failed()).then_some(passed),
            "exitCode": check.exit_code,
            "durationMs": check.duration_ms,
            "base": null,
            "tests": null,
            "details": check.details(),
        })
    };
    let verdict = verification.and_then(Verification::verdict).filter(|verdict| *verdict != Verdict::Unverified);
    let checks: Value = verification.iter().flat_map(|run| &run.checks).map(check).collect();
    json!({"ok": verdict.map(|verdict| verdict == Verdict::Verified), "checks": checks})
}

pub fn model_json(task: &Task) -> Option<Value> {
    let (provider, model) = task.options.model.as_ref().filter(|_| !task.is_shell())?.split_once('/')?;
    let (usage, cost) = (task.usage, task.usage.and_then(|usage| usage.cost));
    Some(json!({
        "provider": provider,
        "selectedModel": model,
        "inputTokens": usage.map(|usage| usage.input),
        "outputTokens": usage.map(|usage| usage.output),
        "totalTokens": usage.map(|usage| usage.input + usage.output),
        "cachedTokens": usage.map(|usage| usage.cache_read),
        "costUsd": cost.map(|cost| cost.usd()),
        "costBasis": cost.map(|_| "estimated"),
    }))
}
