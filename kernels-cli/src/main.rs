//! The `kernels` binary. Its code is a library, which cargo can build beside that of `kernels`.

fn main() -> std::process::ExitCode {
    kernels_cli::main()
}
