//! `ballast ui`: a page that draws the status document, served to this machine alone.

use std::net::Ipv4Addr;
use std::process::Stdio;
use std::sync::OnceLock;

use anyhow::Context;
use ballast_control::http::header::{self, HeaderValue};
use ballast_control::http::{self, Method, Request, Response, StatusCode};
use ballast_control::tls::Gate;
use tokio::net::TcpListener;
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

use crate::target::Target;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 9] = [
    ("", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("style.css", "text/css; charset=utf-8", include_str!("page/style.css")),
    ("main.js", SCRIPT, include_str!("page/main.js")),
    ("dom.js", SCRIPT, include_str!("page/dom.js")),
    ("format.js", SCRIPT, include_str!("page/format.js")),
    ("cluster.js", SCRIPT, include_str!("page/cluster.js")),
    ("kafka.js", SCRIPT, include_str!("page/kafka.js")),
    ("mongodb.js", SCRIPT, include_str!("page/mongodb.js")),
];
/// With Trusted Types required, no string can become markup, whatever a script does with a name.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";
const OPENER: &str = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    target: Target,
    /// The port on 127.0.0.1 [default: any free one]
    #[arg(long)]
    port: Option<u16>,
    /// Only print the address, and open no browser
    #[arg(long)]
    no_open: bool,
}

/// Runs until SIGINT or SIGTERM.
pub(crate) async fn run(Options { target, port, no_open }: Options) -> anyhow::Result<()> {
    let cluster = target.status().await?.cluster;
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let address = (Ipv4Addr::LOCALHOST, port.unwrap_or(0));
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on port {}", address.1))?;
    let token = http::new_token();
    let site = format!("http://{}", listener.local_addr()?);
    crate::print(&format!("Cluster {cluster} is at {site}/{token}/\nCtrl-C stops it."))?;
    // Other users of this machine can read a program's arguments, so the browser is given a token that works once.
    let (once, used) = (http::new_token(), OnceLock::new());
    if !no_open {
        tokio::spawn(open(format!("{site}/{once}/")));
    }
    let answer = async |request| match file_at(&request, &once).is_some() && used.set(()).is_ok() {
        true => redirect(&format!("/{token}/")),
        false => answer(&request, &token, &target).await,
    };
    tokio::select! {
        () = http::serve(listener, Gate::default(), answer) => {}
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    Ok(())
}

async fn open(url: String) {
    let mut opener = Command::new(OPENER);
    // In a group of its own, a browser that it starts outlives Ctrl-C.
    opener.arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
    if !opener.status().await.is_ok_and(|status| status.success()) {
        tracing::warn!("{OPENER} could not open a browser; open the address yourself");
    }
}

async fn answer(request: &Request, token: &str, target: &Target) -> Response {
    let mut response = match file_at(request, token) {
        None => http::refusal(StatusCode::NOT_FOUND),
        Some(_) if request.method() != Method::GET => http::refusal(StatusCode::METHOD_NOT_ALLOWED),
        Some("status") => status(target).await,
        Some(name) => match FILES.iter().find(|file| file.0 == name) {
            Some(&(_, content_type, content)) => http::page(content_type, content),
            None => http::refusal(StatusCode::NOT_FOUND),
        },
    };
    let headers = [(header::CONTENT_SECURITY_POLICY, POLICY), (header::REFERRER_POLICY, "no-referrer")];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn redirect(path: &str) -> Response {
    let mut response = http::refusal(StatusCode::SEE_OTHER);
    response.headers_mut().insert(header::LOCATION, path.parse().expect("a token is hexadecimal"));
    response
}

/// A web site can point a name of its own at 127.0.0.1, but its requests then carry that name. The port is not checked,
/// since an SSH tunnel may change it.
fn file_at<'a>(request: &'a Request, token: &str) -> Option<&'a str> {
    let host = http::header_of(request, "host");
    let (offered, file) = request.uri().path().strip_prefix('/')?.split_once('/')?;
    let name = host.rsplit_once(':').map_or(host, |(name, _)| name);
    (["127.0.0.1", "localhost"].contains(&name) && http::is_token(offered, token)).then_some(file)
}

async fn status(target: &Target) -> Response {
    match target.status().await.and_then(|status| Ok(serde_json::to_vec(&status)?)) {
        Ok(json) => http::page(http::JSON, json),
        Err(error) => {
            let mut response = http::page(http::TEXT, format!("{error:#}"));
            *response.status_mut() = StatusCode::BAD_GATEWAY;
            response
        }
    }
}
