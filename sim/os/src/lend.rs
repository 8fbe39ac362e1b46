//! A guard that borrows from a value, kept together with that value.

use std::ptr::NonNull;

/// A value that gives out a guard. It must do so for any lifetime, so the guard is the only place
/// where the borrow can be.
pub trait Lend: 'static {
    /// What holds the borrow.
    type Guard<'a>;

    /// Makes the guard.
    fn lend(&self) -> Self::Guard<'_>;
}

/// Keeps a value alive, and in one place, until the guard made from it has been dropped.
pub struct Lent<T: Lend> {
    /// Its lifetime is not really `'static`, so nothing may be done with it but to drop it.
    guard: Option<T::Guard<'static>>,
    owner: NonNull<T>,
}

impl<T: Lend> Lent<T> {
    /// Takes the guard of `owner`.
    pub fn new(owner: T) -> Self {
        let owner = NonNull::from(Box::leak(Box::new(owner)));
        // SAFETY: the box lives until `drop`, which drops the guard first.
        let guard = Some(unsafe { owner.as_ref() }.lend());
        Self { guard, owner }
    }
}

impl<T: Lend> Drop for Lent<T> {
    fn drop(&mut self) {
        self.guard = None;
        // SAFETY: it came from a box, and its one borrower is gone.
        drop(unsafe { Box::from_raw(self.owner.as_ptr()) });
    }
}
