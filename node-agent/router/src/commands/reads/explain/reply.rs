//! The replies of `explain`, in the shapes that a `mongos` gives them.

use ballast_control::catalog::Namespace;
use ballast_query::{document, fields};
use bson::raw::{CStr, cstr};
use bson::{RawArrayBuf, RawDocument, RawDocumentBuf, rawdoc};

use super::Verbosity;
use crate::Router;
use crate::reads::trace::Part;
use crate::reply::{self, count};

/// Leading stages that MongoDB shows as part of the query's plan.
const QUERY_STAGES: [&str; 5] = ["$match", "$sort", "$skip", "$limit", "$project"];
/// Stages that a shard runs whole, and those that it begins and the router ends.
const SHARD_STAGES: [&str; 9] =
    ["$match", "$project", "$set", "$addFields", "$unset", "$replaceRoot", "$replaceWith", "$redact", "$unwind"];
const SPLIT_STAGES: [&str; 6] = ["$group", "$sort", "$limit", "$count", "$sortByCount", "$bucket"];

pub(super) struct Outcome {
    pub(super) verbosity: Verbosity,
    pub(super) namespace: Option<Namespace>,
    pub(super) parts: Vec<Part>,
    pub(super) returned: u64,
    pub(super) millis: u64,
}

/// What a command adds to a shard's way of finding and sorting documents.
#[derive(Default)]
pub(super) struct Shape {
    /// The innermost first.
    pub(super) stages: Vec<RawDocumentBuf>,
    /// What each shard would write.
    pub(super) counts: Vec<RawDocumentBuf>,
    /// An `update` or a `delete`.
    pub(super) is_batch: bool,
}

impl Shape {
    pub(super) fn read(stages: Vec<RawDocumentBuf>) -> Self {
        Self { stages, ..Self::default() }
    }

    /// Without a part, no shard can have a match.
    fn plan(&self, part: Option<&Part>) -> RawDocumentBuf {
        let Some(Part { read, report, .. }) = part else { return rawdoc! { "stage": "EOF" } };
        let sort = read.selection.sort.as_ref().filter(|_| !report.is_sorted);
        let sort = sort.map(|sort| rawdoc! { "stage": "SORT", "sortPattern": owned(sort) });
        sort.iter()
            .chain(&self.stages)
            .fold(owned(&report.plan), |input, stage| joined(&[stage, &rawdoc! { "inputStage": input }]))
    }
}

impl Outcome {
    /// Never empty.
    fn shards<'a>(&'a self, router: &Router) -> Vec<(String, String, Option<&'a Part>)> {
        let parts = self.parts.iter().map(|part| (part.shard, Some(part)));
        let any = router.host.catalog().shards().next().filter(|_| self.parts.is_empty()).map(|shard| (shard.id, None));
        let shards = parts.chain(any).map(|(shard, part)| {
            let (name, host) = router.describe_shard(shard);
            let host = part.and_then(|part| router.address_of(part.report.node?)).unwrap_or(host);
            (name, host, part)
        });
        shards.collect()
    }

    fn planner(&self, part: Option<&Part>, shape: &Shape) -> RawDocumentBuf {
        rawdoc! {
            "namespace": self.namespace.as_ref().map(Namespace::to_string).unwrap_or_default(),
            "parsedQuery": part.map(|part| owned(&part.read.selection.filter)).unwrap_or_default(),
            "indexFilterSet": false,
            "winningPlan": shape.plan(part),
            "rejectedPlans": [],
        }
    }

    fn totals<'a>(&self, returned: u64, parts: impl IntoIterator<Item = &'a Part>) -> RawDocumentBuf {
        let (keys, documents) = parts
            .into_iter()
            .fold((0, 0), |(keys, documents), part| (keys + part.report.keys, documents + part.report.documents));
        rawdoc! {
            "nReturned": count(returned),
            "executionTimeMillis": count(self.millis),
            "totalKeysExamined": count(keys),
            "totalDocsExamined": count(documents),
        }
    }

    fn execution(&self, index: usize, shape: &Shape, returned: u64) -> RawDocumentBuf {
        let (part, counts) = (self.parts.get(index), shape.counts.get(index).cloned().unwrap_or_default());
        let stages = joined(&[&shape.plan(part), &rawdoc! { "nReturned": count(returned) }, &counts]);
        let mut execution = joined(&[&rawdoc! { "executionSuccess": true }, &self.totals(returned, part)]);
        execution.append(cstr!("executionStages"), stages);
        if self.verbosity == Verbosity::AllPlansExecution {
            execution.append(cstr!("allPlansExecution"), RawArrayBuf::new());
        }
        execution
    }
}

pub(super) fn of_command(router: &Router, outcome: &Outcome, shape: &Shape) -> RawDocumentBuf {
    let stage = match &outcome.parts[..] {
        _ if shape.is_batch => "SHARD_WRITE",
        [] | [_] => "SINGLE_SHARD",
        [first, ..] if first.read.selection.sort.is_some() => "SHARD_MERGE_SORT",
        _ => "SHARD_MERGE",
    };
    let (mut plans, mut executions, mut all_plans) = (RawArrayBuf::new(), RawArrayBuf::new(), RawArrayBuf::new());
    for (index, (name, host, part)) in outcome.shards(router).into_iter().enumerate() {
        let named = rawdoc! { "shardName": name.as_str() };
        let head = rawdoc! { "connectionString": format!("{name}/{host}"), "serverInfo": server_info(&host) };
        plans.push(joined(&[&rawdoc! { "explainVersion": "1" }, &named, &head, &outcome.planner(part, shape)]));
        executions.push(joined(&[&named, &outcome.execution(index, shape, matched(part).min(outcome.returned))]));
        all_plans.push(joined(&[&named, &rawdoc! { "allPlans": [] }]));
    }
    let mut reply = rawdoc! { "queryPlanner": { "winningPlan": { "stage": stage, "shards": plans } } };
    if outcome.verbosity != Verbosity::QueryPlanner {
        let mut execution = outcome.totals(outcome.returned, &outcome.parts);
        let stages = joined(&[&rawdoc! { "stage": stage }, &execution, &rawdoc! { "shards": executions }]);
        execution.append(cstr!("executionStages"), stages);
        if outcome.verbosity == Verbosity::AllPlansExecution {
            execution.append(cstr!("allPlansExecution"), all_plans);
        }
        reply.append(cstr!("executionStats"), execution);
    }
    reply.append(cstr!("serverInfo"), own_server_info(router));
    reply
}

/// Shows the stages as the client wrote them.
pub(super) fn of_pipeline(router: &Router, outcome: &Outcome, stages: &RawDocument) -> RawDocumentBuf {
    let stages: Vec<_> = fields(stages).filter_map(|stage| stage.document()).collect();
    let mut reply = rawdoc! { "serverInfo": own_server_info(router) };
    let on_shards = if outcome.parts.len() > 1 {
        let whole = leading(&stages, &SHARD_STAGES);
        let on_shards = &stages[..whole + leading(&stages[whole..], &SPLIT_STAGES).min(1)];
        let merger = [rawdoc! { "$mergeCursors": {} }].into_iter().chain(copies(&stages[whole..]));
        let (shards_part, merger) = (RawArrayBuf::from_iter(copies(on_shards)), RawArrayBuf::from_iter(merger));
        reply.append(cstr!("mergeType"), "mongos");
        reply.append(cstr!("splitPipeline"), rawdoc! { "shardsPart": shards_part, "mergerPart": merger });
        on_shards
    } else {
        reply.append(cstr!("splitPipeline"), bson::RawBson::Null);
        &stages
    };
    let (shape, later) = (Shape::default(), &on_shards[leading(on_shards, &QUERY_STAGES)..]);
    let mut shards = RawDocumentBuf::new();
    for (index, (name, host, part)) in outcome.shards(router).into_iter().enumerate() {
        let mut query = rawdoc! { "queryPlanner": outcome.planner(part, &shape) };
        if outcome.verbosity != Verbosity::QueryPlanner {
            let is_whole = later.is_empty() && on_shards.len() == stages.len();
            let returned = if is_whole { matched(part).min(outcome.returned) } else { matched(part) };
            query.append(cstr!("executionStats"), outcome.execution(index, &shape, returned));
        }
        if !later.is_empty() {
            let stages = [rawdoc! { "$cursor": query }].into_iter().chain(copies(later));
            query = rawdoc! { "stages": RawArrayBuf::from_iter(stages) };
        }
        if let Ok(name) = <&CStr>::try_from(name.as_str()) {
            shards.append(name, joined(&[&rawdoc! { "host": host, "explainVersion": "1" }, &query]));
        }
    }
    reply.append(cstr!("shards"), shards);
    reply
}

fn matched(part: Option<&Part>) -> u64 {
    part.map_or(0, |part| part.report.matched)
}

/// How many stages at the front have one of these names.
fn leading(stages: &[&RawDocument], names: &[&str]) -> usize {
    stages.iter().take_while(|stage| fields(stage).any(|field| names.contains(&field.name()))).count()
}

fn own_server_info(router: &Router) -> RawDocumentBuf {
    let catalog = router.host.catalog();
    let node = catalog.node(router.host.node());
    server_info(&node.map(|node| format!("{}:{}", node.client_host, node.mongo_port)).unwrap_or_default())
}

fn server_info(address: &str) -> RawDocumentBuf {
    let (host, port) = address.rsplit_once(':').unwrap_or_default();
    rawdoc! { "host": host, "port": port.parse::<i32>().unwrap_or(0) }
}

fn copies(stages: &[&RawDocument]) -> impl Iterator<Item = RawDocumentBuf> {
    stages.iter().map(|&stage| stage.to_owned())
}

fn owned(bytes: &[u8]) -> RawDocumentBuf {
    document(bytes).map(RawDocument::to_owned).unwrap_or_default()
}

fn joined(parts: &[&RawDocument]) -> RawDocumentBuf {
    parts.iter().fold(RawDocumentBuf::new(), |whole, part| reply::joined(&whole, part))
}
