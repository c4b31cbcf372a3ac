//! A connection's login: SCRAM-SHA-256 in MongoDB's SASL conversation. A user is the same in every database.

use ballast_control::access::scram::{Exchange, Failure, Mechanism};
use ballast_control::access::{Login, Principal};
use ballast_control::catalog::Catalog;
use ballast_query::{Code, Error, Result, Value, is_truthy};
use bson::spec::BinarySubtype;
use bson::{Binary, RawDocumentBuf, rawdoc};
use ring::digest;

use crate::fields::Fields;
use crate::metrics;

pub(crate) const MECHANISM: Mechanism = Mechanism::Sha256;
/// A connection has one conversation at a time.
const CONVERSATION_ID: i32 = 1;

pub(crate) struct Client {
    pub(crate) connection: i64,
    pub(crate) principal: Principal,
    conversation: Option<Box<Conversation>>,
}

enum Conversation {
    Challenged {
        exchange: Exchange,
        skips_empty_exchange: bool,
    },
    /// Older drivers end with an empty message.
    Proven(Login),
}

impl Client {
    pub(crate) fn new(connection: i64, needs_login: bool) -> Self {
        Self { connection, principal: Principal::before_login(needs_login), conversation: None }
    }

    pub(crate) fn is_stranger(&self) -> bool {
        matches!(self.principal, Principal::Stranger)
    }

    pub(crate) fn is_logging_in(&self) -> bool {
        self.conversation.is_some()
    }

    /// Takes the fields of `saslStart`, which may come inside a `hello`.
    pub(crate) fn begin_login(&mut self, fields: &mut Fields<'_>, catalog: &Catalog) -> Result<RawDocumentBuf> {
        self.conversation = None;
        let mechanism = fields.required("mechanism", Fields::string)?;
        if mechanism != MECHANISM.name() {
            return Err(unavailable(mechanism));
        }
        let skips = fields.document("options")?.and_then(|options| ballast_query::find(options, "skipEmptyExchange"));
        let skips_empty_exchange = skips.is_some_and(|flag| is_truthy(flag.value()));
        // It has no effect in MongoDB either.
        fields.value("autoAuthorize");
        let (exchange, challenge) = Exchange::begin(MECHANISM, payload(fields)?, catalog).map_err(failed)?;
        self.conversation = Some(Box::new(Conversation::Challenged { exchange, skips_empty_exchange }));
        Ok(step(challenge, false))
    }

    /// Takes the fields of `saslContinue`.
    pub(crate) fn continue_login(&mut self, fields: &mut Fields<'_>, catalog: &Catalog) -> Result<RawDocumentBuf> {
        let (id, payload) = (fields.required("conversationId", Fields::integer)?, payload(fields)?);
        fields.finish()?;
        let Some(conversation) = self.conversation.take().filter(|_| id == i64::from(CONVERSATION_ID)) else {
            return Err(Error::new(Code::PROTOCOL_ERROR, "saslContinue needs the conversation that saslStart began"));
        };
        let (login, proof) = match *conversation {
            Conversation::Proven(login) => (login, String::new()),
            Conversation::Challenged { exchange, skips_empty_exchange } => {
                let (login, proof) = exchange.finish(payload, catalog).map_err(failed)?;
                if !skips_empty_exchange {
                    self.conversation = Some(Box::new(Conversation::Proven(login)));
                    return Ok(step(proof, false));
                }
                (login, proof)
            }
        };
        self.become_user(Principal::User(login), catalog).map(|()| step(proof, true))
    }

    fn become_user(&mut self, user: Principal, catalog: &Catalog) -> Result<()> {
        // The password may have changed since the proof.
        user.rights(catalog).ok_or_else(|| failed(Failure::Denied))?;
        match &self.principal {
            // Where none is asked for, a login takes no right away.
            Principal::Anyone => {}
            Principal::User(_) if self.principal.name() != user.name() => {
                return Err(Error::new(Code::AUTHENTICATION_FAILED, "another user is logged in on this connection"));
            }
            _ => self.principal = user,
        }
        Ok(())
    }

    pub(crate) fn log_out(&mut self) {
        *self = Self::new(self.connection, self.principal != Principal::Anyone);
    }

    /// The id under which shards record a session's writes. No user can choose one that is another's.
    pub(crate) fn own_session(&self, id: [u8; 16]) -> [u8; 16] {
        let Some(user) = self.principal.name() else { return id };
        let mut hash = digest::Context::new(&digest::SHA256);
        hash.update(&id);
        hash.update(user.as_bytes());
        *hash.finish().as_ref().first_chunk().expect("SHA-256 gives 32 bytes")
    }
}

fn payload<'a>(fields: &mut Fields<'a>) -> Result<&'a [u8]> {
    match fields.required("payload", |fields, name| Ok(fields.value(name)))? {
        Value::Binary(_, bytes) => Ok(bytes),
        // Some drivers send the empty one as text.
        Value::String("") => Ok(&[]),
        _ => Err(Error::new(Code::TYPE_MISMATCH, "a SASL payload must be binary")),
    }
}

fn step(payload: String, is_done: bool) -> RawDocumentBuf {
    let payload = Binary { subtype: BinarySubtype::Generic, bytes: payload.into_bytes() };
    rawdoc! { "conversationId": CONVERSATION_ID, "done": is_done, "payload": payload }
}

fn failed(failure: Failure) -> Error {
    metrics::TOTALS.failed_logins.inc();
    Error::new(Code::AUTHENTICATION_FAILED, format!("Authentication failed: {failure}"))
}

pub(crate) fn unavailable(mechanism: &str) -> Error {
    metrics::TOTALS.failed_logins.inc();
    let message = format!("the mechanism '{mechanism}' is not supported: use {}", MECHANISM.name());
    Error::new(Code::MECHANISM_UNAVAILABLE, message)
}
