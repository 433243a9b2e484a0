//! A constant-velocity Kalman filter on real time steps. Noise scales with the box, so one tuning fits near and far.

use crate::types::BBox;

/// All in box extents and seconds.
const MEASUREMENT_NOISE: f32 = 0.07;
const ACCELERATION_NOISE: f32 = 0.6;
/// A new object may be a car at speed.
const FIRST_SPEED: f32 = 3.0;

#[derive(Clone, Copy, Debug)]
struct Axis {
    position: f32,
    velocity: f32,
    /// The covariance: of position, of both, of velocity.
    pp: f32,
    pv: f32,
    vv: f32,
}

impl Axis {
    fn predicted(self, dt: f32, noise: f32) -> Self {
        let q = noise * noise;
        Self {
            position: self.position + self.velocity * dt,
            velocity: self.velocity,
            pp: self.pp + dt * (2.0 * self.pv + dt * self.vv) + q * dt.powi(3) / 3.0,
            pv: self.pv + dt * self.vv + q * dt * dt / 2.0,
            vv: self.vv + q * dt,
        }
    }

    fn correct(&mut self, measured: f32, noise: f32) {
        let (error, total) = (measured - self.position, self.pp + noise * noise);
        let (to_position, to_velocity) = (self.pp / total, self.pv / total);
        self.position += to_position * error;
        self.velocity += to_velocity * error;
        self.vv -= to_velocity * self.pv;
        self.pv *= 1.0 - to_position;
        self.pp *= 1.0 - to_position;
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct KalmanFilter {
    axes: [Axis; 2],
    width: f32,
    height: f32,
}

impl KalmanFilter {
    pub fn new(bbox: BBox) -> Self {
        let extent = bbox.extent().max(1.0);
        let axis = |position| Axis {
            position,
            velocity: 0.0,
            pp: (MEASUREMENT_NOISE * extent).powi(2),
            pv: 0.0,
            vv: (FIRST_SPEED * extent).powi(2),
        };
        Self {
            axes: [axis(bbox.centre().x), axis(bbox.centre().y)],
            width: bbox.width().max(1.0),
            height: bbox.height().max(1.0),
        }
    }

    pub fn bbox(&self) -> BBox {
        BBox::from_centre(self.axes[0].position, self.axes[1].position, self.width, self.height)
    }

    fn extent(&self) -> f32 {
        (self.width * self.height).sqrt()
    }

    /// In extents a second.
    pub fn speed(&self) -> f32 {
        self.axes[0].velocity.hypot(self.axes[1].velocity) / self.extent()
    }

    /// One standard deviation of the position, in pixels.
    pub fn spread(&self) -> f32 {
        self.axes[0].pp.max(self.axes[1].pp).sqrt()
    }

    pub fn predicted(&self, seconds: f32) -> Self {
        // Fast things also change speed fast in the picture, through perspective alone.
        let noise = (ACCELERATION_NOISE + 0.3 * (self.speed() - 1.0).max(0.0)) * self.extent();
        Self { axes: self.axes.map(|axis| axis.predicted(seconds, noise)), ..*self }
    }

    /// The object is known not to be moving, but may start to.
    pub fn rest(&mut self) {
        let extent = self.extent();
        for axis in &mut self.axes {
            *axis = Axis {
                position: axis.position,
                velocity: 0.0,
                pp: (MEASUREMENT_NOISE * extent).powi(2),
                pv: 0.0,
                vv: (0.6 * extent).powi(2),
            };
        }
    }

    /// A box whose size is off was cut or merged on one side, which moves its centre by half as much.
    fn noise(&self, measured: BBox) -> [f32; 2] {
        let base = MEASUREMENT_NOISE * self.extent();
        [measured.width() - self.width, measured.height() - self.height].map(|off| base.hypot(0.35 * off))
    }

    /// The squared distance of `measured` in standard deviations, and the log of how vague the prediction is.
    pub fn surprise(&self, measured: BBox) -> (f32, f32) {
        let (centre, noise) = (measured.centre(), self.noise(measured));
        let variance = [0, 1].map(|axis| self.axes[axis].pp + noise[axis].powi(2));
        let distance = (centre.x - self.axes[0].position).powi(2) / variance[0]
            + (centre.y - self.axes[1].position).powi(2) / variance[1];
        (distance, 0.5 * (variance[0] * variance[1] / (0.15 * self.extent()).powi(4)).ln())
    }

    pub fn correct(&mut self, measured: BBox, size_gain: f32) {
        let (centre, noise) = (measured.centre(), self.noise(measured));
        self.axes[0].correct(centre.x, noise[0]);
        self.axes[1].correct(centre.y, noise[1]);
        self.width += size_gain * (measured.width().max(1.0) - self.width);
        self.height += size_gain * (measured.height().max(1.0) - self.height);
    }
}
