//! Stands in on processors whose system calls cannot be trapped, and which so cannot host a child.

use std::ffi::c_int;

use crate::process_call::Pid;

pub(super) fn is_a_child() -> bool {
    false
}

pub(super) fn real_id(_: Pid) -> Option<c_int> {
    None
}

pub(super) unsafe fn fork(_: impl FnOnce() -> c_int) -> Option<c_int> {
    None
}
