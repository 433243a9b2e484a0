//! A broken stage costs no detection, and meets no rule.

use super::{analyze_with, one_stage};
use crate::events::{first_seconds, still_scene};
use crate::support::broker::Broker;
use crate::support::eventually;
use crate::support::process::{Node, analyze, finish, json_lines};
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
        let (unchecked, examined) = (node.events("yard", "alert.unchecked").len(), node.count("yard", "examined"));
        eventually("rules that were not checked", || {
            node.events("yard", "alert.unchecked").len() > unchecked && node.count("yard", "examined") > examined + 5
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
    assert!(node.events("yard", "alert.unchecked").iter().all(|event| event["unchecked"][0] == "helmet"));
    assert!(node.events("yard", "alert").is_empty());
}

#[test]
fn a_rule_that_cannot_be_checked_gives_events_and_no_alert_and_check_fails() {
    let (folder, broker) = (tempfile::tempdir().unwrap(), Broker::start());
    let (model, subscriber) = (folder.path().join("broken.onnx"), broker.subscribe("watchpost/yard/#"));
    std::fs::write(&model, "<html>Not found</html>").unwrap();
    let node = Node::start(&format!(
        "[mqtt]\nurl = '{}'\n[stages.badge]\nmodel = '{}'\n\
         [cameras.yard]\nurl = '{}'\nloop = true\ndeadline = '1m'\nstages = ['badge']\n\
         zones.all.points = [[0, 0], [1, 0], [1, 1], [0, 1]]\n\
         [alerts.open-gate]\nzone = 'all'\ncooldown = '1h'\nattributes = {{ badge = 'yes' }}\n",
        broker.url(),
        model.display(),
        still_scene(folder.path(), 30, 2, "null").display()
    ));
    let checked = node.ask("check");
    assert!(checked.code == Some(2) && checked.stderr.contains("stages.badge: it will not run"), "{}", checked.stderr);

    let unchecked = || {
        let events = subscriber.json("watchpost/yard/events").into_iter();
        events.filter(|event| event["type"] == "alert.unchecked").collect::<Vec<_>>()
    };
    eventually("one for each person", || unchecked().len() >= 3);
    for event in unchecked() {
        assert!(event["alert"] == "open-gate" && event["unchecked"][0] == "badge" && event["picture"].is_null());
    }
    assert!(subscriber.on("watchpost/yard/alerts").is_empty());
    assert!(subscriber.on("watchpost/yard/alerts/open-gate/picture").is_empty());

    std::fs::remove_file(&model).unwrap();
    assert_eq!(node.ask("check").code, Some(2));
    // With none of its files here, the config may be for another machine.
    std::fs::remove_file(folder.path().join("still.mp4")).unwrap();
    assert_eq!(finish(&["check", "-c", node.config_path().to_str().unwrap()]).code, Some(0));
}
