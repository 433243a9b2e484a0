//! Decides for each frame between nothing, some regions and the whole.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::frozen::Frozen;
use super::motion::Motion;
use super::regions::{Regions, ScanTiming};
use super::tiles::Tiles;
use super::{Canvas, Hint, Plan, Region};
use crate::types::{Examined, Frame, Picture, Polygon, Size, StreamTime};

const FRAME_SCAN_INTERVAL: Duration = Duration::from_secs(5);
const REGIONS_SCAN_INTERVAL: Duration = Duration::from_secs(10);
/// When nothing has moved since the last scan, another would see the same pixels.
const QUIET_SCAN_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Mode {
    /// Examine every sampled frame whole.
    Off,
    /// Skip frames in which nothing changed.
    Frame,
    /// Examine only the parts that changed or hold a moving object.
    #[default]
    Regions,
}

impl Mode {
    /// The mode that takes effect with a model. Regions save nothing unless they can share a canvas.
    pub(crate) fn effective(self, canvas: Canvas) -> Self {
        if self == Self::Regions && !canvas.packable { Self::Frame } else { self }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct GateSettings {
    /// The effective one.
    pub mode: Mode,
    /// The long side of a whole-frame scan.
    pub size: u32,
    pub masks: Vec<Polygon>,
    /// The least change in brightness, of 255, that counts as motion.
    pub threshold: u8,
    pub scan_interval: Option<Duration>,
    /// Zero never reports a frozen picture.
    pub frozen_after: Duration,
}

/// One camera's gate.
pub struct Gate {
    settings: GateSettings,
    motion: Motion,
    regions: Regions,
    tiles: Tiles,
    frozen: Frozen,
    stream: Option<(u32, Size)>,
    last_frame: StreamTime,
    last_scan: Option<StreamTime>,
    moved_since_scan: bool,
    /// The share by which the interval after a forced scan is shortened, so that cameras do not scan together.
    stagger: f32,
    staggering: bool,
    /// Lasts until the next scan even if thrift ends, or every camera would scan at that moment.
    scan_put_off: bool,
}

impl Gate {
    /// `ordinal` counts the node's cameras from 0.
    pub fn new(settings: GateSettings, ordinal: usize) -> Self {
        Self {
            settings,
            motion: Motion::default(),
            regions: Regions::default(),
            tiles: Tiles::default(),
            frozen: Frozen::default(),
            stream: None,
            last_frame: StreamTime::default(),
            last_scan: None,
            moved_since_scan: false,
            // Multiples of the golden ratio spread evenly however many there are.
            stagger: (ordinal as f32 * 0.618_034).fract(),
            staggering: false,
            scan_put_off: false,
        }
    }

    pub fn reconfigure(&mut self, settings: GateSettings) {
        self.motion.set_masks(&settings.masks);
        self.settings = settings;
        self.last_scan = None;
    }

    /// While the detector is short, regions are shown smaller and scans are rarer.
    pub fn set_thrifty(&mut self, thrifty: bool) {
        self.regions.thrifty = thrifty;
        self.scan_put_off |= thrifty;
    }

    /// Forgets all that it has learnt, after an error.
    pub fn reset(&mut self) {
        *self = Self { stagger: self.stagger, ..Self::new(self.settings.clone(), 0) };
    }

    pub fn plan(&mut self, frame: &Frame, hints: &[Hint], canvas: Canvas) -> Plan {
        let (picture, now) = (frame.picture(), frame.stream_time);
        let stream = self.stream.replace((frame.epoch, picture.size));
        if stream != self.stream {
            self.last_scan = None;
            self.frozen = Frozen::default();
        }
        if stream.is_none_or(|(_, size)| size != picture.size) {
            self.regions = Regions::default();
            self.tiles = Tiles::default();
        }
        let whole = Region::whole(picture.size, self.settings.size, canvas);
        let mut plan = match self.settings.mode {
            Mode::Off => Plan { examined: Examined::Full, regions: vec![whole], motion: Vec::new(), froze: false },
            mode => self.gated(&picture, now, hints, whole, mode == Mode::Regions),
        };
        plan.froze = self.frozen.observe(&picture, now, self.settings.frozen_after);
        self.last_frame = now;
        plan
    }

    fn gated(&mut self, picture: &Picture, now: StreamTime, hints: &[Hint], whole: Region, in_regions: bool) -> Plan {
        let light_switched = self.motion.observe(picture, &self.settings.masks, self.settings.threshold);
        let mut plan = Plan { examined: Examined::None, regions: Vec::new(), motion: Vec::new(), froze: false };
        let mut scan = light_switched || self.scan_is_due(now, in_regions);
        if in_regions {
            let timing = ScanTiming {
                scan_is_due: scan,
                seconds_since_frame: now.secs_since(self.last_frame),
                recheck_after: self.settings.scan_interval.unwrap_or(QUIET_SCAN_INTERVAL / 2),
            };
            scan = self.regions.plan(&mut plan, &mut self.motion, hints, whole, timing);
            // Tiles and rechecks come on a timer, and are no sign of motion.
            self.moved_since_scan |= !plan.regions.is_empty() && self.regions.saw_activity();
            self.tiles.add_one(&mut plan, whole, scan, now);
        } else {
            self.motion.take_blobs(&mut plan.motion);
            scan |= !plan.motion.is_empty() || hints.iter().any(Hint::is_unsettled);
        }
        if scan {
            plan.regions.insert(0, whole);
            self.scan_put_off = self.regions.thrifty;
            self.staggering = self.last_scan.replace(now).is_none() || light_switched;
            self.moved_since_scan = light_switched;
        }
        for region in &plan.regions {
            self.motion.looked_at(region.source);
        }
        if !plan.regions.is_empty() {
            plan.examined = if scan { Examined::Full } else { Examined::Regions };
        }
        plan
    }

    fn scan_is_due(&self, now: StreamTime, in_regions: bool) -> bool {
        let usual = if !in_regions {
            FRAME_SCAN_INTERVAL
        } else if self.moved_since_scan {
            REGIONS_SCAN_INTERVAL * if self.scan_put_off { 3 } else { 1 }
        } else {
            QUIET_SCAN_INTERVAL
        };
        let interval = self.settings.scan_interval.unwrap_or(usual).mul_f32(if self.staggering {
            1.0 - 0.8 * self.stagger
        } else {
            1.0
        });
        self.last_scan.is_none_or(|last| now.since(last) >= interval)
    }

    /// A plan was not carried out, so the next frame owes the look.
    pub fn dropped(&mut self, plan: &Plan) {
        if plan.examined == Examined::Full {
            self.last_scan = None;
        }
        // In the other modes the scan covers it, and nothing would ever collect it.
        if self.settings.mode == Mode::Regions {
            self.regions.owe(&plan.motion);
        }
    }
}
