//! Stands in without `--cfg tokio_unstable`, so that the crate compiles and can say what to add.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;

use super::hooks::{LaneHooks, LaneId};

pub(super) enum EventLoop {}

impl EventLoop {
    pub(super) fn handle(&self) -> &Handle {
        match *self {}
    }

    pub(super) fn tick(&mut self, _: usize) -> usize {
        match *self {}
    }

    pub(super) fn next_sleep(&self) -> Option<Duration> {
        match *self {}
    }

    pub(super) fn shutdown_background(self) {}
}

pub(super) struct LaneFactory;

impl LaneFactory {
    pub(super) fn new(_: Arc<dyn LaneHooks>) -> Self {
        Self
    }

    pub(super) fn build(&mut self, _: LaneId, _: u64) -> EventLoop {
        unreachable!("the self-test refuses to start a run in this build")
    }
}

pub(super) fn shut_down(_: EventLoop) {}

pub(super) fn preempt_at(_: u32) {}

pub(super) fn enter(_: &Handle) {}

pub(super) fn leave() {}

pub(super) fn redirect(_: &Handle) {}

pub(super) fn is_inside_a_poll() -> bool {
    false
}
