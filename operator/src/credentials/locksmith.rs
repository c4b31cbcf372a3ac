//! Turns stored Secrets into the operator's own keys, and into what agents check passwords with.

use std::collections::BTreeMap;
use std::sync::Arc;

use ballast_control::ClusterId;
use ballast_control::access::scram::Verifier;
use ballast_control::tls::{CLIENTS_FILE, PEER_FILE, PEER_TRUST_FILE, PeerKeys, Renewed};
use tokio::sync::watch;

use super::{Needs, Secrets, authority, nodes_secret, operator_secret, user, user_secret};

#[derive(Default)]
pub(crate) struct Locksmith {
    keys: watch::Sender<Option<Arc<PeerKeys>>>,
    /// What `keys` were made from.
    source: Option<(String, String)>,
    /// By cluster, user and password, since each takes milliseconds.
    verifiers: BTreeMap<(ClusterId, String, String), Verifier>,
}

impl Locksmith {
    pub(crate) fn keys(&self) -> Renewed<PeerKeys> {
        Renewed::by(&self.keys)
    }

    pub(crate) fn load_keys(&mut self, cluster: &str, stored: &Secrets) {
        let file = |name| stored.get(&operator_secret(cluster))?.get(name).cloned();
        let source = file(PEER_FILE).zip(file(PEER_TRUST_FILE));
        let Some((identity, trust)) = source.as_ref().filter(|_| source != self.source) else { return };
        match PeerKeys::new(identity.as_bytes(), trust.as_bytes()) {
            Ok(keys) => drop(self.keys.send_replace(Some(Arc::new(keys)))),
            Err(error) => tracing::warn!("cannot use Secret {}: {error}", operator_secret(cluster)),
        }
        self.source = source;
    }

    /// By user. There are none before the catalog has its id.
    pub(crate) fn verifiers(
        &mut self,
        needs: &Needs,
        id: Option<ClusterId>,
        stored: &Secrets,
    ) -> BTreeMap<String, Verifier> {
        let mut earlier = std::mem::take(&mut self.verifiers);
        for name in &needs.users {
            let password = stored.get(&user_secret(&needs.cluster, name)).and_then(|files| user::password(files)?.ok());
            let Some((id, password)) = id.zip(password) else { continue };
            let key = (id, name.clone(), password.to_owned());
            let verifier = earlier.remove(&key).unwrap_or_else(|| Verifier::new(id, name, password));
            self.verifiers.insert(key, verifier);
        }
        self.verifiers.iter().map(|((_, name, _), verifier)| (name.clone(), verifier.clone())).collect()
    }

    /// When the first of the agents' certificates ends, in seconds since 1970.
    pub(crate) fn expiry(cluster: &str, stored: &Secrets) -> Option<i64> {
        let files = stored.get(&nodes_secret(cluster))?;
        let ends = [PEER_FILE, CLIENTS_FILE].into_iter().filter_map(|name| authority::expiry(files.get(name)?));
        ends.min().map(|end| end.unix_timestamp())
    }
}
