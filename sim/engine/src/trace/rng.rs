//! The lab's one source of pseudo-randomness: SplitMix64.

use lastorders_format::hash::{GOLDEN_GAMMA, scramble};
pub(crate) use lastorders_format::hash::{fold, hash};

pub(crate) struct Rng(u64);

impl Rng {
    pub(crate) fn new(seed: u64) -> Self {
        Self(seed)
    }

    pub(crate) fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(GOLDEN_GAMMA);
        scramble(self.0)
    }

    /// Uniform in `0..bound`, or 0 if that is empty.
    pub(crate) fn below(&mut self, bound: u64) -> u64 {
        ((u128::from(self.word()) * u128::from(bound)) >> 64) as u64
    }

    /// Uniform in `[0, 1)`.
    pub(crate) fn fraction(&mut self) -> f64 {
        (self.word() >> 11) as f64 / (1u64 << 53) as f64
    }

    pub(crate) fn chance(&mut self, probability: f64) -> bool {
        probability > 0.0 && self.fraction() < probability
    }

    /// In `1..=max`, with each power of two as likely as the next.
    pub(crate) fn heavy_tailed(&mut self, max: u64) -> u64 {
        let floor = 1 << self.below(u64::from(max.max(1).ilog2()) + 1);
        (floor + self.below(floor)).min(max.max(1))
    }

    /// The index of one of `weights`, in proportion to it.
    pub(crate) fn weighted(&mut self, mut weights: impl Iterator<Item = f64> + Clone) -> usize {
        let mut target = self.fraction() * weights.clone().sum::<f64>();
        let is_hit = |weight: f64| {
            target -= weight;
            target < 0.0
        };
        weights.position(is_hit).unwrap_or(0)
    }

    pub(crate) fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.below(options.len() as u64) as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_match_the_published_generator() {
        let mut rng = Rng::new(0);
        assert_eq!(
            [rng.word(), rng.word()],
            [0xE220_A839_7B1D_CDAF, 0x6E78_9E6A_A1B9_65F4]
        );
    }
}
