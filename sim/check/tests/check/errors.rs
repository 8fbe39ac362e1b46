use std::io::ErrorKind;
use std::net::TcpListener;

use crate::harness::{CHECKER, free_address, http, stdio};

#[test]
fn a_command_that_cannot_start() {
    let run = stdio("", "")
        .instead(&["./absent"])
        .run()
        .could_not_run(&["./absent", "not found"]);
    assert!(run.json["error"].is_string() && run.checks().is_empty());
    stdio("", "")
        .instead(&["node server.js"])
        .run()
        .could_not_run(&["separate words"]);
    stdio("", "")
        .instead(&["/"])
        .run()
        .could_not_run(&["Permission denied"]);
    stdio("", "").instead(&[]).run().could_not_run(&["COMMAND"]);
    stdio("", "")
        .wrapped("printf 'no key\\033[2J' >&2; exit 9")
        .run()
        .could_not_run(&["status 9", r"no key\u{1b}"]);
    http("", "")
        .wrapped("exit 9")
        .run()
        .could_not_run(&["status 9", "listened on port"]);
}

#[test]
fn a_server_that_never_answers() {
    stdio("--reply-timeout 1", "mute")
        .run()
        .could_not_run(&["never answered server/discover", "--reply-timeout"]);
    stdio(
        "--reply-timeout 1 --era legacy --only sigint",
        "mute banner",
    )
    .run()
    .could_not_run(&["never answered initialize", "banner", "Listening"]);
    stdio("--era legacy --only sigint", "")
        .wrapped("exec sleep 600 >&-")
        .run()
        .could_not_run(&["closed a stream"]);
    http("--reply-timeout 0.5", "")
        .instead(&["sleep", "600"])
        .run()
        .could_not_run(&["never listened on port"]);
}

#[test]
fn a_server_that_floods() {
    stdio("", "flood")
        .run()
        .could_not_run(&["floods its stdout", "10000 lines"]);
    stdio("", "")
        .instead(&["cat", "/dev/zero"])
        .run()
        .could_not_run(&["floods its stdout", "16 MiB"]);
}

#[test]
fn a_server_that_refuses() {
    stdio("--era modern", "legacy-only")
        .run()
        .could_not_run(&["-32601", "modern era"]);
    http("", "status=401").run().could_not_run(&["status 401"]);
}

#[test]
fn a_port_in_use_is_not_even_connected_to() {
    let address = free_address();
    let port = address.port();
    let stranger = TcpListener::bind(address).unwrap();
    let run = stdio(&format!("--url http://{address}/mcp"), "")
        .run()
        .could_not_run(&[&format!("port {port} is already in use")]);
    assert_eq!(run.seen, "");
    stranger.set_nonblocking(true).unwrap();
    assert_eq!(stranger.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_tool_that_cannot_be_called() {
    let run = stdio("--call absent", "")
        .run()
        .could_not_run(&["unknown tool \"absent\"", "echo, slow"]);
    assert!(!run.seen.contains("call"));
    stdio("--call needs-arguments", "")
        .run()
        .could_not_run(&["n is required", "--call"]);
    stdio("--call crash", "")
        .run()
        .could_not_run(&["\"crash\"", "status 7"]);
}

#[test]
fn a_tool_that_only_fails_is_pointed_out() {
    let run = stdio("--era modern --only eof-after-call --call fails", "")
        .run()
        .is("pass", "");
    assert!(run.stderr.contains("no such file"), "{}", run.stderr);
}

#[test]
fn losing_the_subreaper_is_no_verdict() {
    let case = stdio("", "").wrapped("kill -KILL $PPID");
    let output = case.command(&[CHECKER]).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("cannot control the server's processes")
    );
}

#[test]
fn bad_options() {
    for (args, words) in [
        ("--call echo={a:1}", "not JSON"),
        ("--call echo=[]", "JSON object"),
        ("--call ={}", "name is missing"),
        ("--only eof", "eof-idle"),
        ("--exit-timeout nan", "seconds"),
        ("--url localhost", "such as"),
        ("--cleanup-file .", "folder"),
    ] {
        assert_eq!(stdio(args, "").run().could_not_run(&[words]).seen, "");
    }
}
