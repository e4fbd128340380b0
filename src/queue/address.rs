//! Works out a queue's URL, Region and endpoint from what a binding says of it.

use url::Url;

use crate::api::field::Invalid;
use crate::api::field::http_url;
use crate::api::spec::QueueRef;

/// Each partition: how its Regions start, and the DNS suffixes of its plain and its dual-stack endpoints.
const PARTITIONS: [(&str, &str, &str, &str); 8] = [
    ("aws-us-gov", "us-gov-", "amazonaws.com", "api.aws"),
    ("aws-cn", "cn-", "amazonaws.com.cn", "api.amazonwebservices.com.cn"),
    ("aws-eusc", "eusc-", "amazonaws.eu", "api.amazonwebservices.eu"),
    ("aws-iso", "us-iso-", "c2s.ic.gov", "api.aws.ic.gov"),
    ("aws-iso-b", "us-isob-", "sc2s.sgov.gov", "api.aws.scloud"),
    ("aws-iso-e", "eu-isoe-", "cloud.adc-e.uk", "api.cloud-aws.adc-e.uk"),
    ("aws-iso-f", "us-isof-", "csp.hci.ic.gov", "api.aws.hci.ic.gov"),
    ("aws", "", "amazonaws.com", "api.aws"),
];

pub fn partition_of(region: &str) -> &'static str {
    PARTITIONS.iter().find(|(_, start, ..)| region.starts_with(start)).map_or("aws", |(name, ..)| name)
}

pub fn dns_suffix_of(region: &str) -> &'static str {
    let known = PARTITIONS.iter().find(|(_, start, ..)| region.starts_with(start));
    known.map_or("amazonaws.com", |(_, _, suffix, _)| suffix)
}

/// The Region of `queue.amazonaws.com`, and the one that emulators assume.
pub const DEFAULT_REGION: &str = "us-east-1";

#[derive(Clone, Debug, PartialEq)]
pub struct QueueAddress {
    pub name: String,
    pub url: String,
    pub region: String,
    /// Where calls go, when not to the SDK's own choice for the Region.
    pub endpoint: Option<String>,
}

impl QueueAddress {
    pub fn parse(queue: &QueueRef) -> Result<Self, Invalid> {
        let region = queue.region.as_deref();
        if region.is_some_and(|region| !is_host_label(region)) {
            return Err(Invalid::new("queue.region", "must be a Region's code, such as eu-west-1"));
        }
        let mut address = match (&queue.url, &queue.arn) {
            (Some(url), None) => Self::from_url(&http_url("queue.url", url)?, region)?,
            (None, Some(arn)) => Self::from_arn(arn)?,
            _ => return Err(Invalid::new("queue", "set exactly one of url and arn")),
        };
        if region.is_some_and(|region| region != address.region) {
            let problem =
                format!("the queue's address is in {}; remove region, or correct the address", address.region);
            return Err(Invalid::new("queue.region", problem));
        }
        if let Some(endpoint) = &queue.endpoint {
            address.endpoint = Some(http_url("queue.endpoint", endpoint)?.as_str().trim_end_matches('/').into());
        }
        Ok(address)
    }

    pub fn is_fifo(&self) -> bool {
        self.name.ends_with(".fifo")
    }

    /// Another queue. With no endpoint of its own, it is reached as this one is: in the same Region,
    /// or on an emulator, which has all of them.
    pub fn neighbour(&self, queue: &QueueRef) -> Result<Self, Invalid> {
        let other = Self::parse(queue)?;
        let base = self.url.rsplitn(3, '/').last().unwrap_or_default();
        Ok(match &self.endpoint {
            Some(_) if other.endpoint.is_none() && (other.region == self.region || self.is_emulated()) => Self {
                url: format!("{base}/{}/{}", other.account(), other.name),
                endpoint: self.endpoint.clone(),
                ..other
            },
            _ => other,
        })
    }

    pub fn neighbour_by_arn(&self, arn: &str) -> Result<Self, Invalid> {
        self.neighbour(&QueueRef { arn: Some(arn.into()), ..QueueRef::default() })
    }

    /// Whether the two are one queue, by whichever host each is reached.
    pub fn is_same_queue(&self, other: &Self) -> bool {
        (&self.region, self.account(), &self.name) == (&other.region, other.account(), &other.name)
    }

    pub fn arn(&self) -> String {
        format!("arn:{}:sqs:{}:{}:{}", partition_of(&self.region), self.region, self.account(), self.name)
    }

    pub fn account(&self) -> &str {
        self.url.rsplit('/').nth(1).unwrap_or_default()
    }

    /// How to tell another process of this queue. It gets an endpoint only for an emulator.
    pub fn reference(&self) -> QueueRef {
        match self.emulator() {
            None => QueueRef { arn: Some(self.arn()), ..QueueRef::default() },
            endpoint => {
                QueueRef { url: Some(self.url.clone()), region: Some(self.region.clone()), endpoint, arn: None }
            }
        }
    }

    /// The queue's endpoint, if that is an emulator's.
    pub fn emulator(&self) -> Option<String> {
        self.endpoint.clone().filter(|_| self.is_emulated())
    }

    fn is_emulated(&self) -> bool {
        let is_aws = |endpoint: &String| {
            PARTITIONS.iter().any(|(.., plain, dual)| endpoint.ends_with(plain) || endpoint.ends_with(dual))
        };
        self.endpoint.as_ref().is_some_and(|endpoint| !is_aws(endpoint))
    }

    fn from_arn(arn: &str) -> Result<Self, Invalid> {
        let malformed = || Invalid::new("queue.arn", "must look like arn:aws:sqs:eu-west-1:111122223333:NAME");
        let ["arn", partition, "sqs", region, account, name] = arn.split(':').collect::<Vec<_>>()[..] else {
            return Err(malformed());
        };
        let (.., suffix, _) = PARTITIONS.iter().find(|(known, ..)| *known == partition).ok_or_else(malformed)?;
        if !is_host_label(region) || !is_host_label(account) || account.parse::<u64>().is_err() {
            return Err(malformed());
        }
        Ok(Self {
            name: queue_name("queue.arn", name)?,
            url: format!("https://sqs.{region}.{suffix}/{account}/{name}"),
            region: region.into(),
            endpoint: None,
        })
    }

    fn from_url(url: &Url, given_region: Option<&str>) -> Result<Self, Invalid> {
        let path: Vec<_> = url.path().trim_matches('/').split('/').collect();
        let malformed = || Invalid::new("queue.url", "must end in /ACCOUNT/NAME, as `aws sqs get-queue-url` prints it");
        let ([.., account, name], None) = (&path[..], url.query()) else { return Err(malformed()) };
        let host = url.host_str().unwrap_or_default();
        let labels_before =
            |suffix: &str| Some(host.strip_suffix(suffix)?.strip_suffix('.')?.split('.').collect::<Vec<_>>());
        let plain = PARTITIONS.iter().find_map(|(.., suffix, _)| labels_before(suffix));
        let dual_stack = PARTITIONS.iter().find_map(|(.., suffix)| labels_before(suffix));

        let origin = Some(url.origin().ascii_serialization());
        let (region, endpoint) = match (plain.as_deref(), dual_stack.as_deref()) {
            (Some(["sqs", region] | [region, "queue"]), _) => (*region, None),
            (Some(["queue"]), _) => (DEFAULT_REGION, None),
            // FIPS, dual-stack and VPC endpoints: the host was chosen on purpose.
            (Some([.., "sqs" | "sqs-fips", region] | [.., "sqs" | "sqs-fips", region, "vpce"]), _)
            | (_, Some([.., "sqs" | "sqs-fips", region] | [.., "sqs" | "sqs-fips", region, "vpce"])) => {
                (*region, origin)
            }
            _ => (given_region.or_else(|| emulated_region(host, &path)).unwrap_or(DEFAULT_REGION), origin),
        };
        // Both go into the ARN, where a star would widen an IAM policy.
        if !is_host_label(account) || !is_host_label(region) {
            return Err(malformed());
        }
        Ok(Self {
            name: queue_name("queue.url", name)?,
            url: url.as_str().trim_end_matches('/').into(),
            region: region.into(),
            endpoint,
        })
    }
}

/// LocalStack shows the Region in the host or in the path, by configuration.
fn emulated_region<'a>(host: &'a str, path: &[&'a str]) -> Option<&'a str> {
    let looks_like_region = |part: &&str| match part.split('-').collect::<Vec<_>>()[..] {
        [area, _, .., number] => area.len() == 2 && number.parse::<u8>().is_ok(),
        _ => false,
    };
    match (&host.split('.').collect::<Vec<_>>()[..], path) {
        (["sqs", region, ..] | [region, "queue", ..], _) | (_, ["queue", region, _, _]) => {
            Some(*region).filter(looks_like_region)
        }
        _ => None,
    }
}

pub fn is_host_label(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
}

pub fn is_queue_name(name: &str) -> bool {
    let stem = name.strip_suffix(".fifo").unwrap_or(name);
    !stem.is_empty() && name.len() <= 80 && stem.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
}

fn queue_name(field: &str, name: &str) -> Result<String, Invalid> {
    if is_queue_name(name) {
        return Ok(name.into());
    }
    Err(Invalid::new(field, format!("{name:?} is not a queue name: up to 80 letters, digits, hyphens and underscores")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_url(url: &str) -> QueueAddress {
        QueueAddress::parse(&QueueRef { url: Some(url.into()), ..QueueRef::default() }).unwrap()
    }

    #[test]
    fn the_sdk_picks_the_endpoint_of_plain_and_legacy_hosts() {
        for (host, region) in [
            ("sqs.eu-west-1.amazonaws.com", "eu-west-1"),
            ("sqs.cn-north-1.amazonaws.com.cn", "cn-north-1"),
            ("sqs.eusc-de-east-1.amazonaws.eu", "eusc-de-east-1"),
            ("sqs.us-isob-east-1.sc2s.sgov.gov", "us-isob-east-1"),
            ("queue.amazonaws.com", "us-east-1"),
            ("ap-south-1.queue.amazonaws.com", "ap-south-1"),
        ] {
            let address = of_url(&format!("https://{host}/111122223333/orders"));
            assert_eq!((address.region.as_str(), address.endpoint, address.name.as_str()), (region, None, "orders"));
        }
    }

    #[test]
    fn every_other_host_is_its_own_endpoint() {
        for (origin, path, region) in [
            ("https://sqs-fips.us-east-2.amazonaws.com", "/1/q", "us-east-2"),
            ("https://sqs.eu-west-1.api.aws", "/1/q", "eu-west-1"),
            ("https://sqs.cn-north-1.api.amazonwebservices.com.cn", "/1/q", "cn-north-1"),
            ("https://sqs.us-iso-east-1.api.aws.ic.gov", "/1/q", "us-iso-east-1"),
            ("https://vpce-0a1b-2c3d.sqs.eu-west-2.vpce.amazonaws.com", "/1/q", "eu-west-2"),
            ("http://sqs.eu-west-3.localhost.localstack.cloud:4566", "/000000000000/q", "eu-west-3"),
            ("http://localhost:4566", "/queue/sa-east-1/000000000000/q", "sa-east-1"),
            ("http://sqs.default.svc:9324", "/queue/q", "us-east-1"),
            ("http://[::1]:9324", "/000000000000/q/", "us-east-1"),
            ("https://sqs.eu-west-1.notamazonaws.com", "/1/q", "eu-west-1"),
        ] {
            let address = of_url(&format!("{origin}{path}"));
            assert_eq!((address.region.as_str(), address.endpoint.as_deref()), (region, Some(origin)));
            assert_eq!(address.name, "q");
        }
    }

    #[test]
    fn an_arn_names_the_same_queue_as_its_url_in_every_partition() {
        for (partition, _, suffix, _) in PARTITIONS {
            let arn = Some(format!("arn:{partition}:sqs:xx-east-1:111122223333:orders.fifo"));
            let address = QueueAddress::parse(&QueueRef { arn, ..QueueRef::default() }).unwrap();
            assert_eq!(address, of_url(&format!("https://sqs.xx-east-1.{suffix}/111122223333/orders.fifo")));
            assert!(address.is_fifo());
        }
    }
}
