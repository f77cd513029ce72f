//! Checks one graph golden vector on any `Processor`.

use kernels::graph::{Call, Graph, Index, Message, Operand, Processor, Segments, Selector};
use kernels::{Element, Op, Options, Result, Tensor};
use num_traits::AsPrimitive;
use serde_json::Value;

use crate::vectors::{Vectors, get_str};

pub struct Vector<'a, P> {
    pub vectors: &'a Vectors,
    pub case: &'a Value,
    pub on: &'a P,
    pub options: Options,
}

impl<P: Processor> Vector<'_, P> {
    pub fn check(&self) -> Result<()> {
        match (get_str(self.case, "dtype"), get_str(self.case, "index_type")) {
            ("f32", "i32") => self.check_as::<f32, i32>(),
            ("f32", "i64") => self.check_as::<f32, i64>(),
            ("f64", "i32") => self.check_as::<f64, i32>(),
            ("f64", "i64") => self.check_as::<f64, i64>(),
            other => panic!("unknown types {other:?}"),
        }
    }

    fn upload_input<T: Element>(&self, name: &str) -> Option<P::Tensor<T>> {
        Some(self.on.upload(self.tensor(name)?).unwrap())
    }

    fn tensor<T: Element>(&self, name: &str) -> Option<Tensor<T>> {
        self.vectors.tensor(self.case, name)
    }

    fn get_selector(&self, field: &str) -> Option<Selector> {
        Selector::ALL.iter().copied().find(|selector| selector.name() == get_str(self.case, field))
    }

    fn check_as<T: Element + AsPrimitive<f64>, I: Element + Index + Into<i64>>(
        &self,
    ) -> Result<()> {
        let (lhs, rhs, reduce) = (
            self.upload_input::<T>("lhs"),
            self.upload_input::<T>("rhs"),
            get_str(self.case, "reducer"),
        );
        if let Some(lengths) = self.tensor::<I>("seglen") {
            let segments = Segments::from_lengths(&lengths)?;
            let values = P::view(lhs.as_ref().unwrap());
            return self
                .check_call::<T>(segments.on(self.on).segment_reduce(reduce.parse()?, values));
        }
        let [src, dst] = ["src", "dst"].map(|name| self.tensor::<I>(name).unwrap());
        let [num_src, num_dst] =
            ["num_src", "num_dst"].map(|name| self.case[name].as_u64().unwrap() as usize);
        let graph = Graph::from_edges(&src, &dst, num_src, num_dst)?;
        if let Some(norm_by) = self.get_selector("norm_by") {
            let softmax = graph.on(self.on).edge_softmax(norm_by).options(self.options);
            let (out, grad_out) = (
                softmax.run::<T>(P::view(&lhs.unwrap()))?,
                self.upload_input::<T>("grad_out").unwrap(),
            );
            self.compare::<T>(
                "grad_lhs",
                softmax.backward::<T>(P::view(&out), P::view(&grad_out))?,
            );
            self.compare::<T>("out", out);
            return Ok(());
        }

        let mappings =
            ["lhs_mapping", "rhs_mapping", "out_mapping"].map(|name| self.tensor::<I>(name));
        let [lhs, rhs] =
            [(&lhs, "lhs_selector", &mappings[0]), (&rhs, "rhs_selector", &mappings[1])].map(
                |(features, field, mapping)| {
                    let operand = Operand::<T, P>::new(
                        self.get_selector(field)?,
                        P::view(features.as_ref()?),
                    );
                    Some(mapping.iter().fold(operand, |operand, mapping| operand.mapping(mapping)))
                },
            );
        let op: Op = get_str(self.case, "binary_op").parse()?;
        let message = Message::new(op, lhs.clone().or(rhs.clone()).unwrap(), rhs.or(lhs).unwrap());
        let mut call = graph.on(self.on).reduce(reduce.parse()?, message).options(self.options);
        if let Some(mapping) = &mappings[2] {
            call = call.out_mapping(mapping, self.tensor::<T>("out").unwrap().shape()[0]);
        }
        if let Some(edges) = self.tensor::<I>("arg_edge") {
            let (out, winners) = call.run_with_winners()?;
            let ids = |ids: Tensor<I>| ids.iter().map(|&id| id.into()).collect::<Vec<i64>>();
            self.compare::<T>("out", out);
            assert_eq!(*P::download(winners.edges()?)?, ids(edges), "{}", self.case["id"]);
            assert_eq!(
                *winners.download()?.sources(&graph)?,
                ids(self.tensor("arg_src").unwrap()),
                "{}",
                self.case["id"]
            );
        }
        self.check_call(call)
    }

    fn check_call<T: Element + AsPrimitive<f64>>(&self, call: Call<'_, '_, T, P>) -> Result<()> {
        let (call, grad_out) =
            (call.options(self.options), self.upload_input::<T>("grad_out").unwrap());
        self.compare::<T>("out", call.run()?);
        let backward = call.backward(P::view(&grad_out));
        let [has_lhs, has_rhs] =
            ["grad_lhs", "grad_rhs"].map(|name| self.tensor::<T>(name).is_some());
        if has_lhs {
            self.compare::<T>("grad_lhs", backward.lhs()?);
        }
        if has_rhs {
            self.compare::<T>("grad_rhs", backward.rhs()?);
        }
        if has_lhs && has_rhs {
            let (lhs, rhs) = backward.both()?;
            self.compare::<T>("grad_lhs", lhs);
            self.compare::<T>("grad_rhs", rhs);
        }
        Ok(())
    }

    fn compare<T: Element + AsPrimitive<f64>>(&self, name: &str, actual: P::Tensor<T>) {
        let actual = P::download(actual).unwrap();
        let (id, expected) = (&self.case["id"], self.tensor::<T>(name).unwrap());
        let [rtol, atol] = ["rtol", "atol"].map(|name| self.case[name].as_f64().unwrap());
        assert_eq!(actual.shape(), expected.shape(), "{id} {name}");
        for (position, (actual, expected)) in actual.iter().zip(expected.iter()).enumerate() {
            let (actual, expected): (f64, f64) = (actual.as_(), expected.as_());
            let is_close =
                actual == expected || (actual - expected).abs() <= atol + rtol * expected.abs();
            assert!(
                is_close,
                "{id} {name}[{position}]: expected {expected}, got {actual}, with {:?}",
                self.options
            );
        }
    }
}
