//! Aggregation expressions.
//!
//! An expression is parsed into a tree, and its constant parts are then computed once. Each family of operators has
//! a file in `operators/`, with a table that gives each one's name, syntax and function.

mod build;
mod calendar;
mod evaluated;
mod node;
mod operands;
mod operators;
mod parse;
mod path;
mod syntax;
#[cfg(test)]
mod tests;
mod text;
mod variables;

use std::collections::BTreeSet;

use bson::RawDocument;

use crate::{Result, Value};
pub use calendar::TimeUnit;
pub use evaluated::{Evaluated, type_name};
use node::{Frame, Node, Scope};
pub use operators::{Comparison, Percentiles};
use parse::Parser;
pub use path::{check_field_name, check_field_path};
pub use variables::{Variables, check_variable_name};

#[derive(Clone, Debug)]
pub struct Expression(Node);

impl Expression {
    pub fn parse(spec: Value<'_>, variables: &Variables) -> Result<Expression> {
        let mut parser = Parser::new(variables);
        let node = parser.operand(spec)?;
        parser.finish(node).map(Expression)
    }

    /// Parses the argument of `$redact`, for [`Expression::evaluate_at`]. `$$KEEP`, `$$PRUNE` and `$$DESCEND` are
    /// their names in lower case.
    pub fn parse_redact(spec: Value<'_>, variables: &Variables) -> Result<Expression> {
        let mut variables = variables.clone();
        for name in ["KEEP", "PRUNE", "DESCEND"] {
            variables.bind(name, Some(name.to_lowercase().into()));
        }
        let mut parser = Parser::new(&variables);
        let node = parser.operand_with(&["CURRENT"], Some(spec))?;
        parser.finish(node).map(Expression)
    }

    #[inline]
    pub fn evaluate<'a>(&'a self, root: &'a RawDocument) -> Result<Evaluated<'a>> {
        self.0.evaluate(Scope::new(root))
    }

    /// Evaluates what [`Expression::parse_redact`] gave, with field paths starting at `current`.
    pub fn evaluate_at(&self, root: &RawDocument, current: &RawDocument) -> Result<Evaluated<'static>> {
        let frame = Frame { values: &[Value::Document(current).into()], outer: None };
        self.0.evaluate(Scope { frame: Some(&frame), ..Scope::new(root) }).map(Evaluated::detached)
    }

    #[inline]
    pub fn is_true(&self, root: &RawDocument) -> Result<bool> {
        Ok(self.evaluate(root)?.is_true())
    }

    /// The value, if it is the same for every document. The inner `None` is a missing value.
    pub fn constant(&self) -> Option<Option<Value<'_>>> {
        self.0.constant()
    }

    /// The dotted path, if the expression only reads one from the document.
    pub fn field_path(&self) -> Option<&str> {
        self.0.field_path()
    }

    /// Comparisons of a field path with a constant, all of which hold whenever the expression is true.
    pub fn comparisons(&self) -> Vec<(&str, Comparison, Value<'_>)> {
        operators::comparisons(&self.0)
    }

    /// Adds the top-level fields that the expression reads. False if it needs the whole document.
    pub fn dependencies(&self, names: &mut BTreeSet<String>) -> bool {
        self.0.dependencies(names)
    }
}
