//! The requests that describe the cluster and its disks.

use super::Api;

pub(super) static APIS: &[Api] = &[];
