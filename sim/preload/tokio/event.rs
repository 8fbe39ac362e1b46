// What tokio tells the preloaded library. Both include this file, and different compilers may have
// built them, so every type has C's layout.

/// A `&str`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Text<'a>(*const u8, usize, std::marker::PhantomData<&'a str>);

impl<'a> Text<'a> {
    pub fn new(text: &'a str) -> Self {
        Self(text.as_ptr(), text.len(), std::marker::PhantomData)
    }

    pub fn get(self) -> &'a str {
        // SAFETY: `new` has taken both from a `str` that is still borrowed.
        unsafe { std::str::from_utf8_unchecked(std::slice::from_raw_parts(self.0, self.1)) }
    }
}

/// The answer is 0 unless it says otherwise, and always is outside a run. Tasks count from 1.
#[repr(C, u32)]
pub enum Event<'a> {
    /// The answer is the task.
    Spawn {
        kind: Text<'a>,
        name: Text<'a>,
        file: Text<'a>,
        line: u32,
    },
    /// The task's code is about to be polled or dropped.
    Enter(u64),
    Exit(u64),
    /// Its code is gone.
    Close(u64),
    WakerCloned(u64),
    WakerWoken(u64),
    WakerWokenByRef(u64),
    WakerDropped(u64),
    /// That of a `block_on`'s own future.
    RootWakerCloned,
    /// A timer has been set, for this many milliseconds.
    Timer(u64),
    /// A lock, semaphore or bounded channel is about to take a permit.
    Acquire,
    ClockPaused,
    /// A `select!` has this many branches. The answer is the one to try first, from 1.
    Select(u32),
    /// `current_thread` has this many tasks ready. The answer is the place of the one to poll, or
    /// their number for none just yet.
    Pick(u64),
    /// It is about to poll the future of its `block_on`, with tasks ready. 1 means after them.
    DeferRoot,
    /// A runtime is being dropped. 1 means that it must first run until it has settled.
    RuntimeEnds,
    /// 1 means that it has.
    HasSettled,
}
