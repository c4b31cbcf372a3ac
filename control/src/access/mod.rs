//! Who a client is, and what it may do. Both protocols share one identity and one set of grants.

mod grants;
pub mod scram;

use std::sync::Arc;
use std::time::Duration;

pub use grants::{Access, Grant, Object, Rights, Scope};
use serde::{Deserialize, Serialize};

use crate::catalog::Catalog;

/// The user that every cluster has, who may do everything.
pub const ADMIN: &str = "admin";
/// The time from a connection's start, through TLS, to the end of its login.
pub const LOGIN_LIMIT: Duration = Duration::from_secs(10);
/// The largest request before login.
pub const MAX_STRANGER_BYTES: usize = 8 << 10;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub name: String,
    pub verifier: scram::Verifier,
    pub grants: Vec<Grant>,
}

impl User {
    pub fn rights(&self) -> Rights<'_> {
        if self.name == ADMIN { Rights::ALL } else { Rights::of(&self.grants) }
    }
}

/// Who is on a connection. It holds no rights, so that each request sees the grants as they are by then.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Principal {
    /// The cluster asks for no login.
    Anyone,
    /// It has yet to log in.
    Stranger,
    User(Login),
}

/// Proof that a client knew a user's password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Login {
    name: Arc<str>,
    password: scram::Fingerprint,
}

impl Principal {
    pub fn before_login(needs_login: bool) -> Self {
        if needs_login { Self::Stranger } else { Self::Anyone }
    }

    pub fn name(&self) -> Option<&str> {
        if let Self::User(login) = self { Some(&login.name) } else { None }
    }

    /// `None` for a stranger, and once the user is gone or has another password.
    pub fn rights<'a>(&self, catalog: &'a Catalog) -> Option<Rights<'a>> {
        match self {
            Self::Anyone => Some(Rights::ALL),
            Self::Stranger => None,
            Self::User(login) => {
                let user = catalog.user(&login.name).filter(|user| user.verifier.fingerprint() == login.password)?;
                Some(user.rights())
            }
        }
    }
}
