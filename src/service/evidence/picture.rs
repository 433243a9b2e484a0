//! An alert's picture: the frame that raised it, or the same moment in `main_url`, with its objects marked.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::analysis::AlertView;
use crate::ingest::{PacketLog, SourceSettings, decode_around};
use crate::prepare::Resampler;
use crate::service::concealed::concealed_sheet;
use crate::types::{Pixels, Rect, Size, View};

const LONGEST_SIDE: u32 = 1920;
/// A camera's two streams arrive up to this far apart.
pub(super) const STREAM_OFFSET: Duration = Duration::from_millis(600);
/// The object's surroundings are compared at this size.
const SAMPLE: Size = Size { width: 32, height: 32 };
/// The mean difference in brightness, of 255, above which two samples do not show the same thing.
const MOST_DIFFERENCE: f32 = 16.0;

/// `shown` is the alert's frame, or a larger picture of the same.
pub(super) fn marked_jpeg(shown: &View, alert: &AlertView, quality: u8) -> Result<Vec<u8>> {
    let mut sheet = concealed_sheet(shown, LONGEST_SIDE, alert.frame.size(), &alert.concealment)?;
    alert.objects.iter().for_each(|object| sheet.object(object));
    sheet.to_jpeg(quality)
}

/// Streams share no clock, so this takes the frame in which the object's place looks most alike.
pub(super) fn same_moment(
    alert: &AlertView,
    main: &PacketLog,
    settings: &SourceSettings,
    deadline: Instant,
) -> Result<Arc<dyn Pixels>> {
    let (analysed, moment) = (alert.frame.view(), alert.frame.arrived);
    let bbox = alert.objects.first().context("the alert has no object")?.bbox;
    let place = bbox.padded(bbox.width() / 4.0, bbox.height() / 4.0);
    let mut resampler = Resampler::default();
    let mut sample = |view: &View| {
        let area = Rect::around(place.mapped(Rect::whole(analysed.size), Rect::whole(view.size)), view.size);
        resampler.copy(view, area, SAMPLE)
    };
    let (wanted, mut best) = (sample(&analysed)?, None::<(f32, Arc<dyn Pixels>)>);
    let window = moment.checked_sub(STREAM_OFFSET).unwrap_or(moment)..moment + STREAM_OFFSET;
    decode_around(main, window, deadline, settings, |frame| {
        let difference = mean_difference(&wanted, &sample(&frame.view())?);
        if best.as_ref().is_none_or(|(least, _)| difference < *least) {
            best = Some((difference, frame));
        }
        Ok(())
    })?;
    let (difference, frame) = best.context("none of its frames of that moment was decoded in time")?;
    ensure!(
        difference <= MOST_DIFFERENCE,
        "it shows another view than `url`, or the two are over {STREAM_OFFSET:?} apart"
    );
    Ok(frame)
}

/// Leaves out a difference in overall brightness, which two encoders may have.
fn mean_difference(a: &[u8], b: &[u8]) -> f32 {
    let differences = || a.iter().zip(b).map(|(a, b)| f32::from(*a) - f32::from(*b));
    let mean = differences().sum::<f32>() / a.len() as f32;
    differences().map(|difference| (difference - mean).abs()).sum::<f32>() / a.len() as f32
}
