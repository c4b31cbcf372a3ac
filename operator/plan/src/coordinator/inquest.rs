//! Decides what a lost or rolled-back catalog held, from what the store and every node still have.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ballast_control::catalog::{Catalog, Page, PageId};
use ballast_control::messages::Testimony;
use ballast_control::{ClusterId, Generation, Moment, NodeId};

use super::ledger::{StoreReply, StoreRequest, Token};
use crate::{Slot, listed};

/// The annotation by which a person gives up the nodes that a recovery waits for.
pub const RECOVER_WITHOUT: &str = "ballast.dev/recover-catalog-without";
/// What a recovery without some nodes adds to each page's edits, so that their copies never count as newer.
pub(super) const ERA: u64 = 1 << 32;
const RETRY_DELAY: Duration = Duration::from_millis(200);
/// Puts the new epochs well above any that only the nodes which were given up have seen.
const GENERATION_LEAP: u32 = 100;

#[derive(Default)]
pub(super) struct Inquest {
    list_at: Moment,
    /// What the store holds, and its root page's token.
    store: Option<(Catalog, Option<Token>)>,
    volumes: Option<Vec<Slot>>,
    testimonies: BTreeMap<NodeId, Testimony>,
    /// The value of [`RECOVER_WITHOUT`].
    pub(super) order: Option<String>,
}

/// What an inquest has found.
#[derive(Debug, Default)]
pub(super) struct Salvage {
    /// The newest copy of each page.
    pub(super) catalog: Catalog,
    pub(super) cluster: Option<ClusterId>,
    /// No lower than any in use.
    pub(super) generation: Generation,
    pub(super) root_token: Option<Token>,
    /// The nodes of `catalog` that were heard, and those that were given up.
    pub(super) witnesses: BTreeSet<NodeId>,
    pub(super) without: BTreeSet<NodeId>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Wait {
    #[error("the operator is listing its pages and the nodes' volumes")]
    Listing,
    #[error(
        "any node may hold its newest copy, and these have not answered: {names}. If they are gone for good, annotate \
         the StorageCluster with {RECOVER_WITHOUT}={order}, which gives up whatever only they hold"
    )]
    Nodes { names: String, order: String },
    #[error(
        "these nodes hold the data of another cluster than the rest: {names}. To go on without them, annotate the \
         StorageCluster with {RECOVER_WITHOUT}={order}"
    )]
    Mixed { names: String, order: String },
    #[error("no node has all the segments that page {0} needs")]
    Segment(PageId),
}

impl Salvage {
    /// Nothing was found, so the cluster is a new one.
    pub(super) fn is_blank(&self) -> bool {
        self.catalog.pages.is_empty() && self.cluster.is_none()
    }

    /// What to write over a page of the store, which another operator may have edited since the inquest.
    pub(super) fn mend(&self, id: PageId, stored: Page) -> Page {
        let newer = self.catalog.pages.get(&id).filter(|held| age(held) > age(&stored));
        let mut page = newer.map_or(stored, |held| Page::clone(held));
        page.needs_recovery = id == PageId::Root && !self.is_blank();
        page.edits += if self.without.is_empty() { 0 } else { ERA };
        // No volume is deleted on the word of a copy.
        page.emptied.clear();
        page
    }

    pub(super) fn notice(&self) -> String {
        let heard = listed(&self.witnesses).unwrap_or_else(|| "none".to_owned());
        let without = listed(&self.without).map(|nodes| format!("; given up by order: {nodes}")).unwrap_or_default();
        format!("the catalog was lost or out of date, and has been recovered; nodes heard: {heard}{without}")
    }
}

impl Inquest {
    /// Call it only while no request is under way.
    pub(super) fn request(&self, now: Moment) -> Option<StoreRequest> {
        (self.store.is_none() && self.list_at <= now).then_some(StoreRequest::List)
    }

    pub(super) fn store_replied(&mut self, reply: StoreReply, now: Moment) {
        let StoreReply::Listed(pages) = reply else { return self.list_at = now + RETRY_DELAY };
        let root_token = pages.iter().find(|(id, ..)| *id == PageId::Root).map(|(_, token, _)| token.clone());
        let pages = pages.into_iter().map(|(id, _, page)| (id, Arc::new(page))).collect();
        self.store = Some((Catalog { pages }, root_token));
    }

    pub(super) fn lacks_volumes(&self) -> bool {
        self.volumes.is_none()
    }

    pub(super) fn found_volumes(&mut self, volumes: Vec<Slot>) {
        self.volumes = Some(volumes);
    }

    pub(super) fn testified(&mut self, node: NodeId, testimony: Testimony) {
        self.testimonies.insert(node, testimony);
    }

    pub(super) fn has_heard(&self, node: NodeId) -> bool {
        self.testimonies.contains_key(&node)
    }

    /// The nodes that must be heard: each that has a volume, and each that the newest root page names.
    pub(super) fn sought(&self) -> Vec<Slot> {
        let root = self.copies(self.cluster()).filter(|(id, _)| *id == PageId::Root).max_by_key(|(_, page)| age(page));
        let named = root.iter().flat_map(|(_, root)| root.nodes.values()).map(Slot::of);
        let by_id: BTreeMap<_, _> = self.volumes.iter().flatten().cloned().chain(named).map(|it| (it.id, it)).collect();
        by_id.into_values().collect()
    }

    pub(super) fn conclude(&self) -> Result<Salvage, Wait> {
        let (store, root_token) = self.store.as_ref().filter(|_| self.volumes.is_some()).ok_or(Wait::Listing)?;
        let (cluster, sought) = (self.cluster(), self.sought());
        let silent: BTreeSet<_> = sought.iter().map(|slot| slot.id).filter(|&node| !self.has_heard(node)).collect();
        let foreign: BTreeSet<_> = self
            .testimonies
            .iter()
            .filter(|(_, it)| it.cluster.is_some() && it.cluster != cluster)
            .map(|it| *it.0)
            .collect();
        // While the store names the cluster, the other nodes refuse its operator as they always have.
        let disputed = foreign.iter().filter(|_| store.cluster().is_none());
        let order = self.order_without(silent.iter().chain(disputed.clone()).copied().collect());
        if self.order.as_ref() != Some(&order) {
            if let Some(names) = listed(&silent) {
                return Err(Wait::Nodes { names, order });
            }
            if let Some(names) = listed(disputed) {
                return Err(Wait::Mixed { names, order });
            }
        }

        let mut copies: Vec<_> = self.copies(cluster).collect();
        copies.sort_by_key(|(_, page)| age(page));
        let catalog = Catalog { pages: copies.iter().map(|&(id, page)| (id, page.clone())).collect() };
        if let Some(page) = catalog.page_that_lacks_a_segment() {
            return Err(Wait::Segment(page));
        }
        let sworn = self.testimonies.values().map(|testimony| testimony.generation);
        let highest = copies.iter().map(|(_, page)| page.stamp).chain(sworn).max().unwrap_or_default();
        let witnesses = catalog.nodes().map(|node| node.id).filter(|it| self.has_heard(*it) && !foreign.contains(it));
        Ok(Salvage {
            witnesses: witnesses.collect(),
            generation: Generation(highest.0 + if silent.is_empty() { 0 } else { GENERATION_LEAP }),
            root_token: root_token.clone(),
            without: silent,
            catalog,
            cluster,
        })
    }

    /// The store's, or else that of most volumes.
    fn cluster(&self) -> Option<ClusterId> {
        let sworn = || self.testimonies.values().filter_map(|testimony| testimony.cluster);
        let commonest = || sworn().max_by_key(|&id| (sworn().filter(|&other| other == id).count(), id));
        self.store.as_ref().and_then(|(store, _)| store.cluster()).or_else(commonest)
    }

    fn copies(&self, cluster: Option<ClusterId>) -> impl Iterator<Item = (PageId, &Arc<Page>)> {
        let testimonies = self.testimonies.values().filter(move |testimony| testimony.cluster == cluster);
        let held = testimonies.flat_map(|testimony| &testimony.pages).map(|(id, page)| (*id, page));
        self.store.iter().flat_map(|(store, _)| &store.pages).map(|(&id, page)| (id, page)).chain(held)
    }

    /// It names the stamp of the nodes' pages, which a recovery raises. So an order that is left behind never fits again.
    fn order_without(&self, nodes: BTreeSet<NodeId>) -> String {
        let stamps = self.testimonies.values().flat_map(|testimony| &testimony.pages).map(|(_, page)| page.stamp);
        let nodes: Vec<_> = nodes.iter().map(NodeId::to_string).collect();
        format!("{}@{}", nodes.join(","), stamps.max().unwrap_or_default())
    }
}

/// Stamps and versions rise on a restored page too, as operators take it over. Only edits make it newer.
fn age(page: &Page) -> (u64, Generation, u64) {
    (page.edits, page.stamp, page.version)
}

#[cfg(test)]
mod tests {
    use ballast_control::catalog::Node;

    use super::*;

    const OURS: ClusterId = ClusterId(1);

    fn root(cluster: ClusterId, stamp: u32, edits: u64, nodes: u32) -> Page {
        let node = |id| Node {
            id,
            pool: String::new(),
            zone: String::new(),
            labels: BTreeMap::new(),
            peer_address: String::new(),
            client_host: String::new(),
            kafka_port: 0,
            mongo_port: 0,
            external: None,
        };
        let nodes = (0..nodes).map(NodeId).map(|id| (id, node(id))).collect();
        Page { cluster: Some(cluster), stamp: Generation(stamp), edits, nodes, ..Page::default() }
    }

    /// The nodes from 0 on have answered, each with a root page or an empty disk.
    fn inquest(stored: Option<Page>, volumes: u32, held: &[Option<Page>]) -> Inquest {
        let mut inquest = Inquest::default();
        let listed = stored.map(|root| (PageId::Root, Token::new(), root));
        inquest.store_replied(StoreReply::Listed(listed.into_iter().collect()), Moment(0));
        inquest
            .found_volumes((0..volumes).map(|id| Slot { id: NodeId(id), pool: String::new(), ordinal: id }).collect());
        for (node, root) in (0..).zip(held.iter().cloned()) {
            let testimony = root.map(|root| Testimony {
                cluster: root.cluster,
                generation: root.stamp,
                pages: vec![(PageId::Root, Arc::new(root))],
            });
            inquest.testified(NodeId(node), testimony.unwrap_or_default());
        }
        inquest
    }

    #[test]
    fn the_copy_with_the_most_edits_wins_once_every_node_is_heard() {
        let (old, new) = (|| Some(root(OURS, 2, 5, 2)), || Some(root(OURS, 3, 6, 3)));
        let silent = |names: &str, order: &str| Err(Wait::Nodes { names: names.into(), order: order.into() });
        let foreign = Some(root(ClusterId(2), 4, 99, 1));
        let cases = [
            ("a new cluster", inquest(None, 0, &[]), Ok((None, 0))),
            ("only empty volumes", inquest(None, 2, &[None, None]), Ok((None, 0))),
            ("the filled volume may be the silent one", inquest(None, 3, &[None, None]), silent("2", "2@0")),
            ("one filled volume", inquest(None, 3, &[None, None, new()]), Ok((Some(6), 3))),
            ("a newer root names another node", inquest(None, 2, &[old(), new()]), silent("2", "2@3")),
            (
                "an old page with a high stamp",
                inquest(Some(root(OURS, 9, 5, 2)), 3, &[old(), new(), None]),
                Ok((Some(6), 9)),
            ),
            ("the store is ahead", inquest(new(), 3, &[old(), old(), None]), Ok((Some(6), 3))),
            ("a stranger beside a stored id", inquest(old(), 3, &[new(), new(), foreign.clone()]), Ok((Some(6), 4))),
            (
                "a stranger, and no stored id",
                inquest(None, 3, &[new(), new(), foreign]),
                Err(Wait::Mixed { names: "2".into(), order: "2@4".into() }),
            ),
        ];
        for (case, inquest, expected) in cases {
            let found = |it: Salvage| (it.catalog.pages.get(&PageId::Root).map(|root| root.edits), it.generation.0);
            assert_eq!(inquest.conclude().map(found), expected, "{case}");
        }
    }

    #[test]
    fn an_order_gives_up_exactly_its_nodes_and_their_copies_never_count_as_newer() {
        let mut inquest = inquest(None, 3, &[Some(Page { emptied: [NodeId(7)].into(), ..root(OURS, 3, 6, 3) })]);
        for (order, fits) in [("2@3", false), ("1,2@2", false), ("1,2@3", true)] {
            inquest.order = Some(order.to_owned());
            assert_eq!(inquest.conclude().is_ok(), fits, "{order}");
        }
        let written = inquest.conclude().unwrap().mend(PageId::Root, Page::default());
        assert!(age(&written) > age(&root(OURS, 50, 1_000_000, 3)));
        assert!(written.needs_recovery && written.emptied.is_empty());
    }
}
