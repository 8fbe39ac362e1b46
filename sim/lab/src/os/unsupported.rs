//! Stands in where the lab cannot run, so that the crate compiles and can say why.

use std::sync::Arc;

use super::{Block, Host, Unblocked};

pub(crate) const SUPPORTED: bool = false;

#[derive(Clone, Copy)]
pub(crate) enum Word {}

impl Word {
    pub(crate) fn has_changed(self) -> bool {
        match self {}
    }

    pub(crate) fn may_be_a_lock(self) -> bool {
        match self {}
    }
}

pub(crate) fn set_host(_: Option<Arc<dyn Host>>) {}

pub(crate) fn unhosted<R>(work: impl FnOnce() -> R) -> R {
    work()
}

pub(crate) fn without_broadcasts(work: impl FnOnce()) {
    work();
}

pub(crate) fn with_heap_signal_stack<R>(spawn: impl FnOnce() -> R) -> R {
    spawn()
}

pub(crate) fn block_for_real(_: Block) -> Unblocked {
    Unblocked::Woken
}

pub(crate) fn thread_id() -> u32 {
    0
}

pub(crate) fn deprioritise(_: u32) {}
