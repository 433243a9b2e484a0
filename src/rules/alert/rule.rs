//! Decides, frame by frame, when one alert is raised on one camera.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::tz::TimeZone;

use super::hours::applies;
use super::settings::AlertSettings;
use crate::rules::line::LineSettings;
use crate::types::{BBox, Direction, EventKind, Name, StreamTime, Subject, Utc, local_time, same_label};

/// A crowd that is too small for no longer than this is still the same one.
const CROWD_GAP: Duration = Duration::from_secs(3);
/// How long a crossing waits for its object's speed to be known.
const SPEED_WAIT: Duration = Duration::from_secs(2);
/// In extents of the object.
const CLEAR_MOVE: f32 = 0.5;

/// A confirmed track, as alerts see it.
#[derive(Clone)]
pub struct Tracked {
    pub subject: Subject,
    pub speed_kmh: Option<f64>,
    pub zones: Vec<Name>,
    /// Where it was first seen, if it was already there when the camera came online.
    pub found_at: Option<BBox>,
    pub missing: bool,
    /// By stage, for those that are asked about it.
    pub attributes: BTreeMap<Name, AttributeState>,
}

/// What a rule may conclude from a stage.
#[derive(Clone, Debug, PartialEq)]
pub enum AttributeState {
    /// It is still being asked. That ends within seconds.
    Pending,
    Known(Name),
    /// The stage gave no answer in time. An alert must not be lost for that, so it passes for any label.
    Unchecked,
}

pub struct AlertFrame<'a> {
    pub stream_time: StreamTime,
    pub time: Utc,
    pub timezone: &'a TimeZone,
    pub lines: &'a BTreeMap<Name, LineSettings>,
    /// With those that end in this frame.
    pub objects: &'a [Tracked],
    /// The line, the direction and the track.
    pub crossings: &'a [(Name, Direction, u64)],
}

/// An alert, with the objects that it is about. The first is its subject.
pub struct Trigger {
    pub kind: EventKind,
    pub objects: Vec<Tracked>,
    /// The stages that it was raised without.
    pub unchecked: Vec<Name>,
}

/// One object's time in the zone or in view, or one crowd's.
#[derive(Default)]
struct AlertStay {
    /// Since when the conditions have held.
    since: Option<StreamTime>,
    is_told: bool,
    /// Where the object last stood while the alert could not be raised.
    waited_at: Option<BBox>,
}

struct LastAlert {
    time: Utc,
    /// Absent if it was raised in an earlier stream or run.
    stream_time: Option<StreamTime>,
}

pub struct AlertRule {
    name: Name,
    settings: AlertSettings,
    last: Option<LastAlert>,
    /// It has not yet seen a frame with these settings.
    is_new: bool,
    stays: BTreeMap<u64, AlertStay>,
    /// With the last time that it was large enough.
    crowd: Option<(AlertStay, StreamTime)>,
    /// The track, its direction and the time.
    waiting_crossings: Vec<(u64, Direction, StreamTime)>,
}

fn has_moved(from: BBox, to: BBox) -> bool {
    from.centre().distance(to.centre()) > CLEAR_MOVE * to.extent()
}

impl AlertRule {
    pub fn new(name: Name, settings: AlertSettings) -> Self {
        Self {
            name,
            settings,
            last: None,
            is_new: true,
            stays: BTreeMap::new(),
            crowd: None,
            waiting_crossings: Vec::new(),
        }
    }

    /// The cooldown goes on, and an object that has been told of is not told of again.
    pub fn configure(&mut self, settings: &AlertSettings) {
        self.is_new |= *settings != self.settings;
        self.settings = settings.clone();
    }

    /// Takes in the time of an alert of an earlier run.
    pub fn resume(&mut self, time: Utc) {
        if self.last.as_ref().is_none_or(|last| last.time < time) {
            self.last = Some(LastAlert { time, stream_time: None });
        }
    }

    /// The alert of that time was false, so it begins no cooldown.
    pub fn withdraw(&mut self, time: Utc) {
        self.last.take_if(|last| last.time == time);
    }

    /// Whether a crossing of this track waits for more to be known.
    pub fn awaits(&self, track: u64) -> bool {
        self.waiting_crossings.iter().any(|(own, ..)| *own == track)
    }

    /// The next stream may count its time from 0 again.
    pub fn end_stream(&mut self) {
        let last = self.last.take().map(|last| LastAlert { stream_time: None, ..last });
        *self = Self { last, ..Self::new(self.name.clone(), self.settings.clone()) };
    }

    pub fn observe(&mut self, frame: &AlertFrame, triggers: &mut Vec<Trigger>) {
        let (hours, days) = (self.settings.hours.as_ref(), self.settings.days.as_deref());
        let in_hours = applies(hours, days, local_time(frame.time, frame.timezone));
        match (self.settings.line.clone(), self.settings.more_than) {
            (Some(line), _) => self.observe_line(&line, frame, in_hours, triggers),
            (None, Some(limit)) => self.observe_crowd(limit, frame, in_hours, triggers),
            (None, None) => self.observe_each(frame, in_hours, triggers),
        }
        self.is_new = false;
    }

    fn observe_line(&mut self, line: &Name, frame: &AlertFrame, in_hours: bool, triggers: &mut Vec<Trigger>) {
        let wanted = self.settings.direction.as_ref().and_then(|word| frame.lines.get(line)?.direction_called(word));
        for (crossed, direction, track) in frame.crossings {
            if in_hours && crossed == line && wanted.is_none_or(|wanted| wanted == *direction) {
                self.waiting_crossings.push((*track, *direction, frame.stream_time));
            }
        }
        for crossing @ (track, direction, time) in std::mem::take(&mut self.waiting_crossings) {
            let Some(object) = frame.objects.iter().find(|object| object.subject.track == track) else { continue };
            if self.is_wanted(object) && !self.is_cooling(frame) {
                triggers.push(self.raise(frame, vec![object.clone()], Some(direction), None));
                continue;
            }
            let lacks_speed = self.settings.faster_than.is_some() && object.speed_kmh.is_none();
            let is_pending = self.stages_in(object, &AttributeState::Pending).next().is_some();
            if is_pending || (lacks_speed && frame.stream_time.since(time) < SPEED_WAIT) {
                self.waiting_crossings.push(crossing);
            }
        }
    }

    fn observe_crowd(&mut self, limit: u32, frame: &AlertFrame, in_hours: bool, triggers: &mut Vec<Trigger>) {
        let now = frame.stream_time;
        let mut members: Vec<_> =
            frame.objects.iter().filter(|object| self.is_in_place(object) && self.is_wanted(object)).cloned().collect();
        if members.len() <= limit as usize || !in_hours {
            self.crowd.take_if(|(_, last_seen)| now.since(*last_seen) > CROWD_GAP);
            return;
        }
        let mut stay = self.crowd.take().map(|(stay, _)| stay).unwrap_or_default();
        let lasted = now.since(*stay.since.get_or_insert(now));
        if !stay.is_told && self.has_lasted(lasted) && !self.is_cooling(frame) {
            stay.is_told = true;
            // The subject is the newest of those in sight.
            members.sort_by_key(|member| (member.missing, std::cmp::Reverse(member.subject.track)));
            triggers.push(self.raise(frame, members, None, Some(lasted)));
        }
        self.crowd = Some((stay, now));
    }

    fn observe_each(&mut self, frame: &AlertFrame, in_hours: bool, triggers: &mut Vec<Trigger>) {
        let (now, mut before) = (frame.stream_time, std::mem::take(&mut self.stays));
        for object in frame.objects {
            if !self.is_in_place(object) {
                continue;
            }
            let (mut stay, bbox) = (before.remove(&object.subject.track).unwrap_or_default(), object.subject.bbox);
            let is_cooling = self.is_cooling(frame);
            if self.is_new || is_cooling || !in_hours {
                stay.waited_at = Some(bbox);
            }
            stay.since = (in_hours && self.is_wanted(object)).then(|| stay.since.unwrap_or(now));
            let lasted = stay.since.map(|since| now.since(since)).filter(|lasted| self.has_lasted(*lasted));
            if lasted.is_some() && !stay.is_told && !is_cooling && !object.missing && !self.is_parked(object, &stay) {
                stay.is_told = true;
                triggers.push(self.raise(frame, vec![object.clone()], None, lasted));
            }
            self.stays.insert(object.subject.track, stay);
        }
    }

    /// What was already there is no news until it moves. That is not so for a person in a zone, or a rule with `for`.
    fn is_parked(&self, object: &Tracked, stay: &AlertStay) -> bool {
        let is_person_in_zone = self.settings.zone.is_some() && same_label(&object.subject.label, "person");
        let has_stayed =
            [object.found_at, stay.waited_at].into_iter().flatten().any(|at| !has_moved(at, object.subject.bbox));
        has_stayed && !is_person_in_zone && self.settings.lasting.is_none()
    }

    fn is_in_place(&self, object: &Tracked) -> bool {
        self.settings.zone.as_ref().is_none_or(|zone| object.zones.contains(zone))
    }

    fn is_wanted(&self, object: &Tracked) -> bool {
        let has_label = |labels: &Vec<String>| labels.iter().any(|label| same_label(label, &object.subject.label));
        let has_attribute = |(stage, wanted): (&Name, &String)| match object.attributes.get(stage) {
            Some(AttributeState::Known(label)) => same_label(label, wanted),
            state => state == Some(&AttributeState::Unchecked),
        };
        self.settings.labels.as_ref().is_none_or(has_label)
            && self.settings.attributes.iter().all(has_attribute)
            && self.settings.faster_than.is_none_or(|limit| object.speed_kmh.is_some_and(|speed| speed > limit))
    }

    /// The stages of this rule that are in `state` for `object`.
    fn stages_in(&self, object: &Tracked, state: &AttributeState) -> impl Iterator<Item = &Name> {
        self.settings.attributes.keys().filter(move |stage| object.attributes.get(*stage) == Some(state))
    }

    fn has_lasted(&self, lasted: Duration) -> bool {
        self.settings.lasting.is_none_or(|least| lasted >= least.0)
    }

    /// A last alert that lies in the future shows a wrong clock, which must not silence the rule.
    fn is_cooling(&self, frame: &AlertFrame) -> bool {
        let passed = self.last.as_ref().and_then(|last| match last.stream_time {
            Some(then) => Some(frame.stream_time.since(then)),
            None => frame.time.0.duration_since(last.time.0).ok(),
        });
        passed.is_some_and(|passed| passed < self.settings.cooldown.0)
    }

    fn raise(
        &mut self,
        frame: &AlertFrame,
        objects: Vec<Tracked>,
        direction: Option<Direction>,
        lasted: Option<Duration>,
    ) -> Trigger {
        self.last = Some(LastAlert { time: frame.time, stream_time: Some(frame.stream_time) });
        let kind = EventKind::Alert {
            alert: self.name.clone(),
            zone: self.settings.zone.clone(),
            line: self.settings.line.clone(),
            direction,
            occupancy: self.settings.more_than.map(|_| objects.len() as u32),
            dwell_seconds: self.settings.lasting.and(lasted).map(|lasted| lasted.as_millis() as f64 / 1e3),
        };
        let unchecked = objects.iter().flat_map(|object| self.stages_in(object, &AttributeState::Unchecked));
        let unchecked = Vec::from_iter(unchecked.cloned().collect::<BTreeSet<_>>());
        Trigger { kind, objects, unchecked }
    }
}
