//! The replication state machine and its driver.
