//! Shows other people's text without letting it drive the terminal.

use std::time::Duration;

/// Control, invisible and direction-changing characters, which Rust's debug form escapes too.
fn is_unprintable(c: char) -> bool {
    let mut pair = String::from("a");
    pair.push(c);
    !matches!(c, '"' | '\'' | '\\') && pair.escape_debug().count() > 2
}

/// The text on one line, cut to `width` characters.
pub fn printable(text: &str, width: usize) -> String {
    let show = |c: char| if is_unprintable(c) { c.escape_default().to_string() } else { c.to_string() };
    let mut shown: String = text.chars().take(width).map(show).collect();
    shown.extend(text.chars().nth(width).map(|_| '…'));
    shown
}

/// One line of JSON. The serialiser escapes only the first 32 control characters.
pub fn json_line(value: &serde_json::Value) -> String {
    let mut line = String::new();
    for c in value.to_string().chars() {
        match (c.is_ascii() && c != '\x7f') || !is_unprintable(c) {
            true => line.push(c),
            false => line.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}"))),
        }
    }
    line + "\n"
}

/// Columns as kubectl prints them.
pub fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let widths: [_; N] = std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max());
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:0$}   ", width.unwrap_or_default()));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// A duration in its largest unit, such as `3h`.
pub fn age(duration: Duration) -> String {
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (seconds, unit) = units.into_iter().find(|(seconds, _)| duration.as_secs() >= 2 * seconds).unwrap_or((1, 's'));
    format!("{}{unit}", duration.as_secs() / seconds)
}
