//! One way to the documents of a filter: a scan of them all, or some ranges of one index.

use std::io;
use std::sync::Arc;

use ballast_control::catalog::KeyField;
use ballast_control::key;
use ballast_query::index::{IndexSpec, Marks, Order};
use ballast_query::{Filter, Value, encode_key_field};

use super::Planner;
use super::bounds::{self, Bounds, Column};
use super::changes::marks;
use crate::holding::Index;
use crate::layout::{DOCUMENTS, ID_INDEX};
use crate::store::Source;
use ballast_control::key::RangeSet;

const ID: Column<'static> = Column { path: "_id", order: Order::Ascending, is_multikey: false };

pub(crate) struct Leg {
    /// [`DOCUMENTS`] for a scan of the collection.
    pub(crate) index: u32,
    /// `None` for that scan and for `_id_`.
    pub(crate) spec: Option<Arc<IndexSpec>>,
    pub(crate) space: Space,
    pub(crate) ranges: RangeSet,
    pub(super) marks: Marks,
    /// How many leading columns have bounds.
    pub(super) bounded: usize,
}

/// The keys that a leg goes through.
pub(crate) enum Space {
    Documents,
    IdEntries,
    Entries,
    /// Ascending encoded `_id`s, each with its place unless an entry has to give that.
    Ids(Vec<(Vec<u8>, Option<Vec<u8>>)>),
}

/// A leg, and what speaks for it.
pub(super) struct Access<'a> {
    pub(super) leg: Leg,
    /// The paths that have bounds.
    pub(super) paths: Vec<&'a str>,
    /// How many of them have a list of values.
    pub(super) listed: usize,
    /// Each listed key has one document at most.
    pub(super) is_lookup: bool,
    /// The ranges hold just the documents whose values at `paths` are within the filter's bounds.
    pub(super) is_exact: bool,
    /// Set if it gives the sort: whether to go backwards.
    pub(super) direction: Option<bool>,
}

impl<'a, S: Source> Planner<'a, S> {
    pub(super) fn everything(&self) -> Access<'a> {
        let bounds = Bounds { ranges: RangeSet::everything(), ..Bounds::default() };
        self.access(DOCUMENTS, Space::Documents, &[], bounds)
    }

    pub(super) fn by_id(&self, filter: &Filter) -> Access<'a> {
        let Some(values) = filter.points(ID.path) else {
            let space = if self.ownership.indexes_ids() { Space::IdEntries } else { Space::Documents };
            return self.access(ID_INDEX, space, &[ID], bounds::of(&[ID], filter));
        };
        let layout = self.ownership.layout();
        let locate = |value: Value<'_>| {
            let (mut id, mut place) = (Vec::new(), Vec::new());
            key::encode(value, &mut id);
            if layout.iter().any(|field| field.path != ID.path) {
                return (id, None);
            }
            layout.iter().for_each(|field| encode_key_field(field, value, &mut place));
            (id, Some(place))
        };
        let bounds = Bounds { constant: usize::from(values.len() <= 1), listed: 1, bounded: 1, ..Bounds::default() };
        let ids = Space::Ids(values.into_iter().map(locate).collect());
        Access { is_lookup: true, is_exact: false, ..self.access(ID_INDEX, ids, &[ID], bounds) }
    }

    pub(super) fn by_index(&self, index: &'a Index, filter: &Filter) -> io::Result<Access<'a>> {
        // Some shards keep entries for such an index, but a cursor's position must mean the same on all.
        let is_layout = self.ownership.is_layout(&index.spec);
        let marks = if is_layout { Marks::default() } else { marks(self.source, self.collection, index.id)? };
        let mut columns = Column::all(&index.spec, marks);
        let mut bounds = bounds::of(&columns, filter);
        let is_lookup = index.spec.is_unique() && bounds.listed == columns.len();
        let widened = bounds::shortened(&bounds.ranges).filter(|_| !is_layout);
        let is_widened = widened.is_some();
        bounds.ranges = widened.unwrap_or(bounds.ranges);
        // Equal keys lie in the order of their locators.
        columns.extend(self.ownership.layout().iter().map(layout_column).chain([ID]));
        let space = if is_layout { Space::Documents } else { Space::Entries };
        let mut access = self.access(index.id, space, &columns, bounds);
        (access.leg.spec, access.leg.marks) = (Some(index.spec.clone()), marks);
        access.direction = access.direction.filter(|_| !marks.has_shortened_keys());
        Ok(Access { is_lookup, is_exact: access.is_exact && !is_widened, ..access })
    }

    fn access(&self, index: u32, space: Space, columns: &[Column<'a>], bounds: Bounds) -> Access<'a> {
        let is_placed = matches!(space, Space::Documents) && !self.ownership.layout().is_empty();
        let ranges = if is_placed { bounds.ranges.intersect(self.ranges) } else { bounds.ranges };
        let bounded = &columns[..bounds.bounded];
        Access {
            leg: Leg { index, spec: None, space, ranges, marks: Marks::default(), bounded: bounds.bounded },
            paths: bounded.iter().map(|column| column.path).collect(),
            listed: bounds.listed,
            is_lookup: false,
            is_exact: bounded.iter().all(Column::is_plain),
            direction: self.sort.and_then(|sort| bounds::direction(columns, bounds.constant, sort)),
        }
    }
}

fn layout_column(field: &KeyField) -> Column<'_> {
    Column { path: &field.path, order: if field.hashed { Order::Hashed } else { Order::Ascending }, is_multikey: false }
}

impl Access<'_> {
    /// A list of values counts for more than ranges, which can be as wide as those of `$ne`.
    pub(super) fn narrowness(&self) -> (usize, usize) {
        (self.listed, self.paths.len())
    }
}

impl Leg {
    /// The index number under which its keys lie in the store.
    pub(crate) fn stored_under(&self) -> u32 {
        if matches!(self.space, Space::Documents) { DOCUMENTS } else { self.index }
    }
}
