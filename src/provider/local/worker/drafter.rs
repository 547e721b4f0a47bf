//! Guesses the next tokens from where the latest ones occurred before. One step then checks all of them.

use llama_cpp_2::token::LlamaToken as Token;

const SHORTEST_MATCH: usize = 3;
const LONGEST_MATCH: usize = 64;
const LONGEST_DRAFT: usize = 48;

/// A wrong guess costs time, so a guess is first only watched, and sent once guesses have been coming true.
#[derive(Default)]
pub struct Drafter {
    /// Guesses in a row that came true.
    streak: usize,
    expected: Option<Token>,
    /// Rises with each draft that missed early, and falls with each that did not.
    doubt: usize,
}

impl Drafter {
    pub fn draft(&mut self, tokens: &[Token], room: usize) -> Vec<Token> {
        let matched = |end: usize| {
            tokens[..end].iter().rev().zip(tokens.iter().rev()).take(LONGEST_MATCH).take_while(|(a, b)| a == b).count()
        };
        let best =
            (1..tokens.len()).map(|end| (matched(end), end)).max().filter(|(length, _)| *length >= SHORTEST_MATCH);
        let guess = best.map_or(&[][..], |(_, end)| &tokens[end..]);
        let length = if self.streak > self.doubt { (2 * self.streak).min(LONGEST_DRAFT).min(room) } else { 0 };
        self.expected = guess.first().copied().filter(|_| length == 0);
        guess[..length.min(guess.len())].to_vec()
    }

    /// `kept` of the `drafted` tokens were right, and `next` came after them.
    pub fn learn(&mut self, drafted: usize, kept: usize, next: Token) {
        if drafted > 0 {
            self.doubt =
                if kept * 3 < drafted.min(12) { (self.doubt + 2).min(12) } else { self.doubt.saturating_sub(1) };
        }
        self.streak =
            if (drafted > 0 && kept == drafted) || self.expected == Some(next) { self.streak + kept + 1 } else { 0 };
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
