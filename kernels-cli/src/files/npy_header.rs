//! The header of a `.npy` file: a Python dictionary with three fixed keys.
//!
//! Only that grammar is parsed, since general Python literal parsers take exponential time on
//! nested brackets.

use std::io::Read;

use kernels::DType;

use super::error::{ParseError, bail, quote_bytes};

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy's own limits.
const MAX_HEADER_BYTES: usize = 10_000;
pub(super) const MAX_AXES: usize = 64;

pub(super) struct Header {
    /// Such as `<f4`: byte order, kind and size.
    pub descr: String,
    pub fortran_order: bool,
    pub shape: Vec<usize>,
}

impl Header {
    pub fn read(source: &mut dyn Read) -> Result<Self, ParseError> {
        let mut start = [0; 8];
        source.read_exact(&mut start)?;
        let mut length = [0; 4];
        match start.strip_prefix(MAGIC) {
            Some([1, 0]) => source.read_exact(&mut length[..2])?,
            Some([2 | 3, 0]) => source.read_exact(&mut length)?,
            _ => bail!("this is not a .npy file of version 1, 2 or 3"),
        }
        let length = u32::from_le_bytes(length) as usize;
        if length > MAX_HEADER_BYTES {
            bail!("the header claims to be {length} bytes long; the limit is {MAX_HEADER_BYTES}");
        }
        let mut text = vec![0; length];
        source.read_exact(&mut text)?;
        match Self::parse(&String::from_utf8_lossy(&text)) {
            Some(header) => header.validate(),
            None => bail!("the header {} does not describe a plain array", quote_bytes(&text)),
        }
    }

    /// Encodes a version 1 header, padded so that the data is 64-byte aligned.
    pub fn encode(self) -> Result<Vec<u8>, ParseError> {
        let Self { descr, fortran_order, shape } = self.validate()?;
        let order = if fortran_order { "True" } else { "False" };
        let shape: String = shape.iter().map(|len| format!("{len}, ")).collect();
        let text =
            format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({shape}), }}");
        let prefix_length = MAGIC.len() + 4;
        let length = (prefix_length + text.len() + 1).next_multiple_of(64) - prefix_length;
        let text = format!("{text:0$}\n", length - 1);
        Ok([MAGIC, &[1, 0], &(length as u16).to_le_bytes(), text.as_bytes()].concat())
    }

    pub fn parse_dtype(&self) -> Result<DType, ParseError> {
        let type_code = self.descr.trim_start_matches(['<', '>', '|', '=']);
        let is_match = |&dtype: &DType| format_type_code(dtype).as_deref() == Some(type_code);
        match DType::ALL.iter().copied().find(is_match) {
            Some(dtype) => Ok(dtype),
            None => bail!(
                "dtype {:?} is not supported; use bool, an integer, float16/32/64 or complex64/128",
                self.descr
            ),
        }
    }

    fn validate(self) -> Result<Self, ParseError> {
        if self.shape.len() > MAX_AXES {
            bail!("a .npy file has at most {MAX_AXES} axes, not {}", self.shape.len());
        }
        Ok(self)
    }

    fn parse(text: &str) -> Option<Self> {
        let text: String = text.split_whitespace().collect::<String>().replace('"', "'");
        let mut rest = text.strip_prefix('{')?.strip_suffix('}')?;
        let (mut descr, mut order, mut shape) = (None, None, None);
        while !rest.is_empty() {
            let (key, value) = rest.split_once(':')?;
            let (slot, (value, after)) = match key {
                "'descr'" => (&mut descr, value.strip_prefix('\'')?.split_once('\'')?),
                "'shape'" => (&mut shape, value.strip_prefix('(')?.split_once(')')?),
                "'fortran_order'" => (&mut order, value.split_once(',').unwrap_or((value, ""))),
                _ => return None,
            };
            *slot = Some(value);
            rest = after.strip_prefix(',').unwrap_or(after);
        }
        // Python 2 ended a long integer with L.
        let lengths =
            shape?.split_terminator(',').map(|len| len.trim_end_matches('L').parse().ok());
        Some(Self {
            descr: descr?.to_owned(),
            fortran_order: order?.to_lowercase().parse().ok()?,
            shape: lengths.collect::<Option<_>>()?,
        })
    }
}

/// NumPy's kind and size, such as `f4`, or `None` if NumPy lacks `dtype`.
pub(super) fn format_type_code(dtype: DType) -> Option<String> {
    let is_supported = dtype != DType::Bf16 && dtype.feature() != "quantized";
    // The kind is the first letter of the dtype's name.
    is_supported.then(|| format!("{}{}", &dtype.name()[..1], dtype.size()))
}
