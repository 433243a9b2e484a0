//! Imports run one way, as docs/architecture.md says.

use std::path::Path;

/// A module may use those of later layers, and none of its own.
const LAYERS: [&[&str]; 9] = [
    &["cli"],
    &["web", "plan", "accept"],
    &["service"],
    &["engine"],
    &["config"],
    &["ingest", "prepare", "schedule", "detect", "track", "rules", "deliver"],
    &["model"],
    &["telemetry", "draw", "files", "paths", "resources", "table"],
    &["types"],
];

fn sources(path: &Path) -> Vec<(String, String)> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|ending| ending == "rs") && path.exists() => {
            vec![(path.display().to_string(), std::fs::read_to_string(path).unwrap())]
        }
        Err(_) => Vec::new(),
    }
}

#[test]
fn no_module_imports_against_the_flow() {
    let (root, mut checked) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), 0);
    for (depth, layer) in LAYERS.iter().enumerate() {
        for module in *layer {
            for (path, text) in
                [root.join(module), root.join(format!("{module}.rs"))].iter().flat_map(|path| sources(path))
            {
                for other in LAYERS[..=depth].concat().into_iter().filter(|other| other != module) {
                    assert!(!text.contains(&format!("crate::{other}::")), "{path} imports {other}");
                }
                checked += 1;
            }
        }
    }
    assert!(checked > 100, "only {checked} files were found");
}
