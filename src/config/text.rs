//! From a file's bytes to TOML values, and from a key back to its line.

use std::io::Read;
use std::path::Path;

use serde_json::{Map, Value};
use toml_edit::{Document, Item, Key};

use super::problem::{FoundProblems, KeyPath, KeyStep, Problem};

const LARGEST_FILE: usize = 8 << 20;
/// The deepest value of a valid file, a corner's x in a camera's zone, is at level 7.
const DEEPEST: usize = 16;
const LONGEST_KEY: usize = 1024;

/// Reads just enough of an endless file for `decode` to refuse it.
pub(super) fn read_bytes(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(LARGEST_FILE as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Takes UTF-8, or the UTF-16 that a byte-order mark announces, with any line ending.
pub(super) fn decode(bytes: &[u8]) -> Result<String, String> {
    if bytes.len() > LARGEST_FILE {
        return Err(format!("it is larger than the limit of {} MiB", LARGEST_FILE >> 20));
    }
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text.trim_end_matches(['\u{1a}', '\0']);
    // No text holds a NUL, but UTF-16 and UTF-32 do when they are read as anything else.
    if let Some(offset) = text.find(|c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER)) {
        let line = text[..offset].split('\n').count();
        return Err(format!("line {line} is not {}; save the file as UTF-8", encoding.name()));
    }
    // Files that were joined with `cat` keep their byte-order marks.
    Ok(text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n"))
}

pub(super) struct Parsed<'a> {
    document: Document<&'a str>,
    lines: Lines<'a>,
}

struct Lines<'a> {
    text: &'a str,
    starts: Vec<usize>,
}

impl<'a> Lines<'a> {
    fn new(text: &'a str) -> Self {
        Self { text, starts: std::iter::once(0).chain(text.match_indices('\n').map(|(end, _)| end + 1)).collect() }
    }

    /// The number and text of the line that holds this byte.
    fn at(&self, offset: usize) -> (usize, &'a str) {
        let number = self.starts.partition_point(|&start| start <= offset);
        let end = self.starts.get(number).copied().unwrap_or(self.text.len());
        (number, self.text[self.starts[number - 1]..end].trim())
    }
}

/// Shows a value only when its key is known to be harmless: a misspelt `pasword` is a secret too.
fn excerpt(line: &str) -> Option<String> {
    const HARMLESS: &str = "fps size labels confidence gate deadline priority device precision threads workers points dwell \
        send nms_iou timeout decoder transport enabled scan_interval topic_prefix min_area max_area zone line direction \
        cameras more_than for faster_than days cooldown timezone keep names reset metres blur max_rate";
    let line = &line[..line.floor_char_boundary(200)];
    let is_plain = |text: &str| !text.contains(['#', '@', ':', '=', '?']);
    let shown = match line.split_once('=') {
        Some((key, value)) if HARMLESS.split(' ').any(|known| known == key.trim()) && is_plain(value) => {
            line.to_owned()
        }
        Some((key, value)) if key.trim() == "hours" && value.chars().all(|c| "0123456789:.,- '\"".contains(c)) => {
            line.to_owned()
        }
        // A token on a line of its own may end in base64's padding.
        Some((_, "" | "=")) => return None,
        Some((key, _)) if key.trim().chars().all(|c| c.is_alphanumeric() || "_-.".contains(c)) => format!("{key}= ..."),
        None if line.starts_with('[') && line.ends_with(']') && is_plain(line) => line.to_owned(),
        _ => return None,
    };
    Some(shown.chars().filter(|c| !c.is_control()).take(120).collect())
}

/// A key as it was typed, stray spaces included.
fn typed_key<'a>(item: &'a Item, key: &str) -> Option<(&'a Key, &'a Item)> {
    let table = item.as_table_like()?;
    table.get_key_value(key).or_else(|| table.get_key_value(table.iter().find(|(typed, _)| typed.trim() == key)?.0))
}

impl<'a> Parsed<'a> {
    pub fn new(text: &'a str) -> Result<Self, Problem> {
        let lines = Lines::new(text);
        let document = Document::parse(text).map_err(|error| {
            // The parser's full report quotes the line, which may hold a secret.
            let offset = text.floor_char_boundary(error.span().map_or(0, |span| span.start));
            let (line, typed) = lines.at(offset);
            let column = text[lines.starts[line - 1]..offset].chars().count() + 1;
            let message = format!("not valid TOML at column {column}: {}", error.message().trim().replace('\n', "; "));
            Problem { line: Some(line), key: String::new(), message, excerpt: excerpt(typed) }
        })?;
        Ok(Self { document, lines })
    }

    pub fn has(&self, keys: &[&str]) -> bool {
        keys.iter().try_fold(self.document.as_item(), |item, key| Some(typed_key(item, key)?.1)).is_some()
    }

    pub fn values(&self, findings: &mut FoundProblems) -> Map<String, Value> {
        match to_json(self.document.as_item(), &KeyPath::default(), findings) {
            Value::Object(table) => table,
            _ => Map::new(),
        }
    }

    /// Places a finding on its key's line, or on that of the nearest table that the file has.
    pub fn locate(&self, path: &KeyPath, message: String) -> Problem {
        let (mut item, mut span) = (self.document.as_item(), None);
        for step in &path.0 {
            let (next, key_span) = match step {
                KeyStep::Key(key) => typed_key(item, key).map_or((None, None), |(key, next)| (Some(next), key.span())),
                KeyStep::Index(index) => (item.get(*index), None),
            };
            let Some(next) = next else { break };
            (item, span) = (next, key_span.or(next.span()).or(span));
        }
        let place = span.map(|span| self.lines.at(span.start));
        Problem {
            line: place.map(|(line, _)| line),
            key: path.to_string(),
            message,
            excerpt: place.and_then(|(_, typed)| excerpt(typed)),
        }
    }
}

/// Takes `640.0` as `640`.
pub(super) fn number(value: f64) -> Option<Value> {
    value
        .is_finite()
        .then(|| if value.fract() == 0.0 && value.abs() < 1e15 { (value as i64).into() } else { value.into() })
}

/// `Null` stands for a value that was reported.
fn to_json(item: &Item, path: &KeyPath, findings: &mut FoundProblems) -> Value {
    if path.0.len() > DEEPEST {
        let cause = format!("tables and lists are nested deeper than the limit of {DEEPEST} levels");
        findings.add(path.clone(), format!("{cause}; check the brackets and dots"));
        return Value::Null;
    }
    if let Some(table) = item.as_table_like() {
        let mut entries = Map::new();
        for (key, item) in table.iter() {
            if key.len() > LONGEST_KEY {
                findings.add(path.key(key), format!("this key is longer than the limit of {LONGEST_KEY} bytes"));
                continue;
            }
            let value = to_json(item, &path.key(key.trim()), findings);
            if !value.is_null() && entries.insert(key.trim().into(), value).is_some() {
                findings
                    .add(path.key(key), "duplicate name: it differs from another only in spaces; give each its own");
            }
        }
        return Value::Object(entries);
    }
    match item.as_value() {
        Some(toml_edit::Value::String(text)) => text.value().as_str().into(),
        Some(toml_edit::Value::Integer(number)) => (*number.value()).into(),
        Some(toml_edit::Value::Boolean(flag)) => (*flag.value()).into(),
        Some(toml_edit::Value::Datetime(time)) => time.value().to_string().into(),
        Some(toml_edit::Value::Float(float)) => number(*float.value()).unwrap_or_else(|| {
            findings.add(path.clone(), "must be an ordinary number, not nan or inf");
            Value::Null
        }),
        _ => {
            let items: Vec<_> =
                (0..).map_while(|index| Some(to_json(item.get(index)?, &path.index(index), findings))).collect();
            if items.contains(&Value::Null) { Value::Null } else { items.into() }
        }
    }
}
