//! Reads projections, with MongoDB's error for each mistake.

use bson::RawDocument;

use super::tree::{Action, Collision, Tree};
use super::{Mode, Projection};
use crate::expression::Expression;
use crate::filter::ElementFilter;
use crate::number::Number;
use crate::path::{self, Allowance, Path};
use crate::pipeline::arguments::{ensure, fail, is_operator, only_field};
use crate::{Code, Field, Result, Value, Variables, Writer, fields, is_truthy};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    /// Also has `$`, `$elemMatch` and a `$slice` of its own.
    Find,
    Stage,
}

pub(super) struct Parser<'a> {
    dialect: Dialect,
    variables: &'a Variables,
    mode: Option<Mode>,
    /// The flag of `_id`, which may go against the other fields.
    id: Option<bool>,
    tree: Tree,
    positional: Option<Path>,
    has_slice: bool,
    has_first_match: bool,
    allowance: Allowance,
}

impl<'a> Parser<'a> {
    pub(super) fn new(dialect: Dialect, variables: &'a Variables) -> Self {
        Self {
            dialect,
            variables,
            mode: None,
            id: None,
            tree: Tree::default(),
            positional: None,
            has_slice: false,
            has_first_match: false,
            allowance: Allowance::default(),
        }
    }

    pub(super) fn projection(mut self, spec: &RawDocument) -> Result<Projection> {
        fields(spec).try_for_each(|field| self.field(&field, &[]))?;
        let Self { mode, id, mut tree, positional, has_slice, has_first_match, .. } = self;
        let leans_to_include = id == Some(true) || (has_first_match && !has_slice);
        let mode = mode.unwrap_or(if leans_to_include { Mode::Include } else { Mode::Exclude });
        match id {
            Some(keep) if keep != (mode == Mode::Include) => tree.remove("_id"),
            None if mode == Mode::Include && tree.get(b"_id").is_none() => _ = tree.push("_id", Action::Named),
            _ => {}
        }
        Ok(Projection { mode, tree, positional })
    }

    fn field(&mut self, field: &Field<'_>, parent: &[String]) -> Result<()> {
        let (name, value) = (field.name(), field.value());
        ensure!(!name.contains(".$."), 31394, "the positional $ must end the path '{name}'");
        let before_position = name.strip_suffix(".$");
        ensure!(
            before_position.is_none() || self.dialect == Dialect::Find,
            31324,
            "a pipeline has no positional projection, as in '{name}'"
        );
        ensure!(before_position != Some(""), 5392900, "the positional $ needs a path before it");
        let path = join(parent, before_position.unwrap_or(name), &mut self.allowance)?;
        let is_flag = matches!(value, Value::Boolean(_)) || Number::of(value).is_some();
        if before_position.is_some() {
            ensure!(value.as_document().is_none(), 31271, "the positional '{name}' cannot take a document");
            ensure!(is_flag, 31308, "the positional '{name}' cannot take a value");
            ensure!(is_truthy(value), 31395, "the positional '{name}' cannot be excluded");
            ensure!(self.positional.is_none(), 31276, "a projection can have only one positional $");
            ensure!(!self.has_first_match, 31256, "a projection cannot have both a positional $ and $elemMatch");
            self.positional = Some(path.clone());
        }
        match value {
            Value::Document(inner) => self.document(inner, &path),
            _ if is_flag => self.flag(&path, is_truthy(value)),
            _ => self.computed(&path, Expression::parse(value, self.variables)?, 31310),
        }
    }

    fn document(&mut self, spec: &RawDocument, path: &[String]) -> Result<()> {
        ensure!(!spec.is_empty(), 51270, "the projection of '{}' is empty", path.join("."));
        let operator = only_field(spec).filter(|only| is_operator(spec) && !path::is_reference_field(only.name()));
        let Some(operator) = operator else { return fields(spec).try_for_each(|field| self.field(&field, path)) };
        if self.dialect == Dialect::Find {
            if operator.name() == "$elemMatch" {
                return self.first_match(&operator, path);
            }
            if let Some(slice) = Some(operator).filter(|operator| operator.name() == "$slice").and_then(slice) {
                self.has_slice = true;
                return self.insert(path, slice);
            }
        }
        match Expression::parse(Value::Document(spec), self.variables) {
            Ok(expression) => self.computed(path, expression, 31252),
            Err(_) if operator.name() != "$elemMatch" && self.is_unknown(operator.name()) => {
                fail!(31325, "unknown operator {} in a projection", operator.name())
            }
            Err(error) => Err(error),
        }
    }

    /// Tells an unknown operator from a known one that holds an unknown one, which gets another code.
    fn is_unknown(&self, operator: &str) -> bool {
        let mut bare = Writer::with_capacity(32);
        bare.value(operator, Value::Null);
        let parsed = Expression::parse(Value::Document(&bare.finish()), self.variables);
        parsed.is_err_and(|error| error.code == Code::INVALID_PIPELINE_OPERATOR)
    }

    fn first_match(&mut self, operator: &Field<'_>, path: &[String]) -> Result<()> {
        let Some(condition) = operator.document() else { fail!(31274, "$elemMatch takes a document") };
        ensure!(path.len() == 1, 31275, "$elemMatch cannot project the nested field '{}'", path.join("."));
        ensure!(self.positional.is_none(), 31255, "a projection cannot have both a positional $ and $elemMatch");
        self.has_first_match = true;
        self.insert(path, Action::FirstMatch(ElementFilter::parse(condition, self.variables)?.into()))
    }

    fn flag(&mut self, path: &[String], keep: bool) -> Result<()> {
        self.insert(path, Action::Named)?;
        if path == ["_id"] {
            self.id = Some(keep);
        } else if keep {
            ensure!(self.decide(Mode::Include), 31253, "cannot include '{}' among exclusions", path.join("."));
        } else {
            ensure!(self.decide(Mode::Exclude), 31254, "cannot exclude '{}' among inclusions", path.join("."));
        }
        Ok(())
    }

    fn computed(&mut self, path: &[String], expression: Expression, code: i32) -> Result<()> {
        ensure!(self.decide(Mode::Include), code, "cannot compute '{}' among exclusions", path.join("."));
        self.insert(path, Action::Compute(expression))
    }

    /// False if an earlier field has decided otherwise.
    fn decide(&mut self, mode: Mode) -> bool {
        *self.mode.get_or_insert(mode) == mode
    }

    fn insert(&mut self, path: &[String], action: Action) -> Result<()> {
        let code = match self.tree.insert(path, action) {
            Ok(()) => return Ok(()),
            Err(Collision::Above) => 31249,
            Err(Collision::At) => 31250,
        };
        fail!(code, "path collision at '{}'", path.join("."))
    }
}

/// `None` unless it has the form that only `find` knows. It may still be the expression of that name.
fn slice(operator: Field<'_>) -> Option<Action> {
    let count = |value| Number::of(value).map(|number| i64::from(number.to_f64() as i32));
    let Some(pair) = operator.array() else {
        let count = count(operator.value())?;
        return Some(Action::Slice { skip: count.min(0), limit: count.unsigned_abs() as usize });
    };
    let mut counts = fields(pair).map(|element| count(element.value()));
    match (counts.next()??, counts.next()??, counts.next()) {
        (skip, limit @ 1.., None) => Some(Action::Slice { skip, limit: limit as usize }),
        _ => None,
    }
}

fn join(parent: &[String], dotted: &str, allowance: &mut Allowance) -> Result<Path> {
    let mut path = path::split_strictly(dotted)?;
    if !parent.is_empty() {
        path = path::split(&format!("{}.{dotted}", parent.join(".")))?;
    }
    allowance.spend(&path)?;
    Ok(path)
}

/// The fields of `$addFields`, where every value is an expression.
pub(super) fn additions(spec: &RawDocument, variables: &Variables) -> Result<Tree> {
    let mut tree = Tree::default();
    add_all(spec, &[], variables, &mut Allowance::default(), &mut tree)?;
    Ok(tree)
}

fn add_all(
    spec: &RawDocument,
    parent: &[String],
    variables: &Variables,
    allowance: &mut Allowance,
    tree: &mut Tree,
) -> Result<()> {
    for field in fields(spec) {
        let name = field.name();
        if !parent.is_empty() {
            ensure!(!name.starts_with('$'), 40181, "the operator {name} must be alone in its document");
            ensure!(!name.contains('.'), 40183, "the nested field '{name}' cannot have a dot");
            ensure!(!name.is_empty(), 40353, "a field of '{}' has no name", parent.join("."));
        }
        let path = join(parent, name, allowance)?;
        ensure!(path[1..].iter().all(|part| !part.starts_with('$')), 168, "'{name}' has an unknown operator");
        let is_expression = |inner| is_operator(inner) && only_field(inner).is_some();
        match field.document().filter(|inner| !inner.is_empty() && !is_expression(*inner)) {
            Some(inner) => add_all(inner, &path, variables, allowance, tree)?,
            None => {
                let inserted = tree.insert(&path, Action::Compute(Expression::parse(field.value(), variables)?));
                ensure!(inserted.is_ok(), 40176, "path collision at '{}'", path.join("."));
            }
        }
    }
    Ok(())
}
