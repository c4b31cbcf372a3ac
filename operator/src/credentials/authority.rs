//! A certificate authority: the operator's own, or one that a user names.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use ballast_control::tls::{self, certificates};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    PublicKeyData, SignatureAlgorithm,
};
use rustls::SignatureScheme;
use rustls::sign::{CertifiedKey, Signer};
use time::OffsetDateTime;

const OWN_LIFETIME: Duration = Duration::from_secs(3650 * 24 * 3600);
/// Certificates begin this much earlier, for machines whose clocks are behind.
const CLOCK_SKEW: Duration = Duration::from_secs(3600);
const ALGORITHMS: [(SignatureScheme, &SignatureAlgorithm); 4] = [
    (SignatureScheme::ECDSA_NISTP256_SHA256, &rcgen::PKCS_ECDSA_P256_SHA256),
    (SignatureScheme::ECDSA_NISTP384_SHA384, &rcgen::PKCS_ECDSA_P384_SHA384),
    (SignatureScheme::RSA_PKCS1_SHA256, &rcgen::PKCS_RSA_SHA256),
    (SignatureScheme::ED25519, &rcgen::PKCS_ED25519),
];

pub(super) struct Authority {
    issuer: Issuer<'static, Key>,
    /// Its own certificate alone. Peers trust no more, or whoever its root serves could pose as one.
    pub(super) certificate: String,
    /// What follows each certificate that it signs.
    pub(super) chain: String,
    /// What clients trust.
    pub(super) root: String,
}

impl Authority {
    /// `chain` starts with its certificate. Without a `root`, clients trust the chain.
    pub(super) fn open(chain: &str, key: &str, root: Option<&str>, now: OffsetDateTime) -> anyhow::Result<Self> {
        let all = certificates(chain.as_bytes())?;
        let (_, parsed) = x509_parser::parse_x509_certificate(&all[0]).context("its certificate is malformed")?;
        ensure!(parsed.is_ca(), "its certificate is not that of a CA");
        ensure!(parsed.validity.not_after.to_datetime() > now, "its certificate has expired");
        let pair = CertifiedKey::from_der(all.clone(), tls::private_key(key.as_bytes())?, &tls::PROVIDER)
            .context("its key is unusable, or not that of its certificate")?;
        let signer = ALGORITHMS.iter().find_map(|&(scheme, it)| Some((pair.key.choose_scheme(&[scheme])?, it)));
        let Some((signer, algorithm)) = signer else { bail!("its key is not RSA, P-256, P-384 or Ed25519") };
        let public = parsed.public_key().subject_public_key.data.to_vec();
        let encode = |der: &[u8]| {
            let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
            pem::encode_config(&pem::Pem::new("CERTIFICATE", der), config)
        };
        let chain: String = all.iter().map(|der| encode(der)).collect();
        Ok(Self {
            issuer: Issuer::from_ca_cert_der(&all[0], Key { signer, algorithm, public })?,
            certificate: encode(&all[0]),
            root: root.map_or_else(|| chain.clone(), str::to_owned),
            chain,
        })
    }

    /// Tells its key from another's.
    pub(super) fn fingerprint(&self) -> String {
        super::digest(&self.issuer.key().public)
    }

    /// A new key, followed by its chain.
    pub(super) fn issue(
        &self,
        names: &[String],
        is_peer: bool,
        validity: [OffsetDateTime; 2],
    ) -> anyhow::Result<String> {
        let mut params = described(CertificateParams::new(names)?, "Ballast", validity);
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.extended_key_usages.extend(is_peer.then_some(ExtendedKeyUsagePurpose::ClientAuth));
        let key = KeyPair::generate()?;
        Ok([key.serialize_pem(), params.signed_by(&key, &self.issuer)?.pem(), self.chain.clone()].concat())
    }
}

/// The key and certificate of the operator's own CA. An ageing certificate is signed again with the same key, so
/// whoever has the old one goes on trusting all that it signs.
pub(super) fn own(cluster: &str, old: Option<&str>, now: OffsetDateTime) -> anyhow::Result<String> {
    if let Some(old) = old.filter(|old| expiry(old).is_some_and(|end| end > now + OWN_LIFETIME / 3)) {
        return Ok(old.to_owned());
    }
    let key = old.and_then(|old| KeyPair::from_pem(old).ok()).map_or_else(KeyPair::generate, Ok)?;
    // The key is in the name, so that a bundle with two authorities of one cluster is not ambiguous.
    let name = format!("Ballast {cluster} {:.8}", super::digest(key.der_bytes()));
    let mut params = described(CertificateParams::default(), &name, [now, now + OWN_LIFETIME]);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(key.serialize_pem() + &params.self_signed(&key)?.pem())
}

fn described(mut params: CertificateParams, name: &str, [from, until]: [OffsetDateTime; 2]) -> CertificateParams {
    params.distinguished_name.push(DnType::CommonName, name);
    (params.not_before, params.not_after) = (from - CLOCK_SKEW, until);
    params
}

/// Of the first certificate.
pub(super) fn expiry(pem: &str) -> Option<OffsetDateTime> {
    let all = certificates(pem.as_bytes()).ok()?;
    Some(x509_parser::parse_x509_certificate(&all[0]).ok()?.1.validity.not_after.to_datetime())
}

/// rcgen reads only PKCS #8, and cert-manager writes other encodings by default.
struct Key {
    signer: Box<dyn Signer>,
    algorithm: &'static SignatureAlgorithm,
    public: Vec<u8>,
}

impl PublicKeyData for Key {
    fn der_bytes(&self) -> &[u8] {
        &self.public
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        self.algorithm
    }
}

impl rcgen::SigningKey for Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        self.signer.sign(message).map_err(|_| rcgen::Error::RemoteKeyError)
    }
}
