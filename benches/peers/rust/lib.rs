//! The peers that are written in Rust, behind C functions.

mod dense;
mod sparse;
