//! The flags of `kernels run graph` and `kernels bench graph`.

use std::path::PathBuf;

use clap::Args;

use crate::execute::Settings;
use crate::fields::FieldArgs;
use crate::formula::FormulaArgs;

const EXAMPLES: &str = "\
Omitted inputs are generated. The dtype and index come from the files. Without a file of its
own, an edge operand is the graph's weights if it has any. Segments and scatter group the edges by
destination.

Examples:
  kernels run graph op=copy_lhs selectors=src reducer=mean
  kernels run graph op=mul selectors=src,edge reducer=sum --graph A.mtx --lhs X.npy --out Y.npy
  kernels run graph op=dot selectors=src,dst reducer=none mode=grad_both --width 128
  kernels run graph --formula 'sigmoid(x0 + x1) * x2' selectors=dst,src,src reducer=sum
  kernels bench graph op=gat --width 8,8
  kernels bench graph device=cuda op=mul selectors=src,edge reducer=sum dtype=f16";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    pub fields: FieldArgs,
    #[command(flatten)]
    pub formula: FormulaArgs,
    /// Matrix Market (columns are sources, rows destinations), an edge list, or .npz
    #[arg(long, value_name = "FILE")]
    pub graph: Option<PathBuf>,
    /// Add the reverse of each edge of --graph that lacks one [default: if the file says so]
    #[arg(long, requires = "graph", conflicts_with = "directed")]
    pub undirected: bool,
    /// Use only the edges that --graph lists, even if it declares itself undirected or symmetric
    #[arg(long, requires = "graph")]
    pub directed: bool,
    /// An operand; repeat the flag for each, in the order of the selectors
    #[arg(long, value_name = "X.npy", conflicts_with_all = ["lhs", "rhs", "values", "weight"])]
    pub input: Vec<PathBuf>,
    /// The left operand, the only one, or attention's source features
    #[arg(long, value_name = "X.npy")]
    pub lhs: Option<PathBuf>,
    /// The right operand, or attention's destination features
    #[arg(long, value_name = "W.npy")]
    pub rhs: Option<PathBuf>,
    /// Attention's values
    #[arg(long, value_name = "V.npy")]
    pub values: Option<PathBuf>,
    /// GATv2's weight vector
    #[arg(long, value_name = "A.npy")]
    pub weight: Option<PathBuf>,
    /// The gradient of the result, in a gradient mode
    #[arg(long, value_name = "G.npy")]
    pub grad_out: Option<PathBuf>,
    /// The shape of generated features, such as 64 or 8,8
    #[arg(long, value_delimiter = ',', default_value = "64")]
    pub width: Vec<usize>,
    /// The feature shape of a generated second operand [default: --width, or for a built-in op a
    /// scalar per edge]
    #[arg(long, value_delimiter = ',')]
    pub rhs_width: Option<Vec<usize>>,
    /// The node count of a generated graph, which is heavy-tailed and unsorted
    #[arg(long, default_value_t = 100_000, conflicts_with = "graph")]
    pub nodes: usize,
    /// The edge count of a generated graph [default: 10 per node]
    #[arg(long, conflicts_with = "graph")]
    pub edges: Option<usize>,
    /// In `bench`, also time forward with backward, building the graph, and using it only once
    #[arg(long)]
    pub whole: bool,
    #[command(flatten)]
    pub settings: Settings,
}
