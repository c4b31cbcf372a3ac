//! Who is on a connection, and what each command asks of its grants.

mod login;
mod need;
mod rule;
mod ticket;

pub(crate) use self::login::{Client, MECHANISM, unavailable};
pub(crate) use self::need::{Need, check, may_measure, may_read, not_logged_in};
pub(crate) use self::rule::Rule;
pub(crate) use self::ticket::{Ticket, Visitor};
