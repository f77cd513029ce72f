//! The flags of `kernels run reduce` and `kernels bench reduce`.

use std::path::PathBuf;

use clap::Args;

use crate::execute::Settings;
use crate::fields::FieldArgs;

const EXAMPLES: &str = "\
Without --input the data is generated. The dtype and format come from the file, whose duplicate
entries are added. A scalar result is the last line of the output.

Examples:
  kernels run reduce reducer=sum --input X.npy
  kernels run reduce reducer=max --input A.mtx --axis 1 --absent skip --out Y.npy
  kernels run reduce op=scan reducer=sum --input X.npy --axis 0 --out Y.npy
  kernels bench reduce reducer=var format=bitmap --shape 4096,4096 --axis 0
  kernels bench reduce reducer=sum device=cuda --shape 16384,16384 --axis 1";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    pub fields: FieldArgs,
    /// .npy, SciPy's sparse .npz, or Matrix Market
    #[arg(long, value_name = "FILE")]
    pub input: Option<PathBuf>,
    /// Which elements of a dense matrix are stored: bools or bytes of the same shape
    #[arg(long, value_name = "B.npy", requires = "input")]
    pub bitmap: Option<PathBuf>,
    /// The axes to reduce, as in NumPy: 0 gives a result for each column [default: all]
    #[arg(long, value_name = "N", value_delimiter = ',', allow_negative_numbers = true)]
    pub axis: Option<Vec<isize>>,
    /// Whether an entry that is not stored is a zero [default: zero, or skip for a monoid]
    #[arg(long, value_parser = ["zero", "skip"])]
    pub absent: Option<String>,
    /// Delta degrees of freedom: a variance divides by the count minus this
    #[arg(long, default_value_t = 0.0)]
    pub ddof: f64,
    /// Keep the reduced axes in the result, with length 1
    #[arg(long)]
    pub keepdims: bool,
    /// Return indices and results only for the rows or columns that have entries
    #[arg(long)]
    pub sparse: bool,
    /// The shape of generated data
    #[arg(long, value_delimiter = ',', default_value = "2048,2048", conflicts_with = "input")]
    pub shape: Vec<usize>,
    /// The fraction of generated elements that are stored [default: 0.5 in a bitmap, else 0.01]
    #[arg(long, conflicts_with = "input")]
    pub density: Option<f64>,
    /// In `bench`, also time a plain and a transposing copy of a dense input
    #[arg(long)]
    pub copies: bool,
    #[command(flatten)]
    pub settings: Settings,
}
