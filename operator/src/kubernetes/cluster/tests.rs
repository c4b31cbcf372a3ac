//! What the loops for Pods and volumes make of a snapshot.

use std::sync::Arc;
use std::time::Duration;

use ballast_control::{Moment, NodeId};
use ballast_crds::ZONE_LABEL;
use ballast_plan::coordinator::Observation;
use ballast_plan::disruption::{Presence, Standing, standings};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::judge::tests::{settled, with_facts};
use super::replacement::{Loss, Losses};
use super::runners::Spells;
use super::{growth, recipes};
use crate::kubernetes::claims::Claim;
use crate::kubernetes::fixtures::{claim_mut, cluster, installation, machine_mut, pod_mut, running, slot};
use crate::kubernetes::machines::Tether;
use crate::kubernetes::objects::{self, HOST_LABEL};
use crate::kubernetes::snapshot::{Life, Snapshot};

fn at(second: u64) -> Moment {
    Moment(0) + Duration::from_secs(second)
}

fn time(second: u64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_secs(second as i64)
}

/// Of node 0.
fn standing(spells: &mut Spells, snapshot: &Snapshot, observation: &Observation, second: u64) -> Standing {
    let runners =
        with_facts(snapshot, observation, |facts, _| spells.runners(facts, &[slot(0)], at(second), time(second)));
    standings(runners, observation).remove(0)
}

#[test]
fn what_was_heard_of_an_earlier_pod_does_not_count_for_its_successor() {
    let steps = [
        (0, "a", "10.0.0.0", Life::Ready, Presence::Arriving),
        (2, "a", "10.0.0.0", Life::Ready, Presence::Steady),
        (4, "a", "10.0.0.0", Life::Ready, Presence::Rested),
        (5, "b", "10.0.0.0", Life::Ready, Presence::Arriving),
        (9, "b", "10.0.0.0", Life::NotReady, Presence::Arriving),
        (10, "b", "10.0.0.0", Life::Terminating, Presence::Gone),
        (11, "c", "10.0.0.9", Life::NotReady, Presence::Down),
        (50, "c", "10.0.0.9", Life::Ready, Presence::Unreached),
    ];
    let (mut snapshot, mut spells) = (running(1), Spells::default());
    let observation = settled(&snapshot);
    for (second, uid, ip, life, expected) in steps {
        let pod = pod_mut(&mut snapshot, "demo-0");
        (pod.uid, pod.ip, pod.life) = (uid.into(), Some(ip.into()), life);
        let runner = standing(&mut spells, &snapshot, &observation, second).runner;
        assert_eq!((runner.presence, runner.fault.is_some()), (expected, second == 50), "at {second} s");
    }
}

#[test]
fn a_pod_is_restarted_once_for_a_file_system_that_does_not_grow_online() {
    for (created, now, expected) in [(0, 200, false), (0, 300, true), (250, 900, false)] {
        let mut snapshot = running(1);
        pod_mut(&mut snapshot, "demo-0").created_at = Some(time(created));
        claim_mut(&mut snapshot, "data-demo-0").grown_at = Some(time(100));
        assert_eq!(
            standing(&mut Spells::default(), &snapshot, &settled(&snapshot), now).runner.awaits_remount,
            expected
        );
    }
}

#[test]
fn only_a_lost_machine_or_volume_is_a_loss() {
    let cases = [
        ("", HOST_LABEL, None),
        ("cordoned", HOST_LABEL, None),
        ("pending", HOST_LABEL, None),
        ("podless removed", HOST_LABEL, None),
        ("dead", HOST_LABEL, Some(Loss::MachineDown)),
        ("removed", HOST_LABEL, Some(Loss::MachineGone)),
        ("claimless", HOST_LABEL, Some(Loss::ClaimGone)),
        ("lost", HOST_LABEL, Some(Loss::VolumeGone)),
        ("pending removed", HOST_LABEL, Some(Loss::VolumeMachineGone)),
        ("pending removed", ZONE_LABEL, Some(Loss::VolumeOutOfReach)),
        ("pending dead", HOST_LABEL, Some(Loss::VolumeOutOfReach)),
        ("pending cordoned", HOST_LABEL, Some(Loss::VolumeOutOfReach)),
        ("pending cordoned alone", HOST_LABEL, None),
    ];
    for (words, key, expected) in cases {
        let (mut snapshot, has) = (running(2), |word| words.split(' ').any(|it| it == word));
        let mut observation = settled(&snapshot);
        observation.nodes.remove(&NodeId(0));
        let pod = pod_mut(&mut snapshot, "demo-0");
        pod.life = Life::NotReady;
        pod.machine.take_if(|_| has("pending"));
        let machine = machine_mut(&mut snapshot, "machine-0");
        machine.labels.insert(key.into(), "home".into());
        (machine.is_ready, machine.is_cordoned) = (!has("dead"), has("cordoned"));
        machine_mut(&mut snapshot, "machine-1").is_cordoned = has("alone");
        claim_mut(&mut snapshot, "data-demo-0").is_lost = has("lost");
        Arc::make_mut(&mut snapshot.machines).retain(|name, _| !(has("removed") && name == "machine-0"));
        snapshot.claims.retain(|_, _| !has("claimless"));
        snapshot.pods.retain(|_, _| !has("podless"));
        let terms = json!([{"matchExpressions": [{"key": key, "operator": "In", "values": ["home"]}]}]);
        let tether =
            Tether::of(objects::typed(json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}})));
        let node = standing(&mut Spells::default(), &snapshot, &observation, 0);
        assert_eq!(Loss::of(&node, snapshot.cluster().unwrap(), &snapshot, Some(&tether)), expected, "{words} {key}");
    }
}

#[test]
fn the_wait_for_a_lost_machine_begins_again_when_it_returns() {
    let (snapshot, mut losses) = (running(1), Losses::default());
    let node = standing(&mut Spells::default(), &snapshot, &settled(&snapshot), 0);
    let down = Some(Loss::MachineDown);
    for (second, loss, expected) in [(0, down, false), (299, None, false), (300, down, false), (600, down, true)] {
        assert_eq!(losses.is_due(&node, loss, snapshot.cluster().unwrap(), at(second)), expected, "at {second} s");
    }
}

#[test]
fn a_claim_that_differs_from_the_spec_is_named() {
    let failed = json!([{"type": "ControllerResizeError", "status": "True", "message": "no room"}]);
    let cases = [
        ("1181116006400m", "2Gi", json!([]), None),
        ("1Gi", "100Gi", json!([]), Some("VolumesGrowing")),
        ("1181116006400m", "1Gi", json!([]), Some("VolumesGrowing")),
        ("1181116006400m", "1Gi", failed, Some("VolumeCannotGrow")),
        ("2Gi", "2Gi", json!([]), Some("VolumeCannotShrink")),
    ];
    let cluster = cluster(json!({"nodes": 1, "storage": {"size": "1.1Gi"}}));
    for (requested, capacity, conditions, expected) in cases {
        let (mut snapshot, mut claim) = (running(1), json!(objects::claim(&cluster, &slot(0))));
        claim["spec"]["resources"]["requests"]["storage"] = json!(requested);
        claim["status"] = json!({"capacity": {"storage": capacity}, "conditions": conditions});
        *claim_mut(&mut snapshot, "data-demo-0") = Claim::of(objects::typed(claim)).unwrap();
        let reason = growth::finding(&cluster, &snapshot, &[slot(0)]).map(|finding| finding.reason);
        assert_eq!(reason.as_deref(), expected, "{requested} of {capacity}");
    }
}

#[test]
fn a_pod_is_made_again_as_it_last_ran() {
    let (good, bad) = (cluster(json!({"nodes": 1, "image": "good"})), cluster(json!({"nodes": 1, "image": "bad"})));
    let mut claim = objects::claim(&good, &slot(0));
    assert_eq!(recipes::proven_pod(&claim, &bad, &slot(0), &installation(), None), None);
    claim.metadata.annotations = Some([(recipes::RECIPE.to_owned(), recipes::recipe(&good, &installation()))].into());
    let upgraded = objects::Installation { pull_policy: "Never".into(), ..installation() };
    let pod = recipes::proven_pod(&claim, &bad, &slot(0), &upgraded, None);
    assert_eq!(pod, Some(objects::pod(&good, &slot(0), &installation(), None)));
}
