//! Where a run's clocks start.

use std::time::Duration;

use crate::trace::{Plan, Rng, fold};

/// Far from zero, so that code can subtract from an `Instant`.
const LEAST_UPTIME: u64 = 1 << 28;
/// 1 January 2026. A plan with no date starts at some whole second of that day.
const UNDATED: u64 = 1_767_225_600;
const DAY: u64 = 86_400;

/// The monotonic clock's first reading. It varies because some generators, such as fastrand's, are
/// seeded from it.
pub(super) fn uptime_of(plan: &Plan) -> Duration {
    Duration::from_secs(LEAST_UPTIME + plan.entropy % DAY)
}

/// The wall clock's first reading. Most runs start in the plan's minute, and one in four at any time
/// of the day that follows, unless a real service could tell. Code that takes two readings for one
/// second goes wrong only just before the next, so half of all runs start there.
pub(super) fn start_of(plan: &Plan, has_services: bool) -> Duration {
    if plan.minute == 0 {
        return Duration::from_secs(UNDATED + plan.entropy % DAY);
    }
    let mut rng = Rng::new(fold(plan.entropy, u64::from(u32::MAX)));
    let (anywhere, late) = (rng.below(1_000), 1_000 - rng.heavy_tailed(1_000));
    let (second, time_of_day) = (rng.below(60), rng.below(DAY / 60) * 60);
    let mut minute = u64::from(plan.minute) * 60;
    if rng.below(4) == 0 && !has_services {
        minute += (time_of_day + DAY - minute % DAY) % DAY;
    }
    Duration::from_secs(minute + rng.pick(&[second, second, second, 59]))
        + Duration::from_millis(rng.pick(&[anywhere, late]))
}
