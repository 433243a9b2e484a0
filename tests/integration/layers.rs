//! The code keeps the shape that docs/architecture.md describes.

mod source;

use std::collections::{BTreeMap, BTreeSet};

use source::{ModulePath, Sources};

/// A module may use those of later layers, and none of its own.
const LAYERS: [&[&str]; 11] = [
    &["cli"],
    &["web", "plan", "accept"],
    &["engine"],
    &["service"],
    &["pipeline"],
    &["analysis"],
    &["config"],
    &["ingest", "prepare", "schedule", "infer", "track", "rules", "deliver", "store"],
    &["model"],
    &[
        "telemetry",
        "draw",
        "files",
        "paths",
        "resources",
        "table",
        "threads",
        "backoff",
        "spelling",
        "atomic_file",
        "private_files",
    ],
    &["types"],
];

const PURE: [&str; 7] = ["types", "prepare", "schedule", "track", "rules", "analysis", "infer/task"];
/// Files of other modules that pure ones take plain data from.
const PLAIN_DATA: [&str; 5] = ["config/camera", "model/hints", "ingest/listener", "telemetry/histogram", "model/graph"];
/// Parts of paths that mean I/O, threads, locks, shared counters, clocks or chance.
const IMPURE_NAMES: &str = "fs io net env process thread now Mutex RwLock Condvar OnceLock LazyLock mpsc atomic \
    parking_lot crossbeam_channel tokio tracing println eprintln print eprint dbg ulid fastrand libc rustix gstreamer";

fn is_in(module: &ModulePath, folders: &[&str]) -> bool {
    folders.iter().any(|folder| (module.join("/") + "/").starts_with(&format!("{folder}/")))
}

#[test]
fn no_module_imports_against_the_flow() {
    let sources = Sources::read();
    let layer = |module: &ModulePath| {
        LAYERS.iter().position(|layer| is_in(module, layer)).unwrap_or_else(|| panic!("{module:?} is in no layer"))
    };
    for module in sources.0.keys().filter(|module| !module.is_empty()) {
        for used in sources.used_by(module).iter().filter(|used| used[0] != module[0]) {
            assert!(layer(used) > layer(module), "{module:?} imports {used:?}");
        }
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let sources = Sources::read();
    let mut uses: BTreeMap<_, _> = sources.0.keys().map(|module| (module.clone(), sources.used_by(module))).collect();
    assert!(uses.values().map(BTreeSet::len).sum::<usize>() > 1000, "imports are no longer found");
    // A file that uses none of the rest, or that none of them uses, is in no circle.
    loop {
        let rest = uses.clone();
        uses.retain(|module, used| {
            used.retain(|other| rest.contains_key(other));
            !used.is_empty() && rest.values().any(|theirs| theirs.contains(module))
        });
        if uses == rest {
            break;
        }
    }
    let describe = |(module, used): (&ModulePath, &BTreeSet<ModulePath>)| {
        format!("{} uses {:?}", module.join("/"), used.iter().map(|it| it.join("/")).collect::<Vec<_>>())
    };
    assert!(uses.is_empty(), "{}", uses.iter().map(describe).collect::<Vec<_>>().join("\n"));
}

#[test]
fn pure_modules_have_no_io_threads_locks_or_clocks() {
    let sources = Sources::read();
    for (module, file) in sources.0.iter().filter(|(module, _)| is_in(module, &PURE)) {
        for path in &file.paths {
            let is_impure = IMPURE_NAMES.split_whitespace().any(|name| path.iter().any(|part| part == name));
            assert!(!is_impure, "{module:?} uses {}", path.join("::"));
        }
        assert!(!file.methods_called.contains("elapsed"), "{module:?} reads the clock");
        for used in sources.used_by(module) {
            assert!(is_in(&used, &PURE) || is_in(&used, &PLAIN_DATA), "{module:?} imports {used:?}");
        }
    }
}

#[test]
fn only_a_sheet_is_encoded_as_a_picture() {
    for (module, file) in Sources::read().0.iter().filter(|(module, _)| !is_in(module, &["draw/sheet"])) {
        let is_encoder =
            |part: &String| ["jpeg_encoder", "JpegEncoder", "PngEncoder", "save_buffer"].contains(&&**part);
        assert!(!file.paths.iter().flatten().any(is_encoder), "{module:?} encodes pictures");
        assert!(!file.methods_called.contains("write_to"), "{module:?} encodes pictures");
    }
}

#[test]
fn each_type_name_has_one_meaning() {
    let mut homes: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (module, file) in Sources::read().0 {
        // `State` is always what its own file keeps under a lock.
        for name in file.types.into_iter().filter(|name| name != "State") {
            homes.entry(name).or_default().push(module.join("/"));
        }
    }
    homes.retain(|_, modules| modules.len() > 1);
    assert!(homes.is_empty(), "{homes:?}");
}
