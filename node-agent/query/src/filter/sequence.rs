//! The order in which a filter tries its conditions on each document.
//!
//! The tree keeps the order that was written, which bounds, upserts and `$` depend on.

use bson::RawDocument;
use smallvec::SmallVec;

use super::search::{Search, descend};
use super::{Node, Test};
use crate::{Result, Value, fields};

#[derive(Clone, Debug)]
pub(super) struct Sequence(SmallVec<[Step; 4]>);

#[derive(Clone, Copy, Debug)]
struct Step {
    condition: usize,
    /// The step before has looked the same path up, as with the two ends of a range.
    repeats_path: bool,
}

impl Sequence {
    pub(super) fn of(conditions: &[Node]) -> Sequence {
        let mut steps: SmallVec<[Step; 4]> =
            (0..conditions.len()).map(|condition| Step { condition, repeats_path: false }).collect();
        // Nothing moves past a condition that may fail, so the same documents give the same errors.
        for run in steps.split_mut(|step| conditions[step.condition].may_fail()) {
            run.sort_by_key(|step| !conditions[step.condition].is_selective());
        }
        let mut previous = None;
        for step in &mut steps {
            let path = if let Node::Field(path, _) = &conditions[step.condition] { Some(path) } else { None };
            step.repeats_path = path == std::mem::replace(&mut previous, path);
        }
        Sequence(steps)
    }

    /// Whether a document meets all the conditions that the sequence was made of.
    #[inline]
    pub(super) fn matches(&self, conditions: &[Node], document: &RawDocument) -> Result<bool> {
        let mut reached = None;
        for step in &self.0 {
            let holds = match &conditions[step.condition] {
                Node::Field(path, test) => {
                    if !step.repeats_path {
                        reached = descend(fields(document), path);
                    }
                    Search::new(test.takes_whole_arrays(), test).finds_from(reached)?
                }
                node => node.matches(Value::Document(document))?,
            };
            if !holds {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Node {
    fn may_fail(&self) -> bool {
        match self {
            Node::And(nodes) | Node::Or(nodes) => nodes.iter().any(Node::may_fail),
            Node::Not(node) => node.may_fail(),
            Node::Field(_, test) | Node::Element(test) => test.may_fail(),
            Node::Every(..) | Node::Sample(_) => false,
            Node::Expr(_) | Node::Schema(_) => true,
        }
    }

    /// An equality tends to rule out more than a range or a negation, unless it asks for a flag or for null.
    fn is_selective(&self) -> bool {
        let Node::Field(_, Test::OneOf(values, _)) = self else { return false };
        !matches!(values.only(), Some(Value::Boolean(_) | Value::Null))
    }
}
