//! What grants allow. Whatever none of them allows is denied.

use serde::{Deserialize, Serialize};

/// Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Access {
    Read,
    Write,
    Admin,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Grant {
    pub scope: Scope,
    pub access: Access,
}

/// In a pattern, `*` stands for any text.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Scope {
    Topics(String),
    Groups(String),
    TransactionalIds(String),
    /// A pattern of databases, and one of collections.
    Collections(String, String),
    /// Settings, placement and statistics. It gives no access to data.
    Cluster,
}

impl Scope {
    /// From `database.collection`. A database's name has no dot, so a `*` before it cannot reach into a collection's.
    pub fn collections(pattern: &str) -> Self {
        let (database, collection) = pattern.split_once('.').unwrap_or((pattern, "*"));
        Self::Collections(database.to_owned(), collection.to_owned())
    }
}

/// What a request touches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Object<'a> {
    Topic(&'a str),
    /// At least one topic, whichever it is.
    SomeTopic,
    Group(&'a str),
    TransactionalId(&'a str),
    /// Its database and its name.
    Collection(&'a str, &'a str),
    /// At least one collection that this database could have.
    PartOfDatabase(&'a str),
    /// Every collection that this database could have.
    Database(&'a str),
    Cluster,
}

#[derive(Clone, Copy, Debug)]
pub struct Rights<'a>(Option<&'a [Grant]>);

impl<'a> Rights<'a> {
    pub const ALL: Self = Self(None);
    pub const NONE: Self = Self(Some(&[]));

    pub fn of(grants: &'a [Grant]) -> Self {
        Self(Some(grants))
    }

    /// The grants, or `None` if everything is allowed.
    pub fn grants(self) -> Option<&'a [Grant]> {
        self.0
    }

    pub fn allows(self, access: Access, object: Object<'_>) -> bool {
        self.0.is_none_or(|grants| grants.iter().any(|grant| grant.access >= access && covers(&grant.scope, object)))
    }
}

fn covers(scope: &Scope, object: Object<'_>) -> bool {
    match (scope, object) {
        (Scope::Topics(pattern), Object::Topic(name))
        | (Scope::Groups(pattern), Object::Group(name))
        | (Scope::TransactionalIds(pattern), Object::TransactionalId(name))
        | (Scope::Collections(pattern, _), Object::PartOfDatabase(name)) => fits(pattern, name),
        (Scope::Collections(databases, collections), Object::Collection(database, collection)) => {
            fits(databases, database) && fits(collections, collection)
        }
        (Scope::Collections(databases, collections), Object::Database(database)) => {
            collections == "*" && fits(databases, database)
        }
        (Scope::Topics(_), Object::SomeTopic) | (Scope::Cluster, Object::Cluster) => true,
        _ => false,
    }
}

fn fits(pattern: &str, name: &str) -> bool {
    let Some((first, others)) = pattern.split_once('*') else { return pattern == name };
    let (inner, last) = others.rsplit_once('*').unwrap_or(("", others));
    let between = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    between
        .and_then(|between| inner.split('*').try_fold(between, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_text_and_nothing_else_is_special() {
        let cases = [
            ("orders", "orders", true),
            ("orders", "orders2", false),
            ("*", "", true),
            ("Order_*", "Order_", true),
            ("Order_*", "order_1", false),
            ("*-eu", "a-eu", true),
            ("a*a", "a", false),
            ("a*b*c*d", "a.c.b.d", false),
            ("a*b*c*d", "ab.c.b.d", true),
            ("a.c", "abc", false),
            ("a", "*", false),
        ];
        for (pattern, name, expected) in cases {
            assert_eq!(fits(pattern, name), expected, "{pattern} and {name}");
        }
    }

    #[test]
    fn a_grant_allows_its_own_kind_up_to_its_access() {
        let grants = [
            Grant { scope: Scope::Topics("a*".into()), access: Access::Write },
            Grant { scope: Scope::collections("s*p.c.*"), access: Access::Read },
            Grant { scope: Scope::collections("logs.*"), access: Access::Admin },
        ];
        let cases = [
            (Access::Read, Object::Topic("ab"), true),
            (Access::Write, Object::SomeTopic, true),
            (Access::Admin, Object::Topic("ab"), false),
            (Access::Read, Object::Group("ab"), false),
            (Access::Read, Object::Collection("shop", "c.chunks"), true),
            (Access::Read, Object::Collection("secret", "p.c.x"), false),
            (Access::Read, Object::PartOfDatabase("shop"), true),
            (Access::Read, Object::Database("shop"), false),
            (Access::Admin, Object::Database("logs"), true),
            (Access::Read, Object::Cluster, false),
        ];
        for (access, object, expected) in cases {
            assert_eq!(Rights::of(&grants).allows(access, object), expected, "{access:?} on {object:?}");
            assert!(Rights::ALL.allows(access, object) && !Rights::NONE.allows(access, object));
        }
    }
}
