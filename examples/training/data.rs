//! A citation graph: Cora, or a generated one like it.

use std::error::Error;
use std::fs::File;
use std::path::Path;

use fastrand::Rng;
use kernels::graph::Graph;

pub struct Dataset {
    /// Citations in both directions, and a self loop for each paper.
    pub citations: Graph<'static>,
    /// The sparse features, as edges from words to the papers that use them.
    pub words: Graph<'static>,
    /// The weight of each edge in `words`: 1 / (word count of its paper).
    pub frequencies: Vec<f32>,
    pub labels: Vec<usize>,
    pub class_count: usize,
    /// The paper ids of the training, validation and test sets.
    pub split: [Vec<usize>; 3],
}

impl Dataset {
    fn new(
        mut cited: [Vec<usize>; 2],
        words: Graph<'static>,
        labels: Vec<usize>,
        split: [Vec<usize>; 3],
    ) -> kernels::Result<Self> {
        cited.iter_mut().for_each(|endpoints| endpoints.extend(0..labels.len()));
        let lengths = words.in_degrees()?;
        let frequencies = words.edges()?.map(|(_, paper)| 1.0 / lengths[paper] as f32).collect();
        let citations = Graph::from_edges(&cited[0], &cited[1], labels.len(), labels.len())?;
        Ok(Self {
            citations,
            words,
            frequencies,
            class_count: labels.iter().max().map_or(0, |last| last + 1),
            labels,
            split,
        })
    }

    /// Reads `cora.npz` and `cora_features.npz`.
    pub fn load_cora(directory: &Path) -> Result<Self, Box<dyn Error>> {
        let (graph, features) = (directory.join("cora.npz"), directory.join("cora_features.npz"));
        let ids = |file, name| {
            read_array::<i32>(file, name)
                .map(|ids| Vec::from_iter(ids.into_iter().map(|id| id as usize)))
        };
        let papers = |name| {
            read_array::<bool>(&features, name)
                .map(|mask| Vec::from_iter((0..mask.len()).filter(|&paper| mask[paper])))
        };
        let (offsets, words) = (ids(&features, "indptr")?, ids(&features, "indices")?);
        let words =
            Graph::from_csr(&offsets, &words, words.iter().max().map_or(0, |last| last + 1))?
                .into_owned()?;
        let split = [papers("train_mask")?, papers("val_mask")?, papers("test_mask")?];
        Ok(Self::new(
            [ids(&graph, "src")?, ids(&graph, "dst")?],
            words,
            ids(&features, "labels")?,
            split,
        )?)
    }

    /// A synthetic homophilous graph whose word features correlate only weakly with the class.
    pub fn generate() -> kernels::Result<Self> {
        const PAPER_COUNT: usize = 2000;
        const WORD_COUNT: usize = 500;
        const CLASS_COUNT: usize = 5;
        let mut rng = Rng::with_seed(0);
        let mut sample_id = |count: usize, paper: usize, homophily: f32| match rng.f32() < homophily
        {
            true => rng.usize(..count / CLASS_COUNT) * CLASS_COUNT + paper % CLASS_COUNT,
            false => rng.usize(..count),
        };
        let (citing, cited): (Vec<_>, Vec<_>) = (0..3 * PAPER_COUNT)
            .map(|index| (index / 3, sample_id(PAPER_COUNT, index / 3, 0.8)))
            .unzip();
        let (word_ids, papers): (Vec<_>, Vec<_>) = (0..20 * PAPER_COUNT)
            .map(|index| (sample_id(WORD_COUNT, index / 20, 0.25), index / 20))
            .unzip();
        let symmetric_edges = [[&citing[..], &cited].concat(), [cited, citing].concat()];
        let labels = (0..PAPER_COUNT).map(|paper| paper % CLASS_COUNT).collect();
        Self::new(
            symmetric_edges,
            Graph::from_edges(&word_ids, &papers, WORD_COUNT, PAPER_COUNT)?,
            labels,
            [0..100, 100..600, 1000..PAPER_COUNT].map(Vec::from_iter),
        )
    }
}

fn read_array<T: npyz::Deserialize>(path: &Path, name: &str) -> Result<Vec<T>, Box<dyn Error>> {
    let file = File::open(path).map_err(|error| format!("{}: {error}", path.display()))?;
    Ok(npyz::NpyFile::new(zip::ZipArchive::new(file)?.by_name(&format!("{name}.npy"))?)?
        .into_vec()?)
}
