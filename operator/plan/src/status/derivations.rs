//! Derived collections: how far they have come, and what they have skipped.
//!
//! Conditions are stored in Kubernetes, so they give figures that keep changing only by their order of magnitude.

use ballast_control::catalog::{Catalog, Collection, Shard, ShardKind};
use ballast_control::messages::{Derivation, Halt, Skip, Skips};
use ballast_control::metrics::Sheet;
use ballast_crds::{Kind, Recovery};
use serde::{Deserialize, Serialize};

use super::report::{CATALOG_SPREADING, REBUILDING};
use super::{APPLIED, Finding, READY, ResourceReport, Status};
use crate::Declared;
use crate::coordinator::Observation;
use crate::layout::namespace_of;

const BUILDING: &str = "Building";
const LAGGING: &str = "Lagging";
const RECORDS_SKIPPED: &str = "RecordsSkipped";
/// A condition follows each skipped record up to this many.
const EXACT_SKIPS: u64 = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SourceStatus {
    /// `None` while it is deleted.
    pub topic: Option<String>,
    pub recovery: Recovery,
    /// Every shard serves reads.
    pub built: bool,
    /// The offsets that the furthest shard has yet to pass. `None` while a shard has not said.
    pub lag: Option<u64>,
    pub skipped: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_skipped: Option<SkipStatus>,
    /// Why it does not follow the topic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub halted: Option<String>,
    /// The copy that is being built for a changed source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<Box<SourceStatus>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SkipStatus {
    pub partition: u32,
    pub offset: u64,
    pub cause: String,
}

/// The readings of a collection's shards together.
pub(crate) struct Summary {
    pub sum: Derivation,
    /// Each shard that owns chunks has given one.
    pub is_reported: bool,
}

pub(crate) fn derivation_of(collection: &Collection, catalog: &Catalog, observation: &Observation) -> Summary {
    let (mut sum, mut is_reported) = (Derivation { is_built: true, ..Derivation::default() }, true);
    for group in catalog.chunks(collection).shards().into_iter().map(Shard::group) {
        let mut readings = observation.gauges.group(group).into_iter().flat_map(|reading| &reading.derivations);
        let reading = readings.find(|it| it.collection == collection.id);
        is_reported &= reading.is_some() && observation.groups.get(&group).is_some_and(|it| it.leader.is_some());
        let Some(reading) = reading else { continue };
        sum.is_built &= reading.is_built;
        sum.is_late |= reading.is_late;
        sum.lag = sum.lag.max(reading.lag);
        sum.skips.add(reading.skips.clone());
        sum.halt = sum.halt.or_else(|| reading.halt.clone());
    }
    Summary { sum, is_reported }
}

/// `None` for a collection that is not derived.
pub(super) fn source_status(collection: &Collection, observation: &Observation) -> Option<SourceStatus> {
    let (source, catalog) = (collection.source.as_ref()?, &observation.catalog);
    let Summary { sum, is_reported } = derivation_of(collection, catalog, observation);
    let skip = |Skip { partition, offset, cause, .. }| SkipStatus { partition, offset: offset.0, cause };
    Some(SourceStatus {
        topic: catalog.topics().find(|topic| topic.id == source.topic).map(|topic| topic.name.clone()),
        recovery: if collection.kind == ShardKind::Replay { Recovery::Replay } else { Recovery::Replicas },
        built: is_reported && sum.is_built,
        lag: is_reported.then_some(sum.lag),
        skipped: sum.skips.count,
        last_skipped: sum.skips.latest.map(skip),
        halted: sum.halt.map(|halt| explain(&halt).1),
        next: catalog.shadow_of(&collection.namespace).and_then(|it| source_status(it, observation)).map(Box::new),
    })
}

/// Adds what the shards say to the conditions of resources.
pub(super) fn judge(reports: &mut [ResourceReport], declared: &Declared, observation: &Observation) {
    let catalog = &observation.catalog;
    for resource in declared.collections.iter().filter(|it| it.spec.source.is_some()) {
        let (key, name) = (Kind::Collection.key(&resource.metadata), namespace_of(resource));
        let Some(collection) = catalog.collection(&name).filter(|it| it.source.is_some()) else { continue };
        let Some(report) = reports.iter_mut().find(|report| report.key == key) else { continue };
        let own = derivation_of(collection, catalog, observation);
        let next = catalog.shadow_of(&name).map(|shadow| derivation_of(shadow, catalog, observation));
        for finding in &mut report.conditions {
            let objection = match (finding.type_.as_str(), finding.status, &next) {
                // The fault of an old copy is no reason to give up waiting for the new.
                (READY, true, Some(_)) => unready(&own).map(|it| Finding { is_moving: true, ..it }),
                (READY, true, None) => unready(&own),
                (APPLIED, true, _) => halted(APPLIED, &own),
                (APPLIED, false, Some(next)) if finding.reason == REBUILDING => {
                    halted(APPLIED, next).or_else(|| Some(Finding { is_moving: next.is_reported, ..finding.clone() }))
                }
                _ => None,
            };
            if let Some(objection) = objection {
                *finding = objection;
            }
        }
        report.conditions.extend(lag_notice(&own.sum).into_iter().chain(skip_notice(&own.sum.skips)));
    }
}

fn unready(summary: &Summary) -> Option<Finding> {
    match (summary.sum.is_built, summary.is_reported) {
        (true, true) => None,
        // Under this reason, a condition that has been true stays so.
        (true, false) => {
            Some(Finding::new(READY, false, CATALOG_SPREADING, "its shards have yet to look at the topic"))
        }
        (false, _) => halted(READY, summary).or_else(|| {
            let finding = Finding::new(READY, false, BUILDING, "it is being computed from the topic, and reads wait");
            Some(Finding { is_moving: true, ..finding })
        }),
    }
}

fn halted(type_: &str, summary: &Summary) -> Option<Finding> {
    let (reason, message) = explain(summary.sum.halt.as_ref()?);
    Some(Finding::new(type_, false, reason, message))
}

fn explain(halt: &Halt) -> (&'static str, String) {
    match halt {
        Halt::InvalidPipeline(cause) => ("InvalidPipeline", format!("source.pipeline cannot be run: {cause}")),
        Halt::RecordsLost(cause) => {
            let advice = "to build it from what is left, delete the Collection and create it with recovery: Replicas";
            ("RecordsLost", format!("the topic has lost records: {cause}; {advice}"))
        }
        Halt::TopicDeleted => ("TopicMissing", "its topic has been deleted".to_owned()),
        Halt::Stalled(cause) => ("Stalled", format!("it cannot follow the topic: {cause}")),
    }
}

fn magnitude(count: u64) -> u64 {
    10_u64.pow(count.max(1).ilog10())
}

fn lag_notice(sum: &Derivation) -> Option<Finding> {
    let (seconds, records) = (Derivation::LATE_SECONDS, magnitude(sum.lag));
    let message = format!("it is more than {seconds} s and at least {records} records behind its topic");
    (sum.is_late && sum.is_built).then(|| Finding::new(LAGGING, true, LAGGING, message))
}

fn skip_notice(skips: &Skips) -> Option<Finding> {
    let (count, Skip { partition, offset, cause, .. }) = (skips.count, skips.latest.as_ref()?);
    let message = match count {
        ..=EXACT_SKIPS => {
            format!("records skipped: {count}; the latest at offset {offset} of partition {partition}: {cause}")
        }
        _ => format!("records skipped: at least {}; `ballast status` shows the latest", magnitude(count)),
    };
    Some(Finding::new(RECORDS_SKIPPED, true, RECORDS_SKIPPED, message))
}

/// Only resources make derived collections, so their names need no cap.
pub(super) fn measure(sheet: &mut Sheet, status: &Status) {
    for (name, source) in status.collections.iter().filter_map(|it| Some((&it.name, it.source.as_ref()?))) {
        let labels = [("collection", name.as_str())];
        if let Some(lag) = source.lag {
            sheet.gauge("derived_lag_records", "Offsets that its furthest shard has yet to pass").put(&labels, lag);
        }
        sheet
            .gauge("derived_skipped_records", "Records of its topic that it could not use")
            .put(&labels, source.skipped);
        sheet.gauge("derived_built", "1 while every shard serves reads").put(&labels, source.built.into());
        sheet
            .gauge("derived_halted", "1 while it does not follow its topic")
            .put(&labels, source.halted.is_some().into());
    }
}
