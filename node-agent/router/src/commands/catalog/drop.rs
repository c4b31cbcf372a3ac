//! `drop`.

use ballast_control::OwnerId;
use ballast_control::catalog::Namespace;
use ballast_control::messages::{Change, CollectionChange, Ground};
use ballast_query::Result;
use bson::RawDocumentBuf;

use super::{names, operator};
use crate::Router;
use crate::request::Request;

pub(crate) async fn run(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    let namespace = names::subject(&request)?;
    operator::finish(&mut request)?;
    crate::conflicts::check_name_is_free(&request.router.host.catalog(), &namespace)?;
    request.router.drop_collection(&namespace, None).await.map(|()| RawDocumentBuf::new())
}

impl Router {
    /// Asks even for a name that this agent does not know, since its catalog may be behind.
    pub(super) async fn drop_collection(&self, namespace: &Namespace, id: Option<OwnerId>) -> Result<()> {
        match self.ask(Change::Collection(namespace.clone(), CollectionChange::Drop(id))).await? {
            Err(denial) if denial.ground != Ground::Missing => Err(operator::denied(denial)),
            _ => Ok(()),
        }
    }
}
