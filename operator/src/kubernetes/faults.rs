//! Says why a Pod does not run, in words that stay the same from one of the kubelet's attempts to the next.

use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};

const PULL_FAILURES: [&str; 4] = ["ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"];
const STARTING: [&str; 2] = ["ContainerCreating", "PodInitializing"];

/// The rest of a sentence about the Pod.
pub(super) fn fault(status: &PodStatus) -> Option<String> {
    let refusal = status.conditions.iter().flatten().find(|it| it.reason.as_deref() == Some("Unschedulable"));
    let mut containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let refusal = refusal.map(|it| format!("fits on no machine: {}", it.message.as_deref().unwrap_or_default()));
    refusal.or_else(|| containers.find_map(of_container))
}

fn of_container(container: &ContainerStatus) -> Option<String> {
    let (state, image) = (container.state.as_ref().filter(|_| !container.ready)?, &container.image);
    let waiting = state.waiting.as_ref().and_then(|it| Some((it.reason.as_deref()?, it.message.as_deref())));
    let ended = state.terminated.as_ref().or(container.last_state.as_ref().and_then(|it| it.terminated.as_ref()));
    match (waiting, ended) {
        (Some((reason, _)), _) if PULL_FAILURES.contains(&reason) => Some(format!("cannot pull the image {image}")),
        // One exit may be a single event.
        (_, Some(end)) if container.restart_count > 0 && state.running.is_none() => {
            let reason = end.reason.as_deref().unwrap_or("Error");
            Some(format!("keeps exiting with code {} ({reason}) on the image {image}", end.exit_code))
        }
        (Some((reason, message)), None) if !STARTING.contains(&reason) => {
            Some(format!("cannot start: {}", message.unwrap_or(reason)))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_failure_that_lasts_is_a_fault() {
        let (waiting, killed) =
            (|reason| json!({"waiting": {"reason": reason}}), json!({"exitCode": 137, "reason": "OOMKilled"}));
        let cases = [
            (waiting("ContainerCreating"), 0, None),
            (waiting("ErrImagePull"), 0, Some("cannot pull the image x:1")),
            (waiting("ImagePullBackOff"), 0, Some("cannot pull the image x:1")),
            (waiting("CreateContainerConfigError"), 0, Some("cannot start: CreateContainerConfigError")),
            (json!({"terminated": killed}), 0, None),
            (json!({"running": {}}), 1, None),
            (waiting("CrashLoopBackOff"), 1, Some("keeps exiting with code 137 (OOMKilled) on the image x:1")),
        ];
        for (state, restarts, expected) in cases {
            let last = json!({"terminated": (restarts > 0).then_some(&killed)});
            let container = json!({"image": "x:1", "state": state, "lastState": last, "restartCount": restarts});
            let status = serde_json::from_value(json!({"containerStatuses": [container]})).unwrap();
            assert_eq!(fault(&status).as_deref(), expected, "{state}");
        }
    }
}
