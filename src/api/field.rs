//! Checks of single values, and the error that names a field.

use std::ops::RangeInclusive;
use std::time::Duration;

/// A field of the spec, what is wrong with it, and what to write instead.
#[derive(Debug, thiserror::Error)]
#[error("spec.{field}: {problem}")]
pub struct Invalid {
    pub field: String,
    pub problem: String,
}

impl Invalid {
    pub fn new(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { field: field.into(), problem: problem.into() }
    }
}

pub fn object_name(field: &str, name: &str) -> Result<(), Invalid> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let legal = name.chars().all(|c| plain(c) || c == '-' || c == '.');
    if legal && name.starts_with(plain) && name.ends_with(plain) && name.len() <= 253 {
        return Ok(());
    }
    Err(Invalid::new(field, format!("{name:?} is not a Kubernetes name; use lower-case letters, digits and hyphens")))
}

/// The text is never quoted back, in case it holds a password.
pub fn http_url(field: &str, text: &str) -> Result<url::Url, Invalid> {
    let well_formed = (text.starts_with("http://") || text.starts_with("https://"))
        && !text.contains(|c: char| c == '#' || c.is_whitespace());
    if !well_formed {
        return Err(Invalid::new(field, "must start with http:// or https:// and have no space or #"));
    }
    let url = url::Url::parse(text).map_err(|error| Invalid::new(field, format!("is not a URL: {error}")))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(Invalid::new(field, "must not hold a user name or password; keep credentials in a Secret"));
    }
    Ok(url)
}

pub fn number(field: &str, value: i32, range: RangeInclusive<i32>) -> Result<u32, Invalid> {
    if range.contains(&value) {
        return Ok(value.unsigned_abs());
    }
    let allowed = match range.into_inner() {
        (least, i32::MAX) => format!("{least} or more"),
        (least, most) => format!("from {least} to {most}"),
    };
    Err(Invalid::new(field, format!("is {value}, but must be {allowed}")))
}

pub fn duration(field: &str, text: &str, most: Duration) -> Result<Duration, Invalid> {
    match text.parse::<kube::core::Duration>() {
        Ok(parsed) if !parsed.is_negative() && Duration::from(parsed) <= most => Ok(parsed.into()),
        Ok(_) => {
            Err(Invalid::new(field, format!("is {text}, but must be from 0s to {}", humantime::format_duration(most))))
        }
        Err(_) => Err(Invalid::new(field, format!("{text:?} is not a duration; write one like 500ms, 30s or 1m30s"))),
    }
}
