//! The operators that add to an array or take from it.

use std::cmp::Ordering;

use bson::RawDocument;

use super::action::Effect;
use super::change::array_index;
use crate::error::bad_value;
use crate::expression::Evaluated;
use crate::filter::{ElementFilter, ValueSet};
use crate::number::Number;
use crate::path::{self, Allowance, Path};
use crate::{ArrayWriter, Code, Error, OwnedValue, Result, Value, compare, fields, find};

#[derive(Clone, Debug)]
pub(super) enum ArrayAction {
    Push(Push),
    /// The values in their order, and the same for lookup.
    AddToSet(Vec<OwnedValue>, ValueSet),
    Pop {
        first: bool,
    },
    Pull(ElementFilter),
    PullAll(ValueSet),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Push {
    values: Vec<OwnedValue>,
    position: Option<i64>,
    /// Each path with whether it descends. An empty path is the element itself.
    sort: Vec<(Path, bool)>,
    slice: Option<i64>,
}

impl ArrayAction {
    pub(super) fn add_to_set(operand: Value<'_>) -> Result<ArrayAction> {
        let mut clauses = operand.as_document().into_iter().flat_map(fields);
        let values: Vec<OwnedValue> = match clauses.next().filter(|first| first.name() == "$each") {
            Some(each) => {
                let mistyped = || Error::new(Code::TYPE_MISMATCH, "the $each of $addToSet needs an array");
                let values = elements(each.array().ok_or_else(mistyped)?).map(OwnedValue::from).collect();
                clauses.next().map_or(Ok(values), |_| Err(bad_value("$addToSet takes nothing beside $each")))?
            }
            None => vec![operand.into()],
        };
        let set = values.iter().cloned().collect();
        Ok(ArrayAction::AddToSet(values, set))
    }

    /// The array for a field that does not exist. None if it stays missing.
    pub(super) fn create(&self) -> Option<OwnedValue> {
        match self {
            ArrayAction::Push(push) => Some(array(push.arrange(Vec::new()))),
            ArrayAction::AddToSet(values, set) => Some(array(absent(values, set, []))),
            _ => None,
        }
    }

    pub(super) fn update(&self, old: &RawDocument) -> Result<Effect<'_>> {
        let new = match self {
            ArrayAction::Push(push) => return Ok(push.update(old)),
            ArrayAction::AddToSet(values, set) => {
                let added = absent(values, set, elements(old));
                if added.is_empty() {
                    return Ok(Effect::Keep);
                }
                elements(old).chain(added).collect()
            }
            ArrayAction::Pop { first: true } => elements(old).skip(1).collect(),
            ArrayAction::Pop { first: false } => elements(old).take(fields(old).count().saturating_sub(1)).collect(),
            ArrayAction::PullAll(values) => elements(old).filter(|&element| !values.contains(element)).collect(),
            ArrayAction::Pull(filter) => {
                let kept = elements(old).map(|element| Ok((!filter.matches(element)?).then_some(element)));
                kept.filter_map(Result::transpose).collect::<Result<ArrayWriter>>()?
            }
        };
        Ok(if new.length() == fields(old).count() { Effect::Keep } else { Effect::Set(Evaluated::Owned(new.finish())) })
    }
}

impl Push {
    pub(super) fn parse(operand: Value<'_>, allowance: &mut Allowance) -> Result<Push> {
        let Some(clauses) = operand.as_document().filter(|clauses| find(clauses, "$each").is_some()) else {
            return Ok(Push { values: vec![operand.into()], ..Push::default() });
        };
        let (mut push, mut seen) = (Push::default(), Vec::new());
        for clause in fields(clauses) {
            let name = clause.name();
            let whole = || Number::of(clause.value()).and_then(Number::to_i64);
            let needs = |what| bad_value(format!("the {name} of $push needs {what}"));
            match name {
                _ if seen.contains(&name) => return Err(bad_value(format!("$push takes only one {name}"))),
                "$each" => {
                    push.values = elements(clause.array().ok_or_else(|| needs("an array"))?).map(Into::into).collect()
                }
                "$position" => push.position = Some(whole().ok_or_else(|| needs("a whole number"))?),
                "$slice" => push.slice = Some(whole().ok_or_else(|| needs("a whole number"))?),
                "$sort" => {
                    push.sort = sort_keys(clause.value()).ok_or_else(|| needs("1, -1, or paths with one of these"))?;
                    push.sort.iter().try_for_each(|(path, _)| allowance.spend(path))?;
                }
                _ => return Err(bad_value(format!("$push does not take {name}"))),
            }
            seen.push(name);
        }
        Ok(push)
    }

    fn update(&self, old: &RawDocument) -> Effect<'_> {
        let length = || fields(old).count();
        let is_cut = self.slice.is_some_and(|slice| (slice.unsigned_abs() as usize) < length() + self.values.len());
        let is_at_end = self.position.is_none_or(|position| position >= length() as i64);
        match () {
            () if (self.sort.is_empty() || old.is_empty()) && !is_cut && self.values.is_empty() => Effect::Keep,
            () if self.sort.is_empty() && !is_cut && is_at_end && !old.is_empty() => Effect::Append(&self.values),
            () => Effect::Set(Evaluated::Owned(array(self.arrange(elements(old).collect())))),
        }
    }

    /// Inserts, sorts and slices.
    fn arrange<'a>(&'a self, mut elements: Vec<Value<'a>>) -> Vec<Value<'a>> {
        let position = self.position.map_or(elements.len(), |position| offset(position, elements.len()));
        elements.splice(position..position, self.values.iter().map(OwnedValue::value));
        if !self.sort.is_empty() {
            elements.sort_by(|&a, &b| self.order(a, b));
        }
        match self.slice {
            Some(slice @ 0..) => elements.truncate(slice as usize),
            Some(slice) => drop(elements.drain(..offset(slice, elements.len()))),
            None => {}
        }
        elements
    }

    fn order(&self, a: Value<'_>, b: Value<'_>) -> Ordering {
        let mut orders = self.sort.iter().map(|(path, descends)| {
            let order = compare(sort_key(a, path), sort_key(b, path));
            if *descends { order.reverse() } else { order }
        });
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }
}

fn sort_keys(spec: Value<'_>) -> Option<Vec<(Path, bool)>> {
    let descends =
        |direction| Number::of(direction)?.to_i64().filter(|sign| matches!(sign, 1 | -1)).map(|sign| sign < 0);
    let Value::Document(keys) = spec else { return Some(vec![(Vec::new(), descends(spec)?)]) };
    let keys = fields(keys).map(|key| {
        let path = path::split(key.name()).ok().filter(|path| !path.iter().any(String::is_empty))?;
        Some((path, descends(key.value())?))
    });
    keys.collect::<Option<Vec<_>>>().filter(|keys| !keys.is_empty())
}

/// Unlike a query's sort, this takes an array whole.
fn sort_key<'a>(element: Value<'a>, path: &[String]) -> Value<'a> {
    if !path.is_empty() && element.as_document().is_none() {
        return Value::Null;
    }
    let found = path.iter().try_fold(element, |value, part| match value {
        Value::Document(document) => find(document, part).map(|field| field.value()),
        Value::Array(array) => elements(array).nth(array_index(part)?),
        _ => None,
    });
    found.unwrap_or(Value::Null)
}

/// A place in an array. A negative one counts from the end.
fn offset(position: i64, length: usize) -> usize {
    let distance = length.min(position.unsigned_abs() as usize);
    if position < 0 { length - distance } else { distance }
}

/// Those of `values` that are not among `present`, each once. `set` holds the same as `values`.
fn absent<'a, 'p>(
    values: &'a [OwnedValue],
    set: &ValueSet,
    present: impl IntoIterator<Item = Value<'p>>,
) -> Vec<Value<'a>> {
    let mut is_present = vec![false; set.len()];
    present.into_iter().filter_map(|element| set.position(element)).for_each(|position| is_present[position] = true);
    let is_new =
        |&value: &Value<'_>| set.position(value).is_some_and(|at| !std::mem::replace(&mut is_present[at], true));
    values.iter().map(OwnedValue::value).filter(is_new).collect()
}

fn elements(array: &RawDocument) -> impl Iterator<Item = Value<'_>> {
    fields(array).map(|element| element.value())
}

fn array(elements: Vec<Value<'_>>) -> OwnedValue {
    ArrayWriter::from_iter(elements).finish()
}
