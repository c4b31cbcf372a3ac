//! Runs the pure parts of a pipeline: in place while their work is small, and on a blocking thread after that.

use std::sync::Arc;

use ballast_query::pipeline::Next;
use ballast_query::{Code, Error, Result};
use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::Handle;
use tokio::task::{coop, spawn_blocking};

use super::step::{Pulled, Want};

/// Below what a stage holds before it may spill, so the network thread never waits for a file.
const INLINE_BYTES: usize = 256 << 10;
/// After this much input, freeing the state and closing its files can take long too.
const SLOW_DROP_BYTES: usize = 16 << 20;

pub(super) trait Work: Send + 'static {
    fn pull(&mut self) -> Result<Next>;
}

/// Why the last run ended.
#[derive(Clone, Copy, PartialEq)]
enum Halt {
    Full,
    Busy,
    Hungry,
    Done,
}

pub(super) struct Worker<T: Work> {
    work: Arc<Mutex<T>>,
    halt: Halt,
    input_bytes: usize,
    inline_bytes: usize,
}

impl<T: Work> Worker<T> {
    pub(super) fn new(work: T, may_run_long: bool) -> Self {
        let inline_bytes = if may_run_long { 0 } else { INLINE_BYTES };
        Self { work: Arc::new(Mutex::new(work)), halt: Halt::Full, input_bytes: 0, inline_bytes }
    }

    /// For a quick look. No thread has the work between calls.
    pub(super) fn get(&self) -> MutexGuard<'_, T> {
        self.work.lock()
    }

    /// For queueing about `bytes` of input.
    pub(super) fn fill(&mut self, bytes: usize) -> MutexGuard<'_, T> {
        self.input_bytes += bytes;
        if self.halt == Halt::Hungry {
            self.halt = Halt::Full;
        }
        self.get()
    }

    /// Hands over about `bytes` of input, which takes work.
    pub(super) async fn feed(
        &mut self,
        bytes: usize,
        feed: impl FnOnce(&mut T) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        drop(self.fill(bytes));
        self.run(feed).await
    }

    /// Each run is short, so dropping this future stops the work.
    pub(super) async fn pull(&mut self, want: Want) -> Result<Pulled> {
        loop {
            match self.halt {
                Halt::Hungry => return Ok(Pulled::Hungry),
                Halt::Done => return Ok(Pulled::Done),
                Halt::Busy => self.input_bytes = self.input_bytes.max(INLINE_BYTES + 1),
                Halt::Full => {}
            }
            let documents;
            (documents, self.halt) = self.run(move |work| drain(work, want)).await?;
            if !documents.is_empty() {
                return Ok(Pulled::Documents(documents));
            }
        }
    }

    async fn run<R: Send + 'static>(&self, task: impl FnOnce(&mut T) -> Result<R> + Send + 'static) -> Result<R> {
        if self.input_bytes <= self.inline_bytes {
            coop::consume_budget().await;
            return task(&mut self.work.lock());
        }
        let work = self.work.clone();
        off_thread(move || task(&mut work.lock())).await
    }
}

impl<T: Work> Drop for Worker<T> {
    fn drop(&mut self) {
        if self.input_bytes > SLOW_DROP_BYTES
            && let Ok(runtime) = Handle::try_current()
        {
            let work = self.work.clone();
            runtime.spawn_blocking(move || drop(work));
        }
    }
}

pub(super) async fn off_thread<R: Send + 'static>(task: impl FnOnce() -> Result<R> + Send + 'static) -> Result<R> {
    spawn_blocking(task).await.map_err(|error| Error::new(Code::INTERNAL_ERROR, format!("a query failed: {error}")))?
}

fn drain(work: &mut impl Work, want: Want) -> Result<(Vec<Bytes>, Halt)> {
    let (mut documents, mut bytes) = (Vec::new(), 0);
    let halt = loop {
        match work.pull()? {
            Next::Document(document) => {
                bytes += document.len();
                documents.push(document);
                if want.is_met(documents.len(), bytes) {
                    break Halt::Full;
                }
            }
            Next::Busy => break Halt::Busy,
            Next::Hungry => break Halt::Hungry,
            Next::Done => break Halt::Done,
        }
    };
    Ok((documents, halt))
}
