//! SQS's checks of a message that is sent.

use super::SqsError;
use super::attributes::Attributes;
use super::error::in_range;
use crate::queue::{Attribute, MAX_ATTRIBUTES, Outgoing};

impl Outgoing {
    pub(super) fn check(&self, queue: &Attributes) -> Result<(), SqsError> {
        if self.message_body.is_empty() {
            return Err(SqsError::missing("MessageBody"));
        }
        check_characters(&self.message_body)?;
        if self.message_attributes.len() > MAX_ATTRIBUTES {
            return Err(SqsError::invalid(
                "MessageAttributes",
                self.message_attributes.len(),
                "At most 10 are allowed",
            ));
        }
        self.message_attributes.iter().try_for_each(|(name, attribute)| check_attribute(name, attribute))?;
        let most = queue.number("MaximumMessageSize");
        if self.size() as u64 > most {
            let message =
                format!("One or more parameters are invalid. Reason: Message must be shorter than {most} bytes.");
            return Err(SqsError::new("InvalidParameterValueException", message));
        }
        let delay = in_range("DelaySeconds", self.delay_seconds.unwrap_or(0), 0, 900)?;
        for (parameter, id) in
            [("MessageGroupId", &self.message_group_id), ("MessageDeduplicationId", &self.message_deduplication_id)]
        {
            if let Some(id) =
                id.as_ref().filter(|id| !(1..=128).contains(&id.len()) || !id.bytes().all(|c| c.is_ascii_graphic()))
            {
                return Err(SqsError::invalid(parameter, id, "Must be 1 to 128 letters, digits and punctuation marks"));
            }
        }
        let wrong_type = "The request includes a parameter that is not valid for this queue type";
        match (queue.is_fifo, &self.message_group_id, &self.message_deduplication_id) {
            (false, _, Some(id)) => Err(SqsError::invalid("MessageDeduplicationId", id, wrong_type)),
            (true, None, _) => Err(SqsError::missing("MessageGroupId")),
            (true, ..) if delay > 0 => Err(SqsError::invalid("DelaySeconds", delay, wrong_type)),
            (true, _, None) if !queue.is("ContentBasedDeduplication", "true") => Err(SqsError::new(
                "InvalidParameterValueException",
                "The queue should either have ContentBasedDeduplication enabled or MessageDeduplicationId provided explicitly",
            )),
            _ => Ok(()),
        }
    }
}

fn check_characters(text: &str) -> Result<(), SqsError> {
    match text.chars().find(|c| (*c < ' ' && !matches!(c, '\t' | '\n' | '\r')) || matches!(c, '\u{fffe}' | '\u{ffff}'))
    {
        Some(c) => Err(SqsError::new(
            "InvalidMessageContents",
            format!("Invalid binary character '#x{:X}' was found.", c as u32),
        )),
        None => Ok(()),
    }
}

fn check_attribute(name: &str, attribute: &Attribute) -> Result<(), SqsError> {
    let invalid = |reason| Err(SqsError::invalid("MessageAttributes", name, reason));
    let legal =
        |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
    let reserved = ["aws.", "amazon."].iter().any(|prefix| name.to_ascii_lowercase().starts_with(prefix));
    if name.len() > 256 || reserved || !name.split('.').all(legal) {
        return invalid("The attribute's name is not allowed");
    }
    match (attribute.data_type.split('.').next(), &attribute.string_value, &attribute.binary_value) {
        (Some("String"), Some(text), None) if !text.is_empty() => check_characters(text),
        (Some("Number"), Some(text), None) if text.parse::<f64>().is_ok_and(f64::is_finite) => Ok(()),
        (Some("Binary"), None, Some(_)) if !attribute.bytes().is_empty() => Ok(()),
        _ => invalid("An attribute needs the type String, Number or Binary, and a non-empty value of that type"),
    }
}
