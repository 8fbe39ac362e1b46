use std::os::unix::process::CommandExt;

use rustix::process::{Pid, Signal, kill_process_group};

use crate::harness::{CHECKER, eventually, expect, http, stdio};

#[test]
fn survivors_are_found_though_detached() {
    let case = |args, flags| {
        stdio(
            &format!("--era legacy --exit-timeout 1 --only {args}"),
            flags,
        )
    };
    expect([
        (case("orphans --call spawn", "orphans"), "warn", "sleep 600"),
        (case("orphans", "helper orphans"), "warn", "sleep 600"),
        (
            case("orphans --call spawn", "dies-on-term"),
            "warn",
            "on SIGTERM",
        ),
        (
            case("orphans --call spawn-while-running", "orphans drops-calls"),
            "warn",
            "during a call",
        ),
        (case("orphans --call spawn", ""), "pass", "none"),
        (
            case("orphans", "ignore-eof ignore-term"),
            "skip",
            "did not exit",
        ),
        // The orphan holds stdout open, and the server has exited all the same.
        (
            case("eof-after-call --call spawn", "orphans"),
            "pass",
            "status 0",
        ),
    ]);
}

#[test]
fn wrappers_change_no_verdict() {
    const SHELL: &str = r#""$@"; exit $?"#;
    const DAEMON: &str = r#"exec 3<&0; "$@" <&3 3<&- &"#;
    let args = "--era legacy --only sigterm,sigint --cleanup-file cleaned";
    expect([
        (
            stdio(args, "helper").wrapped(SHELL).wrapped(SHELL),
            "pass",
            "cleanup ran",
        ),
        (http(args, "helper").wrapped(SHELL), "pass", "cleanup ran"),
        (
            stdio("--era legacy --only sigterm,orphans", "dies-on-term").wrapped(SHELL),
            "pass",
            "",
        ),
        (
            stdio(
                "--era legacy --only sigterm --exit-timeout 1",
                "ignore-term",
            )
            .wrapped(SHELL),
            "warn",
            "mock.py",
        ),
        (
            stdio(
                "--era legacy --only sigterm,eof-idle",
                "crash-on-term crash-on-eof",
            )
            .wrapped(r#""$@"; exit 0"#),
            "warn",
            "status 3",
        ),
        (
            stdio("--era legacy --only sigterm", "dies-on-term").wrapped(r#""$@" || exit 1"#),
            "pass",
            "signal 15",
        ),
        (
            stdio("--era legacy --only sigterm", "").wrapped(r#""$@"; exec sleep 600"#),
            "pass",
            "signal 15",
        ),
        (
            stdio("--era legacy --only eof-idle,eof-burst,sigterm", "").wrapped(DAEMON),
            "pass",
            "",
        ),
        (
            stdio(
                "--era legacy --only eof-idle --exit-timeout 1",
                "ignore-eof",
            )
            .wrapped(DAEMON),
            "warn",
            "still running",
        ),
    ]);
}

#[test]
fn quirks_raise_no_false_alarm() {
    let args = "--only eof-idle,sigterm";
    expect([
        (stdio(args, "chatty"), "pass", ""),
        (
            stdio("--era legacy --only eof-idle,sigterm --exit-timeout 1", "")
                .wrapped(r#"sleep 2; exec "$@""#),
            "pass",
            "",
        ),
        (stdio(args, "lock=1"), "pass", ""),
        (
            stdio("--era modern --only eof-burst", "replaced"),
            "pass",
            "",
        ),
        (stdio("--era modern --only eof-burst", "lock=0"), "pass", ""),
    ]);
    assert!(
        stdio(args, "banner")
            .run()
            .is("pass", "")
            .stderr
            .contains("banners and logs to stderr")
    );
}

#[test]
fn an_ignored_sigint_is_not_inherited() {
    let case = stdio("--era legacy --only sigint", "");
    let output = case
        .command(&["sh", "-c", r#"trap '' INT; exec "$0" "$@""#, CHECKER])
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn nothing_is_left_when_the_checker_is_stopped() {
    for (signal, code) in [
        (Signal::INT, Some(130)),
        (Signal::TERM, Some(143)),
        (Signal::KILL, None),
    ] {
        let case = http(
            "--era legacy --only post-drains --call endless",
            "helper ignore-term",
        );
        let checker = case.command(&[CHECKER]).process_group(0).spawn().unwrap();
        eventually(|| case.seen().contains("call endless"));
        // To the whole group, as a terminal does.
        kill_process_group(Pid::from_child(&checker), signal).unwrap();
        let output = checker.wait_with_output().unwrap();
        assert_eq!(output.status.code(), code);
        if code.is_some() {
            assert_eq!(case.processes(), [""; 0]);
            assert!(case.seen().contains("deleted"));
            assert!(String::from_utf8_lossy(&output.stderr).contains("interrupted"));
        }
        eventually(|| case.processes().is_empty());
    }
}
