//! Parses decimal numbers.
//!
//! The fast path has no branch that depends on the digit count, since mispredicting those dominates
//! the time of a general parser. With `fast-float2` or `lexical-core`, a row of two ids and a
//! full-precision float takes up to 20% or 30% longer. `atoi_simd` is as fast on the ids, but floats
//! need [`accumulate_digits`] in any case.

pub trait Number: Sized {
    /// The fast path: returns the number at the start of `text` and the remaining bytes. For
    /// uncommon syntax it returns `None`, or leaves part of the token unread.
    fn parse_prefix(text: &[u8]) -> Option<(Self, &[u8])>;

    fn parse_fallback(token: &str) -> Option<Self>;

    fn parse_token(token: &[u8]) -> Option<Self> {
        match Self::parse_prefix(token) {
            Some((number, [])) => Some(number),
            _ => Self::parse_fallback(str::from_utf8(token).ok()?),
        }
    }
}

impl Number for f64 {
    #[inline(always)]
    fn parse_prefix(text: &[u8]) -> Option<(Self, &[u8])> {
        let (is_negative, text) = split_sign(text);
        let (mut mantissa, mut rest) = match text {
            [digit @ b'0'..=b'9', b'.', ..] => (u64::from(digit - b'0'), &text[1..]),
            _ => accumulate_digits(0, text)?,
        };
        let mut exponent = 0;
        if let [b'.', fraction @ ..] = rest {
            (mantissa, rest) = accumulate_digits(mantissa, fraction)?;
            exponent = rest.len() as i64 - fraction.len() as i64;
        }
        if let [b'e' | b'E', power @ ..] = rest {
            let explicit_exponent;
            (explicit_exponent, rest) = parse_short_exponent(power)?;
            exponent += explicit_exponent;
        }
        let bits = round_to_f64(mantissa, exponent)?.to_bits() | u64::from(is_negative) << 63;
        Some((Self::from_bits(bits), rest))
    }

    /// Fortran writes the exponent of a double as in `1.0D+00`.
    fn parse_fallback(token: &str) -> Option<Self> {
        token.parse().or_else(|_| token.replace(['d', 'D'], "e").parse()).ok()
    }
}

impl Number for i64 {
    #[inline(always)]
    fn parse_prefix(text: &[u8]) -> Option<(Self, &[u8])> {
        let (is_negative, text) = split_sign(text);
        let (magnitude, rest) = accumulate_digits(0, text)?;
        let magnitude = Self::try_from(magnitude).ok()?;
        Some((std::hint::select_unpredictable(is_negative, -magnitude, magnitude), rest))
    }

    /// Spreadsheets and `numpy.savetxt` write 12 as `12.0` or `1.2e+01`.
    fn parse_fallback(token: &str) -> Option<Self> {
        const EXACT_INTEGER_LIMIT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
        token.parse().ok().or_else(|| {
            let real = f64::parse_token(token.as_bytes())?;
            (real.fract() == 0.0 && real.abs() < EXACT_INTEGER_LIMIT).then_some(real as i64)
        })
    }
}

impl Number for u64 {
    #[inline(always)]
    fn parse_prefix(text: &[u8]) -> Option<(Self, &[u8])> {
        accumulate_digits(0, text)
    }

    fn parse_fallback(token: &str) -> Option<Self> {
        token.parse().ok().or_else(|| i64::parse_fallback(token)?.try_into().ok())
    }
}

/// Returns whether `text` starts with a minus, and `text` without its sign.
#[inline(always)]
fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    let first = text.first().copied().unwrap_or_default();
    (first == b'-', &text[usize::from((first == b'-') | (first == b'+'))..])
}

/// Parses one or two digits. A file's exponents rarely vary in length, so branches predict well.
#[inline(always)]
fn parse_short_exponent(text: &[u8]) -> Option<(i64, &[u8])> {
    let (sign, text) = match text {
        [sign @ (b'+' | b'-'), rest @ ..] => (if *sign == b'-' { -1 } else { 1 }, rest),
        _ => (1, text),
    };
    let value = |digit: &u8| i64::from(digit - b'0');
    match text {
        [tens @ b'0'..=b'9', ones @ b'0'..=b'9', rest @ ..] => {
            Some((sign * (10 * value(tens) + value(ones)), rest))
        }
        [ones @ b'0'..=b'9', rest @ ..] => Some((sign * value(ones), rest)),
        _ => None,
    }
}

/// Appends the leading digits of `text` to `number`. Returns `None` on no digits or on overflow.
#[inline(always)]
pub(super) fn accumulate_digits(mut number: u64, mut text: &[u8]) -> Option<(u64, &[u8])> {
    const DIGIT_SCALES: [u64; 9] =
        [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];
    loop {
        let (value, count) = parse_eight_digits(text)?;
        number = number.checked_mul(DIGIT_SCALES[count])?.checked_add(value)?;
        if !text.get(count).is_some_and(u8::is_ascii_digit) {
            return Some((number, &text[count..]));
        }
        text = &text[8..];
    }
}

/// Returns the value and count of up to eight leading digits, using SWAR (SIMD within a register).
#[inline(always)]
fn parse_eight_digits(text: &[u8]) -> Option<(u64, usize)> {
    const BYTE_BROADCAST: u64 = u64::MAX / 0xff;
    let bytes = match text.first_chunk() {
        Some(&bytes) => u64::from_le_bytes(bytes),
        None => text.iter().rfold(0, |bytes, &byte| bytes << 8 | u64::from(byte)),
    };
    let values = bytes ^ (0x30 * BYTE_BROADCAST);
    let non_digit_mask = (values | ((values & (0x7f * BYTE_BROADCAST)) + 0x76 * BYTE_BROADCAST))
        & (0x80 * BYTE_BROADCAST);
    let count = non_digit_mask.trailing_zeros() / 8;
    // Shifting out the bytes after the digits pads them with leading zeros.
    let ones = values.checked_shl(64 - 8 * count)?;
    let pairs = (ones.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let quads = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    Some((quads.wrapping_mul(10_000 << 32 | 1) >> 32, count as usize))
}

/// The f64 nearest to `mantissa` × 10^`exponent`. Returns `None` if `exponent` is outside the
/// table, or if the truncated product does not determine the rounding.
#[inline(always)]
fn round_to_f64(mantissa: u64, exponent: i64) -> Option<f64> {
    let &(power, binary_exponent) =
        POWERS_OF_TEN.get(usize::try_from(exponent + MAX_EXPONENT as i64).ok()?)?;
    if mantissa == 0 {
        return Some(0.0);
    }
    let shift = mantissa.leading_zeros();
    let low = ((u128::from(mantissa << shift) * u128::from(power)) >> 66) as i64;
    // The exact product lies in `low..=low + 2`. If both bounds round alike, so does the product.
    let scale = f64::from_bits(((1023 + 66 + binary_exponent - shift as i32) as u64) << 52);
    (low as f64 == (low + 2) as f64).then_some(low as f64 * scale)
}

const MAX_EXPONENT: usize = 64;

/// 10^-`MAX_EXPONENT` to 10^`MAX_EXPONENT`, as a truncated 64-bit mantissa and a binary exponent.
static POWERS_OF_TEN: [(u64, i32); 2 * MAX_EXPONENT + 1] = {
    /// Keeps 120 bits, so that the accumulated error stays far below the 64th bit.
    const fn normalize(bits: u128, binary_exponent: i32) -> (u128, i32) {
        (bits << bits.leading_zeros() >> 8, binary_exponent + 8 - bits.leading_zeros() as i32)
    }
    let (mut table, mut up, mut down) = ([(0, 0); _], normalize(1, 0), normalize(1, 0));
    let mut step = 0;
    while step <= MAX_EXPONENT {
        table[MAX_EXPONENT + step] = ((up.0 >> 56) as u64, up.1 + 56);
        table[MAX_EXPONENT - step] = ((down.0 >> 56) as u64, down.1 + 56);
        (up, down) = (normalize(up.0 * 10, up.1), normalize(down.0 / 10, down.1));
        step += 1;
    }
    table
};
