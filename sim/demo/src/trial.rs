//! One row of the table: a scenario, the code under test, and the verdict that it must get.

use lastorders::{Kind, Lab, Outcome};

pub(crate) struct Trial {
    pub(crate) scenario: &'static str,
    pub(crate) subject: &'static str,
    /// The kind of fault that must be found, or `None` if the search must be clean.
    pub(crate) expected: Option<Kind>,
    /// Its report is printed in full, even when other scenarios are run too.
    pub(crate) is_showcase: bool,
    search: Box<dyn Fn(Lab) -> Outcome>,
}

impl Trial {
    pub(crate) fn new(
        scenario: &'static str,
        subject: &'static str,
        expected: Option<Kind>,
        search: impl Fn(Lab) -> Outcome + 'static,
    ) -> Self {
        Self {
            scenario,
            subject,
            expected,
            is_showcase: false,
            search: Box::new(search),
        }
    }

    pub(crate) fn showcase(mut self) -> Self {
        self.is_showcase = true;
        self
    }

    pub(crate) fn run(&self, lab: Lab) -> Outcome {
        let lab = lab.name(format!("{}/{}", self.scenario, self.subject));
        (self.search)(lab.replay_command(format!("cargo lab {}", self.scenario)))
    }

    pub(crate) fn is_as_expected(&self, outcome: &Outcome) -> bool {
        match self.expected {
            Some(kind) => outcome.findings().iter().any(|found| found.kind() == kind),
            None => outcome.findings().is_empty() && outcome.is_complete(),
        }
    }
}
