//! What comes of reviewing: marks that outlive a decision, comments for the agent, a second agent's findings, and visits.

use super::Live;
use super::starting::briefed;
use crate::agent::Kind;
use crate::protocol::{
    Change, Comment, Detail, Error, Event, FileDiff, LineKind, Marks, Options, Result, Selection, State, Task, TaskId,
    Tone, TreeId, final_answer, text,
};
use std::fmt::Write;
use std::path::PathBuf;
use std::sync::Arc;

pub const BRIEF: &str = include_str!("reviewer.md");
const PATCH_SENT: usize = 60_000;

impl Live {
    /// A whole file must not land over the ✗ marks that the user has made on it.
    pub(super) async fn refuse_marked(&self, selection: &Selection) -> Result<()> {
        let (mut files, Change { base, head }) =
            (self.engine.store.review(self.id)?.crossed(selection), selection.seen.clone());
        if !files.is_empty() {
            // The agent may since have taken a file's change back.
            let changed = self.with_objects(move |objects| objects.changed_paths(&base, &head)).await?.names();
            files.retain(|path| changed.contains(path));
        }
        if files.is_empty() {
            return Ok(());
        }
        Err(Error::new(format!("you have marked lines of {} as rejected", text::some_of(&files)))
            .hint(format!("Decide in `muster --resume {}`, or name the files to take.", self.id)))
    }

    /// A decision reshapes the runs of lines around it. The marks on the lines that are left stay on them.
    pub(super) async fn carry_marks(&self, decided: &Selection) -> Result<()> {
        let (store, task) = (&self.engine.store, self.task());
        let marks = store.review(self.id)?.marks;
        for path in marks.keys().filter(|path| decided.is_all() || decided.paths.contains(path)) {
            store.set_marks(self.id, path, &Marks::new())?;
        }
        if decided.lines.iter().any(|lines| marks.contains_key(&lines.path)) {
            let (seen, now) = (decided.seen.clone(), self.change()?);
            let turn = task.turn_base.map(|base| Change { base, head: now.head.clone() });
            let diffs = self.with_objects(move |objects| {
                [seen, now].into_iter().chain(turn).map(|it| objects.diff(&it, Detail::Lines)).collect()
            });
            let diffs: Vec<Vec<FileDiff>> = diffs.await?;
            for lines in &decided.lines {
                let mut views = diffs.iter().map(|files| files.iter().find(|file| file.path == lines.path));
                let Some((before, stored)) = views.next().flatten().zip(marks.get(&lines.path)) else { continue };
                let is_left = |line: &crate::protocol::DiffLine| match line.kind {
                    LineKind::Removed => !lines.removed.contains(&line.old),
                    kind => kind == LineKind::Added && !lines.added.contains(&line.new),
                };
                let left: Vec<_> =
                    before.lines.iter().zip(before.read_marks(stored)).filter(|(line, _)| is_left(line)).collect();
                // The last turn's view goes on showing accepted lines, so it keeps only the marks that were its own.
                let (mut kept, mut of_turn) = (Marks::new(), stored.clone());
                before.write_marks(&vec![None; before.lines.len().max(1)], &mut of_turn);
                let (whole, turn) = (views.next().flatten(), views.next().flatten());
                for (after, stored) in [turn.zip(Some(&of_turn)), whole.zip(Some(stored))].into_iter().flatten() {
                    let mut carried = after.read_marks(stored);
                    for kind in [LineKind::Removed, LineKind::Added] {
                        let old = Vec::from_iter(left.iter().filter(|(line, _)| line.kind == kind));
                        let new = Vec::from_iter(after.lines.iter().enumerate().filter(|(_, line)| line.kind == kind));
                        if old.iter().map(|(line, _)| &line.text).eq(new.iter().map(|(_, line)| &line.text)) {
                            new.iter().zip(old).for_each(|((index, _), (_, mark))| carried[*index] = *mark);
                        }
                    }
                    after.write_marks(&carried, &mut kept);
                }
                store.set_marks(self.id, &lines.path, &kept)?;
            }
        }
        self.engine.bus.publish(Event::Reviewed { task: self.id });
        Ok(())
    }

    pub(super) async fn feed_back(self: &Arc<Self>, rejected: Option<Selection>) -> Result<()> {
        self.check_has_model()?;
        let comments = self.engine.store.review(self.id)?.comments;
        if comments.is_empty() && rejected.is_none() {
            return Err(Error::new("there is no comment and no rejected line to send"));
        }
        let mut message = crate::protocol::REVIEWED.to_owned();
        if let Some(selection) = rejected {
            self.reject(selection).await?;
            message += " I rejected some of it: do without that, or find another way.";
        }
        for Comment { path, line, is_removed, quote, text, reviewer, .. } in &comments {
            let (side, by) = (
                if *is_removed { ", which you removed" } else { "" },
                if reviewer.is_some() { " (another agent's finding: check it first)" } else { "" },
            );
            let quote: String = quote.iter().map(|line| format!("> {}\n", text::headline(line, 300))).collect();
            write!(message, "\n\n{path}:{line}{side}{by}\n{quote}{text}")?;
        }
        self.send(message)?;
        comments.into_iter().try_for_each(|comment| {
            self.engine.store.set_comment(self.id, &Comment { text: String::new(), ..comment })
        })?;
        self.engine.bus.publish(Event::Reviewed { task: self.id });
        Ok(())
    }

    pub(super) async fn ask_reviewer(self: &Arc<Self>, entrant: Option<String>) -> Result<TaskId> {
        let (change, task, rules) = (self.catch_up().await?, self.task(), self.rules()?);
        if change.base == change.head {
            return Err(Error::new(format!("task {} has no pending change", self.id)));
        }
        let options = &task.options;
        let own = options.agent.clone().filter(|_| !task.is_shell());
        let mut options = options.for_entrant(entrant.or(own).as_deref().unwrap_or("muster"));
        // Whatever an external one writes is thrown away with its workspace.
        options.tools = options.external().is_none().then(|| ["read", "grep", "glob", "bash"].map(String::from).into());
        if let Kind::Shell = rules.kind(&options)? {
            return Err(Error::new("the shell agent cannot review").hint("Name a model or another agent."));
        }
        let asked = Vec::from_iter(self.engine.store.turns(self.id)?.into_iter().map(|turn| turn.message)).join("\n\n");
        let (asked, patch) = (text::abridge(&asked, 6000), self.patch_for_review().await?);
        let prompt = format!("{BRIEF}\n<request>\n{asked}\n</request>\n\n<change>\n{patch}</change>");
        let child = self.add_onlooker(briefed(prompt, options), change.head)?;
        child.begin_turn();
        Ok(child.id)
    }

    pub(super) async fn patch_for_review(&self) -> Result<String> {
        let Some(change) = self.task().change.filter(|change| change.base != change.head) else {
            return Ok(String::new());
        };
        let patch = self.with_objects(move |objects| objects.patch(&change)).await?;
        Ok(text::abridge(&String::from_utf8_lossy(&patch), PATCH_SENT).into())
    }

    /// A sub-agent on `tree`, of whose work nothing is merged.
    pub(super) fn add_onlooker(self: &Arc<Self>, child: Task, tree: TreeId) -> Result<Arc<Live>> {
        self.add_child(Task { options: Options { reviews: true, ..child.options }, ..child }, tree)
    }

    /// For a reviewer whose turn has ended: its answer's findings become comments on its parent's diff.
    pub(super) async fn post_findings(&self, parent: &Live) -> Result<()> {
        let (store, task, id) = (&self.engine.store, self.task(), self.id);
        if task.state != State::Idle {
            return parent.notify(Tone::Warning, format!("The review by task {id} did not finish."));
        }
        let answer = final_answer(&store.items(id, None, 50)?.items).unwrap_or_default().to_owned();
        let (tree, subdir) = (self.change()?.base, task.subdir);
        let findings = self.with_objects(move |objects| {
            let finding = regex::Regex::new(r"(?m)^(?:[-*]|\d+\.)?[ *`]*(?:\./)?([^\s*`][^:\n`]*):(\d+)(?:[-–:]\d+)?[`*]*[:\s—–-]+(.+(?:\n[ \t]+\S.*)*)")?;
            let comment = |found: regex::Captures| {
                let line: u32 = found[2].parse().ok()?;
                let mut paths = [PathBuf::from(&found[1]), subdir.join(&found[1])].into_iter();
                let (path, text) = paths.find_map(|path| Some((path.to_str()?.to_owned(), objects.text(&tree, &path)?)))?;
                let quote = Vec::from_iter(text.lines().nth(line.checked_sub(1)? as usize).map(String::from));
                Some(Comment { path, line, quote, text: found[3].trim().into(), reviewer: Some(id), ..Comment::default() })
            };
            Ok(Vec::from_iter(finding.captures_iter(&answer).filter_map(comment).take(100)))
        });
        let (findings, known) = (findings.await?, store.review(parent.id)?.comments);
        let is_new = |finding: &&Comment| !known.iter().any(|known| Comment { id: 0, ..known.clone() } == **finding);
        findings.iter().filter(is_new).try_for_each(|finding| store.set_comment(parent.id, finding))?;
        self.engine.bus.publish(Event::Reviewed { task: parent.id });
        match findings.len() {
            0 => parent.notify(
                Tone::Info,
                format!("The review by task {id} names no line of the project. Its chat has what it said."),
            ),
            count => parent.notify(
                Tone::Warning,
                format!("The review by task {id} has {}, beside the lines of the diff.", text::count(count, "finding")),
            ),
        }
    }

    pub(super) async fn visit(&self) -> Result<PathBuf> {
        let (task, workspace) = (self.task(), self.workspace());
        if task.options.in_place {
            return Ok(task.root);
        }
        self.check_is_at_rest("open its workspace")?;
        self.change()?;
        if !task.servers.is_empty() {
            self.notify(Tone::Info, "Its servers stop, since they could change what your editor or shell runs.")?;
        }
        workspace.provide(self.provisions()?).await;
        workspace.replace_lost_folder().await?;
        workspace.open_to_user().await.inspect(|_| self.control().is_visited = true)
    }

    pub(super) async fn leave(self: &Arc<Self>) -> Result<()> {
        self.control().is_visited = false;
        let before = self.change()?.head;
        let edits = Change { base: before, head: self.catch_up().await?.head };
        self.take_stock().await?;
        if edits.base != edits.head && !self.task().options.in_place {
            self.tell_agent(format!("The user edited your files by hand: {}.", self.files_of(&edits).await?))?;
            if self.task().merged.is_some() {
                self.tell_parent(super::delegation::News::Decision);
                self.report_to_parent().await;
            }
        }
        self.check_after_edit().await
    }
}
