//! One thing that a user's grants must allow. It is judged by names alone, so a refusal does not show what exists.

use ballast_control::access::{Access, Object, Rights};
use ballast_control::catalog::Namespace;
use ballast_query::pipeline::{Pipeline, Target};
use ballast_query::{Code, Error, Result};

use crate::config;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    Collection(Access, Namespace),
    /// All of its collections.
    Database(Access, String),
    /// Any of its collections.
    PartOfDatabase(Access, String),
    Cluster(Access),
    /// Figures about something, which whoever may read the cluster can have too.
    Statistics(Box<Need>),
}

impl Need {
    /// Only a pattern for every database covers one that is named `*`.
    pub(crate) fn all_data() -> Self {
        Self::Database(Access::Read, "*".into())
    }

    /// What a pipeline in `database` needs besides its input.
    pub(crate) fn of_stages(pipeline: &Pipeline, database: &str, to_write: Access) -> Vec<Self> {
        let need = |access, target: &Target| {
            let database = target.database.as_deref().unwrap_or(database).into();
            Self::Collection(access, Namespace { database, collection: target.collection.clone() })
        };
        let mut needs: Vec<_> = pipeline.targets().iter().map(|target| need(Access::Read, target)).collect();
        needs.extend(pipeline.destination().map(|target| need(to_write, target)));
        needs.extend(pipeline.reads_distribution().then_some(Self::Cluster(Access::Read)));
        needs
    }

    pub(crate) fn is_met(&self, rights: Rights<'_>) -> bool {
        let (access, object) = self.grant();
        rights.allows(access, object) || matches!(self, Self::Statistics(_)) && is_monitor(rights)
    }

    pub(crate) fn is_about_config(&self) -> bool {
        matches!(self, Self::Collection(_, namespace) if namespace.database == config::DATABASE)
    }

    fn grant(&self) -> (Access, Object<'_>) {
        match self {
            Self::Collection(access, namespace) => on_collection(*access, namespace),
            Self::Database(access, name) => in_database(*access, name, Object::Database(name)),
            Self::PartOfDatabase(access, name) => in_database(*access, name, Object::PartOfDatabase(name)),
            Self::Cluster(access) => (*access, Object::Cluster),
            Self::Statistics(subject) => subject.grant(),
        }
    }

    fn refusal(&self) -> Error {
        let (access, object) = self.grant();
        let object = match object {
            Object::Collection(database, collection) => format!("{database}.{collection}"),
            Object::Database(database) => format!("{database}.*"),
            Object::PartOfDatabase(database) => format!("a collection of {database}"),
            _ => "the cluster".into(),
        };
        // Shells and tools look for the first two words.
        Error::new(Code::UNAUTHORIZED, format!("not authorized: the StorageUser needs {access:?} on {object}"))
    }
}

/// What another user's `$out` is filling could be meant for any collection of the database.
fn on_collection(access: Access, namespace: &Namespace) -> (Access, Object<'_>) {
    let Namespace { database, collection } = namespace;
    let whole = Object::Database(database);
    in_database(
        access,
        database,
        if namespace.is_temporary() { whole } else { Object::Collection(database, collection) },
    )
}

/// `config` describes the cluster, so no pattern of collections covers it.
fn in_database<'a>(access: Access, database: &str, object: Object<'a>) -> (Access, Object<'a>) {
    match (database, access) {
        (config::DATABASE, Access::Read) => (Access::Read, Object::Cluster),
        (config::DATABASE, _) => (Access::Admin, Object::Cluster),
        _ => (access, object),
    }
}

fn is_monitor(rights: Rights<'_>) -> bool {
    rights.allows(Access::Read, Object::Cluster)
}

pub(crate) fn may_read(rights: Rights<'_>, namespace: &Namespace) -> bool {
    let (access, object) = on_collection(Access::Read, namespace);
    rights.allows(access, object)
}

/// Whether the collection counts in the figures that this user sees.
pub(crate) fn may_measure(rights: Rights<'_>, namespace: &Namespace) -> bool {
    may_read(rights, namespace) || is_monitor(rights)
}

pub(crate) fn check(rights: Rights<'_>, needs: &[Need]) -> Result<()> {
    needs.iter().find(|need| !need.is_met(rights)).map_or(Ok(()), |need| Err(need.refusal()))
}

pub(crate) fn not_logged_in() -> Error {
    Error::new(Code::UNAUTHORIZED, "this command requires authentication")
}
