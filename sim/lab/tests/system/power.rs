//! Crashes, power failures and full disks. Each fault is found, and each repair passes.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use lastorders::{Kind, Lab, Node, Outcome, Sim};

use crate::support::*;

/// `work` counts what it has vouched for. `check` gets that count, once all is quiet.
fn search(
    lab: Lab,
    fault: fn(&Node),
    work: impl Fn(&Path, &AtomicUsize) -> io::Result<()> + Copy + Send + Sync + 'static,
    check: impl Fn(&Path, usize) + Copy + Send + Sync + 'static,
) -> Outcome {
    lab.explore(move |sim: Sim| async move {
        let (folder, vouched) = (folder(), Arc::new(AtomicUsize::new(0)));
        fs::write(folder.join("state"), "old").unwrap();
        let own = (folder.clone(), vouched.clone());
        fault(&sim.server("app", |_| async move { work(&own.0, &own.1) }));
        sim.at_end(move || check(&folder, vouched.load(SeqCst)));
    })
}

fn replace(lab: Lab, fault: fn(&Node), syncs_file: bool, syncs_folder: bool) -> Outcome {
    let work = move |folder: &Path, vouched: &AtomicUsize| {
        let mut file = File::create(folder.join("state.new"))?;
        file.write_all(b"new")?;
        if syncs_file {
            file.sync_all()?;
        }
        fs::rename(folder.join("state.new"), folder.join("state"))?;
        if syncs_folder {
            File::open(folder)?.sync_all()?;
        }
        vouched.store(1, SeqCst);
        Ok(())
    };
    search(lab, fault, work, |folder, vouched| {
        let state = fs::read_to_string(folder.join("state")).unwrap();
        assert!(["old", "new"][vouched..].contains(&&*state), "{state:?}");
    })
}

#[test]
fn a_rename_with_no_sync_of_the_file() {
    for lab in [lab(), lab().exhaustive(0)] {
        let report = assert_only(
            &replace(lab, Node::lose_power_sometime, false, true),
            Kind::Panic,
        );
        assert_says(&report, "the write of 3 bytes to data/state, at ");
        assert_says(&report, "a sync of the file data/state");
    }
}

#[test]
fn a_rename_with_no_sync_of_the_folder() {
    let report = assert_only(
        &replace(lab(), Node::lose_power_sometime, true, false),
        Kind::Panic,
    );
    assert_says(&report, "the rename of data/state.new to data/state, at ");
    assert_says(&report, "a sync of the folder");
}

#[test]
fn a_rename_with_both_syncs() {
    assert_clean(&replace(
        lab().runs(REPAIR_RUNS),
        Node::lose_power_sometime,
        true,
        true,
    ));
    let proof = replace(lab().exhaustive(1), Node::lose_power_sometime, true, true);
    assert_clean(&proof);
    assert!(proof.is_complete(), "{proof}");
}

#[test]
fn a_crash_loses_no_data_but_can_fall_between_two_calls() {
    assert_clean(&replace(lab(), Node::crash_sometime, false, false));
    let in_place = |folder: &Path, _: &AtomicUsize| fs::write(folder.join("state"), "new");
    let is_whole = |folder: &Path, _| assert_eq!(fs::read(folder.join("state")).unwrap().len(), 3);
    assert_says(
        assert_only(
            &search(lab(), Node::crash_sometime, in_place, is_whole),
            Kind::Panic,
        ),
        "empties data/state",
    );
}

#[test]
fn an_append_that_is_torn() {
    const RECORD: &[u8] = b"<record>";
    let append = |folder: &Path, vouched: &AtomicUsize| {
        let mut log = File::options().append(true).open(folder.join("state"))?;
        (0..2).try_for_each(|_| {
            log.write_all(RECORD)?;
            log.sync_data()?;
            vouched.fetch_add(1, SeqCst);
            Ok(())
        })
    };
    let recover = |drops_the_tail: bool| {
        move |folder: &Path, vouched| {
            let log = fs::read(folder.join("state")).unwrap();
            let records = log[3..].chunks(RECORD.len());
            let whole = records
                .clone()
                .take_while(|record| *record == RECORD)
                .count();
            assert!(whole >= vouched && (drops_the_tail || whole == records.len()));
        }
    };
    let report = assert_only(
        &search(lab(), Node::lose_power_sometime, append, recover(false)),
        Kind::Panic,
    );
    assert_says(&report, " of the write of 8 bytes to data/state");
    assert_clean(&search(
        lab().runs(REPAIR_RUNS),
        Node::lose_power_sometime,
        append,
        recover(true),
    ));
}

#[test]
fn a_store_through_a_mapping_needs_its_sync() {
    let store = |syncs: bool| {
        move |folder: &Path, vouched: &AtomicUsize| {
            let file = File::options()
                .read(true)
                .write(true)
                .open(folder.join("state"))?;
            let (access, fd) = (
                libc::PROT_READ | libc::PROT_WRITE,
                std::os::fd::AsRawFd::as_raw_fd(&file),
            );
            // SAFETY: the mapping is new, and the file has three bytes.
            unsafe {
                let start = libc::mmap(std::ptr::null_mut(), 3, access, libc::MAP_SHARED, fd, 0);
                if start == libc::MAP_FAILED {
                    return Err(io::Error::last_os_error());
                }
                start.cast::<[u8; 3]>().write(*b"new");
                if syncs && libc::msync(start, 3, libc::MS_SYNC) != 0 {
                    return Err(io::Error::last_os_error());
                }
            }
            vouched.store(1, SeqCst);
            Ok(())
        }
    };
    let check = |folder: &Path, vouched| {
        assert!(vouched == 0 || fs::read(folder.join("state")).unwrap() == b"new")
    };
    assert_only(
        &search(lab(), Node::lose_power_sometime, store(false), check),
        Kind::Panic,
    );
    assert_clean(&search(
        lab(),
        Node::lose_power_sometime,
        store(true),
        check,
    ));
}

#[test]
fn a_full_disk_during_the_last_flush() {
    let save = |checks: bool| {
        move |folder: &Path, vouched: &AtomicUsize| {
            let mut out =
                io::BufWriter::new(File::options().append(true).open(folder.join("state"))?);
            out.write_all(b"er")?;
            // A drop flushes too, and keeps its error to itself.
            if !checks || out.flush().is_ok() {
                drop(out);
                vouched.store(1, SeqCst);
            }
            Ok(())
        }
    };
    let check = |folder: &Path, vouched| {
        assert!(vouched == 0 || fs::read(folder.join("state")).unwrap() == b"older")
    };
    let report = assert_only(
        &search(lab(), Node::fill_disk_sometime, save(false), check),
        Kind::Panic,
    );
    assert_says(&report, "finds the disk full");
    assert_clean(&search(
        lab().runs(REPAIR_RUNS),
        Node::fill_disk_sometime,
        save(true),
        check,
    ));
}

struct PidFile(
    PathBuf,
    #[allow(dead_code, reason = "it holds the lock")] File,
);

impl PidFile {
    fn take(path: PathBuf, locks: bool) -> io::Result<Self> {
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .create_new(!locks)
            .open(&path)?;
        if locks {
            rustix::fs::flock(&file, rustix::fs::FlockOperation::NonBlockingLockExclusive)?;
        }
        Ok(Self(path, file))
    }
}

impl Drop for PidFile {
    fn drop(&mut self) {
        fs::remove_file(&self.0).unwrap();
    }
}

#[test]
fn a_pid_file_that_a_crash_leaves() {
    let restart = |locks: bool| {
        move |sim: Sim| async move {
            let path = folder().join("pid");
            let start = || {
                let path = path.clone();
                sim.server("app", move |stop| async move {
                    let _held = PidFile::take(path, locks)?;
                    stop.await;
                    io::Result::Ok(())
                })
            };
            let first = start();
            sim.moment("the crash").await;
            first.crash();
            start();
        }
    };
    assert_says(
        assert_only(&lab().explore(restart(false)), Kind::Panic),
        "File exists",
    );
    assert_clean(&lab().runs(REPAIR_RUNS).explore(restart(true)));
}

#[test]
fn a_power_failure_takes_only_its_own_machines_writes() {
    let outcome = lab().explore(|sim: Sim| async move {
        let folder = folder();
        let write = |node: &'static str, name: &str| {
            let path = folder.join(name);
            sim.client(node, async move { fs::write(path, "bytes") })
        };
        let (earlier, _) = (write("app", "earlier"), write("other", "others"));
        tokio::time::sleep(secs(2)).await;
        earlier.crash();
        write("app", "later").lose_power();
        let has = |name| fs::read(folder.join(name)).is_ok_and(|bytes| bytes == b"bytes");
        assert!(has("others"));
        sim.reached(if has("earlier") { "kept" } else { "lost" });
    });
    assert_clean(&outcome);
    assert!(
        outcome.reached("kept") > 0 && outcome.reached("lost") > 0,
        "{outcome}"
    );
}
