//! The sweep: lands each moment at every spot of the plain run in turn, and changes nothing else.

use super::guide::{Guide, Spot};
use crate::trace::Key;

/// The sweep covers so many spots for each moment.
const MAX_SPOTS: usize = 1 << 14;
/// A late landing makes a long run. The sweep spends about this many steps on routine spots.
const ROUTINE_STEPS: u64 = 600_000;
/// The novelty of a turn's second time. From the third on, it is routine.
const FRESH: f64 = 0.25;

/// Every landing of the sweep, in order: the fresh spots, and then the routine ones.
pub(super) fn landings(guide: &Guide, seed: u64) -> Vec<(Key, Spot)> {
    let (mut fresh, mut routine) = (Vec::new(), Vec::new());
    for (&moment, window) in &guide.windows {
        let spots = guide.spots[window.clone()].iter();
        let (news, repeats): (Vec<&Spot>, _) = spots.partition(|spot| spot.novelty >= FRESH);
        for (list, spots) in [(&mut fresh, news), (&mut routine, repeats)] {
            let thinned = spots.iter().step_by(spots.len() / MAX_SPOTS + 1);
            list.extend(thinned.map(|&&spot| (moment, spot)));
        }
    }
    let (earliest, later) = routine.split_at(routine.len().min(16));
    let mut cost = 0;
    let is_affordable = |(_, spot): &(Key, Spot)| {
        cost += spot.step;
        cost <= ROUTINE_STEPS
    };
    let routine = earliest.iter().copied().chain(spread(later, seed));
    let mut routine = routine.take_while(is_affordable);
    let mut landings = Vec::new();
    for some in spread(&fresh, seed).chunks(16) {
        landings.extend(some);
        landings.extend(routine.by_ref().take(some.len() / 8));
    }
    landings.extend(routine);
    landings
}

/// Reorders `items` so that every prefix of the result is spread evenly over them.
fn spread<T: Copy>(items: &[T], seed: u64) -> Vec<T> {
    let bits = items.len().next_power_of_two().trailing_zeros();
    let reversed = |n: usize| {
        n.reverse_bits()
            .checked_shr(usize::BITS - bits)
            .unwrap_or(0)
    };
    let offset = seed as usize & ((1 << bits) - 1);
    let order = (0..1 << bits).map(|n| reversed(n) ^ offset);
    order
        .filter_map(|index| items.get(index).copied())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spreading_visits_everything_and_leaves_no_large_hole() {
        let items: Vec<usize> = (0..1000).collect();
        let mut order = spread(&items, 77);
        order[..31].sort_unstable();
        assert!(order[..31].windows(2).all(|pair| pair[1] - pair[0] <= 64));
        order.sort_unstable();
        assert_eq!(order, items);
        assert_eq!(spread(&[5], 9), [5]);
    }
}
