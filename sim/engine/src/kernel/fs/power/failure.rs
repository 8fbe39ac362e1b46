//! What a power failure makes of the changes that have not been synced.

use std::collections::{BTreeSet, VecDeque};

use lastorders_format::text::counted;
use lastorders_os::Errno;

use super::{Author, Change, Edit, Undo};
use crate::kernel::Kernel;
use crate::kernel::fs::Disk;
use crate::kernel::fs::content::{Content, PAGE};
use crate::kernel::fs::tree::InodeId;
use crate::machine::Machine;
use crate::trace::{Decision, LineKind, Loss, NodeId, Point};

const SECTOR: u64 = 512;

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
        for offset in content.stored_pages().map(|page| page * PAGE) {
            let bytes = content.read(&mut self.real, offset, PAGE as usize)?;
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
