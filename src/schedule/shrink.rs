//! When cameras show the detector smaller regions, to lighten a full tier.

const SHRINK_ABOVE: f64 = 0.9;
const RESTORE_BELOW: f64 = 0.4;

/// Shrinks regions when the tier is over 90% busy. That cuts the load sharply, so it stays on until the load is
/// under 40%.
pub fn should_shrink(is_shrunk: bool, tier_load: f64) -> bool {
    tier_load > if is_shrunk { RESTORE_BELOW } else { SHRINK_ABOVE }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shrinking_outlasts_the_fall_in_load_that_it_causes() {
        let mut shrunk = false;
        let states = [0.8, 0.95, 0.5, 0.35, 0.8].map(|load| {
            shrunk = should_shrink(shrunk, load);
            shrunk
        });
        assert_eq!(states, [false, true, true, false, false]);
    }
}
