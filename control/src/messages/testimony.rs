//! What lets an operator recover a catalog from the agents' copies.

use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Command, Order};
use crate::catalog::{Catalog, Page, PageId};
use crate::transport::{self, Connection};
use crate::{ClusterId, Generation};

/// No operator has this generation. A caller that names it gets a [`Testimony`], and changes nothing.
pub const INQUIRY: Generation = Generation(0);

/// What an agent remembers of its cluster. The default is that of an empty disk.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Testimony {
    pub cluster: Option<ClusterId>,
    /// The highest that it has obeyed, or that one of its replicas has promised.
    pub generation: Generation,
    pub pages: Vec<(PageId, Arc<Page>)>,
}

impl Testimony {
    /// A frame for each page, since a whole catalog may be too large for one.
    pub async fn send(&self, connection: &mut Connection) -> io::Result<()> {
        transport::send(&mut connection.writer, &(self.cluster, self.generation, self.pages.len())).await?;
        for page in &self.pages {
            transport::send(&mut connection.writer, page).await?;
        }
        Ok(())
    }

    pub async fn receive(connection: &mut Connection) -> io::Result<Self> {
        let (cluster, generation, count): (_, _, usize) = connection.reader.next_or_silence().await?;
        let mut pages = Vec::new();
        for _ in 0..count {
            pages.push(connection.reader.next_or_silence().await?);
        }
        Ok(Self { cluster, generation, pages })
    }
}

impl Order {
    /// A leader counts under no voters that its own disk does not name. So if the operator's catalog is lost, the
    /// newest copy names voters that hold every acknowledged write.
    pub fn awaits_disk(&self, served: &Catalog, on_disk: &Catalog) -> bool {
        let [served, on_disk] = [served, on_disk].map(|it| it.group(self.group).map(|group| &group.membership));
        matches!(self.command, Command::Appoint { .. } | Command::Reconfigure { .. }) && served != on_disk
    }
}
