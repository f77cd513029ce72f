//! Expands the spec files that the library ships.

use std::path::Path;

use kernels_spec::build_script::{Result, write_prebuilt_specs};

fn main() -> Result<()> {
    // `specs` is a symbolic link, which `cargo package` follows and git on Windows may not create.
    write_prebuilt_specs(Path::new(if Path::new("specs").is_dir() { "specs" } else { "../specs" }))
}
