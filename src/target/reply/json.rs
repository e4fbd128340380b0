//! Reads a reply's JSON one level at a time. Nothing is collected, so a reply takes no more memory than its text.

use std::borrow::Cow;
use std::fmt;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::queue::failure::MAX_TEXT_BYTES;

/// A character takes up to two escapes of six bytes.
const LONGEST_CHARACTER: usize = 12;

/// Visits the fields of an object. Any other value has none.
pub fn each_field<'a>(value: &'a RawValue, visit: impl FnMut(&str, &'a RawValue)) -> serde_json::Result<()> {
    struct Fields<F>(F);

    #[derive(Deserialize)]
    struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

    impl<'a, F: FnMut(&str, &'a RawValue)> Visitor<'a> for Fields<F> {
        type Value = ();

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<A: MapAccess<'a>>(mut self, mut fields: A) -> Result<(), A::Error> {
            while let Some((Name(name), value)) = fields.next_entry()? {
                (self.0)(&name, value);
            }
            Ok(())
        }
    }

    if is_object(value) { value.deserialize_map(Fields(visit)) } else { Ok(()) }
}

/// Visits the elements of an array. Any other value has none.
pub fn each_element<'a>(value: &'a RawValue, visit: impl FnMut(&'a RawValue)) -> serde_json::Result<()> {
    struct Elements<F>(F);

    impl<'a, F: FnMut(&'a RawValue)> Visitor<'a> for Elements<F> {
        type Value = ();

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("an array")
        }

        fn visit_seq<A: SeqAccess<'a>>(mut self, mut elements: A) -> Result<(), A::Error> {
            while let Some(element) = elements.next_element()? {
                (self.0)(element);
            }
            Ok(())
        }
    }

    if is_array(value) { value.deserialize_seq(Elements(visit)) } else { Ok(()) }
}

pub fn is_object(value: &RawValue) -> bool {
    value.get().starts_with('{')
}

pub fn is_array(value: &RawValue) -> bool {
    value.get().starts_with('[')
}

/// Whether the value says nothing: null, false, zero, or an empty string, array or object.
pub fn is_blank(value: &RawValue) -> bool {
    let text = value.get();
    let is_empty_container = text.starts_with(['[', '{']) && text[1..text.len() - 1].trim().is_empty();
    is_empty_container || matches!(text, "null" | "false" | "0" | "\"\"")
}

/// The first [`MAX_TEXT_BYTES`] of a JSON string. It is absent for any other value.
pub fn text_start(value: &RawValue) -> Option<String> {
    let quoted = value.get().strip_suffix('"')?;
    let enough = quoted.len().min(MAX_TEXT_BYTES * LONGEST_CHARACTER);
    // A cut inside a character does not parse, so the cut moves back until one does.
    let mut cuts = (enough.saturating_sub(LONGEST_CHARACTER)..=enough).rev();
    let mut text: String = cuts.find_map(|cut| serde_json::from_str(&format!("{}\"", quoted.get(..cut)?)).ok())?;
    text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
    Some(text)
}
