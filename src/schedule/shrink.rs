//! When cameras show the detector smaller regions, to lighten a full tier.

const SHRINK_ABOVE: f64 = 0.9;
const RESTORE_BELOW: f64 = 0.4;
/// Where decoding has the rest of the cores, a tier is full long before its load says so.
const RESTORE_BELOW_WHEN_SHORT: f64 = 0.15;

/// Shrinks regions when the tier is over 90% busy. That cuts the load sharply, so it stays on until the load is
/// far lower.
pub fn should_shrink(is_shrunk: bool, tier_load: f64, node_is_short: bool) -> bool {
    let restore_below = if node_is_short { RESTORE_BELOW_WHEN_SHORT } else { RESTORE_BELOW };
    tier_load > if is_shrunk { restore_below } else { SHRINK_ABOVE }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shrinking_outlasts_the_fall_in_load_that_it_causes() {
        let states = |node_is_short| {
            let mut shrunk = false;
            [0.8, 0.95, 0.5, 0.35, 0.1, 0.8].map(|load| {
                shrunk = should_shrink(shrunk, load, node_is_short);
                shrunk
            })
        };
        assert_eq!(states(false), [false, true, true, false, false, false]);
        assert_eq!(states(true), [false, true, true, true, false, false]);
    }
}
