//! serde's messages, in the file's terms and without the value, which may be a secret in the wrong place.

use super::problem::suggest;

/// `keys` lead from a section to the value that `message` is about.
pub(super) fn explain(message: &str, keys: &[String], is_list: bool) -> String {
    let is_misshapen = message.starts_with("invalid ");
    match keys {
        [kind, _] if is_list && (kind == "zones" || kind == "lines") => {
            "must be a table; write { points = [...] }".into()
        }
        [.., key] if is_misshapen && key == "points" => {
            "must be a list of [x, y] points, such as [[0.1, 0.5], [0.6, 0.5], [0.6, 1]]".into()
        }
        [key] if is_misshapen && key == "clip" => {
            "must be a table, such as { before = \"5s\", after = \"10s\" }".into()
        }
        [key] if is_misshapen && matches!(key.as_str(), "mean" | "deviation" | "std") => {
            "must be three numbers, one for each channel, such as [0.485, 0.456, 0.406]".into()
        }
        [key] if is_misshapen && key == "attributes" => "must be a table, such as { helmet = \"no\" }".into(),
        [key] if is_misshapen && key.ends_with("_masks") => {
            "must be a list of polygons, such as [[[0, 0], [1, 0], [1, 0.3]]], with three brackets".into()
        }
        _ => reword(message),
    }
}

fn reword(message: &str) -> String {
    let (found, expected) = message.rsplit_once(", expected ").unwrap_or((message, ""));
    let choices = expected.split('`').skip(1).step_by(2);
    let quoted = found.split('`').nth(1).unwrap_or_default();
    match found {
        _ if found.starts_with("unknown field") => format!("unknown key; {}", suggest(quoted, choices)),
        _ if found.starts_with("unknown variant") => format!("not a known value; {}", suggest(quoted, choices)),
        _ if found.starts_with("missing field") => format!("needs a `{quoted}`"),
        "invalid socket address syntax" => "must be an IP address and a port, such as \"127.0.0.1:8470\"".into(),
        _ if found.starts_with("invalid ") => {
            let wanted = match expected {
                "f32" | "f64" => "a number, such as 5 or 0.35",
                "u8" => "a whole number from 0 to 255",
                "u16" | "u32" | "u64" | "usize" => "a whole number that is not negative or huge",
                "a boolean" => "true or false",
                "a string" | "path string" | "socket address" | "string or map" => "text in quotes",
                "a sequence" => "a list in [square brackets]",
                other if other.starts_with("struct") || other == "a map" || other.contains("elements") => {
                    "a table with keys of its own"
                }
                other => other,
            };
            format!("must be {wanted}")
        }
        _ => message.into(),
    }
}
