//! `exec` in a child: finds the program in the run's own view, and starts it with the library.

use std::ffi::{c_int, c_long};
use std::os::unix::ffi::OsStrExt;

use super::peer::{Died, Family, Peer};
use crate::agent::link::{Order, Report, Request, VARIABLE};
use crate::call::{Call, Errno, Fd};
use crate::file_call::{FileCall, Opening, Target};
use crate::platform::syscalls::{Answer, Arguments, Caller, Collect, Intent, Named};
use crate::process_call::ProcessCall;

/// Linux follows this many `#!` lines.
const DEEPEST_SCRIPT: usize = 4;
const HEAD_BYTES: usize = 4_096;
const MOST_WORDS: usize = 1 << 17;
const PRELOAD: &[u8] = b"LD_PRELOAD=";
/// What a hunt has added for the test's own process. A child that had these would start a search.
const HUNTS_OWN: [&[u8]; 2] = [b"LASTORDERS_HOST=", b"LASTORDERS_REPORT="];

type Words = Vec<Vec<u8>>;

fn words(caller: &Caller<'_>, mut at: c_long) -> Answer<Words> {
    let mut words = Vec::new();
    while let Some(word @ 1..) = caller.get_if::<i64>(at)? {
        if words.len() == MOST_WORDS {
            return Err(Errno::ListTooLong.into());
        }
        words.push(caller.text(word)?.into_owned());
        at += 8;
    }
    Ok(words)
}

/// A file that may be executed.
struct Program {
    /// Its first bytes.
    head: Vec<u8>,
    mode: u32,
    /// A real path with the same content, unless it is a script.
    backing: Vec<u8>,
}

fn open(caller: &Caller<'_>, target: Target<'_>) -> Answer<Program> {
    caller.file(FileCall::Access(target, libc::X_OK as u32))?;
    let mode = caller.status(target)?.mode;
    if mode & libc::S_IFMT != libc::S_IFREG {
        return Err(Errno::Denied.into());
    }
    let how = Opening {
        reads: true,
        ..Opening::default()
    };
    let fd = Fd(caller.file(FileCall::Open(target, how, 0))? as c_int);
    let read = || {
        let mut head = Collect(Vec::new(), HEAD_BYTES);
        caller.file(FileCall::ReadAt(fd, &mut head, 0))?;
        let backing = FileCall::Backing {
            fd,
            is_shared: false,
            writes: false,
        };
        let backing = if head.0.starts_with(b"#!") {
            Vec::new()
        } else {
            caller.path_from(backing)?
        };
        Ok(Program {
            head: head.0,
            mode,
            backing,
        })
    };
    let program = read();
    caller.ask(Call::Close(fd))?;
    program
}

impl Program {
    /// The interpreter of a script, and its one argument if it has one.
    fn interpreter(&self) -> Option<Words> {
        let line = self
            .head
            .strip_prefix(b"#!")?
            .split(|&byte| byte == b'\n')
            .next()?;
        let is_blank = |byte: &u8| matches!(byte, b' ' | b'\t');
        let line = &line[line.iter().position(|byte| !is_blank(byte))?..];
        let (path, rest) = line.split_at(line.iter().position(is_blank).unwrap_or(line.len()));
        let words = [path, rest.trim_ascii()]
            .into_iter()
            .filter(|word| !word.is_empty());
        Some(words.map(<[u8]>::to_vec).collect())
    }

    /// Why it would not load the library, if it would not.
    fn obstacle(&self) -> Option<&'static str> {
        const X86_64: [u8; 2] = [62, 0];
        let number = |at: usize, size: usize| {
            let bytes = self.head.get(at..at.checked_add(size)?)?;
            Some(
                bytes
                    .iter()
                    .rfold(0, |number, &byte| number << 8 | usize::from(byte)),
            )
        };
        let loader = || {
            let (start, size) = (number(32, 8)?, number(54, 2)?);
            let mut headers = (0..number(56, 2)?).map(|nth| start.saturating_add(nth * size));
            let header = headers.find(|&at| number(at, 4) == Some(libc::PT_INTERP as usize))?;
            Some(self.head.get(number(header + 8, 8)?..).unwrap_or_default())
        };
        let is_musls = |loader: &[u8]| {
            loader
                .split(|&byte| byte == 0)
                .next()
                .is_some_and(|path| contains(path, b"musl"))
        };
        match loader() {
            _ if self.mode & (libc::S_ISUID | libc::S_ISGID) != 0 => Some("it is setuid or setgid"),
            _ if self.head.get(18..20) != Some(&X86_64) || self.head[4] != 2 => {
                Some("it is for another processor")
            }
            None => Some("it is statically linked"),
            Some(loader) if is_musls(loader) => Some("it does not use glibc"),
            Some(_) => None,
        }
    }
}

fn contains(text: &[u8], part: &[u8]) -> bool {
    text.windows(part.len()).any(|window| window == part)
}

/// The library takes the last two out again.
fn with_the_library(family: &Family, mut variables: Words) -> Words {
    variables.retain(|variable| !HUNTS_OWN.iter().any(|name| variable.starts_with(name)));
    let theirs = variables
        .iter()
        .rev()
        .find_map(|variable| variable.strip_prefix(PRELOAD));
    let theirs = theirs
        .unwrap_or_default()
        .split(|byte| b": ".contains(byte));
    // A hunt's own library has no name but its descriptor's.
    let theirs = theirs.filter(|path| !path.is_empty() && !path.starts_with(b"/proc/"));
    let libraries = Vec::from_iter(
        [family.library.as_os_str().as_bytes()]
            .into_iter()
            .chain(theirs),
    );
    let preload = [PRELOAD, &libraries.join(&b':')].concat();
    variables.extend([
        preload,
        [VARIABLE.as_bytes(), family.link.as_os_str().as_bytes()].concat(),
    ]);
    variables
}

/// Lays out C's lists of strings for the address `base`. Also returns the address of each list.
fn lay_out(base: usize, lists: [&Words; 3]) -> (Vec<u8>, [c_long; 3]) {
    let table_bytes = lists.iter().map(|list| 8 * (list.len() + 1)).sum::<usize>();
    let (mut table, mut text) = (Vec::new(), Vec::<u8>::new());
    let starts = lists.map(|list| {
        let start = base + table.len();
        for word in list {
            table.extend((base + table_bytes + text.len()).to_ne_bytes());
            text.extend(word.iter().chain(&[0]));
        }
        table.extend([0; 8]);
        start as c_long
    });
    ([table, text].concat(), starts)
}

pub(super) fn exec(
    caller: &Caller<'_>,
    peer: &mut Peer,
    [folder, path, list, variables, flags, _]: Arguments,
) -> Answer {
    let mut program = open(
        caller,
        caller
            .named(folder, path, flags as c_int, Intent::Look)?
            .target(),
    )?;
    let (mut name, mut arguments) = (caller.text(path)?.into_owned(), words(caller, list)?);
    let command = command_line(&arguments);
    for _ in 0..DEEPEST_SCRIPT {
        let Some(interpreter) = program.interpreter() else {
            break;
        };
        let script = std::mem::replace(&mut name, interpreter[0].clone());
        arguments.splice(
            ..arguments.len().min(1),
            interpreter.into_iter().chain([script]),
        );
        program = open(
            caller,
            Named::Path(None, name.as_slice().into(), true).target(),
        )?;
    }
    if !program.head.starts_with(b"\x7FELF") {
        return Err(Errno::NotExecutable.into());
    }
    let refuse = |why| {
        caller.refuse(&format!(
            "the program {}, which cannot be hosted: {why}",
            String::from_utf8_lossy(&name)
        ))
    };
    if let Some(why) = program.obstacle() {
        return refuse(why);
    }
    let variables = with_the_library(Family::prepare(caller)?, words(caller, variables)?);
    let (bytes, [_, arguments, variables]) = lay_out(
        peer.scratch(),
        [&vec![program.backing], &arguments, &variables],
    );
    peer.fill_scratch(&bytes)?;
    let path = i64::from_ne_bytes(*bytes.first_chunk().ok_or(Errno::Invalid)?);
    match peer.exchange(Order::Make(Request(
        libc::SYS_execve,
        [path, arguments, variables, 0, 0, 0],
    ))) {
        Ok(Report::Arrived(base)) => peer.base = base,
        Ok(Report::Made(error)) => return Ok(error),
        Ok(Report::Calls(_) | Report::Handled(_)) | Err(Died(_)) => {
            return refuse("it ends before it begins, as when a library that it needs is missing");
        }
    }
    peer.thread = peer.child.real;
    caller.process(ProcessCall::Exec(&command))?;
    // A program takes far longer to load than its parent does to go on.
    caller.host.yield_now();
    Ok(0)
}

/// The program is named without its folder, which is seldom the same on another machine.
fn command_line(arguments: &Words) -> String {
    let mut words = arguments.iter().map(|word| String::from_utf8_lossy(word));
    let first = words.next().unwrap_or_default();
    let name = first.rsplit('/').next().unwrap_or_default().to_owned();
    words.fold(name, |line, word| format!("{line} {word}"))
}
