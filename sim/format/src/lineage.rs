//! Finding one's way among a finding's tasks, and amending its token.

use crate::report::{Finding, Task};
use crate::token::Token;

impl Finding {
    /// The kind and the headline, as the report's first line has them.
    pub fn heading(&self) -> String {
        format!("{}: {}", self.kind, self.headline)
    }

    /// Changes its token, wherever that is written.
    pub fn amend_token(&mut self, change: impl FnOnce(&mut Token)) {
        let parsed = self.token.as_ref().and_then(|text| text.parse().ok());
        if let Some((old, mut token)) = self.token.clone().zip(parsed) {
            change(&mut token);
            let new = Token::to_string(&token);
            self.text = self.text.replace(&old, &new);
            self.replay = self.replay.as_ref().map(|line| line.replace(&old, &new));
            self.token = Some(new);
        }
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
