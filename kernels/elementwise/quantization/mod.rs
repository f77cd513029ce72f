//! Encodings, their validated formats, and per-tensor and per-channel quantization parameters.

#![forbid(unsafe_code)]

mod encoding;
mod format;
mod params;
mod per_channel;

pub use encoding::{Encoding, Packing, Rounding};
pub(super) use encoding::{get_bit_width, get_storage_dtype, is_packed};
pub(super) use format::Format;
pub(super) use params::{Decoder, Encoder, QuantParams};
pub(super) use per_channel::{Blocks, ChannelParams};
