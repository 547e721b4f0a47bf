//! The further tools that reach beyond this machine, and the clock.

use super::consulting::QUERY;
use super::{BuiltIn, Context, PAGE, found, parse};
use crate::memory::passages::markdown;
use crate::protocol::{Context as _, Entry, Error, Outcome, Outside, Result, Timing, Tone, text};
use crate::web::github::{Github, Reference};
use crate::web::page::{Hop, Target};
use crate::{process, web};
use serde::Deserialize;
use serde_json::Value;

const MOST_HOPS: usize = 10;
pub(super) const OFFSET: (&str, &str, &str) = ("offset?", "integer", "For the next page");

pub static WEB_FETCH: BuiltIn = BuiltIn {
    name: "web_fetch",
    description: "Read a web page. HTML comes as Markdown. The user approves each host.",
    parameters: &[("url", "string", "With http:// or https://"), OFFSET],
    run: Some(|arguments, context| Box::pin(fetch(arguments, context))),
    ..BuiltIn::LOOKING
};
pub static WEB_SEARCH: BuiltIn = BuiltIn {
    name: "web_search",
    description: "Search the web.",
    parameters: &[QUERY],
    lacks: |kit| kit.settings.services.search.is_none().then_some("services.search"),
    run: Some(|arguments, context| Box::pin(search(arguments, context))),
    ..BuiltIn::LOOKING
};
pub static GITHUB: BuiltIn = BuiltIn {
    name: "github",
    description: "Read issues and pull requests. One comes with its comments, and a pull request with its diff.",
    parameters: &[
        ("reference", "string", "12, OWNER/NAME#12 or a URL; OWNER/NAME, or empty, lists the open ones"),
        OFFSET,
    ],
    run: Some(|arguments, context| Box::pin(github(arguments, context))),
    ..BuiltIn::LOOKING
};
pub static OPEN_LINK: BuiltIn = BuiltIn {
    name: "open_link",
    description: "Show the user a page. It opens in their browser, and you see nothing of it.",
    parameters: &[("url", "string", "With http:// or https://")],
    run: Some(|arguments, context| Box::pin(open_link(arguments, context))),
    ..BuiltIn::ACTING
};
pub static NOTIFY: BuiltIn = BuiltIn {
    name: "notify",
    description: "Post to the user's Slack, Discord or Google Chat. The text pings nobody.",
    parameters: &[("text", "string", "Short"), ("channel?", "string", "Needed where there are several")],
    lacks: |kit| kit.settings.channels.is_empty().then_some("a channel under [channels]"),
    run: Some(|arguments, context| Box::pin(notify(arguments, context))),
    ..BuiltIn::ACTING
};
pub static WEATHER: BuiltIn = BuiltIn {
    name: "weather",
    description: "Now and for three days. It comes from Open-Meteo.",
    parameters: &[("place", "string", "TOWN, or TOWN, COUNTRY"), ("fahrenheit?", "boolean", "In place of Celsius")],
    run: Some(|arguments, context| Box::pin(weather(arguments, context))),
    ..BuiltIn::LOOKING
};
pub static TIME: BuiltIn = BuiltIn {
    name: "time",
    description: "The date and time. By default it is the user's. Call it with {}.",
    parameters: &[("zone?", "string", "Such as Asia/Seoul")],
    run: Some(|arguments, _| Box::pin(async { time(arguments) })),
    ..BuiltIn::LOOKING
};

#[derive(Deserialize)]
struct Paged {
    #[serde(alias = "url", alias = "path")]
    reference: Value,
    #[serde(default)]
    offset: usize,
}

/// The one argument that names something, and where its page begins.
pub(super) fn paged(arguments: Value) -> Result<(String, usize)> {
    let Paged { reference, offset } = parse(arguments)?;
    Ok((reference.as_str().map_or_else(|| reference.to_string(), Into::into), offset))
}

pub(super) fn required<'a>(arguments: &'a Value, name: &str) -> Result<&'a str> {
    let given = arguments[name].as_str().filter(|text| !text.trim().is_empty());
    given.ok_or_else(|| Error::new(format!("wrong arguments: `{name}` must be a text")))
}

async fn fetch(arguments: Value, context: &Context) -> Result<Outcome> {
    let (mut url, offset) = (web::url(required(&arguments, "url")?)?, paged(arguments)?.1);
    let (task, mut granted, mut from) = (&context.bench.task, Vec::new(), String::new());
    for _ in 0..MOST_HOPS {
        let (host, detail) =
            (url.host_str().unwrap_or_default().trim_end_matches('.').to_owned(), format!("{url}{from}"));
        let mut ask = async |errand: Outside, subject: String, detail: String| {
            if !granted.contains(&(errand, subject.clone())) {
                task.approve(errand.on(&subject, detail)).await?;
                granted.push((errand, subject));
            }
            Ok::<_, Error>(())
        };
        // Before the look-up, since a name can carry data to whoever answers for it.
        ask(Outside::WebFetch, host.clone(), detail.clone()).await?;
        let target = Target::resolve(url.clone()).await;
        if let Some(address) = target.private_address() {
            let place = format!("{host}:{}", url.port_or_known_default().unwrap_or_default());
            ask(Outside::PrivateAddress, place, format!("{detail}\n{address} is on this machine or its own network."))
                .await?;
        }
        let page = match target.get().await.context(|| format!("cannot fetch {url}"))? {
            Hop::Redirect(next) => {
                (from, url) = (format!("\nRedirected from {host}."), next);
                continue;
            }
            Hop::Html(html) => crate::workspace::blocking(move || markdown(&html)).await?,
            Hop::Text(text) => text,
        };
        return Ok(Outcome::ok(
            text::count(page.lines().count(), "line"),
            format!("{url}\n\n{}", text::page(&page, offset, PAGE)),
        ));
    }
    Err(Error::new(format!("it redirects more than {MOST_HOPS} times")))
}

async fn search(arguments: Value, context: &Context) -> Result<Outcome> {
    let (query, services) = (required(&arguments, "query")?, &context.kit.settings.services);
    let engine = services.search.map(|engine| format!("{engine:?}").to_lowercase()).unwrap_or_default();
    context.bench.task.approve(Outside::WebSearch.on(engine, query)).await?;
    let hits = Vec::from_iter(web::search::search(services, query).await?.iter().map(|hit| hit.join("\n")));
    Ok(found(hits.len(), hits.join("\n\n")))
}

async fn github(arguments: Value, context: &Context) -> Result<Outcome> {
    let ((given, offset), services) = (paged(arguments)?, &context.kit.settings.services);
    let remotes = Vec::from_iter(context.bench.workspace.project.remotes().await.into_iter().map(|(_, url)| url));
    let reference = Reference::parse(&given, &remotes, services)?;
    context.bench.task.approve(Outside::Github.on(&reference.repository, reference.to_string())).await?;
    let (title, whole) = Github::open(services).await?.read(&reference).await?;
    Ok(Outcome::ok(text::headline(&title, 40), text::page(&whole, offset, PAGE)))
}

async fn open_link(arguments: Value, context: &Context) -> Result<Outcome> {
    let (url, task) = (web::url(required(&arguments, "url")?)?, &context.bench.task);
    task.approve(Outside::OpenLink.on(url.host_str().unwrap_or_default(), url.as_str())).await?;
    if process::open_link(url.as_str()).await? {
        return Ok(Outcome::ok("opened", "It was handed to the user's browser."));
    }
    task.emit(Entry::notice(Tone::Info, format!("To open: {url}")), None).await?;
    Ok(Outcome::ok("shown", "There is no desktop here, so the user was shown the link."))
}

async fn notify(arguments: Value, context: &Context) -> Result<Outcome> {
    let (message, channels) = (required(&arguments, "text")?, &context.kit.settings.channels);
    let chosen = match arguments["channel"].as_str() {
        Some(name) => channels.get_key_value(name),
        None => channels.first_key_value().filter(|_| channels.len() == 1),
    };
    let unknown =
        || Error::new(format!("`channel` must be one of {}", text::some_of(&Vec::from_iter(channels.keys()))));
    let (name, channel) = chosen.ok_or_else(unknown)?;
    context.bench.task.approve(Outside::Notify.on(name, message)).await?;
    web::notify::post(channel, message).await.context(|| format!("cannot post to {name}"))?;
    Ok(Outcome::ok("sent", format!("Posted to {name}.")))
}

async fn weather(arguments: Value, context: &Context) -> Result<Outcome> {
    let place = required(&arguments, "place")?;
    context.bench.task.approve(Outside::Weather.on(place, "The name goes to Open-Meteo.")).await?;
    let report = web::weather::forecast(&context.kit.settings.services, place, arguments["fahrenheit"] == true).await?;
    Ok(Outcome::ok("Open-Meteo", report))
}

fn time(arguments: Value) -> Result<Outcome> {
    let now = jiff::Timestamp::now().to_zoned_datetime(parse::<Timing>(arguments)?.time_zone()?);
    Ok(Outcome::ok(now.strftime("%H:%M").to_string(), now.strftime("%A %F %T %Z (UTC%:z)").to_string()))
}
