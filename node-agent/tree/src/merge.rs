//! Reads layers as one: each key once, from the newest layer that has it.

use std::borrow::Cow;
use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;

use ballast_control::key::KeyRange;
use bytes::Bytes;
use imbl::OrdMap;
use imbl::ordmap::RangedIter;
use imbl::shared_ptr::DefaultSharedPtr;
use smallvec::SmallVec;

use crate::table::{Extent, Needle, TRAILER_BYTES, Table, TableCursor};

/// Most keys lie in the memtable's nodes, so that a search follows no pointer for each comparison.
type Key = SmallVec<[u8; 48]>;
/// A copy shares its nodes with the original until one of them changes. `None` deletes.
pub(crate) type Memtable = OrdMap<Key, Option<Bytes>>;

/// A smaller value is copied when it is shared, or it could pin a much larger buffer.
const MIN_SHARED_BYTES: usize = 32 << 10;

/// A value that a scan lends.
#[derive(Clone, Copy)]
pub enum Stored<'a> {
    Lent(&'a [u8]),
    Shared(&'a Bytes),
}

impl<'a> Stored<'a> {
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        match self {
            Self::Lent(bytes) => bytes,
            Self::Shared(bytes) => bytes,
        }
    }

    pub fn share(self) -> Bytes {
        match self {
            Self::Shared(bytes) if bytes.len() >= MIN_SHARED_BYTES => bytes.clone(),
            small => Bytes::copy_from_slice(small.bytes()),
        }
    }
}

/// What a layer says about a key.
#[derive(Clone, Copy)]
pub(crate) enum Item<'a> {
    Deleted,
    Here(Stored<'a>),
    Apart(&'a Table, Extent),
}

impl Item<'_> {
    /// It reads nothing.
    pub(crate) fn value_bytes(self) -> Option<usize> {
        match self {
            Self::Deleted => None,
            Self::Here(stored) => Some(stored.bytes().len()),
            Self::Apart(_, extent) => Some(extent.length - TRAILER_BYTES),
        }
    }

    pub(crate) fn to_bytes(self) -> io::Result<Option<Bytes>> {
        match self {
            Self::Deleted => Ok(None),
            Self::Here(stored) => Ok(Some(stored.share())),
            Self::Apart(table, extent) => table.read_frame(extent).map(Some),
        }
    }
}

/// Keys that wait for a flush.
#[derive(Clone)]
pub(crate) enum Layer {
    Memtable(Memtable),
    Table(Arc<Table>),
    /// Hides a range of all that is older.
    Erasure(KeyRange),
}

impl Layer {
    /// As [`Table::get`].
    pub(crate) fn get(&self, needle: Needle<'_>) -> io::Result<Option<Option<Bytes>>> {
        match self {
            Self::Memtable(memtable) => Ok(memtable.get(needle.key).cloned()),
            Self::Table(table) => table.get(needle),
            Self::Erasure(range) => Ok(range.contains(needle.key).then_some(None)),
        }
    }

    pub(crate) fn cursor<'a>(&'a self, range: &'a KeyRange, backward: bool) -> Option<Cursor<'a>> {
        match self {
            Self::Memtable(memtable) => Cursor::of_memtable(memtable, range),
            Self::Table(table) => Cursor::of_table(table, range, backward),
            Self::Erasure(_) => None,
        }
    }

    pub(crate) fn erased(&self) -> Option<&KeyRange> {
        if let Self::Erasure(range) = self { Some(range) } else { None }
    }
}

/// Keys for which the same layers count.
pub(crate) struct Span<'a> {
    pub(crate) range: Cow<'a, KeyRange>,
    /// The newest comes first.
    pub(crate) layers: &'a [Layer],
    /// An erasure hides the layers after these, and the regions.
    pub(crate) is_erased: bool,
}

/// Cuts a range, in ascending order, where erasures begin and end.
#[inline]
pub(crate) fn spans<'a>(layers: &'a [Layer], range: &'a KeyRange) -> SmallVec<[Span<'a>; 1]> {
    let erasures = layers.iter().filter_map(Layer::erased);
    let edges = erasures.flat_map(|erased| erased.max.iter().chain([&erased.min]));
    let mut edges: Vec<_> = edges.filter(|&edge| *edge > range.min && range.ends_after(edge)).collect();
    let span = |range: Cow<'a, KeyRange>| {
        let depth = layers.iter().position(|layer| layer.erased().is_some_and(|erased| erased.contains(&range.min)));
        Span { range, layers: &layers[..depth.unwrap_or(layers.len())], is_erased: depth.is_some() }
    };
    if edges.is_empty() {
        return SmallVec::from_buf([span(Cow::Borrowed(range))]);
    }
    edges.sort_unstable();
    edges.dedup();
    let starts = [&range.min].into_iter().chain(edges.iter().copied());
    let ends = edges.iter().copied().map(Some).chain([range.max.as_ref()]);
    starts.zip(ends).map(|(min, max)| span(Cow::Owned(KeyRange { min: min.clone(), max: max.cloned() }))).collect()
}

pub(crate) enum Cursor<'a> {
    Memtable { rest: RangedIter<'a, Key, Option<Bytes>, DefaultSharedPtr>, key: &'a [u8], value: Option<&'a Bytes> },
    Table(TableCursor<'a>),
}

#[inline]
pub(crate) fn next_from<I: DoubleEndedIterator>(items: &mut I, backward: bool) -> Option<I::Item> {
    if backward { items.next_back() } else { items.next() }
}

impl<'a> Cursor<'a> {
    pub(crate) fn of_memtable(memtable: &'a Memtable, range: &KeyRange) -> Option<Self> {
        let rest = || memtable.range::<_, [u8]>(range.bounds());
        (!memtable.is_empty()).then(|| Self::Memtable { rest: rest(), key: &[], value: None })
    }

    pub(crate) fn of_table(table: &'a Table, range: &'a KeyRange, backward: bool) -> Option<Self> {
        table.cursor(range, backward).map(Self::Table)
    }

    #[inline]
    fn advance(&mut self, backward: bool) -> io::Result<bool> {
        match self {
            Self::Table(cursor) => cursor.advance(),
            Self::Memtable { rest, key, value } => {
                let Some(next) = next_from(rest, backward) else { return Ok(false) };
                (*key, *value) = (next.0, next.1.as_ref());
                Ok(true)
            }
        }
    }

    #[inline]
    fn key(&self) -> &[u8] {
        match self {
            Self::Table(cursor) => cursor.key(),
            Self::Memtable { key, .. } => key,
        }
    }

    #[inline]
    fn item(&self) -> Item<'_> {
        match self {
            Self::Table(cursor) => cursor.item(),
            Self::Memtable { value, .. } => value.map_or(Item::Deleted, |value| Item::Here(Stored::Shared(value))),
        }
    }
}

pub(crate) struct Merge<'a> {
    /// The newest comes first.
    cursors: Vec<Cursor<'a>>,
    /// The cursors that have not ended, in the order of their keys, which all differ. Too few for a heap.
    order: Vec<usize>,
    backward: bool,
}

impl<'a> Merge<'a> {
    pub(crate) fn new(newest_first: impl Iterator<Item = Cursor<'a>>, backward: bool) -> io::Result<Self> {
        let mut merge = Self { cursors: newest_first.collect(), order: Vec::new(), backward };
        for cursor in 0..merge.cursors.len() {
            merge.order.insert(0, cursor);
            merge.advance_first()?;
        }
        Ok(merge)
    }

    #[inline]
    pub(crate) fn visit<B>(
        mut self,
        mut visit: impl FnMut(&[u8], Item<'_>) -> ControlFlow<B>,
    ) -> io::Result<ControlFlow<B>> {
        while let Some(&first) = self.order.first() {
            let cursor = &self.cursors[first];
            if let ControlFlow::Break(result) = visit(cursor.key(), cursor.item()) {
                return Ok(ControlFlow::Break(result));
            }
            self.advance_first()?;
        }
        Ok(ControlFlow::Continue(()))
    }

    pub(crate) fn try_for_each(self, mut take: impl FnMut(&[u8], Item<'_>) -> io::Result<()>) -> io::Result<()> {
        let flow = self.visit(|key, item| take(key, item).map_or_else(ControlFlow::Break, ControlFlow::Continue))?;
        flow.break_value().map_or(Ok(()), Err)
    }

    /// Moves the first cursor on, and to its new place. Where two meet at one key, the older moves on too.
    #[inline]
    fn advance_first(&mut self) -> io::Result<()> {
        let mut place = 0;
        'advance: while self.cursors[self.order[place]].advance(self.backward)? {
            while let &[this, next, ..] = &self.order[place..] {
                let ascending = self.cursors[this].key().cmp(self.cursors[next].key());
                let order = if self.backward { ascending.reverse() } else { ascending };
                if order.is_lt() {
                    break;
                }
                if order.is_gt() || next < this {
                    self.order.swap(place, place + 1);
                }
                place += 1;
                if order.is_eq() {
                    continue 'advance;
                }
            }
            return Ok(());
        }
        self.order.remove(place);
        Ok(())
    }
}
