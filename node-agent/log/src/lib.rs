//! Segments, the node's journal and crash recovery.
