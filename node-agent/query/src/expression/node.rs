//! The tree of an expression.

use std::collections::BTreeSet;

use bson::{RawDocument, RawDocumentBuf};

use super::Evaluated;
use super::operands::Operands;
use super::operators::Prepared;
use super::path::Path;
use super::syntax::Operator;
use crate::{OwnedValue, Result, Value};

#[derive(Clone, Debug)]
pub(super) enum Node {
    /// An optional argument that was left out, which many operators tell from a missing value.
    Absent,
    Constant(Option<OwnedValue>),
    Path(Path),
    Call(Box<Call>),
}

#[derive(Clone, Debug)]
pub(super) struct Call {
    pub operator: &'static Operator,
    pub operands: Vec<Node>,
    pub prepared: Prepared,
}

/// What an expression can see, and what the expressions around it have used up.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub root: &'a RawDocument,
    pub frame: Option<&'a Frame<'a>>,
    /// The bytes of the computed values that wait for this one.
    pub held: usize,
    /// The product of the lengths of the enclosing loops.
    pub repeats: usize,
}

/// The variables that one operator binds.
pub(super) struct Frame<'a> {
    pub values: &'a [Evaluated<'a>],
    pub outer: Option<&'a Frame<'a>>,
}

impl<'a> Scope<'a> {
    #[inline]
    pub(super) fn new(root: &'a RawDocument) -> Self {
        Scope { root, frame: None, held: 0, repeats: 1 }
    }
}

impl Call {
    /// Whether it gives the same for every document.
    pub(super) fn is_fixed(&self) -> bool {
        self.operands.iter().all(Node::is_fixed) && !self.operator.is_random()
    }

    /// Runs a part of the operator's function that reads only constant operands.
    pub(super) fn ahead<T>(&self, part: impl FnOnce(&Operands<'_>) -> Result<T>) -> Result<T> {
        part(&Operands::new(self, Scope::new(&RawDocumentBuf::new())))
    }
}

impl Node {
    pub(super) fn of(value: Value<'_>) -> Node {
        Node::Constant(Some(value.into()))
    }

    #[inline]
    pub(super) fn evaluate<'a>(&'a self, scope: Scope<'a>) -> Result<Evaluated<'a>> {
        match self {
            Node::Absent => Ok(Evaluated::Missing),
            Node::Constant(constant) => Ok(constant.as_ref().map(OwnedValue::value).into()),
            Node::Path(path) => path.evaluate(scope),
            Node::Call(call) => (call.operator.evaluate)(&Operands::new(call, scope)),
        }
    }

    pub(super) fn constant(&self) -> Option<Option<Value<'_>>> {
        if let Node::Constant(constant) = self { Some(constant.as_ref().map(OwnedValue::value)) } else { None }
    }

    /// Whether it is the same for every document.
    pub(super) fn is_fixed(&self) -> bool {
        matches!(self, Node::Absent | Node::Constant(_))
    }

    pub(super) fn field_path(&self) -> Option<&str> {
        if let Node::Path(path) = self { path.in_root().filter(|dotted| !dotted.is_empty()) } else { None }
    }

    pub(super) fn dependencies(&self, names: &mut BTreeSet<String>) -> bool {
        match self {
            Node::Absent | Node::Constant(_) => true,
            Node::Path(path) => path.in_root().is_none_or(|dotted| {
                names.extend(dotted.split_terminator('.').next().map(String::from));
                !dotted.is_empty()
            }),
            Node::Call(call) => call.operands.iter().filter(|operand| !operand.dependencies(names)).count() == 0,
        }
    }
}
