//! A client for an API server that presents the very certificate that the kubeconfig trusts.
//!
//! `openssl req -x509` marks such a certificate as a CA. kubectl accepts it from a server, but rustls does not.

use std::sync::Arc;

use hyper_rustls::HttpsConnectorBuilder;
use hyper_timeout::TimeoutConnector;
use hyper_util::rt::TokioExecutor;
use kube::client::{Body, ConfigExt};
use kube::{Client, Config};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tower::{BoxError, ServiceBuilder};

/// `None` in the usual case, where no trusted certificate is itself issued for the server's name.
pub(super) fn client(config: &Config) -> anyhow::Result<Option<Client>> {
    let Some(verifier) = Verifier::of(config)? else { return Ok(None) };
    let mut tls = config.rustls_client_config()?;
    tls.dangerous().set_certificate_verifier(Arc::new(verifier));
    let mut connector =
        TimeoutConnector::new(HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().build());
    connector.set_connect_timeout(config.connect_timeout);
    connector.set_read_timeout(config.read_timeout);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build::<_, Body>(connector));
    Ok(Some(Client::new(service, &config.default_namespace)))
}

fn is_issued_for(certificate: &CertificateDer<'_>, name: &ServerName<'_>) -> bool {
    ParsedCertificate::try_from(certificate).is_ok_and(|parsed| verify_server_name(&parsed, name).is_ok())
}

#[derive(Debug)]
struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    own: CertificateDer<'static>,
}

impl Verifier {
    fn of(config: &Config) -> anyhow::Result<Option<Self>> {
        let roots: Vec<_> = config.root_cert.iter().flatten().cloned().map(CertificateDer::from).collect();
        let host = config.cluster_url.host().map(|host| host.trim_matches(['[', ']']));
        let name = host.and_then(|host| ServerName::try_from(host).ok());
        let is_plain = config.tls_server_name.is_none() && config.proxy_url.is_none() && !config.accept_invalid_certs;
        let own = name.filter(|_| is_plain).and_then(|name| roots.iter().find(|root| is_issued_for(root, &name)));
        let Some(own) = own.cloned() else { return Ok(None) };
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots);
        let provider = config.rustls_client_config()?.crypto_provider().clone();
        Ok(Some(Self { usual: WebPkiServerVerifier::builder_with_provider(store.into(), provider).build()?, own }))
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.usual.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // The dates are checked first and have errors of their own. The CA mark is refused as `Other`.
            Err(Error::InvalidCertificate(CertificateError::Other(_)))
                if *certificate == self.own && is_issued_for(certificate, name) =>
            {
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rustls::pki_types::pem::PemObject;

    use super::*;

    /// Two certificates from `openssl req -x509`, each for 10.0.0.1 and for 30 days from 2 January 2027.
    const CERTIFICATES: &[u8] = include_bytes!("self_signed.pem");
    const JANUARY_15: u64 = 1_800_000_000;
    const YEAR: u64 = 365 * 86_400;

    #[test]
    fn only_the_trusted_certificate_passes_and_only_for_its_name_and_dates() {
        let certificates: Vec<_> = CertificateDer::pem_slice_iter(CERTIFICATES).map(Result::unwrap).collect();
        let for_server = |url: &str| {
            let mut config = Config::new(url.parse().unwrap());
            config.root_cert = Some(vec![certificates[0].to_vec()]);
            Verifier::of(&config).unwrap()
        };
        assert!(for_server("https://10.0.0.2:6443").is_none());
        let verifier = for_server("https://10.0.0.1:6443").unwrap();
        let cases = [
            (0, "10.0.0.1", JANUARY_15, true),
            (1, "10.0.0.1", JANUARY_15, false),
            (0, "10.0.0.2", JANUARY_15, false),
            (0, "10.0.0.1", JANUARY_15 + YEAR, false),
            (0, "10.0.0.1", JANUARY_15 - YEAR, false),
        ];
        for (index, host, time, passes) in cases {
            let now = UnixTime::since_unix_epoch(Duration::from_secs(time));
            let verdict = verifier.verify_server_cert(&certificates[index], &[], &host.try_into().unwrap(), &[], now);
            assert_eq!(verdict.is_ok(), passes, "certificate {index} for {host} at {time}: {verdict:?}");
        }
    }
}
