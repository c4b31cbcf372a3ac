//! How commands reach `dev`: one JSON request and one reply over a Unix socket in its folder.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use ballast_plan::Status;
use ballast_plan::forecast::Forecast;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::Outcome;
use super::service::{Service, WAIT_LIMIT};
use crate::manifest::Manifest;

const NAME: &str = "dev.sock";
const VERSION: u8 = 1;
const MAX_MESSAGE_BYTES: u64 = 256 << 20;
const MAX_CONNECTIONS: usize = 64;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Request {
    Apply(Vec<Manifest>),
    Delete(Vec<Manifest>),
    Plan(Vec<Manifest>),
    Annotate(String, Option<String>),
    Status,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Reply {
    Outcome(Outcome),
    Forecast(Forecast),
    Status(Status),
}

/// The caller holds the folder's lock, so a socket that is there is a dead one.
pub(super) fn listen(dir: &Path) -> anyhow::Result<UnixListener> {
    let path = dir.join(NAME);
    let listen = || {
        if fs::exists(&path)? {
            fs::remove_file(&path)?;
        }
        let listener = with_short_path(dir, |path| UnixListener::bind(path))?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
        io::Result::Ok(listener)
    };
    listen().with_context(|| format!("cannot listen on {}", path.display()))
}

/// A socket's path may have about 100 bytes, so one in a deep folder is reached through a temporary link.
fn with_short_path<T>(dir: &Path, action: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let path = dir.join(NAME);
    if net::SocketAddr::from_pathname(&path).is_ok() {
        return action(&path);
    }
    let temporary = tempfile::tempdir_in("/tmp")?;
    let link = temporary.path().join("dir");
    symlink(std::path::absolute(dir)?, &link)?;
    action(&link.join(NAME))
}

/// Returns only on failure.
pub(super) async fn serve(listener: UnixListener, service: &Arc<Service>) -> anyhow::Result<()> {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => {
                let (stream, _) = accepted.context("cannot accept commands")?;
                connections.spawn(answer(stream, service.clone()));
            }
            Some(_) = connections.join_next() => {}
        }
    }
}

async fn answer(mut stream: UnixStream, service: Arc<Service>) {
    let reply = async {
        match timeout(WAIT_LIMIT, receive(&mut stream)).await?? {
            Request::Apply(manifests) => service.apply(&manifests).await.map(Reply::Outcome),
            Request::Delete(manifests) => service.delete(&manifests).await.map(Reply::Outcome),
            Request::Plan(manifests) => service.plan(&manifests).await.map(Reply::Forecast),
            Request::Annotate(key, value) => service.annotate(key, value).await.map(Reply::Outcome),
            Request::Status => service.status().await.map(Reply::Status),
        }
    };
    let reply = reply.await.map_err(|error| format!("{error:#}"));
    // The command may have been interrupted, and then there is nobody to tell.
    _ = timeout(WAIT_LIMIT, send(&mut stream, &reply)).await;
}

pub(super) async fn ask(dir: &Path, request: Request) -> anyhow::Result<Reply> {
    let stream = match with_short_path(dir, |path| net::UnixStream::connect(path)) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
            bail!("no `ballast dev` is running in {}", dir.display())
        }
        connected => connected.with_context(|| format!("cannot connect to {}", dir.join(NAME).display()))?,
    };
    stream.set_nonblocking(true)?;
    let mut stream = UnixStream::from_std(stream)?;
    let exchange = async {
        send(&mut stream, &request).await?;
        receive::<Result<Reply, String>>(&mut stream).await
    };
    let no_reply = || format!("no reply from the `ballast dev` in {}", dir.display());
    let reply = timeout(2 * WAIT_LIMIT, exchange).await.with_context(no_reply)?.with_context(no_reply)?;
    reply.map_err(|message| anyhow!(message))
}

async fn send(stream: &mut UnixStream, message: &impl Serialize) -> anyhow::Result<()> {
    let mut bytes = vec![VERSION];
    serde_json::to_writer(&mut bytes, message)?;
    stream.write_all(&bytes).await?;
    Ok(stream.shutdown().await?)
}

async fn receive<T: DeserializeOwned>(stream: &mut UnixStream) -> anyhow::Result<T> {
    let mut bytes = Vec::new();
    stream.take(MAX_MESSAGE_BYTES).read_to_end(&mut bytes).await?;
    ensure!((bytes.len() as u64) < MAX_MESSAGE_BYTES, "the message is larger than {} MiB", MAX_MESSAGE_BYTES >> 20);
    match bytes.split_first() {
        Some((&VERSION, json)) => Ok(serde_json::from_slice(json)?),
        Some(_) => bail!("the other side is another version of ballast"),
        None => bail!("the connection was closed"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_socket_works_in_a_folder_too_deep_for_its_path() {
        let temporary = tempfile::tempdir().unwrap();
        let dir = temporary.path().join("deep ".repeat(40));
        fs::create_dir(&dir).unwrap();
        let missing = ask(&dir, Request::Status).await.unwrap_err();
        assert!(missing.to_string().starts_with("no `ballast dev` is running"), "{missing}");

        drop(listen(&dir).unwrap());
        let listener = listen(&dir).unwrap();
        let request = || Request::Apply(vec![Manifest::quickstart().unwrap()]);
        let server = async {
            let (mut stream, _) = listener.accept().await.unwrap();
            assert_eq!(receive::<Request>(&mut stream).await.unwrap(), request());
            send(&mut stream, &Err::<Reply, _>("refused")).await.unwrap();
        };
        let (reply, ()) = tokio::join!(ask(&dir, request()), server);
        assert_eq!(reply.unwrap_err().to_string(), "refused");
    }
}
