//! One step of a query on a shard's leader: read committed state, then confirm that it was current.

use std::ops::ControlFlow;

use ballast_query::{Projection, Sort, document};
use bytes::Bytes;
use tokio::task::spawn_blocking;

use crate::gate::{Gate, Purpose};
use crate::holding::Ownership;
use crate::machine::Replica;
use crate::protocol::{Failure, Output, Page, Read, Row};
use crate::store::Source;
use crate::top::Top;
use crate::walk::{Effort, Halt, Walk};

/// Enough for a first batch of 101 small documents. A step that needs more starts again on a blocking thread.
const INLINE_EFFORT: usize = 256 << 10;
/// A step ends after this even with nothing to show, so that the router can check its deadline.
const STEP_EFFORT: usize = 64 << 20;

impl Gate<'_> {
    pub(crate) async fn read(&self, read: &Read) -> Result<Page, Failure> {
        let entered =
            self.pass(Purpose::Select(&read.selection), (read.collection, read.version), |locked, epoch, holding| {
                Ok((locked.machine::<Replica>().store.view(), epoch, holding))
            });
        let (store, epoch, holding) = entered.await?;
        let page = match step(&store, holding.ownership()?, read, Effort(INLINE_EFFORT))? {
            (_, Halt::Effort) => {
                let read = read.clone();
                let long = spawn_blocking(move || step(&store, holding.ownership()?, &read, Effort(STEP_EFFORT)));
                long.await.map_err(std::io::Error::from)??.0
            }
            (page, Halt::End | Halt::Visitor) => page,
        };
        if self.confirms(epoch, !read.linearizable).await { Ok(page) } else { Err(Failure::Unavailable) }
    }
}

pub(crate) fn step(
    source: &impl Source,
    ownership: &Ownership,
    read: &Read,
    mut effort: Effort,
) -> Result<(Page, Halt), Failure> {
    let mut walk = Walk::open(source, read.collection, ownership, &read.selection, &read.resume)?;
    let (projection, sort) = match &read.output {
        Output::Count => (None, None),
        Output::Documents { projection, sort } => (
            projection.as_ref().map(|projection| Projection::parse(document(projection)?)).transpose()?,
            sort.as_ref().map(|sort| Sort::parse(document(sort)?)).transpose()?,
        ),
    };
    let (mut page, mut bytes) = (Page::default(), 0);
    let mut top = Top::new(read.limit, read.max_bytes);
    let halt = walk.visit(source, &mut effort, |found| {
        let found = found.share();
        page.matched += 1;
        let mut goes_on = page.matched < read.limit;
        if let Output::Documents { .. } = read.output {
            let sort_key = sort.as_ref().map(|sort| sort.key(document(&found)?)).transpose()?;
            let document = match &projection {
                Some(projection) => projection.apply(document(&found)?).into_bytes().into(),
                None => found,
            };
            match sort_key {
                Some(key) => goes_on = top.push(Row { sort_key: key.into(), document }.detached()),
                None => {
                    let row = Row { sort_key: Bytes::new(), document };
                    bytes += row.weight();
                    goes_on &= bytes < read.max_bytes;
                    page.rows.push(row);
                }
            }
        }
        Ok(if goes_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    })?;
    page.rows.extend(top.into_sorted());
    page.resume = (halt != Halt::End).then(|| walk.position());
    Ok((page, halt))
}
