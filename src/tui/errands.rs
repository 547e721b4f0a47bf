//! Lending the terminal: to the user's editor or shell in a task's workspace, or to a program that the engine runs.

use super::App;
use crate::config::variable;
use crate::protocol::{ApprovalId, ConsoleInput, Event, Spot, TaskId, Tone, text};
use std::path::Path;
use tokio::process::Command;
use tokio::sync::mpsc::UnboundedReceiver;

pub enum Errand {
    Program { command: Box<Command>, greeting: String, then: Box<dyn FnOnce(&mut App)> },
    Console { request: ApprovalId, greeting: String },
}

impl Errand {
    /// What to leave on the bare terminal first.
    pub fn greeting(&self) -> String {
        match self {
            Self::Program { greeting, .. } => greeting.clone(),
            Self::Console { greeting, .. } => format!("{}\n", text::inert(greeting)),
        }
    }

    pub async fn run(self, app: &mut App, events: &mut UnboundedReceiver<(u64, Event)>) {
        match self {
            Self::Program { mut command, then, .. } => {
                const NOT_FOUND: i32 = 127;
                let status = command.kill_on_drop(true).status().await;
                if status.is_err()
                    || status
                        .is_ok_and(|status| status.code() == Some(NOT_FOUND) && command.as_std().get_args().len() > 0)
                {
                    app.toast = Some((
                        Tone::Error,
                        "That program could not be started. Check $VISUAL, $EDITOR and $SHELL.".into(),
                    ));
                }
                then(app);
            }
            Self::Console { request, .. } => {
                if let Err(error) = super::console::relay(request, app, events).await {
                    drop(app.client.console(ConsoleInput::HangUp));
                    app.toast = Some((Tone::Error, error.to_string()));
                }
            }
        }
    }
}

impl App {
    /// At `spot`, or else on the task's folder.
    pub fn open_editor(&mut self, id: TaskId, spot: Option<Spot>) {
        self.visit(id, move |folder, here| {
            let file = spot.map(|spot| (folder.join(spot.path), spot.line)).filter(|(file, _)| file.is_file());
            (file.map_or_else(|| editor(here, 0), |(file, line)| editor(&file, line)), String::new())
        });
    }

    pub fn open_shell(&mut self, id: TaskId) {
        let greeting =
            format!("This is task {id}'s workspace, outside its sandbox. Edits join its change. Exit to return.\n");
        self.visit(id, |_, _| (Command::new(variable("SHELL").unwrap_or("sh".into())), greeting));
    }

    pub fn edit_file(&mut self, file: &Path, line: u32, then: impl FnOnce(&mut Self) + 'static) {
        self.errand =
            Some(Errand::Program { command: editor(file, line).into(), greeting: String::new(), then: Box::new(then) });
    }

    /// `program` is given the workspace, and the task's folder in it.
    fn visit(&mut self, id: TaskId, program: impl FnOnce(&Path, &Path) -> (Command, String) + 'static) {
        self.request(self.client.visit(id), move |app, folder| {
            let here = folder.join(app.tasks.get(&id).map(|task| &*task.subdir).unwrap_or("".as_ref()));
            let (mut command, greeting) = program(&folder, &here);
            command.current_dir(here).env("MUSTER_TASK", id.to_string());
            let then = Box::new(move |app: &mut Self| app.command(app.client.leave(id)));
            app.errand = Some(Errand::Program { command: command.into(), greeting, then });
        });
    }
}

/// As git does it, the variable is a command line, and the file an argument after it. `path` is absolute.
fn editor(path: &Path, line: u32) -> Command {
    let editor = variable("VISUAL").or(variable("EDITOR")).unwrap_or("vi".into());
    let program = editor.split_whitespace().next().and_then(|program| program.rsplit('/').next()).unwrap_or_default();
    let (path, mut command) = (path.display(), Command::new("sh"));
    command.args(["-c", &format!("{editor} \"$@\""), "sh"]).args(match program {
        _ if line <= 1 => vec![path.to_string()],
        "code" | "codium" | "cursor" => vec!["--goto".into(), format!("{path}:{line}")],
        "hx" | "helix" | "subl" | "zed" => vec![format!("{path}:{line}")],
        _ => vec![format!("+{line}"), path.to_string()],
    });
    command
}
