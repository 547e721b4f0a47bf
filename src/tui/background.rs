//! Asks the terminal for its background colour. The answer arrives among the keys, whenever it does.

use ratatui::crossterm::event::{Event, KeyCode, KeyModifiers};

pub const QUESTION: &str = "\x1b]11;?\x1b\\";

/// Takes the answer out of the keys.
#[derive(Default)]
pub struct Listener(Option<String>);

pub enum Heard {
    Other(Event),
    Part,
    IsLight(bool),
}

impl Listener {
    pub fn hear(&mut self, event: Event) -> Heard {
        let key = event.as_key_event().map(|key| (key.code, key.modifiers - KeyModifiers::SHIFT));
        match (key, &mut self.0) {
            (Some((KeyCode::Char(']'), KeyModifiers::ALT)), _) => self.0 = Some(String::new()),
            (Some((KeyCode::Char('\\'), KeyModifiers::ALT) | (KeyCode::Char('g'), KeyModifiers::CONTROL)), Some(_)) => {
                return self.0.take().and_then(|answer| is_light(&answer)).map_or(Heard::Part, Heard::IsLight);
            }
            (Some((KeyCode::Char(letter), KeyModifiers::NONE)), Some(answer))
                if answer.len() < 32 && (letter == '1' || !answer.is_empty()) =>
            {
                answer.push(letter)
            }
            _ => {
                self.0.take_if(|_| key.is_some());
                return Heard::Other(event);
            }
        }
        Heard::Part
    }
}

/// Each part of `11;rgb:R/G/B` has one to four digits.
fn is_light(answer: &str) -> Option<bool> {
    let share =
        |part: &str| Some(f64::from(u16::from_str_radix(part, 16).ok()?) / (16f64.powi(part.len() as i32) - 1.0));
    let parts = answer.split_once(':')?.1.split('/').zip([0.299, 0.587, 0.114]);
    parts.map(|(part, weight)| Some(share(part)? * weight)).sum::<Option<f64>>().map(|brightness| brightness > 0.5)
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::soup;

    proptest::proptest! {
        #[test]
        fn a_grey_reads_the_same_at_either_depth(grey: u8) {
            for part in [format!("{grey:02x}"), format!("{grey:02x}{grey:02x}")] {
                assert_eq!(is_light(&format!("11;rgb:{part}/{part}/{part}")), Some(grey > 127));
            }
        }

        #[test]
        fn only_a_colour_tells_light_from_dark(text in soup("rgb: / ffff 00 f 11; g")) {
            assert!(is_light(&text).is_none() || text.contains("rgb:"));
        }
    }
}
