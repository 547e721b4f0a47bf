//! `/budget`: what has been spent, and the selected task's ceilings.

use super::App;
use super::overlay::choice;
use super::picker::Pick;
use crate::protocol::{self, Balance, Grouping, LoopId, Measure, Money, Purse, Task, Tone};

const DAYS: u32 = 30;

impl App {
    /// For the header, such as "~$0.42 / $5.00".
    pub fn cost_of(&self, task: Option<&Task>) -> Option<String> {
        let own = task.map_or(&self.options, |task| &task.options).ceilings.get(&Measure::Usd);
        let ceiling = own.or(self.overview.as_ref().and_then(|overview| overview.ceilings.get(&Measure::Usd)));
        match (task.and_then(Task::cost), ceiling.filter(|_| task.is_none_or(|task| task.parent.is_none()))) {
            (Some(cost), Some(ceiling)) => Some(format!("{cost} / {}", Money(*ceiling))),
            (cost, ceiling) => cost.or(ceiling.map(|ceiling| format!("up to {}", Money(*ceiling)))),
        }
    }

    pub fn budget(&mut self, argument: &str) {
        match (argument.strip_prefix("day"), self.selected) {
            (Some(amounts), _) => self.set_ceilings(Some(Purse::Day), amounts),
            _ if let Some(amounts) = argument.strip_prefix("loop") => {
                self.set_ceilings(Some(Purse::Loop(LoopId::OWN)), amounts)
            }
            _ if !argument.is_empty() => self.set_ceilings(self.selected.map(Purse::Task), argument),
            (None, task) => {
                let looped = self.task().and_then(|task| task.looped).unwrap_or(LoopId::OWN);
                let purses = task.map(Purse::Task).into_iter().chain([Purse::Loop(looped), Purse::Day]);
                let balances = Vec::from_iter(purses.map(|purse| self.client.balance(self.folder.clone(), purse)));
                self.request(futures_util::future::try_join_all(balances), move |app, balances| {
                    let ask = |label, title: &'static str, purse| {
                        choice(label, move |app| {
                            app.ask_for(
                                format!("{title}: $5, 40 calls, 2M tokens or off"),
                                "",
                                "set",
                                move |app, text| app.set_ceilings(purse, &text),
                            )
                        })
                    };
                    let choices = vec![
                        choice("close", |_| {}),
                        ask("limit the task", "The task's ceilings", task.map(Purse::Task)),
                        ask("limit each day", "Each day's ceilings", Some(Purse::Day)),
                        choice("by task", |app| app.list_spending("Spending by task, 30 days", Grouping::Task)),
                        choice("by model", |app| app.list_spending("Spending by model, 30 days", Grouping::Model)),
                        choice("by day", |app| app.list_spending("Spending by day", Grouping::Day)),
                    ];
                    let is_in_use =
                        |it: &&Balance| !matches!(it.purse, Purse::Loop(_)) || it.spending.charged.calls > 0;
                    app.present(
                        "Budget".into(),
                        balances.iter().filter(is_in_use).map(|it| (Tone::Info, it.to_string())).collect(),
                        choices,
                    );
                });
            }
        }
    }

    /// Without a purse, they are for the tasks that this screen starts.
    fn set_ceilings(&mut self, purse: Option<Purse>, amounts: &str) {
        match (protocol::read_ceilings(amounts.trim()), purse) {
            (Err(error), _) => self.toast = Some((Tone::Error, error.to_string())),
            (Ok(changes), None) => {
                self.options.ceilings = changes
                    .map(|new| self.options.ceilings.clone().into_iter().chain(new).collect())
                    .unwrap_or_default();
                self.inform("That holds for each task that you start here.");
            }
            (Ok(changes), Some(purse)) => self.request(self.client.set_ceilings(purse, changes), move |app, ()| {
                app.request(app.client.balance(app.folder.clone(), purse), |app, now| app.inform(now.to_string()))
            }),
        }
    }

    fn list_spending(&mut self, title: &'static str, grouping: Grouping) {
        self.request(self.client.spending(grouping, DAYS), move |app, all| {
            let row = |(label, spending): (String, protocol::Spending)| {
                let whole = format!("{label}: {spending}");
                Pick::new(label, spending.to_string(), "", move |app| app.inform(whole))
            };
            app.pick_from(title, all.into_iter().map(row).collect());
        });
    }
}
