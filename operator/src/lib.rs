//! Runs the planners against Kubernetes or against local processes.

pub mod conductor;
mod credentials;
pub mod kubernetes;
pub mod local;
mod manifest;
mod preview;
