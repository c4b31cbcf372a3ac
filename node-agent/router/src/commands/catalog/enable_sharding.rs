//! `enableSharding`. Every database can be sharded, so it only notes a `primaryShard`.

use ballast_control::messages::{Change, DatabaseChange};
use ballast_query::Result;
use bson::RawDocumentBuf;

use super::{names, operator, options};
use crate::request::Request;

pub(crate) async fn run(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    request.require_admin()?;
    let (database, primary) = (names::argument(&request)?, request.fields.string("primaryShard")?);
    operator::finish(&mut request)?;
    if matches!(database, "admin" | "local") {
        return Err(options::invalid(format!("the database '{database}' cannot be sharded")));
    }
    let catalog = request.router.host.catalog();
    names::check_new_database(&catalog, database)?;
    if let Some(name) = primary {
        let shard = names::shard(&catalog, name)?;
        let pin = Change::Database(database.to_owned(), DatabaseChange::Pin(shard.id));
        request.router.ask(pin).await?.map_err(operator::denied)?;
    }
    Ok(RawDocumentBuf::new())
}
