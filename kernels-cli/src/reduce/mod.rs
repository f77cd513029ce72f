//! `kernels run reduce` and `kernels bench reduce`: from arguments to a job.

mod arguments;
mod coo;
mod data;
mod duplicates;
mod flatten;
mod job;
mod request;

use anyhow::{Result, ensure};
use kernels::reduce::{Absent, Format, Nan, Reduce};
use kernels::{DType, Host};
use kernels_spec::{Family, Field, Key, Reduction};

pub use self::arguments::Arguments;
use self::data::{Data, Requirements};
use self::job::ReduceJob;
use self::request::Request;
use crate::execute::{self, Job};
use crate::fields::{decode_field, get_field_value};

/// A benchmark always gets a sorted matrix, since it times the loops of a tuple's format.
pub fn load(arguments: &Arguments, is_benchmark: bool) -> Result<Box<dyn Job>> {
    let mut filter = arguments.fields.filter_for_family(Family::Reduce)?;
    let get_code = |field| filter.codes(field).first().copied();
    let get_name = |field| {
        get_code(field)
            .map(|code| get_field_value(Key::new(Family::Reduce).with(field, code), field))
    };
    let (is_scan, compute) =
        (get_name(Field::Op) == Some("scan"), get_code(Field::Compute).and_then(DType::from_code));
    let flag = Absent::ALL
        .iter()
        .copied()
        .find(|absent| arguments.absent.as_deref() == Some(absent.name()));
    let absent = get_code(Field::Absent).and_then(Absent::from_code);
    ensure!(absent.or(flag) == flag.or(absent), "--absent and `absent=` disagree; give only one");
    let absent = absent.or(flag);

    let format = get_code(Field::Format).and_then(Format::from_code);
    let can_project = !(is_benchmark || is_scan || get_name(Field::Device) == Some("cuda"))
        && (format, compute) == (None, None);
    let nan = get_code(Field::Nan).and_then(Nan::from_code);
    let reducer = get_name(Field::Reducer).and_then(|name| name.parse::<Reduce>().ok());
    let required = Requirements {
        dtype: get_code(Field::Dtype).and_then(DType::from_code),
        format,
        axes: arguments.axis.as_deref().or(is_scan.then_some(&[0])),
        linear_reducer: reducer.filter(|reducer| can_project && reducer.is_linear(absent, nan)),
    };
    let (data, values) = Data::load(arguments, required)?;
    let key =
        filter.or(Field::Dtype, data.dtype.code()).or(Field::Format, data.format.code()).key()?;

    let reduce: Reduce = get_field_value(key, Field::Reducer).parse()?;
    let axes = match (&data.flattening, &arguments.axis) {
        // A scan rejects several axes.
        (Some(_), axes) if !is_scan || axes.as_ref().is_none_or(|axes| axes.len() == 1) => {
            Some(vec![1])
        }
        (_, axes) => axes.clone(),
    };
    let is_index = matches!(Reduction::of(key), Some(Reduction::Idxmin | Reduction::Idxmax));
    // Duplicates are added in high precision. A scatter does so anyway, but a total sums f32 blocks.
    let is_total = axes.as_ref().is_none_or(|axes| axes.len() > 1);
    let needs_f64 = data.is_projected && is_total && data.dtype.is_float();
    let request = Request {
        reduce,
        out: compute.filter(|_| !is_index).unwrap_or(reduce.result_dtype(data.dtype)),
        is_scan,
        compute: compute.or(needs_f64.then_some(DType::F64)),
        nan: decode_field(key, Field::Nan, Nan::from_code)?,
        absent,
        axes,
        ddof: arguments.ddof,
        keeps_dims: arguments.keepdims,
        is_sparse: arguments.sparse,
        times_copies: arguments.copies,
    };
    if !key.is_cuda() {
        return Ok(Box::new(ReduceJob::new(Host, data, values, request)?));
    }
    ensure!(!request.times_copies, "--copies runs only on the CPU");
    Ok(Box::new(ReduceJob::new(execute::create_stream()?, data, values, request)?))
}
