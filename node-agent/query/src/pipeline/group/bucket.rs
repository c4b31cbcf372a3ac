//! `$bucket`.

use ballast_control::key::rank;
use bson::RawDocument;

use super::{Group, Id, Outputs};
use crate::expression::Expression;
use crate::pipeline::arguments::{Argument, Options, constant, ensure, fail, is_computed};
use crate::{Field, OwnedValue, Result, Value, Variables, compare, fields, find};

#[derive(Debug)]
pub(super) struct Buckets {
    pub(super) value: Expression,
    boundaries: Vec<OwnedValue>,
    default: Option<OwnedValue>,
}

impl Group {
    pub(crate) fn parse_bucket(stage: &Field<'_>, variables: &Variables) -> Result<Self> {
        let options = Options::of(stage, &["groupBy", "boundaries", "default", "output"], (40201, 40197))?;
        let (value, boundaries) = (options.require("groupBy", 40198)?.value(), options.require("boundaries", 40198)?);
        ensure!(is_computed(value), 40202, "the groupBy of $bucket must be a field path or an operator");
        let boundaries = fields(boundaries.to_array(40200)?).map(|boundary| constant(&boundary, variables, 40191));
        let boundaries: Vec<_> = boundaries.collect::<Result<_>>()?;
        ensure!(boundaries.len() >= 2, 40192, "$bucket needs at least two boundaries");
        for (lower, upper) in boundaries.windows(2).map(|pair| (pair[0].value(), pair[1].value())) {
            ensure!(rank(lower) == rank(upper), 40193, "the boundaries of $bucket must be of one type");
            ensure!(compare(lower, upper).is_lt(), 40194, "the boundaries of $bucket must rise");
        }
        let default = options.get("default").map(|default| constant(&default, variables, 40195)).transpose()?;
        let buckets = Buckets { value: Expression::parse(value, variables)?, boundaries, default };
        let is_apart = buckets.default.as_ref().is_none_or(|default| buckets.boundary_below(default.value()).is_none());
        ensure!(is_apart, 40199, "the default of $bucket must lie outside its boundaries");
        let outputs = match options.get("output").map(|output| output.to_document(40196)).transpose()? {
            Some(output) if find(output, "_id").is_some() => fail!(15948, "the output of $bucket cannot have an _id"),
            Some(output) => Outputs::parse(output, variables)?,
            None => Outputs::count(variables)?,
        };
        Ok(Self { id: Id::Bucket(buckets), outputs })
    }
}

impl Buckets {
    /// The `_id` of a document's bucket.
    pub(super) fn of(&self, document: &RawDocument) -> Result<Value<'_>> {
        let boundary = self.boundary_below(self.value.evaluate(document)?.value().unwrap_or(Value::Undefined));
        match boundary.or(self.default.as_ref()) {
            Some(id) => Ok(id.value()),
            None => fail!(7158303, "a value lies outside the boundaries of $bucket, which has no default"),
        }
    }

    fn boundary_below(&self, value: Value<'_>) -> Option<&OwnedValue> {
        let passed = self.boundaries.partition_point(|boundary| compare(boundary.value(), value).is_le());
        self.boundaries[..self.boundaries.len() - 1].get(passed.checked_sub(1)?)
    }
}
