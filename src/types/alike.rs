//! Comparing labels, also those that detectors mix up.

/// One vehicle often gets several of these labels, in turn or at once.
const VEHICLES: [&str; 7] = ["car", "truck", "bus", "van", "lorry", "pickup", "suv"];

/// One name for all the labels that are easily given to the same object.
pub(crate) fn label_family(label: &str) -> &str {
    if VEHICLES.iter().any(|vehicle| vehicle.eq_ignore_ascii_case(label)) { "vehicle" } else { label }
}

pub(crate) fn are_alike(a: &str, b: &str) -> bool {
    label_family(a) == label_family(b)
}

/// Labels are the same in any letter case.
pub(crate) fn same_label(a: &str, b: &str) -> bool {
    a.trim().chars().flat_map(char::to_lowercase).eq(b.trim().chars().flat_map(char::to_lowercase))
}
