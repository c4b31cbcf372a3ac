//! Finds the documents of a write, over as many turns as that takes. Other writes run between the turns.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use ballast_query::{Sort, document};
use bytes::Bytes;

use super::edit::Scope;
use super::keys::Keys;
use crate::protocol::{Failure, Selection};
use crate::store::Source;
use crate::walk::{Halt, Walk};

/// A sort keeps this many, so that workers who scan one queue side by side need not all start again.
const CANDIDATES: usize = 8;

pub(super) struct Search {
    pub(super) walk: Walk,
    sort: Option<Sort>,
    /// The lowest matches so far, in order.
    best: Vec<Match>,
    began: Instant,
    steps: u64,
}

pub(super) struct Match {
    /// Empty without a sort.
    pub(super) sort_key: Vec<u8>,
    pub(super) document: Bytes,
}

pub(super) enum First {
    Is(Match),
    None,
    Unfinished,
    /// Other writes have changed all that it had found.
    Spoiled,
}

impl Search {
    /// Gives `Blocked` while a match is arriving from another shard. The plan is then dropped, as the indexes can change
    /// during the wait. `first_look` keeps the shard's commits as of the first try.
    pub(super) fn begin(
        scope: &mut Scope<'_, '_>,
        selection: &Selection,
        first_look: &mut Option<u64>,
    ) -> Result<Self, Failure> {
        let sort = selection.sort.as_ref().map(|sort| Sort::parse(document(sort)?)).transpose()?;
        let walk = Walk::open(&scope.draft.head(), scope.collection, scope.ownership, selection, &[])?;
        let commits = scope.draft.commits();
        if commits.expects_match(scope.collection, *first_look.get_or_insert(commits.serial()), &walk.filter) {
            return Err(Failure::Blocked);
        }
        *first_look = None;
        Ok(Self { walk, sort, best: Vec::new(), began: scope.draft.now, steps: 0 })
    }

    /// Whether other writes may have run since it began.
    pub(super) fn was_interrupted(&self) -> bool {
        self.steps > 1
    }

    pub(super) fn quiet(&self, scope: &mut Scope<'_, '_>) -> Duration {
        let now = scope.draft.now;
        scope.draft.commits().departures.quiet(scope.collection, &self.walk.filter, now)
    }

    /// Whether a match may have moved to a place that the walk had passed.
    pub(super) fn was_dodged(&self, scope: &mut Scope<'_, '_>) -> bool {
        self.was_interrupted() && self.quiet(scope) <= scope.draft.now.saturating_duration_since(self.began)
    }

    fn enter(&mut self, scope: &Scope<'_, '_>) -> Result<(), Failure> {
        if self.steps > 0 {
            self.walk.check(scope.ownership)?;
        }
        self.steps += 1;
        Ok(())
    }

    /// Up to `count` further matches, and whether they are the last.
    pub(super) fn next(&mut self, scope: &mut Scope<'_, '_>, count: usize) -> Result<(Vec<Bytes>, bool), Failure> {
        self.enter(scope)?;
        let mut matches = Vec::new();
        let halt = self.walk.visit(&scope.draft.head(), scope.effort, |found| {
            matches.push(found.share());
            Ok(if matches.len() < count { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        Ok((matches, halt == Halt::End))
    }

    pub(super) fn first(&mut self, scope: &mut Scope<'_, '_>) -> Result<First, Failure> {
        self.enter(scope)?;
        let Self { walk, sort, best, .. } = self;
        let is_in_order = sort.is_none() || walk.is_sorted();
        let mut sort_key = Vec::new();
        let halt = walk.visit(&scope.draft.head(), scope.effort, |found| {
            sort_key.clear();
            sort.as_ref().map(|sort| sort.key_into(found.document(), &mut sort_key)).transpose()?;
            let at = best.partition_point(|other| other.sort_key <= sort_key);
            if at < CANDIDATES {
                best.truncate(CANDIDATES - 1);
                best.insert(at, Match { sort_key: sort_key.clone(), document: found.share() });
            }
            Ok(if is_in_order { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        if halt == Halt::Effort && (!is_in_order || best.is_empty()) {
            return Ok(First::Unfinished);
        }
        let mut candidates = std::mem::take(best).into_iter().peekable();
        if is_in_order || !self.was_interrupted() || candidates.peek().is_none() {
            return Ok(candidates.next().map_or(First::None, First::Is));
        }
        let mut current = candidates.filter_map(|found| self.refresh(scope, &found).transpose());
        Ok(current.next().transpose()?.map_or(First::Spoiled, First::Is))
    }

    /// The present version of a match, unless it no longer matches or has fallen back in the order.
    fn refresh(&self, scope: &Scope<'_, '_>, found: &Match) -> Result<Option<Match>, Failure> {
        let key = Keys::of(scope.ownership, document(&found.document)?)?.of_document(scope.collection);
        let Some(present) = scope.draft.head().get(&key)? else { return Ok(None) };
        let mut sort_key = Vec::new();
        // In the order of `_id`, the copy of another shard's document can have taken its place.
        let is_owned = Keys::of(scope.ownership, document(&present)?)?.is_owned();
        if !is_owned || !self.walk.filter.matches(document(&present)?)? {
            return Ok(None);
        }
        self.sort.as_ref().map(|sort| sort.key_into(document(&present)?, &mut sort_key)).transpose()?;
        Ok((sort_key <= found.sort_key).then_some(Match { sort_key, document: present }))
    }
}
