//! Reorders and joins stages, so that later ones see fewer documents.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Step;
use super::stage::Stage;
use super::stages::{Match, Slice};

pub(super) fn optimize(stages: Vec<Stage>) -> Vec<Stage> {
    let mut done = Vec::with_capacity(stages.len());
    for stage in stages {
        match (stage, done.last_mut()) {
            (Stage::Match(filter), _) => add_match(filter, &mut done),
            (Stage::Slice(slice), _) => add_slice(slice, &mut done),
            (Stage::Unwind(unwind), Some(Stage::External(Step::Lookup(lookup)))) if lookup.can_absorb(&unwind) => {
                Arc::make_mut(lookup).absorb(unwind.parsed);
            }
            (count @ Stage::Count(_), _) => {
                let slices = done.iter().rev().take_while(|stage| matches!(stage, Stage::Slice(_))).count();
                if let Some(place) = done.len().checked_sub(slices + 1)
                    && matches!(done[place], Stage::Sort(_))
                {
                    done.remove(place);
                }
                done.push(count);
            }
            (stage, _) => done.push(stage),
        }
    }
    done
}

/// Moves a filter ahead of the stages that leave its fields alone, and joins it with a filter that it meets there.
fn add_match(filter: Match, done: &mut Vec<Stage>) {
    if filter.parsed.is_empty() {
        return;
    }
    let mut place = done.len();
    let mut names = BTreeSet::new();
    // One that reads no field is constant or random, and a random one must see each document that was meant for it.
    if place > 0 && filter.parsed.dependencies(&mut names) && !names.is_empty() {
        for (earlier, stage) in done.iter().enumerate().rev() {
            match stage {
                // An earlier filter may guard an expression against values on which it fails.
                Stage::Match(_) if !filter.can_fail() => {}
                _ if names.iter().all(|name| stage.preserves(name)) => place = earlier,
                _ => break,
            }
        }
    }
    match done[..place].last_mut() {
        Some(Stage::Match(earlier)) => earlier.and(filter),
        _ => done.insert(place, Stage::Match(filter)),
    }
}

/// Moves `$skip` and `$limit` ahead of the stages that keep the count, and tells a sort how much of it is wanted.
fn add_slice(slice: Slice, done: &mut Vec<Stage>) {
    let mut place = done.len() - done.iter().rev().take_while(|stage| stage.is_one_to_one()).count();
    let mut joined = slice;
    if let Some(Stage::Slice(earlier)) = done[..place].last_mut() {
        joined = earlier.then(slice);
        *earlier = joined;
        place -= 1;
    } else {
        done.insert(place, Stage::Slice(slice));
    }
    if let Some(Stage::Sort(order)) = done[..place].last_mut() {
        order.top = order.top.min(joined.end());
    }
}
