use std::fmt;
use std::panic::Location;

use crate::report::Outcome;

/// How many levels of children a root lifetime may have below it.
pub const MAX_DEPTH: usize = 128;

/// How many helpers one piece of work in flight may start during the drain, counting those that its
/// helpers start.
pub const MAX_HELPERS: usize = 10_000;

/// What closed or cancelled a lifetime.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// [`dispose`](crate::Scope::dispose) was called.
    Disposed,
    /// The owner was dropped.
    Dropped,
    /// A token given to [`follow`](crate::Scope::follow) was cancelled.
    Token,
    /// Your own label, given to [`close`](crate::Scope::close) or [`cancel`](crate::Scope::cancel).
    Named(&'static str),
    /// A [vital](crate::Supervised::vital) runner ended. Its error, if any, is in the report.
    #[non_exhaustive]
    Vital {
        /// How it ended.
        outcome: Outcome,
        /// The call that started it.
        site: &'static Location<'static>,
    },
}

impl From<&'static str> for Cause {
    fn from(label: &'static str) -> Self {
        Self::Named(label)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Disposed => "disposed",
            Self::Dropped => "owner dropped",
            Self::Token => "token cancelled",
            Self::Named(label) => label,
            Self::Vital { outcome, site } => {
                return write!(f, "vital runner from {site} {outcome}");
            }
        })
    }
}

/// Why a signal fired: the cause, and the lifetime in which it arose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reason {
    cause: Cause,
    levels_up: usize,
}

impl Reason {
    pub(crate) fn own(cause: Cause) -> Self {
        Self {
            cause,
            levels_up: 0,
        }
    }

    /// The same reason as a child sees it.
    pub(crate) fn inherited(self) -> Self {
        Self {
            levels_up: self.levels_up + 1,
            ..self
        }
    }

    /// What happened.
    pub fn cause(&self) -> Cause {
        self.cause
    }

    /// Whether it happened to an ancestor rather than to this lifetime.
    pub fn is_inherited(&self) -> bool {
        self.levels_up > 0
    }

    /// Where it happened: 0 for this lifetime, 1 for its parent, and so on.
    pub fn levels_up(&self) -> usize {
        self.levels_up
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.levels_up {
            0 => write!(f, "{}", self.cause),
            1 => write!(f, "{}, in the parent", self.cause),
            levels => write!(f, "{}, {levels} levels up", self.cause),
        }
    }
}

/// Work was not admitted. It has been dropped without being called or polled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refused {
    /// Disposal of the lifetime, or of an ancestor, has begun.
    Closed(Reason),
    /// The child would be more than [`MAX_DEPTH`] levels below its root.
    TooDeep,
    /// The work in flight has started [`MAX_HELPERS`] helpers during the drain.
    TooManyHelpers,
}

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Closed(reason) => write!(f, "the lifetime is closed ({reason})"),
            Self::TooDeep => write!(f, "lifetimes nest at most {MAX_DEPTH} deep"),
            Self::TooManyHelpers => write!(
                f,
                "work in flight starts at most {MAX_HELPERS} helpers during the drain"
            ),
        }
    }
}

impl std::error::Error for Refused {}
