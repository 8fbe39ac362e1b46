//! What each of the program's calls means, by the part that its thread plays.

use std::cell::{Cell, RefCell};

use lastorders_engine::{Thread, lock};
use lastorders_format::hunt::{OWN_SEARCH, Resource};
use lastorders_os::Address;
use lastorders_os::preloaded::{Interceptor, Routine, Use};

use crate::facts::{Fact, note};
use crate::harness::{self, LAST_PANIC};
use crate::output::{Panic, panic_in, starts_a_panic};
use crate::slot::Slot;

/// How a test that returns a `Result` starts to print its error.
const ERROR: &str = "Error: ";
/// Of a panic's message or an error.
const LONGEST_TEXT: usize = 64 << 10;
/// No test changes what is under these.
const SYSTEM_FOLDERS: [&[u8]; 6] = [b"/dev/", b"/etc/", b"/lib", b"/proc/", b"/sys/", b"/usr/"];

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Role {
    /// It runs libtest's `main`.
    Libtest,
    /// It runs another harness's `main`, and maybe the test too.
    OtherHarness,
    /// It runs the test that is judged.
    Subject,
    /// It runs this library's own code.
    Idle,
    /// It runs another test, or was started by one.
    #[default]
    Other,
}

/// What is kept for one thread of a run.
#[derive(Default)]
pub(crate) struct Local {
    pub(crate) role: Cell<Role>,
    /// What the panic hook has printed so far.
    panicking: RefCell<Option<String>>,
    /// The subject's own.
    pub(crate) last_panic: Cell<Option<Panic>>,
    pub(crate) error: RefCell<Option<String>>,
}

impl Local {
    pub(crate) fn of(thread: &Thread) -> &Self {
        thread.program().expect("the library made this state")
    }

    fn runs_a_test(&self) -> bool {
        !matches!(self.role.get(), Role::Libtest | Role::Idle)
    }

    /// The thread does something that need not go the same way in every run.
    pub(crate) fn made_a_choice(&self) {
        if self.runs_a_test() {
            note(|| Fact::HasChoices);
        }
    }
}

fn with_thread<R: Default>(work: impl FnOnce(&Thread, &Local) -> R) -> R {
    let thread = Thread::current();
    thread.map_or_else(R::default, |thread| work(&thread, Local::of(&thread)))
}

fn append(text: &mut String, more: &str) {
    if text.len() < LONGEST_TEXT {
        text.push_str(more);
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn note_path(path: &[u8], fact: fn(Resource) -> Fact) {
    if !path.starts_with(b"/") {
        note(|| Fact::Reads(Resource::Folder));
    }
    if !SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder)) {
        note(|| {
            fact(Resource::Path(text(
                path.strip_prefix(b"./").unwrap_or(path),
            )))
        });
    }
}

fn note_address(address: &Address, fact: fn(Resource) -> Fact) {
    match address {
        Address::Inet(address) if address.port() != 0 => {
            note(|| fact(Resource::Port(address.port())))
        }
        Address::Unix(path) if !path.is_empty() => note(|| fact(Resource::Path(text(path)))),
        _ => {}
    }
}

pub(crate) struct Hooks;

impl Interceptor for Hooks {
    fn takes_threads(&self) -> bool {
        with_thread(|_, local| {
            local.made_a_choice();
            local.role.get() == Role::Libtest
        })
    }

    fn take_thread(&self, routine: Routine) -> usize {
        with_thread(|thread, _| harness::start_test(thread, routine))
    }

    fn joins(&self, id: usize) -> bool {
        with_thread(|thread, _| harness::join_test(thread, id))
    }

    fn prints(&self, is_stderr: bool, bytes: &[u8]) -> bool {
        with_thread(|thread, local| {
            let text = String::from_utf8_lossy(bytes);
            if local.role.get() == Role::Libtest {
                harness::printed(thread, &text);
                return true;
            }
            if !is_stderr {
                return false;
            }
            let mut panicking = local.panicking.borrow_mut();
            if panicking.is_some() || starts_a_panic(bytes) {
                append(panicking.get_or_insert_default(), &text);
                return true;
            }
            let mut error = local.error.borrow_mut();
            if text == OWN_SEARCH {
                note(|| Fact::HasOwnSearch);
            } else if let Some(start) = text.strip_prefix(ERROR) {
                *error = Some(start.into());
            } else if let Some(error) = &mut *error {
                append(error, &text);
            }
            false
        })
    }

    fn exits(&self, status: i32) {
        with_thread(|thread, local| {
            if matches!(local.role.get(), Role::Libtest | Role::OtherHarness) {
                harness::ended(thread, status);
                // Nothing fills it, so the others get the turn for good.
                Slot::new().take(thread)
            }
        })
    }

    fn unwinds(&self) {
        with_thread(|thread, local| {
            thread.keep_files();
            local.error.take();
            let Some(panic) = local.panicking.take().as_deref().and_then(panic_in) else {
                return;
            };
            *lock(&LAST_PANIC) = Some(panic.clone());
            // Only the harness knows whether the subject's own panic is a failure.
            match thread.current_task() {
                Some((0, _)) => local.last_panic.set(Some(panic)),
                _ => thread.panicked(Some(panic.site), panic.message),
            }
        })
    }

    fn uses(&self, what: Use<'_>) {
        if !with_thread(|_, local| local.runs_a_test()) {
            return;
        }
        with_thread(|thread, _| match what {
            Use::GetVariable(name) => thread.uses_shared(name, false),
            Use::SetVariable(name) => thread.uses_shared(name, true),
            // No variable has this name.
            Use::GetFolder => thread.uses_shared(b"=folder", false),
            Use::SetFolder => thread.uses_shared(b"=folder", true),
            _ => {}
        });
        match what {
            // std changes a `Once` in code that is not instrumented, so a read may hide a write.
            Use::Static(address) => note(|| Fact::Writes(Resource::Static(address as u64))),
            Use::GetVariable(name) => note(|| Fact::Reads(Resource::Variable(text(name)))),
            Use::SetVariable(name) => note(|| Fact::Writes(Resource::Variable(text(name)))),
            Use::GetFolder => note(|| Fact::Reads(Resource::Folder)),
            Use::SetFolder => note(|| Fact::Writes(Resource::Folder)),
            Use::ReadPath(path) => note_path(path, Fact::Reads),
            Use::WritePath(path) => note_path(path, Fact::Writes),
            Use::Bind(address) => note_address(address, Fact::Writes),
            Use::Connect(address) => note_address(address, Fact::Reads),
            Use::Randomness => note(|| Fact::HasChoices),
        }
    }
}
