//! Reorders and joins stages, so that later ones see fewer documents.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use super::Step;
use super::stage::{Portable, Spec, Stage};
use super::stages::{Match, Slice, Transform};
use crate::Projection;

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
    // A random one must see each document that was meant for it. One that reads no field would pass any stage.
    if place > 0 && !filter.is_random() && filter.parsed.dependencies(&mut names) && !names.is_empty() {
        let can_fail = filter.can_fail();
        for (earlier, stage) in done.iter().enumerate().rev() {
            match stage {
                // An earlier filter may guard an expression against values on which it fails.
                Stage::Match(_) if !can_fail => {}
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

/// Where an inclusion follows, MongoDB does not fetch a field that is overwritten before anything reads it. That shows,
/// since the field then comes last in its document. This gives the same order to the stages after a scan's filter.
pub(super) fn drop_overwritten(stages: &mut VecDeque<Stage>) {
    let Some(end) = stages.iter().position(Stage::hides_the_rest).filter(|&end| end > 0) else { return };
    let Stage::Transform(last) = stages[end].clone() else { return };
    let mut unread: BTreeSet<_> = last.projection().into_iter().flat_map(Projection::kept).collect();
    let (mut read, mut drops) = (BTreeSet::new(), Vec::new());
    let first = usize::from(matches!(stages[0], Stage::Sort(_)));
    for (place, stage) in stages.iter().enumerate().take(end + 1).skip(first) {
        if !stage.dependencies(&mut read) {
            return;
        }
        let overwritten = stage.overwritten().into_iter().filter(|name| unread.remove(name) && !read.contains(*name));
        drops.push((place, overwritten.map(String::from).collect::<Vec<_>>()));
    }
    for (place, names) in drops.into_iter().rev().filter(|(_, names)| !names.is_empty()) {
        let exclusion = Transform::Project(Projection::of_names(&names, false));
        stages.insert(place, Stage::Transform(Portable::new(Spec::Drop(names), exclusion)));
    }
}
