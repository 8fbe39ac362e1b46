//! What has not been synced, and what a power failure makes of it. `docs/files.md` has the contract.
//!
//! Each change is made at once, and remembered with what would undo it. A sync forgets it.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use lastorders_format::text::counted;
use lastorders_os::Errno;

use super::content::Content;
use super::tree::{InodeId, Kind};
use super::walk::Walk;
use super::{Disk, Kernel};
use crate::machine::Machine;
use crate::trace::{Decision, LineKind, Loss, NodeId, Point, StackId, TaskId};

/// As Linux writes back in time, older changes than these many, of a file or of names, are safe.
const MOST_UNSYNCED: usize = 4_096;
const SECTOR: u64 = 512;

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

/// What is left of a write after a power failure that has chosen `amount`, and what to call that.
///
/// 1 loses it. Up to its size, it is torn after that many bytes less one. One more keeps only its
/// last sector, or only the length that it gave the file. A sector that is written over is not torn.
fn remains(
    offset: u64,
    bytes: &[u8],
    old_length: u64,
    amount: u32,
) -> (Option<Edit<'static>>, String) {
    let (size, end) = (bytes.len() as u64, offset + bytes.len() as u64);
    let part = |from: u64, to: u64| {
        Edit::Write(
            from,
            bytes[(from - offset) as usize..(to - offset) as usize]
                .to_vec()
                .into(),
        )
    };
    let (cut, last_sector) = (offset + u64::from(amount) - 1, (end - 1) / SECTOR * SECTOR);
    let cut = if cut < old_length {
        cut / SECTOR * SECTOR
    } else {
        cut
    };
    match u64::from(amount) > size {
        true if last_sector > offset => {
            (Some(part(last_sector, end)), "all but the end of ".into())
        }
        true if end > old_length => (
            Some(Edit::Resize(end)),
            "the bytes, but not the length, of ".into(),
        ),
        false if cut > offset => (
            Some(part(offset, cut)),
            format!("all but the first {} of ", counted(cut - offset, "byte")),
        ),
        _ => (None, String::new()),
    }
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
                stack: self.call_site,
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

    fn lose_writes(
        &mut self,
        machine: &mut Machine,
        id: InodeId,
        is_cut_off: &impl Fn(&Author) -> bool,
    ) -> Result<(), Errno> {
        let changes = std::mem::take(&mut self.regular(id)?.unsynced);
        for Change { edit, undo, .. } in changes.iter().rev() {
            match (edit, undo) {
                (_, Undo::Whole(content)) => self.restore(id, content)?,
                (Edit::Write(offset, _), Undo::Bytes(old, length)) => {
                    self.apply(id, &Edit::Write(*offset, old.into()))?;
                    self.apply(id, &Edit::Resize(*length))?;
                }
                (Edit::Resize(_), Undo::Bytes(_, length)) => {
                    self.apply(id, &Edit::Resize(*length))?
                }
            }
        }
        for Change { author, edit, .. } in changes {
            let Some(author) = author.filter(is_cut_off) else {
                self.change_by(author, id, edit)?;
                continue;
            };
            let size = match &edit {
                Edit::Write(_, bytes) => bytes.len(),
                Edit::Resize(_) => 0,
            };
            let (left, what) = match (fate(machine, author, size), &edit) {
                (0, _) => (Some(edit), None),
                (_, Edit::Resize(length)) => (
                    None,
                    Some(format!(
                        "the resizing of {} to {}",
                        self.shown(id),
                        counted(*length, "byte")
                    )),
                ),
                (amount, Edit::Write(offset, bytes)) => {
                    let (left, part) = remains(*offset, bytes, self.length(id), amount);
                    (
                        left,
                        Some(format!(
                            "{part}the write of {} to {}",
                            counted(size as u64, "byte"),
                            self.shown(id)
                        )),
                    )
                }
            };
            if let Some(what) = what {
                report(
                    machine,
                    author,
                    what,
                    format!("a sync of the file {}, after that", self.shown(id)),
                );
            }
            left.map_or(Ok(()), |edit| self.change_by(None, id, edit))?;
        }
        Ok(())
    }

    fn restore(&mut self, id: InodeId, content: &Content) -> Result<(), Errno> {
        self.apply(id, &Edit::Resize(0))?;
        self.apply(id, &Edit::Resize(content.length()))?;
        for offset in content
            .stored_pages()
            .map(|page| page * super::content::PAGE)
        {
            let bytes = content.read(&mut self.real, offset, super::content::PAGE as usize)?;
            self.apply(id, &Edit::Write(offset, bytes.into()))?;
        }
        Ok(())
    }

    /// Changes to one name keep their order, so one that survives saves those before it.
    fn lose_names(&mut self, machine: &mut Machine, is_cut_off: &impl Fn(&Author) -> bool) {
        let (mut settled, mut kept) = (BTreeSet::new(), VecDeque::new());
        while let Some(mut renaming) = self.unsynced.names.pop_back() {
            let keys = Vec::from_iter(
                renaming
                    .entries
                    .iter()
                    .map(|entry| (entry.folder, entry.name.clone())),
            );
            let author = renaming.author.filter(is_cut_off);
            let is_lost = |author: &Author| {
                !keys.iter().any(|key| settled.contains(key)) && fate(machine, *author, 0) > 0
            };
            match author.filter(is_lost) {
                Some(author) => {
                    for entry in renaming.entries.iter().rev() {
                        self.set_entry(entry.folder, &entry.name, entry.old);
                    }
                    let lacks = format!(
                        "a sync of the folder {}, after that",
                        self.shown(renaming.entries[0].folder)
                    );
                    report(
                        machine,
                        author,
                        std::mem::take(&mut renaming.description),
                        lacks,
                    );
                    self.make_safe(&mut renaming);
                }
                None => {
                    if author.is_some() {
                        self.make_safe(&mut renaming);
                    }
                    settled.extend(keys);
                    kept.push_front(renaming);
                }
            }
        }
        self.unsynced.names = kept;
        self.forget_safe_names();
    }
}

/// The search's choice for one change: 0 if it survives. `size` is that of a write.
fn fate(machine: &mut Machine, author: Author, size: usize) -> u32 {
    let record = machine.record();
    let point = Point {
        decision: Decision::Power,
        key: record.tasks[record.nodes[author.node].root].key,
        nth: author.nth,
    };
    let size = size.min(1 << 30) as u32;
    let ways = BTreeSet::from([1, size / 2 + 1, size + 1]);
    machine.choose(point, size, ways.into_iter().collect())
}

fn report(machine: &mut Machine, author: Author, what: String, lacks: String) {
    if let Some(line) = machine.log(author.task, LineKind::File, |_| format!("loses {what}")) {
        line.choice = true;
        let stack = author.stack;
        machine
            .record_mut()
            .losses
            .push(Loss { what, lacks, stack });
    }
}

impl Kernel {
    /// The node has died, so its locks and mappings go. With `loses_power`, so may what it has not
    /// synced, and what earlier nodes of its name have not.
    pub(crate) fn cut_off_from_disk(
        &mut self,
        machine: &mut Machine,
        node: NodeId,
        loses_power: bool,
    ) {
        self.drop_locks_of_node(node);
        let hosts = Vec::from_iter(machine.record().nodes.iter().map(|node| node.host));
        let is_cut_off = |author: &Author| author.node <= node && hosts[author.node] == hosts[node];
        let mut result = self.disk.unmap_all_of(machine, node);
        if loses_power {
            self.disk.lose_names(machine, &is_cut_off);
            for id in self.disk.unsynced.files.clone() {
                // No reader can tell what has become of a file that has no name.
                if self.disk.is_named(id) {
                    result = result.and_then(|()| self.disk.lose_writes(machine, id, &is_cut_off));
                }
            }
        }
        if let Err(errno) = result {
            let advice = format!(
                "A real file that the run had changed cannot be read: {}.",
                std::io::Error::from(errno)
            );
            machine.escaped(
                0,
                "the lab cannot work out what a node's death leaves on its disk",
                &advice,
                None,
            );
        }
    }
}
