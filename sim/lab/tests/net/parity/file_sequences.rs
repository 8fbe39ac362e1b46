//! Seeded sequences of calls on a few names and descriptors in one folder.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, symlink};
use std::path::Path;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestError, TestRunner};

use super::*;

const NAMES: [&str; 14] = [
    "a", "a", "b", "b", "d", "d", "e", "d/a", "d/e", "d/e/a", "a/", "d/", "d/.", "d/../b",
];
const FLAGS: [i32; 9] = {
    use libc::{O_APPEND, O_CREAT, O_DIRECTORY, O_EXCL, O_NOFOLLOW, O_TRUNC};
    [
        0,
        0,
        O_CREAT,
        O_CREAT,
        O_CREAT | O_EXCL,
        O_CREAT | O_TRUNC,
        O_CREAT | O_APPEND,
        O_DIRECTORY,
        O_NOFOLLOW,
    ]
};
/// Each process of the lab is slow to start, so one run makes many sequences.
const SEQUENCES_A_RUN: usize = 25;

type Name = &'static str;

#[derive(Clone, Copy, Debug)]
enum Step {
    Open(Name, (bool, bool), i32),
    MakeFolder(Name),
    Remove(Name),
    RemoveFolder(Name),
    Rename(Name, Name),
    Link(Name, Name),
    Symlink(Name, Name),
    Stat(Name),
    Write(usize),
    WriteAt(usize, u64),
    Read(usize),
    Seek(i64),
    Resize(u64),
    Lock(bool),
    Sync,
    Close,
}

fn steps() -> impl Strategy<Value = Vec<(usize, Step)>> {
    let (name, size) = (
        || select(&NAMES[..]),
        || select(&[0, 1, 5, 4_095, 4_097, 9_000][..]),
    );
    let access = select(&[(true, false), (false, true), (true, true), (true, true)][..]);
    let step = prop_oneof![
        6 => (name(), access, select(&FLAGS[..])).prop_map(|(name, access, flags)| Step::Open(name, access, flags)),
        3 => name().prop_map(Step::MakeFolder),
        1 => name().prop_map(Step::Remove),
        1 => name().prop_map(Step::RemoveFolder),
        3 => (name(), name()).prop_map(|(from, to)| Step::Rename(from, to)),
        1 => (name(), name()).prop_map(|(from, to)| Step::Link(from, to)),
        1 => (select(&["a", "b", "d", "e", "d/a"][..]), name()).prop_map(|(to, at)| Step::Symlink(to, at)),
        1 => name().prop_map(Step::Stat),
        3 => size().prop_map(Step::Write),
        1 => (size(), size()).prop_map(|(size, at)| Step::WriteAt(size, at as u64)),
        2 => size().prop_map(Step::Read),
        2 => (-6..6_i64).prop_map(Step::Seek),
        1 => size().prop_map(|size| Step::Resize(size as u64)),
        1 => any::<bool>().prop_map(Step::Lock),
        1 => Just(Step::Sync),
        1 => Just(Step::Close),
    ];
    prop::collection::vec((0..2_usize, step), 1..30)
}

fn summary(bytes: &[u8]) -> (usize, u64) {
    let sum = bytes
        .iter()
        .fold(0_u64, |sum, &byte| sum.wrapping_mul(31) ^ u64::from(byte));
    (bytes.len(), sum)
}

/// File systems differ in the size and the links of a folder.
fn described(status: fs::Metadata) -> (u32, Option<(u64, u64)>) {
    (
        status.mode() & libc::S_IFMT,
        (!status.is_dir()).then(|| (status.len(), status.nlink())),
    )
}

fn take(root: &Path, slot: &mut Option<File>, step: Step, nth: u8) -> Option<String> {
    let at = |name| root.join(name);
    let mut file = slot.as_ref();
    let is_a_folder = file.is_some_and(|file| file.metadata().unwrap().is_dir());
    Some(match step {
        Step::Open(name, (reads, writes), flags) => {
            let opened = File::options()
                .read(reads)
                .write(writes)
                .custom_flags(flags)
                .open(at(name));
            shown(opened.map(|file| drop(slot.replace(file))))
        }
        Step::MakeFolder(name) => shown(fs::create_dir(at(name))),
        Step::Remove(name) => shown(fs::remove_file(at(name))),
        Step::RemoveFolder(name) => shown(fs::remove_dir(at(name))),
        // Kernels differ in which of two errors comes first.
        Step::Rename(from, to)
            if to.ends_with('/') && from.starts_with(to)
                || from.ends_with('/') && to.starts_with(from) =>
        {
            return None;
        }
        Step::Rename(from, to) => shown(fs::rename(at(from), at(to))),
        Step::Link(from, to) => shown(fs::hard_link(at(from), at(to))),
        Step::Symlink(to, name) => shown(symlink(to, at(name))),
        Step::Stat(name) => shown(fs::metadata(at(name)).map(described)),
        Step::Write(size) => shown(file.as_mut()?.write(&vec![nth; size])),
        Step::WriteAt(size, at) => shown(file?.write_at(&vec![nth; size], at)),
        Step::Read(size) => {
            let mut bytes = vec![0; size.max(1)];
            shown(
                file.as_mut()?
                    .read(&mut bytes)
                    .map(|size| summary(&bytes[..size])),
            )
        }
        Step::Seek(_) if is_a_folder => return None,
        Step::Seek(by) => shown(file.as_mut()?.seek(SeekFrom::End(by))),
        Step::Resize(length) => shown(file?.set_len(length)),
        Step::Lock(is_exclusive) => {
            let how = if is_exclusive {
                libc::LOCK_EX
            } else {
                libc::LOCK_SH
            };
            // SAFETY: it takes plain numbers.
            shown(checked(unsafe {
                libc::flock(file?.as_raw_fd(), how | libc::LOCK_NB)
            }))
        }
        Step::Sync => shown(file?.sync_all()),
        Step::Close => shown(slot.take()?.metadata().map(described)),
    })
}

fn tree(folder: &Path) -> Vec<String> {
    let line = |entry: io::Result<fs::DirEntry>| {
        let entry = entry.unwrap();
        let inside = match entry.file_type().unwrap() {
            kind if kind.is_dir() => format!("{:?}", tree(&entry.path())),
            kind if kind.is_file() => format!("{:?}", summary(&fs::read(entry.path()).unwrap())),
            _ => shown(fs::read_link(entry.path())),
        };
        format!(
            "{:?} {:?} {inside}",
            entry.file_name(),
            described(entry.metadata().unwrap())
        )
    };
    let mut lines = Vec::from_iter(fs::read_dir(folder).unwrap().map(line));
    lines.sort();
    lines
}

/// What each step gives, and then what the folder holds.
fn results(root: &Path, steps: &[(usize, Step)]) -> Vec<String> {
    let mut slots = [None, None];
    let line = |(&(slot, step), nth)| {
        format!(
            "{step:?} on {slot}: {:?}",
            take(root, &mut slots[slot], step, nth)
        )
    };
    let mut lines = Vec::from_iter(steps.iter().zip(1..).map(line));
    lines.extend(tree(root));
    lines
}

/// The lab goes first, on files that are really there. Linux then finds them as they were.
#[test]
fn files() {
    let config = Config {
        cases: 40,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    };
    let batches = prop::collection::vec((any::<bool>(), steps()), SEQUENCES_A_RUN);
    let result = TestRunner::new(config).run(&batches, |batch| {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().to_owned();
        for (nth, (has_files, _)) in batch.iter().enumerate() {
            let own = root.join(nth.to_string());
            fs::create_dir(&own).unwrap();
            if *has_files {
                fs::create_dir(own.join("d")).unwrap();
                fs::write(own.join("a"), crate::support::pattern(5_000)).unwrap();
                fs::hard_link(own.join("a"), own.join("d/a")).unwrap();
            }
        }
        let all = move || {
            let each = |(nth, (_, steps)): (usize, &(bool, Vec<_>))| {
                results(&root.join(nth.to_string()), steps)
            };
            Vec::from_iter(batch.iter().enumerate().map(each))
        };
        for (simulated, real) in simulated(all.clone()).iter().zip(all()) {
            let agreed = real
                .iter()
                .zip(simulated)
                .take_while(|(real, simulated)| real == simulated)
                .count();
            let (before, differing) = (&real[..agreed], (real.get(agreed), simulated.get(agreed)));
            prop_assert!(
                real == *simulated,
                "after {before:#?}, Linux and then the lab: {differing:#?}"
            );
        }
        Ok(())
    });
    if let Err(TestError::Fail(why, _) | TestError::Abort(why)) = result {
        panic!("{why}");
    }
}
