//! The join that a `$lookup` spells as `let: {v: "$local"}` and a first stage `{$match: {$expr: {$eq: ["$foreign", "$$v"]}}}`.

use bson::RawDocument;

use super::{Join, Lookup};
use crate::path::split_strictly;
use crate::{Value, fields, find};

impl Lookup {
    /// A join that finds all that the pipeline's first stage lets through, and perhaps more, for each local document
    /// where it [`Join::stands_for_equality`].
    pub fn implied_join(&self) -> Option<Join> {
        let first = fields(self.pipeline.as_deref()?).next()?.document()?;
        let test = find(find(first, "$match")?.document()?, "$expr")?.document()?;
        let parts = find(test, "$and").and_then(|parts| parts.array()).into_iter().flat_map(fields);
        parts.filter_map(|part| part.document()).chain([test]).find_map(|test| {
            let operands: Vec<_> = fields(find(test, "$eq")?.array()?).map(|operand| operand.value()).collect();
            let [Value::String(left), Value::String(right)] = operands[..] else { return None };
            self.join_of(left, right).or_else(|| self.join_of(right, left))
        })
    }

    fn join_of(&self, field: &str, variable: &str) -> Option<Join> {
        let (foreign, variable) = (field.strip_prefix('$')?, variable.strip_prefix("$$")?);
        let (_, bound) = self.bindings.iter().rfind(|(name, _)| name == variable)?;
        let (local, foreign) = (split_strictly(bound.field_path()?).ok()?, split_strictly(foreign).ok()?);
        (!foreign[0].starts_with('$')).then(|| Join::new(local, foreign))
    }
}

impl Join {
    /// A join reads arrays, undefined and missing values otherwise than `$eq` in an expression does.
    pub fn stands_for_equality(&self, local: &RawDocument) -> bool {
        let child = |value, name: &String| find(Value::as_document(value)?, name).map(|field| field.value());
        let value = self.local.iter().try_fold(Value::Document(local), child);
        !matches!(value, None | Some(Value::Array(_) | Value::Undefined))
    }
}

#[cfg(test)]
mod tests {
    use bson::{RawBson, rawbson, rawdoc};

    use crate::Variables;
    use crate::pipeline::{Pipeline, Step};

    fn has_join(test: RawBson) -> bool {
        let bindings = rawdoc! { "v": "$a.b", "computed": { "$add": ["$a", 1] } };
        let lookup = rawdoc! { "from": "c", "as": "j", "let": bindings, "pipeline": [{ "$match": { "$expr": test } }] };
        let steps = Pipeline::parse(&rawdoc! { "0": { "$lookup": lookup } }, &Variables::default()).unwrap().steps();
        matches!(&steps[..], [Step::Lookup(lookup)] if lookup.implied_join().is_some())
    }

    #[test]
    fn only_a_required_equality_of_two_fields_implies_a_join() {
        assert!(has_join(rawbson!({ "$eq": ["$f", "$$v"] })));
        assert!(has_join(rawbson!({ "$and": [{ "$gt": ["$g", 1] }, { "$eq": ["$$v", "$f.g"] }] })));
        assert!(!has_join(rawbson!({ "$or": [{ "$gt": ["$g", 1] }, { "$eq": ["$f", "$$v"] }] })));
        for operands in [["f", "$$v"], ["$$v", "$$v"], ["$f", "$$computed"], ["$f", "$$v.c"], ["$$ROOT", "$$v"]] {
            assert!(!has_join(rawbson!({ "$eq": [operands[0], operands[1]] })), "{operands:?}");
        }
    }
}
