//! A table that fits the report's width, with equal rows and equal columns merged.

use crate::report::{MAX_WIDTH, format_table, wrap_text};

/// The spaces between two columns.
const GAP: usize = 2;

/// The name and the cells of a row or a column.
type Line<'a> = (&'a str, Vec<String>);
/// The names of rows or columns, and the cells that each has.
type Group<'a> = (Vec<&'a str>, Vec<String>);

/// Drops the blank lines, and groups the others by their cells.
fn merge_lines(lines: Vec<Line<'_>>) -> Vec<Group<'_>> {
    let mut groups = Vec::<Group>::new();
    for (name, cells) in lines.into_iter().filter(|line| !line.1.iter().all(String::is_empty)) {
        match groups.iter_mut().find(|group| group.1 == cells) {
            Some(group) => group.0.push(name),
            None => groups.push((vec![name], cells)),
        }
    }
    groups
}

/// Each of `columns` has a cell for each of `row_names`. Columns that do not fit continue in
/// another table.
pub fn format_merged_table(title: &str, row_names: &[&str], columns: Vec<Line<'_>>) -> String {
    let get_column_width = |(names, cells): &Group| {
        let widths = names.iter().map(|name| name.len()).chain(cells.iter().map(String::len));
        GAP + widths.max().unwrap_or(0)
    };
    // The space that `columns` leave for the row names, if the longest of them fits.
    let get_name_width = |columns: &[Group]| {
        let is_shown = |row: usize| columns.iter().any(|column| !column.1[row].is_empty());
        let shown = (0..row_names.len()).filter(|&row| is_shown(row));
        let min_width = shown.map(|row| row_names[row].len()).fold(title.len(), usize::max);
        let name_width = MAX_WIDTH.checked_sub(columns.iter().map(get_column_width).sum());
        name_width.filter(|&width| width >= min_width)
    };

    let (columns, mut text) = (merge_lines(columns), String::new());
    let mut remaining = &columns[..];
    while !remaining.is_empty() {
        let fits = |&count: &usize| get_name_width(&remaining[..count]).is_some();
        let count = (2..=remaining.len()).rfind(fits).unwrap_or(1);
        let (columns, rest) = remaining.split_at(count);
        remaining = rest;

        let get_cells = |row: usize| columns.iter().map(|column| column.1[row].clone()).collect();
        let rows = row_names.iter().zip(0..).map(|(&name, row)| (name, get_cells(row)));
        let name_width = get_name_width(columns).unwrap_or(0);
        let format_row =
            |(names, cells): Group| [vec![wrap_text(&names.join(" "), name_width)], cells].concat();
        let header =
            [title.into()].into_iter().chain(columns.iter().map(|column| column.0.join("\n")));
        text += &format_table(
            header.collect(),
            merge_lines(rows.collect()).into_iter().map(format_row),
        );
        text += "\n";
    }
    text
}

#[test]
fn equal_lines_merge_and_blank_ones_are_dropped() {
    let create_column = |name, cells: [&str; 4]| (name, cells.map(String::from).into());
    let columns = vec![
        create_column("x", ["1", "2", "", "1"]),
        create_column("y", ["3", "", "", "3"]),
        create_column("z", ["1", "2", "", "1"]),
        create_column("w", [""; 4]),
    ];
    let text = format_merged_table("t", &["a", "b", "c", "d"], columns);
    assert_eq!(text, "t    x  y\n     z\na d  1  3\nb    2\n\n");
}

#[test]
fn wide_table_continues_in_another() {
    let columns = (0..9).map(|index| ("x", vec![index.to_string().repeat(20)])).collect();
    let text = format_merged_table("title", &["row"], columns);
    assert!(text.lines().all(|line| line.len() <= MAX_WIDTH), "{text}");
    assert_eq!(text.matches("title").count(), 3);
    assert!((0..9).all(|index| text.contains(&index.to_string().repeat(20))));
}
