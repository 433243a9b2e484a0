//! Shares one file's cameras among nodes, by rendezvous hashing: no node needs to know of another, and a node
//! that joins takes cameras from the others but moves none between them.

use schemars::JsonSchema;
use serde::Serialize;
use sha2::{Digest, Sha256};

const MOST_SHARDS: u32 = 4096;

/// One of `count` equal shares of the cameras, written `I/N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Shard {
    index: u32,
    count: u32,
}

impl Shard {
    /// Counts from 0.
    pub fn index(self) -> u32 {
        self.index
    }

    pub fn count(self) -> u32 {
        self.count
    }

    /// It goes by the camera's name alone. Every release must answer alike, because a fleet is upgraded node by node.
    pub fn holds(self, camera: &str) -> bool {
        let seed = Sha256::digest(camera)[..8].iter().fold(0, |seed, &byte| seed << 8 | u64::from(byte));
        (0..self.count).max_by_key(|&index| split_mix(seed, index)) == Some(self.index)
    }

    /// `name` made unique among the shards. A pod's name already is.
    pub(super) fn mark(self, name: String) -> String {
        let ending = format!("-{}", self.index);
        if self.count == 1 || name.ends_with(&ending) { name } else { name + &ending }
    }
}

/// The value at `position` of the SplitMix64 sequence that starts from `seed`.
fn split_mix(seed: u64, position: u32) -> u64 {
    let mut value = seed.wrapping_add(0x9e37_79b9_7f4a_7c15_u64.wrapping_mul(u64::from(position) + 1));
    value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}

impl std::str::FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = text.split_once('/').and_then(|(i, n)| i.trim().parse().ok().zip(n.trim().parse().ok()));
        match numbers.ok_or("write I/N, such as 0/4 for the first of four shards")? {
            (_, count) if !(1..=MOST_SHARDS).contains(&count) => Err(format!("N must be from 1 to {MOST_SHARDS}")),
            (index, count) if index >= count => {
                Err(format!("I counts from 0, so the last of {count} shards is {}/{count}", count - 1))
            }
            (index, count) => Ok(Self { index, count }),
        }
    }
}

impl std::fmt::Display for Shard {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owner(camera: &str, count: u32) -> u32 {
        let owners: Vec<_> = (0..count).filter(|&index| Shard { index, count }.holds(camera)).collect();
        assert_eq!(owners.len(), 1, "{camera}");
        owners[0]
    }

    #[test]
    fn shares_are_even_and_a_new_shard_only_takes() {
        for pattern in ["cam#", "camera-00#", "Site #/Entrée", "10.0.3.#"] {
            let names: Vec<_> = (0..400).map(|number| pattern.replace('#', &number.to_string())).collect();
            let share = |index| names.iter().filter(|name| owner(name, 4) == index).count();
            assert!((0..4).all(|index| share(index) <= 125), "{pattern}");
            let moved: Vec<_> = names.iter().filter(|name| owner(name, 4) != owner(name, 5)).collect();
            assert!(moved.len() <= 110 && moved.iter().all(|name| owner(name, 5) == 4), "{pattern}");
        }
    }

    #[test]
    fn cameras_stay_where_every_release_puts_them() {
        assert_eq!(split_mix(0, 0), 0xe220_a839_7b1d_cdaf);
        assert_eq!(["gate", "yard", "Entrée", "cam0"].map(|name| owner(name, 1000)), [785, 781, 836, 966]);
    }

    #[test]
    fn a_wrong_shard_is_explained() {
        assert_eq!(" 3 / 4 ".parse(), Ok(Shard { index: 3, count: 4 }));
        for (text, words) in [("4/4", "3/4"), ("0/0", "from 1"), ("2", "I/N"), ("-1/4", "I/N"), ("/4", "I/N")] {
            assert!(text.parse::<Shard>().unwrap_err().contains(words), "{text}");
        }
    }

    #[test]
    fn a_name_is_marked_once() {
        let mark = |shard: &str, name: &str| shard.parse::<Shard>().unwrap().mark(name.into());
        assert_eq!(
            [mark("2/3", "box"), mark("2/3", "watchpost-2"), mark("0/1", "box")],
            ["box-2", "watchpost-2", "box"]
        );
    }
}
