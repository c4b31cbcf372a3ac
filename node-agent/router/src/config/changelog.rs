//! `config.changelog`.

use std::sync::Arc;

use ballast_control::catalog::{Catalog, Happening, Phase, What};
use ballast_control::envelope;
use bson::raw::cstr;
use bson::{DateTime, RawDocumentBuf, rawdoc};

use super::chunks::bounds;
use super::{Documents, object_id, shard_name};
use crate::reply;

/// Every page of the catalog keeps some, which in a large cluster are more than a cursor should hold.
const MAX_HAPPENINGS: usize = 10_000;

pub(super) fn documents(catalog: &Arc<Catalog>, is_newest_first: bool) -> Documents {
    let mut all: Vec<_> = catalog.changelog().collect();
    // A stable sort, so that the phases of one millisecond keep their order.
    all.sort_by_key(|happening| happening.deed.at);
    let mut latest: Vec<_> = all.drain(all.len().saturating_sub(MAX_HAPPENINGS)..).cloned().collect();
    if is_newest_first {
        latest.reverse();
    }
    let catalog = catalog.clone();
    Box::new(latest.into_iter().flat_map(move |happening| {
        let mut entries = entries(&catalog, &happening);
        if is_newest_first {
            entries.reverse();
        }
        entries
    }))
}

fn entries(catalog: &Catalog, happening: &Happening) -> Vec<RawDocumentBuf> {
    let (time, id) =
        (DateTime::from_millis(happening.deed.at), object_id(happening.collection.0, &envelope::seal(0, happening)));
    let entry = |(number, (what, mut details)): (usize, (&str, RawDocumentBuf))| {
        details.append(cstr!("reason"), happening.deed.motive.name());
        rawdoc! {
            "_id": format!("operator-{}-{id}-{number}", happening.deed.at),
            "server": "operator",
            "shard": shard_name(catalog, happening.shard),
            "clientAddr": "",
            "time": time,
            "what": what,
            "ns": happening.namespace.to_string(),
            "details": details,
        }
    };
    events(catalog, happening).into_iter().enumerate().map(entry).collect()
}

/// MongoDB's `what` and `details` for each entry that it would make.
fn events(catalog: &Catalog, happening: &Happening) -> Vec<(&'static str, RawDocumentBuf)> {
    let range = |min: &[u8], max: Option<&[u8]>| {
        let (min, max) = bounds(min, max);
        rawdoc! { "min": min, "max": max }
    };
    let (whole, shard) = (range(&happening.min, happening.max.as_deref()), shard_name(catalog, happening.shard));
    match &happening.what {
        What::Split(cuts) => {
            let starts = [&happening.min].into_iter().chain(cuts);
            let ends = cuts.iter().map(|cut| Some(&cut[..])).chain([happening.max.as_deref()]);
            let parts: Vec<_> = starts.zip(ends).map(|(min, max)| range(min, max)).collect();
            let head = rawdoc! { "before": whole, "owningShard": shard };
            if let [left, right] = &parts[..] {
                return vec![(
                    "split",
                    reply::joined(&head, &rawdoc! { "left": left.clone(), "right": right.clone() }),
                )];
            }
            let of = parts.len() as i32;
            let part = |(number, chunk): (i32, RawDocumentBuf)| rawdoc! { "number": number, "of": of, "chunk": chunk };
            (1..).zip(parts).map(|it| ("multi-split", reply::joined(&head, &part(it)))).collect()
        }
        What::Merge(count) => {
            vec![("merge", reply::joined(&whole, &rawdoc! { "owningShard": shard, "numChunks": *count as i32 }))]
        }
        What::Move { recipient, phase, failure, .. } => {
            let head = reply::joined(&whole, &rawdoc! { "from": shard, "to": shard_name(catalog, *recipient) });
            let steps = move_events(*phase, failure.as_deref().unwrap_or("aborted"));
            steps.into_iter().map(|(what, more)| (what, reply::joined(&head, &more))).collect()
        }
    }
}

/// Each phase is named in one entry.
fn move_events(phase: Phase, failure: &str) -> Vec<(&'static str, RawDocumentBuf)> {
    match phase {
        Phase::Clone => vec![("moveChunk.start", rawdoc! { "phase": "CLONE" })],
        Phase::CatchUp => vec![("moveChunk.catchup", rawdoc! { "phase": "CATCHUP" })],
        Phase::Commit => vec![("moveChunk.commit", rawdoc! { "phase": "COMMIT" })],
        Phase::Done => vec![
            ("moveChunk.to", rawdoc! { "note": "success" }),
            ("moveChunk.from", rawdoc! { "note": "success", "phase": "DONE" }),
        ],
        Phase::Fail => vec![
            ("moveChunk.error", rawdoc! { "errmsg": failure }),
            ("moveChunk.from", rawdoc! { "note": "aborted", "errmsg": failure, "phase": "FAIL" }),
        ],
    }
}
