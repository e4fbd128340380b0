//! Imports between the crate's modules point one way.

use std::path::{Path, PathBuf};

/// A module may import only from the layers before its own.
const LAYERS: [&[&str]; 9] = [
    &["backoff", "documents", "filter", "mounts", "report", "trace_context"],
    &["api", "scaling"],
    &["assignment", "queue"],
    &["emulator", "s3", "settings"],
    &["import", "target", "telemetry"],
    &["controller", "host", "poller"],
    &["dlq", "supervisor"],
    &["cli"],
    &["lib", "main"],
];

fn layer_of(module: &str) -> usize {
    LAYERS.iter().position(|layer| layer.contains(&module)).unwrap_or_else(|| panic!("{module} is in no layer"))
}

fn files_in(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files_in(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}

/// The modules that follow `crate::`, alone or in braces.
fn imports(text: &str) -> Vec<&str> {
    let paths = text.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split('}').next().unwrap().split(',').map(str::trim).collect(),
        None => vec![rest],
    });
    paths
        .map(|path| {
            path.split(|character: char| !character.is_ascii_alphanumeric() && character != '_').next().unwrap()
        })
        .collect()
}

#[test]
fn no_module_imports_from_its_own_layer_or_a_later_one() {
    let (mut checked, mut wrong) = (0, Vec::new());
    for file in files_in("src".as_ref()) {
        let module = Path::new(file.iter().nth(1).unwrap()).file_stem().unwrap().to_str().unwrap();
        let text = std::fs::read_to_string(&file).unwrap();
        for imported in imports(&text).into_iter().filter(|imported| *imported != module) {
            checked += 1;
            if layer_of(imported) >= layer_of(module) {
                wrong.push(format!("{} imports {imported}", file.display()));
            }
        }
    }
    assert!(checked > 100 && wrong.is_empty(), "{wrong:#?}");
}
