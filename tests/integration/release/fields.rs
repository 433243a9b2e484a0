//! Turns JSON and metrics into the lines of the frozen lists.

use std::collections::BTreeSet;

use serde_json::Value;

pub type Lines = BTreeSet<String>;

/// Calls `visit` with the path of every value. All items of a list share one path.
fn walk(path: &str, value: &Value, visit: &mut impl FnMut(&str, &Value)) {
    visit(path, value);
    match value {
        Value::Object(fields) => fields.iter().for_each(|(key, field)| walk(&format!("{path}.{key}"), field, visit)),
        Value::Array(items) => items.iter().for_each(|item| walk(&format!("{path}[]"), item, visit)),
        _ => {}
    }
}

/// Adds "path: type" for each type that a value satisfies.
pub fn add_types(lines: &mut Lines, name: &str, value: &Value) {
    walk(name, value, &mut |path, value| {
        let types: &[&str] = match value {
            Value::Null => &["any"],
            Value::Bool(_) => &["any", "boolean"],
            Value::Number(number) if number.is_f64() => &["any", "number"],
            Value::Number(_) => &["any", "number", "integer"],
            Value::String(_) => &["any", "string"],
            Value::Array(_) => &["any", "array"],
            Value::Object(_) => &["any", "object"],
        };
        lines.extend(types.iter().map(|kind| format!("{path}: {kind}")));
    });
}

/// Adds "path = value" for each plain value.
pub fn add_values(lines: &mut Lines, name: &str, value: &Value) {
    walk(name, value, &mut |path, value| {
        if !value.is_object() && !value.is_array() {
            lines.insert(format!("{path} = {value}"));
        }
    });
}

/// Adds "family: type" for each family, and "sample" and "sample{label}" for each sample.
pub fn add_metrics(lines: &mut Lines, text: &str) {
    for line in text.lines() {
        if let Some(family) = line.strip_prefix("# TYPE ") {
            lines.insert(family.replace(' ', ": "));
        } else if !line.starts_with('#') {
            let (name, rest) = line.split_once(['{', ' ']).unwrap();
            let labels = rest.split(',').filter_map(|pair| pair.split_once('='));
            lines.extend(labels.map(|(label, _)| format!("{name}{{{label}}}")));
            lines.insert(name.into());
        }
    }
}
