//! Reads edge lists: one edge per row, below optional titles and a header.
//!
//! Only rows above the first edge can be titles. From there on, a row is an edge, a comment,
//! empty, or an error.

use kernels::{Dyn, Tensor, View};

use super::attributes::AttributeKeys;
use super::columns::Columns;
use super::direction::{find_declared_direction, find_konect_direction};
use super::fast_path::{FastRowParser, Value};
use super::fields::{COMMENT_HINT, Row, Separator, is_number, strip_comment};
use super::file::{BATCH_BYTES, TextFile};
use super::header::{find_endpoints, find_header};
use super::lines::{Line, Text};
use super::number::Number;
use super::records::Records;
use super::size_line::SizeLine;
use crate::files::error::{ParseError, bail, quote_bytes};
use crate::files::ids::implied_node_count;
use crate::files::{Contents, DataFile, Direction, Entries, Metadata};

const FORMATS: &str = ".npy, .npz, Matrix Market, or UTF-8 rows of two numeric node ids";

/// The number of leading rows that the columns are inferred from.
const SAMPLE_ROW_COUNT: usize = 1000;

pub(super) fn read(file: TextFile, has_mtx_extension: bool) -> Result<DataFile, ParseError> {
    let mut metadata = Metadata::default();
    let schema = Schema::infer(file.head(), &mut metadata)?;
    let edges = if schema.columns.weight.is_none() {
        schema.parse_rows(file, |_, _| Ok(()), &mut metadata)?.0
    } else if schema.has_attributes {
        let parse = |field: &[u8], keys: &mut AttributeKeys| keys.parse_weight(field);
        let (edges, weights, keys) = schema.parse_rows(file, parse, &mut metadata)?;
        keys.record_unused(&mut metadata);
        let weights = keys.has_weight.then(|| copy_weights(&weights)).transpose()?;
        Entries { values: weights, ..edges }
    } else {
        let (edges, weights, _) =
            schema.parse_rows(file, |field, _| parse_weight(field), &mut metadata)?;
        Entries { values: Some(copy_weights(&weights)?), ..edges }
    };
    if let Some(size_line) = &schema.size_line {
        size_line.check_counts(&edges, has_mtx_extension)?;
    }
    Ok(DataFile { contents: Contents::Edges(edges), metadata })
}

fn copy_weights(weights: &[f64]) -> kernels::Result<Tensor<Dyn>> {
    Tensor::from_view(View::from(weights).into_dyn())
}

fn find_first_edge(text: Text<'_>) -> Result<Line<'_>, ParseError> {
    let rows = || text.lines().filter(|line| strip_comment(line).is_none());
    let looks_like_edge = |line: &Line| {
        let fields = Separator::detect(line.bytes).split_trimmed(line.bytes);
        let first_token = Separator::Whitespace.split_fields(line.bytes).next();
        fields.first().copied().into_iter().chain(first_token).any(is_number)
            || fields.iter().filter(|field| is_number(field)).count() >= 2
    };
    match (rows().find(looks_like_edge), rows().next()) {
        (Some(edge), _) => Ok(edge),
        (None, _) if text.bytes.len() > BATCH_BYTES => {
            bail!("no edges in the first {BATCH_BYTES} bytes; expected {FORMATS}")
        }
        (None, None) => bail!("the file holds no data"),
        (None, Some(line)) => bail!(
            on line.number,
            "no edges in or after {}; expected {FORMATS}",
            quote_bytes(line.bytes.trim_ascii())
        ),
    }
}

struct Schema {
    first_line: usize,
    separator: Separator,
    columns: Columns,
    /// Whether the weight column holds attribute dictionaries.
    has_attributes: bool,
    fast_parser: Option<FastRowParser>,
    /// The first row, if it could be a size line.
    size_line: Option<SizeLine>,
}

impl Schema {
    fn infer(head: Text, metadata: &mut Metadata) -> Result<Self, ParseError> {
        let first_edge = find_first_edge(head)?;
        let first_line = first_edge.number;
        let preamble: Vec<_> = head.lines().take_while(|line| line.number < first_line).collect();
        let is_row = |line: &Line| strip_comment(line).is_none();
        let has_tabs = |line: &Line| is_row(line) && line.bytes.contains(&b'\t');
        let separator = match Separator::detect(first_edge.bytes) {
            // Unless the header is tab-separated, tabs and spaces may be mixed for alignment.
            Separator::Byte(b'\t') if !preamble.iter().any(has_tabs) => Separator::Whitespace,
            separator => separator,
        };
        let rows = head.starting_at(first_line).lines().filter(is_row);
        let rows = rows.map(|line| Row::split(line, separator));
        let mut sample: Vec<_> = rows.take(SAMPLE_ROW_COUNT).collect();
        sample.retain(|row| row.line_number == first_line || !row.fields.is_empty());
        let header = find_header(&preamble, separator, sample[0].fields.len())?;

        let konect_direction = find_konect_direction(&preamble);
        let has_only_edges = konect_direction.is_some()
            || header.as_ref().is_some_and(|header| find_endpoints(&header.fields).is_some());
        let size_line = SizeLine::parse(&sample[0]).filter(|_| !has_only_edges);
        if let Some(size_line) = &size_line {
            size_line.check_column_count(&sample[1..])?;
        }
        let header_line = header.as_ref().map(|header| header.line_number);
        // A column named `directed` declares nothing by itself.
        let is_prose = |line: &&Line| !has_only_edges || Some(line.number) != header_line;
        let prose: Vec<_> = preamble.iter().filter(is_prose).copied().collect();
        metadata.direction = konect_direction.unwrap_or_else(|| find_declared_direction(&prose));

        let columns = match &header {
            Some(header) => Columns::from_header(&header.fields, &sample, metadata),
            None => Columns::from_positions(&sample, separator, metadata),
        };
        let columns = columns.map_err(|error| error.on_line(header_line.unwrap_or(first_line)))?;
        let first_weight = columns.weight.and_then(|column| sample[0].fields.get(column));
        let has_attributes = first_weight.is_some_and(|field| field.starts_with(b"{"));
        let fast_parser =
            create_fast_parser(&columns, separator, first_edge).filter(|_| !has_attributes);
        Ok(Self { first_line, separator, columns, has_attributes, fast_parser, size_line })
    }

    /// Returns the edges without values, their weights, and the keys of their attributes.
    fn parse_rows<T: Value>(
        &self,
        file: TextFile,
        parse_weight: ParseWeight<T>,
        metadata: &mut Metadata,
    ) -> Result<(Entries, Vec<T>, AttributeKeys), ParseError> {
        let parse_line =
            |line: Line, edges: &mut Records<T>| self.parse_row(line, edges, parse_weight);
        let Records { ids, values, is_undirected, attribute_keys, .. } =
            file.parse(self.first_line, self.fast_parser, &parse_line)?;
        if metadata.direction == Direction::Directed && is_undirected.contains(&true) {
            let is_mixed = is_undirected.contains(&false);
            metadata.direction =
                if is_mixed { Direction::Mixed(is_undirected) } else { Direction::Undirected };
        }
        let shape = match metadata.direction {
            Direction::Bipartite => ids.each_ref().map(|side| implied_node_count([side])),
            _ => [implied_node_count(ids.each_ref()); 2],
        };
        Ok((Entries::new(shape, ids, None), values, attribute_keys))
    }

    fn parse_row<T: Copy>(
        &self,
        line: Line,
        edges: &mut Records<T>,
        parse_weight: ParseWeight<T>,
    ) -> Result<(), ParseError> {
        if strip_comment(&line).is_some() {
            return Ok(());
        }
        let Columns { source, destination, weight, direction, count } = self.columns;
        let used = [Some(source), Some(destination), weight, direction.map(|(column, _)| column)];
        let mut selected: [&[u8]; 4] = Default::default();
        let (mut field_count, mut trimmed_count) = (0, 0);
        for field in self.separator.split_fields(line.bytes) {
            if let Some(role) = used.iter().position(|&column| column == Some(field_count)) {
                selected[role] = field;
            }
            field_count += 1;
            if !field.is_empty() {
                trimmed_count = field_count;
            }
        }
        if trimmed_count == 0 {
            return Ok(());
        }
        if field_count < count || trimmed_count > count {
            let row = quote_bytes(line.bytes.trim_ascii());
            bail!("expected {count} columns, found {trimmed_count} in {row}; {COMMENT_HINT}");
        }
        edges.push_ids(parse_node_id(selected[0])?, parse_node_id(selected[1])?);
        edges.values.push(parse_weight(selected[2], &mut edges.attribute_keys)?);
        if let Some((_, undirected_values)) = direction {
            let is_match = |value: &&str| selected[3].eq_ignore_ascii_case(value.as_bytes());
            edges.is_undirected.push(undirected_values.iter().any(is_match));
        }
        Ok(())
    }
}

type ParseWeight<T> = fn(&[u8], &mut AttributeKeys) -> Result<T, ParseError>;

fn create_fast_parser(
    columns: &Columns,
    separator: Separator,
    first_edge: Line,
) -> Option<FastRowParser> {
    let separator = match separator {
        Separator::Byte(separator) => separator,
        Separator::Whitespace if first_edge.bytes.contains(&b'\t') => b'\t',
        Separator::Whitespace => b' ',
    };
    let Columns { source, destination, weight, count, .. } = *columns;
    matches!((source, destination, weight, count), (0, 1, None, 2) | (0, 1, Some(2), 3))
        .then_some(FastRowParser { separator, first_id: 0, extents: [usize::MAX; 2] })
}

fn parse_node_id(field: &[u8]) -> Result<i64, ParseError> {
    if field.ends_with(b".000") && field.len() <= b"999.000".len() && field[0] != b'0' {
        bail!(
            "the point in node id {} could mark thousands; write digits only",
            quote_bytes(field)
        );
    }
    match i64::parse_token(field) {
        Some(id) if id >= 0 => Ok(id),
        _ => bail!(
            "expected a node id (a non-negative integer), found {}; {COMMENT_HINT}",
            quote_bytes(field)
        ),
    }
}

fn parse_weight(field: &[u8]) -> Result<f64, ParseError> {
    match f64::parse_token(field) {
        Some(weight) => Ok(weight),
        None => bail!(
            "expected a weight, found {}; write a number like -1234.5, or remove the column",
            quote_bytes(field)
        ),
    }
}
