//! The list of selectors in a tuple, packed into one integer.

use std::fmt;
use std::str::FromStr;

use crate::{NameError, Selector, intern_string};

const RADIX: u32 = Selector::ALL.len() as u32;

/// The selectors of a tuple: one for each operand that its op reads, as in `dst,src,edge`.
// The integer is a bijective base-`RADIX` numeral whose digits are the selectors' codes, so lists
// sort by length and then lexicographically.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Selectors(u32);

impl Selectors {
    /// The most selectors in a key.
    pub const MAX_COUNT: usize = 15;

    pub(crate) const MAX_CODE: u32 = get_first_code(Self::MAX_COUNT + 1) - 1;

    /// The lists that built-in ops take.
    #[rustfmt::skip]
    pub(crate) const BUILT_IN_NAMES: [&str; 12] = [
        "src", "dst", "edge", "src,src", "src,dst", "src,edge", "dst,src", "dst,dst", "dst,edge",
        "edge,src", "edge,dst", "edge,edge",
    ];

    /// The selectors of an op with one or two operands.
    #[inline]
    pub const fn new(first: Selector, second: Option<Selector>) -> Self {
        match second {
            None => Self(first.code()),
            Some(second) => Self(first.code() * RADIX + second.code()),
        }
    }

    /// `None` unless `selectors` has 1 to [`MAX_COUNT`](Self::MAX_COUNT) elements.
    pub fn from_slice(selectors: &[Selector]) -> Option<Self> {
        let append = |code, selector: &Selector| code * RADIX + selector.code();
        (1..=Self::MAX_COUNT)
            .contains(&selectors.len())
            .then(|| Self(selectors.iter().fold(0, append)))
    }

    /// The first selector and the second, if there is one: the inverse of [`new`](Self::new).
    #[inline]
    pub const fn split(self) -> (Selector, Option<Selector>) {
        let mut prefix = self;
        while prefix.0 >= get_first_code(3) {
            prefix = prefix.pop().0;
        }
        match prefix.pop() {
            (Self(0), only) => (only, None),
            (first, second) => (first.pop().1, Some(second)),
        }
    }

    /// The number of selectors.
    #[inline]
    pub const fn count(self) -> usize {
        ((self.0 as u64 * (RADIX as u64 - 1) + 1).ilog(RADIX as u64)) as usize
    }

    /// The selector of each operand.
    pub fn to_vec(mut self) -> Vec<Selector> {
        let mut selectors = vec![Selector::Src; self.count()];
        for selector in selectors.iter_mut().rev() {
            (self, *selector) = self.pop();
        }
        selectors
    }

    /// The name of this value in specs.
    pub fn name(self) -> &'static str {
        intern_string(&self.to_string())
    }

    /// What a [`Key`](crate::Key) stores for this value. Never 0, which means "not set".
    #[inline]
    pub const fn code(self) -> u32 {
        self.0
    }

    /// The inverse of [`code`](Self::code).
    pub fn from_code(code: u32) -> Option<Self> {
        (1..=Self::MAX_CODE).contains(&code).then_some(Self(code))
    }

    /// The codes of every list of `count` selectors, which must be at most `MAX_COUNT`.
    pub(crate) const fn get_code_range(count: usize) -> std::ops::Range<u32> {
        get_first_code(count)..get_first_code(count + 1)
    }

    /// The list without its last selector, which may be empty, and that selector.
    #[inline]
    const fn pop(self) -> (Self, Selector) {
        (Self((self.0 - 1) / RADIX), Selector::ALL[((self.0 - 1) % RADIX) as usize])
    }
}

/// The lowest code of a list of `count` selectors.
const fn get_first_code(count: usize) -> u32 {
    (((RADIX as u64).pow(count as u32) - 1) / (RADIX as u64 - 1)) as u32
}

impl FromStr for Selectors {
    type Err = NameError;

    /// `src, edge` and `src,none` are accepted too.
    fn from_str(text: &str) -> Result<Self, NameError> {
        let names =
            text.split(',').map(str::trim).filter(|name| !name.eq_ignore_ascii_case("none"));
        let selectors = names.map(str::parse).collect::<Result<Vec<_>, _>>()?;
        Self::from_slice(&selectors).ok_or_else(|| {
            let (limit, count) = (Self::MAX_COUNT, selectors.len());
            NameError(format!("expected 1 to {limit} selectors, found {count}"))
        })
    }
}

impl fmt::Display for Selectors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&Vec::from_iter(self.to_vec().into_iter().map(Selector::name)).join(","))
    }
}

impl fmt::Debug for Selectors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Selectors({self})")
    }
}
