//! Kipf and Welling's two-layer graph convolutional network.
//!
//! `cargo run --release --example gcn [CORA_DIRECTORY [RUN_COUNT]]`

mod training;

use kernels::Result;
use kernels::graph::{dst, edge, src};
use training::{Adam, Dataset, Dropout, Matrix, Model, Parameter, loss_gradient, to_matrix};

const HIDDEN_DIM: usize = 16;

struct Gcn {
    first: Parameter,
    second: Parameter,
    /// 1 / sqrt(degree of the source × degree of the destination), for each citation.
    norms: kernels::Tensor<f32>,
}

impl Model for Gcn {
    const EPOCH_COUNT: usize = 200;
    const DROPOUT: f32 = 0.5;
    const LEARNING_RATE: f32 = 0.01;

    fn new(data: &Dataset, rng: &mut fastrand::Rng) -> Result<Self> {
        let inverse_sqrt_degrees: Vec<f32> =
            data.citations.in_degrees()?.iter().map(|&degree| (degree as f32).powf(-0.5)).collect();
        Ok(Self {
            first: Parameter::new((data.words.num_src(), HIDDEN_DIM), 5e-4, rng),
            second: Parameter::new((HIDDEN_DIM, data.class_count), 0.0, rng),
            norms: data
                .citations
                .per_edge(src(&inverse_sqrt_degrees) * dst(&inverse_sqrt_degrees))
                .run()?,
        })
    }

    fn run_pass(
        &mut self,
        data: &Dataset,
        dropout: &mut Dropout,
        optimizer: Option<&Adam>,
    ) -> Result<Matrix> {
        let frequencies = dropout.drop_frequencies(data, 1);
        let embed = data.words.sum(src(&self.first.value) * edge(&frequencies));
        let embedded = embed.run()?;
        let first_layer = data.citations.sum(src(&embedded) * edge(&self.norms));
        let aggregated = to_matrix(first_layer.run()?);
        let relu_dropout_mask =
            dropout.sample_mask(aggregated.dim()) * aggregated.mapv(|value| f32::from(value > 0.0));
        let hidden = aggregated * &relu_dropout_mask;
        let projected = hidden.dot(&self.second.value);
        let second_layer = data.citations.sum(src(&projected) * edge(&self.norms));
        let logits = to_matrix(second_layer.run()?);

        if let Some(optimizer) = optimizer {
            let grad_projected =
                to_matrix(second_layer.backward(&loss_gradient(data, &logits)).lhs()?);
            let grad_aggregated = grad_projected.dot(&self.second.value.t()) * relu_dropout_mask;
            let grad_embedded = first_layer.backward(&grad_aggregated).lhs()?;
            let grad_first = to_matrix(embed.backward(&grad_embedded).lhs()?);
            optimizer.update(&mut self.first, &grad_first);
            optimizer.update(&mut self.second, &hidden.t().dot(&grad_projected));
        }
        Ok(logits)
    }
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    training::main::<Gcn>()
}

#[test]
fn training_on_synthetic_graph_exceeds_85_percent_accuracy() -> Result<()> {
    assert!(training::train::<Gcn>(&Dataset::generate()?, 60, 0)? > 0.85);
    Ok(())
}
