//! Aligned columns of text.

use std::fmt;

/// Writes `rows` under `titles`. A title that starts with `>` marks a right-aligned column.
pub fn write_table<const N: usize>(
    f: &mut fmt::Formatter<'_>,
    titles: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> fmt::Result {
    let header = titles.map(|title| title.trim_start_matches('>').to_owned());
    let rows: Vec<_> =
        [header].into_iter().chain(rows).map(|row| row.map(|cell| escape_control_characters(&cell))).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    for row in &rows {
        let cell = |index: usize| {
            let padding = " ".repeat(widths[index] - row[index].chars().count());
            if titles[index].starts_with('>') { padding + &row[index] } else { row[index].clone() + &padding }
        };
        writeln!(f, "{}", (0..N).map(cell).collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}

/// Names come from files, and may hold line breaks or terminal escapes.
pub fn escape_control_characters(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() }).collect()
}

/// Formats a byte count in B, kB, MB or GB.
pub fn format_bytes(count: usize) -> String {
    let unit = [(1e9, "GB"), (1e6, "MB"), (1e3, "kB")].into_iter().find(|&(size, _)| count as f64 >= size);
    unit.map_or_else(|| format!("{count} B"), |(size, name)| format!("{:.1} {name}", count as f64 / size))
}
