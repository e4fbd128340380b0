//! Text with gaps, matched in one pass however many gaps it has.

/// The literal parts. Any text may stand between two of them.
#[derive(Clone, Debug)]
pub struct Wildcard(Vec<String>);

impl Wildcard {
    pub fn exact(text: &str) -> Self {
        Self(vec![text.into()])
    }

    pub fn prefix(text: &str) -> Self {
        Self(vec![text.into(), String::new()])
    }

    pub fn suffix(text: &str) -> Self {
        Self(vec![String::new(), text.into()])
    }

    /// `*` is a gap; `\*` and `\\` are the characters themselves.
    pub fn parse(pattern: &str) -> Result<Self, String> {
        let (mut parts, mut part) = (Vec::new(), String::new());
        let mut chars = pattern.chars();
        while let Some(c) = chars.next() {
            match c {
                '*' if part.is_empty() && !parts.is_empty() => {
                    return Err("a wildcard cannot have ** in it; use one *".into());
                }
                '*' => parts.push(std::mem::take(&mut part)),
                '\\' => part.push(
                    chars.next().filter(|c| matches!(c, '*' | '\\')).ok_or(r"in a wildcard, \ escapes only * and \")?,
                ),
                _ => part.push(c),
            }
        }
        parts.push(part);
        Ok(Self(parts))
    }

    pub fn matches(&self, text: &str) -> bool {
        let [first, middle @ .., last] = &self.0[..] else { return self.0 == [text] };
        let between = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
        between.and_then(|text| middle.iter().try_fold(text, |rest, part| Some(rest.split_once(part)?.1))).is_some()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn by_backtracking(pattern: &[u8], text: &[u8]) -> bool {
        match pattern {
            [] => text.is_empty(),
            [b'*', rest @ ..] => (0..=text.len()).any(|skipped| by_backtracking(rest, &text[skipped..])),
            [c, rest @ ..] => text.first() == Some(c) && by_backtracking(rest, &text[1..]),
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn it_agrees_with_a_backtracking_matcher(pattern in r"\*?([aé]{1,2}\*?){0,3}", text in "[aé]{0,6}") {
            prop_assert_eq!(Wildcard::parse(&pattern).unwrap().matches(&text), by_backtracking(pattern.as_bytes(), text.as_bytes()));
        }
    }
}
