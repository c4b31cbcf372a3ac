//! Runs the planners against Kubernetes or against local processes.

pub mod conductor;
pub mod kubernetes;
pub mod local;
mod manifest;
mod preview;
