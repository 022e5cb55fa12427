//! Seeded choices.

use std::time::Duration;

/// SplitMix64, whose numbers no upgrade of a crate can change.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        ((mixed ^ (mixed >> 31)) % limit as u64) as usize
    }

    /// Each order of magnitude is as likely as any other.
    pub fn between(&mut self, shortest: Duration, longest: Duration) -> Duration {
        shortest.mul_f64(longest.div_duration_f64(shortest).powf(self.below(1000) as f64 / 1000.0))
    }

    /// Up to `usual`, and now and then up to `longest`.
    pub fn heavy_tailed(&mut self, usual: Duration, longest: Duration) -> Duration {
        let usual = usual.min(longest);
        if self.below(200) == 0 { self.between(usual, longest) } else { self.between(usual / 100, usual) }
    }
}
