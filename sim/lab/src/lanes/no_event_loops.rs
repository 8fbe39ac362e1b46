//! Stands in without `--cfg tokio_unstable`, so that the crate compiles and can say what to add.

use lastorders_engine::{ActorId, Lane, Seen, Visit};
use tokio::runtime::{Builder, Handle};

pub(super) enum EventLoop {}

impl EventLoop {
    pub(super) fn handle(&self) -> &Handle {
        match *self {}
    }
}

pub(super) fn seed_runtime(_: &mut Builder, _: u64) {}

pub(super) struct TokioLane(pub(super) Box<EventLoop>);

impl Lane for TokioLane {
    fn poll(&mut self) {
        match *self.0 {}
    }

    fn visit(&mut self, _: Visit) -> Seen {
        match *self.0 {}
    }

    fn close(self: Box<Self>) {}
}

pub(super) struct LaneFactory;

impl LaneFactory {
    pub(super) fn new(_: u8) -> Self {
        Self
    }

    pub(super) fn build(&mut self, _: ActorId, _: u64, _: impl Fn()) -> TokioLane {
        unreachable!("the self-test refuses to start a run in this build")
    }
}
