//! Stacks of calls, and whose code each frame is.

use std::ffi::c_void;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::{Meaning, Record, Site, dependency_path, lock, tidy};

/// A hash of some [`Calls`].
pub(crate) type StackId = u64;
/// Return addresses as offsets into the executable, innermost first.
pub(crate) type Calls = Vec<u32>;

const NEARBY_BYTES: u32 = 32;

/// Crates that code passes through, but in which the reason for a fault is never found.
const PLUMBING: [&str; 25] = [
    "alloc",
    "atomic_waker",
    "core",
    "std",
    "futures",
    "futures_channel",
    "futures_core",
    "futures_task",
    "futures_util",
    "lastorders",
    "lastorders_engine",
    "lastorders_os",
    "lastorders_tracing",
    "libc",
    "lock_api",
    "mio",
    "parking_lot",
    "parking_lot_core",
    "rustix",
    "socket2",
    "tokio",
    "tokio_stream",
    "tokio_util",
    "tracing",
    "tracing_core",
];

/// Innermost first.
#[derive(Default)]
pub(crate) struct Stack(pub(crate) Vec<Frame>);

/// One call in a stack.
#[derive(Clone)]
pub struct Frame {
    /// With its path, unless it was inlined.
    pub function: String,
    /// `None` without debug info.
    pub site: Option<Site>,
}

/// Reads stacks, in the process that searches. Debug info is slow to load, so no run does.
#[derive(Default)]
pub(crate) struct Symbols {
    stacks: Mutex<FxHashMap<StackId, Arc<Stack>>>,
}

impl Symbols {
    /// It is empty if `record` does not have it.
    pub(crate) fn stack(&self, record: &Record, id: StackId) -> Arc<Stack> {
        let Some(calls) = record.stacks.get(&id) else {
            return Arc::default();
        };
        let read = || {
            Arc::new(Stack(
                calls.iter().flat_map(|&call| frames_at(call)).collect(),
            ))
        };
        lock(&self.stacks).entry(id).or_insert_with(read).clone()
    }
}

/// One address has several frames where calls were inlined.
fn frames_at(offset: u32) -> Vec<Frame> {
    static KNOWN: Mutex<Option<FxHashMap<u32, Vec<Frame>>>> = Mutex::new(None);
    // Some instructions, such as the jump of a loop, belong to no line. Their neighbours do.
    let read = || {
        let exact = resolve(offset);
        let lacks_a_line =
            |frames: &Vec<Frame>| frames.first().is_none_or(|frame| frame.site.is_none());
        let nearby = (1..NEARBY_BYTES).map(|distance| resolve(offset.saturating_sub(distance)));
        let mut nearby = nearby.take_while(|frames| {
            frames.last().map(|frame| &frame.function) == exact.last().map(|frame| &frame.function)
        });
        let better = lacks_a_line(&exact).then(|| nearby.find(|frames| !lacks_a_line(frames)));
        better.flatten().unwrap_or(exact)
    };
    let mut known = lock(&KNOWN);
    known
        .get_or_insert_default()
        .entry(offset)
        .or_insert_with(read)
        .clone()
}

fn resolve(offset: u32) -> Vec<Frame> {
    let mut frames = Vec::new();
    let address = lastorders_os::executable().start + offset as usize;
    backtrace::resolve(address as *mut c_void, |symbol| {
        let file = symbol.filename().map(|file| tidy(&file.to_string_lossy()));
        frames.push(Frame {
            function: symbol
                .name()
                .map(|name| format!("{name:#}"))
                .unwrap_or_default(),
            site: file
                .zip(symbol.lineno())
                .map(|(file, line)| Site::interned(&file, line)),
        });
    });
    frames
}

/// Whether `file` belongs to one of the lab's crates, which lie side by side in a checkout.
fn is_the_labs(file: &str) -> bool {
    let beside = env!("CARGO_MANIFEST_DIR").strip_suffix("engine");
    let rest = beside.and_then(|folder| file.strip_prefix(folder));
    rest.is_some_and(|rest| {
        ["engine/src/", "lab/src/", "os/src/"]
            .iter()
            .any(|own| rest.starts_with(own))
    })
}

impl Frame {
    /// The function's own name, with no path and no generics. A closure has that of its function.
    pub fn name(&self) -> String {
        let mut depth = 0;
        let is_outside = |&c: &char| {
            depth += i32::from(c == '<') - i32::from(c == '>');
            depth <= 0 && c != '>'
        };
        let path: String = self
            .function
            .replace("->", "")
            .chars()
            .filter(is_outside)
            .collect();
        let mut segments = path.rsplit("::");
        segments
            .find(|segment| !segment.is_empty() && !segment.starts_with('{'))
            .unwrap_or_default()
            .to_owned()
    }

    /// Whether its code is in this module of this crate, or below it, such as `["alloc", "sync"]`.
    pub fn is_in(&self, package: &str, module: &[&str]) -> bool {
        let Some(Site { file, .. }) = self.site else {
            let path = self.function.trim_start_matches('<');
            return path.starts_with(&format!("{}::", [&[package], module].concat().join("::")));
        };
        file.rsplit_once("/src/").is_some_and(|(folder, within)| {
            let folder = folder
                .rsplit('/')
                .next()
                .unwrap_or_default()
                .replace('-', "_");
            let version = folder
                .strip_prefix(package)
                .and_then(|rest| rest.strip_prefix('_'));
            let is_the_package =
                folder == package || version.is_some_and(|rest| rest.starts_with(char::is_numeric));
            let mut modules = within.trim_end_matches(".rs").split('/');
            is_the_package && module.iter().all(|&name| modules.next() == Some(name))
        })
    }

    /// Whether it is the lab's own code.
    pub fn is_the_labs(&self) -> bool {
        match self.site {
            Some(site) => is_the_labs(site.file),
            None => ["lastorders", "lastorders_engine", "lastorders_os"]
                .iter()
                .any(|name| self.is_in(name, &[])),
        }
    }

    pub(crate) fn is_plumbing(&self) -> bool {
        let Some(Site { file, .. }) = self.site else {
            let path = self
                .function
                .trim_start_matches(['<', '&'])
                .split_once("::");
            return path.is_none_or(|(name, _)| PLUMBING.contains(&name) || name.contains(' '));
        };
        let package = dependency_path(file).and_then(|path| path.split('/').next());
        let name = package.and_then(|package| package.rsplit_once('-'));
        // `cargo vendor` puts no version in a folder's name.
        let vendored = (file.split_once("/vendor/")).and_then(|(_, path)| path.split_once('/'));
        (name.or(vendored)).is_some_and(|(name, _)| PLUMBING.contains(&&*name.replace('-', "_")))
            || !file.ends_with(".rs")
            || file.starts_with("/rustc/")
            || file.contains("/rustlib/src/")
            || is_the_labs(file)
    }

    pub(crate) fn is_users(&self) -> bool {
        !self.is_plumbing()
            && self
                .site
                .is_some_and(|site| dependency_path(site.file).is_none())
    }
}

impl Stack {
    /// What the atomic operation here is for, if it is one of std's that a proof knows.
    pub(crate) fn meaning(&self) -> Option<Meaning> {
        let caller = self
            .0
            .iter()
            .find(|frame| !frame.is_in("core", &["sync", "atomic"]))?;
        let is_a_mutex = caller.is_in("std", &["sys", "sync", "mutex"]);
        match &*caller.name() {
            "clone" | "drop" if caller.is_in("alloc", &["sync"]) => Some(Meaning::Count),
            "lock" if is_a_mutex => Some(Meaning::Lock),
            "unlock" if is_a_mutex => Some(Meaning::Unlock),
            _ => None,
        }
    }

    /// Whether the code makes this call itself, with nothing but std in between.
    pub(crate) fn is_direct(&self) -> bool {
        let is_stds = |frame: &&Frame| {
            ["core", "alloc", "std"]
                .iter()
                .any(|name| frame.is_in(name, &[]))
        };
        self.0
            .iter()
            .find(|frame| !is_stds(frame))
            .is_some_and(|frame| !frame.is_plumbing())
    }

    /// The innermost frame that is not plumbing.
    pub(crate) fn cause(&self) -> Option<&Frame> {
        self.0.iter().find(|frame| !frame.is_plumbing())
    }

    /// Whether the code's own frames have no lines. Those of std and of the lab may have them still.
    pub(crate) fn lacks_debug_info(&self) -> bool {
        let is_rusts = |frame: &&Frame| frame.function.contains("::");
        match self.cause() {
            Some(cause) => cause.site.is_none(),
            None => self
                .0
                .iter()
                .filter(is_rusts)
                .any(|frame| frame.site.is_none()),
        }
    }

    /// The plumbing that the cause has called, innermost first.
    pub(crate) fn plumbing(&self) -> &[Frame] {
        let cause = self.0.iter().position(|frame| !frame.is_plumbing());
        &self.0[..cause.unwrap_or(self.0.len())]
    }

    /// The innermost line that is the user's own, or else that of the cause.
    pub(crate) fn line(&self) -> Option<Site> {
        let users = self.0.iter().find(|frame| frame.is_users());
        users.or(self.cause())?.site
    }

    /// Whether a panic here is caught before it reaches the top of its thread, which has one catch.
    pub(crate) fn catches_panics(&self) -> bool {
        let catches = |frame: &&Frame| {
            let is_std = frame
                .site
                .is_some_and(|site| site.file.ends_with("std/src/panic.rs"));
            frame.function.starts_with("std::panic::catch_unwind")
                || is_std && frame.function.starts_with("catch_unwind")
        };
        self.0.iter().filter(catches).count() > 1
    }
}
