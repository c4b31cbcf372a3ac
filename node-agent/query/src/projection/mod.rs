//! Projections: those of `find`, and the stages `$project`, `$addFields` and `$unset`.

mod apply;
mod parse;
mod tree;

use std::collections::BTreeSet;

use bson::{RawDocument, RawDocumentBuf};

use self::parse::{Dialect, Parser};
use self::tree::{Action, Tree};
use crate::path::Path;
use crate::{Filter, Result, Variables, Writer};

#[derive(Clone, Debug)]
pub struct Projection {
    mode: Mode,
    tree: Tree,
    /// The path before a positional `$`.
    positional: Option<Path>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    /// Only the named fields stay, and computed ones follow them.
    Include,
    Exclude,
    /// All fields stay, and a computed one takes the place of its namesake.
    Add,
}

impl Projection {
    pub fn for_find(spec: &RawDocument, variables: &Variables) -> Result<Self> {
        Parser::new(Dialect::Find, variables).projection(spec)
    }

    pub(crate) fn for_stage(spec: &RawDocument, variables: &Variables) -> Result<Self> {
        Parser::new(Dialect::Stage, variables).projection(spec)
    }

    pub(crate) fn adding(spec: &RawDocument, variables: &Variables) -> Result<Self> {
        Ok(Self { mode: Mode::Add, tree: parse::additions(spec, variables)?, positional: None })
    }

    /// Keeps either these top-level fields or all others. The names must differ.
    pub(crate) fn of_names(names: &[String], keeps_them: bool) -> Self {
        let mut tree = Tree::default();
        names.iter().for_each(|name| _ = tree.push(name, Action::Named));
        Self { mode: if keeps_them { Mode::Include } else { Mode::Exclude }, tree, positional: None }
    }

    /// Whether it keeps every document as it is.
    pub fn is_empty(&self) -> bool {
        self.mode != Mode::Include && self.tree.entries.is_empty()
    }

    /// `filter` is the one that found the document, and decides a positional `$`.
    pub fn apply(&self, document: &RawDocument, filter: &Filter) -> Result<RawDocumentBuf> {
        let mut out = Writer::with_capacity(if self.includes() { 128 } else { document.as_bytes().len() });
        self.write(document, &mut out)?;
        let Some(path) = &self.positional else { return Ok(out.finish()) };
        let mut narrowed = Writer::with_capacity(128);
        apply::keep_position(&out.finish(), path, filter.matching_position(document)?, &mut narrowed)?;
        Ok(narrowed.finish())
    }

    /// Writes the fields of the result, leaving a positional `$` aside.
    pub(crate) fn write(&self, document: &RawDocument, out: &mut Writer) -> Result<()> {
        apply::Pass { mode: self.mode, root: document, out }.document(&self.tree, Some(document))
    }

    pub(crate) fn is_positional(&self) -> bool {
        self.positional.is_some()
    }

    /// Whether the fields that it does not name are dropped.
    pub(crate) fn includes(&self) -> bool {
        self.mode == Mode::Include
    }

    /// If it does not, it can neither fail nor make a document grow.
    pub(crate) fn computes(&self) -> bool {
        self.tree.computes || self.is_positional()
    }

    /// Whether this top-level field comes out as it went in.
    pub(crate) fn preserves(&self, name: &str) -> bool {
        match self.tree.get(name.as_bytes()) {
            Some((_, action)) => self.includes() && matches!(action, Action::Named) && !self.is_positional(),
            None => !self.includes(),
        }
    }

    /// The top-level fields that an inclusion keeps whole.
    pub(crate) fn kept(&self) -> impl Iterator<Item = &str> {
        self.names(|action| self.includes() && matches!(action, Action::Named))
    }

    /// The top-level fields that `$addFields` sets, whatever they held.
    pub(crate) fn overwritten(&self) -> impl Iterator<Item = &str> {
        self.names(|action| self.mode == Mode::Add && matches!(action, Action::Compute(_)))
    }

    fn names(&self, chosen: impl Fn(&Action) -> bool) -> impl Iterator<Item = &str> {
        self.tree.entries.iter().filter(move |(_, action)| chosen(action)).map(|(name, _)| name.as_str())
    }

    /// Adds the top-level fields that it reads. False if it needs the whole document.
    pub(crate) fn dependencies(&self, names: &mut BTreeSet<String>) -> bool {
        if self.mode != Mode::Exclude || self.tree.computes {
            names.extend(self.names(|action| !matches!(action, Action::Compute(_))).map(String::from));
        }
        !self.is_positional() && self.tree.dependencies(names)
    }
}
