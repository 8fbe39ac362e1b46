//! What a verdict rests on: a rule of the specification, or our own advice.

use lastorders_sim_mcp::rules::{Ruling, Verdict};

/// Ordered from weakest to strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Basis {
    /// The specification is silent.
    Advice,
    Should,
    Must,
}

impl Basis {
    pub(crate) fn id(self) -> &'static str {
        match self {
            Self::Must => "must",
            Self::Should => "should",
            Self::Advice => "advice",
        }
    }

    /// Why a warning or a failure is the one and not the other.
    pub(crate) fn explain(self, verdict: Verdict) -> String {
        let source = match self {
            Self::Must => return "a MUST of the specification".to_owned(),
            Self::Should => "a SHOULD of the specification",
            Self::Advice => "our own advice",
        };
        match verdict {
            Verdict::Fail => {
                format!("{source}, and it fails because a request did not get its one whole reply")
            }
            _ => format!("{source}, so it fails only with --strict"),
        }
    }
}

/// A ruling with its basis.
///
/// A trial also meets hangs and crashes that its check's rule does not cover. So a ruling is
/// advice unless the code that saw a rule broken says otherwise.
#[derive(Clone, Debug)]
pub(crate) struct Judgement {
    pub(crate) ruling: Ruling,
    pub(crate) basis: Basis,
}

impl Judgement {
    pub(crate) fn new(basis: Basis, ruling: Ruling) -> Self {
        Self { ruling, basis }
    }

    /// Orders judgements by verdict, and those with equal verdicts by basis.
    pub(crate) fn severity(&self) -> (Verdict, Basis) {
        (self.ruling.verdict, self.basis)
    }

    /// The more severe verdict and its basis, with the evidence of both.
    pub(crate) fn and(self, other: impl Into<Option<Self>>) -> Self {
        let Some(other) = other.into() else {
            return self;
        };
        let (_, basis) = self.severity().max(other.severity());
        Self::new(basis, self.ruling.and(other.ruling))
    }
}

impl From<Ruling> for Judgement {
    fn from(ruling: Ruling) -> Self {
        Self::new(Basis::Advice, ruling)
    }
}
