// What tokio gets in place of the crate `tracing`, in a hunt. The command compiles it after
// `event.rs`, with the project's compiler, so it keeps to an old Rust and has no dependency.
//
// It has only what tokio uses of that crate, and then the hooks that the command adds to tokio.

use std::collections::VecDeque;
use std::future::Future;
use std::mem::ManuallyDrop;
use std::os::raw::{c_char, c_void};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, RawWaker, RawWakerVTable, Waker};

type Listener = extern "C" fn(&Event<'_>) -> u64;

static mut LISTENER: Option<Listener> = None;

#[used]
#[link_section = ".init_array"]
static FIND_LISTENER: extern "C" fn() = {
    extern "C" {
        fn dlsym(handle: *mut c_void, name: *const c_char) -> Option<Listener>;
    }
    extern "C" fn find() {
        let name = b"lastorders_tokio_event\0".as_ptr().cast();
        // SAFETY: the preloaded library gives that name this type, and `main` has not begun.
        unsafe { LISTENER = dlsym(std::ptr::null_mut(), name) };
    }
    find
};

#[inline(never)]
pub fn tell(event: &Event<'_>) -> u64 {
    // SAFETY: nothing writes it once `main` has begun.
    let listener = unsafe { LISTENER };
    listener.map_or(0, |listener| listener(event))
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Id(std::num::NonZeroU64);

impl Id {
    pub fn into_u64(&self) -> u64 {
        self.0.get()
    }
}

/// A task, the future of a `block_on`, or nothing.
#[derive(Clone, Debug)]
pub struct Span(u64);

const BLOCK_ON: u64 = u64::MAX;

pub struct Entered;

impl Span {
    pub const fn none() -> Self {
        Self(0)
    }

    pub fn id(&self) -> Option<Id> {
        std::num::NonZeroU64::new(self.0).map(Id)
    }

    pub fn enter(&self) -> Entered {
        Entered
    }

    pub fn entered(self) -> Entered {
        Entered
    }

    pub fn in_scope<R>(&self, work: impl FnOnce() -> R) -> R {
        work()
    }
}

/// The fields of a task's span.
pub struct Spawn<'a> {
    pub kind: &'a str,
    pub name: &'a str,
    pub file: &'a str,
    pub line: u32,
}

impl Spawn<'_> {
    pub fn span(&self) -> Span {
        if self.kind == "block_on" {
            return Span(BLOCK_ON);
        }
        Span(tell(&Event::Spawn {
            kind: Text::new(self.kind),
            name: Text::new(self.name),
            file: Text::new(self.file),
            line: self.line,
        }))
    }
}

#[macro_export]
macro_rules! trace_span {
    (target: "tokio::task", $($fields:tt)*) => {
        $crate::trace_span!(@spawn $($fields)*)
    };
    (target: "tokio::task::blocking", $($fields:tt)*) => {
        $crate::trace_span!(@spawn $($fields)*)
    };
    (@spawn $($fields:tt)*) => {{
        let caller = ::std::panic::Location::caller();
        let mut spawn = $crate::Spawn {
            kind: "blocking",
            name: "",
            file: caller.file(),
            line: caller.line(),
        };
        $crate::read_fields!(spawn; $($fields)*);
        spawn.span()
    }};
    ("runtime.resource.async_op", source = "Acquire::new" $($fields:tt)*) => {{
        $crate::tell(&$crate::Event::Acquire);
        $crate::Span::none()
    }};
    ($($fields:tt)*) => {
        $crate::Span::none()
    };
}

#[macro_export]
macro_rules! read_fields {
    ($spawn:ident;) => {};
    ($spawn:ident; "runtime.spawn", % $kind:ident, $($rest:tt)*) => {
        $spawn.kind = $kind;
        $crate::read_fields!($spawn; $($rest)*);
    };
    ($spawn:ident; task.name = % $name:expr, $($rest:tt)*) => {
        $spawn.name = $name;
        $crate::read_fields!($spawn; $($rest)*);
    };
    ($spawn:ident; loc.file = $file:expr, loc.line = $line:expr, $($rest:tt)*) => {
        $spawn.file = $file;
        $spawn.line = $line;
    };
    ($spawn:ident; $other:tt $($rest:tt)*) => {
        $crate::read_fields!($spawn; $($rest)*);
    };
}

#[macro_export]
macro_rules! trace {
    (target: "tokio::task::waker", op = $op:expr, task.id = $task:expr $(,)?) => {
        $crate::waker_used($op, $task)
    };
    (target: "runtime::resource::state_update", duration = $millis:expr, $($rest:tt)*) => {{
        $crate::tell(&$crate::Event::Timer($millis));
    }};
    ($($fields:tt)*) => {
        ()
    };
}

pub fn waker_used(how: &str, task: u64) {
    match how {
        "waker.clone" => tell(&Event::WakerCloned(task)),
        "waker.wake" => tell(&Event::WakerWoken(task)),
        "waker.wake_by_ref" => tell(&Event::WakerWokenByRef(task)),
        "waker.drop" => tell(&Event::WakerDropped(task)),
        _ => 0,
    };
}

pub use self::instrument::Instrument;

pub mod instrument {
    use super::*;

    pub trait Instrument: Sized {
        fn instrument(self, span: Span) -> Instrumented<Self> {
            let inner = ManuallyDrop::new(self);
            Instrumented { inner, span, root_waker: None }
        }
    }

    impl<T> Instrument for T {}

    #[derive(Debug)]
    pub struct Instrumented<T> {
        inner: ManuallyDrop<T>,
        span: Span,
        root_waker: Option<Arc<Waker>>,
    }

    impl<T> Instrumented<T> {
        pub fn span(&self) -> &Span {
            &self.span
        }
    }

    /// Tells its event when dropped, by a panic too.
    struct Afterwards(Event<'static>);

    impl Drop for Afterwards {
        fn drop(&mut self) {
            tell(&self.0);
        }
    }

    impl<T: Future> Future for Instrumented<T> {
        type Output = T::Output;

        fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T::Output> {
            let task = self.span.0;
            // SAFETY: `inner` is never moved, and is dropped in its place.
            let (inner, kept) = unsafe {
                let own = self.get_unchecked_mut();
                (Pin::new_unchecked(&mut *own.inner), &mut own.root_waker)
            };
            if task == BLOCK_ON {
                let same = kept.take().filter(|kept| kept.will_wake(cx.waker()));
                let real = same.unwrap_or_else(|| Arc::new(cx.waker().clone()));
                *kept = Some(real.clone());
                let waker = watched(real);
                return inner.poll(&mut Context::from_waker(&waker));
            }
            tell(&Event::Enter(task));
            let _exit = Afterwards(Event::Exit(task));
            inner.poll(cx)
        }
    }

    impl<T> Drop for Instrumented<T> {
        fn drop(&mut self) {
            let task = Some(self.span.0).filter(|&task| task != BLOCK_ON).unwrap_or(0);
            tell(&Event::Enter(task));
            let _close = Afterwards(Event::Close(task));
            let _exit = Afterwards(Event::Exit(task));
            // SAFETY: nothing uses it after this.
            unsafe { ManuallyDrop::drop(&mut self.inner) };
        }
    }
}

/// Stands for `real`, and tells of each clone. `will_wake` holds between all that share the `Arc`.
fn watched(real: Arc<Waker>) -> Waker {
    // SAFETY, for all four: each pointer holds one count of an `Arc<Waker>`.
    unsafe fn clone(real: *const ()) -> RawWaker {
        tell(&Event::RootWakerCloned);
        Arc::increment_strong_count(real.cast::<Waker>());
        RawWaker::new(real, &TABLE)
    }
    unsafe fn wake(real: *const ()) {
        Arc::from_raw(real.cast::<Waker>()).wake_by_ref();
    }
    unsafe fn wake_by_ref(real: *const ()) {
        (*real.cast::<Waker>()).wake_by_ref();
    }
    unsafe fn release(real: *const ()) {
        Arc::decrement_strong_count(real.cast::<Waker>());
    }
    static TABLE: RawWakerVTable = RawWakerVTable::new(clone, wake, wake_by_ref, release);
    // SAFETY: the table keeps the count of the `Arc`, which is `Send` and `Sync`.
    unsafe { Waker::from_raw(RawWaker::new(Arc::into_raw(real).cast(), &TABLE)) }
}

/// `pop_front`, for the queue of `current_thread`.
pub trait Pick<T> {
    fn lastorders_pick(&mut self) -> Option<T>;
}

impl<T> Pick<T> for VecDeque<T> {
    fn lastorders_pick(&mut self) -> Option<T> {
        self.remove(tell(&Event::Pick(self.len() as u64)) as usize)
    }
}

/// Whether the future of a `block_on`, which has been woken, waits until after the ready tasks.
pub fn defers_root(ready: usize, waker: &Waker) -> bool {
    let defers = ready > 0 && tell(&Event::DeferRoot) == 1;
    if defers {
        waker.wake_by_ref();
    }
    defers
}

/// Keeps a runtime turning until its tasks have done all that they were about to.
pub struct Settle;

impl Future for Settle {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if tell(&Event::HasSettled) == 1 {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}
