//! The server's side of SCRAM (RFC 5802), without channel binding. Agents never see a password.

use std::fmt;
use std::num::NonZeroU32;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::{digest, hmac, pbkdf2};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use super::Login;
use crate::catalog::Catalog;
use crate::{ClusterId, ids};

/// The least that clients accept. Generated passwords have too much entropy for more to matter, and clients pay for
/// each iteration on each connection.
const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).unwrap();
/// MongoDB's C driver takes a salt of just this length.
const SALT_BYTES: usize = 28;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Sha256,
    Sha512,
}

impl Mechanism {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    pub fn name(self) -> &'static str {
        if self == Self::Sha256 { "SCRAM-SHA-256" } else { "SCRAM-SHA-512" }
    }

    fn sign(self, key: &[u8], text: &str) -> Vec<u8> {
        let algorithm = if self == Self::Sha256 { hmac::HMAC_SHA256 } else { hmac::HMAC_SHA512 };
        hmac::sign(&hmac::Key::new(algorithm, key), text.as_bytes()).as_ref().to_vec()
    }

    fn digest(self, bytes: &[u8]) -> Vec<u8> {
        digest::digest(if self == Self::Sha256 { &digest::SHA256 } else { &digest::SHA512 }, bytes).as_ref().to_vec()
    }

    fn keys(self, password: &str, salt: &[u8]) -> Keys {
        let algorithm = if self == Self::Sha256 { pbkdf2::PBKDF2_HMAC_SHA256 } else { pbkdf2::PBKDF2_HMAC_SHA512 };
        let mut salted = self.digest(&[]);
        pbkdf2::derive(algorithm, ITERATIONS, salt, password.as_bytes(), &mut salted);
        Keys { stored: self.digest(&self.sign(&salted, "Client Key")), server: self.sign(&salted, "Server Key") }
    }
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Keys {
    stored: Vec<u8>,
    server: Vec<u8>,
}

/// What checks a password, for each [`Mechanism`].
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verifier([Keys; 2]);

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Verifier")
    }
}

/// Tells one password of a user from the next.
pub(super) type Fingerprint = Option<[u8; 8]>;

impl Verifier {
    /// Takes some milliseconds.
    pub fn new(cluster: ClusterId, user: &str, password: &str) -> Self {
        Self(Mechanism::ALL.map(|mechanism| mechanism.keys(password, &salt(cluster, user))))
    }

    pub(super) fn fingerprint(&self) -> Fingerprint {
        self.0[0].stored.first_chunk().copied()
    }
}

/// It follows from the name, so that the first answer does not show whether the user exists.
fn salt(cluster: ClusterId, user: &str) -> Vec<u8> {
    Mechanism::Sha256.digest(format!("salt {cluster} {user}").as_bytes())[..SALT_BYTES].to_vec()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("the SCRAM message is malformed: {0}")]
    Malformed(&'static str),
    #[error("the user or the password is wrong")]
    Denied,
}

/// A login between its two messages.
pub struct Exchange {
    mechanism: Mechanism,
    user: String,
    /// What the last message must repeat.
    header: String,
    nonces: [String; 2],
    transcript: String,
}

impl Exchange {
    /// Answers the client's first message.
    pub fn begin(mechanism: Mechanism, message: &[u8], catalog: &Catalog) -> Result<(Self, String), Failure> {
        let salt = |user: &str| salt(catalog.cluster().unwrap_or(ClusterId(0)), user);
        Self::challenge(mechanism, message, salt, &format!("{:016x}{:016x}", ids::random(), ids::random()))
    }

    fn challenge(
        mechanism: Mechanism,
        message: &[u8],
        salt: impl FnOnce(&str) -> Vec<u8>,
        own_nonce: &str,
    ) -> Result<(Self, String), Failure> {
        let text = str::from_utf8(message).map_err(|_| Failure::Malformed("it is not UTF-8"))?;
        let &[binding @ ("n" | "y"), acting_for, bare] = &text.splitn(3, ',').collect::<Vec<_>>()[..] else {
            return Err(Failure::Malformed("it must begin with n or y, as channel binding is not supported"));
        };
        let mut attributes = bare.split(',');
        let mut next = |name| attributes.next().and_then(|attribute| attribute.strip_prefix(name));
        let (user, nonce) = next("n=").zip(next("r=")).ok_or(Failure::Malformed("it needs a user and a nonce"))?;
        if !acting_for.is_empty() && acting_for.strip_prefix("a=") != Some(user) {
            return Err(Failure::Malformed("one user cannot act for another"));
        }
        let answer = format!("r={nonce}{own_nonce},s={},i={ITERATIONS}", STANDARD.encode(salt(user)));
        let exchange = Self {
            mechanism,
            user: user.to_owned(),
            header: format!("c={}", STANDARD.encode(format!("{binding},{acting_for},"))),
            // librdkafka before 2.6.1 repeats its own nonce in front.
            nonces: [format!("r={nonce}{own_nonce}"), format!("r={nonce}{nonce}{own_nonce}")],
            transcript: format!("{bare},{answer}"),
        };
        Ok((exchange, answer))
    }

    /// Checks the client's proof, and answers with the server's.
    pub fn finish(self, message: &[u8], catalog: &Catalog) -> Result<(Login, String), Failure> {
        let verifier = catalog.user(&self.user).map(|user| &user.verifier);
        let answer = self.check(message, verifier.map_or(&Keys::default(), |it| &it.0[self.mechanism as usize]))?;
        Ok((Login { name: self.user.into(), password: verifier.and_then(Verifier::fingerprint) }, answer))
    }

    fn check(&self, message: &[u8], keys: &Keys) -> Result<String, Failure> {
        let parts = str::from_utf8(message).ok().and_then(|text| text.rsplit_once(",p="));
        let (unproven, proof) = parts.ok_or(Failure::Malformed("it has no proof"))?;
        let proof = STANDARD.decode(proof).map_err(|_| Failure::Malformed("its proof is not base64"))?;
        let mut attributes = unproven.split(',');
        if attributes.next() != Some(&self.header)
            || attributes.next().is_none_or(|it| !self.nonces.contains(&it.into()))
        {
            return Err(Failure::Malformed("it does not repeat the header and the nonce"));
        }
        let transcript = format!("{},{unproven}", self.transcript);
        let signature = self.mechanism.sign(&keys.stored, &transcript);
        let client_key: Vec<_> = proof.iter().zip(&signature).map(|(proof, signature)| proof ^ signature).collect();
        if proof.len() != signature.len() || !bool::from(self.mechanism.digest(&client_key).ct_eq(&keys.stored)) {
            return Err(Failure::Denied);
        }
        Ok(format!("v={}", STANDARD.encode(self.mechanism.sign(&keys.server, &transcript))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::access::{Principal, User};
    use crate::catalog::Edit;

    fn catalog(password: &str) -> Catalog {
        let (mut catalog, verifier) = (Catalog::default(), Verifier::new(ClusterId(1), "ada", password));
        catalog.apply(Edit::Identify(ClusterId(1)));
        catalog.apply(Edit::PutUser(User { name: "ada".into(), verifier, grants: Vec::new() }));
        catalog
    }

    fn log_in(catalog: &Catalog, user: &str, password: &str, spoil: fn(String) -> String) -> Result<Login, Failure> {
        let (mechanism, bare) = (Mechanism::Sha256, format!("n={user},r=abc"));
        let (exchange, challenge) = Exchange::begin(mechanism, format!("n,,{bare}").as_bytes(), catalog)?;
        let unproven = spoil(format!("c=biws,{}", challenge.split(',').next().unwrap()));
        let mut salted = [0; 32];
        let salt = salt(ClusterId(1), user);
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ITERATIONS, &salt, password.as_bytes(), &mut salted);
        let key = mechanism.sign(&salted, "Client Key");
        let signature = mechanism.sign(&mechanism.digest(&key), &format!("{bare},{challenge},{unproven}"));
        let proof: Vec<_> = key.iter().zip(signature).map(|(key, signature)| key ^ signature).collect();
        Ok(exchange.finish(format!("{unproven},p={}", STANDARD.encode(proof)).as_bytes(), catalog)?.0)
    }

    #[test]
    fn only_the_password_logs_in_and_only_while_it_is_the_users() {
        let mut current = catalog("right");
        assert_eq!(log_in(&current, "ada", "wrong", |it| it), Err(Failure::Denied));
        assert_eq!(log_in(&current, "nobody", "right", |it| it), Err(Failure::Denied));
        assert!(matches!(log_in(&current, "ada", "right", |it| it + "x"), Err(Failure::Malformed(_))));
        assert!(log_in(&current, "ada", "right", |it| it.replace("r=", "r=abc")).is_ok());

        let ada = Principal::User(log_in(&current, "ada", "right", |it| it).unwrap());
        assert!(ada.rights(&current).is_some() && ada.rights(&catalog("another")).is_none());
        current.apply(Edit::ForgetUser("ada".into()));
        assert!(ada.rights(&current).is_none());
    }

    #[test]
    fn a_malformed_opening_is_refused() {
        for opening in ["", "n,,", "p=tls-unique,,n=ada,r=a", "n,a=admin,n=ada,r=a", "n,,m=x,n=ada,r=a", "n,,r=a,n=ada"]
        {
            let outcome = Exchange::begin(Mechanism::Sha512, opening.as_bytes(), &Catalog::default());
            assert!(matches!(outcome, Err(Failure::Malformed(_))), "{opening}");
        }
    }
}
