//! Changes a camera's zones, lines and masks in the config file, and nothing else in it.

use std::collections::BTreeMap;
use std::fs::TryLockError;
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::path::PathBuf;
use std::sync::LazyLock;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use toml_edit::{DocumentMut, Item, Table, TableLike, Value};

use super::{CameraConfig, Config, ConfigError, Overrides, text};
use crate::rules::{LineSettings, ZoneSettings};
use crate::types::{Name, Polygon};

/// What is drawn on a camera's picture.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CameraShapes {
    pub zones: BTreeMap<Name, ZoneSettings>,
    pub lines: BTreeMap<Name, LineSettings>,
    pub motion_masks: Vec<Polygon>,
    pub object_masks: Vec<Polygon>,
}

impl CameraShapes {
    pub fn of(camera: &CameraConfig) -> Self {
        let CameraConfig { zones, lines, motion_masks, object_masks, .. } = camera.clone();
        Self { zones, lines, motion_masks, object_masks }
    }

    /// About shapes that are valid, but may not do what their owner hopes.
    pub(crate) fn warnings(&self) -> Vec<String> {
        self.lines.iter().filter_map(|(name, line)| Some(format!("the line {name} {}", line.advice()?))).collect()
    }

    /// Written afresh, because the file's own text may have a secret in a comment.
    pub fn to_toml(&self, camera: &str) -> String {
        let mut document = DocumentMut::new();
        document["cameras"] = implicit_table();
        document["cameras"][camera] = implicit_table();
        change(&mut document["cameras"][camera], &Self::default(), self);
        document.to_string().trim_start().to_owned()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum EditError {
    #[error("the config file has changed since these shapes were loaded; load them again")]
    Changed,
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    File(String),
}

/// The config file, with the flags that it is read under.
#[derive(Clone, Debug)]
pub struct ConfigFile {
    pub path: PathBuf,
    pub overrides: Overrides,
}

impl ConfigFile {
    /// A camera's shapes as the file has them now, and the revision that [`Self::save`] wants.
    pub fn shapes(&self, camera: &str) -> Result<(CameraShapes, String), EditError> {
        let bytes = self.read()?;
        Ok((CameraShapes::of(&self.camera(&bytes, camera)?), revision(&bytes)))
    }

    /// Whether [`Self::save`] would take these shapes.
    pub fn check(&self, camera: &str, shapes: &CameraShapes) -> Result<(), EditError> {
        self.edited(&self.read()?, camera, shapes).map(drop)
    }

    /// Returns the new revision.
    pub fn save(&self, camera: &str, shapes: &CameraShapes, loaded: &str) -> Result<String, EditError> {
        static SAVING: Mutex<()> = Mutex::new(());
        let _saving = SAVING.lock();
        let before = self.read()?;
        if revision(&before) != loaded {
            return Err(EditError::Changed);
        }
        let after = self.edited(&before, camera, shapes)?;
        match self.replace(&before, &after) {
            Ok(true) => Ok(revision(&after)),
            Ok(false) => Err(EditError::Changed),
            Err(error) => Err(EditError::File(format!(
                "cannot write the config file: {error}; let the service write to it and its folder, or paste the TOML"
            ))),
        }
    }

    fn read(&self) -> Result<Vec<u8>, EditError> {
        text::read_bytes(&self.path).map_err(|cause| EditError::File(format!("the config file: {cause}")))
    }

    fn parse(&self, bytes: &[u8]) -> Result<Config, ConfigError> {
        Config::from_bytes(bytes, &self.path, &self.overrides, &|name| std::env::var(name).ok())
    }

    fn camera(&self, bytes: &[u8], name: &str) -> Result<CameraConfig, EditError> {
        let broken = |_| EditError::File("the config file has errors; `watchpost check` lists them".into());
        let gone = || EditError::File("this camera is no longer in the config file".into());
        self.parse(bytes).map_err(broken)?.cameras.remove(name).ok_or_else(gone)
    }

    fn edited(&self, bytes: &[u8], camera: &str, shapes: &CameraShapes) -> Result<Vec<u8>, EditError> {
        // The file expands ${NAME}, so a label or its error would show the service's environment.
        if json!(shapes).to_string().contains("${") {
            return Err(EditError::Invalid("names and labels cannot hold \"${\"".into()));
        }
        let old = CameraShapes::of(&self.camera(bytes, camera)?);
        let by_hand = || EditError::File("the config file's layout cannot be edited safely; paste the TOML".into());
        let before = text::decode(bytes).map_err(EditError::File)?;
        let mut document: DocumentMut = before.parse().map_err(|_| by_hand())?;
        let mut cameras = document.get_mut("cameras").and_then(Item::as_table_like_mut).ok_or_else(by_hand)?.iter_mut();
        change(cameras.find(|(name, _)| name.trim() == camera).ok_or_else(by_hand)?.1, &old, shapes);
        drop(cameras);
        let after = encode_like(bytes, &with_comments_of(&before, document.to_string()));
        let config = self.parse(&after).map_err(|error| {
            let problems = error.problems.iter().take(5).map(|problem| format!("{}: {}", problem.key, problem.message));
            EditError::Invalid(problems.collect::<Vec<_>>().join("\n"))
        })?;
        let as_asked = config.cameras.get(camera).is_some_and(|camera| CameraShapes::of(camera) == *shapes);
        if as_asked { Ok(after) } else { Err(by_hand()) }
    }

    /// Returns false if the file no longer holds `before`.
    fn replace(&self, before: &[u8], after: &[u8]) -> std::io::Result<bool> {
        // A symbolic link stays one.
        let target = self.path.canonicalize()?;
        let old = std::fs::File::open(&target)?;
        if old.metadata()?.permissions().readonly() {
            return Err(std::io::Error::other("it is read-only"));
        }
        // Several nodes may share the file. Some network file systems have no locks.
        if matches!(old.try_lock(), Err(TryLockError::WouldBlock)) {
            return Ok(false);
        }
        let mut is_unchanged = true;
        let written = crate::atomic_file::write_with(&target, |new| {
            new.write_all(after)?;
            // The slow part comes first, so that a hand edit has next to no time to slip in after the comparison.
            new.sync_all()?;
            is_unchanged = std::fs::read(&self.path)? == before;
            if is_unchanged { Ok(()) } else { Err(std::io::Error::other("it has changed")) }
        });
        if is_unchanged { written.map(|()| true) } else { Ok(false) }
    }
}

/// Keyed, so that guesses at the file's passwords cannot be tested against it.
fn revision(bytes: &[u8]) -> String {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    format!("{:016x}", KEY.hash_one(bytes))
}

fn implicit_table() -> Item {
    let mut table = Table::new();
    table.set_implicit(true);
    Item::Table(table)
}

fn change(camera: &mut Item, old: &CameraShapes, new: &CameraShapes) {
    if let Some(table) = camera.as_table_like_mut() {
        let (mut old, new) = (json!(old), json!(new));
        for key in ["zones", "lines"] {
            // What came from [defaults] is written out, because a camera's own table replaces all of it.
            if old[key] != new[key] && !table.contains_key(key) {
                old[key] = Json::Null;
            }
        }
        merge(table, &old, &new);
    }
}

/// Touches only the keys that differ, so that the others keep their spelling and comments.
fn merge(table: &mut dyn TableLike, old: &Json, new: &Json) {
    let keys = |json: &Json| json.as_object().into_iter().flat_map(|keys| keys.keys().cloned()).collect::<Vec<_>>();
    for key in keys(old).iter().filter(|key| new[key].is_null()) {
        table.remove(key);
    }
    for key in keys(new).iter().filter(|key| !new[key].is_null() && new[key] != old[key]) {
        if let Json::Object(entries) = &new[key] {
            // An empty table has to be spelt out, or the defaults would come back.
            if entries.is_empty() || !table.contains_key(key) {
                table.insert(key, if entries.is_empty() { Item::Table(Table::new()) } else { implicit_table() });
            }
            if let Some(inner) = table.get_mut(key).and_then(Item::as_table_like_mut) {
                merge(inner, &old[key], &new[key]);
            }
        } else if let Some(known) = table.get_mut(key).and_then(Item::as_value_mut) {
            let decor = known.decor().clone();
            *known = value(&new[key]);
            *known.decor_mut() = decor;
        } else {
            table.insert(key, Item::Value(value(&new[key])));
        }
    }
}

/// Shapes hold only lists, texts and numbers.
fn value(json: &Json) -> Value {
    match json {
        Json::Array(items) => items.iter().map(value).collect(),
        Json::String(text) => text.into(),
        number => number.as_f64().unwrap_or_default().into(),
    }
}

/// A removed table takes the comment lines above it along, and those may be about anything. They move to the end.
fn with_comments_of(before: &str, mut after: String) -> String {
    let comments = before.lines().map(str::trim).filter(|line| line.starts_with('#'));
    let kept: std::collections::HashSet<_> = after.lines().map(str::trim).collect();
    let lost: Vec<_> = comments.filter(|comment| !kept.contains(comment)).collect();
    if !lost.is_empty() {
        after += &format!("\n{}\n", lost.join("\n"));
    }
    after
}

/// `text` with the encoding, byte-order mark and line endings of `original`.
fn encode_like(original: &[u8], text: &str) -> Vec<u8> {
    let marked = Encoding::for_bom(original).map(|(encoding, _)| encoding);
    let ending = match (original.contains(&b'\r'), original.contains(&b'\n')) {
        (true, true) => "\r\n",
        (true, false) => "\r",
        (false, _) => "\n",
    };
    let text = format!("{}{}", if marked.is_some() { "\u{feff}" } else { "" }, text.replace('\n', ending));
    // `encoding_rs` reads UTF-16, but does not write it.
    match marked {
        Some(encoding) if encoding == UTF_16LE => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        Some(encoding) if encoding == UTF_16BE => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        _ => text.into_bytes(),
    }
}
