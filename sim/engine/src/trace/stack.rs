//! Stacks of calls, and whose code each frame is.

use std::backtrace::Backtrace;

use serde::{Deserialize, Serialize};

use super::{Site, dependency_path, tidy};

/// Stands for a stack in runs that do not pay to read it. A detailed run has the frames.
pub(crate) type StackId = u32;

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
    "lastorders_preload",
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
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Stack(pub(crate) Vec<Frame>);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Frame {
    pub(crate) function: String,
    /// `None` without debug info.
    pub(crate) site: Option<Site>,
}

/// Whether `file` belongs to one of the lab's crates, which lie side by side in a checkout.
fn is_the_labs(file: &str) -> bool {
    let beside = env!("CARGO_MANIFEST_DIR").strip_suffix("engine");
    let rest = beside.and_then(|folder| file.strip_prefix(folder));
    rest.is_some_and(|rest| {
        ["engine/src/", "lab/src/", "os/src/", "preload/src/"]
            .iter()
            .any(|own| rest.starts_with(own))
    })
}

impl Frame {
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
        name.is_some_and(|(name, _)| PLUMBING.contains(&&*name.replace('-', "_")))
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
    /// std offers a backtrace's frames only as text.
    pub(crate) fn of(backtrace: &Backtrace) -> Self {
        let mut frames: Vec<Frame> = Vec::new();
        for line in format!("{backtrace:#}").lines().map(str::trim) {
            if let (Some(place), Some(frame)) = (line.strip_prefix("at "), frames.last_mut()) {
                let mut parts = place.rsplitn(3, ':').collect::<Vec<_>>().into_iter().rev();
                let (file, line) = (
                    parts.next(),
                    parts.next().and_then(|line| line.parse().ok()),
                );
                frame.site = file
                    .zip(line)
                    .map(|(file, line)| Site::interned(&tidy(file), line));
            } else {
                let name = line.split_once(" - ").map_or(line, |(_, name)| name);
                let unhashed = name.rsplit_once("::h").filter(|(_, hash)| hash.len() == 16);
                let function = unhashed.map_or(name, |(name, _)| name).to_owned();
                frames.push(Frame {
                    function,
                    site: None,
                });
            }
        }
        Self(frames)
    }

    /// The innermost frame that is not plumbing.
    pub(crate) fn cause(&self) -> Option<&Frame> {
        self.0.iter().find(|frame| !frame.is_plumbing())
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
