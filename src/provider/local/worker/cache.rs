//! What has been computed, for each conversation in memory. A prompt takes the longest start that any slot or file has.

use super::lexicon::common_length;
use super::shelf::Shelf;
use llama_cpp_2::context::LlamaContext;
use llama_cpp_2::context::session::{LlamaStateSeqFlags, SeqState};
use llama_cpp_2::token::LlamaToken as Token;
use std::rc::Rc;
use std::time::Instant;

/// Fewer tokens are computed faster than they are saved and read.
const WORTH_A_FILE: usize = 64;

pub struct Cache<'m> {
    pub context: LlamaContext<'m>,
    slots: Vec<Slot>,
    /// For a model that forgets, in some layers, all but this many tokens. It can go back only to a checkpoint.
    reach: Option<usize>,
    shelf: Shelf,
}

#[derive(Clone, Default)]
struct Slot {
    conversation: Option<i64>,
    tokens: Vec<Token>,
    /// By length: the start that conversations share, the user's last two messages, and the last two steps.
    checkpoints: Vec<Checkpoint>,
    used: Option<Instant>,
}

#[derive(Clone)]
struct Checkpoint {
    at: usize,
    /// Many templates drop a turn's thinking at the next message, so that prompt parts from this one here.
    follows_user: bool,
    state: Rc<SeqState>,
}

impl<'m> Cache<'m> {
    pub fn new(context: LlamaContext<'m>, slots: usize, reach: Option<usize>, shelf: Shelf) -> Self {
        Self { context, slots: vec![Slot::default(); slots], reach, shelf }
    }

    pub fn capacity(&self) -> usize {
        self.slots.len()
    }

    pub fn needs_checkpoints(&self) -> bool {
        self.reach.is_some()
    }

    pub fn computed(&self, slot: usize) -> usize {
        self.slots[slot].tokens.len()
    }

    /// In memory, or else on disk.
    pub fn known(&self, conversation: i64) -> &[Token] {
        let slot = self.slots.iter().find(|slot| slot.conversation == Some(conversation));
        slot.map_or_else(|| self.shelf.tokens(&conversation.to_string()), |slot| &slot.tokens)
    }

    /// Finds the prompt a slot, and puts as much of it there as is known. Its last token is left, for its logits.
    pub fn seat(&mut self, conversation: i64, prompt: &[Token], busy: &[usize]) -> usize {
        let wanted = &prompt[..prompt.len() - 1];
        let is_own = |slot: usize| self.slots[slot].conversation == Some(conversation);
        let free = (0..self.capacity()).filter(|slot| !busy.contains(slot));
        let slot =
            free.min_by_key(|slot| (!is_own(*slot), self.slots[*slot].used)).expect("a job waits while all are busy");
        let best = |cache: &Self| {
            (0..cache.capacity())
                .map(|other| (cache.reusable(other, wanted), other == slot, other))
                .max()
                .expect("there are slots")
        };
        (!is_own(slot)).then(|| self.save(slot));

        let is_usable = |saved: &[Token], same: usize| self.reach.is_none() || same == saved.len();
        let saved = self.shelf.best(wanted, is_usable).filter(|(_, same)| *same >= best(self).0 + WORTH_A_FILE);
        if let Some((name, _)) = saved {
            self.cut(slot, 0);
            let fits = |cache: &Self| {
                cache.slots.iter().map(|it| it.tokens.len()).sum::<usize>() + cache.shelf.tokens(&name).len()
                    <= cache.context.n_ctx() as usize
            };
            while !fits(self) && self.evict(busy) {}
            match self.shelf.restore(&name, &mut self.context, slot) {
                Some(tokens) => self.slots[slot].tokens = tokens,
                None => self.cut(slot, 0),
            }
            (self.needs_checkpoints() && self.computed(slot) > 0).then(|| self.checkpoint(slot, true));
        }
        let (length, is_here, source) = best(self);
        if !is_here {
            self.cut(slot, 0);
            self.context.copy_kv_cache_seq(source as i32, slot as i32, None, None).expect("slots are few");
            self.slots[slot] = self.slots[source].clone();
        }
        self.cut(slot, length);
        // llama.cpp never reuses a cell of the sliding window that two slots share, so this one gets its own.
        if !is_here
            && self.reach.is_some_and(|reach| reach > 0)
            && self.snapshot(slot).is_none_or(|state| self.context.state_seq_set(&state, slot as i32).is_err())
        {
            self.cut(slot, 0);
        }
        (self.slots[slot].conversation, self.slots[slot].used) = (Some(conversation), Some(Instant::now()));
        slot
    }

    /// The context has computed `tokens`, and after them a rejected draft if it `has_surplus`.
    pub fn extend(&mut self, slot: usize, tokens: &[Token], has_surplus: bool) {
        self.slots[slot].tokens.extend(tokens);
        has_surplus.then(|| self.remove_from(slot, self.computed(slot)));
    }

    pub fn checkpoint(&mut self, slot: usize, follows_user: bool) {
        let (at, state) = (self.computed(slot), self.snapshot(slot));
        let checkpoints = &mut self.slots[slot].checkpoints;
        checkpoints.extend(state.map(|state| Checkpoint { at, follows_user, state: state.into() }));
        let third_last =
            (1..checkpoints.len()).rev().filter(|index| checkpoints[*index].follows_user == follows_user).nth(2);
        third_last.map(|index| checkpoints.remove(index));
    }

    fn snapshot(&self, slot: usize) -> Option<SeqState> {
        self.context.state_seq_get(slot as i32, LlamaStateSeqFlags::PARTIAL_ONLY).ok()
    }

    /// To a length that [`Self::reusable`] gave. If llama.cpp refuses, the slot is emptied.
    pub fn cut(&mut self, slot: usize, length: usize) {
        let checkpoint = self.slots[slot].checkpoints.iter().find(|it| it.at == length).map(|it| it.state.clone());
        let is_ready = self.can_drop_to(slot, length)
            || checkpoint.is_some_and(|state| self.context.state_seq_set(&state, slot as i32).is_ok());
        let length = if is_ready && self.remove_from(slot, length) { length } else { 0 };
        (length == 0).then(|| self.remove_from(slot, 0));
        self.slots[slot].tokens.truncate(length);
        self.slots[slot].checkpoints.retain(|it| it.at <= length);
    }

    /// Returns whether there was one to send to disk.
    pub fn evict(&mut self, busy: &[usize]) -> bool {
        let resting = (0..self.capacity()).filter(|slot| !busy.contains(slot) && self.computed(*slot) > 0);
        let Some(slot) = resting.min_by_key(|slot| self.slots[*slot].used) else { return false };
        self.save(slot);
        self.cut(slot, 0);
        self.slots[slot] = Slot::default();
        true
    }

    pub fn save_all(&mut self) {
        while self.evict(&[]) {}
    }

    /// A file of a model that cannot go back serves only a prompt that holds all of it, so it is saved at its checkpoints.
    fn save(&mut self, slot: usize) {
        let Slot { conversation: Some(conversation), checkpoints, tokens, .. } = &self.slots[slot] else { return };
        let earlier = [("turn", checkpoints.iter().rfind(|it| it.follows_user)), ("start", checkpoints.first())];
        let earlier = earlier.into_iter().filter_map(|(role, it)| Some((format!("{conversation}-{role}"), it?.at)));
        let latest = (conversation.to_string(), checkpoints.last().map_or(tokens.len(), |it| it.at));
        let files = Vec::from_iter(std::iter::once(latest).chain(earlier));
        for (name, length) in files {
            self.cut(slot, length);
            if self.computed(slot) >= WORTH_A_FILE {
                self.shelf.save(&name, &self.context, slot, &self.slots[slot].tokens);
            }
        }
    }

    fn reusable(&self, slot: usize, wanted: &[Token]) -> usize {
        let Slot { tokens, checkpoints, .. } = &self.slots[slot];
        match common_length(tokens, wanted) {
            same if self.can_drop_to(slot, same) => same,
            same => checkpoints.iter().map(|it| it.at).filter(|at| *at <= same).max().unwrap_or(0),
        }
    }

    fn can_drop_to(&self, slot: usize, length: usize) -> bool {
        let oldest = || self.context.kv_cache_seq_pos_min(slot as i32).max(0) as usize;
        length >= self.computed(slot)
            || self.reach.is_none_or(|reach| reach > 0 && oldest() <= length.saturating_sub(reach))
    }

    fn remove_from(&mut self, slot: usize, position: usize) -> bool {
        self.context.kv_cache_seq_rm(slot as i32, Some(position as u32), None).is_ok()
    }
}
