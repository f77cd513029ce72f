//! Prints the specializations that this crate adds.

// An unreferenced crate is not linked, so its kernels would not be registered.
use gine as _;

fn main() {
    for specialization in
        kernels::registry::all().iter().filter(|specialization| specialization.package() == "gine")
    {
        println!("{specialization:?}");
    }
}
