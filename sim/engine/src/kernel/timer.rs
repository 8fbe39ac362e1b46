//! timerfd.

use std::time::Duration;

use lastorders_os::{Clock, Errno, Expiry, Readiness};

use super::files::{Body, FileId};
use super::{Delivery, Kernel};
use crate::machine::Machine;
use crate::trace::{Millis, millis};

pub(super) struct Timer {
    clock: Clock,
    due: Option<Millis>,
    every: Duration,
    /// Since it was last read or set.
    expiries: u64,
}

impl Timer {
    pub(super) fn new(clock: Clock) -> Self {
        Self {
            clock,
            due: None,
            every: Duration::ZERO,
            expiries: 0,
        }
    }

    pub(super) fn has_expired(&self) -> bool {
        self.expiries > 0
    }

    pub(super) fn take_expiries(&mut self) -> u64 {
        std::mem::take(&mut self.expiries)
    }
}

impl Kernel {
    /// Returns what it was set to before.
    pub(super) fn set_timer(
        &mut self,
        machine: &mut Machine,
        file: FileId,
        expiry: Option<Expiry>,
        is_absolute: bool,
    ) -> Result<Expiry, Errno> {
        let Body::Timer(timer) = &mut self.files.all[file].body else {
            return Err(Errno::Invalid);
        };
        let now = machine.now();
        let before = Expiry {
            after: Duration::from_millis(timer.due.map_or(0, |due| due.saturating_sub(now))),
            every: timer.every,
        };
        let Some(Expiry { after, every }) = expiry else {
            return Ok(before);
        };
        let origin = if is_absolute {
            self.clocks[timer.clock as usize]
        } else {
            Duration::ZERO
        };
        *timer = Timer {
            due: (!after.is_zero()).then(|| now + millis(after.saturating_sub(origin))),
            every,
            ..Timer::new(timer.clock)
        };
        match timer.due {
            Some(due) if due > now => machine.ring_at(due, Delivery::Timer(file).into()),
            _ => self.expire(machine, file),
        }
        Ok(before)
    }

    /// Does nothing if the timer has been set anew, or closed.
    pub(super) fn expire(&mut self, machine: &mut Machine, file: FileId) {
        let now = machine.now();
        if let Body::Timer(timer) = &mut self.files.all[file].body
            && let Some(due) = timer.due.take_if(|due| *due <= now)
        {
            timer.expiries += 1;
            if !timer.every.is_zero() {
                // The clock ticks in milliseconds, so a shorter period expires several times in one.
                timer.expiries += (1_000_000 / timer.every.as_nanos() as u64).saturating_sub(1);
                timer.due = Some(due + millis(timer.every));
                machine.ring_at(due + millis(timer.every), Delivery::Timer(file).into());
            }
            self.notify(file, Readiness::READ);
        }
    }
}
