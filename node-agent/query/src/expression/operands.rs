//! What an operator's function gets: its operands, each evaluated when asked for.

use std::cell::Cell;
use std::fmt::Display;

use bson::RawDocument;
use smallvec::SmallVec;

use super::Evaluated;
use super::build::{check_size, elements};
use super::node::{Call, Frame, Node, Scope};
use super::operators::Prepared;
use crate::number::Number;
use crate::{Code, Error, Result, Value, fields};

/// Nothing interrupts an evaluation, so loops within loops must end in reasonable time.
const MAX_REPEATS: usize = 1_000_000_000;

type Several<'a> = SmallVec<[Evaluated<'a>; 4]>;

pub(super) struct Operands<'a> {
    call: &'a Call,
    scope: Scope<'a>,
    held: Cell<usize>,
    repeats: Cell<usize>,
}

impl<'a> Operands<'a> {
    #[inline]
    pub(super) fn new(call: &'a Call, scope: Scope<'a>) -> Self {
        Operands { call, scope, held: Cell::new(scope.held), repeats: Cell::new(scope.repeats) }
    }

    #[inline]
    pub(super) fn count(&self) -> usize {
        self.call.operands.len()
    }

    pub(super) fn prepared(&self) -> &'a Prepared {
        &self.call.prepared
    }

    /// Whether an operand is the same for every document. Some of MongoDB's error codes depend on that.
    pub(super) fn is_fixed(&self, index: usize) -> bool {
        self.call.operands.get(index).is_none_or(Node::is_fixed)
    }

    /// Whether an optional operand was given.
    #[inline]
    pub(super) fn has(&self, index: usize) -> bool {
        !matches!(self.call.operands.get(index), None | Some(Node::Absent))
    }

    /// An operand that was not given is missing.
    #[inline]
    pub(super) fn get(&self, index: usize) -> Result<Evaluated<'a>> {
        let Some(node) = self.call.operands.get(index) else { return Ok(Evaluated::Missing) };
        let result = node.evaluate(Scope { held: self.held.get(), ..self.scope })?;
        self.held.update(|held| held + result.heap_bytes());
        check_size(self.held.get())?;
        Ok(result)
    }

    #[inline]
    pub(super) fn optional(&self, index: usize) -> Result<Option<Evaluated<'a>>> {
        self.has(index).then(|| self.get(index)).transpose()
    }

    #[inline]
    pub(super) fn each(&self) -> impl Iterator<Item = Result<Evaluated<'a>>> {
        (0..self.count()).map(|index| self.get(index))
    }

    pub(super) fn all(&self) -> Result<Several<'a>> {
        self.first(self.count())
    }

    pub(super) fn first(&self, count: usize) -> Result<Several<'a>> {
        // Collecting would take several more stack frames for each level of nesting.
        let mut values = Several::with_capacity(count);
        for index in 0..count {
            values.push(self.get(index)?);
        }
        Ok(values)
    }

    /// Evaluates in turn, and checks each with `check`. None as soon as one is nullish.
    pub(super) fn all_present(&self, check: impl Fn(&Evaluated<'a>) -> Result<()>) -> Result<Option<Several<'a>>> {
        let mut values = Several::with_capacity(self.count());
        for index in 0..self.count() {
            let value = self.get(index)?;
            if value.is_nullish() {
                return Ok(None);
            }
            check(&value)?;
            values.push(value);
        }
        Ok(Some(values))
    }

    /// The elements of an array, for a loop that calls [`Operands::with_variables`] on each.
    pub(super) fn repeat_for<'v>(&self, array: &'v RawDocument) -> Result<impl Iterator<Item = Value<'v>> + use<'v>> {
        self.repeats.set(self.scope.repeats.saturating_mul(fields(array).count()));
        if self.repeats.get() > MAX_REPEATS {
            let problem = format!("would run more than {MAX_REPEATS} times, with the loops around it");
            return Err(self.error(Code::EXCEEDED_TIME_LIMIT.0, problem));
        }
        Ok(elements(array))
    }

    /// Evaluates an operand that sees new variables, while the operator holds `held` more bytes, and hands the
    /// result to `then`.
    #[inline]
    pub(super) fn with_variables<T>(
        &self,
        index: usize,
        values: &[Evaluated<'_>],
        held: usize,
        then: impl FnOnce(Evaluated<'_>) -> Result<T>,
    ) -> Result<T> {
        let frame = Frame { values, outer: self.scope.frame };
        let (held, repeats) = (self.held.get() + held, self.repeats.get());
        check_size(held)?;
        then(self.call.operands[index].evaluate(Scope { root: self.scope.root, frame: Some(&frame), held, repeats })?)
    }

    #[cold]
    pub(super) fn error(&self, code: i32, problem: impl Display) -> Error {
        self.call.operator.error(code, problem)
    }

    #[cold]
    pub(super) fn expected(&self, code: i32, what: &str, found: &Evaluated<'_>) -> Error {
        self.error(code, format_args!("needs {what}, but got a value of type {}", found.type_name()))
    }

    #[inline]
    pub(super) fn number(&self, operand: &Evaluated<'_>, code: i32) -> Result<Number> {
        operand.number().ok_or_else(|| self.expected(code, "a number", operand))
    }

    pub(super) fn int32(&self, operand: &Evaluated<'_>, code: i32) -> Result<i32> {
        operand.number().and_then(Number::to_i32).ok_or_else(|| self.expected(code, "a whole 32-bit number", operand))
    }

    pub(super) fn int64(&self, operand: &Evaluated<'_>, code: i32) -> Result<i64> {
        operand.number().and_then(Number::to_i64).ok_or_else(|| self.expected(code, "a whole 64-bit number", operand))
    }

    /// Takes a number with a fraction too.
    pub(super) fn coerced(&self, operand: &Evaluated<'_>, not_number: i32) -> Result<i64> {
        self.number(operand, not_number)?
            .coerced()
            .ok_or_else(|| self.error(31109, "got a number that fits no integer"))
    }

    /// A whole 32-bit number that is not negative.
    pub(super) fn index(&self, operand: &Evaluated<'_>, not_whole: i32, negative: i32) -> Result<usize> {
        let index = self.int32(operand, not_whole)?;
        index.try_into().map_err(|_| self.error(negative, format_args!("cannot take the negative number {index}")))
    }

    pub(super) fn positive(&self, count: i64, code: i32) -> Result<usize> {
        let positive = usize::try_from(count).ok().filter(|count| *count > 0);
        positive.ok_or_else(|| self.error(code, format_args!("needs a positive number, not {count}")))
    }

    #[inline]
    pub(super) fn string<'v>(&self, operand: &'v Evaluated<'_>, code: i32) -> Result<&'v str> {
        operand.or_null().as_str().ok_or_else(|| self.expected(code, "a string", operand))
    }

    #[inline]
    pub(super) fn array<'v>(&self, operand: &'v Evaluated<'_>, code: i32) -> Result<&'v RawDocument> {
        operand.or_null().as_array().ok_or_else(|| self.expected(code, "an array", operand))
    }

    pub(super) fn object<'v>(&self, operand: &'v Evaluated<'_>, code: i32) -> Result<&'v RawDocument> {
        operand.or_null().as_document().ok_or_else(|| self.expected(code, "an object", operand))
    }
}

/// Makes the operator give null if one of these operands is missing, null or undefined.
macro_rules! null_if_nullish {
    ($($operand:expr),+) => {
        if $($operand.is_nullish())||+ {
            return Ok($crate::expression::Evaluated::NULL);
        }
    };
}
pub(super) use null_if_nullish;
