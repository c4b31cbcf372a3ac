//! The agent process: listeners and wiring.
