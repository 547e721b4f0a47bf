//! Runs all replies together: each step is one batch, with a token or a draft of each, and then part of a prompt.

use super::cache::Cache;
use super::job::{Job, Speaker};
use super::lexicon::common_length;
use super::load::BATCH;
use super::threads::Threads;
use super::{complaint, report};
use crate::protocol::{Error, Pace};
use crate::provider::local::wire::{News, Order};
use llama_cpp_2::DecodeError;
use llama_cpp_2::llama_batch::LlamaBatch;
use llama_cpp_2::token::LlamaToken as Token;
use std::collections::{BTreeMap, VecDeque};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

/// A step cannot be cut short, so this is also how long a stop may take.
const STEP_SECONDS: f64 = 1.0;
const SMALLEST_BITE: usize = 64;
/// A common start of this many tokens is worth waiting for.
const WORTH_SHARING: usize = 32;

pub struct Batches<'m> {
    speaker: &'m Speaker<'m>,
    cache: Cache<'m>,
    threads: Threads,
    batch: LlamaBatch<'static>,
    waiting: VecDeque<Job<'m>>,
    /// By slot.
    running: BTreeMap<usize, Job<'m>>,
    /// Tokens of prompts for one step.
    bite: usize,
    /// The cache had no room for all, so none joins until one has ended.
    is_crowded: bool,
}

/// One job's part of a batch.
struct Share {
    slot: usize,
    tokens: Vec<Token>,
    drafted: usize,
    /// With these, all of its tokens are computed.
    is_due: bool,
}

impl<'m> Batches<'m> {
    pub fn new(speaker: &'m Speaker<'m>, cache: Cache<'m>, threads: Threads) -> Self {
        let (waiting, running, batch) = (VecDeque::new(), BTreeMap::new(), LlamaBatch::new(BATCH, 1));
        Self { speaker, cache, threads, batch, waiting, running, bite: SMALLEST_BITE, is_crowded: false }
    }

    /// Until the orders end, or none has come for `patience`.
    pub fn run(mut self, orders: &Receiver<Order>, patience: Duration) {
        loop {
            let is_idle = self.running.is_empty() && self.waiting.is_empty();
            match orders.recv_timeout(if is_idle { patience } else { Duration::ZERO }) {
                Ok(order) => self.obey(order),
                Err(RecvTimeoutError::Timeout) if !is_idle => {
                    self.admit();
                    self.step();
                }
                Err(_) => return self.cache.save_all(),
            }
        }
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Ask(id, ask) => {
                let computed = self.cache.known(ask.conversation);
                match Job::new(self.speaker, id, *ask, computed, self.cache.needs_checkpoints()) {
                    Ok(job) => self.waiting.push_back(job),
                    Err(error) => report((Some(id), News::Failed(error))),
                }
            }
            Order::Embed(id, _) => {
                report((Some(id), News::Failed(crate::protocol::Error::new("it makes no embeddings"))))
            }
            Order::Cancel(id) => {
                self.waiting.retain(|job| job.id != id);
                self.is_crowded &= self.running.extract_if(.., |_, job| job.id == id).count() == 0;
            }
        }
    }

    fn admit(&mut self) {
        for mut job in std::mem::take(&mut self.waiting) {
            let mut is_held =
                self.running.len() == self.cache.capacity() || (self.is_crowded && !self.running.is_empty());
            for (slot, other) in &mut self.running {
                let shared =
                    common_length(&job.tokens[..job.tokens.len() - 1], &other.tokens[..other.tokens.len() - 1]);
                if shared >= self.cache.computed(*slot) + WORTH_SHARING {
                    is_held = true;
                    other
                        .stops
                        .extend(Some(shared).filter(|it| self.cache.needs_checkpoints() && !other.stops.contains(it)));
                }
            }
            if is_held {
                job.report(Pace::Queued);
                self.waiting.push_back(job);
                continue;
            }
            let slot = self.cache.seat(job.conversation, &job.tokens, &Vec::from_iter(self.running.keys().copied()));
            job.reused.get_or_insert(self.cache.computed(slot));
            job.report_pace(self.cache.computed(slot));
            self.running.insert(slot, job);
        }
    }

    fn step(&mut self) {
        let (shares, started) = (self.plan(), Instant::now());
        self.batch.clear();
        for Share { slot, tokens, drafted, is_due } in &shares {
            for (index, token) in tokens.iter().enumerate() {
                let (position, is_read) =
                    (self.cache.computed(*slot) + index, *is_due && index + drafted + 1 >= tokens.len());
                self.batch.add(*token, position as i32, &[*slot as i32], is_read).expect("the plan fits the batch");
            }
        }
        match self.threads.run(|| self.cache.context.decode(&mut self.batch)) {
            Ok(()) => {}
            Err(DecodeError::NoKvCacheSlot) if self.make_room() => return,
            Err(_) => {
                let error = Error::agent(format!("llama.cpp could not compute: {}", complaint()));
                for (slot, job) in std::mem::take(&mut self.running) {
                    self.cache.cut(slot, 0);
                    report((Some(job.id), News::Failed(error.clone())));
                }
                return;
            }
        }
        self.cache.context.synchronize();
        if let size @ SMALLEST_BITE.. = self.batch.n_tokens() as usize {
            let affordable = (size as f64 * STEP_SECONDS / started.elapsed().as_secs_f64()) as usize;
            self.bite = (affordable / SMALLEST_BITE * SMALLEST_BITE).clamp(SMALLEST_BITE, BATCH);
        }
        let mut end = 0;
        for share in shares {
            end += share.tokens.len();
            self.take_in(&share, end - share.drafted - 1);
        }
    }

    /// Those that write come first, and the prompts get what is left.
    fn plan(&mut self) -> Vec<Share> {
        let mut jobs =
            Vec::from_iter(self.running.iter_mut().map(|(slot, job)| (self.cache.computed(*slot), *slot, job)));
        jobs.sort_by_key(|(computed, _, job)| (job.tokens.len() - computed > 1, job.id));
        let (mut shares, mut room, mut bite) = (Vec::new(), BATCH, self.bite);
        for (computed, slot, job) in jobs {
            let stop = job.stops.iter().copied().filter(|stop| *stop > computed).fold(job.tokens.len(), usize::min);
            let (mut tokens, mut drafted) = (job.tokens[computed..stop].to_vec(), 0);
            if computed + 1 == job.tokens.len() {
                let most = job.room().saturating_sub(1);
                let draft = job.drafter.as_mut().map(|drafter| drafter.draft(&job.tokens, most)).unwrap_or_default();
                drafted = draft.len();
                tokens.extend(draft);
            } else {
                // Fewer tokens than the smallest bite take llama.cpp's slow way, so none are left over.
                let is_last = bite > 0 && tokens.len() < bite + SMALLEST_BITE && tokens.len() <= room;
                let leaving = tokens.len().saturating_sub(SMALLEST_BITE).max(1);
                tokens.truncate(if is_last { tokens.len() } else { bite.min(room).min(leaving) });
                bite = bite.saturating_sub(tokens.len());
            }
            room -= tokens.len();
            let is_due = computed + tokens.len() >= job.tokens.len();
            shares.extend((!tokens.is_empty()).then_some(Share { slot, tokens, drafted, is_due }));
        }
        shares
    }

    /// `row` is that of its first logits in the batch.
    fn take_in(&mut self, Share { slot, tokens, drafted, is_due }: &Share, row: usize) {
        let job = self.running.get_mut(slot).expect("it was planned");
        let (sure, mut kept, mut outcome) = (tokens.len() - drafted, 0, Ok(false));
        for row in (row..).take(if *is_due { drafted + 1 } else { 0 }) {
            // Each token is sampled as it would be without a draft, which only saves the step where it is the same.
            outcome = job.advance(self.cache.context.get_logits_ith(row as i32));
            let next = job.tokens[job.tokens.len() - 1];
            if outcome != Ok(false) || tokens.get(sure + kept) != Some(&next) {
                job.drafter.iter_mut().for_each(|drafter| drafter.learn(*drafted, kept, next));
                break;
            }
            (kept, job.drafted) = (kept + 1, job.drafted + 1);
        }
        self.cache.extend(*slot, &tokens[..sure + kept], kept < *drafted);
        job.stops.contains(&self.cache.computed(*slot)).then(|| self.cache.checkpoint(*slot, job.answers_user));
        match outcome {
            Ok(false) => return job.report_pace(self.cache.computed(*slot)),
            Ok(true) => {}
            Err(error) => report((Some(job.id), News::Failed(error))),
        }
        self.running.remove(slot);
        self.is_crowded = false;
    }

    /// A conversation at rest goes to disk. Failing that, the latest job steps back into the queue.
    fn make_room(&mut self) -> bool {
        if self.cache.evict(&Vec::from_iter(self.running.keys().copied())) {
            return true;
        }
        let latest =
            self.running.iter().max_by_key(|(_, job)| job.id).map(|(slot, _)| *slot).filter(|_| self.running.len() > 1);
        let Some(job) = latest.and_then(|slot| self.running.remove(&slot)) else { return false };
        self.waiting.push_front(job);
        self.is_crowded = true;
        true
    }
}
