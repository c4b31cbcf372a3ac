//! From BSON to a tree, and then to a tree whose constant parts are computed.

use bson::{RawDocument, RawDocumentBuf};
use rustc_hash::FxHashMap;

use super::build::{check_size, elements};
use super::node::{Node, Scope};
use super::path::{Path, Source, check_field_path};
use super::syntax::{Named, Operator, Syntax};
use super::variables::{Variables, check_variable_reference};
use super::{Evaluated, operators};
use crate::{Code, Error, Result, Value, fields};

/// The depth of validated BSON bounds the recursion.
pub(super) struct Parser<'v> {
    variables: &'v Variables,
    /// For each enclosing operator that binds variables, their places in its frame.
    frames: Vec<FxHashMap<String, usize>>,
    /// Of the constants that the request does not spell out.
    computed_bytes: usize,
}

impl<'v> Parser<'v> {
    pub(super) fn new(variables: &'v Variables) -> Self {
        Parser { variables, frames: Vec::new(), computed_bytes: 0 }
    }

    pub(super) fn operand(&mut self, spec: Value<'_>) -> Result<Node> {
        match spec {
            Value::String(text) if text.starts_with('$') => self.path(&text[1..]),
            Value::Array(_) => Ok(operators::ARRAY.call(self.list(spec)?)),
            Value::Document(object) => match fields(object).next() {
                Some(first) if first.name().starts_with('$') => self.operator(first.name(), first.value(), object),
                _ => operators::parse_object(self, object),
            },
            _ => Ok(Node::of(spec)),
        }
    }

    /// Parses an operand that sees new variables.
    pub(super) fn operand_with(&mut self, names: &[&str], spec: Option<Value<'_>>) -> Result<Node> {
        self.frames.push(names.iter().enumerate().map(|(index, name)| (name.to_string(), index)).collect());
        let node = self.optional(spec);
        self.frames.pop();
        node
    }

    pub(super) fn optional(&mut self, spec: Option<Value<'_>>) -> Result<Node> {
        spec.map_or(Ok(Node::Absent), |spec| self.operand(spec))
    }

    /// An array of operands, or one operand without the array.
    pub(super) fn list(&mut self, spec: Value<'_>) -> Result<Vec<Node>> {
        let Value::Array(array) = spec else { return Ok(vec![self.operand(spec)?]) };
        // Collecting would take several more stack frames for each level.
        let mut operands = Vec::new();
        for element in elements(array) {
            operands.push(self.operand(element)?);
        }
        Ok(operands)
    }

    pub(super) fn named(&mut self, operator: &Operator, named: &Named, spec: Value<'_>) -> Result<Vec<Node>> {
        let mut operands = Vec::new();
        for argument in named.read(operator, spec)? {
            operands.push(self.optional(argument)?);
        }
        Ok(operands)
    }

    pub(super) fn positional(
        &mut self,
        operator: &Operator,
        least: usize,
        most: usize,
        spec: Value<'_>,
    ) -> Result<Vec<Node>> {
        let operands = self.list(spec)?;
        match operands.len() {
            count if (least..=most).contains(&count) => Ok(operands),
            count if least == most => Err(operator.error(16020, format_args!("takes {least} operands, not {count}"))),
            count => Err(operator.error(28667, format_args!("takes {least} to {most} operands, not {count}"))),
        }
    }

    pub(super) fn at_least_two(&mut self, operator: &'static Operator, spec: Value<'_>, code: i32) -> Result<Node> {
        match self.list(spec)? {
            operands if operands.len() < 2 => Err(operator.error(code, "takes at least 2 operands")),
            operands => Ok(operator.call(operands)),
        }
    }

    fn operator(&mut self, name: &str, spec: Value<'_>, object: &RawDocument) -> Result<Node> {
        if fields(object).nth(1).is_some() {
            return Err(Error::new(Code(15983), format!("{name} must be the only field of its object")));
        }
        let operator = operators::find(name)?;
        match &operator.syntax {
            Syntax::Positional { least, most } => Ok(operator.call(self.positional(operator, *least, *most, spec)?)),
            Syntax::Named(named) => Ok(operator.call(self.named(operator, named, spec)?)),
            Syntax::Custom(parse) => parse(self, operator, spec),
        }
    }

    /// Parses what follows the first `$`.
    fn path(&mut self, text: &str) -> Result<Node> {
        if text.is_empty() {
            return Err(Error::new(Code(16872), "'$' alone is no field path"));
        }
        let (name, dotted) = match text.strip_prefix('$') {
            Some(text) => text.split_once('.').map_or((text, None), |(name, dotted)| (name, Some(dotted))),
            None => ("CURRENT", Some(text)),
        };
        check_variable_reference(name)?;
        let mut frames = self.frames.iter().rev().enumerate();
        let bound = frames.find_map(|(outward, frame)| Some(Source::Variable { outward, index: *frame.get(name)? }));
        let is_unknown = self.variables.unknown.contains(name);
        let source = bound
            .or(is_unknown.then_some(Source::Unknown))
            .or(matches!(name, "ROOT" | "CURRENT").then_some(Source::Root));
        let fixed = if source.is_none() { self.variables.get(name)? } else { None };
        if dotted.is_some() {
            check_field_path(text.strip_prefix('$').unwrap_or(text))?;
        }
        let path = Path::new(source.unwrap_or(Source::Root), dotted.unwrap_or_default());
        if source.is_some() { Ok(Node::Path(path)) } else { self.constant(path.follow(fixed)?) }
    }

    fn constant(&mut self, value: Evaluated<'_>) -> Result<Node> {
        let value = value.detached();
        self.computed_bytes += value.heap_bytes();
        check_size(self.computed_bytes)?;
        Ok(Node::Constant(value.into_owned()))
    }

    /// Folding comes second, so that an error of syntax wins over one of evaluation, as in MongoDB.
    pub(super) fn finish(mut self, mut node: Node) -> Result<Node> {
        self.fold(&mut node)?;
        Ok(node)
    }

    pub(super) fn fold(&mut self, node: &mut Node) -> Result<()> {
        let Node::Call(call) = node else { return Ok(()) };
        let computed_before = self.computed_bytes;
        for index in 0..call.operands.len() {
            if operators::is_never_taken(call, index) {
                call.operands[index] = Node::Absent;
            }
            self.fold(&mut call.operands[index])?;
        }
        if let Some(prepare) = call.operator.prepare {
            prepare(call)?;
        }
        // What is not folded is computed for each document, and held only that long.
        let expands = call.operator.expands();
        if call.is_fixed() && !(expands && self.variables.expansion.is_used_up()) {
            self.computed_bytes = computed_before;
            *node = self.constant(node.evaluate(Scope::new(&RawDocumentBuf::new()))?)?;
            if expands {
                self.variables.expansion.add(self.computed_bytes - computed_before);
            }
        }
        Ok(())
    }
}
