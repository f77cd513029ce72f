//! `kernels run graph` and `kernels bench graph`: from arguments to a job.

mod arguments;
mod call;
mod data;
mod edges;
mod job;
mod operands;

use anyhow::Result;
use kernels::Host;

pub use self::arguments::Arguments;
use self::data::Data;
use self::job::GraphJob;
use crate::execute::{self, Job};

pub fn load(arguments: &Arguments) -> Result<Box<dyn Job>> {
    let data = Data::new(arguments)?;
    Ok(match data.key.is_cuda() {
        true => Box::new(GraphJob::new(execute::create_stream()?, data, arguments)?),
        false => Box::new(GraphJob::new(Host, data, arguments)?),
    })
}
