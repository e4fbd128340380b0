//! Finds the port to call on a binding's Service.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Service, ServicePort};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use crate::api::spec::{Routing, Scheme, ServiceRef};
use crate::assignment;
use crate::report::{Problem, Reason};
use crate::target::Endpoints;

pub fn port(
    wanted: &ServiceRef,
    routing: Routing,
    service: Option<&Service>,
) -> Result<assignment::ServicePort, Problem> {
    let name = &wanted.name;
    let Some(spec) = service.and_then(|service| service.spec.as_ref()) else {
        let message =
            format!("Service {name} does not exist in this namespace; create it, or correct target.service.name");
        return Err(Problem::new(Reason::ServiceNotFound, message));
    };
    let is_tcp = |port: &&ServicePort| port.protocol.as_deref().is_none_or(|protocol| protocol == "TCP");
    let ports: Vec<_> = spec.ports.iter().flatten().filter(is_tcp).collect();
    let found = match &wanted.port {
        Some(IntOrString::Int(number)) => ports.iter().find(|port| port.port == *number),
        Some(IntOrString::String(text)) => {
            ports.iter().find(|port| port.name.as_ref() == Some(text) || port.port.to_string() == *text)
        }
        None => ports.first().filter(|_| ports.len() == 1),
    };
    let no_port = |what: String| Problem::new(Reason::PortNotFound, format!("Service {name} {what}"));
    let is_alias = spec.type_.as_deref() == Some("ExternalName");
    if is_alias && routing == Routing::Pods {
        return Err(no_port("is an ExternalName, which has no pods; use routing: Service".into()));
    }
    let is_headless = spec.cluster_ip.as_deref() == Some("None") && routing == Routing::Service;
    let number = match (found, &wanted.port) {
        // A headless Service's name leads straight to its pods.
        (Some(port), _) if is_headless => match &port.target_port {
            Some(IntOrString::Int(number)) => *number,
            None => port.port,
            Some(IntOrString::String(_)) => {
                return Err(no_port("is headless and has a named targetPort; give it a number or a cluster IP".into()));
            }
        },
        (Some(port), _) => port.port,
        // An ExternalName Service need not list its ports.
        (None, Some(IntOrString::Int(number))) if is_alias => *number,
        (None, None) if is_alias => {
            if wanted.scheme == Scheme::Https {
                443
            } else {
                80
            }
        }
        (None, _) => {
            let describe = |port: &&ServicePort| port.name.clone().unwrap_or_else(|| port.port.to_string());
            let choices = ports.iter().map(describe).collect::<Vec<_>>().join(", ");
            return Err(no_port(format!("has the TCP ports [{choices}]; set target.service.port to one of them")));
        }
    };
    let number = u16::try_from(number).map_err(|_| no_port(format!("has the impossible port {number}; correct it")))?;
    // Renaming a port should not replace pollers that do not use the name.
    let name = found.and_then(|port| port.name.clone()).filter(|_| routing == Routing::Pods).unwrap_or_default();
    Ok(assignment::ServicePort { number, name })
}

/// Whether the Service is one that has pods, and none of them is ready.
pub fn has_no_endpoints(service: &Service, slices: &[Arc<EndpointSlice>]) -> bool {
    let is_alias = service.spec.as_ref().is_some_and(|spec| spec.external_name.is_some());
    !is_alias && !slices.iter().flat_map(|slice| &slice.endpoints).any(Endpoints::is_ready)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn the_port_is_found_by_name_by_number_or_as_the_only_one() {
        let web = json!({"name": "web", "port": 80, "targetPort": 8080});
        let two = json!({"ports": [web, {"name": "admin", "port": 9000}]});
        for (wanted, spec, expected) in [
            (json!(null), json!({"ports": [web, {"port": 53, "protocol": "UDP"}]}), Ok(80)),
            (json!("admin"), two.clone(), Ok(9000)),
            (json!(80), two.clone(), Ok(80)),
            (json!(null), two.clone(), Err(Reason::PortNotFound)),
            (json!(8080), two, Err(Reason::PortNotFound)),
            (json!("web"), json!({"clusterIP": "None", "ports": [web]}), Ok(8080)),
            (json!(null), json!({"type": "ExternalName"}), Ok(80)),
            (json!(8443), json!({"type": "ExternalName"}), Ok(8443)),
            (json!(80), json!(null), Err(Reason::ServiceNotFound)),
        ] {
            let reference = from_value(json!({"name": "orders", "port": wanted})).unwrap();
            let service = from_value(json!({"spec": spec})).unwrap();
            let found = port(&reference, Routing::Service, Some(&service)).map(|port| port.number);
            assert_eq!(found.map_err(|problem| problem.reason), expected, "{wanted} {spec}");
        }
    }
}
