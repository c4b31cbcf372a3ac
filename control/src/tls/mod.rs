//! TLS among the operator and agents, and for clients, with certificates that are replaced while they are in use.

mod stream;

use std::io;
use std::sync::{Arc, LazyLock};

use rustls::client::{Resumption, verify_server_name};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{NoServerSessionStorage, ParsedCertificate, WebPkiClientVerifier};
use rustls::version::TLS13;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
pub use stream::{ReadHalf, Stream, WriteHalf};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_rustls::{TlsAcceptor, TlsConnector};

/// The files in an agent's folder of keys. A `.pem` holds a key and its chain together, so both change at once.
pub const PEER_FILE: &str = "peer.pem";
pub const PEER_TRUST_FILE: &str = "peers.crt";
pub const CLIENTS_FILE: &str = "clients.pem";

/// AES-128 comes first, since it is the cheapest where the processor has AES.
pub static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    #[expect(deprecated, reason = "it lacks post-quantum key exchange, but the Kubernetes client already builds it")]
    let mut provider = ring::default_provider();
    provider.cipher_suites.sort_by_key(|&suite| suite != ring::cipher_suite::TLS13_AES_128_GCM_SHA256);
    Arc::new(provider)
});

/// What a certificate may act as among its cluster's peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Agent,
    Operator,
}

impl Role {
    /// The name in its certificate. It includes the cluster's, since several clusters may share an authority.
    pub fn name(self, cluster_name: &str) -> String {
        let role = if self == Self::Agent { "agent" } else { "operator" };
        let labels: Vec<_> = cluster_name.rsplit('/').collect();
        format!("{role}.{}.ballast.internal", labels.join("."))
    }
}

/// The latest of something that is renewed.
pub struct Renewed<T>(watch::Receiver<Option<Arc<T>>>);

impl<T> Clone for Renewed<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Renewed<T> {
    pub fn by(source: &watch::Sender<Option<Arc<T>>>) -> Self {
        Self(source.subscribe())
    }

    /// Waits while there is none yet.
    pub async fn current(&self) -> Arc<T> {
        let latest = self.0.clone().wait_for(Option::is_some).await.ok().and_then(|latest| latest.clone());
        match latest {
            Some(latest) => latest,
            None => std::future::pending().await,
        }
    }
}

pub(crate) fn invalid(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

pub fn certificates(pem: &[u8]) -> io::Result<Vec<CertificateDer<'static>>> {
    // The parser's own errors may quote a line of the key.
    let found = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok();
    found.filter(|found| !found.is_empty()).ok_or_else(|| invalid("it holds no certificate in PEM"))
}

pub fn private_key(pem: &[u8]) -> io::Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(pem).map_err(|_| invalid("it holds no unencrypted private key in PEM"))
}

/// Whether a certificate is for this host name or address.
pub fn is_for(certificate: &CertificateDer<'_>, name: &str) -> bool {
    let both = ParsedCertificate::try_from(certificate).ok().zip(ServerName::try_from(name).ok());
    both.is_some_and(|(certificate, name)| verify_server_name(&certificate, &name).is_ok())
}

/// What one side needs for mutual TLS with its peers. No session is resumed, so each connection checks a certificate.
pub struct PeerKeys {
    connector: TlsConnector,
    acceptor: TlsAcceptor,
}

impl PeerKeys {
    pub fn new(identity: &[u8], trust: &[u8]) -> io::Result<Self> {
        let (chain, key, mut roots) = (certificates(identity)?, private_key(identity)?, RootCertStore::empty());
        certificates(trust)?.into_iter().try_for_each(|root| roots.add(root)).map_err(invalid)?;
        let roots = Arc::new(roots);
        let callers = WebPkiClientVerifier::builder_with_provider(roots.clone(), PROVIDER.clone()).build();
        let callers = callers.map_err(invalid)?;
        let configure = || {
            let client = ClientConfig::builder_with_provider(PROVIDER.clone()).with_protocol_versions(&[&TLS13])?;
            let client = client.with_root_certificates(roots).with_client_auth_cert(chain.clone(), key.clone_key())?;
            let server = ServerConfig::builder_with_provider(PROVIDER.clone()).with_protocol_versions(&[&TLS13])?;
            Ok::<_, rustls::Error>((client, server.with_client_cert_verifier(callers).with_single_cert(chain, key)?))
        };
        let (mut client, mut server) = configure().map_err(invalid)?;
        client.resumption = Resumption::disabled();
        (server.session_storage, server.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
        Ok(Self { connector: Arc::new(client).into(), acceptor: Arc::new(server).into() })
    }

    /// Only an agent of that cluster can answer.
    pub(crate) async fn dial(&self, socket: TcpStream, cluster_name: &str) -> io::Result<Stream> {
        let name = ServerName::try_from(Role::Agent.name(cluster_name)).map_err(invalid)?;
        Ok(Stream::Tls(Box::new(self.connector.connect(name, socket).await?.into())))
    }

    /// Also returns the caller's certificate, whose chain has been checked, but not its name.
    pub(crate) async fn accept(&self, socket: TcpStream) -> io::Result<(Stream, CertificateDer<'static>)> {
        let stream = self.acceptor.accept(socket).await?;
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).cloned();
        Ok((Stream::Tls(Box::new(stream.into())), certificate.ok_or_else(|| invalid("the caller has no certificate"))?))
    }
}

/// The certificate that clients are shown.
pub struct ServerKeys(TlsAcceptor);

impl ServerKeys {
    pub fn new(identity: &[u8]) -> io::Result<Self> {
        let (chain, key) = (certificates(identity)?, private_key(identity)?);
        let builder = ServerConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions();
        let config = builder.and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
        let mut config = config.map_err(invalid)?;
        config.ignore_client_order = true;
        Ok(Self(Arc::new(config).into()))
    }
}

/// What a client must pass to use a node.
#[derive(Clone, Default)]
pub struct Gate {
    /// `None` serves clients without TLS.
    pub keys: Option<Renewed<ServerKeys>>,
    pub needs_login: bool,
}

impl Gate {
    /// The caller sets the deadline.
    pub async fn admit(&self, socket: TcpStream) -> io::Result<Stream> {
        let Some(keys) = &self.keys else { return Ok(Stream::Plain(socket)) };
        Ok(Stream::Tls(Box::new(keys.current().await.0.accept(socket).await?.into())))
    }
}
