//! A plan in the shape of MongoDB's `winningPlan`.

use ballast_query::index::IndexSpec;
use bson::raw::cstr;
use bson::{RawArrayBuf, RawDocumentBuf, rawdoc};

use super::{Leg, Plan};
use crate::layout::DOCUMENTS;

impl Plan {
    pub(crate) fn describe(&self) -> RawDocumentBuf {
        let direction = if self.backward { "backward" } else { "forward" };
        let input = match &self.legs[..] {
            [leg] if leg.index == DOCUMENTS => return rawdoc! { "stage": "COLLSCAN", "direction": direction },
            [leg] => index_scan(leg, direction),
            legs => {
                let scans: RawArrayBuf = legs.iter().map(|leg| index_scan(leg, direction)).collect();
                rawdoc! { "stage": "OR", "inputStages": scans }
            }
        };
        rawdoc! { "stage": "FETCH", "inputStage": input }
    }
}

fn index_scan(leg: &Leg, direction: &str) -> RawDocumentBuf {
    let spec = leg.spec.clone().unwrap_or_else(|| IndexSpec::id().into());
    let mut scan = rawdoc! { "stage": "IXSCAN", "keyPattern": spec.pattern().to_owned(), "indexName": spec.name() };
    scan.append(cstr!("isMultiKey"), leg.is_multikey);
    scan.append(cstr!("isUnique"), spec.is_unique() || spec.is_id());
    scan.append(cstr!("isSparse"), spec.is_sparse());
    scan.append(cstr!("isPartial"), spec.partial().is_some());
    scan.append(cstr!("indexVersion"), 2);
    scan.append(cstr!("direction"), direction);
    scan
}
