//! Guesses the next tokens from where the latest ones occurred before. One step then checks all of them.

use llama_cpp_2::token::LlamaToken as Token;

const SHORTEST_MATCH: usize = 2;
const LONGEST_MATCH: usize = 64;
/// With the token before it, this fills a tile of llama.cpp's attention, which on a CPU halves the cost of each.
const FULL_DRAFT: usize = 63;

/// A wrong guess costs time, so guesses are only watched until they have been coming true.
#[derive(Default)]
pub struct Drafter {
    /// Guesses in a row that came true.
    streak: usize,
    /// A moving average of the streaks that have ended.
    usual: f32,
    watched: Option<Token>,
}

impl Drafter {
    pub fn draft(&mut self, tokens: &[Token], room: usize) -> Vec<Token> {
        let matched = |end: usize| {
            tokens[..end].iter().rev().zip(tokens.iter().rev()).take(LONGEST_MATCH).take_while(|(a, b)| a == b).count()
        };
        let best =
            (1..tokens.len()).map(|end| (matched(end), end)).max().filter(|(length, _)| *length >= SHORTEST_MATCH);
        let (matched, guess) = best.map_or((0, &[][..]), |(matched, end)| (matched, &tokens[end..]));
        // The root balances the steps that a short draft adds against the tokens that a long one wastes.
        let length = match self.usual.max(self.streak as f32) {
            ..5.0 => 0,
            48.0.. if matched >= 12 => FULL_DRAFT,
            run => ((2.0 * run.sqrt()) as usize).min(2 * matched),
        };
        let draft = &guess[..length.min(room).min(guess.len())];
        self.watched = guess.get(draft.len()).copied();
        draft.into()
    }

    /// `kept` of the `drafted` tokens were right, and `next` came after them.
    pub fn learn(&mut self, drafted: usize, kept: usize, next: Token) {
        self.streak += kept;
        if kept == drafted && self.watched == Some(next) {
            self.streak += 1;
        } else if drafted > 0 || self.watched.is_some() {
            self.usual += (std::mem::take(&mut self.streak) as f32 - self.usual) / 4.0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The steps taken, and the tokens drafted in vain.
    fn cost(prompt: &[i32], reply: &[i32]) -> (usize, usize) {
        let all = Vec::from_iter(prompt.iter().chain(reply).map(|id| Token(*id)));
        let (mut drafter, mut known, mut steps, mut wasted) = (Drafter::default(), prompt.len(), 0, 0);
        while known < all.len() {
            let draft = drafter.draft(&all[..known], all.len() - known - 1);
            let kept = super::super::lexicon::common_length(&draft, &all[known..]);
            drafter.learn(draft.len(), kept, all[known + kept]);
            (known, steps, wasted) = (known + kept + 1, steps + 1, wasted + draft.len() - kept);
        }
        (steps, wasted)
    }

    #[test]
    fn a_copy_takes_few_steps_and_near_misses_waste_little() {
        let file = Vec::from_iter(0..1000);
        let changed_every = |gap| Vec::from_iter(file.iter().map(|id| if id % gap == 0 { -id } else { *id }));
        assert!(cost(&file, &changed_every(400)).0 < 50);
        assert!(cost(&file, &changed_every(5)).1 < 20);
    }
}
