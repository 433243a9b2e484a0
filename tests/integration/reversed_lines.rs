//! A real direction keeps its name, its totals and its history when its line is turned around.

use serde_json::{Value, json};

use crate::events::first_seconds;
use crate::support::eventually;
use crate::support::process::Node;

/// `in` is from left to right in both.
const DRAWN: &str = "lines.middle = { points = [[0.5, 0], [0.5, 1]], names = ['in', 'out'] }\n";
const REVERSED: &str = "lines.middle = { points = [[0.5, 1], [0.5, 0]], names = ['out', 'in'] }\n";

fn totals(node: &Node) -> [u64; 2] {
    let status = node.status();
    ["forward", "backward"].map(|way| status["cameras"]["door"]["counts"]["lines"]["middle"][way].as_u64().unwrap())
}

#[test]
fn totals_and_history_follow_a_line_that_is_reversed_while_the_node_is_down_or_runs() {
    let folder = tempfile::tempdir().unwrap();
    let camera = format!(
        "[history]\n[cameras.door]\nurl = '{}'\nloop = true\ndeadline = '1m'\n",
        first_seconds(folder.path(), 6).display()
    );
    // So many have come in before that the two totals cannot be mistaken.
    let mut node = Node::start_on_state(&format!("{camera}{DRAWN}"), |state| {
        let door = json!({"switched_off": false, "lines": {"middle": {"forward": 1000, "backward": 0}}});
        std::fs::create_dir(state).unwrap();
        let saved = json!({"version": 1, "cameras": {"door": door}, "devices": {}});
        std::fs::write(state.join("state.json"), saved.to_string()).unwrap();
    });
    let crossings = |node: &Node| node.list("/api/events?type=line.cross&limit=1000");
    let count_more = |node: &Node| {
        let before = crossings(node).len();
        eventually("a crossing", || crossings(node).len() > before);
    };
    let assert_follows = |node: &Node, inwards: &str| {
        eventually("the history to follow", || {
            let is_right = |row: &Value| (row["direction"] == inwards) == (row["direction_name"] == "in");
            node.list("/api/counts?by=direction").iter().chain(&crossings(node)).all(is_right)
        });
        eventually("each total to agree with the history", || {
            let stored = |name: &str| crossings(node).iter().filter(|it| it["direction_name"] == name).count() as u64;
            let (came, left) = (1000 + stored("in"), stored("out"));
            totals(node) == if inwards == "forward" { [came, left] } else { [left, came] }
        });
    };
    count_more(&node);
    node.kill();
    node.rewrite(&format!("{camera}{REVERSED}"));
    node.restart();
    assert!(totals(&node)[0] < 1000, "{:?}", totals(&node));
    count_more(&node);
    assert_follows(&node, "backward");

    node.reload(&format!("{camera}{DRAWN}"));
    count_more(&node);
    node.restart();
    assert_follows(&node, "forward");
    assert!(crossings(&node).iter().all(|it| it["heading"] == if it["direction_name"] == "in" { 90 } else { 270 }));

    // Two turns of 60 degrees are no reversal.
    for points in ["[[0.9, 0.27], [0.1, 0.73]]", "[[0.9, 0.73], [0.1, 0.27]]"] {
        node.reload(&format!("{camera}{}", DRAWN.replace("[[0.5, 0], [0.5, 1]]", points)));
    }
    node.restart();
    assert_follows(&node, "forward");
}
