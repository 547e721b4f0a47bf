//! Saved states on disk. They only save time, so one that cannot be written or read is done without.

use super::lexicon::common_length;
use crate::config::{KvCache, Paths};
use crate::protocol::Result;
use crate::provider::local::Load;
use llama_cpp_2::context::LlamaContext;
use llama_cpp_2::token::LlamaToken as Token;
use sha2::{Digest, Sha256};
use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

const MOST_FILES: usize = 32;

pub struct Shelf {
    model: PathBuf,
    folder: PathBuf,
    /// Begins the name of each file that fits this model and this cache.
    key: String,
    limit: u64,
    /// What each holds. A small file beside it has them too.
    tokens: HashMap<String, Vec<Token>>,
}

impl Shelf {
    pub fn open(load: &Load, kv_cache: KvCache) -> Result<Self> {
        let file = load.file.metadata()?;
        let identity = format!("{:?}", (&load.file, file.len(), file.modified()?, file.ino(), kv_cache));
        let (folder, key) = (load.shelf.clone(), format!("{}-", hex::encode(&Sha256::digest(identity)[..8])));
        let read = |entry: std::fs::DirEntry| {
            let name = entry.file_name().to_str()?.strip_prefix(&key)?.strip_suffix(".tokens")?.into();
            Some((
                name,
                postcard::from_bytes::<Vec<i32>>(&std::fs::read(entry.path()).ok()?)
                    .ok()?
                    .into_iter()
                    .map(Token)
                    .collect(),
            ))
        };
        let tokens = std::fs::read_dir(&folder).into_iter().flatten().flatten().filter_map(read).collect();
        Ok(Self { model: load.file.clone(), folder, key, limit: (load.table.saved_states_gb.0 * 1e9) as u64, tokens })
    }

    pub fn tokens(&self, name: &str) -> &[Token] {
        self.tokens.get(name).map_or(&[], |tokens| tokens)
    }

    /// The shortest of those that have most of `wanted`, and how much they have.
    pub fn best(&self, wanted: &[Token], is_usable: impl Fn(&[Token], usize) -> bool) -> Option<(String, usize)> {
        let all = self.tokens.iter().map(|(name, tokens)| (name, tokens, common_length(tokens, wanted)));
        let best = all
            .filter(|(_, tokens, same)| is_usable(tokens, *same))
            .max_by_key(|(_, tokens, same)| (*same, !tokens.len()));
        best.map(|(name, _, same)| (name.clone(), same))
    }

    pub fn restore(&mut self, name: &str, context: &mut LlamaContext, slot: usize) -> Option<Vec<Token>> {
        let (path, most) = (self.path(name, "state"), context.n_ctx() as usize);
        let restored = context.state_seq_load_file(&path, slot as i32, most).ok().map(|(tokens, _)| tokens);
        match restored {
            Some(_) => drop(std::fs::File::open(path).and_then(|file| file.set_modified(std::time::SystemTime::now()))),
            None => drop((self.tokens.remove(name), super::complaint())),
        }
        restored
    }

    pub fn save(&mut self, name: &str, context: &LlamaContext, slot: usize, tokens: &[Token]) {
        let size = context
            .state_seq_get_size_ext(slot as i32, llama_cpp_2::context::session::LlamaStateSeqFlags::empty())
            as u64;
        // A model that has been removed leaves nothing behind.
        if size > self.limit || !self.model.exists() || self.tokens.values().any(|saved| saved == tokens) {
            return;
        }
        let write = || -> Result<()> {
            Paths::create(&self.folder)?;
            let draft = tempfile::NamedTempFile::new_in(&self.folder)?;
            context.state_seq_save_file(draft.path(), slot as i32, tokens)?;
            draft.persist(self.path(name, "state"))?;
            let ids = Vec::from_iter(tokens.iter().map(|token| token.0));
            Ok(std::fs::write(self.path(name, "tokens"), postcard::to_stdvec(&ids)?)?)
        };
        if write().is_ok() {
            self.tokens.insert(name.into(), tokens.into());
        }
        self.trim();
    }

    /// Those that were used longest ago go first.
    fn trim(&mut self) {
        let entries = std::fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let states = entries.filter(|entry| entry.path().extension().is_none_or(|end| end != "tokens"));
        let mut states = Vec::from_iter(states.filter_map(|entry| Some((entry.metadata().ok()?, entry.path()))));
        states.sort_by_key(|(facts, _)| std::cmp::Reverse(facts.modified().ok()));
        let mut total = 0;
        for (count, (facts, path)) in states.into_iter().enumerate() {
            total += facts.len();
            if count >= MOST_FILES || total > self.limit {
                [path.with_extension("tokens"), path].iter().for_each(|path| drop(std::fs::remove_file(path)));
            }
        }
        let gone = Vec::from_iter(self.tokens.keys().filter(|name| !self.path(name, "state").exists()).cloned());
        gone.iter().for_each(|name| drop(self.tokens.remove(name)));
    }

    fn path(&self, name: &str, end: &str) -> PathBuf {
        self.folder.join(format!("{}{name}.{end}", self.key))
    }
}
