//! What Muster knows: the summaries of long conversations, memories, documents and personas, and checkpoints of it all.

pub mod answer;
pub mod checkpoint;
pub mod context;
pub mod history;
pub mod keeping;
pub mod knowledge;
pub mod passages;
pub mod persona;
pub mod search;
pub mod sleep;
pub mod summarise;

use crate::protocol::text::digest;
