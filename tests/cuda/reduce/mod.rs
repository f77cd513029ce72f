//! The reduce family: its golden vectors, and random calls against the CPU tests' oracle.

#[path = "../../conformance/reduce_case.rs"]
mod case;
#[path = "../../reduce/conditioning.rs"]
mod conditioning;
#[path = "../../reduce/oracle.rs"]
mod oracle;
#[path = "../../reduce/random.rs"]
mod random;
#[path = "../../reduce/sample.rs"]
mod sample;

mod cases;
mod device_indices;
mod generic;
mod properties;
mod scans;
mod vectors;
