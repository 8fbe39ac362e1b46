//! Ordinary programs behave in a run as they do outside one.

use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{fs, thread};

use lastorders::Kind;

use crate::support::*;

fn printed(mut command: Command) -> io::Result<String> {
    let output = command.output()?;
    let [out, errors] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ok(format!("{out}{errors}{}", output.status))
}

/// Each prints the same in every order. Those with a folder begin in a new one.
const SCRIPTS: [&str; 14] = [
    "echo out; echo errors >&2; exit 3",
    "printf 'b\\na\\nb\\n' | sort | uniq -c | head -n 1",
    "yes | head -n 2",
    "seq 100000 | cat | wc -l",
    "mkdir -p a/b && echo x > a/b/f && cp -r a c && mv c/b/f c/g && ln -s g c/l && cat c/l && ls -R c && rm -r a c && ls",
    "printf '#!/bin/sh\\necho script $1' > s && chmod +x s && ./s word",
    "cp /bin/echo mine && ./mine copied",
    "trap 'echo caught; exit 7' TERM; kill $$; echo missed",
    "sleep 30 & kill $!; wait $! 2>/dev/null; echo $?",
    "timeout 0.01 sleep 30; echo $?",
    "no-such-program 2>/dev/null; echo $?; (exit 5); echo $?",
    "exec 3> f; echo three >&3; exec 3>&-; cat f /dev/stdin < f",
    "mkfifo p; echo through > p & cat p; wait",
    "kill -SEGV $$",
];

#[test]
fn scripts_print_what_they_do_natively() {
    for script in SCRIPTS {
        let run = move |folder: &std::path::Path| {
            let mut command = sh(script);
            command.current_dir(folder).env("LC_ALL", "C");
            printed(command).map(|text| text.replace(" (core dumped)", ""))
        };
        let native = run(tempfile::tempdir().unwrap().path()).unwrap();
        always_works(
            lab().runs(4).profile(lastorders::Profile::Calm),
            move || {
                assert_eq!(run(&folder())?, native, "{script}");
                Ok(())
            },
        );
    }
}

#[test]
fn git_keeps_a_repository() {
    always_works(lab().runs(2), || {
        let mut git = sh(
            "git init -q . && echo text > file && git add file && git commit -qm first && git show HEAD:file && git status -s",
        );
        git.current_dir(folder())
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env("GIT_CONFIG_NOSYSTEM", "1");
        for who in ["AUTHOR", "COMMITTER"] {
            git.env(format!("GIT_{who}_NAME"), "test")
                .env(format!("GIT_{who}_EMAIL"), "test@localhost");
        }
        git.args(["--"]).env(
            "GIT_CONFIG_PARAMETERS",
            "'init.defaultBranch=main' 'maintenance.auto=false'",
        );
        assert_eq!(printed(git)?, "text\nexit status: 0");
        Ok(())
    });
}

#[test]
fn a_child_has_the_runs_clock_and_files() {
    always_works(lab().runs(5), || {
        let (path, began) = (folder().join("note"), Instant::now());
        fs::write(&path, "private")?;
        let mut script = sh("sleep 40; cat \"$0\"; echo answered > \"$0\"; date +%s");
        script.arg(&path);
        let (text, now) = (
            printed(script)?,
            std::time::UNIX_EPOCH.elapsed().unwrap().as_secs(),
        );
        let theirs: u64 = text
            .strip_prefix("private")
            .unwrap()
            .lines()
            .next()
            .unwrap()
            .parse()
            .unwrap();
        assert!(began.elapsed() >= secs(40) && now - theirs <= 2);
        assert_eq!(fs::read_to_string(path)?, "answered\n");
        Ok(())
    });
}

#[test]
#[ignore = "a program that other tests start"]
fn threads_that_count() {
    let count = std::sync::Mutex::new(0);
    thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(|| *count.lock().unwrap() += 1))));
    println!("counted {}", count.lock().unwrap());
}

#[test]
#[ignore = "a program that other tests start"]
fn a_crash() {
    if is_a_program() {
        // SAFETY: it is not. This is here to end the process.
        unsafe { std::ptr::dangling_mut::<u8>().write_volatile(1) };
    }
}

#[test]
fn a_rust_program_with_threads_and_one_that_crashes() {
    always_works(lab().runs(10), || {
        assert_says(
            &printed(own_program("children::threads_that_count"))?,
            "counted 3",
        );
        assert_eq!(
            own_program("children::a_crash").output()?.status.signal(),
            Some(libc::SIGSEGV)
        );
        Ok(())
    });
}

#[test]
fn std_starts_children_in_every_way() {
    always_works(lab().runs(10), || {
        let missing = Command::new("no-such-program").spawn().unwrap_err();
        assert_eq!(missing.kind(), io::ErrorKind::NotFound);

        // With a closure to run, std forks.
        let mut forked = sh("cat; kill -INT 0");
        // SAFETY: the closure makes one system call.
        unsafe {
            forked.pre_exec(|| {
                (libc::setsid() > 0)
                    .then_some(())
                    .ok_or_else(io::Error::last_os_error)
            })
        };
        let mut child = forked
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        child.stdin.take().unwrap().write_all(b"echoed")?;
        let output = child.wait_with_output()?;
        assert_eq!(
            (&output.stdout[..], output.status.signal()),
            (&b"echoed"[..], Some(libc::SIGINT))
        );

        let mut sleeper = Command::new("sleep").arg("1000").process_group(0).spawn()?;
        assert_eq!(sleeper.try_wait()?, None);
        sleeper.kill()?;
        assert_eq!(sleeper.wait()?.signal(), Some(libc::SIGKILL));
        Ok(())
    });
}

#[test]
fn many_open_descriptors_do_not_stop_a_spawn() {
    always_works(lab().runs(1), || {
        let _held = (0..300)
            .map(|_| io::pipe())
            .collect::<io::Result<Vec<_>>>()?;
        assert_eq!(printed(sh("echo high"))?, "high\nexit status: 0");
        Ok(())
    });
}

#[test]
fn tokio_waits_kills_and_hears_sigchld() {
    use tokio::process::Command;
    use tokio::signal::unix::{SignalKind, signal};
    let outcome = lab()
        .runs(30)
        .must_reach("the end")
        .explore(server(|sim| async move {
            let mut ended = signal(SignalKind::child())?;
            let output = Command::from(sh("sleep 5; echo late")).output().await?;
            assert_eq!(
                (output.stdout, ended.recv().await),
                (b"late\n".to_vec(), Some(()))
            );
            drop(
                Command::new("sleep")
                    .arg("1000")
                    .kill_on_drop(true)
                    .spawn()?,
            );
            sim.reached("the end");
            io::Result::Ok(())
        }));
    assert_clean(&outcome);
}

#[test]
fn a_program_that_cannot_be_hosted_is_never_started() {
    let real = tempfile::tempdir().unwrap();
    // It is marked as setuid, or has no loader to name, and would leave a real file.
    let program = fs::read("/bin/touch").unwrap();
    let mut without_a_loader = program.clone();
    without_a_loader[56..58].fill(0);
    for (why, bytes, mode) in [
        ("setuid", program, 0o4755),
        ("statically linked", without_a_loader, 0o755),
    ] {
        let path = real.path().join("special");
        fs::write(&path, bytes).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
        let outcome = lab().runs(1).explore(server(move |_| {
            let _ = Command::new(&path).arg(path.with_extension("ran")).status();
            async {}
        }));
        let report = assert_only(&outcome, Kind::Uncontrolled);
        assert_says(&report, "special");
        assert_says(&report, why);
    }
    assert_eq!(fs::read_dir(&real).unwrap().count(), 1);
}

#[test]
fn a_child_needs_an_isolated_run() {
    let outcome = lab()
        .runs(1)
        .isolate(false)
        .explore(server(|_| async { drop(sh("true").status()) }));
    assert_says(
        assert_only(&outcome, Kind::Uncontrolled),
        "the code starts a process",
    );
}

#[test]
#[ignore = "a program that other tests start"]
fn a_search_whose_child_never_ends() {
    if let Ok(mark) = std::env::var("MARK") {
        let _ = lab().runs(1).watchdog(secs(600)).explore(server(move |_| {
            std::future::ready(
                sh("sleep 1 & while :; do :; done")
                    .arg(&mark)
                    .status()
                    .map(drop),
            )
        }));
    }
}

#[test]
fn no_real_process_outlives_a_search_that_is_killed() {
    let mark = format!("mark-{}", uuid::Uuid::new_v4());
    let marked = || {
        let has_mark = |entry: &fs::DirEntry| {
            let mut words = String::new();
            let _ = fs::File::open(entry.path().join("cmdline"))
                .and_then(|mut file| file.read_to_string(&mut words));
            words.contains(&mark)
        };
        fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter(has_mark)
            .count()
    };
    let await_count = |count| {
        let began = Instant::now();
        while marked() != count {
            assert!(
                began.elapsed() < secs(120),
                "{} processes, not {count}",
                marked()
            );
            thread::sleep(ms(10));
        }
    };
    let mut search = own_program("children::a_search_whose_child_never_ends");
    let mut search = search
        .env("MARK", &mark)
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    await_count(2);
    search.kill().unwrap();
    search.wait().unwrap();
    await_count(0);
}

#[test]
fn a_child_that_writes_to_nowhere_for_ever_lets_time_pass() {
    always_works(lab().runs(5), || {
        let mut child = Command::new("yes").stdout(Stdio::null()).spawn()?;
        std::thread::sleep(ms(100));
        child.kill()?;
        assert_eq!(child.wait()?.signal(), Some(libc::SIGKILL));
        Ok(())
    });
}

#[test]
#[ignore = "a program that other tests start"]
fn an_exec_beside_new_threads() {
    if is_a_program() {
        let _threads = [(); 2].map(|()| thread::spawn(thread::park));
        panic!("{}", Command::new("true").exec());
    }
}

#[test]
fn an_exec_ends_the_threads_that_have_yet_to_run() {
    always_works(lab().runs(20), || {
        let mut program = own_program("children::an_exec_beside_new_threads");
        assert!(program.status()?.success());
        Ok(())
    });
}
