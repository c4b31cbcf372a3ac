//! The operator's decisions, free of I/O.
