//! `saslStart`, `saslContinue`, `authenticate` and `logout`.

use std::time::Duration;

use ballast_query::{Error, Result};
use bson::RawDocumentBuf;
use tokio::time::sleep;

use crate::access::unavailable;
use crate::request::Request;

/// So that one connection can neither guess quickly nor fill the log.
const FAILURE_PAUSE: Duration = Duration::from_millis(200);

pub(crate) fn start(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    let challenge = request.client.begin_login(&mut request.fields, &request.router.host.catalog())?;
    request.finish().map(|()| challenge)
}

pub(crate) async fn proceed(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    let outcome = request.client.continue_login(&mut request.fields, &request.router.host.catalog());
    if let Err(error) = &outcome {
        // The user's name is left out, since it may be a password in the wrong place.
        let client = request.router.seats.address(request.client.connection).map(tracing::field::display);
        tracing::info!(client, %error, "refused a MongoDB login");
        sleep(FAILURE_PAUSE).await;
    }
    outcome
}

/// It serves only certificates and older mechanisms.
pub(crate) fn authenticate(mut request: Request<'_>) -> Error {
    let mechanism = request.fields.string("mechanism").ok().flatten();
    unavailable(mechanism.unwrap_or("MONGODB-CR"))
}

pub(crate) fn log_out(request: Request<'_>) -> Result<RawDocumentBuf> {
    request.finish()?;
    request.client.log_out();
    Ok(RawDocumentBuf::new())
}
