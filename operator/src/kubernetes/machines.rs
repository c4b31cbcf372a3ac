//! The Kubernetes nodes, and which of them a volume can be used on.

use k8s_openapi::api::core::v1::{Node, NodeSelectorRequirement, NodeSelectorTerm, PersistentVolume};

use super::objects::{HOST_LABEL, Labels};

/// The autoscalers mark a machine that they drain with these, and do not cordon it.
const DRAIN_TAINTS: [&str; 2] = ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"];
const NAME_FIELD: &str = "metadata.name";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Machine {
    pub labels: Labels,
    /// The one most likely to be reachable from outside.
    pub address: Option<String>,
    pub is_ready: bool,
    pub is_cordoned: bool,
}

impl Machine {
    pub(super) fn of(node: Node) -> Self {
        let (spec, status) = (node.spec.unwrap_or_default(), node.status.unwrap_or_default());
        let of_type =
            |type_| status.addresses.iter().flatten().find(|it| it.type_ == type_).map(|it| it.address.clone());
        Self {
            labels: node.metadata.labels.unwrap_or_default(),
            address: ["ExternalDNS", "ExternalIP", "InternalIP"].into_iter().find_map(of_type),
            is_ready: status.conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status == "True"),
            is_cordoned: spec.unschedulable == Some(true)
                || spec.taints.iter().flatten().any(|taint| DRAIN_TAINTS.contains(&taint.key.as_str())),
        }
    }

    pub(super) fn takes_pods(&self) -> bool {
        self.is_ready && !self.is_cordoned
    }
}

/// A volume's node affinity. `None` allows every machine.
#[derive(Clone, Debug, Default)]
pub(super) struct Tether(Option<Vec<NodeSelectorTerm>>);

impl Tether {
    pub(super) fn of(volume: PersistentVolume) -> Self {
        Self(volume.spec.and_then(|spec| Some(spec.node_affinity?.required?.node_selector_terms)))
    }

    pub(super) fn allows(&self, name: &str, machine: &Machine) -> bool {
        let fits = |term: &NodeSelectorTerm| {
            term.match_expressions.iter().flatten().all(|it| holds(it, machine.labels.get(&it.key).map(String::as_str)))
                && term.match_fields.iter().flatten().all(|it| holds(it, Some(name)))
        };
        self.0.as_ref().is_none_or(|terms| terms.iter().any(fits))
    }

    /// Whether it names machines. A zone that has none may be about to get one.
    pub(super) fn is_local(&self) -> bool {
        let terms = self.0.iter().flatten();
        let mut requirements = terms.flat_map(|term| term.match_expressions.iter().chain(&term.match_fields).flatten());
        requirements.any(|it| it.operator == "In" && [HOST_LABEL, NAME_FIELD].contains(&it.key.as_str()))
    }
}

/// Any other comparison counts as met, which errs on the side of keeping the volume.
fn holds(requirement: &NodeSelectorRequirement, value: Option<&str>) -> bool {
    let is_listed = requirement.values.iter().flatten().any(|listed| Some(listed.as_str()) == value);
    match requirement.operator.as_str() {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        _ => true,
    }
}
