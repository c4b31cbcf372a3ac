//! The key ranges that a filter leaves of an index, and the sort that they give.

use ballast_control::key::{self, ABOVE_ALL};
use ballast_query::index::{IndexSpec, MAX_KEY_BYTES, Marks, Order};
use ballast_query::{Filter, Interval, Value, compare, fields};
use bson::RawDocument;

use ballast_control::key::{KeyRange, RangeSet};

/// Lists on several fields multiply. Past this size, the later fields are left to the filter.
const MAX_PRODUCT_BYTES: usize = 4 << 20;
const MAX_PRODUCT_RANGES: usize = 10_000;

#[derive(Clone, Copy)]
pub(super) struct Column<'a> {
    pub(super) path: &'a str,
    pub(super) order: Order,
    pub(super) is_multikey: bool,
}

impl<'a> Column<'a> {
    pub(super) fn all(spec: &'a IndexSpec, marks: Marks) -> Vec<Self> {
        let columns = spec.columns().iter().enumerate();
        columns.map(|(at, it)| Self { path: &it.path, order: it.order, is_multikey: marks.is_multikey(at) }).collect()
    }

    /// Whether its part of a key is the document's one value.
    pub(super) fn is_plain(&self) -> bool {
        !self.is_multikey && self.order != Order::Hashed
    }
}

/// Each count is of leading columns.
#[derive(Default)]
pub(super) struct Bounds {
    pub(super) ranges: RangeSet,
    /// Columns with one value.
    pub(super) constant: usize,
    /// Columns with a list of values.
    pub(super) listed: usize,
    /// Columns with any bounds.
    pub(super) bounded: usize,
}

pub(super) fn of(columns: &[Column<'_>], filter: &Filter) -> Bounds {
    let (mut bounds, mut prefixes) = (Bounds::default(), vec![Vec::new()]);
    for (position, column) in columns.iter().enumerate() {
        let fits = |intervals: &Vec<Interval>| position == 0 || product_fits(&prefixes, intervals);
        let Some(mut intervals) = intervals(column, &columns[..position], filter).filter(fits) else { break };
        bounds.bounded += 1;
        let descends = column.order == Order::Descending;
        if descends {
            intervals.reverse();
        }
        if !intervals.iter().all(is_point) {
            let to_range = |interval: Interval| if descends { inverted(&interval) } else { Some(interval.into()) };
            let ranges: Vec<KeyRange> = intervals.into_iter().filter_map(to_range).collect();
            bounds.ranges = prefixes.iter().flat_map(|prefix| ranges.iter().map(|range| range.under(prefix))).collect();
            return bounds;
        }
        let points: Vec<_> =
            intervals.into_iter().map(|it| if descends { invert(&it.start) } else { it.start }).collect();
        prefixes =
            prefixes.iter().flat_map(|prefix| points.iter().map(|point| [&prefix[..], point].concat())).collect();
        bounds.listed += 1;
        bounds.constant += usize::from(prefixes.len() <= 1);
    }
    bounds.ranges = prefixes.iter().map(|prefix| KeyRange::prefixed(prefix)).collect();
    bounds
}

pub(super) fn intervals(column: &Column<'_>, earlier: &[Column<'_>], filter: &Filter) -> Option<Vec<Interval>> {
    // Two conditions may hold in different elements of one array, while each key is from a single element.
    let top = |column: &Column<'_>| column.path.find('.').unwrap_or(column.path.len());
    let shares_array = |other: &Column<'_>| other.is_multikey && other.path[..top(other)] == column.path[..top(column)];
    if column.is_multikey && earlier.iter().any(shares_array) {
        return None;
    }
    if column.order != Order::Hashed {
        return filter.index_bounds(column.path, column.is_multikey);
    }
    let hashes = filter.points(column.path)?.into_iter().map(|value| Interval::point(Value::Int64(key::hash(value))));
    let mut hashes: Vec<_> = hashes.collect();
    hashes.sort_unstable();
    hashes.dedup();
    Some(hashes)
}

fn product_fits(prefixes: &[Vec<u8>], intervals: &[Interval]) -> bool {
    let prefix_bytes: usize = prefixes.iter().map(Vec::len).sum();
    let interval_bytes: usize = intervals.iter().map(|interval| interval.start.len()).sum();
    let most_ranges = MAX_PRODUCT_RANGES.max(prefixes.len()).max(intervals.len());
    prefixes.len() * intervals.len() <= most_ranges
        && prefix_bytes * intervals.len() + interval_bytes * prefixes.len() <= MAX_PRODUCT_BYTES
}

/// A range of all values, or of the strings with some beginning, can have the shape of a point too.
fn is_point(Interval { start, end }: &Interval) -> bool {
    let is_whole = match start[..] {
        [] => false,
        [tag, ..] if tag == key::tag(Value::String("")) => start.ends_with(&[0]),
        _ => true,
    };
    is_whole && end.split_last() == Some((&ABOVE_ALL, start))
}

fn invert(bytes: &[u8]) -> Vec<u8> {
    bytes.iter().map(|byte| !byte).collect()
}

/// The keys that start with an inverted bound belong to values at or above that bound, so each edge lies just past them.
fn inverted(interval: &Interval) -> Option<KeyRange> {
    let edge = |bound| KeyRange::prefixed(&invert(bound)).max;
    let range = KeyRange { min: edge(&interval.end)?, max: edge(&interval.start) };
    range.ends_after(&range.min).then_some(range)
}

/// Wider ranges, if these have bounds that reach into the hashed end of long keys.
pub(super) fn shortened(ranges: &RangeSet) -> Option<RangeSet> {
    let is_long = |bound: &Vec<u8>| bound.len() > MAX_KEY_BYTES;
    let shorten = |range: &KeyRange| KeyRange {
        min: range.min[..range.min.len().min(MAX_KEY_BYTES)].to_vec(),
        max: range.max.as_ref().and_then(|max| match is_long(max) {
            true => KeyRange::prefixed(&max[..MAX_KEY_BYTES]).max,
            false => Some(max.clone()),
        }),
    };
    let has_long = ranges.ranges().iter().any(|range| range.max.iter().chain([&range.min]).any(is_long));
    has_long.then(|| ranges.ranges().iter().map(shorten).collect())
}

/// Whether a scan gives `sort`, and if so, whether it has to go backwards.
pub(super) fn direction(columns: &[Column<'_>], constant: usize, sort: &RawDocument) -> Option<bool> {
    // The fields that are equal among the documents which the columns so far do not tell apart.
    let mut settled: Vec<_> = columns[..constant].iter().filter(|it| it.is_plain()).map(|it| it.path).collect();
    let (mut rest, mut backward) = (columns[constant..].iter(), None);
    for field in fields(sort) {
        let descends = [1, -1].into_iter().find(|&sign| compare(field.value(), Value::Int32(sign)).is_eq())? < 0;
        if settled.contains(&field.name()) {
            continue;
        }
        let column = rest.find(|column| !settled.contains(&column.path))?;
        let is_reversed = descends != (column.order == Order::Descending);
        if column.path != field.name() || !column.is_plain() || *backward.get_or_insert(is_reversed) != is_reversed {
            return None;
        }
        settled.push(column.path);
    }
    Some(backward.unwrap_or(false))
}
