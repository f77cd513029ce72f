//! Checks the spec files together, and expands those that `kernels-prebuilt` does not.

use std::process::ExitCode;

fn main() -> ExitCode {
    let Err(error) = kernels_spec::build_script::write_added_specs() else {
        return ExitCode::SUCCESS;
    };
    eprintln!("{error}");
    ExitCode::FAILURE
}
