//! What a filter says about one path, for choosing shards and key ranges. It may allow too much, never too little.

use bson::RawDocument;
use bson::spec::ElementType;

use super::interval::{complement, intersect, unite};
use super::test::Comparison;
use super::types::TypeSet;
use super::{Interval, Node, Test};
use crate::expression::{self, Expression};
use crate::regex::Regex;
use crate::{Value, compare, fields, find, path};

/// The path whose keys are to be bounded.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    /// None is the element that an `$elemMatch` has reached.
    dotted: Option<&'a str>,
    multikey: bool,
}

impl<'a> Target<'a> {
    /// None if the path may name array elements by number, where matches and keys follow different rules.
    pub(super) fn new(dotted: &'a str, multikey: bool) -> Option<Self> {
        let is_numbered = multikey && dotted.split('.').skip(1).any(|part| path::index(part).is_some());
        (!is_numbered).then_some(Target { dotted: Some(dotted), multikey })
    }

    /// What is left of the target inside `path`. None unless it lies there.
    fn inside(self, path: &[String]) -> Option<Self> {
        let dotted = path.iter().try_fold(self.dotted, |rest, part| match rest?.strip_prefix(part.as_str())? {
            "" => Some(None),
            rest => rest.strip_prefix('.').map(Some),
        })?;
        Some(Target { dotted, ..self })
    }

    fn is(self, path: &[String]) -> bool {
        self.inside(path).is_some_and(|rest| rest.dotted.is_none())
    }
}

impl Node {
    pub(super) fn bounds(&self, target: Target<'_>) -> Option<Vec<Interval>> {
        match self {
            Node::And(nodes) => {
                let sets = nodes.iter().filter_map(|node| node.bounds(target));
                // Each condition may hold for another element, so only one of them can narrow the keys.
                let breadth = |set: &Vec<Interval>| (!set.iter().all(Interval::is_point), set.len());
                if target.multikey { sets.min_by_key(breadth) } else { intersect(sets.collect()) }
            }
            Node::Or(nodes) => Some(unite(of_every(nodes, |node| node.bounds(target))?)),
            Node::Not(node) => node.bounds_of_negation(target),
            Node::Field(path, Test::ElemMatch(filter)) => {
                let rest = target.inside(path)?;
                // An element is one key, even if it is an array.
                let multikey = rest.dotted.is_some();
                (filter.tests_fields() == multikey).then(|| filter.node.bounds(Target { multikey, ..rest }))?
            }
            Node::Field(path, test) if target.is(path) => test.bounds(target.multikey),
            Node::Element(test) => test.bounds(false),
            Node::Expr(expression) if !target.multikey => bounds_of_expression(expression, target.dotted?),
            _ => None,
        }
    }

    fn bounds_of_negation(&self, target: Target<'_>) -> Option<Vec<Interval>> {
        let is_exact = match self {
            Node::Field(path, Test::Exists) if target.is(path) => return Some(vec![Interval::point(Value::Null)]),
            Node::Element(test) => test.has_exact_bounds(),
            Node::Field(path, test) => target.is(path) && test.has_exact_bounds(),
            _ => !target.multikey && self.has_exact_bounds(target.dotted?),
        };
        let mut rest = complement(is_exact.then(|| self.bounds(Target { multikey: false, ..target }))??);
        if target.multikey {
            // These keys also stand for arrays in which the test had nothing to look at.
            rest.extend([Value::Undefined, Value::Null].map(Interval::point));
        }
        Some(unite(rest))
    }

    /// Whether a document with no array on the path matches if its value lies in the bounds.
    pub(super) fn has_exact_bounds(&self, dotted: &str) -> bool {
        match self {
            Node::And(nodes) | Node::Or(nodes) => {
                !nodes.is_empty() && nodes.iter().all(|node| node.has_exact_bounds(dotted))
            }
            Node::Not(node) => node.has_exact_bounds(dotted),
            Node::Field(path, test) => dotted.split('.').eq(path) && test.has_exact_bounds(),
            _ => false,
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
            Node::Field(path, Test::OneOf(values, patterns)) if patterns.is_empty() => {
                match (Target { dotted: Some(dotted), multikey: false }).inside(path)?.dotted {
                    None => Some(values.iter().collect()),
                    // An equality on a whole document also fixes the fields in it.
                    Some(rest) => Some(vec![member(values.only()?, rest)?]),
                }
            }
            Node::Expr(expression) => expression.comparisons().into_iter().find_map(|(path, comparison, value)| {
                let is_equality = matches!(comparison, expression::Comparison::Eq) && value != Value::Undefined;
                (path == dotted && is_equality).then(|| vec![value])
            }),
            _ => None,
        }
    }
}

impl Test {
    fn bounds(&self, multikey: bool) -> Option<Vec<Interval>> {
        let intervals = match self {
            Test::OneOf(values, patterns) => {
                let mut intervals: Vec<_> = values.iter().map(Interval::point).collect();
                if multikey {
                    // An array that equals the operand has no key of its own, only those of its elements.
                    intervals.extend(values.iter().filter_map(Value::as_array).map(first_key));
                }
                for regex in patterns.iter() {
                    intervals.push(Interval::of_prefix(&literal_prefix(regex).0));
                    intervals
                        .push(Interval::point(Value::Regex { pattern: regex.pattern(), options: regex.options() }));
                }
                intervals
            }
            Test::Compare(comparison, operand) => match operand.value() {
                Value::Array(_) | Value::MinKey | Value::MaxKey if multikey => return None,
                operand => comparison.interval(operand).into_iter().collect(),
            },
            Test::Type(types) if multikey && types.contains(ElementType::Array) => return None,
            Test::Type(types) => of_types(*types),
            Test::Mod { .. } => of_types(TypeSet::NUMBERS),
            Test::Exists | Test::Bits(_) | Test::Size(_) | Test::ElemMatch(_) => return None,
        };
        Some(unite(intervals))
    }

    fn has_exact_bounds(&self) -> bool {
        match self {
            Test::OneOf(_, patterns) => patterns.iter().all(|regex| literal_prefix(regex).1),
            Test::Compare(..) => true,
            _ => false,
        }
    }
}

impl Comparison {
    fn interval(self, operand: Value<'_>) -> Option<Interval> {
        let nan = Interval::point(Value::Double(f64::NAN));
        let point = Interval::point(operand);
        let whole = match operand {
            Value::MinKey | Value::MaxKey => Interval::everything(),
            _ if point == nan => nan,
            // NaN is the lowest number.
            _ if TypeSet::NUMBERS.contains(operand.kind()) => Interval { start: nan.end, ..Interval::of_type(operand) },
            _ => Interval::of_type(operand),
        };
        self.part_of(whole, point)
    }

    fn part_of(self, whole: Interval, point: Interval) -> Option<Interval> {
        let edge = if self.above == self.inclusive { point.start } else { point.end };
        if self.above { Interval::new(edge, whole.end) } else { Interval::new(whole.start, edge) }
    }
}

/// An expression compares across types. There a missing value is below null, though its key is null.
fn bounds_of_expression(expression: &Expression, dotted: &str) -> Option<Vec<Interval>> {
    use expression::Comparison::{Eq, Gt, Gte, Lte, Ne};
    let sets = expression.comparisons().into_iter().filter_map(|(path, comparison, value)| {
        let point = (path == dotted && value != Value::Undefined).then(|| Interval::point(value))?;
        let range = Comparison { above: matches!(comparison, Gt | Gte), inclusive: matches!(comparison, Gte | Lte) };
        let missing = (!range.above).then(|| Interval::point(Value::Null));
        match comparison {
            Ne => None,
            Eq => Some(vec![point]),
            _ => Some(unite(range.part_of(Interval::everything(), point).into_iter().chain(missing).collect())),
        }
    });
    intersect(sets.collect())
}

/// None if the path is missing, or meets an array.
fn member<'a>(value: Value<'a>, dotted: &str) -> Option<Value<'a>> {
    let found = dotted.split('.').try_fold(value, |value, name| Some(find(value.as_document()?, name)?.value()));
    found.filter(|value| value.as_array().is_none())
}

fn first_key(array: &RawDocument) -> Interval {
    Interval::point(fields(array).next().map_or(Value::Undefined, |first| first.value()))
}

fn of_types(types: TypeSet) -> Vec<Interval> {
    const EMPTY: &[u8] = &[5, 0, 0, 0, 0];
    const EMPTY_CODE_WITH_SCOPE: &[u8] = &[14, 0, 0, 0, 1, 0, 0, 0, 0, 5, 0, 0, 0, 0];
    let sample = |kind| match kind {
        ElementType::EmbeddedDocument | ElementType::Array => Value::decode(kind, EMPTY),
        ElementType::JavaScriptCodeWithScope => Value::decode(kind, EMPTY_CODE_WITH_SCOPE),
        ElementType::RegularExpression => Value::Regex { pattern: "", options: "" },
        // Zeros are some value of each other type.
        _ => Value::decode(kind, &[0; 16]),
    };
    types.iter().map(|kind| Interval::of_type(sample(kind))).collect()
}

/// What every match of a pattern starts with, and whether each string that starts so is a match.
fn literal_prefix(regex: &Regex) -> (String, bool) {
    let (pattern, options) = (regex.pattern(), regex.options());
    let anchored = pattern.strip_prefix(r"\A").or(pattern.strip_prefix('^').filter(|_| !options.contains('m')));
    let Some(rest) = anchored.filter(|_| !options.contains(['i', 'x']) && !pattern.contains('|')) else {
        return (String::new(), false);
    };
    let (mut prefix, mut characters) = (String::new(), rest.chars());
    while let Some(character) = characters.next() {
        match (character, characters.clone().next()) {
            ('\\', Some(escaped)) if escaped.is_ascii() && !escaped.is_ascii_alphanumeric() => {
                prefix.extend(characters.next());
            }
            // These can make the last character optional: a quantifier may follow a comment or an empty quotation.
            ('*' | '?' | '{', _) | ('(', Some('?')) | ('\\', Some('Q' | 'E')) => {
                prefix.pop();
                return (prefix, false);
            }
            ('^' | '$' | '.' | '[' | '+' | '(' | '\\', _) => return (prefix, false),
            _ => prefix.push(character),
        }
    }
    (prefix, true)
}

/// All that the branches of an `$or` allow, unless one allows anything.
fn of_every<'a, T>(nodes: &'a [Node], allowed: impl Fn(&'a Node) -> Option<Vec<T>>) -> Option<Vec<T>> {
    nodes.iter().try_fold(Vec::new(), |mut all, node| {
        all.extend(allowed(node)?);
        Some(all)
    })
}
