//! An MCP server's tools, resources and prompts, as an agent gets them.

use super::outside::required;
use super::servers::Connection;
use super::{BuiltIn, Context, Kit, PAGE, parse};
use crate::protocol::{Context as _, Error, Outcome, Outside, Result, TaskHandle, text};
use base64::Engine;
use rmcp::ServiceError;
use rmcp::model::{CallToolRequestParams, GetPromptRequestParams, JsonObject, Prompt, ReadResourceRequestParams};
use serde_json::{Value, json};
use std::sync::Arc;

pub static MCP_GET: BuiltIn = BuiltIn {
    name: "mcp_get",
    description: "Get an MCP server's resource or prompt. Give `uri`, or `prompt` with its `arguments`.",
    parameters: &[
        ("server", "string", "Its name"),
        ("uri?", "string", "Of a resource"),
        ("prompt?", "string", "A prompt's name"),
        ("arguments?", "object", "Each a string"),
    ],
    lacks: |kit| kit.extensions.servers.is_empty().then_some("a server under [mcp]"),
    run: Some(|arguments, context| Box::pin(get(arguments, context))),
    ..BuiltIn::LOOKING
};

/// A server of this kit, and what follows its name and a slash.
pub fn split<'a>(name: &'a str, kit: &Kit) -> Option<(&'a str, Option<&'a str>)> {
    let server = kit
        .extensions
        .servers
        .keys()
        .rfind(|server| name.strip_prefix(*server).is_some_and(|rest| rest.is_empty() || rest.starts_with('/')))?;
    Some((&name[..server.len()], name.get(server.len() + 1..)))
}

async fn request<T, F: Future<Output = Result<T, ServiceError>>>(
    server: &str,
    kit: &Kit,
    work: impl FnOnce(Arc<Connection>) -> F,
) -> Result<T> {
    let table =
        kit.extensions.servers.get(server).ok_or_else(|| Error::new(format!("there is no MCP server `{server}`")))?;
    let answer = async { kit.servers.request((&kit.root, server), &table.clone()?, work).await };
    answer.await.context(|| format!("the MCP server `{server}` failed"))
}

/// All that it offers in brief, or one tool in full.
pub async fn describe(server: &str, tool: Option<&str>, kit: &Kit) -> Result<String> {
    let offers = request(server, kit, |it| async move {
        let info = it.peer_info().ok_or(ServiceError::UnexpectedResponse)?;
        let has = &info.capabilities;
        let tools = if has.tools.is_some() { it.list_all_tools().await? } else { Vec::new() };
        let prompts = if has.prompts.is_some() { it.list_all_prompts().await? } else { Vec::new() };
        let (resources, templates) = match has.resources {
            // Many servers with resources refuse to be asked for templates.
            Some(_) => {
                (it.list_resources(None).await?.resources, it.list_all_resource_templates().await.unwrap_or_default())
            }
            None => Default::default(),
        };
        Ok((info.instructions.clone(), tools, prompts, resources, templates))
    });
    let (instructions, tools, prompts, resources, templates) = offers.await?;
    if let Some(it) = tools.iter().find(|it| Some(&*it.name) == tool) {
        return Ok(format!(
            "{server}/{}: {}\n{}",
            it.name,
            it.description.as_deref().unwrap_or_default(),
            json!(it.input_schema)
        ));
    }
    let line =
        |name: String, about: Option<&str>| format!("\n- {name}: {}", text::headline(about.unwrap_or_default(), 160));
    let tools = tools.iter().map(|it| {
        let names = it.input_schema.get("properties").and_then(Value::as_object).into_iter().flat_map(|all| all.keys());
        let is_required = |name: &String| {
            it.input_schema.get("required").and_then(Value::as_array).is_some_and(|all| all.contains(&json!(name)))
        };
        let names = Vec::from_iter(names.map(|name| format!("{name}{}", if is_required(name) { "" } else { "?" })));
        line(format!("{server}/{}({})", it.name, names.join(", ")), it.description.as_deref())
    });
    let resources =
        resources.iter().take(50).map(|it| line(it.uri.clone(), it.description.as_deref().or(Some(&it.name))));
    let templates = templates.iter().map(|it| line(it.uri_template.clone(), it.description.as_deref()));
    let prompts = prompts.iter().map(|it| line(format!("{}({})", it.name, signature(it)), it.description.as_deref()));
    let parts = [
        ("Tools. Give one's name alone for its schema", String::from_iter(tools)),
        ("Resources, through mcp_get", resources.chain(templates).collect()),
        ("Prompts, through mcp_get", prompts.collect()),
        (
            "The server says of itself",
            instructions.map(|it| format!("\n{}", text::fenced(&text::abridge(&it, 2000)))).unwrap_or_default(),
        ),
    ];
    Ok(Vec::from_iter(
        parts.iter().filter(|(_, lines)| !lines.is_empty()).map(|(title, lines)| format!("{title}:{lines}")),
    )
    .join("\n\n"))
}

fn signature(prompt: &Prompt) -> String {
    let all = prompt.arguments.iter().flatten();
    Vec::from_iter(all.map(|it| format!("{}{}", it.name, if it.required == Some(true) { "" } else { "?" }))).join(", ")
}

pub async fn call(server: &str, tool: &str, arguments: Value, context: &Context) -> Result<Outcome> {
    let (task, arguments) = (&context.bench.task, parse::<JsonObject>(arguments)?);
    task.approve(Outside::Mcp.on(format!("{server}/{tool}"), serde_json::to_string_pretty(&arguments)?)).await?;
    let asked = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
    let result = request(server, &context.kit, |it| async move { it.call_tool(asked).await }).await?;
    let structured =
        result.structured_content.filter(|_| result.content.is_empty()).map(|it| json!({"text": it.to_string()}));
    let outcome = render(result.content.iter().map(|block| json!(block)).chain(structured).collect(), task).await;
    Ok(if result.is_error == Some(true) {
        Outcome { failed: true, summary: "failed".into(), ..outcome }
    } else {
        outcome
    })
}

async fn get(arguments: Value, context: &Context) -> Result<Outcome> {
    let (server, task) = (required(&arguments, "server")?, &context.bench.task);
    if let Some(name) = arguments["prompt"].as_str() {
        let given = arguments["arguments"].as_object().cloned().unwrap_or_default();
        task.approve(Outside::Mcp.on(format!("{server}:prompts"), format!("{name} {}", json!(given)))).await?;
        return prompt(server, name, given, context).await;
    }
    let uri = required(&arguments, "uri")?.to_owned();
    task.approve(Outside::Mcp.on(format!("{server}:resources"), &uri)).await?;
    let read =
        request(server, &context.kit, |it| async move { it.read_resource(ReadResourceRequestParams::new(uri)).await })
            .await?;
    Ok(render(read.contents.iter().map(|it| json!(it)).collect(), task).await)
}

/// As a slash command has it: a word for each argument in turn, and the rest for the last.
pub async fn prompt_by_words(server: &str, name: &str, line: &str, context: &Context) -> Result<Outcome> {
    let all = request(server, &context.kit, |it| async move { it.list_all_prompts().await }).await?;
    let unknown = || {
        Error::new(format!("{server} has no prompt `{name}`"))
            .hint(format!("It has: {}.", text::some_of(&Vec::from_iter(all.iter().map(|it| &it.name)))))
    };
    let found = all.iter().find(|it| it.name == name).ok_or_else(unknown)?;
    let names = Vec::from_iter(found.arguments.iter().flatten().map(|it| &it.name));
    let mut words = shlex::split(line).unwrap_or_else(|| line.split_whitespace().map(Into::into).collect());
    let rest = words.split_off(names.len().saturating_sub(1).min(words.len())).join(" ");
    let given = names
        .iter()
        .zip(words.into_iter().chain((!rest.is_empty()).then_some(rest)))
        .map(|(name, word)| (name.to_string(), word.into()));
    let given: JsonObject = given.collect();
    if found.arguments.iter().flatten().any(|it| it.required == Some(true) && !given.contains_key(&it.name)) {
        return Err(Error::new(format!("/{server}:{name} takes these words: {}", signature(found))));
    }
    prompt(server, name, given, context).await
}

async fn prompt(server: &str, name: &str, arguments: JsonObject, context: &Context) -> Result<Outcome> {
    let asked = GetPromptRequestParams::new(name).with_arguments(arguments);
    let prompt = request(server, &context.kit, |it| async move { it.get_prompt(asked).await }).await?;
    Ok(render(prompt.messages.iter().map(|it| json!(it.content)).collect(), &context.bench.task).await)
}

/// Content blocks and resources, as they are on the wire. The first image goes along.
async fn render(blocks: Vec<Value>, task: &TaskHandle) -> Outcome {
    let (mut parts, mut image) = (Vec::new(), None);
    for block in &blocks {
        let block = block.get("resource").unwrap_or(block);
        let (kind, data) =
            (block["mimeType"].as_str().unwrap_or("binary data"), block["data"].as_str().or(block["blob"].as_str()));
        parts.push(
            match (
                block["text"].as_str(),
                data.and_then(|it| base64::engine::general_purpose::STANDARD.decode(it).ok()),
            ) {
                (Some(text), _) => text.to_owned(),
                (_, Some(bytes)) if kind.starts_with("text/") => String::from_utf8_lossy(&bytes).into(),
                (_, Some(bytes)) if kind.starts_with("image/") && image.is_none() => {
                    match task.keep_image("image".into(), bytes).await {
                        Ok(kept) => (image = Some(kept), "[an image]".into()).1,
                        Err(error) => format!("[an image, left out: {error}]"),
                    }
                }
                (_, Some(bytes)) => format!("[{} bytes of {kind}, left out]", bytes.len()),
                _ => format!("[the resource {}]", block["uri"]),
            },
        );
    }
    let whole = parts.join("\n");
    Outcome { image, ..Outcome::ok(text::count(whole.lines().count(), "line"), text::abridge(&whole, PAGE)) }
}
