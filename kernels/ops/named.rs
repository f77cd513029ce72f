//! The traits that ops, reducers and modes share.

/// Implements `Eq`, `Hash`, `Display` and `Debug` for a descriptor with `PartialEq`. `$get_name`
/// returns the name that parses back to it, which equal descriptors share.
macro_rules! impl_named_traits {
    ($type:ty, $get_name:path) => {
        impl Eq for $type {}

        impl std::hash::Hash for $type {
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                $get_name(*self).hash(state);
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad($get_name(*self))
            }
        }

        impl std::fmt::Debug for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(self, f)
            }
        }
    };
}
pub(crate) use impl_named_traits;

/// Gives a fieldless enum `ALL`, `name`, `Display`, and a `FromStr` that ignores letter case.
#[cfg(feature = "graph")]
macro_rules! impl_named_enum {
    ($type:ident $argument:literal: $($variant:ident = $name:literal),*) => {
        impl $type {
            /// Every value.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name that parses to this value.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name),*
                }
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }

        impl std::str::FromStr for $type {
            type Err = $crate::Error;

            fn from_str(name: &str) -> $crate::Result<Self> {
                let value = Self::ALL.iter().find(|value| value.name().eq_ignore_ascii_case(name));
                let expected = || format!("one of {}", [$($name),*].join(", "));
                value.copied().ok_or_else(|| $crate::Error::invalid($argument, expected(), name))
            }
        }
    };
}
#[cfg(feature = "graph")]
pub(crate) use impl_named_enum;
