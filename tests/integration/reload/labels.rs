//! Labels that only a model's file can show to be wrong.

use super::{camera, reload, three_people};
use crate::support::graphs::attentive_yolo;
use crate::support::process::{Finished, Node, finish, model};
use crate::support::stage_graphs::write;

#[track_caller]
fn assert_refused(finished: &Finished, texts: &[&str]) {
    assert!(finished.code == Some(2) && texts.iter().all(|text| finished.stderr.contains(text)), "{}", finished.stderr);
}

#[test]
fn every_key_that_names_labels_is_checked_against_the_models_file() {
    let folder = tempfile::tempdir().unwrap();
    write(&attentive_yolo(), folder.path(), "pets.onnx");
    let path = folder.path().join("watchpost.toml");
    let run = |args: &[&str], config: String| {
        std::fs::write(&path, config).unwrap();
        finish(&[args, &["-c", path.to_str().unwrap()]].concat())
    };
    let yard = |keys: &str| format!("[cameras.yard]\nurl = 'yard.mp4'\nmodel = 'pets.onnx'\n{keys}");
    for (keys, key) in [
        ("labels = ['cats']", "yard.labels"),
        ("blur = ['cats']", "yard.blur"),
        ("zones.a = { points = [[0, 0], [1, 0], [1, 1]], labels = ['cats'] }", "zones.a.labels"),
        ("lines.a = { points = [[0, 0], [1, 1]], labels = ['cats'] }", "lines.a.labels"),
        ("filters.cats.confidence = 0.5", "filters.cats"),
        ("[alerts.a]\nlabels = ['dog', 'cats']", "alerts.a.labels"),
        ("stages = ['a']\n[stages.a]\nmodel = 'pets.onnx'\non = ['dog', 'cats']", "stages.a.on"),
    ] {
        assert_refused(&run(&["check"], yard(keys)), &[key, "did you mean \"cat\"?"]);
    }
    assert_eq!(run(&["check"], yard("blur = ['Cat']")).code, Some(0));
    assert_refused(
        &run(
            &["check"],
            yard(
                "blur = ['cat']\n[[tiers]]\nmodel = 'pets'\n[models.pets]\nsource = 'pets.onnx'\nlabels = ['fox', 'hen']",
            ),
        ),
        &["yard.blur", "the tiers' `model`"],
    );
    // A list of the wrong length is not used, so nothing would be called by its names.
    let renamed = "[models.own]\nsource = 'pets.onnx'\nlabels = ['pet']\n".to_owned() + &yard("blur = ['pet']");
    assert_refused(&run(&["check"], renamed.replace("model = 'pets.onnx'", "model = 'own'")), &["no label \"pet\""]);

    let picture = folder.path().join("grey.png");
    image::RgbImage::new(64, 64).save(&picture).unwrap();
    let analyze = ["analyze", picture.to_str().unwrap()];
    assert_refused(&run(&[&analyze[..], &["--labels", "cats"]].concat(), yard("")), &["--labels", "did you mean"]);
    // With two cameras and no choice among them, `analyze` uses the defaults.
    let defaults = "[defaults]\nmodel = 'pets.onnx'\nblur = ['cats']\n[cameras]\n\
        a = { url = 'a.mp4', blur = [] }\nb = { url = 'b.mp4', blur = [] }";
    assert_refused(&run(&analyze, defaults.into()), &["blur", "did you mean"]);
}

#[test]
fn a_label_that_would_blur_nobody_refuses_a_reload_and_a_start() {
    let folder = tempfile::tempdir().unwrap();
    let clip = three_people(folder.path());
    let config = |label| format!("{}model = '{}'\nblur = ['{label}']", camera("yard", &clip), model());
    let node = Node::start_with(&config("person"), &[]);
    let error = reload(&node, || node.rewrite(&config("people"))).expect("the reload should be refused");
    assert!(error.contains("cameras.yard.blur: the model has no label \"people\""), "{error}");
    assert_refused(&node.ask("run --duration 1s"), &["no label \"people\""]);
}
