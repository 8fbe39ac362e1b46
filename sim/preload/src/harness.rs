//! One run of a test binary.
//!
//! libtest's `main` runs as an errand, and the threads that it would start are taken from it. The
//! subject's becomes the run's first task, so a report reads as if there were no harness.

use std::sync::{Mutex, OnceLock};
use std::thread::{Builder, JoinHandle};

use lastorders_engine::{Lifespan, Site, Thread, lock, test_stack_bytes};
use lastorders_format::hash::fold;
use lastorders_os::preloaded::{Main, Routine};

use crate::facts::{Fact, note};
use crate::intercept::{Local, Role};
use crate::output::{Panic, note_in, result_in};
use crate::slot::Slot;
use crate::{order, tasks};

/// Made-up `pthread_t`s count up from here. No real one is so high.
const FIRST_THREAD: usize = usize::MAX / 4 * 3;
const NO_THREAD: &str = "the lab cannot start a thread for the harness";

/// `None` if the harness has ended without starting the subject.
static SUBJECT: Slot<Option<Routine>> = Slot::new();
static SUBJECT_ENDED: Slot<()> = Slot::new();
static HAS_PASSED: Slot<bool> = Slot::new();
/// One for each test that the harness has started, in its order. The subject has no handle.
static THREADS: Mutex<Vec<Option<JoinHandle<()>>>> = Mutex::new(Vec::new());
static OUTPUT: Mutex<String> = Mutex::new(String::new());
/// On any thread. A join may pass it on to the subject, which then prints nothing.
pub(crate) static LAST_PANIC: Mutex<Option<Panic>> = Mutex::new(None);
static QUEUE: OnceLock<Queue> = OnceLock::new();

/// Makes tests that the harness starts together run one after another.
struct Queue {
    /// Each test's place.
    places: Vec<usize>,
    turns: Vec<Slot<()>>,
}

impl Queue {
    /// In half of the runs of a group that all start at once, and in any order.
    fn draw(entropy: u64) -> Option<Self> {
        let count = order().tests;
        if count < 2 || order().threads < count || fold(entropy, 0).is_multiple_of(2) {
            return None;
        }
        let mut places = Vec::from_iter(0..count);
        places.sort_by_key(|&place| fold(entropy, place as u64 + 1));
        let turns = (0..=count).map(|_| Slot::new()).collect();
        Some(Self { places, turns })
    }
}

/// The run's first task.
pub(crate) fn supervise(thread: &Thread, main: Main) {
    let run = thread.run();
    Local::of(thread).role.set(Role::Idle);
    if let Some(queue) = Queue::draw(run.entropy()) {
        QUEUE.get_or_init(|| queue).turns[0].put(thread, ());
    }
    let started = if order().is_libtest {
        thread.start_errand(|| run_main(Role::Libtest, main))
    } else {
        note(|| Fact::HasChoices);
        let builder = Builder::new().stack_size(test_stack_bytes().max(8 << 20));
        builder
            .spawn(|| run_main(Role::OtherHarness, main))
            .map(drop)
    };
    if started.is_err() {
        return run.escape(NO_THREAD, "Raise `ulimit -u`.");
    }
    if let Some(subject) = order().subject.filter(|_| order().is_libtest) {
        let Some(routine) = SUBJECT.take(thread) else {
            let advice = "Its name must be one that the harness lists.";
            return run.escape("the harness does not start the test", advice);
        };
        Local::of(thread).role.set(Role::Subject);
        run_test(thread, subject, routine);
        Local::of(thread).role.set(Role::Idle);
        SUBJECT_ENDED.put(thread, ());
    }
    let has_passed = HAS_PASSED.take(thread);
    if order().subject.is_none() {
        return tasks::test_returned(thread);
    }
    if !has_passed {
        return report_failure(thread);
    }
    if run.lifespan() == Lifespan::UntilRootSettles {
        while !tasks::has_settled(thread) {}
    }
    tasks::test_returned(thread);
}

fn run_main(role: Role, main: Main) {
    if let Some(thread) = Thread::current() {
        Local::of(&thread).role.set(role);
        ended(&thread, main.run());
    }
}

/// The harness has returned from `main`, or called `exit`.
pub(crate) fn ended(thread: &Thread, status: i32) {
    HAS_PASSED.put(thread, status == 0);
    SUBJECT.put(thread, None);
}

fn run_test(thread: &Thread, index: usize, routine: Routine) {
    let queue = QUEUE.get();
    let place = queue.and_then(|queue| Some((queue, *queue.places.get(index)?)));
    if let Some((queue, place)) = place {
        queue.turns[place].take(thread);
        if thread.run().is_detailed() && place > 0 {
            thread.logged("starts only now that another test has ended".into());
        }
    }
    note(|| Fact::Began(index));
    routine.run();
    note(|| Fact::Ended(index));
    if let Some((queue, place)) = place {
        queue.turns[place + 1].put(thread, ());
    }
}

/// libtest starts its next test. Returns the thread's made-up id.
pub(crate) fn start_test(thread: &Thread, routine: Routine) -> usize {
    let index = lock(&THREADS).len();
    let mut handle = None;
    if order().subject == Some(index) {
        SUBJECT.put(thread, Some(routine));
    } else {
        let role = &Local::of(thread).role;
        role.set(Role::Idle);
        let builder = Builder::new().stack_size(test_stack_bytes());
        let main = move || {
            if let Some(own) = Thread::current() {
                if let Some((name, file, line)) = order().labels.get(index) {
                    own.runs_test(name, Site::interned(file, *line));
                }
                run_test(&own, index, routine);
            }
        };
        // A failure to start it has been reported through the host.
        handle = builder.spawn(main).ok();
        role.set(Role::Libtest);
    }
    lock(&THREADS).push(handle);
    FIRST_THREAD + index
}

/// Returns false if `id` is not a made-up one.
pub(crate) fn join_test(thread: &Thread, id: usize) -> bool {
    let Some(index) = id.checked_sub(FIRST_THREAD) else {
        return false;
    };
    let handle = lock(&THREADS).get_mut(index).and_then(Option::take);
    match handle {
        Some(handle) => drop(handle.join()),
        None => SUBJECT_ENDED.take(thread),
    }
    true
}

/// libtest has printed this.
pub(crate) fn printed(thread: &Thread, text: &str) {
    let mut output = lock(&OUTPUT);
    let line_start = output.rfind('\n').map_or(0, |at| at + 1);
    output.push_str(text);
    let lines = output[line_start..].split_inclusive('\n');
    for (name, has_passed) in lines.filter_map(|line| result_in(line.strip_suffix('\n')?)) {
        if !has_passed {
            note(|| Fact::Failed(name.into()));
        }
        // In company, what the others do after the subject has ended is not its fault.
        if order().tests > 1 && order().subject.is_some() && name == order().title {
            HAS_PASSED.put(thread, has_passed);
        }
    }
}

fn report_failure(thread: &Thread) {
    let local = Local::of(thread);
    let error = note_in(&lock(&OUTPUT)).or(local.error.take());
    let panic = local.last_panic.take().or(lock(&LAST_PANIC).take());
    match (error, panic) {
        (Some(error), _) => thread.root_failed(error.trim_end().into()),
        (None, Some(panic)) => thread.panicked(Some(panic.site), panic.message),
        (None, None) => thread.root_failed("the harness says that it failed, and not why".into()),
    }
}
