//! Zero-copy exchange of NumPy arrays and PyTorch tensors with Python.

mod destination;
mod dtypes;
mod flat;
mod input;
mod ndarray;
mod output;
mod torch;
mod types;

pub use destination::{Destination, deliver_result, run_call};
pub use dtypes::{DTYPE_INFOS, parse_dtype};
pub use flat::{borrow_flat, create_array, is_untracked};
pub use output::Output;
pub use torch::get_thread_count as get_torch_thread_count;
pub use types::{Array, FlatArray, Library};
