//! The calls of a graph or of segments on the host, and a method for each built-in reducer.

#![forbid(unsafe_code)]

use kernels_spec::Selector;

use super::call::Call;
use super::message::{Message, Operand};
use super::on::{AttentionScore, On};
use super::operation::{Aggregator, Operation};
use super::reduction::Reduce;
use super::softmax::Softmax;
use super::topology::{Graph, Segments};
use crate::{DataType, Host, Processor, View};

macro_rules! shorthands {
    ($($(#[$attribute:meta])* $method:ident => $reduce:ident;)*) => {
        impl<'g> Graph<'g> {$(
            $(#[$attribute])*
            #[inline]
            pub fn $method<'a, T: DataType>(&'a self, message: impl Into<Message<'a, T>>) -> Call<'g, 'a, T> {
                self.reduce(Reduce::$reduce, message)
            }
        )*}

        impl<'g, 'a, P: Processor> On<'g, 'a, Graph<'g>, P> {$(
            $(#[$attribute])*
            #[inline]
            pub fn $method<T: DataType>(self, message: impl Into<Message<'a, T, P>>) -> Call<'g, 'a, T, P> {
                self.reduce(Reduce::$reduce, message)
            }
        )*}
    };
}

shorthands! {
    /// The sum of each destination's messages.
    sum => SUM;
    /// The mean of each destination's messages.
    mean => MEAN;
    /// The maximum of each destination's messages.
    max => MAX;
    /// The minimum of each destination's messages.
    min => MIN;
    /// The product of each destination's messages.
    prod => PROD;
    /// The logical or of each destination's bool messages.
    lor => LOR;
    /// The logical and of each destination's bool messages.
    land => LAND;
    /// Each edge's message, not reduced (SDDMM).
    per_edge => NONE;
}

impl<'g> Graph<'g> {
    /// Sends a message along each edge and reduces those that reach each destination (SpMM).
    #[inline]
    pub fn reduce<'a, T: DataType>(
        &'a self,
        reduce: Reduce,
        message: impl Into<Message<'a, T>>,
    ) -> Call<'g, 'a, T> {
        self.on(&Host).reduce(reduce, message)
    }

    /// Any operation, on `inputs` in the order of its [`input_names`](Operation::input_names).
    ///
    /// ```
    /// use kernels::graph::{Graph, Operation};
    /// use kernels::{DType, Tensor};
    ///
    /// let graph = Graph::from_edges(&[0, 1], &[0, 0], 2, 1)?;
    /// let x = Tensor::from_bytes(DType::U8, &[3, 4], &[2])?;
    /// let operation = Operation::from_names("copy_lhs", Some("src"), Some("sum"))?;
    /// assert_eq!(graph.call(operation, [x.view()]).run()?.as_bytes(), [7]);
    /// # Ok::<(), kernels::Error>(())
    /// ```
    pub fn call<'a, T: DataType>(
        &'a self,
        operation: Operation,
        inputs: impl IntoIterator<Item = View<'a, T>>,
    ) -> Call<'g, 'a, T> {
        self.on(&Host).call(operation, inputs)
    }

    /// The softmax, for each feature, over the edges that share a destination or a source.
    ///
    /// A logit of negative infinity gets 0. A group that has only those, or that has NaN or
    /// positive infinity, is all NaN. For some of the edges, use an
    /// [`edge_subgraph`](Self::edge_subgraph).
    ///
    /// ```
    /// use kernels::graph::{Graph, Selector};
    ///
    /// let graph = Graph::from_edges(&[0, 1, 1], &[0, 1, 0], 2, 2)?;
    /// assert_eq!(*graph.edge_softmax(Selector::Dst).run(&[3.0, -9.0, 3.0])?, [0.5, 1.0, 0.5]);
    /// # Ok::<(), kernels::Error>(())
    /// ```
    pub fn edge_softmax(&self, norm_by: Selector) -> Softmax<'g, '_> {
        self.on(&Host).edge_softmax(norm_by)
    }

    /// Several statistics of what reaches each destination, from one reading of it. The result has
    /// shape `[num_dst, aggregators, ...features]`.
    ///
    /// ```
    /// use kernels::graph::{Aggregator::*, Graph, src};
    ///
    /// let graph = Graph::from_edges(&[0, 1], &[0, 0], 2, 1)?;
    /// assert_eq!(*graph.aggregate(&[Mean, Max, Std], src(&[1.0, 5.0])).run()?, [3.0, 5.0, 2.0]);
    /// # Ok::<(), kernels::Error>(())
    /// ```
    pub fn aggregate<'a, T: DataType>(
        &'a self,
        aggregators: &[Aggregator],
        operand: Operand<'a, T>,
    ) -> Call<'g, 'a, T> {
        self.on(&Host).aggregate(aggregators, operand)
    }

    /// For each destination and head, the sum of its sources' `values` weighted by the softmax of
    /// the edges' scores.
    ///
    /// `values` has shape `[num_src, heads, dim]`, or `[num_src, dim]` for one head. A destination
    /// with no edges, or whose scores are all negative infinity, gets zeros. Nothing is stored per
    /// edge unless the weights are asked for.
    ///
    /// ```
    /// use kernels::View;
    /// use kernels::graph::{Graph, Score};
    ///
    /// let graph = Graph::from_edges(&[0, 1], &[0, 0], 2, 1)?;
    /// let values = View::new(&[1.0, 2.0, 3.0, 4.0], &[2, 2])?;
    /// let attention = graph.attention(Score::gat(&[0.5, 0.5], &[0.0], 0.2), values);
    /// let attended = attention.run()?;
    /// assert_eq!(**attended.out(), [2.0, 3.0]);
    ///
    /// let gradients = attention.backward(&attended, View::new(&[1.0, 0.0], &[1, 2])?)?;
    /// assert_eq!(*gradients.values, [0.5, 0.0, 0.5, 0.0]);
    /// # Ok::<(), kernels::Error>(())
    /// ```
    ///
    /// The score and the values can instead both be [`Message`]s. A score with fewer feature axes than the
    /// values matches their leading axes. The result is then a plain [`Call`].
    pub fn attention<'a, T: DataType, S: AttentionScore<'a, T, Host>>(
        &'a self,
        score: S,
        values: impl Into<S::Values>,
    ) -> S::Call {
        self.on(&Host).attention(score, values)
    }
}

/// Reduces the rows of each segment. An argmax is a row index.
///
/// ```
/// use kernels::graph::{Reduce, Segments, segment_reduce};
///
/// let segments = Segments::from_lengths(&[2, 0, 1])?;
/// assert_eq!(*segment_reduce(&segments, Reduce::SUM, &[1.0, 2.0, 4.0]).run()?, [3.0, 0.0, 4.0]);
/// # Ok::<(), kernels::Error>(())
/// ```
pub fn segment_reduce<'g, 'a, T: DataType>(
    segments: &'a Segments<'g>,
    reduce: Reduce,
    values: impl Into<View<'a, T>>,
) -> Call<'g, 'a, T> {
    segments.on(&Host).segment_reduce(reduce, values)
}

/// Reduces the rows that an unsorted index puts in each group. An argmax is a row index.
///
/// ```
/// use kernels::graph::{Reduce, Segments, scatter};
///
/// let groups = Segments::from_index(&[1, 0, 1], 2)?;
/// assert_eq!(*scatter(&groups, Reduce::MAX, &[-4.0, -7.0, -1.0]).run()?, [-7.0, -1.0]);
/// # Ok::<(), kernels::Error>(())
/// ```
pub fn scatter<'g, 'a, T: DataType>(
    groups: &'a Segments<'g>,
    reduce: Reduce,
    values: impl Into<View<'a, T>>,
) -> Call<'g, 'a, T> {
    groups.on(&Host).scatter(reduce, values)
}

/// The softmax, for each feature, over the rows of each segment.
pub fn segment_softmax<'g, 'a>(segments: &'a Segments<'g>) -> Softmax<'g, 'a> {
    segments.on(&Host).segment_softmax()
}
