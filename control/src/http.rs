//! The HTTP server of the operator, of the agents' metrics and of `ballast ui`. A connection carries one request.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::header::HeaderValue;
use hyper::server::conn::http1;
use hyper::service::service_fn;
pub use hyper::{Method, StatusCode, header};
use hyper_util::rt::{TokioIo, TokioTimer};
use subtle::ConstantTimeEq;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use crate::lobby::Lobby;
use crate::tls::Gate;

pub type Request = hyper::Request<Incoming>;
pub type Response = hyper::Response<Full<Bytes>>;

pub const JSON: &str = "application/json";
pub const TEXT: &str = "text/plain; charset=utf-8";
pub const MAX_BODY_BYTES: usize = 1 << 20;
/// A browser sends the cookies of every program that has ever served on localhost.
const MAX_HEAD_BYTES: usize = 64 << 10;
/// One more closes the oldest.
const MAX_CONNECTIONS: usize = 128;
/// For each of the TLS handshake, the head and the body.
const READ_LIMIT: Duration = Duration::from_secs(5);
/// For a whole connection, which ends a client that does not read its answer.
const CONNECTION_LIMIT: Duration = Duration::from_secs(60);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Never returns. No body is read unless `answer` asks for it with [`body`], so a stranger's costs no memory.
pub async fn serve(listener: TcpListener, gate: Gate, answer: impl AsyncFn(Request) -> Response) {
    let accepted = futures::stream::repeat(()).then(|()| listener.accept());
    let lobby = Lobby::new(MAX_CONNECTIONS);
    accepted
        .for_each_concurrent(None, async |accepted| match accepted {
            Ok((socket, _)) => {
                _ = lobby.enter().during(timeout(CONNECTION_LIMIT, converse(socket, &gate, &answer))).await
            }
            Err(_) => sleep(ACCEPT_PAUSE).await,
        })
        .await;
}

async fn converse(socket: TcpStream, gate: &Gate, answer: &impl AsyncFn(Request) -> Response) {
    let Ok(Ok(stream)) = timeout(READ_LIMIT, gate.admit(socket)).await else { return };
    let service = service_fn(|request| async move { Ok::<_, Infallible>(answer(request).await) });
    let mut builder = http1::Builder::new();
    builder.keep_alive(false).max_buf_size(MAX_HEAD_BYTES).timer(TokioTimer::new()).header_read_timeout(READ_LIMIT);
    // An error here is the client's.
    _ = builder.serve_connection(TokioIo::new(stream), service).await;
}

pub async fn body(request: Request) -> Result<Bytes, StatusCode> {
    match timeout(READ_LIMIT, Limited::new(request.into_body(), MAX_BODY_BYTES).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(_)) => Err(StatusCode::PAYLOAD_TOO_LARGE),
        Err(_) => Err(StatusCode::REQUEST_TIMEOUT),
    }
}

pub fn page(content_type: &'static str, content: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(content.into()));
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// It says no more than its status does.
pub fn refusal(status: StatusCode) -> Response {
    let mut response = page(TEXT, format!("{status}\n"));
    *response.status_mut() = status;
    response
}

/// Empty if the request has no such header, or one that is not text.
pub fn header_of<'a>(request: &'a Request, name: &str) -> &'a str {
    request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// In constant time. An empty token admits nobody.
pub fn is_token(offered: &str, token: &str) -> bool {
    !token.is_empty() && bool::from(offered.as_bytes().ct_eq(token.as_bytes()))
}

/// 128 random bits, fit for a URL or a header.
pub fn new_token() -> String {
    format!("{:016x}{:016x}", crate::ids::random(), crate::ids::random())
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    async fn echo(request: Request) -> Response {
        body(request).await.map_or_else(refusal, |body| page(TEXT, format!("{} bytes", body.len())))
    }

    async fn with_server(clients: impl AsyncFnOnce(std::net::SocketAddr)) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::select! {
            () = serve(listener, Gate::default(), echo) => panic!("the server stopped"),
            () = clients(address) => {}
        }
    }

    /// The server may close with a request unread, which resets the connection after the answer.
    async fn ask(address: std::net::SocketAddr, request: &str) -> String {
        let (mut stream, mut answer) = (TcpStream::connect(address).await.unwrap(), Vec::new());
        _ = stream.write_all(request.as_bytes()).await;
        _ = stream.read_to_end(&mut answer).await;
        String::from_utf8(answer).unwrap()
    }

    #[tokio::test]
    async fn sizes_are_bounded_and_a_silent_client_delays_nobody() {
        let post = |bytes: usize| format!("POST / HTTP/1.1\r\nContent-Length: {bytes}\r\n\r\n{}", "x".repeat(bytes));
        let cases = [
            ("GET /?timeout=3s HTTP/1.1\r\n\r\n".to_owned(), "200", "0 bytes"),
            (post(MAX_BODY_BYTES), "200", "1048576 bytes"),
            (post(MAX_BODY_BYTES + 1), "413", ""),
            (format!("GET / HTTP/1.1\r\nLong: {}", "x".repeat(MAX_HEAD_BYTES)), "431", ""),
            ("nonsense\r\n\r\n".to_owned(), "400", ""),
        ];
        with_server(async |address| {
            let _silent = TcpStream::connect(address).await.unwrap();
            for (request, status, ending) in cases {
                let answer = ask(address, &request).await;
                assert!(answer.starts_with(&format!("HTTP/1.1 {status}")) && answer.ends_with(ending), "{answer}");
            }
        })
        .await;
    }

    #[tokio::test]
    async fn a_crowd_of_silent_clients_loses_its_oldest_and_keeps_nobody_out() {
        with_server(async |address| {
            let mut crowd = Vec::new();
            for _ in 0..MAX_CONNECTIONS {
                crowd.push(TcpStream::connect(address).await.unwrap());
            }
            assert!(ask(address, "GET / HTTP/1.1\r\n\r\n").await.contains("200 OK"));
            assert_eq!(crowd[0].read(&mut [0]).await.unwrap(), 0);
            let newest = crowd.last().unwrap().try_read(&mut [0]);
            assert_eq!(newest.unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
        })
        .await;
    }

    #[tokio::test]
    async fn a_client_that_stalls_is_dropped() {
        let stalls = ["", "GET / HT", "POST / HTTP/1.1\r\nContent-Length: 5\r\n\r\nab"];
        with_server(async |address| {
            let answers = futures::future::join_all(stalls.map(|request| ask(address, request)));
            let answers = timeout(CONNECTION_LIMIT / 2, answers).await.unwrap();
            assert!(answers.iter().all(|answer| !answer.contains("200 OK")), "{answers:?}");
        })
        .await;
    }

    #[test]
    fn only_the_whole_token_passes() {
        let cases = [("abc", "abc", true), ("ab", "abc", false), ("abd", "abc", false), ("", "", false)];
        assert_eq!(cases.map(|(offered, token, _)| is_token(offered, token)), cases.map(|(.., passes)| passes));
    }
}
