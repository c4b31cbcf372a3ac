//! A file for the documents of a cursor that the pool of memory has no room for.

use std::io;
use std::sync::Arc;

use ballast_query::pipeline::SpillFile;
use ballast_query::{Code, Error, Result};
use bytes::Bytes;
use parking_lot::Mutex;

use super::spill::{SpillFolder, TemporaryFile};
use super::worker::off_thread;

const BLOCK_BYTES: u64 = 256 << 10;

pub(super) struct Shelf {
    file: Arc<Mutex<TemporaryFile>>,
    start: u64,
    end: u64,
}

fn failure(error: io::Error) -> Error {
    Error::new(Code::EXCEEDED_MEMORY_LIMIT, format!("a cursor fits neither in memory nor in a file: {error}"))
}

impl Shelf {
    pub(super) async fn new(folder: Arc<SpillFolder>) -> Result<Self> {
        let file = off_thread(move || folder.file().map_err(failure)).await?;
        Ok(Self { file: Arc::new(Mutex::new(file)), start: 0, end: 0 })
    }

    pub(super) fn bytes(&self) -> u64 {
        self.end - self.start
    }

    pub(super) async fn put(&mut self, documents: Vec<Bytes>) -> Result<()> {
        self.end += documents.iter().map(|document| document.len() as u64).sum::<u64>();
        let file = self.file.clone();
        off_thread(move || file.lock().append(&documents.concat()).map_err(failure)).await
    }

    /// The first documents of a shelf that is not empty.
    pub(super) async fn take(&mut self) -> Result<Vec<Bytes>> {
        let (file, start, left) = (self.file.clone(), self.start, self.bytes());
        let mut block = off_thread(move || read_block(&file.lock(), start, left).map_err(failure)).await?;
        let mut documents = Vec::new();
        while let Some(length) = first_length(&block).filter(|&length| length <= block.len()) {
            self.start += length as u64;
            documents.push(block.split_to(length));
        }
        Ok(documents)
    }

    /// Undoes the taking of the last documents.
    pub(super) fn put_back(&mut self, documents: impl Iterator<Item = Bytes>) {
        self.start -= documents.map(|document| document.len() as u64).sum::<u64>();
    }
}

fn first_length(documents: &[u8]) -> Option<usize> {
    Some(u32::from_le_bytes(*documents.first_chunk()?) as usize)
}

fn read_block(file: &TemporaryFile, start: u64, left: u64) -> io::Result<Bytes> {
    let mut head = [0; 4];
    file.read_at(start, &mut head)?;
    let mut block = vec![0; BLOCK_BYTES.max(u32::from_le_bytes(head).into()).min(left) as usize];
    file.read_at(start, &mut block)?;
    Ok(block.into())
}

#[cfg(test)]
mod tests {
    use bson::rawdoc;

    use super::*;

    #[tokio::test]
    async fn documents_of_any_size_come_back_in_order() {
        let folder = tempfile::tempdir().unwrap();
        let mut shelf = Shelf::new(SpillFolder::new(folder.path())).await.unwrap();
        let sized = |size| Bytes::from(rawdoc! { "a": "x".repeat(size) }.into_bytes());
        let documents = [0, 100_000, 7, 200_000, 600_000, 1].map(sized).to_vec();
        shelf.put(documents[..2].to_vec()).await.unwrap();
        shelf.put(documents[2..].to_vec()).await.unwrap();
        let mut taken = Vec::new();
        while shelf.bytes() > 0 {
            let mut block = shelf.take().await.unwrap().into_iter();
            taken.extend(block.next());
            shelf.put_back(block);
        }
        assert_eq!(taken, documents);
    }
}
