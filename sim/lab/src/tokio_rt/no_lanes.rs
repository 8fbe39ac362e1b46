//! Stands in without `--cfg tokio_unstable`, so that the crate compiles and can say what to add.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::runtime::{Builder, Handle};

use crate::model::ActorId;

pub(crate) enum EventLoop {}

impl EventLoop {
    pub(crate) fn handle(&self) -> &Handle {
        match *self {}
    }

    pub(crate) fn tick(&mut self, _: usize) -> usize {
        match *self {}
    }

    pub(crate) fn tick_with<R>(&mut self, _: usize, _: impl FnOnce() -> R) -> (usize, R) {
        match *self {}
    }

    pub(crate) fn next_sleep(&self) -> Option<Duration> {
        match *self {}
    }

    pub(crate) fn shutdown_background(self) {}
}

pub(crate) fn seed_runtime(_: &mut Builder, _: u64) {}

pub(crate) struct LaneFactory;

impl LaneFactory {
    pub(crate) fn new<O>(_: u8, _: Arc<OnceLock<super::Outsider>>) -> Self {
        Self
    }

    pub(crate) fn build<O>(&mut self, _: ActorId, _: u64) -> EventLoop {
        unreachable!("the self-test refuses to start a run in this build")
    }
}
