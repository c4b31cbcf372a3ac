//! Ballast's Kubernetes resource types.
