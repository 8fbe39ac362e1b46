use serde_json::Value;
use tokio::sync::watch;

/// A list that clients may watch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum List {
    /// `tools/list`.
    Tools,
    /// `prompts/list`.
    Prompts,
    /// `resources/list`.
    Resources,
}

impl List {
    const ALL: [Self; 3] = [Self::Tools, Self::Prompts, Self::Resources];

    fn name(self) -> &'static str {
        ["tools", "prompts", "resources"][self as usize]
    }

    pub(super) fn notification(self) -> String {
        format!("notifications/{}/list_changed", self.name())
    }

    /// Its key in a subscription's filter.
    pub(super) fn filter(self) -> String {
        format!("{}ListChanged", self.name())
    }

    /// The lists whose changes these capabilities promise to tell.
    pub(super) fn declared(capabilities: &Value) -> impl Iterator<Item = Self> {
        Self::ALL
            .into_iter()
            .filter(|list| capabilities[list.name()]["listChanged"] == true)
    }
}

/// Tells clients that a list has changed: subscribers in the modern era, and every session in the legacy one.
#[derive(Clone, Debug, Default)]
pub struct Notifier {
    versions: watch::Sender<[u64; 3]>,
}

impl Notifier {
    /// Never waits. A client that is behind hears once of each list, and none hears of a list without `listChanged`.
    pub fn list_changed(&self, list: List) {
        self.versions
            .send_modify(|versions| versions[list as usize] += 1);
    }

    pub(super) fn watch(&self, lists: Vec<List>) -> Changes {
        let versions = self.versions.subscribe();
        let seen = *versions.borrow();
        Changes {
            versions,
            seen,
            lists,
        }
    }
}

pub(super) struct Changes {
    versions: watch::Receiver<[u64; 3]>,
    seen: [u64; 3],
    lists: Vec<List>,
}

impl Changes {
    /// Cancel safe.
    pub(super) async fn next(&mut self) -> List {
        loop {
            let now = *self.versions.borrow_and_update();
            if let Some(&list) = self
                .lists
                .iter()
                .find(|&&list| now[list as usize] != self.seen[list as usize])
            {
                self.seen[list as usize] = now[list as usize];
                return list;
            }
            if self.versions.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }
}
