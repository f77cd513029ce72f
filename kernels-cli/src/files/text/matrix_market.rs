//! Reads the Matrix Market exchange format.

use kernels::{Complex64, Dyn, Tensor};
use memchr::memmem;

use super::fast_path::FastRowParser;
use super::file::{BATCH_BYTES, TextFile};
use super::lines::{Line, Text};
use super::matrix_market_fields::{Element, Symmetry};
use super::records::Records;
use super::tokenizer::Tokenizer;
use crate::files::error::{ParseError, bail};
use crate::files::{Contents, DataFile, Direction, Entries, Metadata};

#[derive(Clone, Copy)]
struct Kind {
    layout: Layout,
    field: Field,
    symmetry: Symmetry,
}

#[derive(Clone, Copy, PartialEq)]
enum Layout {
    Coordinate,
    Array,
}

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Pattern,
    Integer,
    Unsigned,
    Real,
    Complex,
}

impl Kind {
    fn parse(banner: Line) -> Result<Self, ParseError> {
        let mut tokens = Tokenizer::new(banner);
        tokens.next_token();
        tokens.parse_keyword(&[("matrix", ())])?;
        let layout = tokens
            .parse_keyword(&[("coordinate", Layout::Coordinate), ("array", Layout::Array)])?;
        let field = tokens.parse_keyword(&[
            ("real", Field::Real),
            ("double", Field::Real),
            ("integer", Field::Integer),
            ("unsigned-integer", Field::Unsigned),
            ("complex", Field::Complex),
            ("pattern", Field::Pattern),
        ])?;
        let symmetry = tokens.parse_keyword(&[
            ("general", Symmetry::General),
            ("symmetric", Symmetry::Symmetric),
            ("skew-symmetric", Symmetry::Skew),
            ("hermitian", Symmetry::Hermitian),
        ])?;
        if field == Field::Pattern && (layout == Layout::Array || symmetry == Symmetry::Skew) {
            bail!("a pattern has no values, so it cannot be an array or skew-symmetric");
        }
        // The mirrored values of a skew-symmetric matrix are negative.
        let is_signed = field == Field::Unsigned && symmetry == Symmetry::Skew;
        Ok(Self { layout, field: if is_signed { Field::Integer } else { field }, symmetry })
    }
}

/// The banner and the size line.
pub(super) struct Header {
    kind: Kind,
    shape: [usize; 2],
    /// The declared entry count. `u128` holds the product of any two extents.
    expected_count: u128,
    size_line: usize,
}

impl Header {
    /// Searches every line above the first number, so that a file whose banner is not on line 1 is
    /// not parsed as an edge list.
    pub fn find(head: Text) -> Result<Option<Self>, ParseError> {
        let mut headings = head.lines().take_while(|line| !line.starts_with_digit());
        let Some(banner) = headings.find(is_banner) else { return Ok(None) };
        let kind = Kind::parse(banner).map_err(|error| error.on_line(banner.number))?;
        let mut below = head.starting_at(banner.number + 1).lines();
        let Some(size_line) = below.find(|line| !is_comment(line)) else {
            bail!(
                on banner.number,
                "the file is truncated, or has no size line in its first {BATCH_BYTES} bytes"
            )
        };
        Self::parse(kind, size_line).map(Some).map_err(|error| error.on_line(size_line.number))
    }

    pub fn read_body(&self, file: TextFile) -> Result<DataFile, ParseError> {
        match self.kind.field {
            Field::Pattern => self.read::<()>(file),
            Field::Integer => self.read::<i64>(file),
            Field::Unsigned => self.read::<u64>(file),
            Field::Real => self.read::<f64>(file),
            Field::Complex => self.read::<Complex64>(file),
        }
    }

    fn parse(kind: Kind, size_line: Line) -> Result<Self, ParseError> {
        let mut tokens = Tokenizer::new(size_line);
        let shape =
            [tokens.parse_size("the number of rows")?, tokens.parse_size("the number of columns")?];
        let [row_count, column_count] = shape.map(|extent| extent as u128);
        if kind.symmetry != Symmetry::General && row_count != column_count {
            bail!("a matrix with a symmetry must be square, not {row_count} x {column_count}");
        }
        let expected_count = match (kind.layout, kind.symmetry) {
            (Layout::Coordinate, _) => tokens.parse_size("the number of entries")? as u128,
            (Layout::Array, Symmetry::General) => row_count * column_count,
            (Layout::Array, Symmetry::Skew) => (row_count * column_count - row_count) / 2,
            (Layout::Array, _) => (row_count * column_count + row_count) / 2,
        };
        tokens.expect_end()?;
        Ok(Self { kind, shape, expected_count, size_line: size_line.number })
    }

    fn read<T: Element>(&self, file: TextFile) -> Result<DataFile, ParseError> {
        let Self { expected_count, size_line, .. } = *self;
        let fast_parser = FastRowParser { separator: b' ', first_id: 1, extents: self.shape };
        let fast_parser = (self.kind.layout == Layout::Coordinate).then_some(fast_parser);
        let records = file.parse(size_line + 1, fast_parser, &|line, records| {
            self.parse_line::<T>(line, records)
        })?;
        let actual_count = records.values.len() as u128;
        let counts = format!(
            "the size line gives an entry count of {expected_count}, but there are {actual_count}"
        );
        if actual_count < expected_count {
            bail!(on records.last_line, "the file is truncated: {counts}");
        } else if actual_count > expected_count {
            bail!(on size_line, "{counts}");
        }
        let Kind { layout, field, symmetry } = self.kind;
        let mut metadata = Metadata::default();
        if layout == Layout::Coordinate && symmetry != Symmetry::General {
            let is_real_symmetric = symmetry != Symmetry::Skew && field != Field::Complex;
            metadata.direction =
                Direction::Mirrored { stored_count: records.values.len(), is_real_symmetric };
        }
        let contents = match layout {
            Layout::Coordinate => Contents::Matrix(self.build_sparse(records)?),
            Layout::Array => Contents::Dense(self.build_dense(records.values)?),
        };
        Ok(DataFile { contents, metadata })
    }

    fn parse_line<T: Element>(
        &self,
        line: Line,
        records: &mut Records<T>,
    ) -> Result<(), ParseError> {
        if is_comment(&line) {
            return Ok(());
        }
        let mut tokens = Tokenizer::new(line);
        if self.kind.layout == Layout::Coordinate {
            let row = tokens.parse_index("a row", self.shape[0])?;
            records.push_ids(row, tokens.parse_index("a column", self.shape[1])?);
        }
        let value = T::parse(&mut tokens)?;
        if self.kind.symmetry == Symmetry::Skew && !value.can_negate() {
            bail!("the negative of this value does not fit in 64 bits");
        }
        records.values.push(value);
        tokens.expect_end()
    }

    fn build_sparse<T: Element>(&self, mut records: Records<T>) -> Result<Entries, ParseError> {
        if self.kind.symmetry != Symmetry::General {
            records.reserve(records.values.len())?;
            for stored in 0..records.values.len() {
                let (row, column) = (records.ids[0].get(stored), records.ids[1].get(stored));
                if row != column {
                    records.push_ids(column, row);
                    records.values.push(records.values[stored].mirrored(self.kind.symmetry));
                }
            }
        }
        let values = T::to_tensor(&records.values, &[records.values.len()]).transpose()?;
        Ok(Entries::new(self.shape, records.ids, values))
    }

    fn build_dense<T: Element>(&self, stored: Vec<T>) -> Result<Tensor<Dyn>, ParseError> {
        let column_major = match self.kind.symmetry {
            Symmetry::General => stored,
            symmetry => unpack_lower_triangle(stored, self.shape[0], symmetry),
        };
        Ok(T::to_tensor(&column_major, &self.shape)
            .expect("the banner check rejects pattern arrays")?)
    }
}

fn is_comment(line: &Line) -> bool {
    matches!(line.bytes.trim_ascii_start(), [b'%' | b'#', ..])
}

fn is_banner(line: &Line) -> bool {
    let token = Tokenizer::new(*line).next_token().unwrap_or_default();
    memmem::find(&token.to_ascii_lowercase(), b"%matrixmarket").is_some()
}

/// Both `triangle` and the result are column-major. A skew-symmetric one omits the diagonal.
fn unpack_lower_triangle<T: Element>(triangle: Vec<T>, order: usize, symmetry: Symmetry) -> Vec<T> {
    let diagonal_offset = usize::from(symmetry == Symmetry::Skew);
    let coordinates = (0..order)
        .flat_map(|column| (column + diagonal_offset..order).map(move |row| (row, column)));
    let mut square = vec![T::default(); order * order];
    for ((row, column), value) in coordinates.zip(triangle) {
        square[row * order + column] = value.mirrored(symmetry);
        square[column * order + row] = value;
    }
    square
}
