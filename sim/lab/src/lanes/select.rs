//! The branch that a `select!` starts from, which follows from its thread's next random number.

use lastorders_os::TokioContext;
use tokio::macros::support::thread_rng_n;

/// In sixtieths. One number from each range gives every start to a `select!` of up to six branches.
const CLASSES: [std::ops::Range<u32>; 6] = [0..10, 15..20, 24..30, 30..36, 40..45, 50..60];
const MOST_DRAWS: usize = 4;
const FURTHEST_SKIP: u32 = 1 << 20;

fn class() -> Option<usize> {
    let draw = thread_rng_n(60);
    CLASSES.iter().position(|class| class.contains(&draw))
}

/// The generator as it was when a poll began.
#[derive(Clone, Copy)]
pub(crate) struct Draws {
    unskipped: [u8; 8],
    first: [u8; 8],
}

impl Draws {
    /// Moves the generator on by `skips` draws.
    pub(crate) fn begin(context: &TokioContext, skips: u32) -> Self {
        let unskipped = context.random();
        for _ in 0..skips.min(FURTHEST_SKIP) {
            thread_rng_n(1);
        }
        Self {
            unskipped,
            first: context.random(),
        }
    }

    /// After the poll: the skips that, with no skip at all, give its draws every combination of
    /// classes. `None` if it drew too often for that.
    pub(crate) fn other_orders(self, context: &TokioContext) -> Option<Vec<u32>> {
        let end = context.replace_random(self.first);
        let draws = (0..=MOST_DRAWS).find(|_| context.random() == end || (class(), false).1);
        context.replace_random(self.unskipped);
        let skips = draws.and_then(Self::skips_for);
        context.replace_random(end);
        skips
    }

    fn skips_for(draws: usize) -> Option<Vec<u32>> {
        let mut seen = vec![draws == 0; CLASSES.len().pow(draws as u32)];
        let (mut left, mut skips) = (seen.len() - usize::from(draws == 0), Vec::new());
        let mut window: Vec<_> = (0..draws).map(|_| class()).collect();
        for skip in 0..FURTHEST_SKIP {
            if left == 0 {
                return Some(skips);
            }
            let combination = window
                .iter()
                .try_fold(0, |number, &class| Some(number * CLASSES.len() + class?));
            if combination.is_some_and(|number| !std::mem::replace(&mut seen[number], true)) {
                left -= 1;
                skips.extend((skip > 0).then_some(skip));
            }
            window.rotate_left(1);
            window[draws - 1] = class();
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_classes_give_every_start() {
        for branches in 2..=6 {
            let start = |sixtieth: u32| sixtieth * branches / 60;
            assert!(
                CLASSES
                    .iter()
                    .all(|class| start(class.start) == start(class.end - 1))
            );
            assert!(
                (0..branches)
                    .all(|wanted| CLASSES.iter().any(|class| start(class.start) == wanted))
            );
        }
    }
}
