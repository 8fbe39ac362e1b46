//! What a run and a real service have said to each other, by which a replay does without the service.

use serde::{Deserialize, Serialize};

use super::Millis;

/// One connection.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Conversation {
    pub(crate) sent: Vec<u8>,
    pub(crate) replies: Vec<Utterance>,
    /// When the service was last listened to, and how much it had been sent by then.
    pub(crate) listened_at: Millis,
    pub(crate) listened_to: usize,
}

/// What the service said at one time, and what that had to wait for.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Utterance {
    pub(crate) bytes: Vec<u8>,
    /// It then closed the connection.
    pub(crate) is_end: bool,
    /// How many bytes it had been sent on this connection, and one more for their end.
    pub(crate) after_own: usize,
    /// And on all connections, if nothing on this one had asked for it.
    pub(crate) after_total: usize,
    /// Its time, if it was slow in coming.
    pub(crate) not_before: Millis,
}
