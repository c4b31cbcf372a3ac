//! The lowest rows by sort key. Shards keep them for a page, and the router for the whole result.

use bytes::Bytes;

use crate::protocol::Row;

/// What a row costs beyond its bytes.
const ROW_OVERHEAD_BYTES: usize = 128;

impl Row {
    pub fn weight(&self) -> usize {
        self.sort_key.len() + self.document.len() + ROW_OVERHEAD_BYTES
    }

    /// A copy to keep for long. A row that was just read pins the whole block that it lies in.
    pub fn detached(self) -> Self {
        Self { document: Bytes::copy_from_slice(&self.document), ..self }
    }
}

pub struct Top {
    limit: usize,
    max_bytes: usize,
    rows: Vec<Row>,
    bytes: usize,
}

impl Top {
    pub fn new(limit: u64, max_bytes: usize) -> Self {
        Self { limit: usize::try_from(limit).unwrap_or(usize::MAX), max_bytes, rows: Vec::new(), bytes: 0 }
    }

    /// Tells whether the rows that count still fit in `max_bytes`.
    pub fn push(&mut self, row: Row) -> bool {
        self.bytes += row.weight();
        self.rows.push(row);
        // The slack keeps the cost of pruning in proportion to the rows that it drops.
        let spare = self.rows.len().saturating_sub(self.limit);
        if spare > self.limit || (self.bytes > self.max_bytes && spare > self.limit / 8) {
            self.prune();
        }
        self.bytes <= self.max_bytes || self.rows.len() > self.limit
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn into_sorted(mut self) -> Vec<Row> {
        self.prune();
        self.rows
    }

    /// The sort is stable, so that equal keys keep one order whatever the limit, and pages of a result fit together.
    fn prune(&mut self) {
        self.rows.sort_by(|left, right| left.sort_key.cmp(&right.sort_key));
        self.rows.truncate(self.limit);
        self.bytes = self.rows.iter().map(Row::weight).sum();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(key: u8, serial: u16) -> Row {
        Row { sort_key: vec![key].into(), document: serial.to_be_bytes().to_vec().into() }
    }

    #[test]
    fn it_keeps_the_lowest_rows_in_arrival_order_within_a_small_bound() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut all: Vec<_> = (0..2000).map(|serial| row(random.u8(..), serial)).collect();
        let mut top = Top::new(40, 41 * all[0].weight());
        assert!(all.iter().all(|row| top.push(row.clone())));
        all.sort_by(|left, right| left.sort_key.cmp(&right.sort_key));
        let documents = |rows: &[Row]| rows.iter().map(|row| row.document.clone()).collect::<Vec<_>>();
        assert_eq!(documents(&top.into_sorted()), documents(&all[..40]));
    }

    #[test]
    fn it_tells_when_the_rows_outgrow_the_bound() {
        let mut top = Top::new(u64::MAX, 2 * row(0, 0).weight());
        assert_eq!([0, 1, 2].map(|key| top.push(row(key, 0))), [true, true, false]);
    }
}
