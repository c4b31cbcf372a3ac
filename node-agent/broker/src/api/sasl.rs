//! SaslHandshake, v0-1, and SaslAuthenticate, v0-2, with SCRAM. With ApiVersions they are all that precedes a login.
//!
//! After SaslHandshake v0 the SCRAM messages are bare frames. A login never expires, and cannot be repeated.

use ballast_control::NodeId;
use ballast_control::access::Login;
use ballast_control::access::scram::{Exchange, Failure, Mechanism};
use ballast_control::catalog::Catalog;
use bytes::{Buf, BufMut, BytesMut};
use kafka_protocol::ResponseError::{IllegalSaslState, SaslAuthenticationFailed, UnsupportedSaslMechanism};
use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};

use super::{Api, Asked, Call, api_versions};
use crate::access::NEEDS;
use crate::connection::Output;
use crate::error::Hangup;
use crate::metrics::Stopwatch;
use crate::wire::Reader;

/// These handlers serve only connections that are past their login, or need none.
pub(super) static APIS: &[Api] = &[
    Api::new(ApiKey::SaslHandshake, 0..=1, NEEDS, |asked| Box::pin(refuse_handshake(asked))),
    Api::new(ApiKey::SaslAuthenticate, 0..=2, NEEDS, |asked| Box::pin(refuse_token(asked))),
];

async fn refuse_handshake(Asked { call, .. }: Asked<'_>) -> Result<Output, Hangup> {
    call.reply(&SaslHandshakeResponse::default().with_error_code(IllegalSaslState.code()))
}

async fn refuse_token(Asked { call, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let cause = "this connection has logged in already, or needs no login";
    let refusal = SaslAuthenticateResponse::default().with_error_code(IllegalSaslState.code());
    call.reply(&refusal.with_error_message(Some(cause.into())))
}

/// How far a login has come.
pub(crate) enum Stage {
    Greeting,
    Chosen { mechanism: Mechanism, is_bare: bool },
    Challenged { exchange: Exchange, is_bare: bool },
}

/// What follows a reply.
pub(crate) enum Next {
    Stage(Stage),
    LoggedIn(Login),
    Refused(String),
}

impl Stage {
    pub(crate) fn take(self, frame: BytesMut, catalog: &Catalog, node: NodeId) -> Result<(Output, Next), Hangup> {
        if let Self::Chosen { is_bare: true, .. } | Self::Challenged { is_bare: true, .. } = self {
            let (mut output, (token, next)) = (Output::default(), self.scram(&frame, catalog));
            // A bare frame has no room for an error.
            if !matches!(next, Next::Refused(_)) {
                output.bytes.put_u32(token.len() as u32);
                output.bytes.put_slice(token.as_bytes());
            }
            return Ok((output, next));
        }
        let mut prefix = &frame[..];
        let api = Api::find(prefix.try_get_i16()?, prefix.try_get_i16()?)?;
        let stopwatch = Stopwatch::start(api.key, frame.len());
        let taken = Call::read(api, frame).and_then(|(call, body)| match (call.key, &self) {
            (ApiKey::ApiVersions, Self::Greeting) => {
                Ok((api_versions::answer_as(catalog.cluster(), node, call, body)?, Next::Stage(self)))
            }
            (ApiKey::SaslHandshake, Self::Greeting) => choose(call, body),
            (ApiKey::SaslAuthenticate, Self::Chosen { .. } | Self::Challenged { .. }) => {
                self.authenticate(call, body, catalog)
            }
            (key, _) => Err(Hangup::NotLoggedIn(key)),
        });
        stopwatch.stop(!taken.as_ref().is_ok_and(|(output, _)| !output.has_error));
        taken
    }

    fn authenticate(self, call: Call, body: Reader, catalog: &Catalog) -> Result<(Output, Next), Hangup> {
        let request: SaslAuthenticateRequest = call.decode(body)?;
        let (token, next) = self.scram(&request.auth_bytes, catalog);
        let mut response = SaslAuthenticateResponse::default().with_auth_bytes(token.into()).with_error_message(None);
        if let Next::Refused(cause) = &next {
            response.error_code = SaslAuthenticationFailed.code();
            response.error_message = Some(format!("Authentication failed: {cause}").into());
        }
        Ok((call.reply(&response)?, next))
    }

    fn scram(self, token: &[u8], catalog: &Catalog) -> (String, Next) {
        let step = match self {
            Self::Greeting => Err(Failure::Malformed("no mechanism has been chosen")),
            Self::Chosen { mechanism, is_bare } => Exchange::begin(mechanism, token, catalog)
                .map(|(exchange, token)| (token, Next::Stage(Self::Challenged { exchange, is_bare }))),
            Self::Challenged { exchange, .. } => {
                exchange.finish(token, catalog).map(|(login, token)| (token, Next::LoggedIn(login)))
            }
        };
        step.unwrap_or_else(|failure| (String::new(), Next::Refused(failure.to_string())))
    }
}

fn choose(call: Call, body: Reader) -> Result<(Output, Next), Hangup> {
    let request: SaslHandshakeRequest = call.decode(body)?;
    let offer = SaslHandshakeResponse::default().with_mechanisms(Mechanism::ALL.map(|it| it.name().into()).into());
    Ok(match Mechanism::ALL.into_iter().find(|it| it.name() == request.mechanism.as_str()) {
        Some(mechanism) => (call.reply(&offer)?, Next::Stage(Stage::Chosen { mechanism, is_bare: call.version == 0 })),
        None => (
            call.reply(&offer.with_error_code(UnsupportedSaslMechanism.code()))?,
            Next::Refused("the mechanism is neither SCRAM-SHA-256 nor SCRAM-SHA-512".into()),
        ),
    })
}
