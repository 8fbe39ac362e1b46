//! A tool's arguments as a type of its own.

use std::cell::{Cell, RefCell};

use serde::de::DeserializeOwned;

use super::request::Request;
use super::tool::ToolResult;
use crate::budget::{Held, Shortage};
use crate::wire::{Meter, Metered, RpcError, excerpt};

/// The revision in which bad arguments are a protocol error. Later ones make them a result, for the model to read.
const STRICT_VERSION: &str = "2025-06-18";
/// Room is taken in steps of this size, since the budget is shared between threads and a string is small.
const STEP_BYTES: usize = 64 << 10;

/// The answer that a request is due in place of its handler's.
type Refusal = Result<ToolResult, RpcError>;

pub(super) fn parse<A: DeserializeOwned>(request: &Request) -> Result<A, Refusal> {
    let json = match request.arguments() {
        "null" => "{}",
        json => json,
    };
    let json = &mut serde_json::Deserializer::from_str(json);
    if request.bulk.is_none() {
        // The room that was set aside for a `Value` stands for the type.
        return serde_path_to_error::deserialize(json).map_err(|error| misfit(request, &error));
    }
    let tab = Tab {
        request,
        held: RefCell::new(request.allowance.budget.force(0)),
        used: Cell::new(0),
        shortage: Cell::new(None),
    };
    let parsed = serde_path_to_error::deserialize(Metered::new(json, &tab));
    // Whatever the result, since a type may take an error for a default.
    if let Some(shortage) = tab.shortage.get() {
        return Err(Err(shortage.into()));
    }
    request.typed.get_or_init(|| tab.held.into_inner());
    parsed.map_err(|error| misfit(request, &error))
}

fn misfit(request: &Request, error: &impl ToString) -> Refusal {
    let text = error.to_string();
    // A position within the arguments means nothing to the client, which has the path.
    let cause = text
        .rsplit_once(" at line ")
        .map_or(&*text, |(cause, _)| cause);
    let message = format!("invalid arguments: {}", excerpt(cause));
    match &request.handshake {
        Some(handshake) if handshake.version == STRICT_VERSION => {
            Err(RpcError::invalid_params(message))
        }
        _ => Ok(ToolResult::error(message)),
    }
}

/// What a type has taken so far.
struct Tab<'a> {
    request: &'a Request,
    held: RefCell<Held>,
    used: Cell<usize>,
    shortage: Cell<Option<Shortage>>,
}

impl Meter for Tab<'_> {
    fn admit(&self, bytes: usize) -> bool {
        let before = self.used.replace(self.used.get() + bytes);
        let room = self.used.get().next_multiple_of(STEP_BYTES);
        if room > before.next_multiple_of(STEP_BYTES) && self.shortage.get().is_none() {
            // What could never fit beside its own text must not be told to try later.
            let fits = self.request.check_size_with(room);
            let taken = fits.and_then(|()| self.held.borrow_mut().resize(room));
            self.shortage.set(taken.err());
        }
        self.shortage.get().is_none()
    }
}
