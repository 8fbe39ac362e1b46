use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, io};

use super::stream::{Descriptor, byte_stream};
use crate::run::Run;

/// One end of a two-way byte stream, from [`Sim::pipe`](crate::Sim::pipe).
///
/// `shutdown` half-closes it. After it is dropped, the other end reads what was written and then
/// EOF, and its writes fail.
pub struct Pipe {
    stream: Descriptor,
}

impl Pipe {
    pub(super) fn pair(run: &Arc<Run>, capacity: usize) -> (Self, Self) {
        let ends = run.with_world(|world| {
            let keys = [world.fresh_key(), world.fresh_key()];
            world
                .in_kernel(|kernel, caller| kernel.pipe(caller, keys, capacity))
                .ok()
        });
        let end = |side: usize| Self {
            stream: Descriptor {
                run: run.clone(),
                fd: ends.flatten().map(|ends| ends[side]),
            },
        };
        (end(0), end(1))
    }
}

byte_stream!(Pipe);

impl fmt::Debug for Pipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipe").finish_non_exhaustive()
    }
}
