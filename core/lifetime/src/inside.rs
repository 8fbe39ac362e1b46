//! Which lifetime the running code belongs to, so that disposal never waits for its caller (L6).

use std::cell::RefCell;
use std::sync::Arc;
use std::{mem, ptr};

use super::node::Node;
use super::sync::thread_local;

thread_local! {
    #[allow(clippy::missing_const_for_thread_local, reason = "loom's macro has no const form")]
    static CURRENT: RefCell<Option<Arc<Node>>> = RefCell::new(None);
}

/// Runs `poll` as part of `node`, which is lent rather than cloned: its count is contended.
pub(crate) fn enter<T>(node: &mut Option<Arc<Node>>, poll: impl FnOnce() -> T) -> T {
    struct Lent<'a>(&'a mut Option<Arc<Node>>);
    impl Drop for Lent<'_> {
        fn drop(&mut self) {
            swap(self.0);
        }
    }
    swap(node);
    let _lent = Lent(node);
    poll()
}

fn swap(node: &mut Option<Arc<Node>>) {
    let _ = CURRENT.try_with(|current| mem::swap(&mut *current.borrow_mut(), node));
}

/// Whether disposal of `node` waits for the running code.
pub(crate) fn is_inside(node: &Node) -> bool {
    let within = |current: &Arc<Node>| current.lineage().any(|each| ptr::eq(each, node));
    CURRENT
        .try_with(|current| current.borrow().as_ref().is_some_and(within))
        .unwrap_or(false)
}
