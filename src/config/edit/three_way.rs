//! Merges the editor's changes with those that were made to the file meanwhile.

use serde_json::{Map, Value as Json};

pub(super) struct ThreeWayMerge {
    /// Where both have changed the same key.
    pub ours_win: bool,
}

impl ThreeWayMerge {
    /// `ours` and `theirs` both began as `base`. Null stands for an absent key. The error is the key that both changed.
    pub fn merge(&self, key: &str, base: &Json, ours: &Json, theirs: &Json) -> Result<Json, String> {
        if ours == base {
            return Ok(theirs.clone());
        }
        if theirs == base || theirs == ours {
            return Ok(ours.clone());
        }
        match (base, ours, theirs) {
            (Json::Object(_), Json::Object(our_keys), Json::Object(their_keys)) => {
                let mut merged = Map::new();
                for name in their_keys.keys().chain(our_keys.keys()) {
                    let inner = if key.is_empty() { name.clone() } else { format!("{key}.{name}") };
                    let value = self.merge(&inner, &base[name], &ours[name], &theirs[name])?;
                    if !value.is_null() {
                        merged.insert(name.clone(), value);
                    }
                }
                Ok(merged.into())
            }
            (Json::Array(base), Json::Array(ours), Json::Array(theirs)) if key.ends_with("_masks") => {
                self.merge_masks(base, ours, theirs).map(Json::Array).ok_or_else(|| key.to_owned())
            }
            _ if self.ours_win => Ok(ours.clone()),
            _ => Err(key.to_owned()),
        }
    }

    /// Masks have no names, so a moved one is one that was removed and one that was added.
    fn merge_masks(&self, base: &[Json], ours: &[Json], theirs: &[Json]) -> Option<Vec<Json>> {
        let removed: Vec<_> = base.iter().filter(|mask| !ours.contains(mask)).collect();
        let added: Vec<_> = ours.iter().filter(|mask| !base.contains(mask) && !theirs.contains(mask)).collect();
        let both_moved = !added.is_empty() && removed.iter().any(|mask| !theirs.contains(mask));
        let kept = theirs.iter().filter(|mask| !removed.contains(mask));
        (self.ours_win || !both_moved).then(|| kept.chain(added).cloned().collect())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn changes_to_different_keys_and_masks_are_both_kept_and_the_same_key_is_named() {
        let merge = |base, ours, theirs| ThreeWayMerge { ours_win: false }.merge("", &base, &ours, &theirs);
        let zone = |points: u8, dwell: u8| json!({"zones": {"drive": {"points": points, "dwell": dwell}}});
        assert_eq!(merge(zone(1, 1), zone(2, 1), zone(1, 2)), Ok(zone(2, 2)));
        assert_eq!(merge(zone(1, 1), zone(2, 1), zone(3, 1)), Err("zones.drive.points".into()));
        assert_eq!(merge(zone(1, 1), json!({"zones": {}}), zone(1, 2)), Err("zones.drive".into()));
        let masks = |masks: &[u8]| json!({"motion_masks": masks});
        assert_eq!(merge(masks(&[1, 2]), masks(&[2, 3]), masks(&[1, 4])), Ok(masks(&[4, 3])));
        assert_eq!(merge(masks(&[1]), masks(&[2]), masks(&[3])), Err("motion_masks".into()));
    }
}
