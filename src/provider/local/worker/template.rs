//! Renders a conversation with the model's own chat template.
//!
//! What a template can do is found out by rendering samples with it.

use super::family::{FAMILIES, Family, ID};
use crate::protocol::{Effort, Error, Preamble, Result, ToolSpec};
use crate::provider::local::wire::{Ask, Called, Turn};
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, ErrorKind};
use serde::Serialize;
use serde_json::{Value, json};

/// For a model that comes without one.
pub const CHATML: &str = "{% for it in messages %}{{ '<|im_start|>' + it.role + '\n' + it.content + '<|im_end|>\n' }}{% endfor %}\
                          {{ '<|im_start|>assistant\n' }}";

pub struct Template {
    jinja: Environment<'static>,
    pub family: &'static Family,
    knows_tools: bool,
    knows_system: bool,
    takes_several_calls: bool,
    takes_words_after_results: bool,
    /// It would put what a reply says behind the results of its calls, and end the turn there.
    misplaces_text: bool,
}

impl Template {
    pub fn new(source: &str, bos: &str, eos: &str) -> Result<Self> {
        let jinja = environment(source, bos, eos).map_err(explain)?;
        let mut it = Self {
            jinja,
            family: &FAMILIES[0],
            knows_tools: false,
            knows_system: true,
            takes_several_calls: true,
            takes_words_after_results: true,
            misplaces_text: false,
        };
        let schema = json!({"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}, "required": ["key"]});
        let tools = vec![ToolSpec { name: "probe".into(), description: "Its purpose.".into(), schema }];
        let call = |value: &str| Called {
            name: "probe".into(),
            arguments: json!({"key": value}),
            result: format!("{value} done"),
        };
        let sample = |it: &Self, calls: &[&str], then: Option<&str>| {
            let reply = Turn::Reply {
                thinking: String::new(),
                text: "Aside.".into(),
                calls: calls.iter().copied().map(call).collect(),
            };
            let turns =
                [Turn::User("Hello.".into()), reply].into_iter().chain(then.map(|text| Turn::User(text.into())));
            let preamble = Preamble { system: "The rules.".into(), tools: tools.clone() };
            it.render(&Ask { preamble, ..Ask::default() }, &Vec::from_iter(turns), |text| text.into())
        };
        it.knows_system = sample(&it, &["first"], None).is_ok_and(|text| text.contains("The rules."));
        sample(&it, &["first"], None)?;

        it.knows_tools = true;
        let text = sample(&it, &["first"], None).unwrap_or_default().replace(&call_id(0), ID);
        let family = FAMILIES.iter().find(|family| text.contains(&family.sample("probe", "key", "first")));
        let family = family.filter(|_| text.contains("Its purpose.") && text.contains("first done"));
        (it.knows_tools, it.family) = (family.is_some(), family.unwrap_or(it.family));
        let text = sample(&it, &["first"], None)?;
        it.knows_system &= text.contains("The rules.");
        it.misplaces_text = text.find("Aside.") > text.find("first done");
        it.takes_several_calls =
            sample(&it, &["first", "second"], None).is_ok_and(|text| text.matches("second").count() > 1);
        it.takes_words_after_results = sample(&it, &["first"], Some("More.")).is_ok();
        Ok(it)
    }

    /// Every text of the conversation goes through `defuse`.
    pub fn render(&self, ask: &Ask, turns: &[Turn], defuse: impl Fn(&str) -> String) -> Result<String> {
        let Ask { preamble, effort, .. } = ask;
        let (mut system, tools) = (defuse(&preamble.system), crate::provider::openai::tools(preamble));
        // Thinking that stays in the history keeps what was computed after it.
        let mut context = json!({"add_generation_prompt": true, "preserve_thinking": true, "clear_thinking": false});
        if self.knows_tools && !tools.is_empty() {
            context["tools"] = tools.into();
        } else if !tools.is_empty() {
            let listed = Vec::from_iter(tools.iter().map(|tool| tool["function"].to_string())).join("\n");
            system += &include_str!("tools.md").trim_end().replace("{tools}", &listed);
        }
        let mut messages = Messages { list: Vec::new(), template: self, calls: 0 };
        if self.knows_system {
            messages.list.push(json!({"role": "system", "content": system}))
        } else {
            messages.say(system)
        }
        turns.iter().for_each(|turn| messages.add(turn, &defuse));
        context["messages"] = messages.list.into();
        context["enable_thinking"] = (*effort != Some(Effort::None)).into();
        let (least, most) = self.family.efforts;
        let level = effort.map(|it| it.clamp(least, most)).filter(|it| *it != Effort::None);
        level.into_iter().for_each(|level| context["reasoning_effort"] = json!(level));
        // With today's date, all that was computed would be void at midnight.
        let began =
            jiff::ZonedDateTime::new(jiff::Timestamp::from_millisecond(ask.began_ms)?, jiff::tz::TimeZone::system());
        let now = minijinja::Value::from_function(move |form: &str| {
            jiff::fmt::strtime::format(form, &began).unwrap_or_default()
        });
        let context = minijinja::context! { strftime_now => now, ..minijinja::Value::from(Serde(&context)) };
        self.jinja.get_template("chat").and_then(|template| template.render(context)).map_err(explain)
    }
}

struct Messages<'a> {
    list: Vec<Value>,
    template: &'a Template,
    calls: usize,
}

impl Messages<'_> {
    fn say(&mut self, text: String) {
        let takes_it = |last: &&mut Value| {
            last["role"] == "user" || (last["role"] == "tool" && !self.template.takes_words_after_results)
        };
        match self.list.last_mut().filter(takes_it).map(|last| &mut last["content"]) {
            Some(Value::String(said)) => *said += &format!("\n\n{text}"),
            _ => self.list.push(json!({"role": "user", "content": text})),
        }
    }

    fn add(&mut self, turn: &Turn, defuse: &impl Fn(&str) -> String) {
        let (mut thinking, mut text, calls) = match turn {
            Turn::User(text) => return self.say(defuse(text)),
            Turn::Reply { thinking, text, calls } => (defuse(thinking), defuse(text), calls),
        };
        let at_once = if self.template.takes_several_calls { calls.len().max(1) } else { 1 };
        for calls in calls.chunks(at_once).chain(calls.is_empty().then_some(&[][..])) {
            let (thinking, text) = (std::mem::take(&mut thinking), std::mem::take(&mut text));
            let text = if self.template.misplaces_text && !calls.is_empty() { String::new() } else { text };
            let mut reply = json!({"role": "assistant", "content": text});
            if !thinking.is_empty() {
                // gpt-oss has a name of its own for it, and takes it or text in front of a call.
                (calls.is_empty() || text.is_empty()).then(|| reply["thinking"] = thinking.clone().into());
                reply["reasoning_content"] = thinking.into();
            }
            let function = |call: &Called| json!({"name": call.name, "arguments": defused(&call.arguments, defuse)});
            if !self.template.knows_tools {
                let written =
                    calls.iter().map(|call| format!("<tool_call>\n{}\n</tool_call>", spaced(&function(call))));
                reply["content"] =
                    Vec::from_iter((!text.is_empty()).then_some(text).into_iter().chain(written)).join("\n").into();
                self.list.push(reply);
                calls
                    .iter()
                    .for_each(|call| self.say(format!("<tool_response>\n{}\n</tool_response>", defuse(&call.result))));
                continue;
            }
            let numbered = Vec::from_iter(calls.iter().zip((self.calls..).map(call_id)));
            self.calls += calls.len();
            if !calls.is_empty() {
                reply["tool_calls"] = numbered
                    .iter()
                    .map(|(call, id)| json!({"id": id, "type": "function", "function": function(call)}))
                    .collect();
            }
            let result = |(call, id): &(&Called, String)| json!({"role": "tool", "tool_call_id": id, "name": call.name, "content": defuse(&call.result)});
            self.list.extend(std::iter::once(reply).chain(numbered.iter().map(result)));
        }
    }
}

/// Mistral's templates take only nine letters or digits.
fn call_id(number: usize) -> String {
    format!("c{number:08}")
}

fn defused(value: &Value, defuse: &impl Fn(&str) -> String) -> Value {
    match value {
        Value::String(text) => defuse(text).into(),
        Value::Array(items) => items.iter().map(|item| defused(item, defuse)).collect(),
        Value::Object(members) => members.iter().map(|(key, inner)| (defuse(key), defused(inner, defuse))).collect(),
        other => other.clone(),
    }
}

/// As transformers sets Jinja up.
fn environment(source: &str, bos: &str, eos: &str) -> Result<Environment<'static>, minijinja::Error> {
    let mut jinja = Environment::new();
    jinja.set_syntax(minijinja::syntax::SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.set_fuel(Some(500_000_000));
    jinja.add_global("bos_token", bos.to_owned());
    jinja.add_global("eos_token", eos.to_owned());
    jinja.add_function("raise_exception", |why: String| {
        Err::<(), _>(minijinja::Error::new(ErrorKind::InvalidOperation, why))
    });
    jinja.add_filter("tojson", |value: &minijinja::Value, options: Kwargs| {
        match options.get::<Option<usize>>("indent") {
            Ok(Some(width)) => {
                written(value, serde_json::ser::PrettyFormatter::with_indent(&vec![b' '; width.min(16)]))
            }
            _ => spaced(value),
        }
    });
    // These tags mark what a model is trained on, and print nothing.
    let tags = [(" generation ", " if true "), (" endgeneration ", " endif ")];
    let source = tags.iter().fold(source.to_owned(), |source, (tag, plain)| {
        ["{%", "{%-"]
            .iter()
            .fold(source, |source, open| source.replace(&format!("{open}{tag}"), &format!("{open}{plain}")))
    });
    jinja.add_template_owned("chat", source)?;
    Ok(jinja)
}

fn explain(error: minijinja::Error) -> Error {
    Error::agent(format!("the model's chat template failed: {}", error.detail().map_or(error.to_string(), Into::into)))
}

/// JSON as Python writes it, which is how the models saw it.
fn spaced(value: &impl Serialize) -> String {
    use std::io::{Result, Write};
    struct Spaced;
    impl serde_json::ser::Formatter for Spaced {
        fn begin_array_value<W: ?Sized + Write>(&mut self, output: &mut W, is_first: bool) -> Result<()> {
            output.write_all(if is_first { b"" } else { b", " })
        }

        fn begin_object_key<W: ?Sized + Write>(&mut self, output: &mut W, is_first: bool) -> Result<()> {
            self.begin_array_value(output, is_first)
        }

        fn begin_object_value<W: ?Sized + Write>(&mut self, output: &mut W) -> Result<()> {
            output.write_all(b": ")
        }
    }
    written(value, Spaced)
}

fn written(value: &impl Serialize, formatter: impl serde_json::ser::Formatter) -> String {
    let mut bytes = Vec::new();
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut bytes, formatter)).ok();
    String::from_utf8_lossy(&bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_conversation_is_fitted_to_what_the_template_can_do() {
        let plain = "{% for it in messages %}[{{ it.role }} {{ it.content }}]{% endfor %}";
        let no_system =
            format!("{{% if messages[0].role == 'system' %}}{{{{ raise_exception('no') }}}}{{% endif %}}{plain}");
        let one_call = "{% for it in tools %}{{ it.function.description }}{% endfor %}{% for it in messages %}[{{ it.role }} {{ it.content.strip() }}\
             {% if it.tool_calls %}[TOOL_CALLS]{{ it.tool_calls[0].function.name }}[ARGS]{{ it.tool_calls[0].function.arguments | tojson }}\
             {% elif it.role == 'user' and loop.previtem.role == 'tool' %}{{ raise_exception('no') }}{% endif %}]{% endfor %}";
        let preamble = Preamble {
            system: "Rules".into(),
            tools: vec![ToolSpec { name: "t".into(), description: "About".into(), schema: json!({}) }],
        };
        let call = |result: &str| Called {
            name: "t".into(),
            arguments: json!({"a": "<é>", "b": [1, 2]}),
            result: result.into(),
        };
        let reply = Turn::Reply { thinking: "Hm".into(), text: "So".into(), calls: vec![call("one"), call("two")] };
        let turns = [Turn::User("Go".into()), reply, Turn::User("On".into())];
        let arguments = r#"{"a": "<é>", "b": [1, 2]}"#;
        let generic = format!(
            "{arguments}}}\n</tool_call>][user <tool_response>\none\n</tool_response>\n\n<tool_response>\ntwo\n</tool_response>\n\nOn]"
        );
        for (source, start, end) in [
            (plain, "[system Rules\n\nThese are your tools:", generic.clone()),
            (&no_system, "[user Rules\n\nThese are your tools:", generic),
            (
                one_call,
                "About[system Rules][user Go][assistant So[TOOL",
                format!("[tool one][assistant [TOOL_CALLS]t[ARGS]{arguments}][tool two\n\nOn]"),
            ),
        ] {
            let text = Template::new(source, "", "")
                .unwrap()
                .render(&Ask { preamble: preamble.clone(), ..Ask::default() }, &turns, |text| text.into())
                .unwrap();
            assert!(text.starts_with(start) && text.ends_with(&end), "{text}");
        }
        assert!(Template::new("{% for %}", "", "").is_err_and(|error| error.message.contains("chat template")));
    }
}
