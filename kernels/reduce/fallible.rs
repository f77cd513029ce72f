//! Fallible allocation, for vectors whose length depends on a caller's shape.

#![forbid(unsafe_code)]

use crate::{Element, Error, Result, Tensor, View};

pub fn try_with_capacity<T>(len: usize) -> Result<Vec<T>> {
    let mut vector = Vec::new();
    vector.try_reserve_exact(len).map_err(|_| Error::OutOfMemory { shape: vec![len] })?;
    Ok(vector)
}

pub fn try_filled<T: Clone>(len: usize, value: T) -> Result<Vec<T>> {
    let mut vector = try_with_capacity(len)?;
    vector.resize(len, value);
    Ok(vector)
}

/// Unlike `Tensor::zeros`, a broadcasting copy faults in the new pages on all threads.
pub fn create_zeros<T: Element>(len: usize) -> Result<Tensor<T>> {
    Tensor::from_view(View::strided(&[T::default()], &[len], &[0], 0)?)
}

/// `items` must report an upper bound in its `size_hint`.
pub fn try_collect<T>(items: impl Iterator<Item = T>) -> Result<Vec<T>> {
    let mut vector = try_with_capacity(items.size_hint().1.unwrap_or(0))?;
    vector.extend(items);
    Ok(vector)
}
