//! Virtual time, and how much of it is the lab's own doing.

use crate::trace::Millis;

#[derive(Default)]
pub(super) struct Clock {
    now: Millis,
    /// Something that was given latency is in flight until then.
    delayed_until: Millis,
    /// Time in which a ready actor was kept waiting.
    stalled: Millis,
    /// Time that was let pass for the sake of a busy wait.
    spun: Millis,
    /// Time that has passed while some delay of the stall budget's was under way. Delays that
    /// overlap are one pause.
    paused: Millis,
    paused_until: Millis,
}

impl Clock {
    pub(super) fn now(&self) -> Millis {
        self.now
    }

    /// The time that counts against deadlines.
    pub(super) fn charged(&self) -> Millis {
        self.now - self.stalled - self.spun
    }

    pub(super) fn paused(&self) -> Millis {
        self.paused
    }

    /// A delay that the stall budget pays for begins now.
    pub(super) fn pause_for(&mut self, length: u32) {
        self.paused_until = self.paused_until.max(self.now + Millis::from(length));
    }

    /// When the last injected latency ends, if that is still to come.
    pub(super) fn delayed_until(&self) -> Option<Millis> {
        (self.delayed_until > self.now).then_some(self.delayed_until)
    }

    pub(super) fn delay_until(&mut self, end: Millis) {
        self.delayed_until = self.delayed_until.max(end);
    }

    /// Returns how much time has passed.
    pub(super) fn advance_to(&mut self, at: Millis) -> Millis {
        let passed = at.saturating_sub(self.now);
        self.paused += at.min(self.paused_until).saturating_sub(self.now);
        self.now += passed;
        passed
    }

    pub(super) fn stall_to(&mut self, at: Millis) {
        self.paused_until = self.paused_until.max(at);
        self.stalled += self.advance_to(at);
    }

    /// No deadline is charged for this, as the cost of a poll is the lab's own guess.
    pub(super) fn spin_to(&mut self, at: Millis) {
        self.spun += self.advance_to(at);
    }
}
