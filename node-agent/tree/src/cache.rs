//! The blocks and open files that all trees of a node share.

use std::fs::File;
use std::sync::Arc;

use bytes::Bytes;
use quick_cache::{Weighter, sync};

const OPEN_FILES: usize = 256;
const TYPICAL_BLOCK_BYTES: usize = 8 << 10;
const BLOCK_OVERHEAD_BYTES: u64 = 128;

pub struct Cache {
    /// Checked and decompressed, by table and offset.
    pub(crate) blocks: sync::Cache<(u64, u64), Bytes, ByLength>,
    pub(crate) files: sync::Cache<u64, Arc<File>>,
}

#[derive(Clone)]
pub(crate) struct ByLength;

impl Weighter<(u64, u64), Bytes> for ByLength {
    fn weight(&self, _: &(u64, u64), block: &Bytes) -> u64 {
        block.len() as u64 + BLOCK_OVERHEAD_BYTES
    }
}

impl Cache {
    pub fn new(bytes: usize) -> Arc<Self> {
        let blocks = sync::Cache::with_weighter(bytes / TYPICAL_BLOCK_BYTES + 1, bytes as u64, ByLength);
        Arc::new(Self { blocks, files: sync::Cache::new(OPEN_FILES) })
    }
}
