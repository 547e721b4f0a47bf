//! Reads a reply as it is written, into thinking, text and calls.

use super::family::{Family, Form, START};
use super::grammar;
use super::lexicon::MARK;
use crate::protocol::{Result, ToolSpec};
use crate::provider::local::wire::Piece;

pub struct Reader {
    family: &'static Family,
    tools: Vec<ToolSpec>,
    markers: Vec<(String, Marker)>,
    phase: Phase,
    /// What may still turn out to be a marker, or the call so far.
    held: String,
    /// Nothing of this block has been passed on.
    is_fresh: bool,
    has_called: bool,
    pub pieces: Vec<Piece>,
}

#[derive(Clone, Copy)]
enum Marker {
    Think,
    EndThink,
    Silent,
    Call(&'static Form),
}

#[derive(Clone, Copy)]
enum Phase {
    Text,
    Thinking,
    /// Once its tool is known: which, and how much of `held` has been passed on.
    Call(&'static Form, Option<(usize, usize)>),
}

/// What must hold for the tokens that follow.
#[derive(Debug, PartialEq)]
pub enum Cue {
    Same,
    Grammar(String),
    Free,
    End,
}

impl Reader {
    /// `spell` says how a marker arrives. The template may have begun the thinking in `prompt`.
    pub fn new(family: &'static Family, tools: Vec<ToolSpec>, prompt: &str, spell: impl Fn(&str) -> String) -> Self {
        // A marker that is no special token may be a mere mention, so it counts only where it is due.
        let placed = |marker: &str, place: &str| match spell(marker) {
            spelled if spelled.starts_with(MARK) || spelled.starts_with(START) => spelled,
            spelled => format!("{place}{spelled}"),
        };
        let (think, end_think) = family.thinking;
        let mut markers = vec![(placed(think, START), Marker::Think), (spell(end_think), Marker::EndThink)];
        markers.extend(family.silent.iter().map(|marker| (spell(marker), Marker::Silent)));
        let forms = family.forms.iter().filter(|_| !tools.is_empty());
        markers.extend(forms.map(|form| (placed(form.0, "\n"), Marker::Call(form))));
        let phase = if prompt.trim_end().ends_with(think) { Phase::Thinking } else { Phase::Text };
        Self {
            family,
            tools,
            markers,
            phase,
            held: START.into(),
            is_fresh: true,
            has_called: false,
            pieces: Vec::new(),
        }
    }

    /// Begins a call on the model's behalf, at the end of `prompt`.
    pub fn open_call(&mut self, prompt: &mut String) -> Result<Cue> {
        let form = &self.family.forms[0];
        if matches!(self.phase, Phase::Thinking) {
            *prompt += &format!("\n{}\n\n", self.family.thinking.1);
        }
        *prompt += form.0.trim_start_matches(START);
        self.held.clear();
        self.begin_call(form)
    }

    pub fn push(&mut self, text: &str) -> Result<Cue> {
        if let Phase::Call(form, known) = self.phase {
            self.held += &text.replace(MARK, "");
            return Ok(self.read_call(form, known));
        }
        self.held += text;
        loop {
            let (at, found) = self.next_marker();
            let before = String::from_iter(self.held.drain(..at));
            // What follows a call is the model making up its result.
            if self.has_called && !before.trim().is_empty() {
                self.held.clear();
                return Ok(Cue::End);
            }
            self.pass_on(&before);
            let Some((length, marker)) = found else { return Ok(Cue::Same) };
            let written = String::from_iter(self.held.drain(..length));
            match marker {
                Marker::Think => (self.phase, self.is_fresh) = (Phase::Thinking, true),
                Marker::EndThink => (self.phase, self.is_fresh) = (Phase::Text, true),
                Marker::Silent => {}
                Marker::Call(form) => match self.begin_call(form)? {
                    Cue::Same => self.pass_on(&written),
                    cue => return Ok(cue),
                },
            }
        }
    }

    pub fn finish(&mut self) {
        if !matches!(self.phase, Phase::Call(..)) && !self.has_called && !self.held.starts_with(MARK) {
            let held = std::mem::take(&mut self.held);
            self.pass_on(&held);
        }
    }

    /// Where the first marker is or may be beginning, and if it is whole, its length and meaning.
    fn next_marker(&self) -> (usize, Option<(usize, Marker)>) {
        let counts = |(spelled, marker): &&(String, Marker)| match (self.phase, marker) {
            // Some models call without ending their thought.
            (Phase::Thinking, Marker::Call(_)) => spelled.starts_with(MARK),
            (Phase::Thinking, marker) => matches!(marker, Marker::EndThink),
            (_, marker) => !matches!(marker, Marker::EndThink),
        };
        for (at, _) in self.held.char_indices() {
            let (rest, markers) = (&self.held[at..], || self.markers.iter().filter(counts));
            if markers().any(|(spelled, _)| spelled.len() > rest.len() && spelled.starts_with(rest)) {
                return (at, None);
            }
            if let Some((spelled, marker)) = markers().filter(|it| rest.starts_with(&it.0)).max_by_key(|it| it.0.len())
            {
                return (at, Some((spelled.len(), *marker)));
            }
        }
        (self.held.len(), None)
    }

    fn pass_on(&mut self, text: &str) {
        let text = text.replace(MARK, "").replace('\0', "");
        let text = if self.is_fresh { text.trim_start() } else { &text };
        if !text.is_empty() {
            self.is_fresh = false;
            self.pieces
                .push(if matches!(self.phase, Phase::Thinking) { Piece::Thinking } else { Piece::Text }(text.into()));
        }
    }

    fn begin_call(&mut self, form: &'static Form) -> Result<Cue> {
        let begun = self.held.replace(MARK, "");
        let Some(grammar) = grammar::for_call(self.family, form, &self.tools, &begun)? else { return Ok(Cue::Same) };
        (self.held, self.phase) = (begun, Phase::Call(form, None));
        Ok(Cue::Grammar(grammar))
    }

    fn read_call(&mut self, form: &'static Form, known: Option<(usize, usize)>) -> Cue {
        let head = |tool: &ToolSpec| form.1.len() + tool.name.len() + form.2.len();
        let Some((index, passed)) = known.or_else(|| {
            let rest = self.held.get(form.1.len()..)?;
            let name = &rest[..rest.find(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c))?];
            let index = self.tools.iter().position(|tool| tool.name == name)?;
            self.pieces.push(Piece::Call(name.into()));
            Some((index, head(&self.tools[index])))
        }) else {
            return Cue::Same;
        };
        self.pieces.extend(self.held.get(passed..).filter(|it| !it.is_empty()).map(|it| Piece::Written(it.into())));
        self.phase = Phase::Call(form, Some((index, passed.max(self.held.len()))));

        let (tool, closer) = (&self.tools[index], self.family.closer);
        let is_closed = self.held.bytes().rev().zip(closer.bytes().rev()).all(|(is, due)| is == due || due == b'#');
        let written = self.held.get(head(tool)..self.held.len().saturating_sub(closer.len())).filter(|_| is_closed);
        let Some(arguments) = written.and_then(|it| self.family.syntax.read(it, &tool.schema)) else {
            return Cue::Same;
        };
        self.pieces.push(Piece::Arguments(serde_json::Value::from(arguments).to_string()));
        (self.held, self.phase, self.is_fresh, self.has_called) = (String::new(), Phase::Text, true, true);
        Cue::Free
    }
}

/// Under llama.cpp's own grammar engine.
#[cfg(test)]
mod tests {
    use super::super::family::FAMILIES;
    use super::super::lexicon::Lexicon;
    use super::super::sampler::Sampler;
    use super::*;
    use crate::provider::local::gguf::{self, Field};
    use llama_cpp_2::llama_backend::LlamaBackend;
    use llama_cpp_2::model::{LlamaModel, params::LlamaModelParams};
    use serde_json::json;

    const SPECIALS: &str = "<s> </s> <unk> <|\"|> <|tool_call> <tool_call|> <|channel> <channel|> [TOOL_CALLS] [ARGS] [THINK] [/THINK] \
                        <|channel|> <|message|> <|start|> <|end|> <|constrain|> <arg_key>";

    /// Only a vocabulary: the special tokens, and bytes.
    fn model(backend: &LlamaBackend) -> LlamaModel {
        let specials = SPECIALS.split(' ').map(|text| (text.to_owned(), 3));
        let (tokens, kinds) =
            specials.chain([("▁".into(), 1)]).chain((0..=255).map(|byte| (format!("<0x{byte:02X}>"), 6))).unzip();
        let fields = [
            ("general.architecture", Field::Text("llama".into())),
            ("tokenizer.ggml.model", Field::Text("llama".into())),
            ("tokenizer.ggml.tokens", Field::Texts(tokens)),
            ("tokenizer.ggml.token_type", Field::Numbers(kinds)),
            ("tokenizer.ggml.add_space_prefix", Field::Flag(false)),
        ];
        let file = tempfile::NamedTempFile::new().unwrap();
        gguf::write(file.path(), &fields.map(|(key, field)| (key.into(), field)), &[]).unwrap();
        LlamaModel::load_from_file(backend, file.path(), &LlamaModelParams::default().with_vocab_only(true)).unwrap()
    }

    /// Thinking, text and calls, with `|` between. It ends in `!` where the grammar forbade a token.
    fn read(model: &LlamaModel, family: usize, prompt: &str, reply: &str) -> String {
        let item = json!({"type": "object", "properties": {"state": {"type": "string", "enum": ["on", "off"]}}, "required": ["state"]});
        let members = json!({"path": {"type": "string"}, "limit": {"type": "integer"}, "items": {"type": "array", "items": item}});
        let schema = json!({"type": "object", "properties": members, "required": ["path"]});
        let tools = ["read", "read_all"].map(|name| ToolSpec {
            name: name.into(),
            description: String::new(),
            schema: schema.clone(),
        });
        let (lexicon, mut sampler) = (Lexicon::new(model.vocab()), Sampler::new(model, Some(0.0)));
        let (mut reader, mut end) =
            (Reader::new(&FAMILIES[family], tools.into(), prompt, |marker| lexicon.spell(marker)), "");
        for token in lexicon.tokens(reply).into_iter().skip(1) {
            if sampler.sample(&Vec::from_iter((0..model.n_vocab()).map(|id| f32::from(id == token.0)))).unwrap()
                != token
            {
                end = "!";
                break;
            }
            match reader.push(&String::from_utf8(lexicon.piece(token)).unwrap()).unwrap() {
                Cue::Same => {}
                Cue::Grammar(grammar) => sampler.constrain(model, Some(&grammar)).unwrap(),
                Cue::Free => sampler.constrain(model, None).unwrap(),
                Cue::End => break,
            }
        }
        reader.finish();
        let mut parts = [String::new(), String::new(), String::new()];
        for piece in reader.pieces {
            match piece {
                Piece::Thinking(text) => parts[0] += &text,
                Piece::Text(text) => parts[1] += &text,
                Piece::Call(text) | Piece::Arguments(text) => parts[2] += &text,
                Piece::Written(_) => {}
            }
        }
        parts.map(|part| part.trim().to_owned()).join("|") + end
    }

    #[test]
    fn each_family_is_read_and_held_to_the_schema() {
        let mut backend = LlamaBackend::init().unwrap();
        backend.void_logs();
        let model = model(&backend);
        let (json, call) = (r#"{"path": "a\n</x>}", "limit": 2}"#, r#"read{"path":"a\n</x>}","limit":2}"#);
        let hermes = |name: &str, arguments: &str| {
            format!("<tool_call>\n{{\"name\": \"{name}\", \"arguments\": {arguments}}}\n</tool_call>")
        };
        let qwen = "<function=read>\n<parameter=path>\na\n</x>}\n</parameter>\n<parameter=limit>\n2\n</parameter>\n</function>\n</tool_call>";
        let thought = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant";
        for (family, prompt, reply, expected) in [
        (0, "", format!("<think>\nHm.\n</think>\n\nSo.\n{}\n{}\nIt worked.", hermes("read", json), hermes("read", json)), format!("Hm.|So.|{call}{call}")),
        (0, "<think>\n", format!("Not {}</think>Use <tool_call> or <think>.", hermes("read", "{}")), format!("Not {}|Use <tool_call> or <think>.|", hermes("read", "{}"))),
        (0, "", hermes("read_all", r#"{"path": "</tool_call>"}"#), r#"||read_all{"path":"</tool_call>"}"#.into()),
        (0, "", hermes("write", json), "||!".into()),
        (0, "", hermes("read", "{}"), "||read!".into()),
        (0, "", hermes("read", r#"{"path": "a", "items": [{"state": "ajar"}]}"#), "||read!".into()),
        (1, "", format!("<tool_call>\n{qwen}"), format!("||{call}")),
        (1, "", format!("So.\n{qwen}"), format!("|So.|{call}")),
        (1, "", qwen.replace('2', "two"), "||read!".into()),
        (1, "", qwen.replace("a\n</x>}\n", ""), r#"||read{"path":"","limit":2}"#.into()),
            (1, "", qwen.replace("path", "file"), "||read!".into()),
        (2, "", "<tool_call>read<arg_key>path</arg_key><arg_value>a<</arg_value></tool_call>".into(), r#"||read{"path":"a<"}"#.into()),
        (3, "", format!(r#"{{"name": "read", "parameters": {json}}}"#), format!("||{call}")),
        (3, "", "See:\n{\"name\": \"shop\"}".into(), "|See:\n{\"name\": \"shop\"}|".into()),
        (4, "", format!("[THINK]Hm.[/THINK]So.[TOOL_CALLS]read[ARGS]{json}[TOOL_CALLS]read[ARGS]{json}"), format!("Hm.|So.|{call}{call}")),
        (5, "", format!("[TOOL_CALLS]read[CALL_ID]aB3456789[ARGS]{json}"), format!("||{call}")),
        (6, "", format!(r#"[TOOL_CALLS][{{"name": "read", "arguments": {json}, "id": "aB3456789"}}]"#), format!("||{call}")),
        (
            8,
            "",
            "<|channel>thought\nHm.<channel|><|tool_call>call:read{items:[{state:<|\"|>on<|\"|>}],path:<|\"|>{a:\"<|\"|>}<tool_call|>".into(),
            r#"Hm.||read{"items":[{"state":"on"}],"path":"{a:\""}"#.into(),
        ),
        (8, "", "<|tool_call>call:read{limit:2}<tool_call|>".into(), "||read!".into()),
        (9, "", format!("{thought}<|channel|>final<|message|>So."), "Hm.|So.|".into()),
        (9, "", format!("{thought}<|channel|>commentary to=functions.read <|constrain|>json<|message|>{json}"), format!("Hm.||{call}")),
        (9, "", format!("{thought} to=functions.read<|channel|>commentary json<|message|>{json}"), format!("Hm.||{call}")),
    ] {
        assert_eq!(read(&model, family, prompt, &reply), expected, "{reply}");
    }
        let all_tools = crate::tools::specs(|_| true);
        for (family, form) in FAMILIES.iter().flat_map(|family| family.forms.iter().map(move |form| (family, form))) {
            let grammar = grammar::for_call(family, form, &all_tools, "").unwrap().unwrap();
            Sampler::new(&model, None).constrain(&model, Some(&grammar)).unwrap();
        }
    }
}

#[cfg(test)]
mod properties {
    use super::super::family::FAMILIES;
    use super::*;
    use crate::protocol::fuzz::soup;
    use serde_json::json;

    fn read(family: usize, reply: &str) -> Vec<Piece> {
        let schema = json!({"type": "object", "properties": {"path": {"type": "string"}}});
        let tool = ToolSpec { name: "read".into(), description: String::new(), schema };
        let mut reader = Reader::new(&FAMILIES[family], vec![tool], "", str::to_owned);
        reply.chars().find(|letter| reader.push(&letter.to_string()).unwrap() == Cue::End);
        reader.finish();
        reader.pieces
    }

    proptest::proptest! {
        #[test]
        fn a_call_is_read_as_it_was_written(family in 0..FAMILIES.len(), path in "[a é한<>/{}:,]{0,12}") {
            let pieces = read(family, &FAMILIES[family].sample("read", "path", &path));
            assert_eq!(pieces.first(), Some(&Piece::Call("read".into())));
            assert_eq!(pieces.last(), Some(&Piece::Arguments(json!({"path": path}).to_string())));
        }

        #[test]
        fn arguments_follow_a_call_and_no_mark_is_shown(
            family in 0..FAMILIES.len(),
            reply in soup("<think> </think> \n<tool_call> </tool_call> \n[TOOL_CALLS] read [ARGS] {} <|end|> \u{fdd0}"),
        ) {
            let mut is_calling = false;
            for piece in read(family, &reply) {
                match piece {
                    Piece::Call(_) => assert!(!std::mem::replace(&mut is_calling, true)),
                    Piece::Written(_) => assert!(is_calling),
                    Piece::Arguments(_) => assert!(std::mem::take(&mut is_calling)),
                    Piece::Thinking(text) | Piece::Text(text) => assert!(!is_calling && !text.contains(MARK)),
                }
            }
        }
    }
}
