//! Models. Every call goes through the [`Door`], and one adapter per protocol speaks the wire.

mod anthropic;
pub mod catalogue;
mod door;
mod draft;
mod fault;
mod gemini;
pub mod http;
mod listing;
pub mod local;
mod messages;
mod model;
mod ollama;
mod openai;
mod probe;
mod reserve;
mod responses;
mod starts;
mod think_tags;
mod window;

pub use door::Door;
pub use draft::{Stop, Update};
pub use fault::Fault;
pub use listing::{answers, list};
pub use model::{Model, estimate, names, table};
pub use reserve::{Account, abandon_dead_calls};
pub use starts::{downloads, starts};

use crate::protocol::Preamble;
use draft::Draft;
use messages::Message;
use serde_json::Value;

struct Request<'a> {
    model: &'a Model,
    preamble: &'a Preamble,
    messages: &'a [Message<'a>],
    max_output: Option<u64>,
    /// Have the server drop thinking whose signature no longer fits, where it would refuse the request.
    drops_unbound_thinking: bool,
}

/// One exchange in one protocol. It keeps what it needs between the events of a stream.
trait Adapter: Send {
    /// The path below the base address, and the body.
    fn request(&self, request: &Request) -> (String, Value);

    fn extra_header(&self, _request: &Request) -> Option<(&'static str, &'static str)> {
        None
    }

    /// Returns whether this was the last event.
    fn event(&mut self, event: Value, draft: &mut Draft) -> Result<bool, Fault>;

    /// The stream is over.
    fn finish(&mut self, _draft: &mut Draft) {}
}
