//! Builds the library's call from the parsed arguments.

use anyhow::{Result, bail};
use kernels::reduce::{self, Absent, Call, Input, Nan, Reduce, Scan};
use kernels::{DType, Dyn, Options, Processor};

pub struct Request {
    pub reduce: Reduce,
    pub out: DType,
    pub is_scan: bool,
    pub compute: Option<DType>,
    pub nan: Nan,
    pub absent: Option<Absent>,
    pub axes: Option<Vec<isize>>,
    pub ddof: f64,
    pub keeps_dims: bool,
    pub is_sparse: bool,
    pub times_copies: bool,
}

impl Request {
    pub fn build_reduction<'a, P: Processor>(
        &self,
        processor: &'a P,
        input: Input<'a, Dyn, P>,
        options: Options,
    ) -> Call<'a, Dyn, P> {
        let call = reduce::on(processor).reduce::<Dyn, Dyn>(self.reduce, input).ddof(self.ddof);
        let call = self.axes.iter().fold(call, |call, axes| call.axes(axes));
        self.configure(if self.keeps_dims { call.keep_dims() } else { call }, options)
    }

    pub fn build_scan<'a, P: Processor>(
        &self,
        processor: &'a P,
        input: Input<'a, Dyn, P>,
        options: Options,
    ) -> Result<Scan<'a, Dyn, P>> {
        let (&[axis], false, false) =
            (self.axes.as_deref().unwrap_or(&[0]), self.keeps_dims, self.is_sparse)
        else {
            bail!("a scan takes one --axis, and neither --keepdims nor --sparse");
        };
        Ok(self
            .configure(reduce::on(processor).scan::<Dyn, Dyn>(self.reduce, input, axis), options))
    }

    /// Applies the settings that reductions and scans share.
    fn configure<'a, const IS_SCAN: bool, P: Processor>(
        &self,
        call: kernels::Call<'a, reduce::Request<'a, IS_SCAN>, Dyn, P>,
        options: Options,
    ) -> kernels::Call<'a, reduce::Request<'a, IS_SCAN>, Dyn, P> {
        let call = self.compute.into_iter().fold(call, |call, dtype| call.compute(dtype));
        let call = self.absent.into_iter().fold(call, |call, rule| call.absent(rule));
        call.out_dtype(self.out).nan(self.nan).options(options)
    }
}
