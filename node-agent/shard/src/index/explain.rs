//! A plan in the shape of MongoDB's `winningPlan`.

use ballast_control::key::ABOVE_ALL;
use ballast_query::index::{Edges, IndexSpec, Order};
use ballast_query::{Filter, Interval, Value, Writer};
use bson::raw::cstr;
use bson::spec::ElementType;
use bson::{RawArrayBuf, RawDocument, RawDocumentBuf, rawdoc};

use super::bounds::{self, Column};
use super::{Leg, Plan};
use crate::layout::DOCUMENTS;

/// A larger filter gets no `indexBounds`, which every shard would repeat in one reply.
const MAX_SHOWN_FILTER_BYTES: usize = 16 << 10;

impl Plan {
    pub(crate) fn describe(&self, filter: &Filter, written: &RawDocument) -> RawDocumentBuf {
        let direction = if self.backward { "backward" } else { "forward" };
        let edges = (written.as_bytes().len() <= MAX_SHOWN_FILTER_BYTES).then(|| Edges::of(written));
        let scan = |(leg, filter): (&Leg, &Filter)| {
            let spec = leg.spec.clone().unwrap_or_else(|| IndexSpec::id().into());
            let mut scan = index_scan(leg, &spec, direction);
            if let Some(edges) = &edges {
                scan.append(cstr!("indexBounds"), self.index_bounds(leg, &spec, filter, edges));
            }
            scan
        };
        let input = match &self.legs[..] {
            [leg] if leg.index == DOCUMENTS => return rawdoc! { "stage": "COLLSCAN", "direction": direction },
            [leg] => scan((leg, filter)),
            legs => {
                let scans: RawArrayBuf = legs.iter().zip(&self.branches).map(scan).collect();
                rawdoc! { "stage": "OR", "inputStages": scans }
            }
        };
        rawdoc! { "stage": "FETCH", "inputStage": input }
    }

    fn index_bounds(&self, leg: &Leg, spec: &IndexSpec, filter: &Filter, edges: &Edges) -> RawDocumentBuf {
        let (columns, mut out) = (Column::all(spec, leg.marks), Writer::with_capacity(128));
        for (at, column) in columns.iter().enumerate() {
            let intervals = (at < leg.bounded).then(|| bounds::intervals(column, &columns[..at], filter)).flatten();
            let mut intervals = intervals.unwrap_or_else(|| vec![Interval { start: Vec::new(), end: vec![ABOVE_ALL] }]);
            let descends = (column.order == Order::Descending) != self.backward;
            if descends {
                intervals.reverse();
            }
            let list = out.open(ElementType::Array, column.path);
            for (number, interval) in intervals.iter().enumerate() {
                out.value(&number.to_string(), Value::String(&edges.show(interval, descends)));
            }
            out.close(list);
        }
        out.finish()
    }
}

fn index_scan(leg: &Leg, spec: &IndexSpec, direction: &str) -> RawDocumentBuf {
    let mut scan = rawdoc! { "stage": "IXSCAN", "keyPattern": spec.pattern().to_owned(), "indexName": spec.name() };
    scan.append(cstr!("isMultiKey"), leg.marks.has_arrays());
    scan.append(cstr!("isUnique"), spec.is_unique() || spec.is_id());
    scan.append(cstr!("isSparse"), spec.is_sparse());
    scan.append(cstr!("isPartial"), spec.partial().is_some());
    scan.append(cstr!("indexVersion"), 2);
    scan.append(cstr!("direction"), direction);
    scan
}
