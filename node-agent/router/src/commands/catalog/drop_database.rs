//! `dropDatabase`. It drops nothing if a resource declares one of the collections.

use ballast_control::messages::{Change, DatabaseChange};
use ballast_query::{Code, Error, Result};
use bson::RawDocumentBuf;

use super::{names, operator};
use crate::fields::whole_number;
use crate::request::Request;

pub(crate) async fn run(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    let database = request.database;
    names::check_database(database)?;
    if matches!(database, "admin" | "config" | "local") {
        return Err(Error::new(Code::ILLEGAL_OPERATION, format!("the database '{database}' cannot be dropped")));
    }
    if whole_number(request.argument) != Some(1) {
        return Err(Error::new(Code::BAD_VALUE, "dropDatabase takes 1, and drops the database that it is sent to"));
    }
    operator::finish(&mut request)?;
    let outcome = request.router.ask(Change::Database(database.to_owned(), DatabaseChange::Drop)).await?;
    outcome.map(|_| RawDocumentBuf::new()).map_err(operator::denied)
}
