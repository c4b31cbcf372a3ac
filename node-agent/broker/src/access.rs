//! What a client may do. Each API's row states a [`Rule`], and its handler gets a [`Permit`] that applies the rule to
//! the names in a request. A kind of object that the rule leaves out is denied to everyone.

use std::net::IpAddr;
use std::sync::Arc;

use ballast_control::GroupId;
use ballast_control::access::{Access, Object, Principal, Rights};
use ballast_control::catalog::Catalog;
use ballast_control::settings::INTERNAL_TOPICS;
use kafka_protocol::ResponseError::{
    self, ClusterAuthorizationFailed, GroupAuthorizationFailed, TopicAuthorizationFailed,
    TransactionalIdAuthorizationFailed, UnknownTopicId,
};
use tokio::sync::watch;

use crate::listener::Listener;
use crate::topics::{Topic, TopicKey, Topics};

/// The access that an API needs to each kind of object that it touches.
#[derive(Clone, Copy)]
pub(crate) struct Rule {
    topic: Option<Access>,
    group: Option<Access>,
    transactional_id: Option<Access>,
    cluster: Option<Access>,
}

/// Only a login.
pub(crate) const NEEDS: Rule = Rule { topic: None, group: None, transactional_id: None, cluster: None };

impl Rule {
    pub(crate) const fn topic(self, access: Access) -> Self {
        Self { topic: Some(access), ..self }
    }

    pub(crate) const fn group(self, access: Access) -> Self {
        Self { group: Some(access), ..self }
    }

    pub(crate) const fn transactional_id(self, access: Access) -> Self {
        Self { transactional_id: Some(access), ..self }
    }

    pub(crate) const fn cluster(self, access: Access) -> Self {
        Self { cluster: Some(access), ..self }
    }
}

/// Who is on a connection, and by which way it came.
pub(crate) struct Client {
    pub(crate) principal: Principal,
    pub(crate) address: IpAddr,
    pub(crate) listener: Listener,
    pub(crate) catalogs: watch::Receiver<Arc<Catalog>>,
}

impl Client {
    /// By the grants of this moment, so a request that has waited cannot use one that is gone.
    pub(crate) fn may(&self, access: Access, object: Object<'_>) -> bool {
        matches!(self.principal, Principal::Anyone)
            || self.principal.rights(&self.catalogs.borrow()).is_some_and(|rights| allows(rights, access, object))
    }

    /// Resolves once the user is gone or has another password.
    pub(crate) async fn revoked(&self) {
        let is_revoked = |catalog: &Arc<Catalog>| self.principal.rights(catalog).is_none();
        if self.principal == Principal::Anyone || self.catalogs.clone().wait_for(is_revoked).await.is_err() {
            std::future::pending().await
        }
    }

    /// What it may do to an object, as bits numbered by Kafka's ACL operations.
    pub(crate) fn operations(&self, object: Object<'_>) -> i32 {
        let bits = |access, object, bits| if self.may(access, object) { bits } else { 0 };
        let (read, write, create, delete, alter, cluster_action) = (1 << 3, 1 << 4, 1 << 5, 1 << 6, 1 << 7, 1 << 9);
        let (describe, alter_configs, idempotent_write) = (1 << 8 | 1 << 10, 1 << 11, 1 << 12);
        match object {
            Object::Topic(_) => {
                bits(Access::Read, object, read | describe)
                    | bits(Access::Write, object, write)
                    | bits(Access::Admin, object, create | delete | alter | alter_configs)
            }
            Object::Group(_) => {
                bits(Access::Read, object, read | describe) | bits(Access::Admin, object, delete | alter_configs)
            }
            // On the cluster, Create is for topics of any name, and only the pattern `*` fits the name `*`.
            _ => {
                bits(Access::Read, object, describe)
                    | bits(Access::Admin, object, alter | alter_configs | cluster_action)
                    | bits(Access::Admin, Object::Topic("*"), create)
                    | bits(Access::Write, Object::SomeTopic, idempotent_write)
            }
        }
    }
}

/// The internal topics hold every user's groups and transactions, so a pattern that happens to fit is not enough.
pub(crate) fn allows(rights: Rights<'_>, access: Access, object: Object<'_>) -> bool {
    let is_internal = matches!(object, Object::Topic(name) if INTERNAL_TOPICS.contains(&name));
    rights.allows(access, object) && (!is_internal || rights.allows(access, Object::Cluster))
}

/// One API's rule, for one client. No answer depends on whether a thing exists that the client may not read.
#[derive(Clone, Copy)]
pub(crate) struct Permit<'a> {
    pub(crate) client: &'a Client,
    pub(crate) rule: Rule,
}

impl Permit<'_> {
    fn check(self, needed: Option<Access>, object: Object<'_>, denial: ResponseError) -> Result<(), ResponseError> {
        needed.is_some_and(|access| self.client.may(access, object)).then_some(()).ok_or(denial)
    }

    pub(crate) fn topic(self, name: &str) -> Result<(), ResponseError> {
        self.check(self.rule.topic, Object::Topic(name), TopicAuthorizationFailed)
    }

    /// Kafka's right to write idempotently is one on the cluster, hence the code.
    pub(crate) fn some_topic(self) -> Result<(), ResponseError> {
        self.check(self.rule.topic, Object::SomeTopic, ClusterAuthorizationFailed)
    }

    pub(crate) fn group(self, name: &str) -> Result<(), ResponseError> {
        self.check(self.rule.group, Object::Group(name), GroupAuthorizationFailed)
    }

    pub(crate) fn transactional_id(self, id: &str) -> Result<(), ResponseError> {
        self.check(self.rule.transactional_id, Object::TransactionalId(id), TransactionalIdAuthorizationFailed)
    }

    pub(crate) fn cluster(self) -> Result<(), ResponseError> {
        self.check(self.rule.cluster, Object::Cluster, ClusterAuthorizationFailed)
    }

    /// The id of a topic that the client may not read is unknown to it. It then asks by name, and learns the cause.
    pub(crate) fn find<'t>(self, known: &'t Topics, key: &TopicKey) -> Result<&'t Topic, ResponseError> {
        if let TopicKey::Name(name) = key {
            return self.topic(name).and_then(|()| known.get(key));
        }
        let topic = known.get(key)?;
        match self.topic(&topic.name) {
            Err(_) if !self.client.may(Access::Read, Object::Topic(&topic.name)) => Err(UnknownTopicId),
            permitted => permitted.map(|()| topic),
        }
    }

    pub(crate) fn partition<'t>(
        self,
        known: &'t Topics,
        key: &TopicKey,
        index: i32,
    ) -> Result<(&'t Topic, GroupId), ResponseError> {
        let topic = self.find(known, key)?;
        Ok((topic, topic.partition(index)?))
    }

    pub(crate) fn listing(self, known: &Topics) -> impl Iterator<Item = &Topic> {
        known.all().iter().filter(move |topic| self.topic(&topic.name).is_ok())
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use ballast_control::access::{Grant, Scope};

    use super::*;
    use crate::topics::tests::orders;

    pub(crate) fn client(principal: Principal) -> Client {
        let catalogs = watch::channel(Arc::default()).1;
        Client { principal, address: [127, 0, 0, 1].into(), listener: Listener::Internal, catalogs }
    }

    #[test]
    fn an_internal_topic_needs_a_grant_on_the_cluster_too() {
        let grant = |scope, access| Grant { scope, access };
        let (topics, cluster) = (grant(Scope::Topics("*".into()), Access::Admin), grant(Scope::Cluster, Access::Read));
        for (grants, access, expected) in [
            (vec![topics.clone()], Access::Read, false),
            (vec![cluster.clone()], Access::Read, false),
            (vec![topics.clone(), cluster.clone()], Access::Read, true),
            (vec![topics, cluster], Access::Admin, false),
        ] {
            for name in INTERNAL_TOPICS {
                assert_eq!(allows(Rights::of(&grants), access, Object::Topic(name)), expected, "{grants:?}");
            }
        }
    }

    #[test]
    fn what_a_rule_leaves_out_is_denied() {
        let permit = Permit { client: &client(Principal::Anyone), rule: NEEDS.group(Access::Read) };
        assert_eq!((permit.group("g"), permit.topic("t")), (Ok(()), Err(TopicAuthorizationFailed)));
    }

    #[test]
    fn a_forbidden_topic_looks_like_a_missing_one() {
        let (known, permit) =
            (orders(1), Permit { client: &client(Principal::Stranger), rule: NEEDS.topic(Access::Read) });
        let error = |key| permit.find(&known, &key).err();
        assert_eq!(error(TopicKey::Name("orders".into())), error(TopicKey::Name("missing".into())));
        assert_eq!(error(TopicKey::Id(known.all()[0].id)), error(TopicKey::Id(uuid::Uuid::max())));
    }
}
