//! `getMore`, through any agent.

use ballast_query::{Code, Error, Result};
use tokio::time::Instant;

use crate::fields::Fields;
use crate::outgoing::Outgoing;
use crate::reads::cursors::Errand;
use crate::request::Request;

pub(crate) async fn run(mut request: Request<'_>) -> Result<Outgoing> {
    let ballast_query::Value::Int64(id) = request.argument else {
        return Err(Error::new(Code::TYPE_MISMATCH, "a cursor id must be an int64"));
    };
    let collection = request.fields.required("collection", Fields::string)?;
    let count = request.fields.count("batchSize")?.filter(|&count| count > 0);
    request.finish()?;
    if collection.is_empty() {
        return Err(Error::new(Code::INVALID_NAMESPACE, "a collection's name must not be empty"));
    }
    let time_limit = request.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
    let errand = Errand::More { namespace: request.namespace_of(collection), count, time_limit };
    request.router.visit_cursor(id, &request.visitor()?, errand).await
}
