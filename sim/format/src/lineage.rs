//! Finding one's way among a finding's tasks.

use crate::report::{Finding, Task};

impl Finding {
    /// The kind and the headline, as the report's first line has them.
    pub fn heading(&self) -> String {
        format!("{}: {}", self.kind, self.headline)
    }

    /// The task with this id, if it is listed.
    pub fn task(&self, id: usize) -> Option<&Task> {
        let index = self.tasks.binary_search_by_key(&id, |task| task.id);
        self.tasks.get(index.ok()?)
    }

    /// The tasks that the finding is about.
    pub fn culprits(&self) -> impl Iterator<Item = &Task> {
        self.tasks.iter().filter(|task| task.at_fault)
    }

    /// `task`, its spawner, and so on up.
    pub fn lineage<'a>(&'a self, task: &'a Task) -> impl Iterator<Item = &'a Task> {
        let parent = |task: &&Task| self.task(task.parent.filter(|id| *id < task.id)?);
        std::iter::successors(Some(task), parent)
    }
}
