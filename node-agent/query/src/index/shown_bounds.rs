//! Intervals as `explain` shows them, such as `[1, 5)`. Keys cannot be decoded, so an edge is found among the values
//! of the filter that it came from.

use std::collections::BTreeMap;

use ballast_control::key::{self, ABOVE_ALL};
use bson::RawDocument;
use bson::spec::BinarySubtype;

use super::duplicate::Shown;
use crate::{Interval, Value, fields};

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Below,
    Above,
}

/// The edges that a filter's intervals may have, and the value that each one lies next to.
pub struct Edges(BTreeMap<Vec<u8>, (Side, String)>);

impl Edges {
    pub fn of(filter: &RawDocument) -> Self {
        use Side::{Above, Below};
        use Value::*;
        let (mut edges, empty) = (Self(BTreeMap::new()), bson::RawDocumentBuf::new());
        let id = |byte| ObjectId(bson::oid::ObjectId::from_bytes([byte; 12]));
        let types = [
            (Null, Above, Null),
            (Double(f64::NAN), Above, Double(f64::INFINITY)),
            (String(""), Below, Document(&empty)),
            (Document(&empty), Below, Array(&empty)),
            (Array(&empty), Below, Binary(BinarySubtype::Generic, &[])),
            (Binary(BinarySubtype::Generic, &[]), Below, id(0)),
            (id(0), Above, id(u8::MAX)),
            (Boolean(false), Above, Boolean(true)),
            (DateTime(i64::MIN), Above, DateTime(i64::MAX)),
            (Timestamp(0), Above, Timestamp(u64::MAX)),
        ];
        for (lowest, side, limit) in types {
            edges.add(vec![key::tag(lowest)], Below, lowest);
            edges.add(vec![key::tag(lowest) + 1], side, limit);
        }
        edges.add(Vec::new(), Below, MinKey);
        edges.add(vec![ABOVE_ALL], Above, MaxKey);
        edges.add(Interval::point(Double(f64::NAN)).end, Below, Double(f64::NEG_INFINITY));
        [Undefined, Null].into_iter().for_each(|value| edges.add_point(value));
        edges.add_values(filter);
        edges
    }

    fn add(&mut self, edge: Vec<u8>, side: Side, value: Value<'_>) {
        let shown = match value {
            Value::Double(number) if number.is_infinite() => format!("{number}.0"),
            _ => Shown(value).to_string(),
        };
        self.0.insert(edge, (side, shown));
    }

    fn add_point(&mut self, value: Value<'_>) {
        let Interval { start, end } = Interval::point(value);
        self.add(start, Side::Below, value);
        self.add(end, Side::Above, value);
    }

    fn add_values(&mut self, children: &RawDocument) {
        for value in fields(children).map(|field| field.value()) {
            self.add_point(Value::Int64(key::hash(value)));
            self.add_point(value);
            if let Value::Document(children) | Value::Array(children) = value {
                self.add_values(children);
            }
        }
    }

    /// From the side at which a scan enters it. An edge that the filter does not spell out is shown as `?`.
    pub fn show(&self, interval: &Interval, descends: bool) -> String {
        let find =
            |edge: &Vec<u8>, side| self.0.get(edge).cloned().or_else(|| of_prefix(edge)).unwrap_or((side, "?".into()));
        let (start, end) = (find(&interval.start, Side::Below), find(&interval.end, Side::Above));
        let (low, high) = ((start.0 == Side::Below, start.1), (end.0 == Side::Above, end.1));
        let ((has_first, first), (has_last, last)) = if descends { (high, low) } else { (low, high) };
        format!("{}{first}, {last}{}", if has_first { '[' } else { '(' }, if has_last { ']' } else { ')' })
    }
}

/// An edge of the strings with some beginning. Each byte of a string is one higher in its key.
fn of_prefix(edge: &[u8]) -> Option<(Side, String)> {
    let rest = edge.strip_prefix(&[key::tag(Value::String(""))])?;
    let beginning = rest.strip_suffix(&[ABOVE_ALL]);
    let mut text: Vec<u8> = beginning.unwrap_or(rest).iter().map(|byte| byte.checked_sub(1)).collect::<Option<_>>()?;
    match (beginning, text.last_mut()) {
        (None, _) => {}
        (Some(_), Some(last)) => *last += 1,
        (Some(_), None) => return Some((Side::Below, "{}".into())),
    }
    Some((Side::Below, Shown(Value::String(&String::from_utf8_lossy(&text))).to_string()))
}
