//! DeleteRecords, v0-2.

use super::Api;

pub(super) static APIS: &[Api] = &[];
