//! Who is ready, who is due, and who goes next. It knows actors only by number.

mod agenda;
mod choices;
mod clock;
mod moments;
mod scheduler;
mod sharing;

pub(crate) use self::agenda::Due;
pub(crate) use self::choices::{Checkpoint, Choices, Chooser, Script, Trigger};
pub(crate) use self::moments::Pending;
pub(crate) use self::scheduler::{Body, Scheduler, Standing};
pub(crate) use self::sharing::{Access, Touch};
