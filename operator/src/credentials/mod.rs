//! A cluster's certificates and passwords. Both shells read their Secrets, store what is [`due`], and then let a
//! [`Locksmith`] put the stored ones to use. Nothing is used before it is stored.

mod authority;
mod locksmith;
mod renewal;
#[cfg(test)]
mod tests;
mod user;

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use ballast_control::access::ADMIN;
use ballast_control::catalog::Endpoint;
use ballast_control::ids;
use ballast_control::tls::{self, CLIENTS_FILE, PEER_FILE, PEER_TRUST_FILE, Role, ServerKeys};
use ballast_crds::{Kind, ResourceKey, Security};
use ballast_plan::status::{APPLIED, Finding, READY};
use ballast_plan::{Declared, listed};
use time::OffsetDateTime;

use self::authority::Authority;
pub(crate) use self::locksmith::Locksmith;
use self::renewal::{Leaf, STATE_FILE, renewed};

const CA_FILE: &str = "ca.crt";
const OWN_AUTHORITY_FILE: &str = "authority.pem";
const UNUSABLE: &str = "SecretUnusable";

pub(crate) type Files = BTreeMap<String, String>;
/// By name.
pub(crate) type Secrets = BTreeMap<String, Files>;
pub(crate) type Remarks = Vec<(ResourceKey, Finding)>;

/// Only the operator reads it. The dot keeps it apart from those of users.
pub(crate) fn operator_secret(cluster: &str) -> String {
    format!("{cluster}.authority")
}

/// What the agents mount.
pub(crate) fn nodes_secret(cluster: &str) -> String {
    format!("{cluster}.nodes")
}

pub(crate) fn user_secret(cluster: &str, user: &str) -> String {
    format!("{cluster}-{user}")
}

/// What an agent is started with, beside the folder of [`nodes_secret`].
pub(crate) fn agent_flags(security: &Security) -> impl Iterator<Item = &'static str> + use<> {
    [security.has_tls().then_some("--tls"), security.needs_login().then_some("--login")].into_iter().flatten()
}

/// A password or a token: 192 random bits.
pub(crate) fn random_text() -> String {
    (0..3).map(|_| format!("{:016x}", ids::random())).collect()
}

fn digest(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Needs {
    pub cluster: String,
    /// What operator and agents greet each other with.
    pub peer_name: String,
    pub security: Security,
    /// `admin` first.
    pub users: Vec<String>,
    /// The names by which clients reach nodes from `inside`.
    pub hosts: Vec<String>,
    pub inside: Vec<Endpoint>,
    pub outside: Vec<Endpoint>,
}

impl Needs {
    pub(crate) fn users_of(declared: &Declared) -> Vec<String> {
        let staying = declared.users.iter().filter(|user| user.metadata.deletion_timestamp.is_none());
        [ADMIN.to_owned()].into_iter().chain(staying.filter_map(|user| user.metadata.name.clone())).collect()
    }

    /// The Secrets that the StorageCluster names.
    pub(crate) fn named(&self) -> impl Iterator<Item = &String> {
        self.security.authority_secret.iter().chain(&self.security.certificate_secret)
    }

    /// Says on the resource that `user` comes from that its Secret is of no use.
    pub(crate) fn unusable(&self, user: &str, secret: &str, cause: &str) -> (ResourceKey, Finding) {
        let key = if user == ADMIN { self.key() } else { Kind::StorageUser.named(user) };
        (key, Finding::new(READY, false, UNUSABLE, format!("Secret {secret}: {cause}")))
    }

    fn key(&self) -> ResourceKey {
        Kind::StorageCluster.named(&self.cluster)
    }

    fn client_names(&self) -> Vec<String> {
        let mut outside: Vec<_> = self.outside.iter().map(|endpoint| endpoint.host.clone()).collect();
        outside.sort();
        outside.dedup();
        [self.hosts.clone(), outside].concat()
    }
}

#[derive(Default)]
pub(crate) struct Due {
    /// Those that differ from the stored ones, to be written in this order.
    pub secrets: Vec<(String, Files)>,
    pub remarks: Remarks,
}

/// `stored` has the cluster's own Secrets and the named ones. A named one that cannot be used leaves the certificates as
/// they are, and nothing else stands in for it.
pub(crate) fn due(needs: &Needs, stored: &Secrets, now: OffsetDateTime) -> Due {
    let (mut due, nothing) = (Due::default(), Files::new());
    let names = [operator_secret(&needs.cluster), nodes_secret(&needs.cluster)];
    let [old_operator, old_nodes] = names.each_ref().map(|name| stored.get(name).unwrap_or(&nothing));
    let (mut operator, mut nodes) = (old_operator.clone(), old_nodes.clone());
    let issued = issue(needs, stored, &mut operator, &mut nodes, now);
    let shown = needs.security.certificate_secret.as_ref().map_or(Ok(()), |name| {
        // Until the named one is usable, clients keep seeing and trusting what they did.
        nodes
            .extend([CLIENTS_FILE, CA_FILE].iter().filter_map(|&it| Some((it.to_owned(), old_nodes.get(it)?.clone()))));
        show(needs, stored.get(name), &mut nodes, now).with_context(|| format!("Secret {name}"))
    });
    if let Err(error) = issued.and(shown) {
        let can_serve = nodes.contains_key(PEER_FILE) && nodes.contains_key(CLIENTS_FILE);
        let types = [APPLIED].into_iter().chain((!can_serve).then_some(READY));
        due.remarks.extend(types.map(|it| (needs.key(), Finding::new(it, false, UNUSABLE, format!("{error:#}")))));
    }
    let authority = nodes.get(CA_FILE).cloned().unwrap_or_default();
    due.secrets.extend(names.into_iter().zip([operator, nodes]).filter(|(_, files)| !files.is_empty()));
    for name in &needs.users {
        let secret = user_secret(&needs.cluster, name);
        match stored.get(&secret).and_then(user::password).transpose() {
            Ok(kept) => {
                let password = kept.map_or_else(random_text, str::to_owned);
                due.secrets.push((secret, user::files(needs, name, &password, &authority)));
            }
            Err(cause) => due.remarks.push(needs.unusable(name, &secret, &cause)),
        }
    }
    due.secrets.retain(|(name, files)| stored.get(name) != Some(files));
    due
}

fn issue(
    needs: &Needs,
    stored: &Secrets,
    operator: &mut Files,
    nodes: &mut Files,
    now: OffsetDateTime,
) -> anyhow::Result<()> {
    let (authority, own) = match &needs.security.authority_secret {
        Some(name) => {
            let open = |(chain, key, root)| Authority::open(chain, key, root, now);
            (key_pair(stored.get(name)).and_then(open).with_context(|| format!("Secret {name}"))?, None)
        }
        None => {
            let own = authority::own(&needs.cluster, operator.get(OWN_AUTHORITY_FILE).map(String::as_str), now)?;
            (Authority::open(&own, &own, None, now)?, Some((OWN_AUTHORITY_FILE.to_owned(), own)))
        }
    };
    let peer = |role: Role| Leaf { file: PEER_FILE, names: vec![role.name(&needs.peer_name)], is_peer: true };
    let mut leaves = vec![peer(Role::Agent)];
    if needs.security.certificate_secret.is_none() {
        leaves.push(Leaf { file: CLIENTS_FILE, names: needs.client_names(), is_peer: false });
    }
    let lifetime = needs.security.lifetime();
    // If the operator's Secret was deleted, the nodes keep their old certificates for a while, and it must trust those.
    for file in [STATE_FILE, PEER_TRUST_FILE] {
        if let Some(text) = nodes.get(file) {
            operator.entry(file.to_owned()).or_insert_with(|| text.clone());
        }
    }
    *operator = renewed(operator, &authority, &[peer(Role::Operator)], lifetime, now)?;
    operator.extend(own);
    *nodes = renewed(nodes, &authority, &leaves, lifetime, now)?;
    Ok(())
}

/// Takes the user's certificate for clients. One that lacks some names is used, and still reported.
fn show(needs: &Needs, secret: Option<&Files>, nodes: &mut Files, now: OffsetDateTime) -> anyhow::Result<()> {
    let (chain, key, root) = key_pair(secret)?;
    let identity = format!("{key}\n{chain}");
    ServerKeys::new(identity.as_bytes())?;
    ensure!(authority::expiry(chain).is_some_and(|end| end > now), "its certificate has expired");
    nodes.extend([(CLIENTS_FILE.to_owned(), identity), (CA_FILE.to_owned(), root.unwrap_or_default().to_owned())]);
    let leaf = &tls::certificates(chain.as_bytes())?[0];
    let hosts = needs.inside.iter().chain(&needs.outside).map(|endpoint| &endpoint.host);
    let lacking = listed(hosts.filter(|host| !tls::is_for(leaf, host)));
    lacking.map_or(Ok(()), |lacking| Err(anyhow::anyhow!("its certificate is not for {lacking}")))
}

/// The chain, the key and any root of a Secret of the type `kubernetes.io/tls`.
fn key_pair(secret: Option<&Files>) -> anyhow::Result<(&str, &str, Option<&str>)> {
    let secret = secret.context("it does not exist")?;
    let file = |name: &str| secret.get(name).filter(|it| !it.is_empty()).with_context(|| format!("it has no {name}"));
    let root = file(CA_FILE).ok().map(|root| tls::certificates(root.as_bytes()).map(|_| root.as_str()));
    Ok((file("tls.crt")?, file("tls.key")?, root.transpose().context(CA_FILE)?))
}
