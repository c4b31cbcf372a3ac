//! What update operators ask for, one path at a time.

use std::cmp::Ordering;
use std::fmt;

use super::action::Action;
use crate::error::bad_value;
use crate::filter::ElementFilter;
use crate::path::{self, Path};
use crate::{Code, Error, Result, Value};

#[derive(Clone, Debug)]
pub(super) struct Changes {
    /// Sorted by path, and free of conflicts.
    pub(super) list: Vec<Change>,
    pub(super) array_filters: Vec<ElementFilter>,
}

#[derive(Clone, Debug)]
pub(super) struct Change {
    pub(super) path: Vec<Part>,
    pub(super) action: Action,
}

#[derive(Clone, Debug)]
pub(super) enum Part {
    Name(String),
    /// `$`: the element that the filter matched.
    Position,
    /// `$[]`, or `$[identifier]` with the number of its array filter.
    Elements(Option<usize>),
}

/// A change on its way through one document.
#[derive(Clone, Copy)]
pub(super) struct Pending<'a> {
    /// What is left of the path.
    pub(super) path: &'a [Part],
    pub(super) action: &'a Action,
}

impl Changes {
    pub(super) fn new(mut list: Vec<Change>, array_filters: Vec<ElementFilter>) -> Result<Changes> {
        list.sort_by(|a, b| a.path.cmp(&b.path));
        check_conflicts(list.iter().map(|change| &change.path[..]))?;
        Ok(Changes { list, array_filters })
    }

    /// The changes that make an empty document satisfy a filter's equalities.
    pub(super) fn from_equalities(equalities: Vec<(&Path, Value<'_>)>) -> Result<Changes> {
        let list = equalities.into_iter().map(|(path, value)| Change {
            path: path.iter().cloned().map(Part::Name).collect(),
            action: Action::Copy(value.into()),
        });
        Changes::new(list.collect(), Vec::new()).map_err(|conflict| {
            let message = format!("cannot infer the document to insert from the filter: {conflict}");
            Error::new(Code::NOT_SINGLE_VALUE_FIELD, message)
        })
    }

    pub(super) fn is_positional(&self) -> bool {
        self.list.iter().any(|change| change.path.iter().any(|part| matches!(part, Part::Position)))
    }
}

impl Change {
    pub(super) fn may_touch(&self, dotted: &str) -> bool {
        for (part, other) in self.path.iter().zip(dotted.split('.')) {
            match part {
                Part::Name(name) if name == other => {}
                // One of the paths may skip over an array where the other names an element.
                Part::Name(name) => return array_index(name).is_some() || array_index(other).is_some(),
                Part::Position | Part::Elements(_) => return true,
            }
        }
        true
    }
}

impl<'a> Pending<'a> {
    pub(super) fn advanced(&self) -> Pending<'a> {
        Pending { path: &self.path[1..], ..*self }
    }
}

/// Sorts changes that come from different paths and have reached the same value.
pub(super) fn merge(changes: &mut [Pending<'_>]) -> Result<()> {
    changes.sort_by_key(|change| change.path);
    check_conflicts(changes.iter().map(|change| change.path))
}

/// No path may lie inside another, and no array may be updated both by index and through `$[]`. In sorted order,
/// either shows between neighbours.
fn check_conflicts<'a>(sorted: impl Iterator<Item = &'a [Part]> + Clone) -> Result<()> {
    for (a, b) in sorted.clone().zip(sorted.skip(1)) {
        let parting = a.iter().zip(b).find(|(a, b)| a != b);
        if parting.is_none_or(|(a, b)| matches!(a, Part::Elements(_)) != matches!(b, Part::Elements(_))) {
            let message = format!("the path '{}' would create a conflict at '{}'", dotted(b), dotted(a));
            return Err(Error::new(Code::CONFLICTING_UPDATE_OPERATORS, message));
        }
    }
    Ok(())
}

fn dotted(path: &[Part]) -> String {
    path.iter().map(Part::to_string).collect::<Vec<_>>().join(".")
}

/// Unlike a filter, an update takes leading zeros.
pub(super) fn array_index(name: &str) -> Option<usize> {
    name.bytes().all(|byte| byte.is_ascii_digit()).then(|| name.parse().ok())?
}

/// New fields are added in the order of their names, except that numbers go by value.
#[inline]
pub(super) fn name_order(name: &[u8]) -> (&[u8], usize) {
    let number = || str::from_utf8(name).ok().and_then(path::index);
    match name {
        [b'1'..=b'9', ..] => number().map_or((name, 0), |number| (b"1", number)),
        _ => (name, 0),
    }
}

impl Part {
    /// The field that the part names in one document, where `position` is what `$` stands for.
    pub(super) fn name<'a>(&'a self, position: Option<&'a str>) -> Result<&'a str> {
        match self {
            Part::Name(name) => Ok(name),
            _ => position
                .ok_or_else(|| bad_value("the positional operator did not find the match needed from the query")),
        }
    }

    fn order(&self) -> (u8, (&[u8], usize)) {
        match self {
            Part::Name(name) => (0, name_order(name.as_bytes())),
            Part::Position => (1, (&[], 0)),
            Part::Elements(filter) => (2, (&[], filter.map_or(0, |number| number + 1))),
        }
    }
}

impl Ord for Part {
    fn cmp(&self, other: &Self) -> Ordering {
        self.order().cmp(&other.order())
    }
}

impl PartialOrd for Part {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Part {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Part {}

impl fmt::Display for Part {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Part::Name(name) => name,
            Part::Position => "$",
            Part::Elements(None) => "$[]",
            Part::Elements(Some(_)) => "$[<identifier>]",
        })
    }
}
