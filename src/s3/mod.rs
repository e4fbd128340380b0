//! Opens an S3 bucket, in whichever Region it is, with the credentials that the AWS SDK finds.

mod buckets;
mod credentials;
pub mod payloads;

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::{ClientOptions, RetryConfig};

pub use self::buckets::Buckets;
pub use self::credentials::Credentials;
use crate::queue::{dns_suffix_of, is_host_label};

const DEADLINE: Duration = Duration::from_secs(10);

/// Where to ask for a bucket.
pub struct Place {
    pub region: String,
    /// The endpoint of an emulator that stands in for all of AWS, unless a variable names one for S3.
    pub emulator: Option<String>,
}

/// Asks S3 for the bucket's Region, which may be any other of the same partition.
pub async fn open_bucket(
    name: &str,
    place: &Place,
    credentials: Arc<Credentials>,
    client: ClientOptions,
    retry: RetryConfig,
) -> anyhow::Result<AmazonS3> {
    let endpoint = |region: &str| endpoint(region, place.emulator.clone());
    let http = reqwest::Client::builder().timeout(DEADLINE).redirect(reqwest::redirect::Policy::none()).build()?;
    // The header is there even when the request is refused, so it needs no signature.
    let reply = http.head(format!("{}/{name}", endpoint(&place.region))).send().await?;
    let region = reply.headers().get("x-amz-bucket-region").and_then(|region| region.to_str().ok());
    let region = region.filter(|region| is_host_label(region)).unwrap_or(&place.region);
    let bucket = AmazonS3Builder::from_env()
        .with_bucket_name(name)
        .with_region(region)
        .with_endpoint(endpoint(region))
        .with_credentials(credentials)
        // Plain HTTP is used only with an endpoint that asks for it.
        .with_client_options(client.with_allow_http(true))
        .with_retry(retry);
    Ok(bucket.build()?)
}

fn endpoint(region: &str, emulator: Option<String>) -> String {
    let variables = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"];
    let given = variables.into_iter().find_map(|name| std::env::var(name).ok().filter(|url| !url.is_empty()));
    given.or(emulator).map_or_else(
        || format!("https://s3.{region}.{}", dns_suffix_of(region)),
        |url| url.trim_end_matches('/').into(),
    )
}
