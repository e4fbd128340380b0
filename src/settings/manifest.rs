//! Reads the QueueBindings in a YAML or JSON file, as `kubectl apply` would find them.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::Resource;
use serde_json::Value;

use super::Settings;
use crate::api::QueueBinding;
use crate::api::field::object_name;
use crate::api::names::MAX_LABEL_VALUE;
use crate::documents;

/// A valid binding from a manifest.
#[derive(Clone, Debug)]
pub struct Binding {
    pub namespace: String,
    pub name: String,
    pub settings: Settings,
}

impl Binding {
    pub fn is_chosen_by(&self, namespace: Option<&str>, name: Option<&str>) -> bool {
        namespace.is_none_or(|namespace| namespace == self.namespace) && name.is_none_or(|name| name == self.name)
    }
}

/// Reads a file, or standard input for `-`.
pub fn read(path: &Path) -> Result<Vec<Binding>> {
    read_all(&[path])
}

pub fn read_all(paths: &[impl AsRef<Path>]) -> Result<Vec<Binding>> {
    let name = |path: &_| AsRef::<Path>::as_ref(path).display().to_string();
    let mut all = Vec::new();
    for path in paths {
        all.extend(
            documents::read(path.as_ref()).and_then(|documents| bindings(&documents)).with_context(|| name(path))?,
        );
    }
    ensure!(
        !all.is_empty(),
        "{}: holds no object of kind QueueBinding",
        paths.iter().map(name).collect::<Vec<_>>().join(", ")
    );
    Ok(all)
}

pub fn check_namespace(name: &str) -> Result<()> {
    let is_label = object_name("", name).is_ok() && !name.contains('.') && name.len() <= MAX_LABEL_VALUE;
    ensure!(is_label, "{name:?} is not a namespace's name; use up to 63 lower-case letters, digits and hyphens");
    Ok(())
}

/// Objects of other kinds are passed over, so that one file can hold a whole application.
pub fn bindings(documents: &[Value]) -> Result<Vec<Binding>> {
    let (mut bindings, mut names) = (Vec::new(), HashSet::new());
    for object in documents.iter().flat_map(list_items).filter(|object| is_ours(object)) {
        let name = object["metadata"]["name"].as_str().context("a QueueBinding has no metadata.name; give it one")?;
        let binding = binding(name, object).with_context(|| format!("QueueBinding {}", name.escape_debug()))?;
        let is_new = names.insert((binding.namespace.clone(), name));
        ensure!(is_new, "QueueBinding {} appears twice; rename or remove one", name.escape_debug());
        bindings.push(binding);
    }
    Ok(bindings)
}

/// `kubectl get -o yaml` wraps several objects in a List.
fn list_items(document: &Value) -> &[Value] {
    document["items"].as_array().map_or(std::slice::from_ref(document), Vec::as_slice)
}

fn is_ours(object: &Value) -> bool {
    let in_our_group = |version: &str| version.starts_with(&*QueueBinding::group(&()));
    object["kind"] == *QueueBinding::kind(&()) || object["apiVersion"].as_str().is_some_and(in_our_group)
}

fn binding(name: &str, object: &Value) -> Result<Binding> {
    for (field, expected) in [("apiVersion", QueueBinding::api_version(&())), ("kind", QueueBinding::kind(&()))] {
        ensure!(object[field] == *expected, "{field}: must be {expected}");
    }
    object_name("name", name).map_err(|invalid| anyhow!("metadata.name: {}", invalid.problem))?;
    let mut unknown = None;
    let mut note_unknown = |path: serde_ignored::Path<'_>| {
        let path = path.to_string().replace(".?", "");
        if !["apiVersion", "kind"].contains(&path.as_str()) && !path.starts_with("status.") {
            unknown.get_or_insert(path);
        }
    };
    let parsed = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(object, &mut note_unknown));
    // A misspelt field often explains a missing one, so it is reported first.
    if let Some(path) = unknown {
        bail!("{}: unknown field; check its spelling and indentation", path.escape_debug());
    }
    let binding: QueueBinding = parsed.map_err(|error| anyhow!("{}: {}", error.path(), error.inner()))?;
    let namespace = binding.metadata.namespace.filter(|namespace| !namespace.is_empty()).unwrap_or("default".into());
    check_namespace(&namespace).context("metadata.namespace")?;
    Ok(Binding { namespace, name: name.into(), settings: Settings::check(&binding.spec)? })
}
