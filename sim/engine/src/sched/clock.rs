//! Virtual time, and how much of it is the lab's own doing.

use crate::trace::Millis;

#[derive(Default)]
pub(crate) struct Clock {
    pub(crate) now: Millis,
    /// Some injected stall lasts until then.
    pub(crate) stalled_until: Millis,
    /// Some injected stall or latency does.
    pub(crate) delayed_until: Millis,
    stalled_total: Millis,
}

impl Clock {
    /// The time, less every stretch in which an injected stall was in force.
    pub(crate) fn charged(&self) -> Millis {
        self.now - self.stalled_total
    }

    pub(crate) fn stall_until(&mut self, end: Millis) {
        self.stalled_until = self.stalled_until.max(end);
        self.delayed_until = self.delayed_until.max(self.stalled_until);
    }

    pub(super) fn advance_to(&mut self, at: Millis) {
        self.stalled_total += at.min(self.stalled_until).saturating_sub(self.now);
        self.now = self.now.max(at);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_stalls_are_forgiven_once() {
        let mut clock = Clock::default();
        clock.stall_until(30);
        clock.advance_to(10);
        clock.stall_until(40);
        clock.advance_to(100);
        assert_eq!((clock.now, clock.charged()), (100, 60));
    }
}
