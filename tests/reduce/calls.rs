//! Builds calls on a `Sample` of any dtype, with its arrays next to guard pages.

use kernels::reduce::{
    Absent, Call, Format, Input, Matrix, Nan, Reduce, Scan, Values, reduce, scan,
};
use kernels::{Element, Options, Result, View, ViewMut};

use crate::guarded::Guarded;
use crate::oracle::{Number, ReduceConfig};
use crate::sample::{Sample, to_numbers, with_type};

/// Copies `values` to end at a guard page or, for one length in five, to start at one.
pub fn copy_with_guard_page<T: Copy>(values: &[T]) -> Guarded<T> {
    match values.len() % 5 {
        2 => Guarded::starting_at_page(values),
        _ => Guarded::ending_at_page(values),
    }
}

/// Runs `run` on a poisoned output of `shape`, and returns the values it wrote.
pub fn collect_output<O: Element>(
    shape: &[usize],
    run: &dyn Fn(ViewMut<'_, O>) -> Result<()>,
) -> Vec<Number> {
    let mut out = copy_with_guard_page(&vec![90.25.cast::<O>(); shape.iter().product()]);
    run(ViewMut::new(&mut out, shape).unwrap()).unwrap();
    to_numbers(&out)
}

/// The reduction and the scans of a sample, with a placeholder output type.
pub struct Calls<'a> {
    pub call: Call<'a, u8>,
    pub scans: Vec<Scan<'a, u8>>,
}

impl Sample {
    pub fn with_calls(&self, options: Options, visit: &mut dyn FnMut(Calls<'_>)) {
        with_type!(self.dtype, T => self.with_typed_calls::<T>(options, visit));
    }

    fn with_typed_calls<T: Element>(&self, options: Options, visit: &mut dyn FnMut(Calls<'_>)) {
        let (shape, values) = (&self.shape, copy_with_guard_page(&self.values::<T>()));
        let mut start = |input: Input<'_, T>| {
            let reducer: Reduce = self.config.reducer.parse().unwrap();
            let scans = (0..shape.len()).map(|axis| scan(reducer, input.clone(), axis as isize));
            visit(self.configure(reduce(reducer, input.clone()), scans.collect(), options));
        };
        match &self.storage {
            Ok(arrays) => {
                let values =
                    if self.is_iso { Values::Iso(values[0]) } else { Values::Each(&values) };
                let bitmap = copy_with_guard_page(&arrays.bitmap);
                let matrix = match self.format {
                    Format::Bitmap => {
                        Matrix::bitmap([shape[0], shape[1]], arrays.order(), &bitmap, values)
                            .unwrap()
                    }
                    format => arrays.matrix(shape, format, values),
                };
                start((&matrix).into());
            }
            Err(layout) => {
                start(
                    View::strided(&values, shape, &layout.strides, layout.offset).unwrap().into(),
                );
            }
        }
    }

    fn configure<'a>(
        &self,
        call: Call<'a, u8>,
        scans: Vec<Scan<'a, u8>>,
        options: Options,
    ) -> Calls<'a> {
        let ReduceConfig { compute, skips_nan, skips_absent, ddof, .. } = self.config;
        let nan = if skips_nan { Nan::Skip } else { Nan::Propagate };
        let absent = if skips_absent { Absent::Skip } else { Absent::Zero };
        let scans = scans
            .into_iter()
            .map(|scan| scan.compute(compute).nan(nan).absent(absent).options(options));
        let call = call.compute(compute).nan(nan).absent(absent).options(options).ddof(ddof);
        Calls { call, scans: scans.collect() }
    }
}
