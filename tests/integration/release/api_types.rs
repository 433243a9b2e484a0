//! `watchpost::types`, as released.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::hash::Hash;
use std::ops::Add;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::Serializer;
use url::Url;
use watchpost::types::{
    BBox, Chroma, Colour, Counts, Crossings, Detection, DetectionMessage, Direction, EndReason, Event, EventKind,
    Examined, Frame, Matrix, Name, Object, Picture, Pixels, Plane, Point, Polygon, Rect, SCHEMA, Secret, SecretUrl,
    Size, Span, StreamTime, Subject, Utc,
};

use super::api::{
    Data, Setting, Shareable, has_fields, has_functions, has_only_fields, has_only_variants, has_variants, implements,
};

const _: fn(Name) -> Arc<str> = |name| name;
const _: (u32, usize) = (SCHEMA, Polygon::MAX_POINTS);
// These can be called in constants.
const _: (BBox, Point) = (BBox::new(0.0, 0.0, 1.0, 1.0), Point::new(0.0, 0.0));
const _: [Rect; 2] = [Rect::at(0, 0, Size::new(1, 1)), Rect::whole(Size::new(1, 1))];
const _: [Span; 2] = [Span::secs(1), Span::millis(1)];

implements! { Event, EventKind, Object, Subject: Data + PartialEq + Serialize + JsonSchema }
implements! { DetectionMessage: Data + Serialize + JsonSchema }
implements! { Direction, EndReason, Examined: Data + Copy + Eq + Serialize + JsonSchema }
has_only_fields! { DetectionMessage {
    schema: u32, camera: Name, frame: u64, time: Utc, stream_time: StreamTime, width: u32, height: u32,
    examined: Examined, model: Name, latency_ms: f32, objects: Vec<Object>,
} }
has_fields! { Object { label: Name, score: f32, bbox: BBox, track: Option<u64>, held: bool, stationary: bool } }
has_only_fields! { Event {
    schema: u32, id: String, kind: EventKind, camera: Name, time: Utc, stream_time: StreamTime,
    subject: Option<Subject>,
} }
has_only_fields! { Subject { track: u64, label: Name, score: f32, bbox: BBox, stationary: bool } }
has_only_variants! { Direction { Forward, Backward } }
has_only_variants! { Examined { Full, Regions, None } }
has_variants! { EndReason { Left, Lost, CameraOffline, Reload, Shutdown, EndOfFile } }
has_variants! { EventKind { ObjectStart, ObjectUpdate, CameraOnline, CameraFrozen } }
const _: fn(Name, EndReason, Direction) -> [EventKind; 6] = |name, reason, direction| {
    [
        EventKind::ObjectEnd { reason },
        EventKind::ZoneEnter { zone: name.clone(), occupancy: 1_u32 },
        EventKind::ZoneExit { zone: name.clone(), occupancy: 0_u32, dwell_seconds: 1_f32 },
        EventKind::ZoneDwell { zone: name.clone(), dwell_seconds: 1_f32 },
        EventKind::LineCross { line: name, direction, count: 1_u64 },
        EventKind::CameraOffline { reason: String::new() },
    ]
};
implements! { Counts: Data + Default + Eq + Serialize }
has_fields! { Counts {
    total: u32, objects: BTreeMap<Name, u32>, zones: BTreeMap<Name, u32>, lines: BTreeMap<Name, Crossings>,
} }
implements! { Crossings: Data + Copy + Default + Eq + Serialize + DeserializeOwned }
has_only_fields! { Crossings { forward: u64, backward: u64 } }

implements! { BBox: Data + Copy + Default + PartialEq + Serialize + JsonSchema }
has_only_fields! { BBox { x1: f32, y1: f32, x2: f32, y2: f32 } }
has_functions! { BBox {
    new: fn(f32, f32, f32, f32) -> BBox, from_centre: fn(f32, f32, f32, f32) -> BBox, width: fn(BBox) -> f32,
    height: fn(BBox) -> f32, area: fn(BBox) -> f32, extent: fn(BBox) -> f32, centre: fn(BBox) -> Point,
    foot: fn(BBox) -> Point, contains: fn(BBox, Point) -> bool, intersection: fn(BBox, BBox) -> BBox,
    union: fn(BBox, BBox) -> BBox, iou: fn(BBox, BBox) -> f32, share_inside: fn(BBox, BBox) -> f32,
    nears_edge: fn(BBox, Size) -> bool, padded: fn(BBox, f32, f32) -> BBox, mapped: fn(BBox, Rect, Rect) -> BBox,
} }
implements! { Detection: Data + Copy + PartialEq }
has_only_fields! { Detection { class: u16, score: f32, bbox: BBox } }
implements! { Point: Data + Copy + Default + PartialEq }
has_only_fields! { Point { x: f32, y: f32 } }
has_functions! { Point {
    new: fn(f32, f32) -> Point, in_pixels: fn(Point, Size) -> Point, distance: fn(Point, Point) -> f32,
} }
implements! { Rect: Data + Copy + Default + Eq + Serialize }
has_only_fields! { Rect { x: u32, y: u32, width: u32, height: u32 } }
has_functions! { Rect {
    at: fn(u32, u32, Size) -> Rect, whole: fn(Size) -> Rect, size: fn(Rect) -> Size, right: fn(Rect) -> u32,
    bottom: fn(Rect) -> u32, bbox: fn(Rect) -> BBox, around: fn(BBox, Size) -> Rect,
} }
implements! { Size: Data + Copy + Default + Display + Hash + Ord + Serialize }
has_only_fields! { Size { width: u32, height: u32 } }
has_functions! { Size {
    new: fn(u32, u32) -> Size, area: fn(Size) -> usize, long_side: fn(Size) -> u32, rounded_up: fn(Size, u32) -> Size,
    fits_in: fn(Size, Size) -> bool,
} }
implements! { Polygon: Setting + TryFrom<Vec<[f64; 2]>, Error = String> }
has_functions! { Polygon {
    contains: fn(&Polygon, Point, Size) -> bool, check_fractions: fn(&[[f64; 2]]) -> Result<(), String>,
} }
const _: fn(&Polygon) -> Vec<Point> = |polygon| polygon.points().clone().collect();
const _: fn(&Polygon, Size) -> Vec<(Point, Point)> = |polygon, size| polygon.edges(size).collect();

implements! { Frame, Arc<dyn Pixels>: Shareable + Clone }
has_only_fields! { Frame {
    pixels: Arc<dyn Pixels>, index: u64, epoch: u32, stream_time: StreamTime, arrived: Instant, time: Utc,
} }
has_functions! { Frame { picture: fn(&Frame) -> Picture<'_>, size: fn(&Frame) -> Size } }
implements! { Picture, Plane, Chroma: Data + Copy }
implements! { Colour, Matrix: Data + Copy + Eq }
has_only_fields! { Picture { size: Size, luma: Plane, chroma: Chroma, colour: Colour, rgb: Option<&[u8]> } }
has_only_fields! { Plane { data: &[u8], stride: usize } }
has_only_fields! { Colour { matrix: Matrix, full_range: bool } }
has_only_variants! { Matrix { Bt601, Bt709, Bt2020 } }
const _: fn(Chroma) -> [Plane; 2] = |chroma| match chroma {
    Chroma::Planar { u, v } => [u, v],
    Chroma::Interleaved(both) => [both, both],
};

struct Still(Picture<'static>);

impl Pixels for Still {
    fn picture(&self) -> Picture<'_> {
        self.0
    }
}

const _: fn(Picture<'static>) -> Arc<dyn Pixels> = |picture| Arc::new(Still(picture));

implements! { Secret: Setting }
has_functions! { Secret { new: fn(String) -> Secret, new: fn(&'static str) -> Secret, expose: fn(&Secret) -> &str } }
implements! { SecretUrl: Setting + Display + FromStr<Err = String> }
has_functions! { SecretUrl {
    expose: fn(&SecretUrl) -> &Url, without_credentials: fn(&SecretUrl) -> Url,
    credentials: fn(&SecretUrl) -> Option<(String, Secret)>, scrub: fn(&SecretUrl, &str) -> String,
    serialize_without_path: fn(&SecretUrl, Serializer) -> serde_json::Result<serde_json::Value>,
    serialize_text: fn(&str, Serializer) -> serde_json::Result<serde_json::Value>,
} }

implements! { Span: Setting + Copy + Default + Display + Ord + FromStr<Err = String> }
implements! { StreamTime: Data + Copy + Default + Ord + Serialize + JsonSchema + Add<Duration, Output = StreamTime> }
implements! { Utc: Data + Copy + Display + Ord + Serialize + JsonSchema }
const _: fn(Duration, SystemTime) -> (Span, StreamTime, Utc) = |span, time| (Span(span), StreamTime(span), Utc(time));
has_functions! { Span { secs: fn(u64) -> Span, millis: fn(u64) -> Span } }
has_functions! { StreamTime {
    from_secs: fn(f64) -> StreamTime, since: fn(StreamTime, StreamTime) -> Duration,
    secs_since: fn(StreamTime, StreamTime) -> f32,
} }
