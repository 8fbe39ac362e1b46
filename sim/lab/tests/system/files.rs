//! The private view, and races on files.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use lastorders::{Kind, Sim};
use tokio::io::AsyncWriteExt;

use crate::support::*;

fn listing(folder: &Path) -> Vec<(String, String)> {
    let entry = |entry: io::Result<fs::DirEntry>| {
        let entry = entry.unwrap();
        (
            entry.file_name().into_string().unwrap(),
            fs::read_to_string(entry.path()).unwrap(),
        )
    };
    let mut all = Vec::from_iter(fs::read_dir(folder).unwrap().map(entry));
    all.sort();
    all
}

#[test]
fn every_run_starts_from_the_real_files_and_leaves_them_alone() {
    let real = tempfile::tempdir().unwrap();
    for name in ["changed", "removed", "renamed", "held"] {
        fs::write(real.path().join(name), name).unwrap();
    }
    let (before, held) = (
        listing(real.path()),
        File::options()
            .append(true)
            .open(real.path().join("held"))
            .unwrap(),
    );
    let (root, held, expected) = (real.path().to_owned(), Arc::new(held), before.clone());
    let wreck = move || {
        assert_eq!(listing(&root), expected);
        fs::write(root.join("changed"), "new")?;
        fs::remove_file(root.join("removed"))?;
        fs::rename(root.join("renamed"), root.join("made"))?;
        (&*held).write_all(b" open")?;
        assert_eq!(fs::read_to_string(root.join("held"))?, "held open");
        Ok(())
    };
    for lab in [
        lab(),
        lab().isolate(false),
        lastorders::__private::always_forking(lab()),
    ] {
        always_works(lab.runs(10), wreck.clone());
    }
    let endings: [fn(); 2] = [|| std::process::abort(), std::thread::park];
    for ending in endings {
        let wreck = wreck.clone();
        let outcome = lab().runs(2).explore(server(move |_| {
            std::future::ready(wreck().map(|()| ending()))
        }));
        assert_eq!(outcome.findings().len(), 1, "{outcome}");
    }
    assert_eq!(listing(real.path()), before);
}

#[test]
fn a_run_with_files_needs_no_fork() {
    let rewound = always_works(lab().runs(100), || {
        fs::write(folder().join("file"), "bytes")
    });
    assert_eq!(rewound, 100);
}

#[test]
fn a_huge_file_is_not_copied_to_be_read_or_changed() {
    // It is far over what a run may write, and takes no real space.
    const LENGTH: u64 = 64 << 30;
    let real = tempfile::NamedTempFile::new().unwrap();
    real.as_file().write_all_at(b"end", LENGTH).unwrap();
    let path = real.path().to_owned();
    always_works(lab().runs(3), move || {
        let (file, mut bytes) = (File::options().read(true).write(true).open(&path)?, [0; 3]);
        file.write_all_at(b"E", LENGTH)?;
        file.read_exact_at(&mut bytes, LENGTH)?;
        assert_eq!(&bytes, b"End");
        Ok(())
    });
}

#[test]
fn a_write_past_the_limit_is_refused() {
    let outcome = lab().runs(1).explore(server(|_| async {
        // The pages of such a block are never touched.
        let _ = fs::write(folder().join("huge"), vec![0; (2 << 30) + 1]);
    }));
    assert_says(
        assert_only(&outcome, Kind::Uncontrolled),
        "over 2 GiB of files",
    );
}

#[test]
fn times_follow_the_runs_clock() {
    always_works(lab().runs(10), || {
        let (path, before) = (folder().join("file"), SystemTime::now());
        std::thread::sleep(secs(30));
        fs::write(&path, "bytes")?;
        let modified = fs::metadata(&path)?.modified()?;
        assert!((before + secs(30)..=SystemTime::now()).contains(&modified));
        Ok(())
    });
}

#[test]
fn a_listing_comes_in_any_order() {
    let first_is_a = |sorts: bool| {
        lab().explore(server(move |_| async move {
            let folder = folder();
            ["a", "b"]
                .iter()
                .try_for_each(|name| fs::write(folder.join(name), ""))?;
            let mut names = Vec::from_iter(
                fs::read_dir(folder)?
                    .flatten()
                    .map(|entry| entry.file_name()),
            );
            if sorts {
                names.sort();
            }
            assert_eq!(names[0], "a");
            io::Result::Ok(())
        }))
    };
    let outcome = first_is_a(false);
    assert_says(assert_only(&outcome, Kind::Panic), "lists ");
    assert!(outcome.findings()[0].failing_runs() < outcome.runs());
    assert_clean(&first_is_a(true));
}

/// Two nodes each take a lock file, in one poll.
fn take_the_lock_file(is_atomic: bool) -> impl Fn(Sim) -> std::future::Ready<()> {
    move |sim| {
        let (path, owners) = (folder().join("lock"), Arc::new(std::sync::Mutex::new(0)));
        for name in ["one", "other"] {
            let (path, owners) = (path.clone(), owners.clone());
            sim.server(name, |_| async move {
                let is_mine = match is_atomic {
                    true => File::create_new(&path).is_ok(),
                    false => !path.exists() && File::create(&path).is_ok(),
                };
                *owners.lock().unwrap() += u32::from(is_mine);
            });
        }
        sim.at_end(move || assert_eq!(*owners.lock().unwrap(), 1));
        std::future::ready(())
    }
}

#[test]
fn a_check_before_a_create_is_found_and_its_repair_proved() {
    for lab in [lab(), lab().exhaustive(2)] {
        let report = assert_only(&lab.explore(take_the_lock_file(false)), Kind::Panic);
        assert_says(&report, "finds no data/lock");
        assert_says(&report, "files.rs:");
    }
    let proof = lab().exhaustive(2).explore(take_the_lock_file(true));
    assert_clean(&proof);
    assert!(proof.is_complete(), "{proof}");
}

#[test]
fn a_lock_is_waited_for() {
    always_works(lab(), || {
        let path = folder().join("count");
        fs::write(&path, "0")?;
        let add_one = || {
            let lock = File::open(&path)?;
            rustix::fs::flock(&lock, rustix::fs::FlockOperation::LockExclusive)?;
            let count: u32 = fs::read_to_string(&path)?.parse().unwrap();
            std::thread::sleep(ms(1));
            fs::write(&path, (count + 1).to_string())
        };
        std::thread::scope(|scope| {
            [scope.spawn(add_one), scope.spawn(add_one)].map(|it| it.join().unwrap().unwrap())
        });
        assert_eq!(fs::read_to_string(&path)?, "2");
        Ok(())
    });
}

#[test]
fn a_tokio_file_that_is_not_flushed() {
    let write_then_read = |flushes: bool| {
        server(move |_| async move {
            let path = folder().join("journal");
            let mut file = tokio::fs::File::create(&path).await?;
            file.write_all(b"order").await?;
            if flushes {
                file.flush().await?;
            }
            drop(file);
            assert_eq!(fs::read(&path)?, b"order");
            io::Result::Ok(())
        })
    };
    let lab = || lab().grace(secs(1));
    assert_says(
        assert_only(&lab().explore(write_then_read(false)), Kind::Panic),
        "reads 0 bytes from data/journal",
    );
    assert_clean(&lab().runs(REPAIR_RUNS).explore(write_then_read(true)));
}

#[test]
fn a_buffered_writer_that_is_dropped_at_the_stop() {
    let journal = |flushes: bool| {
        move |sim: Sim| async move {
            let (path, accepted) = (
                folder().join("journal"),
                Arc::new(std::sync::Mutex::new(String::new())),
            );
            let (own_path, own_accepted) = (path.clone(), accepted.clone());
            sim.server("app", |stop| async move {
                let mut out = tokio::io::BufWriter::new(tokio::fs::File::create(own_path).await?);
                while !stop.is_set() && own_accepted.lock().unwrap().len() < 3 {
                    out.write_all(b"x").await?;
                    own_accepted.lock().unwrap().push('x');
                    tokio::time::sleep(ms(1)).await;
                }
                if flushes || !stop.is_set() {
                    out.flush().await
                } else {
                    Ok(())
                }
            });
            sim.at_end(move || {
                assert_eq!(fs::read_to_string(path).unwrap(), *accepted.lock().unwrap())
            });
        }
    };
    let lab = || lab().grace(secs(1));
    let report = assert_only(&lab().explore(journal(false)), Kind::Panic);
    assert_says(&report, "writes 3 bytes to data/journal at ");
    assert_clean(&lab().runs(REPAIR_RUNS).explore(journal(true)));
}

#[test]
fn a_replay_gives_a_copy_of_the_files_as_they_were_at_the_panic() {
    if is_a_program() {
        return lab().runs(1).check(server(|_| async {
            let guard = tempfile::tempdir_in("/tmp").unwrap();
            fs::write(guard.path().join("evidence"), "half").unwrap();
            panic!("the guard now removes it");
        }));
    }
    let test = |variables: &[(&str, &str)]| {
        let mut command = std::process::Command::new(std::env::current_exe().unwrap());
        command.args([
            "--exact",
            "files::a_replay_gives_a_copy_of_the_files_as_they_were_at_the_panic",
        ]);
        command
            .envs([("AS_A_PROGRAM", "1"), ("CI", "1")])
            .envs(variables.iter().copied());
        let workspace = tempfile::tempdir().unwrap();
        String::from_utf8(
            command
                .env("CARGO_MANIFEST_DIR", workspace.path())
                .output()
                .unwrap()
                .stdout,
        )
        .unwrap()
    };
    let (report, copy) = (test(&[]), tempfile::tempdir().unwrap());
    let token = report
        .split_once("LASTORDERS_REPLAY=")
        .unwrap()
        .1
        .split(' ')
        .next()
        .unwrap();
    let asked = [
        ("LASTORDERS_REPLAY", token),
        ("LASTORDERS_FILES", copy.path().to_str().unwrap()),
    ];
    assert_says(test(&asked), "has the 1 file that the run changed");
    let inner = fs::read_dir(copy.path().join("tmp"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap();
    assert_eq!(listing(&inner.path()), [("evidence".into(), "half".into())]);
    assert_says(test(&asked), "it is not empty");
}

/// The reader's busy wait must give way at the same points in every replay.
#[test]
fn a_poll_of_a_file_that_is_written_in_two_parts() {
    let search = |at_least: usize| {
        lab()
            .runs(200)
            .parallel(true)
            .explore(move |_: Sim| async move {
                let path = folder().join("note");
                let mut file = fs::File::create(&path).unwrap();
                let reader = tokio::spawn(async move {
                    loop {
                        let note = fs::read_to_string(&path).unwrap();
                        if note.len() >= at_least {
                            break note;
                        }
                    }
                });
                tokio::spawn(async move { ["a", "b"].map(|part| file.write_all(part.as_bytes())) });
                assert_eq!(reader.await.unwrap(), "ab");
            })
    };
    assert_only(&search(1), Kind::Panic);
    assert_clean(&search(2));
}
