//! The requests that create, change and delete topics, and those about settings.

use super::Api;

pub(super) static APIS: &[Api] = &[];
