//! `/loop`: queueing issues, and finding those of the project.

use super::App;
use super::overlay::choice;
use super::picker::Pick;
use crate::protocol::{Issue, IssueId, IssueRequest, IssueState, LoopId, Tone, text};

impl App {
    pub fn issue_loop(&mut self, text: &str) {
        // What reads like a command for the loop must not be paid for as an issue.
        let command =
            pattern!(r"(?i-u)^(?:(?:list|show|cancel|retry|stop|status|budget|pump|help) *)?([0-9]*)$").captures(text);
        if let Some(id) = command.as_ref().and_then(|found| found[1].parse().ok()) {
            return self.request(self.client.issue(IssueId(id)), Self::show_issue);
        }
        if command.is_none() {
            let request =
                IssueRequest { text: text.into(), workspace_path: self.folder.clone(), ..IssueRequest::default() };
            let added = self.client.add_issue(LoopId::OWN, request, self.options.ceilings.clone());
            return self.request_with(format!("/loop {text}"), added, |app, issue| {
                app.inform(format!("Queued as issue {}. /loop lists them.", issue.id))
            });
        }
        self.request(self.client.issues(None, Some(self.folder.clone())), |app, all| {
            let row = |issue: Issue| {
                let name = format!("{} {}", issue.id, text::headline(&issue.request.text, 200));
                let task = issue.task.map(|task| format!("task {task} · ")).unwrap_or_default();
                Pick::new(name, task + &text::headline(&issue.status().1, 200), "", move |app| app.show_issue(issue))
            };
            let add = Pick::new("add", "Queue an issue", "", |app| {
                app.ask_for("An issue for the loop".into(), "", "queue", |app, text| app.issue_loop(text.trim()))
            });
            app.pick_from("Issues", all.into_iter().rev().map(row).chain([add]).collect());
        });
    }

    fn show_issue(&mut self, issue: Issue) {
        let (id, state) = (issue.id, issue.state);
        let answer = issue.question().map(|(number, question)| {
            let title = text::headline(question, 200);
            choice("answer", move |app| {
                app.ask_for(title, "", "answer", move |app, text| {
                    app.command(app.client.answer_issue(id, number, text))
                })
            })
        });
        let open = issue.task.map(|task| {
            choice(if state == IssueState::Completed { "review" } else { "open" }, move |app| {
                app.bring_up(task);
                app.is_zoomed |= state == IssueState::Completed && app.focus_diff();
            })
        });
        let retry = state.can_be_retried().then(|| choice("retry", move |app| app.command(app.client.retry_issue(id))));
        let cancel =
            (!state.is_final()).then(|| choice("cancel it", move |app| app.command(app.client.cancel_issue(id))));
        let choices = answer.into_iter().chain(open).chain([choice("close", |_| {})]).chain(retry).chain(cancel);
        let report = issue.report.clone().map(|report| (Tone::Info, report));
        let facts = [(Tone::Info, issue.request.text.clone()), issue.status()].into_iter();
        let facts = facts.chain(issue.denials.iter().map(|denial| (Tone::Warning, denial.clone()))).chain(report);
        self.present(format!("Issue {id}"), facts.collect(), choices.collect());
    }
}
