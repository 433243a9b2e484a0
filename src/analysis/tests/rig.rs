//! Drives an [`Analysis`] as the pipeline does, and keeps all that comes out.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use crate::analysis::{Analysis, Context, Effect, Input, ModelTraits, Occurrence, Pacing, Placement, Work};
use crate::config::CameraConfig;
use crate::infer::task::Findings;
use crate::ingest::Facts;
use crate::prepare::{Canvas, Plan, Region};
use crate::schedule::{CameraId, ModelId};
use crate::types::{
    BBox, Chroma, Colour, Detection, DetectionMessage, Frame, Matrix, Picture, Pixels, Plane, Rect, Size, StreamTime,
    Utc,
};

pub const PERIOD: Duration = Duration::from_millis(200);

/// Bright boxes on a dark ground.
struct Drawing {
    size: Size,
    luma: Vec<u8>,
    chroma: Vec<u8>,
}

impl Pixels for Drawing {
    fn picture(&self) -> Picture<'_> {
        let plane = |data| Plane { data, stride: self.size.width as usize };
        let (colour, chroma) = (Colour { matrix: Matrix::Bt601, full_range: false }, plane(&self.chroma));
        Picture { size: self.size, luma: plane(&self.luma), chroma: Chroma::Interleaved(chroma), colour, rgb: None }
    }
}

fn draw(size: Size, people: &[BBox]) -> Arc<Drawing> {
    let mut luma = vec![60; size.area()];
    for area in people.iter().map(|person| Rect::around(*person, size)) {
        for y in area.y..area.bottom() {
            luma[(y * size.width + area.x) as usize..][..area.width as usize].fill(200);
        }
    }
    Arc::new(Drawing { size, luma, chroma: vec![128; size.area() / 2] })
}

pub fn person(x: f32) -> BBox {
    BBox::from_centre(x, 120.0, 20.0, 50.0)
}

pub fn model(id: u64, packable: bool) -> Arc<ModelTraits> {
    let (labels, canvas) = (vec!["person".into(), "car".into()], Canvas { fixed: None, stretch: false, packable });
    Arc::new(ModelTraits { id: ModelId(id), name: format!("model {id}").into(), labels, canvas, needs_nms: true })
}

pub fn config(settings: serde_json::Value) -> CameraConfig {
    serde_json::from_value(settings).unwrap()
}

/// Work that has not been answered, with the people who were in its frame.
pub struct OpenWork {
    pub work: Work,
    people: Vec<BBox>,
}

pub struct Rig {
    pub analysis: Analysis,
    pub size: Size,
    pub frames_sent: u64,
    pub open: Vec<OpenWork>,
    pub events: Vec<Occurrence>,
    pub messages: Vec<DetectionMessage>,
    pub plans: Vec<Plan>,
    now: Instant,
    last_track: Cell<u64>,
    people: Vec<BBox>,
    drawing: Option<Arc<Drawing>>,
}

impl Rig {
    pub fn new(config: &CameraConfig, packable: bool) -> Self {
        let mut rig = Self {
            analysis: Analysis::new(CameraId(0), "yard".into(), config, Pacing::Live, 0),
            size: Size::new(320, 240),
            frames_sent: 0,
            open: Vec::new(),
            events: Vec::new(),
            messages: Vec::new(),
            plans: Vec::new(),
            now: Instant::now(),
            last_track: Cell::new(0),
            people: Vec::new(),
            drawing: None,
        };
        rig.step(Input::Place(Placement { model: Some(model(0, packable)), admitted: 1.0, tier_load: 0.0 }));
        rig
    }

    pub fn step(&mut self, input: Input) {
        let next_track = &|| self.last_track.replace(self.last_track.get() + 1) + 1;
        let mut effects = Vec::new();
        self.analysis.step(
            input,
            &Context { now: self.now, utc: Utc(SystemTime::UNIX_EPOCH), next_track },
            &mut effects,
        );
        for effect in effects {
            match effect {
                Effect::Examine(work) => self.open.push(OpenWork { work, people: self.people.clone() }),
                Effect::Event(event) => self.events.push(event),
                Effect::Report(result) => {
                    self.messages.push(result.message);
                    self.plans.push(result.plan);
                }
                _ => {}
            }
        }
    }

    /// Moves the clock on by a period, and sends a frame.
    pub fn send(&mut self, people: &[BBox]) {
        if people != self.people || self.drawing.as_ref().is_none_or(|drawing| drawing.size != self.size) {
            self.people = people.to_vec();
            self.drawing = Some(draw(self.size, people));
        }
        self.now += PERIOD;
        let frame = Frame {
            pixels: self.drawing.clone().unwrap(),
            index: self.frames_sent,
            epoch: 0,
            stream_time: StreamTime(PERIOD * self.frames_sent as u32),
            arrived: self.now,
            time: Utc(SystemTime::UNIX_EPOCH),
        };
        self.frames_sent += 1;
        self.step(Input::Frame(frame, &Facts::default()));
    }

    /// How many frames' pixels the analysis holds of the present drawing. Open work is left out.
    pub fn frames_held(&self) -> usize {
        Arc::strong_count(self.drawing.as_ref().unwrap()) - 1 - self.open.len()
    }

    /// Answers as a model would that finds everyone who is wholly in a region.
    pub fn answer(&mut self, OpenWork { work, people }: OpenWork) {
        let found_in = |region: &Region| {
            let inside = people.iter().filter(|person| person.share_inside(region.source.bbox()) > 0.99);
            Findings::Boxes(inside.map(|&bbox| Detection { class: 0, score: 0.9, bbox }).collect())
        };
        let findings = work.regions.iter().map(found_in).collect();
        self.step(Input::Answered { purpose: work.purpose, findings, took: Duration::from_millis(10) });
    }

    pub fn answer_all(&mut self) {
        while let Some(open) = self.open.pop() {
            self.answer(open);
        }
    }

    /// Sends so many frames, and answers each at once.
    pub fn play(&mut self, frames: usize, people: impl Fn(usize) -> Vec<BBox>) {
        for frame in 0..frames {
            self.send(&people(frame));
            self.answer_all();
        }
    }
}
