//! How each family of models writes its thinking and its calls.

use crate::protocol::Effort;
use serde_json::{Map, Value};

/// In a marker: the start of the reply.
pub const START: &str = "\0\n";
/// In a form: a call's id, which is nine letters or digits.
pub const ID: &str = "#########";
pub const GEMMA_QUOTE: &str = "<|\"|>";

pub struct Family {
    pub thinking: (&'static str, &'static str),
    /// Markers that are no part of the text.
    pub silent: &'static [&'static str],
    /// The first is the one that its template writes.
    pub forms: &'static [Form],
    pub syntax: Syntax,
    pub closer: &'static str,
    /// The least and the most that it knows.
    pub efforts: (Effort, Effort),
}

/// A call is the opener, what comes before the tool's name, the name, what comes after it, the arguments and the closer.
pub struct Form(pub &'static str, pub &'static str, pub &'static str);

#[derive(Clone, Copy)]
pub enum Syntax {
    Json,
    /// Each argument is the first tag, its name, the second, its value and the third. Strings are bare.
    Tags(&'static str, &'static str, &'static str),
    /// JSON with bare names, and with strings between [`GEMMA_QUOTE`]s.
    Gemma,
}

/// Qwen up to 3 writes this too, and a model whose template knows no tools is asked to.
pub const HERMES: Family = Family {
    thinking: ("<think>", "</think>"),
    silent: &[],
    forms: &[Form("<tool_call>", "\n{\"name\": \"", "\", \"arguments\": ")],
    syntax: Syntax::Json,
    closer: "}\n</tool_call>",
    efforts: (Effort::None, Effort::Max),
};

const MISTRAL: Family =
    Family { thinking: ("[THINK]", "[/THINK]"), forms: &[Form("[TOOL_CALLS]", "", "[ARGS]")], closer: "", ..HERMES };

pub static FAMILIES: [Family; 10] = [
    HERMES,
    // Qwen3-Coder, and Qwen from 3.5 on.
    Family {
        forms: &[Form("<tool_call>", "\n<function=", ">\n"), Form("<function=", "", ">\n")],
        syntax: Syntax::Tags("<parameter=", ">\n", "\n</parameter>\n"),
        closer: "</function>\n</tool_call>",
        ..HERMES
    },
    // GLM.
    Family {
        forms: &[Form("<tool_call>", "", "")],
        syntax: Syntax::Tags("<arg_key>", "</arg_key><arg_value>", "</arg_value>"),
        closer: "</tool_call>",
        ..HERMES
    },
    // Llama 3.
    Family {
        forms: &[
            Form("\0\n{\"name\":", " \"", "\", \"parameters\": "),
            Form("\0\n{\"type\": \"function\",", " \"name\": \"", "\", \"parameters\": "),
            Form("<|python_tag|>", "{\"name\": \"", "\", \"parameters\": "),
        ],
        closer: "}",
        ..HERMES
    },
    MISTRAL,
    Family { forms: &[Form("[TOOL_CALLS]", "", "[CALL_ID]#########[ARGS]")], ..MISTRAL },
    Family {
        forms: &[Form("[TOOL_CALLS]", "[{\"name\": \"", "\", \"arguments\": ")],
        closer: ", \"id\": \"#########\"}]",
        ..MISTRAL
    },
    Family {
        forms: &[Form("[TOOL_CALLS]", " [{\"name\": \"", "\", \"arguments\": ")],
        closer: ", \"id\": \"#########\"}]",
        ..MISTRAL
    },
    // Gemma 4.
    Family {
        thinking: ("<|channel>thought", "<channel|>"),
        forms: &[Form("<|tool_call>", "call:", "")],
        syntax: Syntax::Gemma,
        closer: "<tool_call|>",
        ..HERMES
    },
    // gpt-oss.
    Family {
        thinking: ("<|channel|>analysis<|message|>", "<|end|>"),
        silent: &["<|start|>assistant", "<|channel|>final<|message|>", "<|channel|>commentary<|message|>", "<|end|>"],
        forms: &[
            Form("\0\n to=", "functions.", "<|channel|>commentary json<|message|>"),
            Form("<|start|>assistant to=", "functions.", "<|channel|>commentary json<|message|>"),
            Form("<|channel|>commentary to=", "functions.", " <|constrain|>json<|message|>"),
            Form("<|channel|>analysis to=", "functions.", " <|constrain|>json<|message|>"),
        ],
        syntax: Syntax::Json,
        closer: "",
        efforts: (Effort::Low, Effort::High),
    },
];

impl Family {
    /// A call with one argument, which is a string.
    pub fn sample(&self, tool: &str, key: &str, value: &str) -> String {
        let arguments = match self.syntax {
            Syntax::Json => format!("{{\"{key}\": \"{value}\"}}"),
            Syntax::Tags(first, second, third) => format!("{first}{key}{second}{value}{third}"),
            Syntax::Gemma => format!("{{{key}:{GEMMA_QUOTE}{value}{GEMMA_QUOTE}}}"),
        };
        let Form(opener, before, after) = self.forms[0];
        format!("{}{before}{tool}{after}{arguments}{}", opener.trim_start_matches(START), self.closer)
    }
}

impl Syntax {
    /// Absent unless `written` is a whole set of arguments.
    pub fn read(self, mut written: &str, schema: &Value) -> Option<Map<String, Value>> {
        match self {
            Self::Json => written.ends_with('}').then(|| serde_json::from_str(written).ok())?,
            Self::Tags(first, second, third) => {
                let mut arguments = Map::new();
                while !written.is_empty() {
                    let (key, rest) = written.strip_prefix(first)?.split_once(second)?;
                    let empty = third.strip_prefix('\n').and_then(|third| Some(("", rest.strip_prefix(third)?)));
                    let (value, rest) = empty.or_else(|| rest.split_once(third))?;
                    let is_bare = schema["properties"][key]["type"] == "string";
                    arguments
                        .insert(key.into(), if is_bare { value.into() } else { serde_json::from_str(value).ok()? });
                    written = rest;
                }
                Some(arguments)
            }
            Self::Gemma => {
                let name = pattern!(r"([{,])([\w.-]+):");
                let as_json = |(index, part): (usize, &str)| match index % 2 {
                    0 => name.replace_all(part, "$1\"$2\":").into_owned(),
                    _ => Value::from(part).to_string(),
                };
                serde_json::from_str(&String::from_iter(written.split(GEMMA_QUOTE).enumerate().map(as_json))).ok()
            }
        }
    }
}
