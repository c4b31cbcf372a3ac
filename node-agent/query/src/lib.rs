//! BSON checks, filters and updates, free of I/O.
