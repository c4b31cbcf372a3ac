//! When a Secret's certificates are issued again, and whom its holders trust meanwhile.
//!
//! A new authority takes over in three steps, each a grace period after the last: both are trusted, the new one signs,
//! and the old one is dropped. So the holders need not get any step at the same moment.

use std::time::Duration;

use ballast_control::tls::PEER_TRUST_FILE;
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use super::authority::Authority;
use super::{CA_FILE, Files};

pub(super) const STATE_FILE: &str = "renewal.json";
const MAX_GRACE: Duration = Duration::from_secs(3600);

/// A certificate that is wanted.
#[derive(Serialize)]
pub(super) struct Leaf {
    pub(super) file: &'static str,
    pub(super) names: Vec<String>,
    pub(super) is_peer: bool,
}

/// Times are in seconds since 1970.
#[derive(Default, Serialize, Deserialize)]
struct State {
    /// The authority that was last seen, which may not have signed yet.
    authority: String,
    /// A digest of its chain, which the leaves carry, and which may be renewed with the same key.
    chain: String,
    /// A digest of what was asked for.
    wishes: String,
    renew_at: i64,
    former: Option<Former>,
}

#[derive(Serialize, Deserialize)]
struct Former {
    peers: String,
    clients: String,
    trusted_until: i64,
}

pub(super) fn renewed(
    old: &Files,
    authority: &Authority,
    leaves: &[Leaf],
    lifetime: Duration,
    now: OffsetDateTime,
) -> anyhow::Result<Files> {
    let stored = |name: &str| old.get(name).cloned().unwrap_or_default();
    let after = |time: Duration| (now + time).unix_timestamp();
    let mut state: State = serde_json::from_str(&stored(STATE_FILE)).unwrap_or_default();
    let previous = std::mem::replace(&mut state.authority, authority.fingerprint());
    if previous != state.authority && !previous.is_empty() {
        let grace = MAX_GRACE.min(lifetime / 6);
        let (peers, clients) = (stored(PEER_TRUST_FILE), stored(CA_FILE));
        state.former = Some(Former { peers, clients, trusted_until: after(2 * grace) });
        state.renew_at = state.renew_at.min(after(grace));
    }
    let chain = super::digest(authority.chain.as_bytes());
    if std::mem::replace(&mut state.chain, chain) != state.chain && previous == state.authority {
        state.renew_at = 0;
    }
    state.former.take_if(|former| former.trusted_until <= now.unix_timestamp());

    let wishes = super::digest(&serde_json::to_vec(&(leaves, lifetime))?);
    let is_lacking = leaves.iter().any(|leaf| !old.contains_key(leaf.file));
    let is_due = is_lacking || state.wishes != wishes || state.renew_at <= now.unix_timestamp();
    if is_due {
        (state.wishes, state.renew_at) = (wishes, after(lifetime * 2 / 3));
    }
    let mut files = Files::new();
    for Leaf { file, names, is_peer } in leaves {
        let leaf = if is_due { authority.issue(names, *is_peer, [now, now + lifetime])? } else { stored(file) };
        files.insert((*file).to_owned(), leaf);
    }
    let (peers, clients) = state.former.as_ref().map_or(("", ""), |former| (&former.peers, &former.clients));
    files.insert(PEER_TRUST_FILE.to_owned(), format!("{}{peers}", authority.certificate));
    files.insert(CA_FILE.to_owned(), format!("{}\n{clients}", authority.root.trim_end()));
    files.insert(STATE_FILE.to_owned(), serde_json::to_string(&state)?);
    Ok(files)
}
