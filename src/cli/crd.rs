//! `sqs-bridge crd`

pub fn run() -> anyhow::Result<()> {
    super::print(&serde_saphyr::to_string(&crate::api::crd())?)
}
