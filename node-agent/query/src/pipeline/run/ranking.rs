//! A stable sort in memory, which can keep only the lowest rows.

use super::rows::{self, HEADER_BYTES, RowRef, RowsWriter};

const PREFIX_BYTES: usize = 16;
/// Pruning waits for at least this many spare rows, so that a small limit does not prune at every row.
const MIN_SLACK: usize = 32;

pub(super) struct Ranking {
    top: usize,
    rows: RowsWriter,
    entries: Vec<Entry>,
    /// The last key that counts, once `top` rows are known.
    cutoff: Option<Vec<u8>>,
}

/// Most comparisons end with the prefix, and never touch the rows.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    prefix: (u64, u64),
    key_length: u32,
    pub(super) offset: u32,
}

impl Ranking {
    pub(super) fn new(top: u64) -> Self {
        let top = usize::try_from(top).unwrap_or(usize::MAX);
        Self { top, rows: RowsWriter::default(), entries: Vec::new(), cutoff: None }
    }

    /// Whether a row with this key could be among the lowest.
    #[inline]
    pub(super) fn admits(&self, key: &[u8]) -> bool {
        self.cutoff.as_ref().is_none_or(|cutoff| key < cutoff.as_slice())
    }

    /// No key may be a prefix of another.
    pub(super) fn push(&mut self, key: &[u8], value: &[u8]) {
        let mut prefix = [0; PREFIX_BYTES];
        let known = key.len().min(PREFIX_BYTES);
        prefix[..known].copy_from_slice(&key[..known]);
        let prefix = u128::from_be_bytes(prefix);
        self.entries.push(Entry {
            prefix: ((prefix >> 64) as u64, prefix as u64),
            key_length: key.len() as u32,
            offset: self.rows.bytes.len() as u32,
        });
        self.rows.push(key, value);
        if self.spare() > self.top.max(MIN_SLACK) {
            self.prune();
        }
    }

    fn spare(&self) -> usize {
        self.entries.len().saturating_sub(self.top)
    }

    pub(super) fn weight(&self) -> usize {
        self.rows.bytes.len() + size_of_val(self.entries.as_slice())
    }

    /// Drops the rows that no longer count, if they are enough to repay the work.
    pub(super) fn shrink(&mut self) {
        if self.spare() > self.top / 8 {
            self.prune();
        }
    }

    fn prune(&mut self) {
        self.sort();
        let old = std::mem::take(&mut self.rows).bytes;
        let mut last_key: &[u8] = &[];
        for entry in &mut self.entries {
            let Some(row) = rows::first(&old[entry.offset as usize..]) else { continue };
            entry.offset = self.rows.bytes.len() as u32;
            self.rows.push(row.key, row.value);
            last_key = row.key;
        }
        self.cutoff = Some(last_key.to_vec());
    }

    fn sort(&mut self) {
        let bytes = &self.rows.bytes;
        let rest = |entry: &Entry| {
            let key = &bytes[entry.offset as usize + HEADER_BYTES..][..entry.key_length as usize];
            key.get(PREFIX_BYTES..).unwrap_or_default()
        };
        self.entries.sort_unstable_by(|a, b| {
            a.prefix.cmp(&b.prefix).then_with(|| rest(a).cmp(rest(b))).then(a.offset.cmp(&b.offset))
        });
        self.entries.truncate(self.top);
    }

    pub(super) fn sorted(&mut self) -> impl Iterator<Item = RowRef<'_>> {
        self.sort();
        self.entries.iter().filter_map(|entry| rows::first(&self.rows.bytes[entry.offset as usize..]))
    }

    /// Forgets the rows, but not the cutoff that they have set.
    pub(super) fn clear(&mut self) {
        (self.rows, self.entries) = Default::default();
    }

    pub(super) fn into_sorted(mut self) -> (Vec<u8>, Vec<Entry>) {
        self.sort();
        (self.rows.bytes, self.entries)
    }
}
