//! Attention score functions.

#![forbid(unsafe_code)]

use std::marker::PhantomData;

use super::operation::ScoreKind;
use crate::device::AnyView;
use crate::{DataType, Host, Processor};

/// The score of an edge from `u` to `v`, for each head. With one head, leave out that axis.
#[derive(Clone)]
pub struct Score<'a, T, P = Host> {
    pub(super) kind: ScoreKind,
    pub(super) src: AnyView<'a>,
    pub(super) dst: AnyView<'a>,
    pub(super) weight: Option<AnyView<'a>>,
    pub(super) parameter: f64,
    types: PhantomData<(T, P)>,
}

impl<'a, T: DataType, P: Processor> Score<'a, T, P> {
    /// `leaky_relu(src[u] + dst[v])`, on `[nodes, heads]`.
    pub fn gat(
        src: impl Into<P::View<'a, T>>,
        dst: impl Into<P::View<'a, T>>,
        negative_slope: f64,
    ) -> Self {
        Self {
            kind: ScoreKind::Gat,
            src: P::erase_view(src.into()),
            dst: P::erase_view(dst.into()),
            weight: None,
            parameter: negative_slope,
            types: PhantomData,
        }
    }

    /// `weight · leaky_relu(src[u] + dst[v])`, on `[nodes, heads, dim]` and `[heads, dim]`.
    pub fn gatv2(
        src: impl Into<P::View<'a, T>>,
        dst: impl Into<P::View<'a, T>>,
        weight: impl Into<P::View<'a, T>>,
        negative_slope: f64,
    ) -> Self {
        Self {
            kind: ScoreKind::Gatv2,
            weight: Some(P::erase_view(weight.into())),
            ..Self::gat(src, dst, negative_slope)
        }
    }

    /// `scale * keys[u] · queries[v]`, on `[nodes, heads, dim]`.
    pub fn dot(
        keys: impl Into<P::View<'a, T>>,
        queries: impl Into<P::View<'a, T>>,
        scale: f64,
    ) -> Self {
        Self { kind: ScoreKind::Dot, ..Self::gat(keys, queries, scale) }
    }
}
