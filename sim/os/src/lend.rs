//! A guard that borrows from a value, kept together with that value.

use std::ptr::NonNull;

/// Keeps `owner` alive, and in one place, until the guard made from it has been dropped.
pub struct Lent<T, G> {
    guard: Option<G>,
    owner: NonNull<T>,
}

impl<T: 'static, G> Lent<T, G> {
    /// `borrow` must put its argument nowhere but in the guard. It is a plain `fn`, such as
    /// `Handle::enter`, so it has no captures to leave the reference in.
    pub fn new(owner: T, borrow: fn(&'static T) -> G) -> Self {
        let owner = NonNull::from(Box::leak(Box::new(owner)));
        // SAFETY: the box lives until `drop`, which drops the guard first.
        let guard = Some(borrow(unsafe { owner.as_ref() }));
        Self { guard, owner }
    }
}

impl<T, G: std::fmt::Debug> std::fmt::Debug for Lent<T, G> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.guard.fmt(f)
    }
}

impl<T, G> Drop for Lent<T, G> {
    fn drop(&mut self) {
        self.guard = None;
        // SAFETY: it came from a box, and its one borrower is gone.
        drop(unsafe { Box::from_raw(self.owner.as_ptr()) });
    }
}
