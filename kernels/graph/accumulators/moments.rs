//! The accumulators behind `aggregate`: sum, mean, minimum, maximum, variance and deviation.

use super::accumulator::Accumulator;
use crate::ops::accumulators::sum::PreciseSum;
use crate::ops::accumulators::variance::merge_deviations;
use crate::ops::reducers::Reducer;
use crate::ops::reducers::built_in::{Max, Min};
use crate::simd::Lanes;

/// Welford's method on the messages' differences from the first one, so that the running mean keeps
/// its precision however large the true mean is.
///
/// The state is `[sum, origin, min, max, squares, offset]`: the mean is `origin + offset`, and
/// `squares` is the sum of squared deviations. The results are `[sum, mean, min, max, var, std]`.
/// With `FOR_GRADIENT` they are those of [`to_gradient_results`].
pub struct Moments<const FOR_GRADIENT: bool>;

/// `[origin, offset]` with the same sum, and the origin as close to that sum as it can be.
#[inline(always)]
fn recenter<V: Lanes>(origin: V, offset: V) -> [V; 2] {
    let mean = origin + offset;
    [mean, (origin - mean) + offset]
}

/// `[mean_error * scale, mean, _, _, 1 / (std * scale), scale]`, where `scale` is a power of two that
/// takes `std` near 1, and `mean_error` is what rounding took off `mean`. All are finite and keep
/// their precision, even if `std` is subnormal. If `std` is 0, so is its reciprocal here.
#[inline(always)]
fn to_gradient_results<V: Lanes>(mean: V, scale: V, [scaled_error, scaled_std]: [V; 2]) -> [V; 6] {
    let (zero, one) = (mean.zero(), mean.constant(1.0));
    let is_constant = scaled_std.eq(zero);
    let inverse_std = V::select(is_constant, zero, one / scaled_std);
    [scaled_error, mean, zero, zero, inverse_std, V::select(is_constant, one, scale)]
}

impl<const FOR_GRADIENT: bool> Accumulator for Moments<FOR_GRADIENT> {
    type State<V: Lanes> = [V; 6];
    const PART_COUNT: usize = 6;
    const MAX_TILE_VECTORS: usize = 4;

    #[inline(always)]
    fn start<V: Lanes>(edge: V) -> [V; 6] {
        let zero = edge.zero();
        [zero, zero, edge.constant(Min::IDENTITY), edge.constant(Max::IDENTITY), zero, zero]
    }

    #[inline(always)]
    fn add<V: Lanes>(
        [sum, origin, min, max, squares, offset]: [V; 6],
        x: V,
        _edge: V,
        weight: V,
    ) -> [V; 6] {
        let origin = V::select(weight.eq(weight.constant(1.0)), x, origin);
        let shifted = x - origin;
        let delta = shifted - offset;
        let offset = offset + delta * weight;
        let squares = squares + delta * (shifted - offset);
        [sum + x, origin, Min::combine(min, x), Max::combine(max, x), squares, offset]
    }

    #[inline(always)]
    fn merge<V: Lanes>(early: [V; 6], late: [V; 6], [early_count, late_count]: [V; 2]) -> [V; 6] {
        let [sum, origin, min, max, squares, offset] = early;
        let [late_sum, late_origin, late_min, late_max, late_squares, late_offset] = late;
        let delta = [late_origin, late_offset].subtract([origin, offset]);
        let late_weight = late_count / (early_count + late_count);
        let [shift, squares] =
            merge_deviations([squares, late_squares], delta, early_count, late_weight);
        let [origin, offset] = recenter(origin, offset + shift);
        let (min, max) = (Min::combine(min, late_min), Max::combine(max, late_max));
        [sum + late_sum, origin, min, max, squares, offset]
    }

    #[inline(always)]
    fn finish<V: Lanes>(
        [sum, origin, min, max, squares, offset]: [V; 6],
        count: V,
        epsilon: V,
    ) -> [V; 6] {
        let variance = squares / count;
        let std = (variance + epsilon).sqrt();
        if FOR_GRADIENT {
            let ([mean, error], scale) =
                (recenter(origin, offset), (-std.exponent()).power_of_two());
            return to_gradient_results(mean, scale, [error * scale, std * scale]);
        }
        [sum, sum / count, min, max, variance, std]
    }
}

/// [`Moments`] in units of the power of two at the largest magnitude so far, so that neither a sum
/// nor a square leaves the range. The minimum and maximum stay unscaled, and give that unit.
pub struct ScaledMoments<const FOR_GRADIENT: bool>;

#[inline(always)]
fn get_unit_exponent<V: Lanes>(min: V, max: V) -> V {
    min.abs().max(max.abs()).exponent()
}

/// Converts a state to the unit of a wider `[min, max]`.
#[inline(always)]
fn rescale_state<V: Lanes>(state: [V; 6], [min, max]: [V; 2]) -> [V; 6] {
    let [sum, origin, old_min, old_max, squares, offset] = state;
    let ratio = (get_unit_exponent(old_min, old_max) - get_unit_exponent(min, max)).power_of_two();
    [sum * ratio, origin * ratio, min, max, squares * ratio * ratio, offset * ratio]
}

impl<const FOR_GRADIENT: bool> Accumulator for ScaledMoments<FOR_GRADIENT> {
    type State<V: Lanes> = [V; 6];
    const PART_COUNT: usize = 6;
    const MAX_TILE_VECTORS: usize = 1;

    #[inline(always)]
    fn start<V: Lanes>(edge: V) -> [V; 6] {
        Moments::<FOR_GRADIENT>::start(edge)
    }

    #[inline(always)]
    fn add<V: Lanes>(state: [V; 6], x: V, edge: V, weight: V) -> [V; 6] {
        let (min, max) = (Min::combine(state[2], x), Max::combine(state[3], x));
        let scaled = x * (-get_unit_exponent(min, max)).power_of_two();
        let [sum, origin, _, _, squares, offset] =
            Moments::<FOR_GRADIENT>::add(rescale_state(state, [min, max]), scaled, edge, weight);
        [sum, origin, min, max, squares, offset]
    }

    #[inline(always)]
    fn merge<V: Lanes>(early: [V; 6], late: [V; 6], counts: [V; 2]) -> [V; 6] {
        let range = [Min::combine(early[2], late[2]), Max::combine(early[3], late[3])];
        Moments::<FOR_GRADIENT>::merge(
            rescale_state(early, range),
            rescale_state(late, range),
            counts,
        )
    }

    #[inline(always)]
    fn finish<V: Lanes>(state: [V; 6], count: V, epsilon: V) -> [V; 6] {
        let [sum, mean, min, max, variance, deviation] =
            Moments::<false>::finish(state, count, epsilon.zero());
        let exponent = get_unit_exponent(min, max);
        let unit = exponent.power_of_two();

        // sqrt(variance + epsilon), in units of the larger term's root.
        let root_exponent = (deviation * unit).max(epsilon.sqrt()).exponent();
        let (ratio, inverse) =
            ((exponent - root_exponent).power_of_two(), (-root_exponent).power_of_two());
        let root = (variance * ratio * ratio + epsilon * inverse * inverse).sqrt();
        if FOR_GRADIENT {
            let [mean, error] = recenter(state[1], state[5]);
            // A subnormal mean is rounded again.
            let error = (mean - mean * unit / unit) + error;
            return to_gradient_results(mean * unit, inverse, [error * ratio, root]);
        }
        let std = root * root_exponent.power_of_two();
        [sum * unit, mean * unit, min, max, variance * unit * unit, std]
    }
}
