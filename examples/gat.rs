//! The two-layer graph attention network of Veličković and others.
//!
//! `cargo run --release --example gat [CORA_DIRECTORY [RUN_COUNT]]`

mod training;

use kernels::graph::{Attended, Attention, Score, edge, src};
use kernels::{Result, Tensor, View};
use ndarray::{Array3, ArrayD, Axis};
use training::{Adam, Dataset, Dropout, Matrix, Model, Parameter, loss_gradient, to_matrix};

const HEAD_COUNT: usize = 8;
const HIDDEN_DIM: usize = 8;
const WEIGHT_DECAY: f32 = 5e-4;

struct Layer {
    /// Attention vectors for the source and the destination, one row per head.
    vectors: [Parameter; 2],
    bias: Parameter,
}

/// A layer's activations before attention.
struct Activations {
    features: Array3<f32>,
    scores: [Matrix; 2],
    value_mask: Array3<f32>,
    values: Array3<f32>,
    edge_mask: Matrix,
}

impl Layer {
    fn new(head_count: usize, dim: usize, rng: &mut fastrand::Rng) -> Self {
        let mut bias = Parameter::new((1, head_count * dim), WEIGHT_DECAY, rng);
        bias.value.fill(0.0);
        Self {
            vectors: [(); 2].map(|()| Parameter::new((head_count, dim), WEIGHT_DECAY, rng)),
            bias,
        }
    }

    fn compute_activations(
        &self,
        data: &Dataset,
        features: Matrix,
        dropout: &mut Dropout,
    ) -> Activations {
        let (head_count, dim) = self.vectors[0].value.dim();
        let by_head = |flat: Matrix| {
            flat.to_shape((flat.nrows(), head_count, dim))
                .expect("the element count is unchanged")
                .into_owned()
        };
        let (value_mask, features) =
            (by_head(dropout.sample_mask(features.dim())), by_head(features));
        Activations {
            scores: self
                .vectors
                .each_ref()
                .map(|vector| (&features * &vector.value).sum_axis(Axis(2))),
            values: &features * &value_mask,
            edge_mask: dropout.sample_mask((data.citations.num_edges(), head_count)),
            features,
            value_mask,
        }
    }

    fn compute_output(&self, attended: &Attended<f32>) -> Matrix {
        to_matrix(attended.out().clone()) + &self.bias.value
    }

    /// Updates the parameters, and returns the gradient of the layer's input.
    fn backward(
        &mut self,
        data: &Dataset,
        activations: &Activations,
        attended: &Attended<f32>,
        grad_out: &Matrix,
        optimizer: &Adam,
    ) -> Result<ArrayD<f32>> {
        optimizer.update(&mut self.bias, &grad_out.sum_axis(Axis(0)).insert_axis(Axis(0)));
        let grad_out = View::new(grad_out.as_slice().expect("row-major"), attended.out().shape())?;
        let gradients = activations.attention(data).backward(attended, grad_out)?;
        let mut grad_features = &activations.value_mask * &ArrayD::from(gradients.values);
        for (vector, grad_scores) in self.vectors.iter_mut().zip([gradients.src, gradients.dst]) {
            let grad_scores = to_matrix(grad_scores).insert_axis(Axis(2));
            grad_features += &(&grad_scores * &vector.value);
            optimizer.update(vector, &(&grad_scores * &activations.features).sum_axis(Axis(0)));
        }
        Ok(grad_features)
    }
}

impl Activations {
    fn attention<'a>(&'a self, data: &'a Dataset) -> Attention<'a, f32> {
        let score = Score::gat(&self.scores[0], &self.scores[1], 0.2);
        data.citations.attention(score, &self.values).multiplier(&self.edge_mask)
    }
}

struct Gat {
    weights: [Parameter; 2],
    layers: [Layer; 2],
}

impl Model for Gat {
    const EPOCH_COUNT: usize = 1000;
    const DROPOUT: f32 = 0.6;
    const LEARNING_RATE: f32 = 0.005;

    fn new(data: &Dataset, rng: &mut fastrand::Rng) -> Result<Self> {
        let shapes = [
            (data.words.num_src(), HEAD_COUNT * HIDDEN_DIM),
            (HEAD_COUNT * HIDDEN_DIM, data.class_count),
        ];
        Ok(Self {
            weights: shapes.map(|shape| Parameter::new(shape, WEIGHT_DECAY, rng)),
            layers: [Layer::new(HEAD_COUNT, HIDDEN_DIM, rng), Layer::new(1, data.class_count, rng)],
        })
    }

    fn run_pass(
        &mut self,
        data: &Dataset,
        dropout: &mut Dropout,
        optimizer: Option<&Adam>,
    ) -> Result<Matrix> {
        let frequencies = dropout.drop_frequencies(data, HEAD_COUNT).insert_axis(Axis(2));
        let by_head = View::new(
            self.weights[0].value.as_slice().expect("row-major"),
            &[data.words.num_src(), HEAD_COUNT, HIDDEN_DIM],
        )?;
        let embed = data.words.sum(src(by_head) * edge(&frequencies));
        let first = self.layers[0].compute_activations(data, to_matrix(embed.run()?), dropout);
        let first_attended = first.attention(data).run()?;
        let elu = self.layers[0]
            .compute_output(&first_attended)
            .mapv(|value| if value > 0.0 { value } else { value.exp_m1() });
        let mask = dropout.sample_mask(elu.dim());
        let hidden = &elu * &mask;
        let second =
            self.layers[1].compute_activations(data, hidden.dot(&self.weights[1].value), dropout);
        let second_attended = second.attention(data).run()?;
        let logits = self.layers[1].compute_output(&second_attended);

        if let Some(optimizer) = optimizer {
            let grad_projected = self.layers[1].backward(
                data,
                &second,
                &second_attended,
                &loss_gradient(data, &logits),
                optimizer,
            )?;
            let grad_projected = to_matrix(Tensor::from_view(&grad_projected)?);
            let grad_aggregated = mask
                * grad_projected.dot(&self.weights[1].value.t())
                * elu.mapv(|value| value.min(0.0) + 1.0);
            let grad_embedded = self.layers[0].backward(
                data,
                &first,
                &first_attended,
                &grad_aggregated,
                optimizer,
            )?;
            let grad_first = to_matrix(embed.backward(&grad_embedded).lhs()?);
            optimizer.update(&mut self.weights[0], &grad_first);
            optimizer.update(&mut self.weights[1], &hidden.t().dot(&grad_projected));
        }
        Ok(logits)
    }
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    training::main::<Gat>()
}

#[test]
fn training_on_synthetic_graph_exceeds_85_percent_accuracy() -> Result<()> {
    assert!(training::train::<Gat>(&Dataset::generate()?, 60, 0)? > 0.85);
    Ok(())
}
