//! The rows of the tables of operators. The numbers in them are MongoDB's error codes.

use std::fmt::{self, Debug, Display};

use super::node::{Call, Node};
use super::operands::Operands;
use super::parse::Parser;
use super::{Evaluated, type_name};
use crate::{Code, Error, Result, Value, fields};

pub(super) type Outcome<'a> = Result<Evaluated<'a>>;
pub(super) type Evaluate = for<'a> fn(&Operands<'a>) -> Outcome<'a>;
type Parse = fn(&mut Parser<'_>, &'static Operator, Value<'_>) -> Result<Node>;
/// Runs once the operands are folded. It may check the constant ones, or work ahead on them.
type Prepare = fn(&mut Call) -> Result<()>;

pub(super) struct Operator {
    pub name: &'static str,
    pub syntax: Syntax,
    pub evaluate: Evaluate,
    pub prepare: Option<Prepare>,
}

pub(super) enum Syntax {
    /// An array of operands, or one operand without the array.
    Positional {
        least: usize,
        most: usize,
    },
    Named(Named),
    Custom(Parse),
}

/// An object of arguments, which become operands in the order of `arguments`.
#[derive(Clone, Copy)]
pub(super) struct Named {
    pub not_object: i32,
    pub unknown: i32,
    /// Each name, with the code for leaving it out.
    pub arguments: &'static [(&'static str, i32)],
}

/// In the place of the code for leaving an argument out.
pub(super) const OPTIONAL: i32 = 0;

pub(super) const ANY_NUMBER: Syntax = between(0, usize::MAX);

pub(super) const fn exactly(count: usize) -> Syntax {
    between(count, count)
}

pub(super) const fn between(least: usize, most: usize) -> Syntax {
    Syntax::Positional { least, most }
}

pub(super) const fn named(not_object: i32, unknown: i32, arguments: &'static [(&'static str, i32)]) -> Syntax {
    Syntax::Named(Named { not_object, unknown, arguments })
}

pub(super) const fn operator(name: &'static str, syntax: Syntax, evaluate: Evaluate) -> Operator {
    Operator { name, syntax, evaluate, prepare: None }
}

/// Whether it is an object of named arguments, as opposed to an expression.
pub(super) fn is_arguments(spec: Value<'_>) -> bool {
    spec.as_document().is_some_and(|spec| fields(spec).next().is_none_or(|first| !first.name().starts_with('$')))
}

impl Operator {
    pub(super) const fn prepared_by(self, prepare: Prepare) -> Operator {
        Operator { prepare: Some(prepare), ..self }
    }

    /// MongoDB evaluates such an operator's constants last, which decides between equal values such as 0 and 0.0.
    pub(super) const fn commutative(self) -> Operator {
        self.prepared_by(|call| {
            call.operands.sort_by_key(Node::is_fixed);
            Ok(())
        })
    }

    pub(super) fn call(&'static self, operands: Vec<Node>) -> Node {
        Node::Call(Box::new(Call { operator: self, operands, prepared: Default::default() }))
    }

    pub(super) fn is_random(&self) -> bool {
        self.name == "$rand"
    }

    /// Whether its result can be out of all proportion to its operands.
    pub(super) fn expands(&self) -> bool {
        matches!(self.name, "$range" | "$map" | "$zip" | "$replaceAll" | "$regexFindAll")
    }

    #[cold]
    pub(super) fn error(&self, code: i32, problem: impl Display) -> Error {
        Error::new(Code(code), format!("{} {problem}", self.name))
    }
}

impl Debug for Operator {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name)
    }
}

impl Named {
    /// The arguments in their order, not yet parsed.
    pub(super) fn read<'v>(&self, operator: &Operator, spec: Value<'v>) -> Result<Vec<Option<Value<'v>>>> {
        let Value::Document(spec) = spec else {
            let problem = format!("takes an object, but got a value of type {}", type_name(spec.kind()));
            return Err(operator.error(self.not_object, problem));
        };
        let mut values = vec![None; self.arguments.len()];
        for field in fields(spec) {
            let index = self.arguments.iter().position(|(name, _)| *name == field.name());
            let unknown = || operator.error(self.unknown, format_args!("has no argument '{}'", field.name()));
            values[index.ok_or_else(unknown)?] = Some(field.value());
        }
        match self.arguments.iter().zip(&values).find(|((_, code), value)| *code != OPTIONAL && value.is_none()) {
            Some(((name, code), _)) => Err(operator.error(*code, format_args!("needs the argument '{name}'"))),
            None => Ok(values),
        }
    }
}
