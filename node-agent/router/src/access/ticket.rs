//! Whose a cursor is. Grants are checked again at each `getMore`, through whichever agent it comes.

use ballast_control::access::{Access, Grant, Rights};
use ballast_query::{Code, Error, Result};
use serde::{Deserialize, Serialize};

use super::{Need, check};

/// About what a need takes with its names.
const NEED_BYTES: usize = 256;

pub(crate) struct Ticket {
    pub(crate) user: Option<String>,
    /// What opening the cursor needed.
    pub(crate) needs: Vec<Need>,
}

/// Who asks for a cursor, as the agent that they are connected to knows them.
#[derive(Serialize, Deserialize)]
pub(crate) struct Visitor {
    pub(crate) user: Option<String>,
    /// `None` allows everything.
    pub(crate) grants: Option<Vec<Grant>>,
}

impl Ticket {
    pub(crate) fn check_reader(&self, visitor: &Visitor) -> Result<()> {
        self.check_owner(visitor).and_then(|()| check(visitor.rights(), &self.needs))
    }

    pub(crate) fn check_killer(&self, visitor: &Visitor) -> Result<()> {
        if Need::Cluster(Access::Admin).is_met(visitor.rights()) { Ok(()) } else { self.check_owner(visitor) }
    }

    pub(crate) fn weight(&self) -> usize {
        self.needs.len() * NEED_BYTES
    }

    fn check_owner(&self, visitor: &Visitor) -> Result<()> {
        match self.user == visitor.user {
            true => Ok(()),
            false => Err(Error::new(Code::UNAUTHORIZED, "not authorized: another user opened this cursor")),
        }
    }
}

impl Visitor {
    pub(crate) fn rights(&self) -> Rights<'_> {
        self.grants.as_deref().map_or(Rights::ALL, Rights::of)
    }
}
