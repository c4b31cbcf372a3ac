//! Operators that read, change and build objects.

use rustc_hash::FxHashMap;

use super::prelude::*;
use crate::find;

const FIELD: (&str, i32) = ("field", 4161102);
const INPUT: (&str, i32) = ("input", 4161109);

pub(super) static OPERATORS: &[Operator] = &[
    operator("$mergeObjects", ANY_NUMBER, merge),
    operator("$objectToArray", exactly(1), to_array),
    operator("$arrayToObject", exactly(1), from_array),
    operator("$getField", Syntax::Custom(parse_get_field), get_field),
    operator(
        "$setField",
        Syntax::Custom(|parser, operator, spec| {
            parse_set_field(parser, operator, spec, &[FIELD, INPUT, ("value", 4161103)])
        }),
        set_field,
    ),
    operator(
        "$unsetField",
        Syntax::Custom(|parser, operator, spec| parse_set_field(parser, operator, spec, &[FIELD, INPUT])),
        set_field,
    ),
];

/// A name that comes again keeps its first place, and takes the last value.
#[derive(Default)]
struct Members<'v> {
    places: FxHashMap<&'v str, usize>,
    members: Vec<(&'v str, Value<'v>)>,
}

impl<'v> Members<'v> {
    fn set(&mut self, name: &'v str, value: Value<'v>) -> Result<()> {
        match *self.places.entry(name).or_insert(self.members.len()) {
            place if place == self.members.len() => self.members.push((name, value)),
            place => self.members[place].1 = value,
        }
        check_size(size_of_val(self.members.as_slice()))
    }
}

fn merge<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let (inputs, mut merged) = (operands.all()?, Members::default());
    let mut add = |input| match input {
        Value::Document(object) => fields(object).try_for_each(|field| merged.set(field.name(), field.value())),
        _ if is_nullish(input) => Ok(()),
        _ => Err(operands.expected(40400, "objects", &input.into())),
    };
    inputs.iter().try_for_each(|input| match input.or_null() {
        Value::Array(array) if inputs.len() == 1 => elements(array).try_for_each(&mut add),
        input => add(input),
    })?;
    build::object(merged.members)
}

fn to_array<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let input = operands.get(0)?;
    null_if_nullish!(input);
    let mut pairs = ArrayBuilder::default();
    for field in fields(operands.object(&input, 40390)?) {
        pairs.push(build::object([("k", Value::String(field.name())), ("v", field.value())])?.or_null())?;
    }
    Ok(pairs.finish())
}

fn from_array<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let input = operands.get(0)?;
    null_if_nullish!(input);
    let (array, mut object) = (operands.array(&input, 40386)?, Members::default());
    let malformed =
        |code| operands.error(code, "needs elements that are all [name, value], or all {k: name, v: value}");
    let first = elements(array).next();
    for element in elements(array) {
        let (pair, names, [wrong_length, not_string, null_byte]) = match (first, element) {
            (Some(Value::Array(_)), Value::Array(pair)) => (pair, None, [40397, 40395, 4940400]),
            (Some(Value::Document(_)), Value::Document(pair)) => (pair, Some(["k", "v"]), [40392, 40394, 4940401]),
            (Some(Value::Array(_)), _) => return Err(malformed(40396)),
            (Some(Value::Document(_)), _) => return Err(malformed(40391)),
            _ => return Err(malformed(40398)),
        };
        if fields(pair).count() != 2 {
            return Err(malformed(wrong_length));
        }
        let part = |index: usize| names.map_or_else(|| fields(pair).nth(index), |names| find(pair, names[index]));
        let (name, value) = part(0).zip(part(1)).ok_or_else(|| malformed(40393))?;
        match name.value().as_str().ok_or_else(|| malformed(not_string))? {
            name if name.contains('\0') => return Err(operands.error(null_byte, "cannot put a null byte in a name")),
            name => object.set(name, value.value())?,
        }
    }
    build::object(object.members)
}

fn parse_get_field(parser: &mut Parser<'_>, operator: &'static Operator, spec: Value<'_>) -> Result<Node> {
    const NAMED: Named =
        Named { not_object: 3041700, unknown: 3041701, arguments: &[("field", 3041702), ("input", 3041703)] };
    Ok(operator.call(match is_arguments(spec) {
        true => parser.named(operator, &NAMED, spec)?,
        false => vec![parser.operand(spec)?, parser.operand(Value::String("$$CURRENT"))?],
    }))
}

fn get_field<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let name = operands.get(0)?;
    let (name, input) = (operands.string(&name, 3041704)?, operands.get(1)?);
    Ok(input.part(|input| match input {
        Value::Document(object) => find(object, name).map(|field| field.value()),
        _ => is_nullish(input).then_some(Value::Null),
    }))
}

fn parse_set_field(
    parser: &mut Parser<'_>,
    operator: &'static Operator,
    spec: Value<'_>,
    arguments: &'static [(&'static str, i32)],
) -> Result<Node> {
    let operands = parser.named(operator, &Named { not_object: 4161100, unknown: 4161101, arguments }, spec)?;
    let code = match (&operands[0], operands[0].constant().flatten()) {
        (_, Some(Value::String(name))) if !name.contains('\0') => return Ok(operator.call(operands)),
        (_, Some(Value::String(_))) => 9534700,
        (_, Some(_)) => 4161107,
        (Node::Call(_), _) => 4161106,
        _ => 4161108,
    };
    Err(operator.error(code, "needs a constant string with no null byte as 'field'; $literal can quote a '$'"))
}

/// A missing value removes the field.
fn set_field<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let (name, input) = (operands.get(0)?, operands.get(1)?);
    null_if_nullish!(input);
    let (name, object) = (operands.string(&name, 4161107)?, operands.object(&input, 4161105)?);
    let value = operands.get(2)?;
    let new = value.value().map(|value| (name, value));
    let members =
        fields(object).filter_map(|old| if old.name() == name { new } else { Some((old.name(), old.value())) });
    build::object(members.chain(new.filter(|_| find(object, name).is_none())))
}
