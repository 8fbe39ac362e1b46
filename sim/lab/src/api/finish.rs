use std::fmt::Debug;

/// What a scenario, server or client may return: `()`, `Result<(), E>`, or nothing ever.
pub trait Finish: sealed::Sealed {
    #[doc(hidden)]
    fn into_result(self) -> Result<(), String>;
}

mod sealed {
    pub trait Sealed {}

    /// Stable Rust can name the never type only as a function's output.
    pub trait Returns {
        type Output;
    }

    impl<T> Returns for fn() -> T {
        type Output = T;
    }
}

type Never = <fn() -> ! as sealed::Returns>::Output;

impl sealed::Sealed for () {}
impl sealed::Sealed for Never {}
impl<E: Debug> sealed::Sealed for Result<(), E> {}

impl Finish for () {
    fn into_result(self) -> Result<(), String> {
        Ok(())
    }
}

impl Finish for Never {
    fn into_result(self) -> Result<(), String> {
        self
    }
}

impl<E: Debug> Finish for Result<(), E> {
    fn into_result(self) -> Result<(), String> {
        self.map_err(|error| format!("{error:?}"))
    }
}
