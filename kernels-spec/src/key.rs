//! A tuple packed into one integer.

use crate::{Device, Family, Field, Selectors};

/// The name of an op or a reducer, with the code that keys store for it.
///
/// The code is a hash, so that crates can add names without coordination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name {
    /// The name as written in specs.
    pub text: &'static str,
    /// The hash of the name.
    pub code: u32,
}

impl Name {
    /// Computes the code of the name `text`.
    pub const fn new(text: &'static str) -> Self {
        Self { text, code: hash_name(text) }
    }
}

/// The FNV-1a hash of `name` in lower case. Never 0, which means "not set".
pub(crate) const fn hash_name(name: &str) -> u32 {
    let mut hash: u32 = 0x811c_9dc5;
    let mut rest = name.as_bytes();
    while let [byte, tail @ ..] = rest {
        hash = (hash ^ byte.to_ascii_lowercase() as u32).wrapping_mul(0x0100_0193);
        rest = tail;
    }
    if hash == 0 { 1 } else { hash }
}

/// The tuple that identifies one kernel. Its text form is a list of `field=value` pairs.
///
/// ```
/// # use kernels_spec::Key;
/// let key: Key = "op=mul selectors=src,edge reducer=sum index=i32 dtype=f32".parse()?;
/// assert_eq!(
///     key.to_string(),
///     "family=graph device=cpu op=mul index=i32 dtype=f32 selectors=src,edge reducer=sum mode=forward"
/// );
/// # Ok::<(), kernels_spec::NameError>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(u128);

impl Key {
    /// A key with only its family set.
    pub const fn new(family: Family) -> Self {
        Self(0).with(Field::Family, family.code())
    }

    /// The inverse of [`bits`](Self::bits).
    pub const fn from_bits(bits: u128) -> Self {
        Self(bits)
    }

    /// The packed integer. Its layout may change between releases; the text form does not.
    pub const fn bits(self) -> u128 {
        self.0
    }

    /// This key with one field set to a value's code.
    #[must_use]
    #[inline]
    pub const fn with(self, field: Field, code: u32) -> Self {
        let (shift, mask) = bit_field(field);
        Self(self.0 & !(mask << shift) | (code as u128 & mask) << shift)
    }

    /// The code of a field's value, or 0 where the tuple does not use the field.
    #[inline]
    pub const fn code(self, field: Field) -> u32 {
        let (shift, mask) = bit_field(field);
        (self.0 >> shift & mask) as u32
    }

    /// Whether `field`, which is the op or the reducer, has the value `name`.
    pub const fn has(self, field: Field, name: &str) -> bool {
        self.code(field) == hash_name(name)
    }

    /// Its device, which is the CPU unless the field is set.
    #[inline]
    pub fn device(self) -> Device {
        Device::from_code(self.code(Field::Device)).unwrap_or(Device::Cpu)
    }

    /// Whether its device is `cuda`.
    #[inline]
    pub const fn is_cuda(self) -> bool {
        self.code(Field::Device) == Device::Cuda.code()
    }

    /// Its family.
    pub fn family(self) -> Option<Family> {
        Family::from_code(self.code(Field::Family))
    }
}

/// The shift and mask of a field.
#[inline]
const fn bit_field(field: Field) -> (u32, u128) {
    const LAYOUT: [(u32, u128); Field::ALL.len()] = {
        // The hashes of the op and the reducer fill the low half.
        let (mut layout, mut index, mut shift) = ([(0, u32::MAX as u128); _], 0, 64);
        layout[Field::Reducer as usize].0 = 32;
        while index < Field::ALL.len() {
            let max_code = match (Field::ALL[index], Field::ALL[index].closed_names()) {
                (Field::Selectors, _) => Some(Selectors::MAX_CODE),
                (_, Some(names)) => Some(names.len() as u32),
                (_, None) => None,
            };
            if let Some(max_code) = max_code {
                let bit_count = max_code.ilog2() + 1;
                layout[index] = (shift, (1 << bit_count) - 1);
                shift += bit_count;
            }
            index += 1;
        }
        assert!(shift <= u128::BITS, "the fields exceed the bits of a key");
        layout
    };
    LAYOUT[field as usize]
}
