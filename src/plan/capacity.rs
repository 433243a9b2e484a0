//! From the seconds that one camera takes to the cameras that fit.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Bottleneck {
    /// The tier is full while cores are still free.
    Detector,
    /// The cores are full, and this takes the most of them.
    Inference,
    Decoding,
    Preparing,
}

impl Bottleneck {
    pub fn words(self) -> &'static str {
        match self {
            Self::Detector => "the detector",
            Self::Inference => "CPU, mostly inference",
            Self::Decoding => "CPU, mostly decoding",
            Self::Preparing => "CPU, mostly motion and tracking",
        }
    }
}

/// Seconds that one second of a camera takes.
#[derive(Clone, Copy, Debug)]
pub struct CameraCost {
    /// These three are CPU time, on cores that they all share.
    pub decoding: f64,
    pub preparing: f64,
    pub inference: f64,
    /// Time of the tier as a whole.
    pub tier: f64,
}

impl CameraCost {
    pub fn cpu(&self) -> f64 {
        self.decoding + self.preparing + self.inference
    }

    /// The mean for a camera that is like this for `awake_share` of the time, and otherwise takes `asleep` to decode.
    pub fn with_sleep(&self, asleep: f64, awake_share: f64) -> Self {
        Self {
            decoding: awake_share * self.decoding + (1.0 - awake_share) * asleep,
            preparing: awake_share * self.preparing,
            inference: awake_share * self.inference,
            tier: awake_share * self.tier,
        }
    }

    /// The cameras that use up the cores or the tier, whichever comes first.
    pub fn capacity(&self, cores: usize) -> (usize, Bottleneck) {
        let (by_cores, by_tier) = (cores as f64 / self.cpu(), 1.0 / self.tier);
        let bottleneck = match () {
            () if by_tier < by_cores => Bottleneck::Detector,
            () if self.inference >= self.decoding.max(self.preparing) => Bottleneck::Inference,
            () if self.decoding >= self.preparing => Bottleneck::Decoding,
            () => Bottleneck::Preparing,
        };
        ((by_cores.min(by_tier) + 1e-9) as usize, bottleneck)
    }
}

/// The least value that `share` of them do not exceed.
pub fn percentile(values: &[f64], share: f64) -> Option<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get(((sorted.len() as f64 * share).ceil() as usize).saturating_sub(1)).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_limit_reached_sets_the_count_and_is_named() {
        let on_all_cores = CameraCost { decoding: 0.015, preparing: 0.005, inference: 0.03, tier: 0.03 / 4.0 };
        assert_eq!(on_all_cores.capacity(4), (80, Bottleneck::Inference));
        let on_one_core = CameraCost { tier: 0.03, ..on_all_cores };
        assert_eq!(on_one_core.capacity(4), (33, Bottleneck::Detector));
        let on_a_gpu = CameraCost { inference: 0.0, tier: 0.001, ..on_all_cores };
        assert_eq!(on_a_gpu.capacity(4), (200, Bottleneck::Decoding));
        let nothing_moves = CameraCost { decoding: 0.004, preparing: 0.006, inference: 0.0, tier: 0.0 };
        assert_eq!(nothing_moves.capacity(1), (100, Bottleneck::Preparing));
        assert_eq!(CameraCost { tier: 1.5, ..on_all_cores }.capacity(4).0, 0);
    }

    #[test]
    fn percentiles_are_values_that_occurred() {
        let values: Vec<_> = (1..=200).rev().map(f64::from).collect();
        assert_eq!((percentile(&values, 0.5), percentile(&values, 0.99)), (Some(100.0), Some(198.0)));
        assert_eq!((percentile(&[7.0], 0.99), percentile(&[], 0.5)), (Some(7.0), None));
    }
}
