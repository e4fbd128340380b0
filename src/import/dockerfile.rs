//! The Dockerfile that turns a zip function into an image, on AWS's base image for its runtime.

use anyhow::{Context, Result};
use serde_json::json;

use super::function::Function;

pub fn write(function: &Function, image: &str) -> Result<String> {
    let base = function.runtime.as_deref().and_then(base_image);
    let base = base.context("its function has no Runtime that names a base image; export it again")?;
    let (architecture, command) = (function.architecture(), json!([function.handler]));
    Ok(format!(
        "# Unpack the function's zip file into code/ beside this file. Then, in this folder:\n\
         #   docker build --platform linux/{architecture} --tag {image} --push .\n\
         FROM public.ecr.aws/lambda/{base}\n\
         COPY code/ /var/task/\n\
         CMD {command}\n"
    ))
}

/// The name and tag, such as `nodejs:22` for `nodejs22.x`.
fn base_image(runtime: &str) -> Option<String> {
    if !runtime.chars().all(|c| c.is_ascii_alphanumeric() || c == '.') {
        return None;
    }
    if runtime == "provided" {
        return Some("provided:alami".into());
    }
    let languages = ["python", "nodejs", "java", "dotnet", "ruby", "go", "provided"];
    let (language, version) = languages.into_iter().find_map(|name| Some((name, runtime.strip_prefix(name)?)))?;
    Some(format!("{language}:{}", version.trim_start_matches('.').trim_end_matches(".x")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_runtime_has_its_base_image() {
        for (runtime, image) in [
            ("python3.13", "python:3.13"),
            ("nodejs22.x", "nodejs:22"),
            ("java8.al2", "java:8.al2"),
            ("java21", "java:21"),
            ("dotnet8", "dotnet:8"),
            ("dotnetcore3.1", "dotnet:core3.1"),
            ("ruby3.4", "ruby:3.4"),
            ("go1.x", "go:1"),
            ("provided.al2023", "provided:al2023"),
            ("provided", "provided:alami"),
        ] {
            assert_eq!(base_image(runtime).as_deref(), Some(image));
        }
        assert_eq!(base_image("python3\nRUN true"), None);
    }
}
