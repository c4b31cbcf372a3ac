//! The API server, as far as the catalog uses it.

use std::collections::BTreeMap;

use ballast_control::catalog::{Page, PageId};
use ballast_plan::coordinator::{StoreReply, StoreRequest};

#[derive(Clone, Default)]
pub(crate) struct Store {
    pages: BTreeMap<PageId, (u64, Page)>,
    revision: u64,
}

impl Store {
    pub(crate) fn pages(&self) -> Vec<PageId> {
        self.pages.keys().copied().collect()
    }

    pub(crate) fn page(&self, id: PageId) -> Option<&Page> {
        self.pages.get(&id).map(|(_, page)| page)
    }

    /// As a person or a restore would.
    pub(crate) fn replace(&mut self, id: PageId, page: Option<Page>) {
        self.revision += 1;
        self.pages.remove(&id);
        self.pages.extend(page.map(|page| (id, (self.revision, page))));
    }

    pub(crate) fn serve(&mut self, request: StoreRequest) -> StoreReply {
        let found = |(token, page): &(u64, Page)| (token.to_string(), Box::new(page.clone()));
        match request {
            StoreRequest::List => StoreReply::Listed(
                self.pages.iter().map(|(&id, (token, page))| (id, token.to_string(), page.clone())).collect(),
            ),
            StoreRequest::Read(id) => StoreReply::Read(id, self.pages.get(&id).map(found)),
            StoreRequest::Swap { page, expected, content } => {
                if expected != self.pages.get(&page).map(|(token, _)| token.to_string()) {
                    return StoreReply::Failed(page);
                }
                self.revision += 1;
                self.pages.insert(page, (self.revision, Page::clone(&content)));
                StoreReply::Swapped(page, self.revision.to_string())
            }
        }
    }
}

pub(crate) fn failure(request: &StoreRequest) -> StoreReply {
    match request {
        StoreRequest::List => StoreReply::ListFailed,
        StoreRequest::Read(page) | StoreRequest::Swap { page, .. } => StoreReply::Failed(*page),
    }
}
