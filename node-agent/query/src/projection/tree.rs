//! The paths of a projection, as a tree in the order in which they were given.

use std::collections::{BTreeSet, HashMap};

use crate::expression::Expression;
use crate::filter::ElementFilter;

/// Up to here, comparing names is faster than hashing one.
const FEW_ENTRIES: usize = 12;

#[derive(Clone, Debug, Default)]
pub(super) struct Tree {
    pub(super) entries: Vec<(String, Action)>,
    /// Empty while the entries are few.
    places: HashMap<Box<[u8]>, usize>,
    /// Whether a value is computed here or further down.
    pub(super) computes: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Action {
    /// Included or excluded as a whole.
    Named,
    Nested(Tree),
    Compute(Expression),
    /// A negative `skip` counts from the end.
    Slice {
        skip: i64,
        limit: usize,
    },
    FirstMatch(Box<ElementFilter>),
}

pub(super) enum Collision {
    /// A shorter path was given before.
    Above,
    /// The same path or a longer one was.
    At,
}

impl Tree {
    #[inline]
    pub(super) fn get(&self, name: &[u8]) -> Option<(usize, &Action)> {
        let place = if self.places.is_empty() {
            self.entries.iter().position(|(entry, _)| entry.as_bytes() == name)?
        } else {
            *self.places.get(name)?
        };
        Some((place, &self.entries[place].1))
    }

    pub(super) fn push(&mut self, name: &str, action: Action) -> usize {
        self.entries.push((name.into(), action));
        if self.entries.len() > FEW_ENTRIES {
            let unlisted = self.entries.iter().enumerate().skip(self.places.len());
            self.places.extend(unlisted.map(|(place, (name, _))| (name.as_bytes().into(), place)));
        }
        self.entries.len() - 1
    }

    pub(super) fn remove(&mut self, name: &str) {
        self.places.clear();
        for (entry, action) in std::mem::take(&mut self.entries).into_iter().filter(|(entry, _)| entry != name) {
            self.push(&entry, action);
        }
    }

    pub(super) fn insert(&mut self, path: &[String], action: Action) -> Result<(), Collision> {
        let computes = matches!(action, Action::Compute(_) | Action::FirstMatch(_));
        let (last, parents) = path.split_last().ok_or(Collision::At)?;
        let mut tree = self;
        for part in parents {
            tree.computes |= computes;
            let known = tree.get(part.as_bytes()).map(|(place, _)| place);
            let place = known.unwrap_or_else(|| tree.push(part, Action::Nested(Tree::default())));
            let Action::Nested(inner) = &mut tree.entries[place].1 else { return Err(Collision::Above) };
            tree = inner;
        }
        if tree.get(last.as_bytes()).is_some() {
            return Err(Collision::At);
        }
        tree.computes |= computes;
        tree.push(last, action);
        Ok(())
    }

    /// Adds the top-level fields that its expressions read. False if one needs the whole document.
    pub(super) fn dependencies(&self, names: &mut BTreeSet<String>) -> bool {
        self.entries.iter().all(|(_, action)| match action {
            Action::Nested(inner) => inner.dependencies(names),
            Action::Compute(expression) => expression.dependencies(names),
            Action::Named | Action::Slice { .. } | Action::FirstMatch(_) => true,
        })
    }
}
