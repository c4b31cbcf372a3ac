//! What an index is declared as, and the keys that it gives a document.
