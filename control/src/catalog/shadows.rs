//! The copy in which a derived collection is built anew, until a rename puts it in the old one's place.
//!
//! It has a name that no client can use, on the page of the collection that it is to replace.

use super::{Catalog, Collection, Namespace};

/// The database follows. A client's has no `$` in its name.
const SHADOW: &str = "$next.";

impl Namespace {
    /// The name under which this collection's next copy is built.
    pub fn shadow(&self) -> Self {
        Self { database: format!("{SHADOW}{}", self.database), collection: self.collection.clone() }
    }

    pub fn is_shadow(&self) -> bool {
        self.shadowed_database().is_some()
    }

    /// The name that a shadow is to take.
    pub fn shadowed(&self) -> Option<Self> {
        Some(Self { database: self.shadowed_database()?.to_owned(), collection: self.collection.clone() })
    }

    pub(super) fn shadowed_database(&self) -> Option<&str> {
        self.database.strip_prefix(SHADOW)
    }
}

impl Collection {
    /// Whether clients can see it.
    pub fn is_shown(&self) -> bool {
        !self.is_binned() && !self.namespace.is_shadow()
    }
}

impl Catalog {
    /// Without those that have taken their places, and whose old names only linger.
    pub fn shadows(&self) -> impl Iterator<Item = &Collection> {
        let records = self.record_pages().flat_map(|page| {
            let first = Namespace { database: SHADOW.to_owned(), collection: String::new() };
            page.collections.range(first..).map(|(_, it)| it).take_while(|it| it.namespace.is_shadow())
        });
        records.filter(|it| !self.is_renaming(&it.namespace))
    }

    pub fn shadow_of(&self, name: &Namespace) -> Option<&Collection> {
        self.record(&name.shadow()).filter(|it| !self.is_renaming(&it.namespace))
    }
}
