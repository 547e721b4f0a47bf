//! What lies behind `use`, and a task that starts from an issue.

use super::App;
use super::overlay::choice;
use super::picker::Pick;
use crate::protocol::{FurtherKind, FurtherTool, Options, SlashCommand, Tone, issue_prompt, text};

impl App {
    /// An external agent has its own.
    pub fn skills(&self) -> &[SlashCommand] {
        self.overview.as_ref().filter(|_| !self.has_external_agent()).map_or(&[], |overview| &overview.skills)
    }

    pub fn pick_tool(&mut self) {
        self.request(self.client.further_tools(self.folder.clone()), |app, all| {
            let row = |tool: FurtherTool| {
                let lead = match (tool.kind, &tool.obstacle) {
                    (_, None) => "",
                    (FurtherKind::Skill, _) => "slash command only · ",
                    _ => "not in use · ",
                };
                let note = format!("{lead}{}", tool.kind.name());
                Pick::new(tool.name.clone(), text::headline(&tool.about, 200), note, move |app| app.open_tool(tool))
            };
            app.pick_from("Tools", all.into_iter().map(row).collect());
        });
    }

    fn open_tool(&mut self, FurtherTool { name, kind, about, obstacle }: FurtherTool) {
        let facts = Vec::from_iter(obstacle.map(|why| (Tone::Warning, format!("Not in use: {why}."))));
        match kind {
            FurtherKind::Skill => self.begin_command(&super::actions::their_command(&name)),
            FurtherKind::SelfMade => {
                let [reviewed, deleted] = [name.clone(), name.clone()];
                let delete = choice("delete", |app| app.command(app.client.remove_tool(app.folder.clone(), deleted)));
                self.present(
                    name,
                    [vec![(Tone::Info, about)], facts].concat(),
                    vec![choice("test and read", |app| app.review_tool(reviewed)), delete],
                );
            }
            FurtherKind::Mcp | FurtherKind::BuiltIn => {
                self.request(self.client.describe_tool(self.folder.clone(), name.clone()), |app, text| {
                    app.present(name, [facts, vec![(Tone::Info, text)]].concat(), vec![choice("close", |_| {})])
                })
            }
        }
    }

    /// Its source comes as a request, once its tests have passed.
    pub fn review_tool(&mut self, name: String) {
        self.request(self.client.accept_tool(self.folder.clone(), name, None), |app, said| app.inform(said));
    }

    pub fn begin_command(&mut self, name: &str) {
        self.compose();
        self.composer.restore(&format!("{name} "));
    }

    /// What follows the issue's name is the message.
    pub fn start_from_issue(&mut self, argument: &str) {
        if argument.is_empty() {
            return self.begin_command("/issue");
        }
        let (issue, more) = argument.split_once(char::is_whitespace).unwrap_or((argument, ""));
        let (prompt, options) =
            (format!("{} {more}", issue_prompt(issue)), Options { issue: Some(issue.into()), ..self.options.clone() });
        let started = self.client.start(self.folder.clone(), prompt.trim().into(), options);
        self.request_with(format!("/issue {argument}"), started, |app, task| app.bring_up(task.id));
    }
}
