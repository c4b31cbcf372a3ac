//! A seeded simulation of replication and elections.
