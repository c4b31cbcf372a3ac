//! Sets of BSON types, as `$type` and `bsonType` name them.

use bson::spec::ElementType;

use crate::expression::type_name;
use crate::number::Number;
use crate::{Code, Error, Result, Value};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct TypeSet(u32);

impl TypeSet {
    pub(super) const NUMBERS: TypeSet =
        TypeSet::of(&[ElementType::Int32, ElementType::Int64, ElementType::Double, ElementType::Decimal128]);

    pub(super) const fn of(kinds: &[ElementType]) -> TypeSet {
        match kinds {
            [] => TypeSet(0),
            [ElementType::MinKey, rest @ ..] => TypeSet(1 | TypeSet::of(rest).0),
            [kind, rest @ ..] => TypeSet(1 << (*kind as u8 % 32) | TypeSet::of(rest).0),
        }
    }

    /// One name or number.
    pub(super) fn parse(value: Value<'_>) -> Result<TypeSet> {
        let unknown = |what| Error::new(Code::BAD_VALUE, format!("{what} is not a BSON type"));
        let kind = match (value, Number::of(value)) {
            (Value::String("number"), _) => return Ok(TypeSet::NUMBERS),
            (Value::String(name), _) => TypeSet(u32::MAX)
                .iter()
                .find(|&kind| type_name(kind) == name)
                .ok_or_else(|| unknown(format!("'{name}'"))),
            (_, Some(number)) => {
                let code = number.to_i32().and_then(|code| i8::try_from(code).ok());
                code.and_then(|code| ElementType::from(code as u8)).ok_or_else(|| unknown(number.to_f64().to_string()))
            }
            _ => Err(Error::new(Code::TYPE_MISMATCH, "a type must be given as a name or a number")),
        };
        Ok(TypeSet::of(&[kind?]))
    }

    #[inline]
    pub(super) fn contains(self, kind: ElementType) -> bool {
        self.includes(TypeSet::of(&[kind]))
    }

    #[inline]
    pub(super) fn includes(self, other: TypeSet) -> bool {
        self.0 & other.0 == other.0
    }

    pub(super) fn union(self, other: TypeSet) -> TypeSet {
        TypeSet(self.0 | other.0)
    }

    pub(super) fn iter(self) -> impl Iterator<Item = ElementType> {
        (0..=u8::MAX).filter_map(ElementType::from).filter(move |&kind| self.contains(kind))
    }
}
