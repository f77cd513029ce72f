//! A sparsity pattern that owns its host arrays.

use crate::reduce::matrix::{self as host, CompressedIndices, Storage};
use crate::tensor::index::IndexSlice;

pub(super) struct OwnedPattern {
    /// Borrows from the fields below, so it is declared first in order to be dropped first.
    matrix: host::Matrix<'static, ()>,
    _bitmap: Vec<u8>,
    /// The listed major indices, the offsets and the minor indices.
    _ids: [Vec<i64>; 3],
}

impl OwnedPattern {
    pub fn copy(pattern: &host::Pattern<'_>) -> Self {
        let (mut bitmap, mut ids) = (Vec::new(), <[Vec<i64>; 3]>::default());
        let storage = match pattern.storage {
            Storage::Full => Storage::Full,
            Storage::Bitmap(bytes) => {
                bitmap.extend(bytes);
                Storage::Bitmap(&bitmap)
            }
            Storage::Compressed(ref compressed) => {
                let major_ids = compressed.ids.unwrap_or(IndexSlice::new::<i64>(&[]));
                ids = [major_ids, compressed.offsets, compressed.indices]
                    .map(|ids| (0..ids.len()).map(|position| ids.get(position)).collect());
                let [major_ids, offsets, indices] = ids.each_ref().map(|ids| IndexSlice::new(ids));
                let ids = compressed.ids.map(|_| major_ids);
                Storage::Compressed(CompressedIndices { ids, offsets, indices, ..*compressed })
            }
        };
        // SAFETY: `storage` borrows only the heap buffers of `bitmap` and `ids`, which do not move
        // with them and are never written. `get_matrix` shortens the lifetime to that of `self`.
        let storage = unsafe { std::mem::transmute::<Storage<'_>, Storage<'static>>(storage) };
        let matrix = host::Matrix::from_pattern(pattern.with_storage(storage));
        Self { matrix, _bitmap: bitmap, _ids: ids }
    }

    pub fn get_matrix(&self) -> &host::Matrix<'_, ()> {
        &self.matrix
    }
}
