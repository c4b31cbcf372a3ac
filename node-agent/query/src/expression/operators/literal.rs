//! Constants, and arrays and objects whose members are expressions.

use rustc_hash::FxHashSet;

use super::prelude::*;
use crate::expression::check_field_name;

pub(super) static OPERATORS: &[Operator] = &[constant("$literal"), constant("$const")];

pub(in crate::expression) static ARRAY: Operator =
    operator("an array", ANY_NUMBER, |operands| build::array(operands.all()?.iter().map(Evaluated::or_null)));

static OBJECT: Operator = operator("an object", ANY_NUMBER, object);

const fn constant(name: &'static str) -> Operator {
    operator(name, Syntax::Custom(|_, _, spec| Ok(Node::of(spec))), |operands| operands.get(0))
}

pub(in crate::expression) fn parse_object(parser: &mut Parser<'_>, spec: &RawDocument) -> Result<Node> {
    let (mut seen, mut names, mut operands) = (FxHashSet::default(), Vec::new(), Vec::new());
    for field in fields(spec) {
        check_field_name(field.name())?;
        if !seen.insert(field.name()) {
            return Err(OBJECT.error(16406, format_args!("has the field '{}' twice", field.name())));
        }
        names.push(field.name().into());
        operands.push(parser.operand(field.value())?);
    }
    Ok(Node::Call(Box::new(Call { operator: &OBJECT, operands, prepared: Prepared::Names(names) })))
}

fn object<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let Prepared::Names(names) = operands.prepared() else { unreachable!("the parser gives the names") };
    let values = operands.all()?;
    build::object(names.iter().zip(&values).filter_map(|(name, value)| Some((name.as_str(), value.value()?))))
}
