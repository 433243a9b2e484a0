//! The detector on real weights and real footage, and on small graphs for the layouts whose weights tests lack.

use std::path::{Path, PathBuf};
use std::process::Command;

use image::RgbImage;
use prost::Message;
use watchpost::infer::{Backend, Precision, Request, Session, gpu_present, inspect, nms, runtimes};
use watchpost::model::graph::proto::{Entry, Graph, Model, Node, Opset, Tensor, Value, element};
use watchpost::model::{Device, Layout, ModelFile};
use watchpost::types::{BBox, Detection, Size};

use crate::support::asset;

const WHOLE: Size = Size::new(640, 480);

fn file(path: PathBuf) -> ModelFile {
    ModelFile { name: "tested".into(), path, layout: None, labels: None, devices: Vec::new() }
}

fn on_cpu(path: PathBuf, precision: Precision) -> Request {
    Request { device: Device::Cpu, precision, ..Request::new(file(path)) }
}

fn refusal(request: &Request) -> String {
    format!("{:#}", Backend::load(request).err().expect("the request should be refused"))
}

/// The first frame of the footage, in which three people walk.
fn street() -> RgbImage {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("street.png");
    let mut ffmpeg = Command::new("ffmpeg");
    ffmpeg.args(["-v", "error", "-i"]).arg(asset("vtest.avi")).args(["-frames:v", "1", "-s", "640x480"]).arg(&path);
    assert!(ffmpeg.status().expect("ffmpeg is installed").success());
    image::open(path).unwrap().into_rgb8()
}

fn run(session: &mut Session, canvas: Size, pixel: impl Fn(u32, u32) -> [u8; 3], floor: f32) -> Vec<Detection> {
    for (at, rgb) in (0..).zip(session.input(canvas, 1).unwrap().as_chunks_mut().0) {
        *rgb = pixel(at % canvas.width, at / canvas.width);
    }
    let mut found = Vec::new();
    session.run(floor, &mut found).unwrap();
    found.remove(0)
}

/// Left to right, in the part of `picture` that begins at `left`, `top`.
fn objects(session: &mut Session, picture: &RgbImage, [left, top]: [u32; 2], canvas: Size) -> Vec<Detection> {
    let mut found = run(session, canvas, |x, y| picture[(left + x, top + y)].0, 0.4);
    nms(&mut found, 0.6, 100);
    found.sort_by(|a, b| a.bbox.x1.total_cmp(&b.bbox.x1));
    found
}

#[track_caller]
fn assert_same_boxes(found: &[Detection], expected: &[Detection], iou: f32) {
    let same = found.iter().zip(expected).all(|(a, b)| a.class == b.class && a.bbox.iou(b.bbox) > iou);
    assert!(same && found.len() == expected.len(), "{found:?} differs from {expected:?}");
}

fn finds_the_people(precision: Precision) -> Backend {
    let picture = street();
    let labels = Some(vec!["Person".into(), "giraffe".into()]);
    let backend = Backend::load(&Request { labels, sessions: 2, ..on_cpu(asset("yolov8n.onnx"), precision) }).unwrap();
    let info = backend.info();
    assert!(info.input.packable && info.input.fixed.is_none() && info.labels.len() == 80, "{info:?}");
    let mut session = backend.session().unwrap();
    let people = objects(&mut session, &picture, [0, 0], WHOLE);
    assert_eq!(people.len(), 3, "{people:?}");
    for (person, [x, y]) in people.iter().zip([[223.0, 220.0], [428.0, 163.0], [548.0, 233.0]]) {
        let centre = person.bbox.centre();
        assert!(person.class == 0 && (centre.x - x).hypot(centre.y - y) < 10.0, "{people:?}");
    }

    // Other shapes, changing from call to call, on two threads, before and after one is compiled for itself.
    backend.specialise(Size::new(256, 192)).unwrap();
    let moved = |it: &Detection| {
        let BBox { x1, y1, x2, y2 } = it.bbox;
        Detection { bbox: BBox::new(x1 - 352.0, y1 - 96.0, x2 - 352.0, y2 - 96.0), ..*it }
    };
    let right: Vec<_> = people[1..].iter().map(moved).collect();
    std::thread::scope(|scope| {
        for mut session in [session, backend.session().unwrap()] {
            let (picture, right) = (&picture, &right);
            scope.spawn(move || {
                for canvas in [Size::new(256, 192), Size::new(288, 224), Size::new(256, 192)] {
                    assert_same_boxes(&objects(&mut session, picture, [352, 96], canvas), right, 0.75);
                }
                assert!(session.input(Size::new(100, 96), 1).is_err() && session.input(WHOLE, 2).is_err());
                assert!(session.run(0.4, &mut Vec::new()).is_err());
            });
        }
    });
    backend
}

#[test]
fn fp32_finds_the_people_on_any_canvas() {
    assert_eq!(finds_the_people(Precision::Fp32).info().precision, Precision::Fp32);
}

#[test]
fn int8_passes_its_check_on_both_runtimes_and_finds_the_people() {
    let backend = finds_the_people(Precision::Int8);
    assert_eq!(backend.info().why.matches("agrees with fp32").count(), 2, "{}", backend.info().why);
}

#[test]
fn what_cannot_be_had_is_named() {
    let request = on_cpu(asset("yolov8n.onnx"), Precision::Int8);
    let error = refusal(&Request { labels: Some(vec!["persn".into()]), ..request.clone() });
    assert!(error.contains("did you mean \"person\"?"), "{error}");
    let error = refusal(&Request { device: Device::Tensorrt, gpu: 99, ..request.clone() });
    let missing = if gpu_present() { "no GPU 99" } else { "NVIDIA driver" };
    assert!(error.contains("tensorrt") && error.contains(missing), "{error}");
    let automatic = Backend::load(&Request { device: Device::Auto, gpu: 99, ..request }).unwrap();
    assert!(automatic.info().why.contains(missing), "{}", automatic.info().why);
    let on_this_cpu = |report: &watchpost::infer::RuntimeReport| report.devices.iter().any(|it| it.starts_with("cpu"));
    assert!(runtimes().iter().all(on_this_cpu), "{:?}", runtimes());
}

#[test]
fn damaged_files_never_panic() {
    let folder = tempfile::tempdir().unwrap();
    let model = file(folder.path().join("damaged.onnx"));
    let real = std::fs::read(asset("yolov8n.onnx")).unwrap();
    for bytes in [&real[..0], &real[..real.len() / 2], b"<html>Not found</html>"] {
        std::fs::write(&model.path, bytes).unwrap();
        assert!(inspect(&model).unwrap_err().to_string().contains("not a whole ONNX model"));
    }
    let mut random = fastrand::Rng::with_seed(2);
    let mut survivors = 0;
    for sound in [yolox(true), yolov5(), attentive_yolo()].map(|model| model.encode_to_vec()) {
        for _ in 0..1500 {
            let mut bytes = sound.clone();
            (0..random.usize(1..4)).for_each(|_| bytes[random.usize(..sound.len())] = random.u8(..));
            std::fs::write(&model.path, bytes).unwrap();
            survivors += usize::from(inspect(&model).is_ok());
        }
    }
    assert!((1..4500).contains(&survivors), "{survivors}");
}

/// Writes small graphs with random weights for a 64x64 input called `images` and two classes.
struct Builder(Graph, fastrand::Rng);

impl Builder {
    fn new() -> Self {
        Self(Graph::default(), fastrand::Rng::with_seed(3))
    }

    fn add(&mut self, op: &str, inputs: &[&str], attributes: impl FnOnce(Node) -> Node) -> String {
        let name = format!("n{}", self.0.nodes.len());
        self.0.nodes.push(attributes(Node::new(op, inputs, &name)));
        name
    }

    fn op(&mut self, op: &str, inputs: &[&str]) -> String {
        self.add(op, inputs, |node| node)
    }

    fn constant(&mut self, tensor: Tensor) -> String {
        let name = format!("c{}", self.0.initializers.len());
        self.0.initializers.push(Tensor { name: name.clone(), ..tensor });
        name
    }

    fn with_ints(&mut self, op: &str, input: &str, lists: &[&[i64]]) -> String {
        let names: Vec<_> = lists.iter().map(|list| self.constant(Tensor::of_ints("", &[list.len()], list))).collect();
        self.op(op, &[input].into_iter().chain(names.iter().map(String::as_str)).collect::<Vec<_>>())
    }

    fn with_floats(&mut self, op: &str, input: &str, dims: &[usize], values: &[f32]) -> String {
        let constant = self.constant(Tensor::of_floats("", dims, values));
        self.op(op, &[input, &constant])
    }

    fn concat(&mut self, parts: &[&str], axis: i64) -> String {
        self.add("Concat", parts, |node| node.with_int("axis", axis))
    }

    fn transpose(&mut self, input: &str, order: &[i64]) -> String {
        self.add("Transpose", &[input], |node| node.with_ints("perm", order))
    }

    fn conv(&mut self, input: &str, [from, to, kernel, stride]: [usize; 4], gain: f32) -> String {
        let fan = from * kernel * kernel;
        let weights: Vec<_> = (0..to * fan).map(|_| (self.1.f32() - 0.5) * gain / (fan as f32).sqrt()).collect();
        let weights = self.constant(Tensor::of_floats("", &[to, from, kernel, kernel], &weights));
        let bias = self.constant(Tensor::of_floats("", &[to], &vec![0.1; to]));
        let (strides, pads) = ([stride as i64; 2], [kernel as i64 / 2; 4]);
        self.add("Conv", &[input, &weights, &bias], |node| node.with_ints("strides", &strides).with_ints("pads", &pads))
    }

    fn block(&mut self, input: &str, shape: [usize; 4], gain: f32) -> String {
        let sum = self.conv(input, shape, gain);
        let gate = self.op("Sigmoid", &[&sum]);
        self.op("Mul", &[&sum, &gate])
    }

    fn finish(mut self, outputs: &[(&str, &[usize])]) -> Model {
        let fixed = |name, dims: &[usize]| {
            Value::new(name, element::F32, Some(&dims.iter().map(|&it| Some(it)).collect::<Vec<_>>()))
        };
        self.0.inputs = vec![fixed("images", &[1, 3, 64, 64])];
        self.0.outputs = outputs.iter().map(|&(name, dims)| fixed(name, dims)).collect();
        self.0.name = "small".into();
        let metadata = vec![Entry { key: "names".into(), value: "{0: 'cat', 1: 'dog'}".into() }];
        let opsets = vec![Opset { domain: String::new(), version: 13 }];
        Model { ir_version: 7, graph: self.0, opsets, metadata, functions: Vec::new() }
    }
}

/// With `lopsided`, one channel that nothing reads is so large that eight bits lose all the others.
fn yolox(lopsided: bool) -> Model {
    let mut b = Builder::new();
    let phases = [[0, 0], [1, 0], [0, 1], [1, 1]].map(|[y, x]| {
        let rows = b.with_ints("Slice", "images", &[&[y], &[i64::MAX], &[2], &[2]]);
        b.with_ints("Slice", &rows, &[&[x], &[i64::MAX], &[3], &[2]])
    });
    let focus = b.concat(&phases.each_ref().map(String::as_str), 1);
    let mut stem = b.block(&focus, [12, 4, 3, 1], 0.05);
    if lopsided {
        stem = b.with_floats("Add", &stem, &[1, 4, 1, 1], &[0.0, 0.0, 0.0, 1e5]);
        let weights: Vec<f32> = (0..16).map(|at| if at % 5 == 0 && at < 15 { 1.0 } else { 0.0 }).collect();
        stem = b.with_floats("Conv", &stem, &[4, 4, 1, 1], &weights);
    }
    let map = b.block(&stem, [4, 4, 3, 4], 5.0);
    let [for_classes, for_boxes] = [(); 2].map(|()| b.block(&map, [4, 4, 3, 1], 5.0));
    let classes = b.conv(&for_classes, [4, 2, 1, 1], 2.0);
    let [boxes, object] = [4, 1].map(|width| b.conv(&for_boxes, [4, width, 1, 1], 1.0));
    let [object, classes] = [object, classes].map(|logits| b.op("Sigmoid", &[&logits]));
    let all = b.concat(&[&boxes, &object, &classes], 1);
    let flat = b.with_ints("Reshape", &all, &[&[1, 7, 64]]);
    let output = b.transpose(&flat, &[0, 2, 1]);
    b.finish(&[(&output, &[1, 64, 7])])
}

fn yolov5() -> Model {
    let mut b = Builder::new();
    let map = b.block("images", [3, 4, 3, 32], 12.0);
    let head = b.conv(&map, [4, 21, 1, 1], 3.0);
    let by_anchor = b.with_ints("Reshape", &head, &[&[1, 3, 7, 2, 2]]);
    let by_cell = b.transpose(&by_anchor, &[0, 1, 3, 4, 2]);
    let all = b.op("Sigmoid", &[&by_cell]);
    let [centre, size, scores] = [[0, 2], [2, 4], [4, 7]].map(|[a, z]| b.with_ints("Slice", &all, &[&[a], &[z], &[4]]));
    let [centre, size] = [centre, size].map(|part| b.with_floats("Mul", &part, &[], &[2.0]));
    let centre = b.with_floats("Add", &centre, &[2, 2, 2], &[-0.5, -0.5, 0.5, -0.5, -0.5, 0.5, 0.5, 0.5]);
    let centre = b.with_floats("Mul", &centre, &[], &[32.0]);
    let size = b.with_floats("Pow", &size, &[], &[2.0]);
    let anchors = [[10.0, 13.0], [16.0, 30.0], [33.0, 23.0]].map(|anchor| anchor.repeat(4)).concat();
    let size = b.with_floats("Mul", &size, &[1, 3, 2, 2, 2], &anchors);
    let rows = b.concat(&[&centre, &size, &scores], 4);
    let output = b.with_ints("Reshape", &rows, &[&[1, 12, 7]]);
    b.finish(&[(&output, &[1, 12, 7])])
}

/// As YOLO11 and 26 are: a split, attention with fixed shapes, and plain distances.
fn attentive_yolo() -> Model {
    let mut b = Builder::new();
    let stem = b.block("images", [3, 8, 3, 32], 12.0);
    let split = |node: Node| Node { outputs: vec!["kept".into(), "attended".into()], ..node.with_int("axis", 1) };
    b.add("Split", &[&stem], split);
    let keys = b.conv("attended", [4, 4, 1, 1], 3.0);
    let flat = b.with_ints("Reshape", &keys, &[&[1, 1, 4, 4]]);
    let turned = b.transpose(&flat, &[0, 1, 3, 2]);
    let likeness = b.op("MatMul", &[&turned, &flat]);
    let weights = b.op("Softmax", &[&likeness]);
    let mixed = b.op("MatMul", &[&flat, &weights]);
    let mixed = b.with_ints("Reshape", &mixed, &[&[1, 4, 2, 2]]);
    let map = b.concat(&["kept", &mixed], 1);
    let [distances, logits] = [(4, 0.1), (2, 3.0)].map(|(width, gain)| {
        let branch = b.block(&map, [8, 4, 3, 1], 3.0);
        let end = b.conv(&branch, [4, width, 1, 1], gain);
        b.with_ints("Reshape", &end, &[&[1, width as i64, 4]])
    });
    let [before, after] = [0, 2].map(|at| b.with_ints("Slice", &distances, &[&[at], &[at + 2], &[1]]));
    let (shift, size) = (b.op("Sub", &[&after, &before]), b.op("Add", &[&after, &before]));
    let shift = b.with_floats("Mul", &shift, &[], &[0.5]);
    let centre = b.with_floats("Add", &shift, &[2, 4], &[0.5, 1.5, 0.5, 1.5, 0.5, 0.5, 1.5, 1.5]);
    let boxes = b.concat(&[&centre, &size], 1);
    let (boxes, scores) = (b.with_floats("Mul", &boxes, &[], &[32.0]), b.op("Sigmoid", &[&logits]));
    let output = b.concat(&[&boxes, &scores], 1);
    b.finish(&[(&output, &[1, 6, 4])])
}

fn saved(model: &Model, folder: &Path, precision: Precision) -> Request {
    let path = folder.join("small.onnx");
    std::fs::write(&path, model.encode_to_vec()).unwrap();
    on_cpu(path, precision)
}

/// A cut serves only after it gave the exported graph's boxes, so this holds both decoders against each other.
#[test]
fn other_heads_are_cut_and_then_take_any_size() {
    let folder = tempfile::tempdir().unwrap();
    let cases =
        [(yolox(false), Layout::Yolox, 96), (yolov5(), Layout::Yolov5, 18), (attentive_yolo(), Layout::Yolov8, 6)];
    for (model, layout, boxes) in cases {
        let backend = Backend::load(&saved(&model, folder.path(), Precision::Fp32)).unwrap();
        let info = backend.info();
        assert_eq!((info.layout, info.input.fixed), (layout, None), "{}", info.why);
        assert_eq!(info.input.packable, layout != Layout::Yolov8);
        let found = run(&mut backend.session().unwrap(), Size::new(96, 64), |x, y| [x as u8, y as u8, 9], 0.0);
        assert_eq!(found.len(), boxes);
    }
}

#[test]
fn a_cut_that_changes_the_boxes_is_given_up() {
    let (folder, mut model) = (tempfile::tempdir().unwrap(), yolov5());
    let stride = model.graph.initializers.iter_mut().find(|it| it.floats() == Some(vec![32.0])).unwrap();
    *stride = Tensor::of_floats(&stride.name, &[], &[20.0]);
    let backend = Backend::load(&saved(&model, folder.path(), Precision::Auto)).unwrap();
    assert!(backend.info().why.contains("cutting it changes its boxes"), "{}", backend.info().why);
    assert_eq!(backend.info().input.fixed, Some(Size::new(64, 64)));
}

#[test]
fn int8_that_disagrees_is_rejected() {
    let folder = tempfile::tempdir().unwrap();
    let request = saved(&yolox(true), folder.path(), Precision::Auto);
    let info = Backend::load(&request).unwrap().info().clone();
    assert_ne!(info.precision, Precision::Int8);
    assert!(info.why.contains("int8 on OpenVINO was rejected: it failed the self-check"), "{}", info.why);
    assert!(refusal(&Request { precision: Precision::Int8, ..request }).contains("failed the self-check"));
}

#[test]
fn a_graph_without_a_known_head_runs_as_it_is() {
    // One box whose score is the picture's mean red.
    let mut b = Builder::new();
    let red = b.with_ints("Slice", "images", &[&[0], &[1], &[1]]);
    let mean = b.add("ReduceMean", &[&red], |node| node.with_ints("axes", &[2, 3]));
    let mean = b.with_ints("Reshape", &mean, &[&[1, 1, 1]]);
    let score = b.with_floats("Mul", &mean, &[1, 1, 6], &[0.0, 0.0, 0.0, 0.0, 1.0, 0.0]);
    let output = b.with_floats("Add", &score, &[1, 1, 6], &[0.25, 0.5, 0.5, 0.75, 0.0, 1.0]);
    let folder = tempfile::tempdir().unwrap();
    let mut request = saved(&b.finish(&[(&output, &[1, 1, 6])]), folder.path(), Precision::Fp32);
    let cases = [(Layout::End2end, BBox::new(0.25, 0.5, 0.5, 0.75)), (Layout::Rtdetr, BBox::new(0.0, 8.0, 32.0, 56.0))];
    for (layout, bbox) in cases {
        request.model.layout = Some(layout);
        let backend = Backend::load(&request).unwrap();
        assert_eq!(backend.info().input.stretch, layout == Layout::Rtdetr);
        let found = run(&mut backend.session().unwrap(), Size::new(64, 64), |_, _| [204, 0, 50], 0.5);
        assert_same_boxes(&found, &[Detection { class: 1, score: 0.8, bbox }], 0.99);
        assert!((found[0].score - 0.8).abs() < 1e-3, "{found:?}");
    }
    assert!(refusal(&Request { precision: Precision::Int8, ..request }).contains("a graph that can be cut"));
}
