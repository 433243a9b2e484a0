//! Comparing labels.

/// Labels are the same in any letter case.
pub fn same_label(a: &str, b: &str) -> bool {
    a.trim().chars().flat_map(char::to_lowercase).eq(b.trim().chars().flat_map(char::to_lowercase))
}
