//! The operators, by family.

mod literal;
mod logic;
mod statistics;

use super::syntax::Operator;
use crate::{Code, Error, Result};
pub(super) use literal::{ARRAY, parse_object};
pub use logic::Comparison;
pub(super) use logic::comparisons;
pub use statistics::Percentiles;

static FAMILIES: &[&[Operator]] = &[logic::OPERATORS, literal::OPERATORS, statistics::OPERATORS];

/// What an operator has worked out from its constant operands.
#[derive(Clone, Debug, Default)]
pub(super) enum Prepared {
    #[default]
    Nothing,
    Names(Vec<String>),
    Percentiles(Percentiles),
}

pub(super) fn find(name: &str) -> Result<&'static Operator> {
    FAMILIES.iter().copied().flatten().find(|operator| operator.name == name).ok_or_else(|| match name {
        "$function" | "$accumulator" => Error::unsupported(format_args!("{name}, which runs JavaScript,")),
        "$meta" => Error::unsupported(name),
        _ => Error::new(Code::INVALID_PIPELINE_OPERATOR, format!("{name} is no expression operator")),
    })
}

/// What every family needs.
mod prelude {
    pub(super) use bson::RawDocument;

    pub(super) use super::Prepared;
    pub(super) use crate::expression::Evaluated;
    pub(super) use crate::expression::build::{self, ArrayBuilder, check_size, elements};
    pub(super) use crate::expression::evaluated::is_nullish;
    pub(super) use crate::expression::node::{Call, Node};
    pub(super) use crate::expression::operands::{Operands, null_if_nullish};
    pub(super) use crate::expression::parse::Parser;
    pub(super) use crate::expression::syntax::*;
    pub(super) use crate::number::Number;
    pub(super) use crate::{Code, Error, Result, Value, compare, fields};
}
