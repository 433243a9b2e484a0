//! Whether the decoder has all that a packet refers to. Without it, decoders give grey or smeared pictures.

use crate::ingest::packet::{EntryPoint, Loss};

/// What matters here of a packet.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Arrived {
    pub time: Option<f64>,
    pub entry: EntryPoint,
    pub disposable: bool,
    pub loss: Loss,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Show,
    /// Its picture is not whole, but later ones become whole through it.
    DecodeOnly,
    Discard,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum State {
    #[default]
    Broken,
    /// So many more frames are needed.
    Healing(u32),
    Whole,
}

#[derive(Default)]
pub(super) struct Integrity {
    state: State,
    /// The time of the picture that decoding began or resumed at. Those shown before it may refer to what is missing.
    resumed_at: Option<f64>,
    /// The last break came from lost data, and not from a choice of ours.
    damaged: bool,
}

impl Integrity {
    pub fn fate(&mut self, packet: Arrived) -> Fate {
        self.damaged = packet.loss != Loss::None || (self.damaged && self.is_affected(packet));
        match packet.loss {
            Loss::None => {}
            Loss::Within if packet.disposable => return Fate::Discard,
            Loss::Within => {
                self.state = State::Broken;
                return Fate::Discard;
            }
            Loss::Before => self.state = State::Broken,
        }
        match (packet.entry, self.state) {
            (EntryPoint::Keyframe, State::Broken | State::Healing(_))
            | (EntryPoint::Gradual { frames: 0 }, State::Healing(_)) => {
                self.resume(0, packet.time);
            }
            (EntryPoint::Gradual { frames }, State::Broken) => self.resume(frames, packet.time),
            _ if self.is_leading(packet) => return Fate::Discard,
            _ => self.resumed_at = None,
        }
        match self.state {
            State::Broken => Fate::Discard,
            State::Healing(0) | State::Whole => {
                self.state = State::Whole;
                Fate::Show
            }
            State::Healing(frames) => {
                self.state = State::Healing(frames - u32::from(!packet.disposable));
                Fate::DecodeOnly
            }
        }
    }

    /// A packet that others refer to was left out on purpose.
    pub fn skipped(&mut self) {
        self.state = State::Broken;
    }

    /// Whether lost data is why the last packet is not shown.
    pub fn is_damaged(&self) -> bool {
        self.damaged
    }

    fn resume(&mut self, frames: u32, time: Option<f64>) {
        self.state = State::Healing(frames);
        self.resumed_at = time;
    }

    fn is_affected(&self, packet: Arrived) -> bool {
        self.state != State::Whole || self.is_leading(packet)
    }

    /// A longer step back is the camera's clock.
    fn is_leading(&self, packet: Arrived) -> bool {
        let lead = self.resumed_at.zip(packet.time).map(|(resumed, time)| resumed - time);
        packet.entry == EntryPoint::None && lead.is_some_and(|lead| lead > 0.0 && lead < 2.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// K is a keyframe, R a recovery point of three frames, p an ordinary frame, b a disposable one, and < one that is
    /// shown earlier. Data is lost before a frame after `-`, and within one after `!`.
    fn fates(stream: &str) -> String {
        let (mut integrity, mut loss, mut fates) = (Integrity::default(), Loss::None, String::new());
        for (index, sign) in stream.chars().enumerate() {
            let entry = match sign {
                '-' | '!' => {
                    loss = if sign == '-' { Loss::Before } else { Loss::Within };
                    fates.push(' ');
                    continue;
                }
                'K' => EntryPoint::Keyframe,
                'R' => EntryPoint::Gradual { frames: 3 },
                _ => EntryPoint::None,
            };
            let time = Some(index as f64 / 10.0 - if sign == '<' { 0.35 } else { 0.0 });
            let packet = Arrived { time, entry, disposable: sign == 'b', loss: std::mem::take(&mut loss) };
            fates.push(match (integrity.fate(packet), integrity.is_damaged()) {
                (Fate::Show, _) => 'S',
                (Fate::DecodeOnly, _) => 'd',
                (Fate::Discard, true) => 'x',
                (Fate::Discard, false) => '.',
            });
        }
        fates
    }

    #[test]
    fn only_whole_pictures_are_shown() {
        for (stream, wanted) in [
            ("ppKppK", "..SSSS"),
            ("Kp-ppKp", "SS xxSS"),
            ("Kp-Kp", "SS SS"),
            ("Kp!Kpp!pK", "SS xxx xS"),
            ("Kp!bp", "SS xS"),
            ("pRppppRp", ".dddSSSS"),
            ("RpbppR", "ddddSS"),
            ("Kp-pRpKp", "SS xddSS"),
            ("K<<pK<<p", "S..SSSSS"),
        ] {
            assert_eq!(fates(stream), wanted, "{stream}");
        }
    }
}
