//! Finds the header of a table, and the columns that the user selects.

use std::borrow::Cow;
use std::collections::BTreeSet;

use tolka_text::{DocumentError, has_letters};

use super::cells::{Table, find_mode};
use crate::formats::line_breaks::ends_sentence;

/// Words that are the whole name of a column in many tables.
const USUAL_NAMES: &str = "id key keys name title text description label value source target string message comment \
    context translation original content question answer category en english sku code";
/// The name of a column has at most this many words.
const MAX_NAME_WORDS: usize = 3;
/// An error message lists at most this many names, each with at most this many characters.
const MAX_LISTED_NAMES: usize = 40;

pub(super) struct Selection {
    /// The first row below the header, or 0 if there is none.
    pub first_row: usize,
    /// From 0.
    pub indices: BTreeSet<usize>,
}

type Row<'a> = Vec<Cow<'a, str>>;

/// Resolves `columns`, which are names or numbers from 1. Returns `table` with the delimiter that its header confirms.
pub(super) fn select_columns<'a>(
    mut table: Table<'a>,
    columns: &[String],
) -> Result<(Table<'a>, Selection), DocumentError> {
    let mut rows = read_rows(table);
    if rows.iter().all(|row| count_values(row) == 0)
        && table.iter_cells().all(|cell| cell.is_ok_and(|cell| cell.decode(table.source).trim().is_empty()))
    {
        return Ok((table, Selection { first_row: 0, indices: BTreeSet::new() }));
    }
    let columns: Vec<_> = columns.iter().map(|column| column.trim()).filter(|column| !column.is_empty()).collect();
    let names: Vec<_> = columns.iter().filter(|column| column.parse::<usize>().is_err()).collect();
    let count_names = |row: &Row<'_>| names.iter().filter(|name| !find_columns(row, name).is_empty()).count();
    // A title may equal the name of a column, so a row with several values takes precedence.
    let named_row = (0..rows.len())
        .rev()
        .filter(|&index| count_names(&rows[index]) > 0)
        .max_by_key(|&index| (count_names(&rows[index]), count_values(&rows[index]) > 1));
    let header_index = named_row.or_else(|| guess_header(&rows));
    if header_index.is_some_and(|index| rows[index].len() == 1) && table.delimiter.is_some() {
        table = table.into_single_column();
        rows = read_rows(table);
    }
    let header = header_index.and_then(|index| rows.get(index));
    let create_error = |cause: String| {
        // An unclosed quote may be the real cause.
        let quote_error = table.iter_cells().find_map(Result::err);
        quote_error
            .unwrap_or_else(|| DocumentError::without_line(format!("{cause}; {}", describe_columns(header, &rows))))
    };
    if columns.is_empty() {
        return Err(create_error("select the columns to translate with --columns, by name or by number from 1".into()));
    }
    let (mut indices, mut column_count) = (BTreeSet::new(), None);
    for column in columns {
        let named_indices = header.map_or_else(Vec::new, |header| find_columns(header, column));
        if !named_indices.is_empty() {
            indices.extend(named_indices);
            continue;
        }
        let count_columns = || table.iter_cells().flatten().map(|cell| cell.column + 1).max().unwrap_or(0);
        let column_count = *column_count.get_or_insert_with(count_columns);
        let number = column.parse().ok().filter(|number| (1..=column_count).contains(number));
        indices.insert(
            number.ok_or_else(|| create_error(format!("the column {column:?} of --columns does not exist")))? - 1,
        );
    }
    Ok((table, Selection { first_row: header_index.map_or(0, |index| index + 1), indices }))
}

fn read_rows(table: Table<'_>) -> Vec<Row<'_>> {
    let mut rows = Vec::<Row<'_>>::new();
    for cell in table.iter_sample_cells() {
        rows.resize(cell.row + 1, Vec::new());
        rows[cell.row].push(cell.decode(table.source));
    }
    rows
}

fn count_values(row: &Row<'_>) -> usize {
    row.iter().filter(|cell| !cell.trim().is_empty()).count()
}

/// The indices of the cells of `row` that equal `name`, or else of those that equal it in another case.
fn find_columns(row: &Row<'_>, name: &str) -> Vec<usize> {
    let list_matches =
        |is_match: &dyn Fn(&str) -> bool| Vec::from_iter((0..row.len()).filter(|&index| is_match(row[index].trim())));
    let (exact, lowercase_name) = (list_matches(&|cell| cell == name), name.to_lowercase());
    if exact.is_empty() { list_matches(&|cell| cell.to_lowercase() == lowercase_name) } else { exact }
}

/// The index of the first row that has as many values as most rows, and of the rows above it that could be a header.
fn list_header_candidates(rows: &[Row<'_>]) -> impl DoubleEndedIterator<Item = usize> {
    let usual_count = find_mode(rows.iter().map(count_values).filter(|&count| count > 0)).map_or(0, |(count, _)| count);
    let first_full_index = rows.iter().position(|row| count_values(row) >= usual_count.max(1));
    // A header of one name can be followed by sentences with unquoted commas.
    let is_single_name = |row: &Row<'_>| row.len() == 1 && is_usual_name(&row[0]);
    (0..first_full_index.map_or(0, |index| index + 1))
        .filter(move |&index| count_values(&rows[index]) >= usual_count.min(2) || is_single_name(&rows[index]))
}

fn guess_header(rows: &[Row<'_>]) -> Option<usize> {
    list_header_candidates(rows).rfind(|&index| is_header(&rows[index], &rows[index + 1..]))
}

fn is_usual_name(cell: &str) -> bool {
    USUAL_NAMES.split(' ').any(|name| cell.trim().eq_ignore_ascii_case(name))
}

/// Whether `row` names the columns of the rows `below` it.
fn is_header(row: &Row<'_>, below: &[Row<'_>]) -> bool {
    let is_name = |cell: &str| !ends_sentence(cell) && cell.split_whitespace().count() <= MAX_NAME_WORDS;
    let is_column_of = |column: usize, is_kind: &dyn Fn(&str) -> bool| {
        let cells = || below.iter().filter_map(|row| row.get(column)).filter(|cell| !cell.trim().is_empty());
        cells().filter(|cell| is_kind(cell)).count() * 4 > cells().count() * 3
    };
    let named_columns = || (0..row.len()).filter(|&column| has_letters(&row[column]));
    let has_number = row.iter().any(|cell| !cell.trim().is_empty() && !has_letters(cell));
    // In a file of keys and texts, a key such as `title` has a value that is not the name of a column.
    let usual_name_count = row.iter().filter(|cell| is_usual_name(cell)).count();
    named_columns().any(|column| is_column_of(column, &|cell| !has_letters(cell)))
        || row.iter().all(|cell| is_name(cell))
            && (usual_name_count * 2 > count_values(row)
                || row
                    .iter()
                    .any(|cell| ["id", "key", "keys"].iter().any(|name| cell.trim().eq_ignore_ascii_case(name)))
                || !has_number
                    && named_columns().any(|column| is_column_of(column, &|cell| !is_name(cell)))
                    && (below.len() > 2 || usual_name_count > 0 && !is_usual_name(&row[0])))
}

fn describe_columns(header: Option<&Row<'_>>, rows: &[Row<'_>]) -> String {
    let first_row = header.or_else(|| list_header_candidates(rows).next_back().map(|index| &rows[index]));
    let format_name = |(index, name): (usize, &Cow<'_, str>)| {
        format!("{} {:?}", index + 1, format!("{:.MAX_LISTED_NAMES$}", name.trim()))
    };
    let mut names: Vec<_> =
        first_row.into_iter().flatten().enumerate().take(MAX_LISTED_NAMES).map(format_name).collect();
    names.extend(first_row.filter(|row| row.len() > MAX_LISTED_NAMES).map(|_| "…".into()));
    format!("the {} has {}", if header.is_some() { "header" } else { "first row" }, names.join(", "))
}
