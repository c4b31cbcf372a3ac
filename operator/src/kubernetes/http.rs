//! The operator's read-only HTTP port, for its readiness probe and for `ballast status`.

use std::io;
use std::time::Duration;

use futures::StreamExt;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::api::RETRY;

pub(super) const HTTP_PORT: u16 = 7401;
const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: u64 = 16 << 10;
const EXCHANGE_LIMIT: Duration = Duration::from_secs(5);

/// Answers GET requests with the JSON that `page` gives for their path. Never returns.
pub(super) async fn serve(listener: TcpListener, page: impl Fn(&str) -> Option<String>) {
    let accepted = futures::stream::repeat(()).then(|()| listener.accept());
    accepted
        .for_each_concurrent(MAX_CONNECTIONS, async |accepted| match accepted {
            Ok((stream, _)) => drop(tokio::time::timeout(EXCHANGE_LIMIT, answer(stream, &page)).await),
            Err(_) => tokio::time::sleep(RETRY).await,
        })
        .await;
}

async fn answer(mut stream: TcpStream, page: impl Fn(&str) -> Option<String>) -> io::Result<()> {
    let mut lines = BufReader::new((&mut stream).take(MAX_REQUEST_BYTES)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    // Closing with headers unread would reset the connection under the answer.
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}
    let (status, body) = match request.split(' ').collect::<Vec<_>>()[..] {
        ["GET", target, _] => {
            // The API server's proxy passes kubectl's `?timeout=` on.
            let path = target.split_once('?').map_or(target, |(path, _)| path);
            page(path).map_or(("404 Not Found", String::new()), |body| ("200 OK", body))
        }
        _ => ("400 Bad Request", String::new()),
    };
    let headers = format!("Content-Type: application/json\r\nContent-Length: {}\r\nConnection: close", body.len());
    stream.write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}").as_bytes()).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_known_pages_are_served_and_a_silent_client_delays_nobody() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let clients = async {
            let _silent = TcpStream::connect(address).await.unwrap();
            let cases = [
                ("GET /here?timeout=3s", "200", "[1]"),
                ("GET /there", "404", "\r\n"),
                ("DELETE /here", "400", "\r\n"),
            ];
            for (request, status, ending) in cases {
                let mut stream = TcpStream::connect(address).await.unwrap();
                stream.write_all(format!("{request} HTTP/1.1\r\nHost: operator\r\n\r\n").as_bytes()).await.unwrap();
                let mut answer = String::new();
                stream.read_to_string(&mut answer).await.unwrap();
                assert!(answer.starts_with(&format!("HTTP/1.1 {status}")) && answer.ends_with(ending), "{answer}");
            }
        };
        tokio::select! {
            () = serve(listener, |path| (path == "/here").then(|| "[1]".to_owned())) => panic!("the server stopped"),
            () = clients => {}
        }
    }
}
