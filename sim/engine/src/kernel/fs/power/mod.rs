//! What has not been synced. `docs/files.md` has the contract.
//!
//! Each change is made at once, and remembered with what would undo it. A sync forgets it.

mod failure;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use lastorders_os::Errno;

use super::Disk;
use super::content::Content;
use super::tree::{InodeId, Kind};
use super::walk::Walk;
use crate::machine::Machine;
use crate::trace::{NodeId, StackId, TaskId};

/// As Linux writes back in time, older changes than these many, of a file or of names, are safe.
const MOST_UNSYNCED: usize = 4_096;

pub(super) enum Edit<'a> {
    Write(u64, Cow<'a, [u8]>),
    Resize(u64),
}

/// Who made a change that could be lost.
#[derive(Clone, Copy)]
struct Author {
    node: NodeId,
    /// Among the changes of that node.
    nth: u32,
    task: TaskId,
    stack: Option<StackId>,
}

enum Undo {
    /// The bytes that were written over, and the length before.
    Bytes(Vec<u8>, u64),
    Whole(Content),
}

pub(super) struct Change {
    /// `None` if it is safe, and only kept since an earlier one is not.
    author: Option<Author>,
    edit: Edit<'static>,
    undo: Undo,
}

/// A change to one entry of a folder.
pub(super) struct Rebinding {
    folder: InodeId,
    name: Vec<u8>,
    old: Option<InodeId>,
    new: Option<InodeId>,
}

impl Rebinding {
    pub(super) fn of(walk: &Walk, new: Option<InodeId>) -> Self {
        Self {
            folder: walk.folder,
            name: walk.name.clone(),
            old: walk.found,
            new,
        }
    }
}

/// Changes to names that survive or are lost together.
struct Renaming {
    author: Option<Author>,
    entries: Vec<Rebinding>,
    /// In a detailed run.
    description: String,
}

#[derive(Default)]
pub(super) struct Unsynced {
    /// Oldest first.
    names: VecDeque<Renaming>,
    files: BTreeSet<InodeId>,
    counts: BTreeMap<NodeId, u32>,
}

impl Disk {
    /// Only a server or a client can lose its power.
    fn author(&mut self, machine: &Machine, node: NodeId) -> Option<Author> {
        (node > 0).then(|| {
            let count = self.unsynced.counts.entry(node).or_default();
            *count += 1;
            Author {
                node,
                nth: *count,
                task: machine.current(),
                stack: self.caller.stack(),
            }
        })
    }

    fn apply(&mut self, id: InodeId, edit: &Edit<'_>) -> Result<(), Errno> {
        let Kind::File(file) = &mut self.inodes[id].kind else {
            return Err(Errno::Invalid);
        };
        self.held_bytes -= file.content.held_bytes();
        let result = match edit {
            Edit::Write(offset, bytes) => file.content.write(&mut self.real, *offset, bytes),
            Edit::Resize(length) => {
                file.content.resize(*length);
                Ok(())
            }
        };
        self.held_bytes += file.content.held_bytes();
        result?;
        Ok(file
            .mirror
            .iter()
            .try_for_each(|mirror| mirror.apply(edit))?)
    }

    pub(super) fn change(
        &mut self,
        machine: &Machine,
        id: InodeId,
        edit: Edit<'_>,
    ) -> Result<(), Errno> {
        self.change_as(machine, machine.current_node(), id, edit)
    }

    pub(super) fn change_as(
        &mut self,
        machine: &Machine,
        node: NodeId,
        id: InodeId,
        edit: Edit<'_>,
    ) -> Result<(), Errno> {
        let author = self.author(machine, node);
        self.change_by(author, id, edit)
    }

    fn change_by(
        &mut self,
        author: Option<Author>,
        id: InodeId,
        edit: Edit<'_>,
    ) -> Result<(), Errno> {
        if author.is_none() && self.regular(id)?.unsynced.is_empty() {
            return self.apply(id, &edit);
        }
        let length = self.length(id);
        let undo = match &edit {
            Edit::Write(offset, bytes) => {
                Undo::Bytes(self.read_bytes(id, *offset, bytes.len())?, length)
            }
            Edit::Resize(new) if *new >= length => Undo::Bytes(Vec::new(), length),
            Edit::Resize(_) => Undo::Whole(self.regular(id)?.content.clone()),
        };
        self.apply(id, &edit)?;
        let edit = match edit {
            Edit::Write(offset, bytes) => Edit::Write(offset, bytes.into_owned().into()),
            Edit::Resize(length) => Edit::Resize(length),
        };
        self.unsynced.files.insert(id);
        let unsynced = &mut self.regular(id)?.unsynced;
        unsynced.push_back(Change { author, edit, undo });
        unsynced.drain(..unsynced.len().saturating_sub(MOST_UNSYNCED));
        Ok(())
    }

    /// Makes these changes to names as one. A removal alone is safe at once.
    pub(super) fn rebind(
        &mut self,
        machine: &Machine,
        entries: Vec<Rebinding>,
        describe: impl FnOnce(&Self) -> String,
    ) {
        let adds_a_name = entries.iter().any(|entry| entry.new.is_some());
        let author = adds_a_name
            .then(|| self.author(machine, machine.current_node()))
            .flatten();
        let description = if author.is_some() && machine.record().is_detailed {
            describe(self)
        } else {
            String::new()
        };
        for inode in entries.iter().filter_map(|entry| entry.old) {
            self.inodes[inode].users += 1;
        }
        for entry in &entries {
            self.set_entry(entry.folder, &entry.name, entry.new);
        }
        let mut renaming = Renaming {
            author,
            entries,
            description,
        };
        if author.is_none() {
            self.make_safe(&mut renaming);
        }
        self.unsynced.names.push_back(renaming);
        self.forget_safe_names();
    }

    /// What it has replaced can then never come back.
    fn make_safe(&mut self, renaming: &mut Renaming) {
        renaming.author = None;
        for old in renaming
            .entries
            .iter_mut()
            .filter_map(|entry| entry.old.take())
        {
            self.let_go(old);
        }
    }

    fn forget_safe_names(&mut self) {
        while let Some(first) = self.unsynced.names.front()
            && (first.author.is_none() || self.unsynced.names.len() > MOST_UNSYNCED)
            && let Some(mut first) = self.unsynced.names.pop_front()
        {
            self.make_safe(&mut first);
        }
    }

    fn sync_names(&mut self, is_synced: impl Fn(&Rebinding) -> bool) {
        let mut names = std::mem::take(&mut self.unsynced.names);
        for renaming in names
            .iter_mut()
            .filter(|renaming| renaming.entries.iter().any(&is_synced))
        {
            self.make_safe(renaming);
        }
        self.unsynced.names = names;
        self.forget_safe_names();
    }

    pub(super) fn sync(&mut self, machine: &mut Machine, id: InodeId) -> Result<(), Errno> {
        match self.inodes[id].kind {
            Kind::Folder(_) => self.sync_names(|entry| entry.folder == id),
            Kind::File(_) => {
                self.absorb(machine, id, machine.current_node())?;
                self.regular(id)?.unsynced.clear();
                self.unsynced.files.remove(&id);
            }
            _ => return Err(Errno::Invalid),
        }
        self.log(machine, || format!("syncs {}", self.shown(id)));
        Ok(())
    }

    pub(super) fn sync_all(&mut self, machine: &mut Machine) -> Result<(), Errno> {
        self.sync_names(|_| true);
        let mapped = self
            .mappings
            .iter()
            .map(|&(_, id)| id)
            .filter(|&id| matches!(self.inodes[id].kind, Kind::File(_)));
        let files = BTreeSet::from_iter(mapped.chain(self.unsynced.files.iter().copied()));
        files.into_iter().try_for_each(|id| self.sync(machine, id))
    }
}
