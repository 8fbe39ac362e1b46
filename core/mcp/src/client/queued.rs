//! What the server sent, held as text until its caller takes it.

use super::error::ClientError;
use crate::budget::{Budget, Held, Shortage};
use crate::wire::{Invalid, Message, Text};

pub(super) type Incoming = Result<Queued, ClientError>;

pub(super) enum Queued {
    Sent(
        Text,
        #[expect(dead_code, reason = "it counts until it is dropped")] Held,
    ),
    /// The client's own stand-in for a reply.
    Made(Message),
}

impl Queued {
    /// Refuses a text for which there is no room now, or whose parsed form could never fit.
    pub(super) fn hold(text: Text, budget: &Budget) -> Incoming {
        budget.check_size(text.weight).map_err(no_room)?;
        let held = budget.take(text.len()).map_err(no_room)?;
        Ok(Self::Sent(text, held))
    }

    pub(super) fn parse(self) -> Result<Message, ClientError> {
        match self {
            Self::Sent(text, _) => text.message().map_err(unreadable),
            Self::Made(message) => Ok(message),
        }
    }
}

impl PartialEq for Queued {
    fn eq(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Sent(own, _), Self::Sent(other, _)) if own == other)
    }
}

pub(super) fn no_room(shortage: Shortage) -> ClientError {
    ClientError::Protocol(format!("the server's reply was dropped: {shortage}"))
}

pub(super) fn unreadable(invalid: Invalid) -> ClientError {
    ClientError::Protocol(format!("the server's reply is unreadable: {invalid}"))
}
