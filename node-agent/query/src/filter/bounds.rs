//! What a filter says about one path, for choosing shards and key ranges. It may allow too much, never too little.

use ballast_control::key;

use super::{Comparison, Node, Test};
use crate::compare;
use crate::{OwnedValue, Value};

/// A non-empty range of encoded keys. It also holds every compound key that starts with one of them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Interval {
    /// Inclusive.
    pub start: Vec<u8>,
    /// Exclusive.
    pub end: Vec<u8>,
}

impl Interval {
    /// The range that holds one value.
    pub fn point(value: Value<'_>) -> Interval {
        let mut start = Vec::new();
        key::encode(value, &mut start);
        Interval { end: [&start[..], &[key::ABOVE_ALL]].concat(), start }
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        &self.start[..] <= key && key < &self.end[..]
    }

    fn new(start: Vec<u8>, end: Vec<u8>) -> Option<Interval> {
        (start < end).then_some(Interval { start, end })
    }
}

impl Node {
    pub(super) fn bounds(&self, dotted: &str) -> Option<Vec<Interval>> {
        match self {
            Node::And(nodes) => nodes.iter().filter_map(|node| node.bounds(dotted)).reduce(|a, b| intersect(&a, &b)),
            Node::Or(nodes) => Some(unite(of_every(nodes, |node| node.bounds(dotted))?)),
            Node::Field(path, Test::OneOf(values)) if is_path(path, dotted) => {
                Some(values.iter().map(|value| Interval::point(value.value())).collect())
            }
            Node::Field(path, Test::Compare(comparison, operand)) if is_path(path, dotted) => {
                Some(comparison.interval(operand.value()).into_iter().collect())
            }
            Node::Field(..) | Node::Not(_) => None,
        }
    }

    pub(super) fn points(&self, dotted: &str) -> Option<Vec<Value<'_>>> {
        match self {
            Node::And(nodes) => nodes.iter().filter_map(|node| node.points(dotted)).min_by_key(Vec::len),
            Node::Or(nodes) => {
                let mut points = of_every(nodes, |node| node.points(dotted))?;
                points.sort_by(|a, b| compare(*a, *b));
                points.dedup_by(|a, b| compare(*a, *b).is_eq());
                Some(points)
            }
            Node::Field(path, Test::OneOf(values)) if is_path(path, dotted) => {
                Some(values.iter().map(OwnedValue::value).collect())
            }
            Node::Field(..) | Node::Not(_) => None,
        }
    }
}

impl Comparison {
    fn interval(self, operand: Value<'_>) -> Option<Interval> {
        let (lowest, past_highest) = match operand {
            Value::MinKey | Value::MaxKey => (Vec::new(), vec![key::ABOVE_ALL]),
            _ => (vec![key::tag(operand)], vec![key::tag(operand) + 1]),
        };
        let point = Interval::point(operand);
        let edge = if self.above == self.inclusive { point.start } else { point.end };
        if self.above { Interval::new(edge, past_highest) } else { Interval::new(lowest, edge) }
    }
}

fn is_path(path: &[String], dotted: &str) -> bool {
    dotted.split('.').eq(path)
}

/// All that the branches of an `$or` allow, unless one allows anything.
fn of_every<'a, T>(nodes: &'a [Node], allowed: impl Fn(&'a Node) -> Option<Vec<T>>) -> Option<Vec<T>> {
    nodes.iter().try_fold(Vec::new(), |mut all, node| {
        all.extend(allowed(node)?);
        Some(all)
    })
}

fn intersect(mut a: &[Interval], mut b: &[Interval]) -> Vec<Interval> {
    let mut common = Vec::new();
    while let (Some(x), Some(y)) = (a.first(), b.first()) {
        common.extend(Interval::new((&x.start).max(&y.start).clone(), (&x.end).min(&y.end).clone()));
        if x.end < y.end { a = &a[1..] } else { b = &b[1..] }
    }
    common
}

fn unite(mut intervals: Vec<Interval>) -> Vec<Interval> {
    intervals.sort_unstable();
    intervals.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches && next.end > kept.end {
            std::mem::swap(&mut kept.end, &mut next.end);
        }
        touches
    });
    intervals
}
