//! The operator's HTTP port, for its readiness probe, `ballast status` and `ballast plan`. No request changes anything.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use super::api::RETRY;

pub(super) const HTTP_PORT: u16 = 7401;
const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: u64 = 16 << 10;
pub(super) const MAX_BODY_BYTES: u64 = 1 << 20;
/// For reading a request, and again for writing its answer.
const TRANSFER_LIMIT: Duration = Duration::from_secs(5);

/// Answers with the JSON that `page` gives for a path, and for the body of a POST. Never returns.
pub(super) async fn serve(listener: TcpListener, page: impl AsyncFn(&str, Option<Vec<u8>>) -> Option<Arc<str>>) {
    let accepted = futures::stream::repeat(()).then(|()| listener.accept());
    accepted
        .for_each_concurrent(MAX_CONNECTIONS, async |accepted| match accepted {
            Ok((stream, _)) => drop(answer(stream, &page).await),
            Err(_) => tokio::time::sleep(RETRY).await,
        })
        .await;
}

async fn answer(
    mut stream: TcpStream,
    page: &impl AsyncFn(&str, Option<Vec<u8>>) -> Option<Arc<str>>,
) -> io::Result<()> {
    let (request, body) = timeout(TRANSFER_LIMIT, receive(&mut stream)).await??;
    let (status, body) = match (&request.split(' ').collect::<Vec<_>>()[..], body) {
        (&[method @ ("GET" | "POST"), target, _], Some(body)) => {
            // The API server's proxy passes kubectl's `?timeout=` on.
            let path = target.split_once('?').map_or(target, |(path, _)| path);
            let found = page(path, (method == "POST").then_some(body)).await;
            found.map_or(("404 Not Found", Arc::default()), |body| ("200 OK", body))
        }
        _ => ("400 Bad Request", Arc::default()),
    };
    let headers = format!("Content-Type: application/json\r\nContent-Length: {}\r\nConnection: close", body.len());
    let head = format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n");
    let mut answer = head.as_bytes().chain(body.as_bytes());
    timeout(TRANSFER_LIMIT, tokio::io::copy_buf(&mut answer, &mut stream)).await?.map(drop)
}

/// The request line, and the body unless its length is too great or no number.
async fn receive(stream: &mut TcpStream) -> io::Result<(String, Option<Vec<u8>>)> {
    let mut lines = BufReader::new(stream).take(MAX_REQUEST_BYTES).lines();
    let (request, mut length) = (lines.next_line().await?.unwrap_or_default(), Some(0));
    // Closing with headers unread would reset the connection under the answer.
    while let Some(header) = lines.next_line().await?.filter(|header| !header.is_empty()) {
        if let Some(number) = header.to_ascii_lowercase().strip_prefix("content-length:") {
            length = number.trim().parse().ok().filter(|&length| length <= MAX_BODY_BYTES);
        }
    }
    let mut body = Vec::new();
    lines.into_inner().into_inner().take(length.unwrap_or(0)).read_to_end(&mut body).await?;
    Ok((request, length.map(|_| body)))
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn only_known_pages_are_served_and_a_silent_client_delays_nobody() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let clients = async {
            let _silent = TcpStream::connect(address).await.unwrap();
            let cases = [
                ("GET /here?timeout=3s", 0, "", "200", "None"),
                ("POST /here", 2, "ab", "200", "Some([97, 98])"),
                ("POST /here", MAX_BODY_BYTES + 1, "", "400", "\r\n"),
                ("GET /there", 0, "", "404", "\r\n"),
                ("DELETE /here", 0, "", "400", "\r\n"),
            ];
            for (request, length, body, status, ending) in cases {
                let mut stream = TcpStream::connect(address).await.unwrap();
                let request = format!("{request} HTTP/1.1\r\nContent-Length: {length}\r\n\r\n{body}");
                stream.write_all(request.as_bytes()).await.unwrap();
                let mut answer = String::new();
                stream.read_to_string(&mut answer).await.unwrap();
                assert!(answer.starts_with(&format!("HTTP/1.1 {status}")) && answer.ends_with(ending), "{answer}");
            }
        };
        tokio::select! {
            () = serve(listener, async |path, body| (path == "/here").then(|| format!("{body:?}").into())) => panic!("the server stopped"),
            () = clients => {}
        }
    }
}
