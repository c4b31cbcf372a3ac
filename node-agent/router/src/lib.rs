//! The MongoDB wire protocol, targeting and cursors.
