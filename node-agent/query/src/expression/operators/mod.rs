//! The operators, by family.

mod arithmetic;
mod arrays;
mod binary;
mod binding;
mod convert;
mod date_arithmetic;
mod date_operands;
mod date_parts;
mod date_text;
mod literal;
mod logic;
mod objects;
mod patterns;
mod powers;
mod rounding;
mod sets;
mod sorting;
mod statistics;
mod strings;
mod trigonometry;
mod types;

use super::calendar::Zone;
use super::syntax::Operator;
use crate::regex::Regex;
use crate::{Code, Error, OwnedValue, Result};
pub(super) use literal::{ARRAY, parse_object};
pub use logic::Comparison;
pub(super) use logic::{comparisons, is_never_taken};
pub use statistics::Percentiles;

static FAMILIES: &[&[Operator]] = &[
    logic::OPERATORS,
    arithmetic::OPERATORS,
    arrays::OPERATORS,
    binding::OPERATORS,
    convert::OPERATORS,
    date_arithmetic::OPERATORS,
    date_parts::OPERATORS,
    date_text::OPERATORS,
    literal::OPERATORS,
    objects::OPERATORS,
    patterns::OPERATORS,
    powers::OPERATORS,
    rounding::OPERATORS,
    sets::OPERATORS,
    sorting::OPERATORS,
    statistics::OPERATORS,
    strings::OPERATORS,
    trigonometry::OPERATORS,
    types::OPERATORS,
];

/// What an operator has worked out from its constant operands.
#[derive(Clone, Debug, Default)]
pub(super) enum Prepared {
    #[default]
    Nothing,
    Names(Vec<String>),
    Percentiles(Percentiles),
    Regex(Regex),
    /// The elements of an array, in order.
    Sorted(Vec<OwnedValue>),
    Zone(Zone),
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
    pub(super) use crate::expression::node::{Call, Node};
    pub(super) use crate::expression::operands::{Operands, null_if_nullish};
    pub(super) use crate::expression::parse::Parser;
    pub(super) use crate::expression::syntax::*;
    pub(super) use crate::number::Number;
    pub(super) use crate::raw::is_nullish;
    pub(super) use crate::{Code, Error, Result, Value, compare, fields};
}
