//! Code shared by GCN and GAT: the dataset, dropout, the loss, Adam and the training loop.

mod data;

use std::error::Error;
use std::path::Path;
use std::time::Instant;

use fastrand::Rng;
use kernels::{Result, Tensor};
use ndarray::{Array2, Axis, Zip, aview1};

pub use self::data::Dataset;

pub type Matrix = Array2<f32>;

pub trait Model: Sized {
    const EPOCH_COUNT: usize;
    const DROPOUT: f32;
    const LEARNING_RATE: f32;

    fn new(data: &Dataset, rng: &mut Rng) -> Result<Self>;

    /// Returns the logits of every paper. With an `optimizer`, also takes one training step.
    fn run_pass(
        &mut self,
        data: &Dataset,
        dropout: &mut Dropout,
        optimizer: Option<&Adam>,
    ) -> Result<Matrix>;
}

/// `EXAMPLE [CORA_DIRECTORY [RUN_COUNT]]`
pub fn main<M: Model>() -> std::result::Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let data = match arguments.next() {
        Some(directory) => Dataset::load_cora(Path::new(&directory))?,
        None => Dataset::generate()?,
    };
    let run_count: u64 = arguments.next().map_or(Ok(1), |run_count| run_count.parse())?;
    let mut total = 0.0;
    for seed in 0..run_count {
        let (start_time, accuracy) = (Instant::now(), train::<M>(&data, M::EPOCH_COUNT, seed)?);
        println!(
            "seed {seed}: test accuracy {:.1}% after {:.1?}",
            100.0 * accuracy,
            start_time.elapsed()
        );
        total += accuracy;
    }
    println!("mean test accuracy {:.1}%", 100.0 * total / run_count as f32);
    Ok(())
}

/// Returns the test accuracy at the epoch with the lowest validation loss.
pub fn train<M: Model>(data: &Dataset, epoch_count: usize, seed: u64) -> Result<f32> {
    let mut rng = Rng::with_seed(seed);
    let (mut model, [_, validation, test]) = (M::new(data, &mut rng)?, &data.split);
    let (mut best_loss, mut accuracy) = (f32::INFINITY, 0.0);
    for step in 1..=epoch_count as i32 {
        let optimizer = Adam { rate: M::LEARNING_RATE, step };
        model.run_pass(
            data,
            &mut Dropout { rate: M::DROPOUT, rng: rng.fork() },
            Some(&optimizer),
        )?;
        let logits = model.run_pass(data, &mut Dropout { rate: 0.0, rng: rng.fork() }, None)?;
        let probabilities = softmax(logits);
        let label_probability = |&paper: &usize| probabilities[[paper, data.labels[paper]]];
        let loss: f32 = validation.iter().map(|paper| -label_probability(paper).ln()).sum();
        if loss < best_loss {
            let is_correct = |paper: &&usize| {
                probabilities.row(**paper).iter().all(|&other| other <= label_probability(paper))
            };
            (best_loss, accuracy) =
                (loss, test.iter().filter(is_correct).count() as f32 / test.len() as f32);
        }
    }
    Ok(accuracy)
}

fn softmax(mut logits: Matrix) -> Matrix {
    for mut row in logits.rows_mut() {
        let max = row.fold(f32::MIN, |max, &logit| max.max(logit));
        row.mapv_inplace(|logit| (logit - max).exp());
        row /= row.sum();
    }
    logits
}

/// The gradient of the mean cross-entropy on the training papers.
pub fn loss_gradient(data: &Dataset, logits: &Matrix) -> Matrix {
    let (probabilities, mut gradient) = (softmax(logits.clone()), Matrix::zeros(logits.dim()));
    for &paper in &data.split[0] {
        gradient.row_mut(paper).assign(&probabilities.row(paper));
        gradient[[paper, data.labels[paper]]] -= 1.0;
    }
    gradient / data.split[0].len() as f32
}

/// Flattens the feature axes of `tensor` into one axis.
pub fn to_matrix(tensor: Tensor<f32>) -> Matrix {
    let shape = (tensor.shape()[0], tensor.shape()[1..].iter().product());
    Matrix::from_shape_vec(shape, tensor.into_vec()).expect("the element count is unchanged")
}

pub struct Dropout {
    rate: f32,
    rng: Rng,
}

impl Dropout {
    /// An inverted-dropout mask: 0 with probability `rate`, otherwise `1 / (1 - rate)`.
    pub fn sample_mask(&mut self, shape: (usize, usize)) -> Matrix {
        Matrix::from_shape_simple_fn(shape, || {
            f32::from(self.rng.f32() >= self.rate) / (1.0 - self.rate)
        })
    }

    /// The word frequencies, with an independent dropout mask for each head.
    pub fn drop_frequencies(&mut self, data: &Dataset, head_count: usize) -> Matrix {
        self.sample_mask((data.frequencies.len(), head_count))
            * aview1(&data.frequencies).insert_axis(Axis(1))
    }
}

pub struct Parameter {
    pub value: Matrix,
    weight_decay: f32,
    moments: [Matrix; 2],
}

impl Parameter {
    /// Glorot uniform initialization.
    pub fn new(shape: (usize, usize), weight_decay: f32, rng: &mut Rng) -> Self {
        let bound = (6.0 / (shape.0 + shape.1) as f32).sqrt();
        let value = Matrix::from_shape_simple_fn(shape, || bound * (2.0 * rng.f32() - 1.0));
        Self { value, weight_decay, moments: [Matrix::zeros(shape), Matrix::zeros(shape)] }
    }
}

pub struct Adam {
    rate: f32,
    step: i32,
}

impl Adam {
    pub fn update(&self, parameter: &mut Parameter, gradient: &Matrix) {
        let Parameter { value, weight_decay, moments: [first, second] } = parameter;
        let corrections = [0.9f32, 0.999].map(|beta| 1.0 - beta.powi(self.step));
        Zip::from(value).and(first).and(second).and(gradient).for_each(
            |value, first, second, gradient| {
                let gradient = gradient + *weight_decay * *value;
                *first += 0.1 * (gradient - *first);
                *second += 0.001 * (gradient * gradient - *second);
                *value -= self.rate * (*first / corrections[0])
                    / ((*second / corrections[1]).sqrt() + 1e-8);
            },
        );
    }
}
