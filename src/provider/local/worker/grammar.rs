//! The grammar that keeps a call valid, from the tools' schemas.

use super::family::{Family, Form, GEMMA_QUOTE, ID, Syntax};
use crate::protocol::{Error, Result, ToolSpec};
use serde_json::{Map, Value, json};

pub const ROOT: &str = "the-call";

const GEMMA_RULES: &str = r#"
g-integer ::= "-"? ("0" | [1-9] [0-9]{0,15})
g-number ::= g-integer ("." [0-9]{1,16})?
g-boolean ::= "true" | "false"
g-pair ::= [a-zA-Z0-9_.-]+ ":" g-any
g-object ::= "{" (g-pair ("," g-pair)*)? "}"
g-any ::= g-string | g-number | g-boolean | g-object | "null" | "[" (g-any ("," g-any)*)? "]"
"#;

/// For the rest of a call, of which `begun` follows the opener already. Absent if no call begins so.
pub fn for_call(family: &Family, form: &Form, tools: &[ToolSpec], begun: &str) -> Result<Option<String>> {
    let mut grammar = Grammar::default();
    let mut calls = Vec::new();
    for tool in tools {
        let head = format!("{}{}{}", form.1, tool.name, form.2);
        let Some(head) = head.strip_prefix(begun) else { continue };
        let arguments = match family.syntax {
            Syntax::Json => grammar.json(&tool.schema),
            Syntax::Tags(first, second, third) => grammar.tagged(&tool.schema, [first, second, third]),
            Syntax::Gemma => grammar.gemma(&tool.schema),
        };
        calls.push(format!("{} {arguments} {}", pattern(head), pattern(family.closer)));
    }
    if calls.is_empty() {
        return Ok(None);
    }
    let mut text = format!("{ROOT} ::= {}\n", calls.join(" | "));
    match family.syntax {
        Syntax::Json => {}
        Syntax::Tags(.., end) => text += &until(end),
        Syntax::Gemma => {
            text += &format!("{}g-string ::= {} bare-0{GEMMA_RULES}", until(GEMMA_QUOTE), literal(GEMMA_QUOTE))
        }
    }
    Ok(Some(text + &grammar.finish()?))
}

#[derive(Default)]
struct Grammar {
    rules: Vec<String>,
    /// The schemas of the parts that are JSON, by the name of their rule.
    schemas: Map<String, Value>,
}

impl Grammar {
    fn rule(&mut self, body: String) -> String {
        let name = format!("part-{}", self.rules.len());
        self.rules.push(format!("{name} ::= {body}\n"));
        name
    }

    fn json(&mut self, schema: &Value) -> String {
        let name = format!("json{}", self.schemas.len());
        self.schemas.insert(name.clone(), schema.clone());
        format!("as-{name}")
    }

    /// The required arguments in order, and then any of the others.
    fn tagged(&mut self, schema: &Value, [first, second, third]: [&str; 3]) -> String {
        let (mut required, mut optional) = (Vec::new(), Vec::new());
        for (key, inner, is_required) in properties(schema) {
            let value = match (inner["type"] == "string", choices(inner, "", third)) {
                // An empty value may share its one line break with the tag before it.
                (true, choices) => choices.unwrap_or(format!("bare-{}", usize::from(third.starts_with('\n')))),
                (false, _) => format!("{} {}", self.json(inner), literal(third)),
            };
            let argument = format!("{} {value}", literal(&format!("{first}{key}{second}")));
            if is_required { &mut required } else { &mut optional }.push(argument);
        }
        required.extend((!optional.is_empty()).then(|| format!("({}){{0,{}}}", optional.join(" | "), optional.len())));
        required.join(" ")
    }

    /// Its template sorts the names, so that is the order that the model has learnt.
    fn gemma(&mut self, schema: &Value) -> String {
        let mut members = Vec::from_iter(properties(schema));
        members.sort_by_key(|(key, ..)| *key);
        match schema["type"].as_str() {
            Some("string") => choices(schema, GEMMA_QUOTE, GEMMA_QUOTE).unwrap_or("g-string".into()),
            Some("array") => {
                let item = self.gemma(&schema["items"]);
                format!("\"[\" ({item} (\",\" {item})*)? \"]\"")
            }
            Some("object") if !members.is_empty() => {
                // What may follow, if no member has been written and if one has.
                let (mut at_start, mut later) = (literal("}"), literal("}"));
                for (key, inner, is_required) in members.into_iter().rev() {
                    let member = format!("{} {} {later}", literal(&format!("{key}:")), self.gemma(inner));
                    let or = |rest: &str| if is_required { String::new() } else { format!(" | {rest}") };
                    (at_start, later) = (
                        self.rule(format!("{member}{}", or(&at_start))),
                        self.rule(format!("\",\" {member}{}", or(&later))),
                    );
                }
                format!("\"{{\" {at_start}")
            }
            Some(kind @ ("integer" | "number" | "boolean" | "object")) => format!("g-{kind}"),
            _ => "g-any".into(),
        }
    }

    /// llama.cpp converts one schema at a time, so they go in as the members of one object.
    fn finish(self) -> Result<String> {
        let names = Vec::from_iter(self.schemas.keys());
        let whole = json!({"type": "object", "properties": self.schemas, "required": names});
        let unusable = || Error::agent("a tool's schema cannot be made into a grammar");
        let converted = llama_cpp_2::json_schema_to_grammar(&whole.to_string()).map_err(|_| unusable())?;
        let alias = |name: &&String| {
            let member = converted.lines().find(|line| line.starts_with(&format!("{name}-kv ::= ")))?;
            Some(format!("as-{name} ::= {}\n", member.rsplit(' ').next()?))
        };
        let aliases: Option<String> = names.iter().map(alias).collect();
        Ok(self.rules.concat() + &aliases.ok_or_else(unusable)? + &converted)
    }
}

fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value, bool)> {
    let is_required = |key: &String| schema["required"].as_array().is_some_and(|keys| keys.iter().any(|it| it == key));
    schema["properties"].as_object().into_iter().flatten().map(move |(key, inner)| (key, inner, is_required(key)))
}

fn choices(schema: &Value, before: &str, after: &str) -> Option<String> {
    let choices = schema["enum"].as_array()?.iter().filter_map(Value::as_str);
    Some(format!("({})", Vec::from_iter(choices.map(|it| literal(&format!("{before}{it}{after}")))).join(" | ")))
}

/// `bare-0` is any text up to and with the first `end`. Each rule stands for how much of `end` has been seen.
fn until(end: &str) -> String {
    let letters = Vec::from_iter(end.chars());
    let class = |letter: &char| format!("\\U{:08X}", *letter as u32);
    let rule = |(seen, next): (usize, &char)| {
        let mut ways = vec![format!(
            "[{}]{}",
            class(next),
            if seen + 1 < letters.len() { format!(" bare-{}", seen + 1) } else { String::new() }
        )];
        ways.extend((*next != letters[0]).then(|| format!("[{}] bare-1", class(&letters[0]))));
        format!("bare-{seen} ::= {} | [^{}{}] bare-0\n", ways.join(" | "), class(next), class(&letters[0]))
    };
    letters.iter().enumerate().map(rule).collect()
}

fn pattern(text: &str) -> String {
    Vec::from_iter(text.split(ID).map(literal)).join(" [a-zA-Z0-9]{9} ")
}

/// The grammar's strings are escaped as JSON's are.
fn literal(text: &str) -> String {
    Value::from(text).to_string()
}
