//! The parts that the statements of several commands share.

use std::sync::Arc;

use ballast_control::catalog::Namespace;
use ballast_query::{Code, Error, Result, Value, Variables};
use ballast_shard::{Change, Hint, Modification, Selection, Upsert};
use bson::RawDocument;
use bytes::Bytes;

use crate::fields::{Fields, natural_direction};
use crate::request::Request;
use crate::writes::{Operation, Wanted};

/// Reads the updates and deletes of one message.
pub(super) struct Reader<'a> {
    pub(super) message: &'a Bytes,
    pub(super) variables: Arc<Variables>,
}

/// What a command calls the parts of an update.
pub(super) struct Names {
    pub(super) filter: &'static str,
    pub(super) update: &'static str,
    pub(super) constants: &'static str,
}

impl<'a> Reader<'a> {
    pub(super) fn new(request: &mut Request<'a>) -> Result<Self> {
        let (present, bindings) = (Variables::at_present(), request.fields.document("let")?);
        let variables = bindings.map(|bindings| present.with_command_let(bindings)).transpose()?;
        Ok(Self { message: request.message, variables: Arc::new(variables.unwrap_or(present)) })
    }

    pub(super) fn share(&self, document: &RawDocument) -> Bytes {
        self.message.slice_ref(document.as_bytes())
    }

    pub(super) fn update(&self, mut fields: Fields<'_>, names: &Names) -> Result<Operation> {
        let filter = self.share(fields.required(names.filter, Fields::document)?);
        let selection = self.sorted_selection(filter, &mut fields)?;
        let update = fields.required(names.update, |fields, name| self.modification(fields, name))?;
        let (multi, upserts) = (fields.boolean("multi")?, fields.boolean("upsert")?);
        let constants = fields.document(names.constants)?.map(|constants| self.share(constants));
        fields.finish()?;
        let refuse = |code, message| Ok(Operation::Refused(Error::new(code, message)));
        if constants.is_some() && !update.is_pipeline {
            return refuse(Code(51198), "only an update with a pipeline can have constants");
        }
        if multi == Some(true) && selection.sort.is_some() {
            return refuse(Code::FAILED_TO_PARSE, "an update with multi: true cannot have a sort");
        }
        let upsert = if upserts == Some(true) { Upsert::FromFilter } else { Upsert::Nothing };
        let change =
            Change { selection, update: Some(update), multi: multi == Some(true), upsert, ..Change::default() };
        Ok(self.operation(change, constants))
    }

    pub(super) fn delete(&self, mut fields: Fields<'_>, filter: &str, multi: bool) -> Result<Operation> {
        let filter = self.share(fields.required(filter, Fields::document)?);
        let selection = selection(filter, &mut fields)?;
        fields.finish()?;
        Ok(self.operation(Change { selection, multi, ..Change::default() }, None))
    }

    pub(super) fn operation(&self, change: Change, constants: Option<Bytes>) -> Operation {
        Operation::Change(Box::new(Wanted { change, variables: self.variables.clone(), constants }))
    }

    /// Takes `sort`, `hint` and `collation`.
    pub(super) fn sorted_selection(&self, filter: Bytes, fields: &mut Fields<'_>) -> Result<Selection> {
        let selection = selection(filter, fields)?;
        Ok(match fields.document("sort")?.filter(|sort| !sort.is_empty()) {
            Some(sort) if natural_direction(sort)?.is_some() => {
                Selection { hint: Some(Hint::Pattern(self.share(sort))), ..selection }
            }
            sort => Selection { sort: sort.map(|sort| self.share(sort)), ..selection },
        })
    }

    /// Takes the update under `name`, and its `arrayFilters`.
    pub(super) fn modification(&self, fields: &mut Fields<'_>, name: &str) -> Result<Option<Modification>> {
        let (spec, is_pipeline) = match fields.value(name) {
            None => return Ok(None),
            Some(Value::Document(spec)) => (spec, false),
            Some(Value::Array(stages)) => (only_documents(name, stages)?, true),
            Some(_) => {
                return Err(Error::new(Code::FAILED_TO_PARSE, format!("'{name}' must be a document or an array")));
            }
        };
        let filters =
            fields.array("arrayFilters")?.map(|filters| only_documents("arrayFilters", filters)).transpose()?;
        Ok(Some(Modification {
            spec: self.share(spec),
            is_pipeline,
            array_filters: filters.map(|filters| self.share(filters)),
        }))
    }
}

fn selection(filter: Bytes, fields: &mut Fields<'_>) -> Result<Selection> {
    fields.simple_collation()?;
    Ok(Selection { filter, hint: fields.hint()?, ..Selection::default() })
}

fn only_documents<'a>(name: &str, array: &'a RawDocument) -> Result<&'a RawDocument> {
    match ballast_query::fields(array).all(|element| element.document().is_some()) {
        true => Ok(array),
        false => Err(Error::new(Code::TYPE_MISMATCH, format!("'{name}' must hold only documents"))),
    }
}

pub(super) fn is_ordered(request: &mut Request<'_>) -> Result<bool> {
    Ok(request.fields.boolean("ordered")?.unwrap_or(true))
}

/// The collection that the command's first field names. Its other faults are write errors.
pub(super) fn namespace(request: &Request<'_>) -> Result<Namespace> {
    match request.argument.as_str() {
        None => Err(Error::new(Code::TYPE_MISMATCH, "a collection's name must be a string")),
        Some(name) if name.starts_with('.') => {
            Err(Error::new(Code::INVALID_NAMESPACE, "a collection's name cannot start with a dot"))
        }
        Some(_) => request.namespace(),
    }
}
