//! The vectors of aggregates, monoids and scans.

#[path = "reduce_case.rs"]
mod case;

use kernels::reduce::{Call, Input, Scan, reduce, scan};
use kernels::{Element, Options, Result, View};

use self::case::{Case, with_type};
use crate::vectors::{HAS_SHIPPED_SPECS, PathCounts, Vectors};

#[test]
fn reduce_matches_golden_vectors() {
    let Some(vectors) = Vectors::read("reduce") else { return };
    let mut path_counts = PathCounts::default();
    for case in &vectors.cases {
        let case = Case { vectors: &vectors, fields: case };
        path_counts.check(
            case.fields,
            |options| with_type!(case.get_str("dtype"), T => case.run::<T>(options)),
        );
    }
    println!("reduce: {path_counts:?}");
    assert_eq!(path_counts.generic, vectors.cases.len());
    if vectors.are_checked_in && HAS_SHIPPED_SPECS {
        assert_eq!(path_counts, PathCounts { specialized: 800, generic: 857 });
    }
}

impl Case<'_> {
    fn run<T: Element>(&self, options: Options) -> Result<()> {
        let (values, shape) =
            (self.read_elements::<T>("values").unwrap(), self.get_usizes("shape"));
        match self.strides() {
            Some(strides) => {
                self.run_on(View::strided(&values, &shape, &strides, 0)?.into(), options)
            }
            None => self.with_matrix(&values, |matrix| self.run_on(matrix.into(), options)),
        }
    }

    fn run_on<T: Element>(&self, input: Input<'_, T>, options: Options) -> Result<()> {
        let (reducer, axes) = (self.reducer(), self.axes());
        let scan = scan(reducer, input.clone(), axes[0]).options(options);
        self.check(scan, reduce(reducer, input).axes(&axes).options(options))
    }

    /// Takes calls with a placeholder output type, so that it is monomorphized only once.
    fn check(&self, scan: Scan<'_, u8>, call: Call<'_, u8>) -> Result<()> {
        let mut call = call.ddof(self.fields["ddof"].as_f64().unwrap_or(0.0));
        if self.get_str("kind") == "monoid" {
            call = call.compute(with_type!(self.get_str("compute_dtype"), C => C::DTYPE));
        }

        with_type!(self.get_str("out_dtype"), O => match self.get_str("kind") {
            "cumulative" => self.compare(&scan.out::<O>().run()?),
            "aggregate" => self.compare(&call.out::<O>().run()?),
            _ => {
                let (dense, sparse) = (call.clone().out::<O>().run()?, call.out::<O>().run_sparse()?);
                self.compare_monoid(&dense, sparse.indices(), sparse.values());
            }
        });
        Ok(())
    }
}
