//! A broken stage costs no detection and no alert.

use super::{analyze_with, one_stage};
use crate::events::first_seconds;
use crate::support::eventually;
use crate::support::process::{Node, analyze, json_lines};
use crate::support::stage_graphs::{old_classifier, write};

#[test]
fn a_file_that_is_no_model_is_named_and_every_box_is_still_found() {
    let folder = tempfile::tempdir().unwrap();
    let clip = first_seconds(folder.path(), 3);
    std::fs::write(folder.path().join("broken.onnx"), "<html>Not found</html>").unwrap();
    let finished = analyze_with(folder.path(), &one_stage("model = 'broken.onnx'"), &[&clip], &["--labels", "person"]);
    assert!(
        finished.code == Some(1) && finished.stderr.contains("broken.onnx is not a whole ONNX model"),
        "{}",
        finished.stderr
    );
    let objects =
        |messages: Vec<serde_json::Value>| messages.into_iter().map(|mut it| it["objects"].take()).collect::<Vec<_>>();
    assert_eq!(objects(json_lines(&finished.stdout)), objects(analyze(&clip, &[]).messages()));
}

#[test]
fn a_stage_that_is_missing_hangs_or_panics_is_reported_and_comes_back() {
    let folder = tempfile::tempdir().unwrap();
    let (clip, model) = (first_seconds(folder.path(), 6), folder.path().join("colour.onnx"));
    let config = format!(
        "[stages.helmet]\nmodel = '{}'\nlabels = ['no', 'yes']\nmean = [-1, 0, 1]\ndeviation = [1, 1, 1]\n\
         [cameras.yard]\nurl = '{}'\nloop = true\ndeadline = '1m'\nstages = ['helmet']\n\
         [alerts.never]\nattributes = {{ helmet = 'yes' }}\n",
        model.display(),
        clip.display()
    );
    let node = Node::start(&config);
    let crops = |outcome: &str| node.status()["cameras"]["yard"]["stages"]["helmet"][outcome].as_u64().unwrap();
    let goes_on_without_it = |why: &str| {
        eventually(why, || node.status()["degraded"].to_string().contains(why));
        let (alerts, examined) = (node.events("yard", "alert").len(), node.count("yard", "examined"));
        eventually("alerts", || {
            node.events("yard", "alert").len() > alerts && node.count("yard", "examined") > examined + 5
        });
        assert!(
            node.get("/healthz").unwrap().0 == 200
                && crops("failed") > 0
                && node.status()["tiers"][0]["trouble"].is_null()
        );
        assert!(node.get("/metrics").unwrap().1.contains("watchpost_stage_up{stage=\"helmet\"} 0"));
    };
    let works = || {
        eventually("the stage to serve", || !node.status()["degraded"].to_string().contains("stage helmet"));
        let answered = crops("answered");
        eventually("answers", || crops("answered") > answered);
    };
    goes_on_without_it("stage helmet: it does not run: cannot open the model");
    write(&old_classifier(), folder.path(), "colour.onnx");
    node.signal(libc::SIGHUP);
    works();
    for fault in ["panic colour", "hang colour"] {
        node.inject(fault);
        goes_on_without_it("stage helmet: it is out of service");
        node.inject("");
        works();
    }
    assert!(node.events("yard", "alert").iter().all(|alert| alert["unchecked"][0] == "helmet"));
}
