//! The registry of specializations linked into this program, and dispatch to them.
//!
//! ```
//! use kernels::registry::{self, Key};
//!
//! let key: Key = "op=mul selectors=src,edge reducer=sum index=i32 dtype=f32".parse()?;
//! println!("{}", registry::explain(key));
//! let all = registry::all();
//! println!("{} tuples share {} loops", all.len(), registry::loops(&all).len());
//! # Ok::<(), kernels::Error>(())
//! ```

mod dispatch;
mod table;
mod trace;

#[doc(hidden)]
pub use inventory::submit;
#[doc(hidden)]
pub use kernels_macros::get_opt_level;
#[doc(hidden)]
pub use kernels_spec::{CustomName, expression::OpDefinition};
pub use kernels_spec::{Field, Key};

pub(crate) use dispatch::{Dispatch, get_dispatch_rank};
pub use dispatch::{Explanation, Options, Path, explain};
#[doc(hidden)]
pub use table::{Entry, Kernel, SpecFile};
pub use table::{Specialization, all, lookup, loops};
pub use trace::{Missed, start_recording, take_record};
