//! `muster completions` and `muster man`

use super::Printed;
use crate::protocol::Result;
use serde_json::Value;

#[derive(clap::Args)]
#[group(skip)]
pub struct Completions {
    shell: clap_complete::Shell,
}

pub fn completions(Completions { shell }: Completions, mut parser: clap::Command) -> Result<Printed> {
    let mut text = Vec::new();
    clap_complete::generate(shell, &mut parser, "muster", &mut text);
    Ok(Printed { text, json: Value::Null, code: 0 })
}

/// One page, with a section for each command.
pub fn page(parser: clap::Command) -> Result<Printed> {
    let mut parser = parser.disable_help_subcommand(true);
    parser.build();
    let (mut text, page) = (Vec::new(), clap_mangen::Man::new(parser.clone()));
    page.render_title(&mut text)?;
    page.render_name_section(&mut text)?;
    page.render_synopsis_section(&mut text)?;
    page.render_description_section(&mut text)?;
    page.render_options_section(&mut text)?;
    let mut waiting = Vec::from_iter(parser.get_subcommands());
    waiting.reverse();
    while let Some(command) = waiting.pop() {
        let (page, mut section) = (clap_mangen::Man::new(command.clone()), Vec::new());
        page.render_synopsis_section(&mut section)?;
        page.render_description_section(&mut section)?;
        page.render_options_section(&mut section)?;
        let title = command.get_bin_name().unwrap_or(command.get_name()).to_uppercase();
        let body = String::from_utf8_lossy(&section).into_owned();
        let lines = Vec::from_iter(body.lines().map(|line| if line.starts_with(".SH") { ".PP" } else { line }));
        text.extend(format!(".SH \"{title}\"\n{}\n", lines.join("\n")).bytes());
        waiting.extend(Vec::from_iter(command.get_subcommands()).into_iter().rev());
    }
    Ok(Printed { text, json: Value::Null, code: 0 })
}
