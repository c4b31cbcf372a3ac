//! What a new operator makes of a store that has a page too few, or is about to get one more.

use super::*;

impl Model {
    fn with_collection() -> Self {
        let mut model = Self::new(0);
        model.run_alone(0);
        let collection =
            Collection::new(model.truth.found(), shop("a"), Vec::new(), vec![Chunk::new(cut(0), OwnerId(0))]);
        model.operators[0].coordinator.edit([Edit::PutCollection(collection)]);
        model.run_alone(0);
        model
    }

    /// The other operator stands still.
    fn run_alone(&mut self, at: usize) {
        for _ in 0..20 {
            self.now = self.now + Duration::from_millis(50);
            self.run(at);
            std::mem::take(&mut self.operators[at].pending).into_iter().for_each(|it| self.answer(at, it, false));
        }
    }

    fn split(&mut self, at: usize, place: u16) {
        let catalog = self.operators[at].coordinator.intended().unwrap().clone();
        let collection = catalog.collection(&shop("a")).unwrap();
        self.truth.allow_split(collection.id, cut(place).key);
        let split = catalog.chunks(collection).split(vec![cut(place)], Deed::default());
        self.operators[at].coordinator.edit([split.unwrap()]);
        self.run_alone(at);
    }

    fn rename(&mut self, at: usize) {
        assert!(!self.store.pages.contains_key(&PageId::of_collection(&shop("b"))));
        let seen = self.store.collection(&shop("a")).unwrap().into();
        self.send(at, Change::Collection(shop("a"), CollectionChange::Rename { seen, to: shop("b"), replaces: None }));
        self.run_alone(at);
    }

    fn chunk_counts(&self) -> Vec<(String, usize)> {
        self.store.collections().map(|it| (it.namespace.to_string(), self.store.chunks(it).count())).collect()
    }
}

#[test]
fn a_rename_onto_a_new_page_ends() {
    let mut model = Model::with_collection();
    model.rename(0);
    assert_eq!((model.chunk_counts(), model.store.renames().count()), (vec![("shop.b".to_owned(), 1)], 0));
}

#[test]
fn an_old_operators_rename_onto_a_page_that_no_listing_showed_undoes_nothing() {
    let mut model = Model::with_collection();
    model.take_over();
    model.run_alone(1);
    model.rename(0);
    model.split(1, 7);
    model.calm_down();
    assert_eq!(model.chunk_counts(), [("shop.a".to_owned(), 2)]);
}

#[test]
fn an_operator_halts_on_a_store_that_lacks_a_segment_though_no_agent_says_so() {
    let mut model = Model::with_collection();
    (1..10).for_each(|place| model.split(0, place));
    let page = PageId::Chunks(0);
    assert!(model.store.pages.remove(&page).is_some());
    model.take_over();
    model.operators.remove(0);
    for _ in 0..10 {
        model.run(0);
        for request in std::mem::take(&mut model.operators[0].pending) {
            let reply = match request {
                // The truth would object to this store.
                StoreRequest::Swap { page, .. } => StoreReply::Swapped(page, String::new()),
                read => model.serve(read),
            };
            model.operators[0].coordinator.store_replied(reply, model.now);
        }
    }
    let coordinator = &model.operators[0].coordinator;
    assert!(coordinator.intended().is_none());
    assert!(coordinator.observe().halted.unwrap().contains("no node has all the segments that page"));
}
