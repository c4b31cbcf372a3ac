//! One command as its handler sees it.

use ballast_control::access::Rights;
use ballast_control::catalog::{Catalog, Namespace};
use ballast_query::{Code, Error, Result, Value};
use ballast_shard::{Consistency, Retry};
use bson::RawDocument;
use bytes::Bytes;
use tokio::time::Instant;

use crate::access::{self, Client, Need, Ticket, Visitor};
use crate::fields::Fields;
use crate::wire::{self, MAX_BATCH_STATEMENTS};
use crate::{Router, concern, config};

pub(crate) struct Request<'a> {
    pub(crate) router: &'a Router,
    pub(crate) client: &'a mut Client,
    /// What the user's grants have had to allow so far.
    pub(crate) needs: Vec<Need>,
    /// The value of the command's first field.
    pub(crate) argument: Value<'a>,
    pub(crate) database: &'a str,
    pub(crate) fields: Fields<'a>,
    pub(crate) session: Option<&'a RawDocument>,
    pub(crate) preference: Option<&'a RawDocument>,
    pub(crate) sequences: Vec<(&'a str, Vec<&'a RawDocument>)>,
    pub(crate) body: &'a RawDocument,
    pub(crate) message: &'a Bytes,
    /// From `maxTimeMS`.
    pub(crate) deadline: Option<Instant>,
}

impl<'a> Request<'a> {
    pub(crate) fn rights<'c>(&self, catalog: &'c Catalog) -> Result<Rights<'c>> {
        self.client.principal.rights(catalog).ok_or_else(access::not_logged_in)
    }

    /// Refuses the command unless the user's grants allow all of this. It costs nothing where all is allowed.
    pub(crate) fn require(&mut self, needs: impl FnOnce(&Self) -> Vec<Need>) -> Result<()> {
        let catalog = self.router.host.catalog();
        let rights = self.rights(&catalog)?;
        if rights.grants().is_some() {
            let mut needs = needs(self);
            access::check(rights, &needs)?;
            needs.append(&mut self.needs);
            self.needs = needs;
        }
        Ok(())
    }

    /// For the cursor that this command opens.
    pub(crate) fn ticket(&mut self) -> Ticket {
        Ticket { user: self.client.principal.name().map(Into::into), needs: std::mem::take(&mut self.needs) }
    }

    pub(crate) fn visitor(&self) -> Result<Visitor> {
        let grants = self.rights(&self.router.host.catalog())?.grants().map(<[_]>::to_vec);
        Ok(Visitor { user: self.client.principal.name().map(Into::into), grants })
    }

    /// The collection that the command's first field names.
    pub(crate) fn namespace(&self) -> Result<Namespace> {
        if self.database == config::DATABASE {
            return Err(Error::unsupported("this command on the database 'config'"));
        }
        self.namespace_to_read()
    }

    /// Like [`Self::namespace`], and it may be in the database `config`.
    pub(crate) fn namespace_to_read(&self) -> Result<Namespace> {
        let Some(collection) = self.argument.as_str().filter(|name| !name.is_empty()) else {
            return Err(Error::new(Code::INVALID_NAMESPACE, "a collection's name must be a string that is not empty"));
        };
        // MongoDB keeps its own state there, so an empty result would mislead.
        if self.database == "local" {
            return Err(Error::unsupported("the database 'local'"));
        }
        Ok(self.namespace_of(collection))
    }

    pub(crate) fn namespace_of(&self, collection: &str) -> Namespace {
        Namespace { database: self.database.into(), collection: collection.into() }
    }

    pub(crate) fn require_admin(&self) -> Result<()> {
        match self.database {
            "admin" => Ok(()),
            _ => Err(Error::new(Code::UNAUTHORIZED, "this command may only be run against the admin database")),
        }
    }

    /// A document of the message, without a copy.
    pub(crate) fn share(&self, document: &RawDocument) -> Bytes {
        self.message.slice_ref(document.as_bytes())
    }

    /// The statements of a write, from a section or from an array in the body.
    pub(crate) fn statements(&mut self, name: &str) -> Result<Vec<&'a RawDocument>> {
        let statements = match self.sequences.iter().position(|(found, _)| *found == name) {
            Some(at) => self.sequences.remove(at).1,
            None => {
                let mismatch = || Error::new(Code::TYPE_MISMATCH, format!("'{name}' must hold only documents"));
                let values =
                    ballast_query::fields(self.fields.required(name, Fields::array)?).take(MAX_BATCH_STATEMENTS + 1);
                values.map(|value| value.document().ok_or_else(mismatch)).collect::<Result<_>>()?
            }
        };
        if (1..=MAX_BATCH_STATEMENTS).contains(&statements.len()) {
            Ok(statements)
        } else {
            Err(wire::bad_batch_size())
        }
    }

    pub(crate) fn retry(&mut self) -> Result<Option<Retry>> {
        let transaction = match self.fields.value("txnNumber") {
            None => return Ok(None),
            Some(Value::Int64(transaction @ 0..)) => transaction,
            Some(Value::Int64(_)) => return Err(Error::new(Code::INVALID_OPTIONS, "a txnNumber cannot be negative")),
            Some(_) => return Err(Error::new(Code::TYPE_MISMATCH, "a txnNumber must be a long")),
        };
        let session = self.session.and_then(|session| session.get_binary("id").ok()?.bytes.try_into().ok());
        let session =
            session.ok_or_else(|| Error::new(Code::INVALID_OPTIONS, "a txnNumber needs an lsid with a UUID"))?;
        Ok(Some(Retry { session: self.client.own_session(session), transaction }))
    }

    pub(crate) fn read_options(&mut self) -> Result<Consistency> {
        concern::consistency(self.fields.document("readConcern")?, self.preference)
    }

    /// The size of the first batch, from `cursor: {batchSize}`.
    pub(crate) fn cursor_options(&mut self) -> Result<Option<u64>> {
        let Some(options) = self.fields.document("cursor")? else { return Ok(None) };
        let mut fields = Fields::new("cursor", options)?;
        let batch_size = fields.count("batchSize")?;
        fields.finish().map(|()| batch_size)
    }

    /// Refuses whatever the handler has not taken.
    pub(crate) fn finish(&self) -> Result<()> {
        if self.fields.is_left("txnNumber") {
            return Err(Error::new(Code(50768), "only a retryable write takes a txnNumber"));
        }
        self.sequences.first().map_or_else(|| self.fields.finish(), |(name, _)| Err(self.fields.unknown(name)))
    }
}
