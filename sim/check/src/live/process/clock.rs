//! A stopwatch that does not charge a server for a busy machine.

use std::time::{Duration, Instant};

use super::inspect::Process;

const SHORTEST_TICK: Duration = Duration::from_millis(5);
const LONGEST_TICK: Duration = Duration::from_millis(100);
/// A starved server is still charged one part in this many, so that every wait ends.
const MOST_SLOWDOWN: u32 = 20;

/// Counts a server's own time: the time in which it slept or ran, but not that in which it queued for a core.
pub(crate) struct Stopwatch {
    subreaper: Process,
    began: Instant,
    sampled: Instant,
    cpu: Duration,
    own: Duration,
}

impl Stopwatch {
    pub(super) fn start(subreaper: Process) -> Self {
        let now = Instant::now();
        Self {
            subreaper,
            began: now,
            sampled: now,
            cpu: cpu_time(subreaper, &subreaper.descendants()),
            own: Duration::ZERO,
        }
    }

    /// The server's own time so far.
    pub(crate) fn own(&self) -> Duration {
        self.own
    }

    pub(crate) fn wall(&self) -> Duration {
        self.began.elapsed()
    }

    /// Waits a little, then samples the server. Cancel safe.
    pub(crate) async fn tick(&mut self) {
        let tick = (self.wall() / 5).clamp(SHORTEST_TICK, LONGEST_TICK);
        tokio::time::sleep_until((self.sampled + tick).into()).await;
        let tree = self.subreaper.descendants();
        let cpu = cpu_time(self.subreaper, &tree);
        let busy = tree.iter().any(|process| process.wants_cpu());
        self.own += charge(
            self.sampled.elapsed(),
            tick,
            busy.then(|| cpu.saturating_sub(self.cpu)),
        );
        self.cpu = cpu;
        self.sampled = Instant::now();
    }

    /// Runs `work` until the stopwatch shows `limit`. Finished work beats an expired limit.
    pub(crate) async fn until<T>(
        &mut self,
        limit: Duration,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let mut work = std::pin::pin!(work);
        loop {
            let expired = self.own >= limit;
            tokio::select! {
                biased;
                done = &mut work => return Some(done),
                () = std::future::ready(()), if expired => return None,
                () = self.tick() => {}
            }
        }
    }
}

fn cpu_time(subreaper: Process, tree: &[Process]) -> Duration {
    tree.iter()
        .chain([&subreaper])
        .map(|process| process.cpu_time())
        .sum()
}

/// `cpu_if_busy` is the processor time used since the last sample, if the server now wants more.
fn charge(passed: Duration, tick: Duration, cpu_if_busy: Option<Duration>) -> Duration {
    // A sample that comes very late shows that the checker was frozen, and perhaps the whole machine.
    let passed = passed.min(tick * 2 + SHORTEST_TICK * 2);
    cpu_if_busy.map_or(passed, |cpu| cpu.clamp(passed / MOST_SLOWDOWN, passed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_servers_own_time_is_charged() {
        let ms = Duration::from_millis;
        assert_eq!(charge(ms(100), ms(100), None), ms(100), "asleep");
        assert_eq!(
            charge(ms(100), ms(100), Some(ms(200))),
            ms(100),
            "spinning on two cores"
        );
        assert_eq!(
            charge(ms(100), ms(100), Some(ms(20))),
            ms(20),
            "sharing a core"
        );
        assert_eq!(charge(ms(100), ms(100), Some(ms(0))), ms(5), "starved");
        assert_eq!(
            charge(ms(60_000), ms(100), None),
            ms(210),
            "frozen with the checker"
        );
    }
}
