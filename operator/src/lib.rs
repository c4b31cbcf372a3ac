//! Runs the planners against Kubernetes or against local processes.
