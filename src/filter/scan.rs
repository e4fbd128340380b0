//! Judges JSON text against patterns in one pass, without building its values.
//!
//! The patterns become a tree of the places that they look at. A scan walks the text along that tree,
//! and notes a few facts for each field. So its memory depends on the patterns alone.

use std::fmt;

use foldhash::HashMap;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::matcher::{AnyOf, Leaf};
use super::pattern::Pattern;

/// A scan gives up after this many comparisons, which take about a tenth of a second.
const MAX_STEPS: usize = 20_000_000;

pub type FieldId = usize;
pub type PlaceId = usize;

/// The top of a document.
pub const ROOT: PlaceId = 0;

/// Patterns, of which one must match.
#[derive(Clone, Debug)]
pub struct Index {
    patterns: Vec<Condition>,
    places: Vec<Place>,
    fields: Vec<Field>,
}

/// A path in a document, such as `body.items`.
#[derive(Clone, Debug, Default)]
struct Place {
    children: HashMap<String, PlaceId>,
    fields: Vec<FieldId>,
    /// The fields of all places under this one.
    fields_below: Vec<FieldId>,
}

#[derive(Clone, Debug)]
struct Field {
    values: Option<AnyOf>,
    inside: Condition,
}

#[derive(Clone, Debug)]
struct Condition {
    fields: Vec<FieldId>,
    /// One condition of each list must hold.
    alternatives: Vec<Vec<Condition>>,
}

impl Condition {
    fn holds(&self, matches: &impl Fn(FieldId) -> bool) -> bool {
        self.fields.iter().all(|field| matches(*field))
            && self.alternatives.iter().all(|branches| branches.iter().any(|branch| branch.holds(matches)))
    }
}

impl Index {
    pub fn new<'a>(patterns: impl IntoIterator<Item = &'a Pattern>) -> Self {
        let mut index = Self { patterns: Vec::new(), places: vec![Place::default()], fields: Vec::new() };
        index.patterns = patterns.into_iter().map(|pattern| index.add(pattern, ROOT)).collect();
        index
    }

    fn add(&mut self, pattern: &Pattern, parent: PlaceId) -> Condition {
        let (first_new, mut fields) = (self.fields.len(), Vec::new());
        for (name, field) in &pattern.fields {
            let unused = self.places.len();
            let place = *self.places[parent].children.entry(name.clone()).or_insert(unused);
            if place == unused {
                self.places.push(Place::default());
            }
            let inside = self.add(&field.inside, place);
            fields.push(self.fields.len());
            self.places[place].fields.push(self.fields.len());
            self.fields.push(Field { values: field.values.clone(), inside });
        }
        self.places[parent].fields_below.extend(first_new..self.fields.len());
        let add_all = |branches: &Vec<Pattern>| branches.iter().map(|branch| self.add(branch, parent)).collect();
        Condition { fields, alternatives: pattern.alternatives.iter().map(add_all).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    /// The names and places of the fields at the top of a document.
    pub fn top_level(&self) -> &HashMap<String, PlaceId> {
        &self.places[ROOT].children
    }

    pub fn has_place(&self, path: &[&str]) -> bool {
        path.iter().try_fold(ROOT, |place, name| self.places[place].children.get(*name).copied()).is_some()
    }

    pub fn fields_at(&self, place: PlaceId) -> &[FieldId] {
        &self.places[place].fields
    }

    /// Whether the field lists values, rather than only fields inside it.
    pub fn has_values(&self, field: FieldId) -> bool {
        self.fields[field].values.is_some()
    }

    /// Combines verdicts on the top-level fields.
    pub fn any_matches(&self, matches: &impl Fn(FieldId) -> bool) -> bool {
        self.patterns.iter().any(|pattern| pattern.holds(matches))
    }
}

/// What a scan has found for one field.
#[derive(Clone, Copy, Default)]
struct Facts {
    has_leaf: bool,
    leaf_matches: bool,
    has_elements: bool,
    /// Whether one element of an array matches all that is inside the field.
    element_matches: bool,
    /// Whether a key such as `a.b` has reached inside the field.
    has_dotted_key: bool,
}

pub struct Scan<'a> {
    index: &'a Index,
    facts: Vec<Facts>,
    keys_found: usize,
    steps: usize,
}

impl<'a> Scan<'a> {
    pub fn new(index: &'a Index) -> Self {
        Self { index, facts: vec![Facts::default(); index.fields.len()], keys_found: 0, steps: 0 }
    }

    /// Takes in the value at a place. It fails on text that is not JSON, or is too costly to judge.
    pub fn read_json(&mut self, place: PlaceId, json: &str) -> serde_json::Result<()> {
        let mut parser = serde_json::Deserializer::from_str(json);
        Value { scan: self, place }.deserialize(&mut parser)?;
        parser.end()
    }

    pub fn read_leaf<E: Error>(&mut self, place: PlaceId, leaf: &Leaf<'_>) -> Result<(), E> {
        for &field in &self.index.places[place].fields {
            let values = self.index.fields[field].values.as_ref().filter(|_| !self.facts[field].leaf_matches);
            self.spend(values.map_or(1, |values| values.cost(leaf)))?;
            self.facts[field].has_leaf = true;
            self.facts[field].leaf_matches |= values.is_some_and(|values| values.matches(leaf));
        }
        Ok(())
    }

    pub fn matches(&self, id: FieldId) -> bool {
        let (field, facts) = (&self.index.fields[id], self.facts[id]);
        let is_accepted = |values: &AnyOf| facts.leaf_matches || (values.accepts_absence() && !facts.has_leaf);
        if !field.values.as_ref().is_none_or(is_accepted) {
            return false;
        }
        if facts.has_elements && !facts.has_dotted_key {
            return facts.element_matches;
        }
        facts.element_matches || self.matches_inside(id)
    }

    fn matches_inside(&self, field: FieldId) -> bool {
        self.index.fields[field].inside.holds(&|inner| self.matches(inner))
    }

    /// Judges the array element that has just been read, and forgets it.
    fn end_element<E: Error>(&mut self, place: &Place) -> Result<(), E> {
        self.spend(place.fields.len() + place.fields_below.len())?;
        for &field in &place.fields {
            let element_matches = self.facts[field].element_matches || self.matches_inside(field);
            self.facts[field] = Facts { has_elements: true, element_matches, ..self.facts[field] };
        }
        place.fields_below.iter().for_each(|field| self.facts[*field] = Facts::default());
        Ok(())
    }

    /// The place that a key leads to, if any pattern looks there. `"a.b"` is the same as `b` inside `a`.
    fn follow<E: Error>(&mut self, from: PlaceId, key: &str) -> Result<Option<PlaceId>, E> {
        let (name, rest) = key.split_once('.').map_or((key, None), |(name, rest)| (name, Some(rest)));
        let Some(&place) = self.index.places[from].children.get(name) else { return Ok(None) };
        self.keys_found += 1;
        let Some(rest) = rest else { return Ok(Some(place)) };
        let fields = &self.index.places[place].fields;
        self.spend(fields.len())?;
        fields.iter().for_each(|field| self.facts[*field].has_dotted_key = true);
        self.follow(place, rest)
    }

    fn spend<E: Error>(&mut self, steps: usize) -> Result<(), E> {
        self.steps += steps;
        if self.steps > MAX_STEPS { Err(E::custom("too many comparisons")) } else { Ok(()) }
    }
}

/// Reads the value at a place.
struct Value<'s, 'a> {
    scan: &'s mut Scan<'a>,
    place: PlaceId,
}

#[derive(PartialEq)]
enum Shape {
    ArrayWithElements,
    Other,
}

impl Value<'_, '_> {
    fn leaf<E: Error>(self, leaf: &Leaf<'_>) -> Result<Shape, E> {
        self.scan.read_leaf(self.place, leaf).map(|()| Shape::Other)
    }
}

impl<'de> DeserializeSeed<'de> for Value<'_, '_> {
    type Value = Shape;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Shape, D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Value<'_, '_> {
    type Value = Shape;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E: Error>(self) -> Result<Shape, E> {
        self.leaf(&Leaf::Null)
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Shape, E> {
        self.leaf(&Leaf::Bool(value))
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Shape, E> {
        self.visit_f64(number as f64)
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Shape, E> {
        self.visit_f64(number as f64)
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Shape, E> {
        self.leaf(&Leaf::Number(number))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Shape, E> {
        self.leaf(&Leaf::text(text))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Shape, A::Error> {
        while let Some(found) = object.next_key_seed(Key { scan: self.scan, from: self.place })? {
            if let Some(place) = found {
                object.next_value_seed(Value { scan: self.scan, place })?;
            } else {
                object.next_value::<IgnoredAny>()?;
            }
        }
        Ok(Shape::Other)
    }

    /// All the fields inside an array must match within one element, so each starts with no facts.
    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<Shape, A::Error> {
        let (scan, place) = (self.scan, self.place);
        let here = &scan.index.places[place];
        scan.spend(here.fields_below.len())?;
        let outside: Vec<_> = here.fields_below.iter().map(|field| std::mem::take(&mut scan.facts[*field])).collect();
        let (mut shape, mut keys_before, mut has_judged_blank) = (Shape::Other, scan.keys_found, false);
        while let Some(element) = array.next_element_seed(Value { scan, place })? {
            shape = Shape::ArrayWithElements;
            // Elements with no key of interest all get the same verdict, so one of them is enough.
            let is_blank = std::mem::replace(&mut keys_before, scan.keys_found) == scan.keys_found;
            if element == Shape::Other && !(is_blank && has_judged_blank) {
                has_judged_blank |= is_blank;
                scan.end_element(here)?;
            }
        }
        here.fields_below.iter().zip(outside).for_each(|(field, facts)| scan.facts[*field] = facts);
        Ok(shape)
    }
}

/// Reads an object's key, and gives the place that it leads to.
struct Key<'s, 'a> {
    scan: &'s mut Scan<'a>,
    from: PlaceId,
}

impl<'de> DeserializeSeed<'de> for Key<'_, '_> {
    type Value = Option<PlaceId>;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Self::Value, D::Error> {
        parser.deserialize_str(self)
    }
}

impl Visitor<'_> for Key<'_, '_> {
    type Value = Option<PlaceId>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E: Error>(self, key: &str) -> Result<Self::Value, E> {
        self.scan.follow(self.from, key)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;

    /// The same rules, applied to a parsed document.
    fn plainly_matches(pattern: &Pattern, value: &Value) -> bool {
        if let Some(elements) = value.as_array().filter(|elements| !elements.is_empty()) {
            return elements.iter().any(|element| plainly_matches(pattern, element));
        }
        let nothing = json!([]);
        pattern.fields.iter().all(|(name, field)| {
            let child = value.get(name).unwrap_or(&nothing);
            let is_accepted = |values: &AnyOf| {
                let leaves = leaves(child);
                leaves.iter().any(|leaf| values.matches(leaf)) || (leaves.is_empty() && values.accepts_absence())
            };
            field.values.as_ref().is_none_or(is_accepted) && plainly_matches(&field.inside, child)
        }) && pattern.alternatives.iter().all(|branches| branches.iter().any(|branch| plainly_matches(branch, value)))
    }

    fn leaves(value: &Value) -> Vec<Leaf<'_>> {
        value.as_array().map_or(Vec::from_iter(Leaf::of(value)), |items| items.iter().flat_map(leaves).collect())
    }

    fn object(values: impl Strategy<Value = Value>, least: usize) -> impl Strategy<Value = Value> {
        prop::collection::btree_map("[ab]", values, least..3).prop_map(|fields| json!(fields))
    }

    fn patterns() -> impl Strategy<Value = Value> {
        let lists = vec![json!([1]), json!([{"exists": false}]), json!([{"anything-but": 1}])];
        object(prop::sample::select(lists), 1).prop_recursive(3, 12, 2, |inner| {
            let either = prop::collection::vec(inner.clone(), 2).prop_map(|branches| json!({"$or": branches}));
            prop_oneof![object(inner, 1), either]
        })
    }

    fn documents() -> impl Strategy<Value = Value> {
        let value = (1..3).prop_map(Value::from).prop_recursive(5, 24, 3, |inner| {
            prop_oneof![object(inner.clone(), 0), prop::collection::vec(inner, 0..4).prop_map(Value::from)]
        });
        object(value, 1)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn one_pass_agrees_with_a_walk_of_the_parsed_document(pattern in patterns(), document in documents()) {
            let pattern = Pattern::parse(&pattern.to_string()).unwrap();
            prop_assert_eq!(pattern.matches(&document.to_string()), plainly_matches(&pattern, &document));
        }
    }
}
