//! Reads the node's certificates, and again whenever they change. They come by file, so an expired one needs no
//! connection to be replaced.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use ballast_control::tls::{CLIENTS_FILE, PEER_FILE, PEER_TRUST_FILE, PeerKeys, Renewed, ServerKeys};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tracing::{info, warn};

const CHECK_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) fn for_peers(dir: &Path) -> Renewed<PeerKeys> {
    follow([PEER_FILE, PEER_TRUST_FILE].map(|name| dir.join(name)), |[identity, trust]| PeerKeys::new(identity, trust))
}

pub(crate) fn for_clients(dir: &Path) -> Renewed<ServerKeys> {
    follow([dir.join(CLIENTS_FILE)], |[identity]| ServerKeys::new(identity))
}

/// Files that cannot be used leave the last good keys in force.
fn follow<T: Send + Sync + 'static, const N: usize>(
    paths: [PathBuf; N],
    parse: fn(&[Vec<u8>; N]) -> io::Result<T>,
) -> Renewed<T> {
    let latest = watch::Sender::default();
    let renewed = Renewed::by(&latest);
    tokio::spawn(async move {
        let (mut seen, file) = (None, paths[0].display().to_string());
        loop {
            let paths = paths.clone();
            let contents = spawn_blocking(|| paths.map(|path| fs::read(path).unwrap_or_default())).await.ok();
            match contents.as_ref().filter(|_| contents != seen).map(parse) {
                Some(Ok(keys)) => {
                    latest.send_replace(Some(Arc::new(keys)));
                    info!(file, "loaded a certificate");
                }
                Some(Err(error)) => warn!(file, "cannot use a certificate: {error}"),
                None => {}
            }
            seen = contents;
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    });
    renewed
}
